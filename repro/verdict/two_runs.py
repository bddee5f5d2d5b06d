"""A run beside another: what differs between them, and whether their scores do."""

from collections.abc import Iterable

from repro.errors import InputError
from repro.recipe import differences
from repro.settings import without_paths
from repro.store.results import Results
from repro.verdict.bootstrap import difference
from repro.verdict.comparison import tabulate
from repro.verdict.evidence import Evidence, pooled
from repro.verdict.headline import OLDER_RULE, ONE_SEED, broken_rows, tally
from repro.verdict.significance import rejected_by_holm
from repro.verdict.table import Cell, ChangedSetting, Table


def _conditions(results: Results) -> dict[str, str]:
    """All but the settings that can change a score, if only by rounding."""

    def each(values: Iterable[object]) -> str:
        return ", ".join(dict.fromkeys(str(value) for value in values if value)) or "not recorded"

    attempts = results.origins.attempts
    histories = (history for measured in results.measured.values() for history in measured.histories)
    return {
        "code": each(attempt.code for attempt in attempts),
        "ops": each(epoch.ops for history in histories for epoch in history),
        "device": each(attempt.hardware.gpu or attempt.hardware.processor for attempt in attempts),
        "precision": each(attempt.precision for attempt in attempts),
        "threads": each(attempt.threads for attempt in attempts),
        "BLAS": each(attempt.blas for attempt in attempts),
        "seeds": str(len(results.record.seeds)),
    }


def _changes(first: Results, second: Results) -> tuple[list[ChangedSetting], list[ChangedSetting]]:
    settings = differences(*(without_paths(run.recipe.settings()) for run in (first, second)))
    conditions = differences(_conditions(first), _conditions(second))
    for name, digest in first.record.inputs.items():
        if (theirs := second.record.inputs.get(name, digest)) != digest:
            conditions[f"hash of {name}"] = digest[:12], theirs[:12]
    return (
        [ChangedSetting(key=key, ours=a, other=b) for key, (a, b) in settings.items()],
        [ChangedSetting(key=key, ours=a, other=b) for key, (a, b) in conditions.items()],
    )


def _compare(cell: Cell, first: Evidence, second: Evidence) -> None:
    key, where = (cell.row, cell.language), (cell.language, cell.metric)
    ours, theirs = (run.estimate(cell.row, *where) for run in (first, second))
    cell.other = theirs.mean if theirs else None
    cell.other_signature = second.results.measured[key].signature if theirs else None
    cell.difference = cell.difference_interval = cell.paired = cell.p_value = cell.verdict_after_holm = None
    cell.verdict = "missing"
    if not (ours and theirs):
        return
    lead = difference(ours, theirs)
    cell.difference, cell.difference_interval, cell.paired = lead.value, lead.interval, lead.paired
    if first.rule_version == 1:
        cell.verdict = lead.side("above", "below", "inconclusive")
    elif first.is_broken(*key) or second.is_broken(*key):
        cell.verdict = "not judged"
    else:
        cell.verdict = "inconclusive"  # unless it is rejected
        if training := pooled(first.seed_residuals(*where) + second.seed_residuals(*where)):
            variance = training.times(1 / len(ours.by_seed) + 1 / len(theirs.by_seed)).plus(lead.variance)
            cell.difference_interval = lead.value - variance.margin, lead.value + variance.margin
            cell.p_value = variance.p_value(lead.value)


def _headline(table: Table, older_rule: bool) -> list[str]:
    keys = [change.key for change in table.settings_that_differ + table.conditions_that_differ]
    lines = [
        f"The runs differ in {', '.join(keys)}." if keys else "The runs differ in nothing that is recorded."
    ]
    if not (verdicts := [cell.verdict for cell in table.cells if cell.verdict != "missing"]):
        return [*lines, "They share no cell."]
    found = tally(verdicts, ["above", "below", "inconclusive", "not judged"])
    lines.append(f"Of the {len(verdicts)} cells that they share, {found}.")
    one_seed = all(cell.p_value is None for cell in table.cells) and "inconclusive" in verdicts
    return lines + ([OLDER_RULE] if older_rule else [ONE_SEED] if one_seed else [])


def against_run(results: Results, other: Results) -> Table:
    """The first run's table, with each verdict about the other run. The newer of their rules judges."""
    if results.recipe.paper != other.recipe.paper:
        raise InputError("the two runs are of different papers, so they share no cell. Compare each alone.")
    version = max(run.paper.rule.version for run in (results, other))
    table, first, second = tabulate(Evidence(results)), Evidence(results, version), Evidence(other, version)
    for cell in table.cells:
        _compare(cell, first, second)
    for cell, rejected in zip(table.cells, rejected_by_holm([c.p_value for c in table.cells]), strict=True):
        if rejected and cell.difference:
            cell.verdict = "above" if cell.difference > 0 else "below"
        if cell.p_value is not None:
            cell.verdict_after_holm = cell.verdict
    table.other = other.record.name
    table.settings_that_differ, table.conditions_that_differ = _changes(results, other)
    table.headline = _headline(table, older_rule=version == 1)
    table.warnings = [
        f"In {name}, {warning}"
        for name, run in (("the first run", first), ("the other run", second))
        for warning in broken_rows(list(run.diagnostics.values()), judged=version == 1)
    ]
    tested = any(cell.p_value is not None for cell in table.cells)
    table.notes = [f"Intervals are 95%, over the test images{' and the seeds' if tested else ' alone'}."]
    return table
