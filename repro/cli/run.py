"""`repro run`, and its `--trial`: the real recipe through every stage on a few images."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from repro.cli.archive import write_archive
from repro.cli.options import RECIPES, add_download_options, add_run_options, count, fail, overrides
from repro.cli.verify import verify_run
from repro.errors import InputError
from repro.experiment.estimate import estimate, plan_without_data
from repro.experiment.execution import Execution
from repro.experiment.fetch import Consent, find_missing
from repro.experiment.plan import Experiment, load_plan, open_experiment
from repro.experiment.preflight import Checks, check_resources
from repro.experiment.run import run
from repro.experiment.self_check import recorded_backend
from repro.experiment.slurm import check_slurm, sbatch_options
from repro.framework import CPU, choose_device, gpu_number
from repro.papers import load_recipe, recipe_from
from repro.progress import log
from repro.recipe import expand_groups, with_values
from repro.report.formats import render
from repro.settings import Recipe, flatten, is_path
from repro.store.folder import RunFolder

TRIAL_SUFFIX = "-trial"
AFTER_THE_DEMO = """\
That was the demo. From the top of the checkout, this tries the papers' data, and asks before it downloads:

    scripts/reproduce_table1.sh all --data data --seeds 5 --trial

And this shows our own table, on real photographs:

    .venv/bin/repro compare results/flickr9k-cycle/archive.zip"""
BEFORE_THE_TRIAL = (
    "This is a trial of every stage on a few images. Its scores mean nothing, so none is printed."
)
AFTER_THE_TRIAL = (
    "The trial went through. The same command without --trial is the whole run, with {seeds} seed(s):"
)


def load_recipes(arguments: Namespace) -> list[Recipe]:
    recipes = [load_recipe(source, overrides(arguments)) for source in expand_groups(arguments.recipes)]
    if len({recipe.name for recipe in recipes}) < len(recipes):
        raise InputError("two of the recipes have one name, and so one folder. Give each its own name.")
    return recipes


def _trial_recipe(recipe: Recipe) -> Recipe:
    name = recipe.name[: 100 - len(TRIAL_SUFFIX)] + TRIAL_SUFFIX
    settings = with_values(recipe.settings(), [("name", name), ("train.epochs", 1)])
    for key, variant in recipe.variants.items():
        if "train.epochs" in variant.changes:
            settings["variants"][key] = with_values(settings["variants"][key], [("train.epochs", 1)])
    return recipe_from(settings, name)


def _archive_and_verify(trial: RunFolder, recipe: Recipe, data: Path) -> list[str]:
    """Print the checks of the trial's archive, and return their problems."""
    target = trial.path / "archive.zip"
    write_archive(trial.path, target, with_models=False)
    paths = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in flatten(recipe.settings()).items()
        if is_path(key) and key.startswith("data.")
    ]
    print(f"archive: {target}")
    problems = verify_run(target, data, paths)
    print()
    return problems


def _estimate_whole(wholes: Sequence[Experiment], trials: Sequence[RunFolder], execution: Execution) -> None:
    """Estimate the whole runs, on the device and with the operations that their trials had."""
    device = choose_device(execution.device) if execution.local else CPU
    checks = Checks(prints=True)
    estimates = []
    for whole, trial in zip(wholes, trials, strict=True):
        try:
            plan = plan_without_data(whole) if find_missing(whole, mirror=True) else load_plan(whole)
        except InputError as error:
            checks.note(f"{whole.recipe.name}, data", str(error), ok=False)
            return
        backend = recorded_backend(trial.record().ops, device)
        estimates.append(estimate(plan, backend, execution))
    check_resources(estimates, checks, execution.jobs, execution.local)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="*", default=["demo"], metavar="RECIPE", help=f"{RECIPES} (default)")
    add_run_options(parser)
    add_download_options(parser)
    parser.add_argument(
        "--trial", action="store_true", help="try every stage on a few images, and estimate the whole run"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=count, default=1, metavar="N", help="train N models side by side")
    where.add_argument(
        "--slurm", nargs="*", action="extend", metavar="KEY=VALUE", help="submit to Slurm: time=600 gpus=1"
    )


def main(arguments: Namespace) -> int:
    recipes = load_recipes(arguments)
    data = arguments.data
    out = arguments.out
    seeds = arguments.seeds
    gpu_number(arguments.device)  # refuses a misspelling, under --slurm too
    slurm = None if arguments.slurm is None else sbatch_options(arguments.slurm)
    if slurm:
        check_slurm()
    execution = Execution(arguments.device, arguments.ops, arguments.jobs, slurm)
    consent = Consent(arguments.yes, arguments.flickr_mirror, arguments.accept_checksum)
    if arguments.trial:
        print(BEFORE_THE_TRIAL, flush=True)
        wholes = [open_experiment(each, data, RunFolder(out / each.name), seeds) for each in recipes]
        recipes = [_trial_recipe(recipe) for recipe in recipes]
        seeds = [0]

    folders = []
    failures = []
    for folder, table in run(recipes, data, out, seeds, execution, consent, arguments.argv, arguments.trial):
        if not arguments.trial:
            print(render(table, "text"), flush=True)
        log.info(f"the report is {folder.path / 'report.html'}\n")
        folders.append(folder)
        failures += [f"{table.name}, {job}: {cause}" for job, cause in folder.record().failures.items()]

    if arguments.trial and not failures:
        for folder, recipe in zip(folders, recipes, strict=True):
            failures += _archive_and_verify(folder, recipe, data)
        if not failures:
            print(AFTER_THE_TRIAL.format(seeds=max(len(whole.seeds) for whole in wholes)))
            _estimate_whole(wholes, folders, execution)
    elif all(recipe.name in expand_groups(["demo"]) for recipe in recipes):
        print(AFTER_THE_DEMO)
    return fail(failures)
