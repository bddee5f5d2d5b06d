"""Submits the jobs to Slurm through submitit. Slurm orders them, so they go on if this process ends."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from repro.errors import InputError
from repro.experiment.execution import (
    FEATURES,
    Execution,
    Failures,
    SbatchOptions,
    blocked,
    failure_in,
    note_failure,
    wait_for_files,
    watching,
    work,
    worker_arguments,
)
from repro.experiment.plan import Plan
from repro.files import value_digest
from repro.progress import log
from repro.recipe import expand_groups, shipped_recipes

DEFAULT_MINUTES = 240
SHORT_NAMES = {"gpus": "gpus-per-node", "cpus": "cpus-per-task", "cluster": "clusters"}
OURS = ("job-name", "dependency", "array", "output", "error", "nodes", "ntasks", "ntasks-per-node", "signal")
MOST_TIMEOUTS = 50
SECONDS_BETWEEN_LOOKS = 5  # at the jobs' files
SECONDS_BETWEEN_QUESTIONS = 60  # squeue's manual asks programs to spare the controller
UNANSWERED_QUESTIONS = 5
USERS_OWN = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")  # variables that no allocation sets
SETUP = (
    'export OMP_NUM_THREADS="${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}"',
    # From Slurm 22.05 to 23.02, srun does not inherit sbatch's --cpus-per-task.
    'if [ -n "${SLURM_CPUS_PER_TASK:-}" ]; then export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"; fi',
)


def _minutes(text: str) -> int:
    """Read sbatch's six forms. With days the next number is hours; without, only the first of three is."""
    if match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text):
        numbers = [int(number) for number in match[2].split(":")]
        hours, minutes, seconds, *_ = [0] * (match[1] is None and len(numbers) < 3) + numbers + [0, 0]
        if total := 1440 * int(match[1] or 0) + 60 * hours + minutes + -(-seconds // 60):
            return total
    raise InputError(f"--slurm time={text}: give minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS.")


def sbatch_options(words: Sequence[str]) -> SbatchOptions:
    """Parse `--slurm KEY=VALUE...`, so that nothing is submitted with a wrong option."""
    options: SbatchOptions = {}
    for word in words:
        match = re.fullmatch(r"([a-z][a-z_-]*)(?:=(\S.*))?", word)
        if not match or set(expand_groups([word])) <= shipped_recipes().keys():
            raise InputError(
                f"--slurm {word}: write KEY=VALUE or a flag, such as partition=gpu or exclusive. "
                "Recipes go before --slurm."
            )
        key = match[1].replace("_", "-")
        if key in (*OURS, "no-requeue"):
            raise InputError(f"--slurm {word}: repro sets {key.removeprefix('no-')} itself. Leave it out.")
        options[SHORT_NAMES.get(key, key)] = match[2] or True
    if re.search(r",|^all$|^True$", str(options.get("clusters"))):
        raise InputError("--slurm clusters: name one, since jobs cannot wait for those of another cluster.")
    return options | {"time": _minutes(str(options.get("time", DEFAULT_MINUTES)))}


class _Requeueable:
    """submitit requeues a callable with this method when it is pre-empted or out of time."""

    def __call__(self, *arguments: str) -> None:
        work(*arguments)

    def checkpoint(self, *arguments: str) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)  # the work resumes from our own checkpoint


def check_slurm() -> None:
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


def _live_jobs(options: SbatchOptions) -> dict[str, str]:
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
    def __init__(self, plan: Plan, execution: Execution) -> None:
        self.plan = plan
        self.execution = execution
        self.options = execution.slurm or {}
        self.folder = plan.run.path.resolve() / "workers"
        self.ids = _live_jobs(self.options)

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
                arguments = worker_arguments(self.plan, self.execution.device, self.execution.ops, job, seed)
                submitted = executor.submit(_Requeueable(), *arguments)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"sbatch refuses {name}: {str(error).strip()}\nMend the --slurm options."
            ) from error
        self.ids[name] = submitted.job_id
        log.info(f"submitted Slurm job {submitted.job_id}, {name}")


def run_on_slurm(plan: Plan, execution: Execution) -> Failures:
    """Submit the unfinished jobs, or attach to them, and wait until none is left in the queue."""
    slurm = _Submitter(plan, execution)  # reads the queue first, or a job that ends now would be run again
    jobs = plan.unfinished()
    features = slurm.name(FEATURES, 0)
    if plan.uncached():
        slurm.submit(FEATURES, 0, [])
    for job in jobs:
        needs = [slurm.name(job.needs.name, job.seed)] if job.needs else []
        slurm.submit(job.name, job.seed, [features, *needs])
    ours = {features, *(slurm.name(job.name, job.seed) for job in jobs)}
    log.info("waiting for Slurm. If this process ends, the jobs go on; the same command attaches to them")

    def all_done() -> bool:
        return all(map(plan.summary, jobs))

    with watching(plan, jobs) as look:
        asked = time.monotonic()
        live = True
        while live:
            live = not all_done()  # a last pause lets the last job end
            time.sleep(SECONDS_BETWEEN_LOOKS if ours & slurm.ids.keys() else 0)
            if live and time.monotonic() - asked >= SECONDS_BETWEEN_QUESTIONS:
                live = bool(ours & _live_jobs(slurm.options).keys())
                asked = time.monotonic()
            look()
        wait_for_files(all_done)
        look()
    if not all_done() and features in slurm.ids and plan.uncached():
        raise InputError(f"extracting the features failed: {failure_in(slurm.log(FEATURES, 0))}")
    failures: Failures = {}
    for job in jobs:
        if not plan.summary(job) and not blocked(failures, job):
            note_failure(failures, job, failure_in(slurm.log(job.name, job.seed)))
    return failures
