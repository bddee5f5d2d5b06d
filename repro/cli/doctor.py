"""`repro doctor`: the checks that come before a run, with each result shown."""

from argparse import ArgumentParser, Namespace

from repro.backend import Backend
from repro.cli.options import CHECK_FAILED, RECIPES, add_run_options
from repro.cli.run import load_recipes
from repro.errors import InputError
from repro.experiment.estimate import Resources, estimate
from repro.experiment.execution import Execution, describe_device
from repro.experiment.fetch import find_missing
from repro.experiment.plan import Experiment, open_experiment
from repro.experiment.preflight import Checks, check_files, check_resources, rounded_time
from repro.experiment.self_check import choose_backend, run_checks
from repro.framework import CPU, Device, choose_device, gpu_number
from repro.metrics.java import check_java
from repro.progress import log
from repro.store.folder import RunFolder


def _examine(experiment: Experiment, device: Device | None, ops: str, checks: Checks) -> Resources | None:
    """Check one recipe, and estimate its run. `device` is None if the one asked for cannot be used."""
    try:
        missing = find_missing(experiment, mirror=False)
        plan = check_files(experiment, checks, missing)
    except InputError as error:
        checks.note("data", str(error), ok=False)
        return None
    if not plan:
        return None
    backend = Backend(device or CPU)
    if device and ops != "stock":
        try:
            backend = choose_backend("fused", device, run_checks(plan, plan.jobs, with_images=not missing))
        except InputError as error:
            checks.note("ops", str(error), ok=False)
        if backend.self_check:
            checks.note("ops", backend.self_check.detail)
    timed = device is not None and device.works()
    found = estimate(plan, backend, Execution(), timed)
    if timed:
        times = ", ".join(f"{name} {rounded_time(seconds)}" for name, seconds in found.seconds.items())
        checks.note(f"{len(plan.seeds)} seed(s)", times or "nothing is left to do")
    return found


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", help=RECIPES)
    add_run_options(parser)


def main(arguments: Namespace) -> int:
    gpu_number(arguments.device)  # a misspelling is bad input, and no failed check
    experiments = []
    for recipe in load_recipes(arguments):
        run = RunFolder(arguments.out / recipe.name)
        run.refuse_if_foreign()
        experiments.append(open_experiment(recipe, arguments.data, run, arguments.seeds))

    checks = Checks(prints=True)
    has_device = checks.run("device", lambda: describe_device(choose_device(arguments.device)))
    device = choose_device(arguments.device) if has_device else None
    estimates = []
    for experiment in experiments:
        checks.scope = experiment.recipe.name
        if found := _examine(experiment, device, arguments.ops, checks):
            estimates.append(found)
    if not experiments:
        checks.run("java", check_java)
        log.info("`repro doctor all --seeds 5` adds the download, disk, memory and time for both papers.")
    elif estimates:
        every = len(estimates) == len(experiments)
        checks.scope = "in all" if every else f"for {len(estimates)} of the {len(experiments)} recipes"
        check_resources(estimates, checks, jobs=1, timed=bool(device and device.works()))
    return CHECK_FAILED if checks.problems else 0
