"""`repro run`: check every recipe first, and then run each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from repro.backend import Backend
from repro.errors import InputError
from repro.executors.cores import threads_for_each, warn_of_busy_cores
from repro.executors.in_process import InProcess
from repro.executors.processes import Processes
from repro.executors.slurm import Slurm
from repro.framework import CPU, Device, chainer, choose_device, gpu_number
from repro.papers import load_recipe
from repro.pipeline.resuming import open_state
from repro.pipeline.stages import Executor, run_stages
from repro.pipeline.state import RunState
from repro.preflight.checks import Finding, check_files, check_resources, describe_device
from repro.preflight.estimate import estimate_needs
from repro.preflight.fetch import Consent, fetch_data
from repro.preflight.self_check import choose_backend, run_checks
from repro.progress import log
from repro.recipe.loading import expand_groups
from repro.recipe.settings import Recipe
from repro.runs.folder import RunFolder
from repro.runs.provenance import conditions
from repro.runs.records import Attempt
from repro.runs.working import keeping_lines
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
