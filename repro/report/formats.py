"""A table as text, Markdown, CSV, LaTeX or JSON. Whatever a user wrote stays text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from rich.cells import cell_len

from repro.files import json_text, printable
from repro.report.layout import Section, sections
from repro.verdict.table import Table

CSV_FIELDS = (
    "row language metric ours reported difference margin verdict standard_error seed_deviation signature"
)
LATEX_WORDS = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
LATEX_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u0327": "c"}
LATEX_HEAD = r"""\documentclass{article}
\usepackage[landscape,margin=15mm]{geometry}
\pagestyle{empty}
\setlength{\parindent}{0pt}
\begin{document}
\small"""


def _padded(section: Section, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows, with each column at one width."""
    table = [
        [escape(text) for text in row] for row in ([column[1:] for column in section.columns], *section.rows)
    ]
    for index, column in enumerate(section.columns):
        width = max(cell_len(row[index]) for row in table)
        for row in table:
            gap = " " * (width - cell_len(row[index]))
            row[index] = gap + row[index] if column[0] == ">" else row[index] + gap
    return table


def _paragraphs(parts: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if any(lines)) + "\n"


def section_as_text(section: Section) -> str:
    header, *rows = _padded(section, printable)
    table = ["  ".join(row).rstrip() for row in (header, ["-" * cell_len(text) for text in header], *rows)]
    heading, before = printable(section.heading), [f"  - {printable(line)}" for line in section.before]
    return _paragraphs(
        [
            [heading, "=" * cell_len(heading)],
            [section.banner, *before],
            table,
            [*map(printable, section.after)],
        ]
    )


def _markdown(text: str) -> str:
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", text)


def _section_as_markdown(section: Section) -> str:
    header, *rows = _padded(section, _markdown)
    rule = [
        "-" * (cell_len(text) - 1) + "-:"[c[0] == ">"]
        for c, text in zip(section.columns, header, strict=True)
    ]
    table = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    before, after = ([f"- {_markdown(line)}" for line in lines] for lines in (section.before, section.after))
    return _paragraphs(
        [
            [f"## {_markdown(section.heading)}"],
            [section.banner and f"**{section.banner}**"],
            before,
            table,
            after,
        ]
    )


def _latex_letter(letter: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if letter in LATEX_WORDS:
        return rf"\text{LATEX_WORDS[letter]}{{}}"
    if letter.isascii():  # a bracket or star after \\ would be read as its option
        return f"\\{letter}" if letter in "&%$#_{}" else f"{{{letter}}}" if letter in "[]*" else letter
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in LATEX_ACCENTS:
        return f"\\{LATEX_ACCENTS[marks[0]]}{{{base}}}"
    return r"\ss{}" if letter == "ß" else f"(U+{ord(letter):04X})"  # pdfLaTeX has no font for the rest


def _latex(text: str) -> str:
    return "".join(map(_latex_letter, unicodedata.normalize("NFC", printable(text))))


def _section_as_latex(section: Section) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in _padded(section, _latex))
    alignment = "".join("lr"[column[0] == ">"] for column in section.columns)
    table = [
        rf"\medskip\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}\medskip",
    ]
    before, after = ([[_latex(line)] for line in lines] for lines in (section.before, section.after))
    banner = section.banner and rf"\textbf{{{section.banner}}}"
    return _paragraphs([[rf"\subsection*{{{_latex(section.heading)}}}"], [banner], *before, table, *after])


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


def render(table: Table, format: str) -> str:
    if format == "json":
        return json_text(table.as_json())
    if format == "csv":
        return _as_csv(table)
    draw = {"text": section_as_text, "markdown": _section_as_markdown, "latex": _section_as_latex}[format]
    body = "\n".join(map(draw, sections(table)))
    return f"{LATEX_HEAD}\n\n{body}\n\\end{{document}}\n" if format == "latex" else body
