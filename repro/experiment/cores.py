"""How many threads each job gets, and whether the machine has cores left for them."""

import os

import psutil

from repro.processes import blas_threads
from repro.progress import log
from repro.store.provenance import usable_cores

SECONDS_WATCHED = 0.25


def threads_for_each(jobs: int) -> int:
    return blas_threads() if jobs == 1 or "OMP_NUM_THREADS" in os.environ else max(1, usable_cores() // jobs)


def idle_cores() -> float:
    loads = psutil.cpu_percent(SECONDS_WATCHED, percpu=True)
    return min(usable_cores(), sum(1 - percent / 100 for percent in loads))


def warn_of_busy_cores(jobs: int) -> None:
    """Stock Chainer uses BLAS's threads, which spin while they wait. Their number sets the rounding."""
    threads = threads_for_each(jobs)
    if threads > 1 and (idle := round(idle_cores())) < threads * jobs:
        log.warning(
            f"{threads * jobs} threads will share {idle} idle core(s), which can be several times slower "
            f"than fewer threads. If the machine stays busy, set OMP_NUM_THREADS={max(1, idle // jobs)}."
        )
