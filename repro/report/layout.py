"""A table as sections of plain text, the answer first. Each format escapes and draws these."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from repro.metrics.registry import METRICS
from repro.recipe import describe_value
from repro.report.wording import (
    NOTHING,
    claim_texts,
    comparability,
    interval_name,
    language_title,
    metric_titles,
    number,
    row_title,
    span,
    variant_title,
    what_differs,
    wins_text,
)
from repro.store.records import DataCheck
from repro.verdict.table import Cell, Comparison, Diagnostics, JudgedClaim, Table

MARKS = {"above": "↑", "below": "↓", "inconclusive": "?", "not judged": "!", "suspect": "†"}
NUMERIC = re.compile(rf"[{''.join(MARKS.values())}]?([-+]?\d.*|{NOTHING})")
VARIANT = "↳"
FEW_REASONS = 3
FEW_SEEDS = 5
Row = dict[str, str]  # by the column's title. One of the form "GROUP, NAME" may be set on two lines


class Section(NamedTuple):
    heading: str
    rows: Sequence[Row] = ()
    notes: Sequence[str] = ()  # below the rows
    lead: Sequence[str] = ()  # sentences above them
    warnings: Sequence[str] = ()

    @property
    def titles(self) -> list[str]:
        return list(self.rows[0]) if self.rows else []

    def is_numeric(self, title: str) -> bool:
        return all(NUMERIC.fullmatch(row[title]) for row in self.rows)


def _tidy(rows: Sequence[Row]) -> list[Row]:
    """Give all rows the same columns. Leave out empty ones, and a language or seeds that all share."""
    titles = []
    for title in dict.fromkeys(title for row in rows for title in row):
        texts = {row.get(title, NOTHING) for row in rows}
        if texts != {NOTHING} and (len(texts) > 1 or title not in ("Language", "Seeds")):
            titles.append(title)
    return [{title: row.get(title, NOTHING) for title in titles} for row in rows]


def row_label(table: Table, row: str, language: str) -> str:
    """Return the row's title, with what a variant changes, and whether the row is broken."""
    remarks = [what_differs(v) for v in table.variants if (v.row, v.language) == (row, language)]
    title = f"{VARIANT} {row}" if remarks else row_title(table, row)
    remarks += [d.problem for d in table.diagnostics if (d.row, d.language) == (row, language) and d.problem]
    return f"{title} ({'; '.join(remarks)})" if remarks else title


def in_table_order(table: Table, rows: Iterable[str]) -> list[str]:
    """Sort job names as the table does, with each variant after its base. Other models come first."""
    order = list(dict.fromkeys(cell.row for cell in table.cells))
    return sorted(set(rows), key=lambda row: (order.index(row) if row in order else -1, row))


def _place(table: Table, row: str, language: str) -> Row:
    return {"Model": row_label(table, row, language), "Language": language_title(table, language)}


def _scale_note(table: Table) -> list[str]:
    return [f"Scores are multiplied by {table.scale}."] if table.scale != 1 else []


def _score_rows(table: Table, cells: Sequence[Cell]) -> list[Row]:
    """Lay cells out in the paper's shape, with the paper's values in columns of their own."""
    has_paper = any(cell.reported is not None for cell in cells)
    rows = []
    for (name, language), group in groupby(cells, lambda cell: (cell.row, cell.language)):
        line = list(group)
        row = _place(table, name, language) | {"Seeds": str(max(cell.seeds for cell in line))}
        for cell in line:
            title = METRICS[cell.metric].title
            ours = MARKS.get(cell.verdict, "") + number(table, cell.ours)
            if cell.seed_deviation is not None:
                ours += f"±{number(table, cell.seed_deviation)}"
            row[f"{title}, ours" if has_paper else title] = ours
            row[f"{title}, paper"] = number(table, cell.reported)
        rows.append(row)
    return _tidy(rows)


def _legend(table: Table, cells: Sequence[Cell]) -> list[str]:
    counts = {cell.seeds for cell in cells if cell.seeds}
    notes = []
    if counts == {1}:
        notes.append("Our scores are from one seed.")
    elif counts:
        seeds = f"{max(counts)} seeds" if len(counts) == 1 else "each row's seeds"
        notes.append(f"Our scores are the mean ± the standard deviation over {seeds}.")
    if counts:
        notes += _scale_note(table)
    verdicts = {cell.verdict for cell in cells}
    if marks := [f"{mark} {verdict}" for verdict, mark in MARKS.items() if verdict in verdicts]:
        notes.append(f"Marks, from a test against the paper: {', '.join(marks)}.")
    return [" ".join(notes)] if notes else []


def table_1(table: Table) -> Section:
    cells = [cell for cell in table.cells if cell.requested]
    notes = _legend(table, cells)
    for cell in cells:
        if cell.verdict == "suspect":
            place = f"{row_title(table, cell.row)}, {METRICS[cell.metric].title}"
            notes.append(f"{MARKS['suspect']} {place}: {cell.suspect}")
    notes += dict.fromkeys(
        f"{variant.row} trains nothing: it decodes with the selected model of {row_title(table, variant.of)}."
        for variant in table.variants
        if not variant.trains
    )
    return Section(
        f"{table.paper}, Table 1, on {table.data}",
        _score_rows(table, cells),
        [*notes, *table.notes],
        [comparability(table), *table.headline],
        table.warnings,
    )


