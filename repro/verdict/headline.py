"""A table's result in two or three sentences, and what should make a reader wary.

`verify` holds the numbers and verdicts in a stored headline to these, in order. The other words may change.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from repro.verdict.table import Diagnostics, JudgedClaim, Table

OLDER_RULE = "These verdicts are by rule 1, the older one, which overrates differences between rows."
ONE_SEED = "One seed cannot tell a difference from the luck of training: add seeds, as with --seeds 3."
SYMPTOMS = {
    "collapsed": "nearly one caption, or no better with the right images than with the wrong ones",
    "diverged": "the loss ended higher than it began",
}


def _listed(parts: Iterable[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


def _are(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'}"


def tally(verdicts: Sequence[str], order: Sequence[str]) -> str:
    counts = Counter(verdicts)
    return _listed(f"{_are(counts[verdict])} {verdict}" for verdict in order if counts[verdict])


def _cells(table: Table) -> list[str]:
    verdicts = [cell.verdict for cell in table.cells if cell.reported is not None]
    if not table.comparable or not verdicts:
        return []
    order = "consistent", "above", "below", "inconclusive", "suspect", "not judged", "missing"
    return [f"Of the paper's {len(verdicts)} cells, {tally(verdicts, order)}."]


def short_name(claim: JudgedClaim) -> str:
    if claim.factor is None:
        return f"{claim.row} over {claim.against}"
    return f"{claim.row} over {claim.factor} x {claim.against}"


def _claims(comparisons: Sequence[JudgedClaim]) -> list[str]:
    parts = []
    for verdict in "supported", "contradicted", "inconclusive", "not judged", "missing":
        if names := [short_name(claim) for claim in comparisons if claim.verdict == verdict]:
            named = verdict in ("supported", "contradicted") and len(names) < len(comparisons)
            parts.append(f"{_are(len(names))} {verdict}" + (f" ({', '.join(names)})" if named else ""))
    return [f"Of the paper's {len(comparisons)} comparisons, {_listed(parts)}."] if parts else []


def _limit(table: Table, comparisons: Sequence[JudgedClaim]) -> list[str]:
    if table.rule.version == 1:
        return [OLDER_RULE]
    if all(len(cell.by_seed or ()) < 2 for cell in table.cells):
        return [ONE_SEED]
    blind = sum(
        claim.verdict == "inconclusive" and claim.detectable > abs(claim.reported_difference)
        for claim in comparisons
        if claim.detectable is not None and claim.reported_difference is not None
    )
    return [f"For {blind} of them, the run is too small to find the paper's difference."] if blind else []


def headline(table: Table) -> list[str]:
    comparisons = [claim for claim in table.claims if claim.kind == "comparison"]
    return [*_cells(table), *_claims(comparisons), *_limit(table, comparisons)]


def _rows(entries: Iterable[Diagnostics]) -> str:
    return ", ".join(dict.fromkeys(entry.row for entry in entries))


def broken_rows(diagnostics: Sequence[Diagnostics], judged: bool) -> list[str]:
    return [
        f"{rows} {problem}: {symptom}." + ("" if judged else " Such rows are not judged.")
        for problem, symptom in SYMPTOMS.items()
        if (rows := _rows(entry for entry in diagnostics if entry.problem == problem))
    ]


def warnings(table: Table) -> list[str]:
    found = [f"{job} failed: {cause}" for job, cause in table.failures.items()]
    found += broken_rows(table.diagnostics, judged=table.rule.version == 1)
    if not table.complete:
        found.append("The run is not complete: some cells or seeds are missing.")
    if rows := _rows(entry for entry in table.diagnostics if entry.best_epoch_is_last):
        rows = "every row" if all(entry.best_epoch_is_last for entry in table.diagnostics) else rows
        found.append(f"The best epoch was the last one for {rows}, so more epochs may score higher.")
    if any(check.cause for check in table.data_checks):
        found.append("Some of the data's counts are not the authors'.")
    return found
