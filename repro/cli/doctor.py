"""`repro doctor`: the checks that come before a run, with each result shown."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from repro.backend import Backend
from repro.cli.options import (
    CHECK_FAILED,
    RECIPES,
    add_run_options,
    overrides,
    show,
)
from repro.cli.run import load_recipes, plan_runs
from repro.errors import InputError
from repro.experiment.checks import (
    Finding,
    attempt,
    check_files,
    check_resources,
    describe_device,
    describe_time,
)
from repro.experiment.estimate import Needs
from repro.experiment.outlook import look_ahead
from repro.experiment.self_check import choose_backend, run_checks
from repro.experiment.state import RunState
from repro.framework import CPU, Device, choose_device, gpu_number
from repro.metrics.java import check_java
from repro.progress import log


def _examine(state: RunState, device: Device | None, ops: str, needs: list[Needs]) -> Iterator[Finding]:
    """`device` is None if the one that was asked for cannot be used. It adds its estimate to `needs`."""
    findings = list(check_files(state))
    yield from findings
    try:
        outlook = look_ahead(state)
    except InputError:  # which the findings have named
        return
    plan, backend = outlook.state.plan, Backend(device or CPU)
    if not outlook.missing and not all(finding.ok for finding in findings if finding.topic != "java"):
        return
    if device and ops != "stock":
        try:
            images = [] if outlook.missing else plan.image_names
            backend = choose_backend("fused", device, run_checks(plan, plan.jobs, images))
        except InputError as error:
            yield Finding("ops", str(error), ok=False)
        if backend.self_check:
            yield Finding("ops", backend.self_check.detail)
    timed = device is not None and device.works()
    needs.append(outlook.needs(backend, timed))
    if timed:
        yield Finding(f"{len(plan.seeds)} seed(s)", describe_time(needs[-1]))


def diagnose(states: Sequence[RunState], device_name: str, ops: str) -> Iterator[Finding]:
    gpu_number(device_name)  # a misspelling is bad input, and no failed check
    yield (found := attempt("device", lambda: describe_device(choose_device(device_name))))
    device = choose_device(device_name) if found.ok else None
    needs: list[Needs] = []
    for state in states:
        for finding in _examine(state, device, ops, needs):
            yield finding._replace(topic=f"{state.plan.recipe.name}, {finding.topic}")
    if not states:
        yield attempt("java", check_java)
        log.info("`repro doctor all --seeds 3` adds the download, disk, memory and time for both papers.")
    elif needs:
        scope = "in all" if len(needs) == len(states) else f"for {len(needs)} of the {len(states)} recipes"
        for finding in check_resources(
            sum(needs, Needs()), device or CPU, 1, bool(device and device.works())
        ):
            yield finding._replace(topic=f"{scope}, {finding.topic}")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", help=RECIPES)
    add_run_options(parser)


def main(arguments: Namespace) -> int:
    recipes = load_recipes(arguments.recipes, overrides(arguments))
    states = plan_runs(recipes, arguments.data, arguments.out, arguments.seeds)
    return 0 if show(diagnose(states, arguments.device, arguments.ops)) else CHECK_FAILED
