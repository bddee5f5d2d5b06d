"""A table as text, Markdown, CSV, LaTeX or JSON. Whatever a user wrote stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len

from repro.files import json_text, printable
from repro.report.latex import document
from repro.report.layout import Section, is_numeric, sections
from repro.verdict.table import Table

CSV_FIELDS = (
    "row language metric ours reported difference margin verdict standard_error seed_deviation signature"
)


def _padded(section: Section, escape: Callable[[str], str]) -> list[list[str]]:
    """The titles and the rows, with each column at one width."""
    table = [[*map(escape, texts)] for texts in (section.titles, *(row.values() for row in section.rows))]
    for index, title in enumerate(section.titles):
        width = max(cell_len(row[index]) for row in table)
        for row in table:
            gap = " " * (width - cell_len(row[index]))
            row[index] = gap + row[index] if is_numeric(title) else row[index] + gap
    return table


def _paragraphs(parts: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if any(lines)) + "\n"


def section_as_text(section: Section) -> str:
    header, *rows = _padded(section, printable)
    table = ["  ".join(row).rstrip() for row in (header, ["-" * cell_len(text) for text in header], *rows)]
    heading, notes = printable(section.heading), [f"  {printable(note)}" for note in section.notes]
    top = [heading, "=" * cell_len(heading), *map(printable, section.lead)]
    top += [f"Warning: {printable(line)}" for line in section.warnings]
    body = (table if rows else []) + notes
    return _paragraphs([top, body] if section.lead else [top + body])


def markdown_text(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", text)


def _section_as_markdown(section: Section) -> str:
    header, *rows = _padded(section, markdown_text)
    rule = [
        "-" * (cell_len(text) - 1) + (":" if is_numeric(title) else "-")
        for title, text in zip(section.titles, header, strict=True)
    ]
    return _paragraphs(
        [
            [f"## {markdown_text(section.heading)}"],
            [f"**{markdown_text(line)}**" for line in section.lead[:1]]
            + [*map(markdown_text, section.lead[1:])],
            [f"- **Warning:** {markdown_text(line)}" for line in section.warnings],
            [f"| {' | '.join(row)} |" for row in (header, rule, *rows) if rows],
            [f"- {markdown_text(line)}" for line in section.notes],
        ]
    )


def _csv_value(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    return "'" + printable(value) if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)


def _as_csv(table: Table) -> str:
    lines = []
    for cell in table.cells:
        line = {field: getattr(cell, field) for field in CSV_FIELDS.split()}
        line["interval_low"], line["interval_high"] = cell.interval or (None, None)
        if table.other is not None:
            line["other"] = cell.other
            line["difference_low"], line["difference_high"] = cell.difference_interval or (None, None)
            changes = (f"{d.key}: {d.ours} / {d.other}" for d in table.settings_that_differ)
            line["settings_that_differ"] = "; ".join(changes)
        line |= {"seeds": len(cell.by_seed or ()), "suspect": cell.suspect, "run": table.name}
        line |= {"data": table.data, "comparable": str(table.comparable).lower()}
        lines.append(line | {"reasons": "; ".join(table.reasons)})
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        [lines[0], *(map(_csv_value, line.values()) for line in lines)]
    )
    return stream.getvalue()


def render(table: Table, format: str, details: bool = False) -> str:
    """Only text is ever cut short, and `details` gives the rest of it."""
    if format == "json":
        return json_text(table.as_json())
    if format == "csv":
        return _as_csv(table)
    if format == "latex":
        return document(table)
    if format == "markdown":
        return "\n".join(map(_section_as_markdown, sections(table)))
    more = (
        [] if details or table.other else ["`repro compare RUN --details` adds intervals and diagnostics.\n"]
    )
    return "\n".join([*map(section_as_text, sections(table, details)), *more])
