"""Whether a command may go on with the run that is in its folder. Two experiments are never mixed."""

from collections.abc import Sequence
from pathlib import Path

from repro.errors import InputError, refuse_any
from repro.papers import recipe_from
from repro.pipeline.plan import Plan
from repro.recipe.loading import describe_value, differences, with_overrides
from repro.recipe.settings import Recipe, is_path
from repro.runs.folder import RunFolder
from repro.runs.results import Results

ELSEWHERE = "Undo the change to go on with that run, or choose another --out."


def has_begun(run: RunFolder) -> bool:
    if (run.path / "run.json").exists():
        return (run.path / "recipe.toml").exists()
    if run.path.exists() and (
        run.path.is_file() or any(not p.name.startswith(".") for p in run.path.iterdir())
    ):
        raise InputError(f"{run.path} exists and is not a run, so it is left alone. Choose another --out.")
    return False


def plan_for(recipe: Recipe, data: Path, seeds: int, run: RunFolder) -> Plan:
    """More epochs, seeds or rows extend the run that is in the folder. Any other change is refused."""
    plan = Plan(recipe, data, seeds)
    if not has_begun(run):
        return plan
    results = Results(run)  # an altered file is named now, and not after the training
    results.histories()
    record, before = results.record, recipe_from(results.recipe.settings(), run.path / "recipe.toml")
    problems = [
        f"{key} was {describe_value(old)}, and is now {describe_value(new)}"
        for key, (old, new) in differences(before.settings(), recipe.settings()).items()
        if not (key == "rows" or is_path(key) or (key == "train.epochs" and new > old))
    ]
    refuse_any(problems, f"{run.path} holds a run with other settings", ELSEWHERE)
    recipe = recipe.model_copy(update={"rows": list(dict.fromkeys([*record.rows, *plan.rows]))})
    return Plan(recipe, data, max(seeds, len(record.seeds)), record.tokenizer_version)


def recorded_plan(run: RunFolder, data: Path, overrides: Sequence[str] = ()) -> Plan:
    """The plan of a run as it stands. Its own list stands for the images, so none is read."""
    record, settings = run.record(), with_overrides(run.recipe().settings(), overrides)
    recipe = recipe_from(settings, run.path / "recipe.toml")
    return Plan(recipe, data, len(record.seeds), record.tokenizer_version, run.image_digests())


def input_digests(plan: Plan) -> dict[str, str]:
    captions = {f"captions {key}": data.digest() for key, data in plan.corpus.datasets.items()}
    return {"weights": plan.weights_digest, **captions}


def check_inputs(plan: Plan, run: RunFolder) -> None:
    if not has_begun(run):
        return
    before = run.record().inputs | run.image_digests()
    now = input_digests(plan) | plan.image_digests
    changed = [
        f"{name}: {before[name][:12]} then, {now[name][:12]} now"
        for name in now
        if before.get(name, now[name]) != now[name]
    ]
    refuse_any(changed, f"{run.path} holds a run on other inputs, by their hashes", ELSEWHERE)
