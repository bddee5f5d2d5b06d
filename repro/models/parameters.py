"""Seeded start values, and a network's parameters as named arrays."""

import math
from collections.abc import Mapping

import numpy as np

from repro.errors import InputError
from repro.framework import Chain, L, Variable, chainer, to_host

Random = np.random.Generator


def normal(random: Random, *shape: int, fan_in: int = 1) -> np.ndarray:
    """Chainer's start value."""
    return random.standard_normal(shape, np.float32) / math.sqrt(fan_in)


def uniform(random: Random, *shape: int, fan_in: int) -> np.ndarray:
    """PyTorch's start value."""
    return (2 * random.random(shape, np.float32) - 1) / math.sqrt(fan_in)


def uniform_parameter(random: Random, *shape: int, fan_in: int) -> Variable:
    return chainer.Parameter(uniform(random, *shape, fan_in=fan_in))


def uniform_linear(random: Random, inputs: int, outputs: int) -> Chain:
    weights, bias = uniform(random, outputs, inputs, fan_in=inputs), uniform(random, outputs, fan_in=inputs)
    return L.Linear(inputs, outputs, initialW=weights, initial_bias=bias)


def parameter_arrays(network: Chain) -> dict[str, np.ndarray]:
    return {name: np.array(to_host(parameter.array)) for name, parameter in sorted(network.namedparams())}


def load_parameters(network: Chain, arrays: Mapping[str, np.ndarray], source: object) -> None:
    for name, parameter in network.namedparams():
        if name not in arrays or arrays[name].shape != parameter.shape:
            raise InputError(
                f"{source} does not fit the model: {name} should have the shape {parameter.shape}.\n"
                "The file is damaged, or belongs to another vocabulary or recipe."
            )
        parameter.array[...] = network.xp.asarray(arrays[name].astype(np.float32, copy=False))


def restart_as_in_chainer(network: Chain, random: Random) -> None:
    """Chainer's start values in place of PyTorch's. The two agree on embeddings."""
    for name, parameter in sorted(network.namedparams()):
        if name.rpartition("/")[2].startswith("b"):
            parameter.array[...] = 0
        elif not name.endswith("/embed/W"):
            parameter.array[...] = normal(random, *parameter.shape, fan_in=parameter.shape[-1])
