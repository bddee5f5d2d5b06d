"""Where jobs run, running them in this process, and what all ways of running them share."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.jobs import describe_end, load_features, run_job, share_done
from repro.experiment.plan import Plan
from repro.files import printable
from repro.papers.base import Job
from repro.processes import blas_threads
from repro.progress import PUBLIC, console, is_worth_a_line, log, progress_bar, published_as
from repro.store.events import failure_kind
from repro.store.provenance import usable_cores
from repro.store.working import describe_error
from repro.training.loop import describe_epoch

TAIL_LINES = 20
Failures = dict[str, str]  # by a job's title, the cause. A failed job stops only those that need it
SbatchOptions = dict[str, str | int | bool]


@dataclass(frozen=True)
class Execution:
    """The options --device, --ops, --jobs and --slurm, as the user gave them."""

    device: str = "auto"
    ops: str = "auto"
    jobs: int = 1  # side by side on this machine
    slurm: SbatchOptions | None = None

    @property
    def local(self) -> bool:
        """False if other machines do the heavy work. Each then chooses its own device and operations."""
        return self.slurm is None

    @property
    def threads(self) -> int:
        """For each job."""
        if self.jobs == 1 or "OMP_NUM_THREADS" in os.environ:
            return blas_threads()
        return max(1, usable_cores() // self.jobs)


def note_failure(failures: Failures, job: Job, cause: str) -> None:
    failures[str(job)] = cause
    log.warning(f"{job} failed: {cause}", extra=published_as(f"{job} failed: {failure_kind(cause)}"))


def blocked(failures: Failures, job: Job) -> bool:
    """Return whether what the job needs has failed, and then note that it fails too."""
    if job.needs and str(job.needs) in failures:
        note_failure(failures, job, f"it needs {job.needs.name}, which failed")
        return True
    return False


def run_in_process(plan: Plan, jobs: Sequence[Job], backend: Backend) -> Failures:
    """Run one job after another. They share the features on the device."""
    failures: Failures = {}
    features = load_features(plan, backend)
    for job in jobs:
        try:
            if not blocked(failures, job):
                run_job(plan, job, features)
        except FloatingPointError as error:
            note_failure(failures, job, f"{error}, so it has diverged; the last good checkpoint is kept")
        except InputError as error:
            note_failure(failures, job, str(error))
        except Exception as error:  # it ends the command, whose last line names no job
            log.debug(f"{job} failed: {failure_kind(describe_error(error))}", extra=PUBLIC)
            raise
    return failures


def failure_in(output: Path) -> str:
    """Say why a worker ended. One that was killed has logged nothing itself, so its tail is logged."""
    lines = output.read_text(encoding="utf-8", errors="replace").splitlines() if output.exists() else []
    tail = [printable(line) for line in lines if line.strip() and not line.startswith("submitit ")][
        -TAIL_LINES:
    ]
    causes = [
        line for line in tail if re.search(r"(?i)error\b", line) and not line.startswith((" ", "srun:"))
    ]
    if not any(line.startswith("error: ") for line in causes):
        log.info("\n  ".join([f"{output.name} ends:", *tail]))
    return f"its log is {output}" + (f", which says: {causes[-1].removeprefix('error: ')}" if causes else "")


@contextmanager
def watching(plan: Plan, jobs: Sequence[Job]) -> Iterator[Callable[[], None]]:
    """Keep one display of other processes' work. Yield a function that shows their new epochs and ends."""
    at_work = list(jobs)
    shown = {job: len(plan.kept_epochs(job)) for job in jobs if job.trains}
    total = sum(job.recipe.train.epochs for job in shown)
    # One model's epoch can take five times as long as another's, so their rate predicts nothing.
    with progress_bar("training", total, "epochs", sum(shown.values()), steady=False) as advance:

        def look() -> None:
            ended = {job: summary for job in at_work if (summary := plan.summary(job))}
            for job in shown:
                for entry in plan.kept_epochs(job)[shown[job] :]:
                    if is_worth_a_line(entry.seconds):
                        console.print(f"{job}, {describe_epoch(entry)}; {share_done(plan)(0)}")
                    shown[job] += 1
                    advance(1)
            for job, summary in ended.items():
                at_work.remove(job)
                console.print(describe_end(job, summary))
                if summary.self_check and not summary.self_check.passed:  # its own warning went to its log
                    stock = f"{job} ran with --ops stock"
                    log.warning(f"{stock}: {summary.self_check.detail}", extra=published_as(stock))

        yield look
