"""Whether a command may go on with the run that is in its folder. Two experiments are never mixed."""

from pathlib import Path

from repro.errors import InputError, refuse_any
from repro.files import read_json
from repro.papers import recipe_from
from repro.pipeline.plan import Plan
from repro.recipe.loading import describe_value, differences
from repro.recipe.settings import Recipe, is_path
from repro.runs.folder import RunFolder
from repro.runs.results import as_written_by_us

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
    with as_written_by_us(run.path):
        record, before = run.record(), recipe_from(run.settings(), run.path / "recipe.toml")
        rows_before, seeds_before = list(record["rows"]), len(record["seeds"])
    problems = [
        f"{key} was {describe_value(old)}, and is now {describe_value(new)}"
        for key, (old, new) in differences(before.settings(), recipe.settings()).items()
        if not (key == "rows" or is_path(key) or (key == "train.epochs" and new > old))
    ]
    refuse_any(problems, f"{run.path} holds a run with other settings", ELSEWHERE)
    rows = list(dict.fromkeys([*rows_before, *plan.rows]))
    return Plan(recipe.model_copy(update={"rows": rows}), data, max(seeds, seeds_before))


def input_digests(plan: Plan) -> dict[str, str]:
    captions = {f"captions {key}": data.digest() for key, data in plan.corpus.datasets.items()}
    return {"weights": plan.weights_digest, **captions}


def check_inputs(plan: Plan, run: RunFolder) -> None:
    if not has_begun(run):
        return
    before = run.record()["inputs"] | read_json(run.path / "images.json")
    now = input_digests(plan) | plan.image_digests
    changed = [
        f"{name}: {before[name][:12]} then, {now[name][:12]} now"
        for name in now
        if before.get(name, now[name]) != now[name]
    ]
    refuse_any(changed, f"{run.path} holds a run on other inputs, by their hashes", ELSEWHERE)
