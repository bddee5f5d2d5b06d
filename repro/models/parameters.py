"""Seeded initialisation, and a network's parameters as named arrays."""

import math
from collections.abc import Mapping

import numpy as np

from repro.errors import InputError
from repro.framework import Chain, L, Variable, chainer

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


def parameter_arrays(network: Chain) -> dict[str, np.ndarray]:
    """Copies on the host, in the order of their names."""
    serializer = chainer.serializers.DictionarySerializer(path="/")
    serializer.save(network)
    return {name: np.array(array) for name, array in sorted(serializer.target.items())}


def load_parameters(network: Chain, arrays: Mapping[str, np.ndarray], source: object) -> None:
    for name, parameter in network.namedparams():
        if name not in arrays or arrays[name].shape != parameter.shape or arrays[name].dtype.kind != "f":
            raise InputError(
                f"{source} does not fit the model: {name} should be floats of the shape {parameter.shape}.\n"
                "The file is damaged, or belongs to another vocabulary or recipe."
            )
    chainer.serializers.NpzDeserializer(arrays, path="/").load(network)


def initialise_as_in_chainer(network: Chain, random: Random) -> None:
    """Chainer's initialisation in place of PyTorch's. The two agree on embeddings."""
    for name, parameter in sorted(network.namedparams()):
        if name.rpartition("/")[2].startswith("b"):
            parameter.array[...] = 0
        elif not name.endswith("/embed/W"):
            parameter.array[...] = normal(random, *parameter.shape, fan_in=parameter.shape[-1])
