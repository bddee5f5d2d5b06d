"""A run beside another: what differs between them, and whether their scores do."""

from collections.abc import Iterable, Mapping
from typing import Any

from repro.errors import InputError
from repro.recipe import differences
from repro.settings import without_paths
from repro.store.results import Results
from repro.verdict.evidence import Evidence
from repro.verdict.paper import against_paper, apply_holm
from repro.verdict.statistics import Contrast
from repro.verdict.table import Cell, Change, Table


def _conditions(results: Results) -> dict[str, str]:
    """Return all but the settings that can change a score, if only by rounding."""

    def distinct(values: Iterable[object]) -> str:
        return ", ".join(dict.fromkeys(str(value) for value in values if value)) or "not recorded"

    attempts = results.attempts
    histories = (history for measured in results.measured.values() for history in measured.histories)
    return {
        "code": distinct(attempt.code for attempt in attempts),
        "ops": distinct(epoch.ops for history in histories for epoch in history),
        "device": distinct(attempt.hardware.gpu or attempt.hardware.processor for attempt in attempts),
        "features": distinct(attempt.features for job in results.job_records for attempt in job.attempts),
        "precision": distinct(attempt.precision for attempt in attempts),
        "threads": distinct(attempt.threads for attempt in attempts),
        "BLAS": distinct(attempt.blas for attempt in attempts),
        "seeds": str(len(results.record.seeds)),
    }


def _changes(differing: Mapping[str, tuple[Any, Any]]) -> list[Change]:
    return [Change(key=key, ours=ours, other=other) for key, (ours, other) in differing.items()]


def _compare(cell: Cell, first: Evidence, second: Evidence) -> None:
    """Replace the cell's comparison with the paper by one with the second run."""
    where = cell.language, cell.metric
    ours = first.estimate(cell.row, *where)
    theirs = second.estimate(cell.row, *where)
    cell.verdict = "missing"
    cell.difference = cell.p_value = cell.margin = cell.pooled_deviation = None
    if theirs:
        cell.other = theirs.mean
        cell.other_seeds = len(theirs.scores)
        cell.other_signature = second.results.measured[cell.row, cell.language].signature
    if not (ours and theirs):
        return
    contrast = Contrast(ours, theirs)
    cell.difference = contrast.value
    cell.paired = ours.image_ids == theirs.image_ids
    if first.is_broken(cell.row, cell.language) or second.is_broken(cell.row, cell.language):
        cell.verdict = "not judged"
        cell.difference_interval = contrast.image_interval
    else:
        cell.verdict = "inconclusive"
        cell.difference_interval = contrast.interval
        cell.p_value = contrast.p_value


def against_run(first: Evidence, second: Evidence) -> Table:
    """Return the first run's table, with each cell's verdict about the second run."""
    ours = first.results
    theirs = second.results
    if ours.recipe.paper != theirs.recipe.paper:
        raise InputError("the two runs are of different papers, so they share no cell. Compare each alone.")
    table = against_paper(first)
    variants = {variant.row for variant in table.variants}
    for cell in table.cells:
        _compare(cell, first, second)
    apply_holm([cell for cell in table.cells if cell.row not in variants])
    apply_holm([cell for cell in table.cells if cell.row in variants])

    settings = differences(without_paths(ours.recipe.settings()), without_paths(theirs.recipe.settings()))
    conditions = differences(_conditions(ours), _conditions(theirs))
    for name, digest in ours.record.inputs.items():
        if (other_digest := theirs.record.inputs.get(name, digest)) != digest:
            conditions[f"hash of {name}"] = digest[:12], other_digest[:12]
    other = against_paper(second)
    table.other = other.name
    table.other_changed_code = other.changed_code
    table.other_diagnostics = other.diagnostics
    table.settings_that_differ = _changes(settings)
    table.conditions_that_differ = _changes(conditions)
    return table
