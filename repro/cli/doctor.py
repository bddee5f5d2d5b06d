"""`repro doctor`: the checks that come before a run, with each result shown."""

from argparse import ArgumentParser, Namespace
from collections.abc import Generator, Iterator, Sequence

from repro.backend import Backend
from repro.cli.options import CHECK_FAILED, RECIPES, add_run_options, show
from repro.cli.run import load_recipes
from repro.errors import InputError
from repro.experiment.estimate import Estimate, estimate, plan_without_data, with_downloads
from repro.experiment.execution import Execution
from repro.experiment.fetch import find_missing, weights_to_download
from repro.experiment.plan import Experiment, Plan, load_plan, open_experiment
from repro.experiment.preflight import (
    Finding,
    attempt,
    check_plan,
    check_resources,
    check_scorer,
    check_weights,
    describe_device,
    describe_times,
    refuse_foreign_folder,
)
from repro.experiment.self_check import choose_backend, run_checks
from repro.framework import CPU, Device, choose_device, gpu_number
from repro.metrics.java import check_java
from repro.progress import log
from repro.store.folder import RunFolder
from repro.vision.weights import locate_weights


def _weights_before_the_data(experiment: Experiment) -> str:
    vision = experiment.recipe.vision
    if weights_to_download(experiment):
        return f"not checked: {vision.weights} will be downloaded after the data"
    return check_weights(vision, None if vision.features else locate_weights(vision.weights, experiment.data))


def _examine_files(experiment: Experiment) -> Generator[Finding, None, Plan | None]:
    """Yield the findings. Return a plan to estimate, if only one of made-up data."""
    java = check_scorer(experiment)
    yield from java
    missing = None
    try:
        if missing := find_missing(experiment, mirror=False):
            yield Finding("data", missing.summary(experiment.data), ok=False)
            yield attempt("weights", lambda: _weights_before_the_data(experiment))
            return plan_without_data(experiment)
        plan = load_plan(experiment)
    except InputError as error:
        if not missing:
            yield Finding("data", str(error), ok=False)
        return None
    findings = list(check_plan(plan, with_text=all(finding.ok for finding in java)))
    yield from findings
    return plan if all(finding.ok for finding in findings) else None


def _examine(
    experiment: Experiment, device: Device | None, execution: Execution, estimates: list[Estimate]
) -> Iterator[Finding]:
    """Yield the findings, and add to `estimates`. `device` is None if the one asked for cannot be used."""
    plan = yield from _examine_files(experiment)
    if not plan:
        return
    backend = Backend(device or CPU)
    if device and execution.ops != "stock":
        try:
            checks = run_checks(plan, plan.jobs, with_images=bool(plan.inputs))
            backend = choose_backend("fused", device, checks)
        except InputError as error:
            yield Finding("ops", str(error), ok=False)
        if backend.self_check:
            yield Finding("ops", backend.self_check.detail)
    timed = device is not None and device.works()
    estimates.append(with_downloads(estimate(plan, backend, execution, timed), experiment))
    if timed:
        yield Finding(f"{len(plan.seeds)} seed(s)", describe_times(estimates[-1]) or "nothing is left to do")


def diagnose(experiments: Sequence[Experiment], execution: Execution) -> Iterator[Finding]:
    gpu_number(execution.device)  # a misspelling is bad input, and no failed check
    found = attempt("device", lambda: describe_device(choose_device(execution.device)))
    yield found
    device = choose_device(execution.device) if found.ok else None
    estimates: list[Estimate] = []
    for experiment in experiments:
        for finding in _examine(experiment, device, execution, estimates):
            yield finding._replace(topic=f"{experiment.recipe.name}, {finding.topic}")
    if not experiments:
        yield attempt("java", check_java)
        log.info("`repro doctor all --seeds 3` adds the download, disk, memory and time for both papers.")
    elif estimates:
        every = len(estimates) == len(experiments)
        scope = "in all" if every else f"for {len(estimates)} of the {len(experiments)} recipes"
        for finding in check_resources(estimates, jobs=1, timed=bool(device and device.works())):
            yield finding._replace(topic=f"{scope}, {finding.topic}")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", help=RECIPES)
    add_run_options(parser)


def main(arguments: Namespace) -> int:
    experiments = []
    for recipe in load_recipes(arguments):
        run = RunFolder(arguments.out / recipe.name)
        refuse_foreign_folder(run)
        experiments.append(open_experiment(recipe, arguments.data, run, arguments.seeds))
    return 0 if show(diagnose(experiments, Execution(arguments.device, arguments.ops))) else CHECK_FAILED
