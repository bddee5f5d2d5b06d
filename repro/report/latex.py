"""LaTeX: table1.tex, to \\input, and a whole document of every section."""

import unicodedata
from collections.abc import Sequence

from repro.files import printable
from repro.report.layout import Section, is_numeric, legend, sections, table_1
from repro.verdict.table import Table

NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
SYMBOLS = {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$\dagger$"}
LETTERS = {
    "ß": "ss",
    "ø": "o",
    "Ø": "O",
    "æ": "ae",
    "Æ": "AE",
    "œ": "oe",
    "Œ": "OE",
    "ł": "l",
    "Ł": "L",
    "ı": "i",
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
HEAD = r"""\documentclass{article}
\usepackage[landscape,margin=15mm]{geometry}
\pagestyle{empty}
\setlength{\parindent}{0pt}
\begin{document}
\small"""


def _letter(letter: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if letter in NAMED:
        return rf"\text{NAMED[letter]}{{}}"
    if letter.isascii():  # a bracket or star after \\ would be read as its option
        return f"\\{letter}" if letter in "&%$#_{}" else f"{{{letter}}}" if letter in "[]*" else letter
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    if letter in LETTERS:
        return f"\\{LETTERS[letter]}{{}}"
    return SYMBOLS.get(letter, f"(U+{ord(letter):04X})")  # pdfLaTeX has no font for the rest


def _escape(text: str) -> str:
    return "".join(map(_letter, unicodedata.normalize("NFC", printable(text))))


def _tabular(titles: Sequence[str], rows: Sequence[Sequence[str]], rules: Sequence[str]) -> list[str]:
    """Up to the last rule."""
    alignment = "".join("r" if is_numeric(title) else "l" for title in titles)
    header, *lines = (" & ".join(row) + r" \\" for row in ([*map(_escape, titles)], *rows))
    return [rf"\begin{{tabular}}{{{alignment}}}", rules[0], header, rules[1], *lines, rules[2]]


def _stacked(text: str) -> str:
    """The paper's value goes below ours, so that five metrics fit a page."""
    ours, found, paper = _escape(text).partition(" (")
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{ours} \\ ({paper}\end{{tabular}}" if found else ours


def table_to_input(table: Table) -> str:
    section = table_1(table)
    rows = [[*map(_stacked, row.values())] for row in section.rows]
    notes = [f"On {table.data}.", section.lead[0], *legend(table)]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {_escape(line)}" for line in [*table.reasons, *table.warnings]),
        r"{\small\setlength{\tabcolsep}{3pt}%",
        *_tabular(section.titles, rows, [r"\toprule", r"\midrule", r"\bottomrule"]),
        *(
            rf"\multicolumn{{{len(section.titles)}}}{{l}}{{\footnotesize {_escape(note)}}} \\"
            for note in notes
        ),
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


def _section(section: Section) -> list[str]:
    rows = [[*map(_escape, row.values())] for row in section.rows]
    tabular = [r"\medskip", *_tabular(section.titles, rows, [r"\hline"] * 3), r"\end{tabular}\medskip"]
    return [
        rf"\subsection*{{{_escape(section.heading)}}}",
        *map(_escape, [*section.lead, *section.warnings]),
        *(["\n".join(tabular)] if rows else []),
        *map(_escape, section.notes),
    ]


def document(table: Table) -> str:
    paragraphs = (paragraph for section in sections(table) for paragraph in _section(section))
    return "\n\n".join([HEAD, *paragraphs, "\\end{document}\n"])
