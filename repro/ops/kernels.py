"""The choice between `cpu/` and `gpu/`, and what the kernels of both are given."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from repro.framework import Array
from repro.models.packing import Step

Kernels = ModuleType
# A kernel that is bound to arrays of packed rows, and does one step's rows of them.
StepFunction = Callable[[Step], None]


@cache
def kernels_for(xp: ModuleType) -> Kernels:
    """Only the device's own are imported, so a GPU run never needs numba."""
    return import_module("repro.ops.cpu" if xp is np else "repro.ops.gpu")


class Slots(NamedTuple):
    """A memory, ready to be attended to. Its queries and contexts are some columns of wider arrays."""

    values: Array  # (B, S, D)
    keys: Array  # (B, S, A)
    padding: Array  # (B, S): minus infinity at padding, and 0 elsewhere
    score: Array  # (A,)
    query_at: int
    context_at: int


def parts(count: int, size: int) -> int:
    return -(-count // size)


def inverse(index: np.ndarray, size: int) -> np.ndarray:
    """Where each number below `size` is in the flattened index, or -1 if it is not."""
    places = np.full(size, -1, np.int32)
    places[index.ravel()] = np.arange(index.size)
    return places
