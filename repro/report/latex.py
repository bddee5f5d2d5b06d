"""LaTeX in one style: table1.tex and claims.tex to \\input, and a whole document of every section."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from string import ascii_letters

from pylatexenc.latexencode import unicode_to_latex

from repro.files import printable
from repro.report.layout import (
    VARIANT,
    Row,
    Section,
    claim_numbers,
    first_reasons,
    sections,
    table_1,
    variant_findings,
)
from repro.report.wording import brief_reasons, caveats, comparability
from repro.verdict.table import Table

# After \\, a bracket or a star would be read as its option.
OUR_ESCAPES = {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
OUR_ESCAPES[VARIANT] = r"\hspace*{1em}"
IN_DEFAULT_FONTS = "ßøØæÆœŒłŁı±×↑↓†"
ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
MAX_COLUMNS = 8  # with more, deviations go below their means
LABEL_WIDTHS = {5: 0.36, 6: 0.27, 7: 0.27, 8: 0.27}  # at which long labels wrap, by the number of columns
ROWS_PER_PAGE = 32
FIRST_LINE = "% Written by repro. Needs \\usepackage{booktabs}.\n"
PREAMBLE = r"""\documentclass{article}
\usepackage[landscape,margin=15mm]{geometry}
\usepackage{booktabs}
\pagestyle{empty}
\begin{document}"""


@cache
def _letter(letter: str) -> str:
    if letter in OUR_ESCAPES:
        return OUR_ESCAPES[letter]
    decomposed = unicodedata.normalize("NFD", letter)
    accented = len(decomposed) == 2 and decomposed[0] in ascii_letters and decomposed[1] in ACCENTS
    escaped = unicode_to_latex(letter, unknown_char_warning=False)
    if escaped.isascii() and (letter.isascii() or accented or letter in IN_DEFAULT_FONTS):
        return escaped
    return f"(U+{ord(letter):04X})"  # pdfLaTeX has no font for it without further packages


def escape(text: str) -> str:
    return "".join(map(_letter, unicodedata.normalize("NFC", printable(text))))


def _header(titles: Sequence[str]) -> list[str]:
    """Return the header's lines. Neighbouring titles "GROUP, NAME" share a heading."""
    parts = [title.rpartition(", ") for title in titles]
    names = " & ".join(escape(name) for _, _, name in parts) + r" \\"
    if not any(group for group, _, _ in parts):
        return [names]
    headings = []
    rules = []
    first = 1
    for group, members in groupby(group for group, _, _ in parts):
        width = len(list(members))
        headings.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    return [" & ".join(headings) + r" \\", "".join(rules), names]


def _cell(text: str, stacked: bool) -> str:
    if text.startswith(("+", "-")) and text[1:2].isdigit():
        return escape(text).replace("-", "$-$")
    mean, sign, deviation = text.partition("±")
    if sign and stacked:
        lines = rf"{escape(mean)}\\\tiny{escape(sign + deviation)}"
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"
    return escape(text)


def _tabular(section: Section, rows: Sequence[Row]) -> list[str]:
    """Return the lines of a table that fits a portrait page, as far as its columns allow."""
    count = len(section.titles)
    stacked = count > MAX_COLUMNS
    lines = []
    labels = []
    for row in rows:
        label, *texts = row.values()
        remark = ""
        if label.startswith(VARIANT):  # what it changes gets a line of its own
            label, _, remark = label.removesuffix(")").partition(" (")
        labels.append(label)
        cells = [rf"\raggedright {escape(label)}", *(_cell(text, stacked) for text in texts)]
        lines.append(" & ".join(cells) + r" \\")
        if remark:
            text = rf"\hspace*{{2em}}\scriptsize {escape(remark)}"
            lines.append(rf"\multicolumn{{{count}}}{{@{{}}l}}{{{text}}} \\")
    columns = ["r" if section.is_numeric(title) else "l" for title in section.titles]
    if max(map(len, labels)) > (9 if stacked else 24):
        width = LABEL_WIDTHS.get(count, 0.14 if stacked else 0.42)
        columns[0] = rf"p{{{width}\linewidth}}"
    return [
        rf"\setlength{{\tabcolsep}}{{{2 if stacked else 4}pt}}%",
        rf"\begin{{tabular}}{{@{{}}{''.join(columns)}@{{}}}}",
        r"\toprule",
        *_header(section.titles),
        r"\midrule",
        *lines,
        r"\bottomrule",
        r"\end{tabular}\par\smallskip",
    ]


def _block(section: Section, notes: Sequence[str]) -> str:
    """Return the section's table, with the notes printed below it."""
    lines = [r"{\footnotesize\raggedright"]
    for start in range(0, len(section.rows), ROWS_PER_PAGE):
        lines += _tabular(section, section.rows[start : start + ROWS_PER_PAGE])
    lines += [rf"{escape(note)}\par" for note in notes]
    return "\n".join([*lines, "}\n"])


def _to_input(table: Table, section: Section, notes: Sequence[str]) -> str:
    """Print one paragraph of notes. The whole texts follow as comments, which `escape` keeps to one line."""
    status = f"{comparability(table).removesuffix('.')} ({table.paper})"
    if table.reasons:
        status += f": {'; '.join(first_reasons(brief_reasons(table)))}"
    paragraph = " ".join([*notes, f"On {table.data}.", f"{status}.", *caveats(table)])
    whole = [*table.reasons, *table.notes, *table.warnings, *variant_findings(table).notes]
    return FIRST_LINE + _block(section, [paragraph]) + "".join(f"% {escape(line)}\n" for line in whole)


def table_to_input(table: Table) -> str:
    section = table_1(table)
    return _to_input(table, section, [note for note in section.notes if note not in table.notes])


def claims_to_input(table: Table) -> str:
    section = claim_numbers(table)
    variants = {variant.row for variant in table.variants}
    counts = sorted({cell.seeds for cell in table.cells if cell.seeds and cell.row not in variants})
    seeds = [f"Seeds for each row: {' or '.join(map(str, counts))}."] if counts else []
    return _to_input(table, section, [*section.notes, *seeds])


def document(table: Table) -> str:
    parts = [PREAMBLE]
    for section in sections(table):
        parts.append(rf"\subsection*{{{escape(section.heading)}}}")
        parts += [rf"\noindent {escape(line)}" for line in [*section.lead, *section.warnings]]
        parts.append(r"\medskip" + _block(section, section.notes))
    return "\n\n".join([*parts, "\\end{document}\n"])
