"""A network's parameters: their seeded initialisation, those that are trained, and all as named arrays."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from repro.errors import InputError
from repro.framework import Chain, L, Link, Variable, chainer

Random = np.random.Generator


def normal(random: Random, *shape: int, fan_in: int = 1) -> np.ndarray:
    """Chainer's initialisation."""
    return random.standard_normal(shape, np.float32) / math.sqrt(fan_in)


def uniform(random: Random, *shape: int, fan_in: int) -> np.ndarray:
    """PyTorch's initialisation."""
    return (2 * random.random(shape, np.float32) - 1) / math.sqrt(fan_in)


def uniform_parameter(random: Random, *shape: int, fan_in: int) -> Variable:
    return chainer.Parameter(uniform(random, *shape, fan_in=fan_in))


def uniform_linear(random: Random, inputs: int, outputs: int) -> Chain:
    weights = uniform(random, outputs, inputs, fan_in=inputs)
    bias = uniform(random, outputs, fan_in=inputs)
    return L.Linear(inputs, outputs, initialW=weights, initial_bias=bias)


def trained_parameters(network: Chain) -> dict[str, Variable]:
    """Those that `disable_update` has not frozen. One that several links share is there once."""
    found: dict[int, tuple[str, Variable]] = {}
    for name, parameter in network.namedparams():
        if parameter.update_rule is None or parameter.update_rule.enabled:
            found.setdefault(id(parameter), (name, parameter))
    return dict(found.values())


class Trained(Link):
    """What training changes in a network, under the network's names. It is the optimizer's target."""

    def __init__(self, network: Chain) -> None:
        super().__init__()
        self.network = network
        self.parameters = trained_parameters(network)
        if not self.parameters:
            raise InputError(f"every parameter of {type(network).__name__} is frozen. Leave some to train.")

    def params(self, include_uninit: bool = True) -> Iterator[Variable]:
        return iter(self.parameters.values())

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Variable]]:
        return iter(self.parameters.items())

    def serialize(self, serializer: Any) -> None:
        """The parameters, and every persistent value, such as batch normalisation's averages."""
        for name, parameter in self.namedparams():
            serializer(name, parameter.array)
        for path, link in self.network.namedlinks():
            for name in link._persistent:
                setattr(link, name, serializer(f"{path}/{name}", getattr(link, name)))


def parameter_arrays(network: Chain) -> dict[str, np.ndarray]:
    """Copies on the host, with the persistent values, in the order of their names."""
    serializer = chainer.serializers.DictionarySerializer(path="/")
    serializer.save(network)
    return {name: np.array(array) for name, array in sorted(serializer.target.items())}


def load_parameters(network: Chain, arrays: Mapping[str, np.ndarray], source: object) -> None:
    def refuse(problem: str) -> InputError:
        return InputError(
            f"{source} does not fit the model: {problem}.\n"
            "The file is damaged, or belongs to another vocabulary or recipe."
        )

    for name, parameter in network.namedparams():
        if name in arrays and not parameter.is_initialized:  # it takes its shape from the file
            continue
        shape = parameter.shape if parameter.is_initialized else "that it was trained with"
        if name not in arrays or arrays[name].shape != shape or arrays[name].dtype.kind != "f":
            raise refuse(f"{name} should be floats of the shape {shape}")
    try:
        chainer.serializers.NpzDeserializer(arrays, path="/").load(network)
    except (KeyError, ValueError) as error:
        raise refuse(f"a persistent value is missing or has another shape ({error})") from error


def initialise_as_in_chainer(network: Chain, random: Random) -> None:
    """Chainer's initialisation in place of PyTorch's. The two agree on embeddings."""
    for name, parameter in sorted(network.namedparams()):
        if name.rpartition("/")[2].startswith("b"):
            parameter.array[...] = 0
        elif not name.endswith("/embed/W"):
            parameter.array[...] = normal(random, *parameter.shape, fan_in=parameter.shape[-1])
