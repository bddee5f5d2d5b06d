"""NumPy uses one core for everything but large products. This spreads the rest over the same cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache

from repro.processes import blas, blas_threads

CACHED_NUMBERS = 1 << 18
NO_PACKING = {"SkylakeX", "Cooperlake", "SapphireRapids"}  # OpenBLAS's names


@cache
def multiplies_small_matrices_in_place() -> bool:
    return any(library.get("architecture") in NO_PACKING for library in blas().info())


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(blas_threads() - 1)


def in_parts(work: Callable[[slice], object], rows: int, numbers: int) -> None:
    """Call `work` on slices of independent rows, which together hold this many numbers.

    NumPy makes one pass for each operation, so a slice is as large as stays in a core's cache. The slices
    do not depend on the number of threads, and so neither does the result.
    """
    size = max(1, CACHED_NUMBERS * rows // numbers)
    parts = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
    threads, queue = min(blas_threads(), len(parts)), iter(parts)

    def work_off() -> None:
        for part in queue:
            work(part)

    # A copy of the context carries NumPy's error state into the other threads.
    pending = [_helpers().submit(copy_context().run, work_off) for _ in range(threads - 1)]
    work_off()
    for future in pending:
        if not future.cancel():
            future.result()
