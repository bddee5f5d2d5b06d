"""Spreads a kernel's rows over the cores. A thread that waits sleeps, where one of BLAS's would spin.

One thread computes each row, so the bits do not depend on the number of threads.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from repro.processes import blas, blas_threads

WORTH_A_THREAD = 1 << 17  # numbers, which take about as long as waking it
# Large work comes in several parts for each thread, so that one which gets less of its core does less.
WORTH_A_PART = 1 << 21
MOST_PARTS = 4


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(blas_threads() - 1)


def in_parts(work: Callable[[int, int], object], rows: int, numbers: int, least: int = 1) -> None:
    """Call `work(first, last)` on independent rows, which together hold this many numbers."""
    threads = min(blas_threads(), numbers // WORTH_A_THREAD, rows // least)
    if threads < 2:
        work(0, rows)
        return
    count = min(threads * min(1 + numbers // threads // WORTH_A_PART, MOST_PARTS), rows // least)
    queue = iter(range(count))

    def work_off() -> None:
        for part in queue:
            work(part * rows // count, (part + 1) * rows // count)

    pending = [_helpers().submit(work_off) for _ in range(threads - 1)]
    work_off()
    for future in pending:
        if not future.cancel():
            future.result()


def one_blas_thread() -> AbstractContextManager:
    blas_threads()  # which remembers how many there were
    return blas().limit(limits=1)
