"""One piece of a run in a process of its own, as --jobs and --slurm start it."""

import sys
from pathlib import Path

from repro.errors import InputError, explain
from repro.files import read_json
from repro.framework import choose_device
from repro.papers import recipe_from
from repro.pipeline.jobs import Workshop
from repro.pipeline.plan import Plan
from repro.pipeline.resuming import check_inputs
from repro.progress import console, log_to_console
from repro.runs.folder import RunFolder
from repro.runs.working import logging_to

FEATURES = "(features)"  # in place of a job's name


def work(run_path: str, data: str, device: str, job: str, seed: str) -> None:
    log_to_console()
    run = RunFolder(Path(run_path))
    try:
        plan = Plan(recipe_from(run.settings(), run.path / "recipe.toml"), Path(data))
        plan.recall_images(read_json(run.path / "images.json"))  # the process that started us has hashed them
        check_inputs(plan, run)
        workshop = Workshop(plan, run, choose_device(device))
        with logging_to(run):
            if job == FEATURES:
                workshop.extract_features()
            else:
                workshop.train_and_test(plan.all_jobs[job], int(seed))
    except (InputError, OSError, MemoryError, FloatingPointError) as error:
        console.print(f"error: {explain(error)}")
        sys.exit(2)


if __name__ == "__main__":
    work(*sys.argv[1:])
