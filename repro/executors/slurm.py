"""Submits the jobs to Slurm through submitit. Slurm orders them, so they go on if this process ends."""

import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from repro.backend import Backend
from repro.errors import InputError
from repro.executors.watching import blocked, last_words, note_failure, watching
from repro.executors.worker import FEATURES, work, worker_arguments
from repro.files import value_digest
from repro.pipeline.stages import Executor, Failures
from repro.pipeline.state import RunState
from repro.progress import log

DEFAULT_MINUTES, MOST_TIMEOUTS = 240, 50
SECONDS_BETWEEN_LOOKS, LOOKS_WITHOUT_ANSWER = 5, 60
SHORT_NAMES = {"gpus": "gpus-per-node", "cpus": "cpus-per-task"}
OURS = ("job-name", "dependency", "array", "output", "error", "nodes", "ntasks", "ntasks-per-node", "signal")


class _Requeueable:
    """submitit requeues a callable with this method when it is pre-empted or out of time."""

    def __call__(self, *arguments: str) -> None:
        work(*arguments)

    def checkpoint(self, *arguments: str) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)  # the work resumes from our own checkpoint


def _minutes(text: str) -> int:
    match = re.fullmatch(r"(\d+)|(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text)
    alone, days, hours, minutes, seconds = (int(part or 0) for part in match.groups()) if match else [0] * 5
    if total := alone + 1440 * days + 60 * hours + minutes + (seconds > 0):
        return total
    raise InputError(f"--slurm time={text}: give minutes, HH:MM:SS or D-HH:MM:SS.")


def _sbatch_options(pairs: Sequence[str]) -> dict[str, Any]:
    """sbatch's long options, checked, along with the tools that they need."""
    options: dict[str, Any] = {}
    for pair in pairs:
        if not (match := re.fullmatch(r"([a-z][a-z_-]*)=(\S.*)", pair)):
            raise InputError(
                f"--slurm {pair}: write KEY=VALUE, such as partition=gpu. Recipes go before --slurm."
            )
        key = match[1].replace("_", "-")
        if key in OURS:
            raise InputError(f"--slurm {pair}: repro sets {key} itself. Leave it out.")
        options[SHORT_NAMES.get(key, key)] = match[2]
    options["time"] = _minutes(options.get("time", str(DEFAULT_MINUTES)))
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
    return options


def _live_jobs() -> dict[str, str]:
    """Our user's waiting and running jobs: the id for each name."""
    for _ in range(LOOKS_WITHOUT_ANSWER):
        answer = subprocess.run(
            ["squeue", "--me", "--noheader", "--format=%i %j"], capture_output=True, text=True, check=False
        )
        if answer.returncode == 0:
            return {
                name: id
                for id, _, name in (line.strip().partition(" ") for line in answer.stdout.splitlines())
            }
        time.sleep(SECONDS_BETWEEN_LOOKS)
    raise InputError(
        f"squeue fails: {answer.stderr.strip()}\nThe jobs go on. The same command attaches to them."
    )


class _Submitter:
    def __init__(self, state: RunState, device: str, ops: str, options: dict[str, Any]) -> None:
        self.state, self.device, self.ops, self.options = state, device, ops, options
        self.folder = state.run.path.resolve() / "workers"
        self.ids = _live_jobs()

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
        threads = 'export OMP_NUM_THREADS="${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}"'
        executor.update_parameters(
            job_name=name,
            time=self.options["time"],
            stderr_to_stdout=True,
            setup=[threads],
            additional_parameters=extra,
        )
        try:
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
        self.options, self.device, self.ops = _sbatch_options(pairs), device, ops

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
        with watching(state, jobs) as look:
            while ours & _live_jobs().keys():
                look()
                time.sleep(SECONDS_BETWEEN_LOOKS)
            look()
        if state.plan.images_without_features():
            raise InputError(f"extracting the features failed: {last_words(slurm.log(FEATURES, 0))}")
        failures: Failures = {}
        for job, seed in jobs:
            if not state.summary(job, seed) and not blocked(failures, job, seed):
                note_failure(failures, job, seed, last_words(slurm.log(job.name, seed)))
        return failures
