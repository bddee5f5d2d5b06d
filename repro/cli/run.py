"""`repro run`: check every recipe first, and then run each."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from repro.backend import Backend
from repro.cli import trial
from repro.cli.options import (
    RECIPES,
    add_download_options,
    add_run_options,
    count,
    fail,
    overrides,
    show,
)
from repro.errors import InputError
from repro.experiment.checks import Finding, check_files, check_resources, describe_device
from repro.experiment.cores import threads_for_each, warn_of_busy_cores
from repro.experiment.estimate import estimate_needs
from repro.experiment.fetch import Consent, fetch_data
from repro.experiment.in_process import InProcess
from repro.experiment.processes import Processes
from repro.experiment.resuming import open_state
from repro.experiment.self_check import choose_backend, run_checks
from repro.experiment.slurm import Slurm
from repro.experiment.stages import Executor, run_stages
from repro.experiment.state import RunState
from repro.framework import CPU, Device, chainer, choose_device, gpu_number
from repro.papers import load_recipe
from repro.progress import log
from repro.recipe import expand_groups
from repro.report.formats import render
from repro.settings import Recipe
from repro.store.folder import RunFolder
from repro.store.provenance import conditions
from repro.store.records import Attempt
from repro.store.working import keeping_lines
from repro.verdict.table import Table


def load_recipes(sources: Sequence[str], overrides: Sequence[str]) -> list[Recipe]:
    recipes = [load_recipe(source, overrides) for source in expand_groups(sources)]
    if len({recipe.name for recipe in recipes}) < len(recipes):
        raise InputError("two of the recipes have one name, and so one folder. Give each its own name.")
    return recipes


def plan_runs(
    recipes: Sequence[Recipe], data: Path, out: Path, seeds: Sequence[int] | None
) -> list[RunState]:
    states = []
    for recipe in recipes:
        states.append(open_state(recipe, data, seeds, RunFolder(out / recipe.name)))
        log.info(f"{recipe.name}: rows {', '.join(states[-1].plan.rows)}")
    return states


def choose_executor(jobs: int, slurm: Sequence[str] | None, device: str, ops: str) -> Executor:
    gpu_number(device)  # refuses a misspelling, under --slurm too
    if slurm is not None:
        return Slurm(slurm, device, ops)
    return Processes(jobs, device, ops) if jobs > 1 else InProcess()


def _require(name: str, findings: Iterable[Finding]) -> None:
    problems = []
    for topic, text, ok in findings:
        if ok:
            log.info(f"{name}, {topic}: {text}")
        else:
            problems.append(text)
    if problems:
        raise InputError("\n".join(problems))


def _preflight(state: RunState, device: Device, ops: str, executor: Executor) -> Backend:
    plan, name = state.plan, state.plan.recipe.name
    _require(name, check_files(state))
    jobs, images = [job for job, _ in state.unfinished()], list(plan.images_without_features().values())
    backend = choose_backend(ops, device, run_checks(plan, jobs, images) if executor.local else [])
    if backend.self_check and backend.self_check.passed:
        log.info(f"{name}, ops: {backend.self_check.detail}")
    share = executor.share_of(device, len(jobs))
    needs = estimate_needs(state, replace(backend, device=share), executor.local, len(images))
    _require(name, check_resources(needs, share, executor.jobs_at_once, executor.local))
    return backend


def run_all(
    states: Sequence[RunState],
    consent: Consent,
    executor: Executor,
    device_name: str,
    ops: str,
    command: list[str],
) -> Iterator[tuple[RunFolder, Table]]:
    device = choose_device(device_name) if executor.local else CPU  # each node chooses its own
    conditions(chainer.__version__, None)  # reads the code now, before hours in which it could be edited
    with keeping_lines() as common:
        log.info(f"device: {describe_device(device) if executor.local else device_name}")
        if executor.local and device == CPU and ops == "stock":
            warn_of_busy_cores(executor.jobs_at_once)
        plans = fetch_data([state.plan for state in states], consent)
    checked = []
    for state in (replace(state, plan=plan) for plan, state in zip(plans, states, strict=True)):
        with keeping_lines() as lines:
            checked.append((state, _preflight(state, device, ops, executor), lines))
    for state, backend, lines in checked:
        attempt = Attempt(**dict(conditions(chainer.__version__, device.gpu_name())), command=command)
        attempt.threads = threads_for_each(executor.jobs_at_once) if executor.local else None
        attempt.ops = backend.ops if backend.self_check or ops == "stock" else None
        attempt.self_check = backend.self_check
        yield run_stages(state, backend, executor, attempt, common + lines)


AFTER_THE_DEMO = """\
That was the demo, on drawn scenes. This tries the papers' data, and says first what it would download:

    scripts/reproduce_table1.sh all --data data --seeds 3 --trial      (or: repro run ...)"""
AFTER_THE_TRIAL = """\
The trial went through. Its scores mean nothing.
The same command without --trial is the whole run, with {seeds} seed(s):"""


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
    recipes = load_recipes(arguments.recipes, overrides(arguments))
    states = wholes = plan_runs(recipes, arguments.data, arguments.out, arguments.seeds)
    consent = Consent(arguments.yes, arguments.flickr_mirror, arguments.accept_checksum)
    executor = choose_executor(arguments.jobs, arguments.slurm, arguments.device, arguments.ops)
    command = ["repro", *(word.encode(errors="replace").decode() for word in arguments.argv)]
    if arguments.trial:
        states = [trial.plan_trial(recipe, arguments.data, arguments.out) for recipe in recipes]
    failures = []
    for folder, table in run_all(states, consent, executor, arguments.device, arguments.ops, command):
        print(render(table, "text"))
        log.info(f"the report is {folder.path / 'report.html'}\n")
        failures += [f"{table.name}, {job}: {cause}" for job, cause in table.failures.items()]
    if arguments.trial and not failures:
        for checked, problems in map(trial.archive_and_verify, states):
            print("\n".join(checked), end="\n\n")
            failures += problems
        if not failures:
            print(AFTER_THE_TRIAL.format(seeds=max(len(state.plan.seeds) for state in wholes)))
            show(trial.estimate_whole(wholes, states, executor, arguments.device))
    elif all(recipe.data.scenes for recipe in recipes):
        print(AFTER_THE_DEMO)
    return fail(failures)
