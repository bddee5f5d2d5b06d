"""`repro doctor`: the checks that come before a run, with each result shown."""

from collections.abc import Iterator, Sequence

from repro.backend import Backend
from repro.errors import InputError
from repro.framework import CPU, Device, choose_device, gpu_number
from repro.metrics.java import check_java
from repro.pipeline.state import RunState
from repro.preflight.checks import Finding, attempt, check_files, check_resources, describe_device
from repro.preflight.self_check import choose_backend, run_checks


def _examine(state: RunState, device: Device | None, ops: str) -> Iterator[Finding]:
    """`device` is None if the one that was asked for cannot be used."""
    plan, findings = state.plan, list(check_files(state))
    yield from findings
    if not all(finding.ok for finding in findings if finding.topic != "java"):
        return
    backend = Backend(device or CPU)
    if device and ops != "stock":
        try:
            backend = choose_backend("fused", device, run_checks(plan, plan.jobs, plan.image_names))
        except InputError as error:
            yield Finding("ops", str(error), ok=False)
        if backend.self_check:
            yield Finding("ops", backend.self_check.detail)
    yield from check_resources(state, backend, 1, timed=device is not None and device.works())


def diagnose(states: Sequence[RunState], device_name: str, ops: str) -> Iterator[Finding]:
    gpu_number(device_name)  # a misspelling is bad input, and no failed check
    yield (found := attempt("device", lambda: describe_device(choose_device(device_name))))
    if not states:
        yield attempt("java", check_java)
    for state in states:
        for finding in _examine(state, choose_device(device_name) if found.ok else None, ops):
            yield finding._replace(topic=f"{state.plan.recipe.name}, {finding.topic}")
