"""Submits the jobs to Slurm through submitit. Slurm orders them, so they go on if this process ends."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.slurm_options import Options, sbatch_options
from repro.experiment.stages import Executor, Failures
from repro.experiment.state import RunState
from repro.experiment.watching import blocked, last_words, note_failure, watching
from repro.experiment.worker import FEATURES, wait_for_files, work, worker_arguments
from repro.files import value_digest
from repro.progress import log

MOST_TIMEOUTS = 50
SECONDS_BETWEEN_LOOKS = 5  # at the jobs' files
SECONDS_BETWEEN_QUESTIONS, UNANSWERED_QUESTIONS = (
    60,
    5,
)  # squeue's manual asks programs to spare the controller
USERS_OWN = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")  # variables that no allocation sets
SETUP = (
    'export OMP_NUM_THREADS="${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}"',
    # From Slurm 22.05 to 23.02, srun does not inherit sbatch's --cpus-per-task.
    'if [ -n "${SLURM_CPUS_PER_TASK:-}" ]; then export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"; fi',
)


class _Requeueable:
    """submitit requeues a callable with this method when it is pre-empted or out of time."""

    def __call__(self, *arguments: str) -> None:
        work(*arguments)

    def checkpoint(self, *arguments: str) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)  # the work resumes from our own checkpoint


def _check_tools() -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise InputError(
            "--slurm needs submitit. Install it with pip install '.[slurm]' in the checkout."
        ) from None
    if lacking := [program for program in ("sbatch", "squeue", "srun") if not shutil.which(program)]:
        raise InputError(
            f"--slurm needs {lacking[0]}, which is not on the PATH. Run it on the cluster's login node."
        )


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """Jobs inherit our environment, and srun would take an allocation's variables for their own."""
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(USERS_OWN)}
    with clean_env() if "SLURM_JOB_ID" in os.environ else nullcontext():
        os.environ.update(kept)
        yield


def _live_jobs(options: Options) -> dict[str, str]:
    """Our user's waiting and running jobs, in hidden partitions too: the id for each name."""
    command = ["squeue", "--me", "--all", "--noheader", "--format=%i %j"]
    if cluster := options.get("clusters") or os.environ.get("SBATCH_CLUSTERS"):
        command.append(f"--clusters={cluster}")
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    for question in range(UNANSWERED_QUESTIONS):
        time.sleep(SECONDS_BETWEEN_QUESTIONS if question else 0)
        answer = subprocess.run(command, env=unfiltered, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            return {
                name: id
                for id, _, name in (line.strip().partition(" ") for line in answer.stdout.splitlines())
            }
    raise InputError(
        f"squeue fails: {answer.stderr.strip()}\nThe jobs go on. The same command attaches to them."
    )


class _Submitter:
    def __init__(self, state: RunState, device: str, ops: str, options: Options) -> None:
        self.state, self.device, self.ops, self.options = state, device, ops, options
        self.folder = state.run.path.resolve() / "workers"
        self.ids = _live_jobs(options)

    def name(self, job: str, seed: int) -> str:
        """A job is known by its name, so no note of ours can be lost between submitting and writing it."""
        return f"repro-{job.strip('()')}-{seed}-{value_digest(str(self.folder))[:8]}"

    def log(self, job: str, seed: int) -> Path:
        return self.folder / f"{self.ids[self.name(job, seed)]}_0_log.out"

    def submit(self, job: str, seed: int, after: Sequence[str]) -> None:
        import submitit

        name = self.name(job, seed)
        if name in self.ids:
            log.info(f"attached to Slurm job {self.ids[name]}, {name}")
            return
        extra = {key: value for key, value in self.options.items() if key != "time"} | {"requeue": True}
        if earlier := [self.ids[other] for other in after if other in self.ids]:
            extra |= {"dependency": "afterok:" + ":".join(earlier), "kill-on-invalid-dep": "yes"}
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(
            job_name=name,
            time=self.options["time"],
            stderr_to_stdout=True,
            wckey=None,  # in place of submitit's, which some sites reject
            setup=list(SETUP),
            additional_parameters=extra,
        )
        try:
            with _outside_any_allocation():
                submitted = executor.submit(
                    _Requeueable(), *worker_arguments(self.state, self.device, self.ops, job, seed)
                )
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"sbatch refuses {name}: {str(error).strip()}\nMend the --slurm options."
            ) from error
        self.ids[name] = submitted.job_id
        log.info(f"submitted Slurm job {submitted.job_id}, {name}")


class Slurm(Executor):
    local = False

    def __init__(self, pairs: Sequence[str], device: str, ops: str) -> None:
        """Each node chooses its device and its operations for itself."""
        self.options, self.device, self.ops = sbatch_options(pairs), device, ops
        _check_tools()

    def train(self, state: RunState, backend: Backend) -> Failures:
        # The queue is read first, or a job that ends now would be run again.
        slurm = _Submitter(state, self.device, self.ops, self.options)
        jobs, features = state.unfinished(), slurm.name(FEATURES, 0)
        if state.plan.images_without_features():
            slurm.submit(FEATURES, 0, [])
        for job, seed in jobs:
            slurm.submit(job.name, seed, [features, *([slurm.name(job.needs, seed)] if job.needs else [])])
        ours = {features, *(slurm.name(job.name, seed) for job, seed in jobs)}
        log.info("waiting for Slurm. If this process ends, the jobs go on; the same command attaches to them")

        def all_done() -> bool:
            return all(state.summary(*pair) for pair in jobs) and not state.plan.images_without_features()

        with watching(state, jobs) as look:
            asked, live = time.monotonic(), True
            while live:
                live = not all_done()  # a last pause lets the last job end
                time.sleep(SECONDS_BETWEEN_LOOKS if ours & slurm.ids.keys() else 0)
                if live and time.monotonic() - asked >= SECONDS_BETWEEN_QUESTIONS:
                    live, asked = bool(ours & _live_jobs(self.options).keys()), time.monotonic()
                look()
            wait_for_files(all_done)
            look()
        if state.plan.images_without_features():
            raise InputError(f"extracting the features failed: {last_words(slurm.log(FEATURES, 0))}")
        failures: Failures = {}
        for job, seed in jobs:
            if not state.summary(job, seed) and not blocked(failures, job, seed):
                note_failure(failures, job, seed, last_words(slurm.log(job.name, seed)))
        return failures
