"""A table as sections of plain text, the answer first. Each format escapes and draws these."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from repro.recipe import describe_value
from repro.report.columns import MARKS, METRIC_NAMES, NOTHING, Columns, Row, data_check
from repro.store.records import DataCheck
from repro.verdict.table import Table

NOT_COMPARABLE, COMPARABLE = "Not comparable with the paper.", "Comparable with the paper."
WORDS = (
    "Row",
    "Test",
    "Metric",
    "Claim",
    "Verdict",
    "Count",
    "Check",
    "What",
    "First",
    "Second",
    "Job",
    "State",
)
FEW_REASONS = 5


class Section(NamedTuple):
    heading: str
    rows: Sequence[Row] = ()
    notes: Sequence[str] = ()  # below the rows
    lead: Sequence[str] = ()  # sentences above them
    warnings: Sequence[str] = ()

    @property
    def titles(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []


def is_numeric(title: str) -> bool:
    return title not in WORDS


def _without(rows: Sequence[Row], titles: Collection[str] = ()) -> list[Row]:
    """Leaves out these columns, and those that are empty throughout."""
    filled = {title for row in rows for title, text in row.items() if text != NOTHING} - set(titles)
    order = dict.fromkeys(title for row in rows for title in row if title in filled)
    return [{title: row.get(title, NOTHING) for title in order} for row in rows]


def legend(table: Table) -> list[str]:
    ours = "ours ± the deviation over seeds" if len(table.seeds) > 1 else "ours"
    lines = [f"Each cell has {ours} (the paper's)" + (f", times {table.scale}." if table.scale != 1 else ".")]
    shown = {Columns(table).mark(cell) for cell in table.cells}
    marks = [f"{mark} {verdict}" for verdict, mark in MARKS.items() if mark in shown]
    return lines + ([f"Marks: {', '.join(marks)}."] if marks else [])


def table_1(table: Table) -> Section:
    suspect = [
        f"{MARKS['suspect']} {cell.row}, {METRIC_NAMES[cell.metric]}: {cell.suspect}"
        for cell in table.cells
        if cell.suspect and table.comparable
    ]
    return Section(
        f"{table.paper}, Table 1, on {table.data}",
        Columns(table).lines(),
        [*legend(table), *suspect, *table.notes],
        [COMPARABLE if table.comparable else NOT_COMPARABLE, *table.headline],
        table.warnings,
    )


def _claims(table: Table) -> Section:
    rows = _without([Columns(table).claim(claim) for claim in table.claims])
    metrics = dict.fromkeys(METRIC_NAMES[claim.metric] for claim in table.claims if claim.metric)
    factors = dict.fromkeys(f"{claim.factor} x " for claim in table.claims if claim.factor)
    difference = f"the row's {' or '.join(metrics)} less {''.join(factors)}the other's"
    notes = [f"A difference is {difference}, with our 95% interval."]
    if rows and "Detectable" in rows[0]:
        notes.append(
            "The paper's lies inside or outside it. This run would find a detectable one four times in five."
        )
    return Section(f"The paper's claims, on {table.data}", rows, notes if metrics else ())


def _reasons(table: Table, details: bool) -> Section:
    reasons = table.reasons
    if not details and len(reasons) > FEW_REASONS + 1:
        reasons = [*reasons[:FEW_REASONS], f"and {len(reasons) - FEW_REASONS} more"]
    return Section("Why it is not comparable", notes=reasons)


def _signatures(table: Table) -> list[str]:
    lines = [f"Signature, {c.language}: {c.signature}" for c in table.cells if c.signature]
    lines += [f"The other's, {c.language}: {c.other_signature}" for c in table.cells if c.other_signature]
    return list(dict.fromkeys(lines))


def _each_cell(table: Table) -> Section:
    hidden = [] if table.comparable else ["Paper", "Difference", "Margin", "Verdict"]
    hidden += ["Seeds"] * (len(table.seeds) == 1)
    rows = _without([Columns(table).cell(cell) for cell in table.cells if cell.ours is not None], hidden)
    notes = [
        f"Run: {table.name}. A cell's interval covers the choice of test images alone.",
        *_signatures(table),
    ]
    return Section("Each cell", rows, notes if rows else ())


def data_checks(checks: Sequence[DataCheck]) -> Section:
    causes = [f"Likely cause: {cause}." for cause in dict.fromkeys(c.cause for c in checks) if cause]
    return Section("The data, beside the authors' counts", [data_check(check) for check in checks], causes)


def _two_runs(table: Table, details: bool) -> list[Section]:
    changes = [
        {"What": change.key, "First": describe(change.ours), "Second": describe(change.other)}
        for changes, describe in (
            (table.settings_that_differ, describe_value),
            (table.conditions_that_differ, str),
        )
        for change in changes
    ]
    cells = [cell for cell in table.cells if cell.ours is not None or cell.other is not None]
    notes = [*table.notes, *([f"Scores are times {table.scale}."] if table.scale != 1 else [])]
    heading = f"{table.name} against {table.other}, on {table.data}"
    return [
        Section(heading, changes, lead=table.headline, warnings=table.warnings),
        Section(
            "Scores", [*map(Columns(table).cell_of_two_runs, cells)], notes + _signatures(table) * details
        ),
    ]


def sections(table: Table, details: bool = True) -> list[Section]:
    if table.other is not None:
        return _two_runs(table, details)
    found = [table_1(table), _claims(table), _reasons(table, details)]
    if details:
        diagnostics = _without([Columns(table).diagnostics(entry) for entry in table.diagnostics])
        found += [_each_cell(table), Section("Diagnostics", diagnostics), data_checks(table.data_checks)]
    return [section for section in found if section.rows or section.notes]
