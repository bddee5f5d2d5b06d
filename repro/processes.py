"""The threads and the precision that we may use, and children that do not outlive their purpose."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Literal

import numpy  # noqa: F401  (its BLAS must be loaded before it is looked for)
from threadpoolctl import ThreadpoolController

PR_SET_PDEATHSIG = 1


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def blas_threads() -> int:
    """The threads that NumPy's products may use, which OMP_NUM_THREADS limits."""
    return max((library["num_threads"] for library in blas().info()), default=1)


def precision() -> Literal["float32", "tf32"]:
    """That of a GPU's matrix products."""
    return "float32" if os.environ.get("CUPY_TF32", "0") in ("", "0") else "tf32"


def die_with_parent() -> Callable[[], object] | None:
    """A `preexec_fn` by which Linux kills the child even if we are killed with no chance to tidy up."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """On an error or Ctrl-C it drops the queued work, where a plain executor would finish it first."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
