"""Whether a command may go on with the run that is in its folder. Two experiments are never mixed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from repro.errors import InputError, refuse_any
from repro.experiment.plan import Plan
from repro.experiment.state import RunState
from repro.papers import recipe_from
from repro.recipe import describe_value, differences, split_file_beside, with_overrides
from repro.settings import Recipe, is_path
from repro.store.extension import extension_of, finish_adopting
from repro.store.folder import JOB_KINDS, RunFolder
from repro.store.job_checks import job_problems, refuse_jobs
from repro.store.results import Results

ELSEWHERE = "Undo the change to go on with that run, or choose another --out."


def has_begun(run: RunFolder) -> bool:
    """A folder with nothing but jobs, copied from other runs, has not."""
    if (run.path / "run.json").exists():
        return True
    if run.path.is_file() or any(path.name not in JOB_KINDS for path in run.path.glob("[!.]*")):
        raise InputError(f"{run.path} exists and is not a run, so it is left alone. Choose another --out.")
    return False


def _stored_recipe(run: RunFolder) -> Recipe | None:
    path = run.path / "recipe.toml"
    return recipe_from(run.recipe().settings(), path) if has_begun(run) and path.exists() else None


def check_settings(recipe: Recipe, run: RunFolder) -> None:
    if before := _stored_recipe(run):
        problems = [
            f"{key} was {describe_value(old)}, and is now {describe_value(new)}"
            for key, (old, new) in differences(before.settings(), recipe.settings()).items()
            if not (key in ("rows", "data.name") or is_path(key) or (key == "train.epochs" and new > old))
        ]
        refuse_any(problems, f"{run.path} holds a run with other settings", ELSEWHERE)


def open_state(recipe: Recipe, data: Path, seeds: Sequence[int] | None, run: RunFolder) -> RunState:
    """More epochs, seeds or rows extend the run, as do finished jobs that were copied into its folder."""
    finish_adopting(run)
    record, before = run.record() if has_begun(run) else None, _stored_recipe(run)
    if before:
        Results(run).histories()  # an altered file is named now, and not after the training
    check_settings(recipe, run)
    refuse_jobs(run, job_problems(run, recipe.settings(), {}))
    finished = {folder: summary for folder in run.job_folders() if (summary := folder.stored_summary())}
    had = {*(record.seeds if record else ()), *(folder.seed for folder in finished)}
    asked = Plan(recipe, data, list(seeds or sorted(had) or [0]))
    rows = [*(record.rows if record else ()), *(folder.name for folder in finished if folder.is_row)]
    whole = recipe.model_copy(update={"rows": list(dict.fromkeys([*rows, *asked.rows]))})
    plan = Plan(whole, data, sorted({*had, *asked.seeds}))
    # A table has one train.epochs, so a higher one is for every job that has finished.
    epochs = recipe.train.epochs
    wanted = {(job.name, seed) for job in asked.jobs for seed in asked.seeds}
    wanted |= {(job.name, job.seed) for job, summary in finished.items() if summary.epochs_allowed != epochs}
    if not record:
        return RunState(plan, run, wanted)
    plan = replace(plan, tokenizer_version=record.tokenizer_version)
    grows = before and (epochs, plan.seeds, {*plan.rows}) != (
        before.train.epochs,
        record.seeds,
        {*record.rows},
    )
    if grows and (run.path / "table1.json").exists():
        return RunState(plan, extension_of(run, epochs), wanted, extends=run)
    return RunState(plan, run, wanted)


def recorded_plan(run: RunFolder, data: Path, overrides: Sequence[str] = ()) -> Plan:
    """The plan of a run as it stands. Its own list stands for the images, so none is read."""
    record, settings = run.record(), run.recipe().settings()
    split_file_beside(settings, run.path)
    recipe = recipe_from(with_overrides(settings, overrides), run.path / "recipe.toml")
    return Plan(recipe, data, record.seeds, record.tokenizer_version, run.image_digests())


def check_recorded_inputs(plan: Plan, run: RunFolder) -> None:
    if not (run.path / "images.json").exists():
        return
    images = run.image_digests()
    before, now = run.record().inputs | images, plan.inputs | plan.image_digests
    changed = [
        f"{name}: {before[name][:12]} then, {now[name][:12]} now"
        for name in now
        if before.get(name, now[name]) != now[name]
    ]
    present = set(plan.image_digests.values())  # an image may have another name now
    changed += [f"{name}: it is gone" for name in images if name not in now and images[name] not in present]
    refuse_any(changed, f"{run.path} holds a run on other inputs, by their hashes", ELSEWHERE)


def check_inputs(state: RunState) -> None:
    plan = state.plan
    check_recorded_inputs(plan, state.home)
    for run in dict.fromkeys([state.home, state.run]):
        refuse_jobs(run, job_problems(run, plan.recipe.settings(), plan.inputs, with_models=False))