def _differences(table: Table) -> Section:
    rows: dict[tuple[str, str], Row] = {}
    for cell in table.cells:
        if table.comparable and cell.difference is not None:
            row = rows.setdefault((cell.row, cell.language), _place(table, cell.row, cell.language))
            difference = number(table, cell.difference, "+")
            row[METRICS[cell.metric].title] = MARKS.get(cell.verdict, "") + difference
    notes = ["The marks are those of Table 1. A cell without one is consistent with the paper."]
    return Section("Ours less the paper's", _tidy(list(rows.values())), notes if rows else [])


def _models(table: Table) -> Section:
    """The references move a score, so the models are on the same ones or are said not to be."""
    cells = table.models_on_same_references or table.models
    rows = _score_rows(table, cells)
    legend = table_1(table).notes
    notes = [note for note in _legend(table, cells) if note not in legend]
    if table.models_on_same_references:
        notes.append(f"Both models are scored on the references of {row_title(table, cells[0].row)}.")
    elif len(rows) > 1:
        signatures = {cell.row: cell.signature or "" for cell in cells}
        counts = [signature.partition("|")[0].removeprefix("nrefs:") for signature in signatures.values()]
        rows = [row | {"References": count or NOTHING} for row, count in zip(rows, counts, strict=True)]
        notes.append("The two models are scored on different references, so they cannot be compared.")
    return Section("Test scores of the models that the rows build on", rows, notes)


def _units(table: Table, comparisons: Sequence[Comparison]) -> list[str]:
    metrics = metric_titles(comparisons)
    scale = f" × {table.scale}" if table.scale != 1 else ""
    return [f"Differences are in {metrics}{scale}."] if metrics else []


def _claim_findings(table: Table) -> Section:
    claims = [claim for claim in table.claims if claim.requested]
    findings = [
        f"{claim.text} in the paper. {claim.finding}"
        if claim.verdict == "counted"
        else f"{claim.text}: {claim.verdict}. {claim.finding}"
        for claim in claims
    ]
    units = _units(table, [claim for claim in claims if claim.interval and claim.share is None])
    return Section(f"The paper's claims, on {table.data}", notes=findings + units)


def variant_findings(table: Table) -> Section:
    findings = [f"{variant_title(table, variant)}. {variant.finding}" for variant in table.variants]
    units = _units(table, [variant for variant in table.variants if variant.interval])
    return Section("Variants against their bases", notes=findings + units)


def _interval_columns(interval: str, p_value: float | None) -> Row:
    """An interval without a p-value covers the test images alone, and gets a column that says so."""
    empty = {interval_name(True): NOTHING, interval_name(False): NOTHING}
    return empty | {interval_name(p_value is not None): interval}


def _claim_row(table: Table, claim: JudgedClaim) -> Row:
    ours, interval, papers = claim_texts(table, claim)
    if claim.wins is not None:
        ours = wins_text(claim)
    elif claim.ratio is not None:
        ours = f"{claim.ratio:.0%}"
    intervals = _interval_columns(interval, claim.p_value)
    return {"Claim": claim.text, "Ours": ours, **intervals, "Paper": papers, "Verdict": claim.verdict}


def claim_numbers(table: Table) -> Section:
    """Return the claims as a table, for a paper of one's own."""
    claims = [claim for claim in table.claims if claim.requested]
    notes = _units(table, [claim for claim in claims if claim.difference is not None and claim.share is None])
    if any(claim.share is not None for claim in claims):
        notes.append("A comparison's percentage is the first row's score as a share of the second's.")
    return Section(f"Each claim, on {table.data}", _tidy([_claim_row(table, c) for c in claims]), notes)


def first_reasons(reasons: list[str]) -> list[str]:
    """Return the first few reasons why the run is not comparable, and a count of the rest."""
    if len(reasons) <= FEW_REASONS + 1:
        return reasons
    return [*reasons[:FEW_REASONS], f"and {len(reasons) - FEW_REASONS} more"]


def _reasons(reasons: Sequence[str]) -> Section:
    return Section("Why it is not comparable", notes=reasons)


def _signatures(table: Table) -> list[str]:
    """Return each distinct signature. One that only a variant has is named for it."""
    variants = {variant.row for variant in table.variants}
    lines: dict[tuple[str, str, str], str] = {}
    for cell in table.cells:
        name = f"{cell.language}, {cell.row}" if cell.row in variants else cell.language
        for title, signature in ("Signature", cell.signature), ("The second run's", cell.other_signature):
            if signature:
                lines.setdefault((title, cell.language, signature), f"{title}, {name}: {signature}")
    return list(lines.values())


