"""The CPU's kernels, in numba. Each module loads on first use, so a GPU run never needs numba.

Arrays are contiguous. A kernel works on the rows from `first` to `last`, and lets go of the GIL.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")
