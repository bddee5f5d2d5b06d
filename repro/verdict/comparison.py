"""A run beside the paper."""

from repro.store.records import FORMAT
from repro.store.results import Results
from repro.verdict.cells import judge_cells
from repro.verdict.claims import judge_claims
from repro.verdict.evidence import Evidence
from repro.verdict.headline import headline, warnings
from repro.verdict.table import Table


def _method(results: Results) -> str:
    seeds, resamples = len(results.record.seeds), results.paper.rule.resamples
    images = f"{resamples:,} resamples of the test images"
    if seeds == 1:
        return f"Intervals are 95%, from {images} alone; training variance was not measured."
    if results.paper.rule.version == 1:
        return f"Scores are means over {seeds} seeds. Intervals are 95%, from {images} alone."
    return f"Scores are means over {seeds} seeds. A claim's interval is from those, and {images}."


def tabulate(evidence: Evidence) -> Table:
    results, cells = evidence.results, judge_cells(evidence)
    paper, record = results.paper, results.record
    table = Table(
        format=FORMAT,
        name=record.name,
        paper=paper.title,
        data=record.data_name or results.recipe.data.name,
        scale=paper.scale,
        digits=paper.digits,
        comparable=not record.not_comparable,
        reasons=record.not_comparable,
        complete=all(len(cell.by_seed or ()) == len(record.seeds) for cell in cells),
        seeds=record.seeds,
        rule=paper.rule,
        cells=cells,
        claims=judge_claims(evidence),
        diagnostics=list(evidence.diagnostics.values()),
        data_checks=record.data_checks,
        failures=record.failures,
        notes=[
            _method(results),
            *record.footnotes,
            *record.data_notes,
            *results.origins.describe_unrecorded(),
        ],
    )
    table.headline, table.warnings = headline(table), warnings(table)
    return table


def against_paper(results: Results) -> Table:
    return tabulate(Evidence(results))


def check_failures(table: Table) -> list[str]:
    """Why `compare --check` fails. Empty if it passes."""
    failures = [f"not comparable: {reason}" for reason in table.reasons]
    if not table.complete:
        failures.append("not complete: some cells or seeds are missing")
    for cell in table.cells:
        place = f"{cell.row}, {cell.language}, {cell.metric}"
        if cell.verdict_after_holm in ("above", "below"):
            failures.append(f"{place} is {cell.verdict} the paper after Holm's correction")
        elif cell.verdict == "inconclusive":
            failures.append(f"{place} is inconclusive: one seed's margin is as wide as the column. Add seeds")
        elif cell.verdict == "not judged":
            failures.append(f"{place} is not judged: the row has collapsed or diverged")
    return failures
