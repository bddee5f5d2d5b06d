"""Tells the user how the jobs are doing."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from repro.experiment.stages import Failures
from repro.experiment.state import RunState
from repro.files import printable
from repro.papers.base import Job
from repro.progress import console, log, progress_bar
from repro.training.loop import describe_epoch
from repro.training.task import job_title

LAST_LINES = 20


def note_failure(failures: Failures, job: Job, seed: int, cause: str) -> None:
    failures[job_title(job.name, seed)] = cause
    log.warning(f"{job_title(job.name, seed)} failed: {cause}")


def last_words(output: Path) -> str:
    """Why a worker ended. One that was killed has logged nothing itself, so its output is logged."""
    lines = output.read_text(encoding="utf-8", errors="replace").splitlines() if output.exists() else []
    lines = [printable(line) for line in lines if line.strip() and not line.startswith("submitit ")][
        -LAST_LINES:
    ]
    causes = [
        line for line in lines if re.search(r"(?i)error\b", line) and not line.startswith((" ", "srun:"))
    ]
    if not any(line.startswith("error: ") for line in causes):
        log.info("\n  ".join([f"{output.name} ends:", *lines]))
    return f"its log is {output}" + (f", which says: {causes[-1].removeprefix('error: ')}" if causes else "")


def blocked(failures: Failures, job: Job, seed: int) -> bool:
    if job.needs and job_title(job.needs, seed) in failures:
        note_failure(failures, job, seed, f"it needs {job.needs}, which failed")
        return True
    return False


@contextmanager
def watching(state: RunState, jobs: list[tuple[Job, int]]) -> Iterator[Callable[[], None]]:
    """One display for other processes' work. Yields a function that shows their new epochs."""
    shown = {(job.name, seed): len(state.kept_epochs(job, seed)) for job, seed in jobs}
    total = len(jobs) * state.plan.recipe.train.epochs
    # One model's epoch can take five times as long as another's, so their rate predicts nothing.
    with progress_bar("training", total, "epochs", sum(shown.values()), steady=False) as advance:

        def look() -> None:
            for job, seed in jobs:
                for entry in state.kept_epochs(job, seed)[shown[job.name, seed] :]:
                    console.print(
                        f"{job_title(job.name, seed)}, {describe_epoch(entry)}; {state.share_done()}"
                    )
                    shown[job.name, seed] += 1
                    advance(1)

        yield look
    for job, seed in jobs:  # the workers' own warnings went to their logs
        if (summary := state.summary(job, seed)) and summary.self_check and not summary.self_check.passed:
            log.warning(f"{job_title(job.name, seed)} ran with --ops stock: {summary.self_check.detail}")
