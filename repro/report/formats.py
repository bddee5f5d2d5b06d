"""A table as text, Markdown, CSV, LaTeX or JSON. Whatever a user wrote stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence

import tabulate

from repro.files import json_text, printable
from repro.report.latex import document
from repro.report.layout import Section, sections
from repro.report.wording import what_differs
from repro.verdict.table import Table

CSV_FIELDS = (
    "row language metric ours reported difference margin verdict standard_error seed_deviation signature"
)
TEXT_WIDTH = 100  # in a wider table, deviations go below their means
tabulate.MIN_PADDING = 0  # two spaces around each title would push Table 1 past that width
MORE = "`repro compare RUN --details` adds each cell's interval, and diagnostics.\n"


def _grid(section: Section, headers: Sequence[str], escape: Callable[[str], str], style: str) -> str:
    if not section.rows:
        return ""
    return tabulate.tabulate(
        [[escape(text) for text in row.values()] for row in section.rows],
        headers,
        tablefmt=style,
        colalign=["right" if section.is_numeric(title) else "left" for title in section.titles],
        disable_numparse=True,
    )


def _text_grid(section: Section) -> str:
    headers = [printable(title).replace(", ", "\n") for title in section.titles]
    grid = _grid(section, headers, printable, "simple")
    if any(len(line) > TEXT_WIDTH for line in grid.splitlines()):
        return _grid(section, headers, lambda text: printable(text).replace("±", "\n±"), "simple")
    return grid


def _paragraphs(parts: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(filter(None, lines)) for lines in parts if any(lines)) + "\n"


def section_as_text(section: Section) -> str:
    heading = printable(section.heading)
    top = [heading, "=" * len(heading), *map(printable, section.lead)]
    top += [f"Warning: {printable(line)}" for line in section.warnings]
    body = [_text_grid(section), *(f"  {printable(note)}" for note in section.notes)]
    return _paragraphs([top, body] if section.lead else [top + body])


def markdown_text(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", text)


def _section_as_markdown(section: Section) -> str:
    lead = [markdown_text(line) for line in section.lead]
    if lead:
        lead[0] = f"**{lead[0]}**"
    return _paragraphs(
        [
            [f"## {markdown_text(section.heading)}"],
            lead,
            [f"- **Warning:** {markdown_text(line)}" for line in section.warnings],
            [_grid(section, [markdown_text(title) for title in section.titles], markdown_text, "pipe")],
            [f"- {markdown_text(line)}" for line in section.notes],
        ]
    )


def _csv_value(value: object) -> object:
    """Quote text that begins like a formula, which a spreadsheet would run."""
    if not isinstance(value, str):
        return value
    return "'" + printable(value) if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)


def _as_csv(table: Table) -> str:
    problems = {(entry.row, entry.language): entry.problem for entry in table.diagnostics}
    variants = {variant.row: variant for variant in table.variants}
    lines = []
    for cell in table.cells:
        if not cell.requested and cell.other is None:
            continue
        line = {field: getattr(cell, field) for field in CSV_FIELDS.split()}
        line["interval_low"], line["interval_high"] = cell.interval or (None, None)
        if table.other is not None:
            line["other"] = cell.other
            line["difference_low"], line["difference_high"] = cell.difference_interval or (None, None)
            changes = (f"{d.key}: {d.ours} / {d.other}" for d in table.settings_that_differ)
            line["settings_that_differ"] = "; ".join(changes)
        variant = variants.get(cell.row)
        line |= {
            "seeds": cell.seeds,
            "suspect": cell.suspect,
            "run": table.name,
            "data": table.data,
            "comparable": str(table.comparable).lower(),
            "reasons": "; ".join(table.reasons),
            "problem": problems.get((cell.row, cell.language)),
            "variant_of": variant.of if variant else None,
            "variant_settings": what_differs(variant) if variant else None,
            "warnings": " ".join(table.warnings),
            "notes": " ".join(table.notes),
        }
        lines.append(line)
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    if lines:
        writer.writerow(lines[0].keys())
    writer.writerows(map(_csv_value, line.values()) for line in lines)
    return stream.getvalue()


def render(table: Table, format: str, details: bool = False) -> str:
    """Return the table in that format. Only text is ever cut short, and `details` gives the rest of it."""
    if format == "json":
        return json_text(table.as_json())
    if format == "csv":
        return _as_csv(table)
    if format == "latex":
        return document(table)
    if format == "markdown":
        return "\n".join(map(_section_as_markdown, sections(table)))
    parts = [section_as_text(section) for section in sections(table, details)]
    if not details and not table.other:
        parts.append(MORE)
    return "\n".join(parts)
