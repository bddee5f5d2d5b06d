"""`repro run --trial`: the real recipe through every stage on a few images, and the whole run's estimate."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from repro.cli.archive import write_archive
from repro.cli.rescoring import rescoring_problems
from repro.cli.verify import Verification, verify_run
from repro.errors import InputError
from repro.experiment.checks import Finding, check_resources
from repro.experiment.estimate import Needs
from repro.experiment.outlook import look_ahead
from repro.experiment.resuming import has_begun, open_state
from repro.experiment.self_check import recorded_backend
from repro.experiment.stages import Executor
from repro.experiment.state import RunState
from repro.framework import CPU, choose_device
from repro.papers import recipe_from
from repro.recipe import flatten, with_overrides
from repro.settings import Recipe, is_path
from repro.store.folder import RunFolder
from repro.store.working import locked

SUFFIX = "-trial"


def _clear_away(run: RunFolder) -> None:
    """A trial that has ended is made again, since the machine may have changed. A stopped one resumes."""
    if not has_begun(run):
        return
    record = run.record()
    if not all("--trial" in attempt.command for attempt in record.attempts):
        raise InputError(
            f"{run.path} holds a run that is no trial, so it is left alone. Choose another --out."
        )
    if record.status in ("finished", "failed"):
        with locked(run.path):
            shutil.rmtree(run.path)


def plan_trial(recipe: Recipe, data: Path, out: Path) -> RunState:
    name = recipe.name[: 100 - len(SUFFIX)] + SUFFIX
    short = recipe_from(with_overrides(recipe.settings() | {"name": name}, ["train.epochs=1"]), name)
    _clear_away(run := RunFolder(out / name))
    state = open_state(short, data, [0], run)
    return replace(state, plan=replace(state.plan, trial=True))


def archive_and_verify(trial: RunState) -> Verification:
    target, settings = trial.run.path / "archive.zip", flatten(trial.plan.recipe.settings())
    write_archive(trial.run.path, target, with_models=False)
    paths = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
        if is_path(key) and key.startswith("data.")
    ]
    checked, problems = verify_run(target, partial(rescoring_problems, data=trial.plan.data, overrides=paths))
    return Verification([f"archive: {target}", *checked], problems)


def estimate_whole(
    wholes: Sequence[RunState], trials: Sequence[RunState], executor: Executor, device_name: str
) -> Iterator[Finding]:
    """On the device and with the operations that the trials had."""
    device, needs = choose_device(device_name) if executor.local else CPU, Needs()
    for whole, trial in zip(wholes, trials, strict=True):
        share = executor.share_of(device, len(whole.plan.jobs) * len(whole.plan.seeds))
        backend = recorded_backend(trial.run.record().ops, share)
        try:
            needs += look_ahead(whole).needs(backend, executor.local)
        except InputError as error:
            yield Finding(f"{whole.plan.recipe.name}, data", str(error), ok=False)
            return
    yield from check_resources(needs, device, executor.jobs_at_once, executor.local)