def _each_cell(table: Table) -> Section:
    rows = []
    for cell in table.cells:
        if cell.ours is None:
            continue
        row = _place(table, cell.row, cell.language) | {
            "Metric": METRICS[cell.metric].title,
            "Seeds": str(cell.seeds),
            "Ours": number(table, cell.ours),
            interval_name(False): span(table, cell.interval),
        }
        if table.comparable and cell.reported is not None:
            row["Paper"] = number(table, cell.reported)
            row["Difference"] = number(table, cell.difference, "+")
            row["Margin"] = number(table, cell.margin)
            row["Verdict"] = cell.verdict
        rows.append(row)
    return Section("Each cell", _tidy(rows), _signatures(table))


def _for_each_seed(counts: Sequence[int]) -> str:
    if len(counts) > FEW_SEEDS:
        return f"{min(counts):,} to {max(counts):,}"
    return ", ".join(f"{count:,}" for count in counts)


def _diagnostics_row(table: Table, entry: Diagnostics) -> Row:
    row = _place(table, entry.row, entry.language) | {
        "Test, images": f"{entry.test_images:,}",
        "Selected, epoch": _for_each_seed(entry.selected_epochs),
        "Distinct, captions": _for_each_seed(entry.distinct_captions),
        "Unknown, words": f"{entry.unknown_word_rate:.1%}",
        "Cut off": str(entry.cut_off),
    }
    for control, scores in entry.scores.items():
        for metric in ["cider"] if "cider" in scores else list(scores)[:1]:
            title = f"{METRICS[metric].title}, {table.titles.diagnostics.get(control, control)}"
            row[title] = number(table, scores[metric])
    return row


def _test_losses(table: Table) -> Section:
    titles = table.titles.diagnostics
    measured = [entry for entry in table.diagnostics if entry.test_losses]
    names = dict.fromkeys([*titles, *(name for entry in measured for name in entry.test_losses)])
    rows = []
    for entry in measured:
        losses = {titles.get(name, name): entry.test_losses.get(name) for name in names}
        texts = {title: NOTHING if loss is None else f"{loss:.3f}" for title, loss in losses.items()}
        rows.append(_place(table, entry.row, entry.language) | texts)
    return Section("Measured on the test references", _tidy(rows))


def data_checks(checks: Sequence[DataCheck]) -> Section:
    rows = [
        {
            "Count": check.what,
            "Ours": f"{check.ours:,}",
            "Theirs": f"{check.theirs:,}",
            "Check": "differs" if check.cause else "equal",
        }
        for check in checks
    ]
    causes = [f"Likely cause: {cause}." for cause in dict.fromkeys(c.cause for c in checks) if cause]
    return Section("The data, beside the authors' counts", rows, causes)


def _two_runs(table: Table, details: bool) -> list[Section]:
    changes = [
        {"What": change.key, "First": describe_value(change.ours), "Second": describe_value(change.other)}
        for change in table.settings_that_differ
    ]
    changes += [
        {"What": change.key, "First": change.ours, "Second": change.other}
        for change in table.conditions_that_differ
    ]
    scored = [cell for cell in table.cells if cell.ours is not None or cell.other is not None]
    shown = scored if details else [cell for cell in scored if cell.verdict != "missing"]
    rows = []
    for cell in shown:
        row = _place(table, cell.row, cell.language) | {
            "Metric": METRICS[cell.metric].title,
            "Seeds": f"{cell.seeds} and {cell.other_seeds or 0}",
            "First": number(table, cell.ours),
            "Second": number(table, cell.other),
            "Difference": number(table, cell.difference, "+"),
            **_interval_columns(span(table, cell.difference_interval, "+"), cell.p_value),
            "Verdict": cell.verdict,
        }
        rows.append(row)
    notes = _scale_note(table)
    if any(cell.paired is False for cell in table.cells):
        notes.append("The runs have different test images, so the differences are unpaired.")
    if left_out := len(scored) - len(shown):
        notes.append(f"--details adds {left_out} cell(s) that only one of the runs has.")
    if details:
        notes += _signatures(table)
    heading = f"{table.name} against {table.other}, on {table.data}"
    return [
        Section(heading, changes, lead=table.headline, warnings=table.warnings),
        Section("Scores", _tidy(rows), notes),
    ]


def _filled(*candidates: Section) -> list[Section]:
    return [section for section in candidates if section.rows or section.notes or section.lead]


def summary_sections(table: Table) -> list[Section]:
    return _filled(
        table_1(table), _differences(table), _models(table), _claim_findings(table), variant_findings(table)
    )


def detail_sections(table: Table) -> list[Section]:
    return _filled(
        _reasons(table.reasons),
        claim_numbers(table),
        _each_cell(table),
        Section("Diagnostics", _tidy([_diagnostics_row(table, entry) for entry in table.diagnostics])),
        _test_losses(table),
        data_checks(table.data_checks),
    )


def sections(table: Table, details: bool = True) -> list[Section]:
    """Return the sections that have something to show."""
    if table.other is not None:
        return _two_runs(table, details)
    if details:
        return summary_sections(table) + detail_sections(table)
    return summary_sections(table) + _filled(_reasons(first_reasons(table.reasons)))
