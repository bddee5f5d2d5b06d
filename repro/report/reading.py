"""Reads the tables and the prose back out of a Markdown, LaTeX or HTML file, whatever its layout."""

import html
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from repro.report.latex import SYMBOLS


@dataclass
class Page:
    tables: list[list[list[str]]] = field(default_factory=list)  # each begins with its titles
    prose: str = ""


def _from_lines(lines: list[str | list[str]]) -> Page:
    """A list is a table's row, and text ends the table."""
    page, in_table = Page(), False
    for line in lines:
        if isinstance(line, str):
            page.prose += line + "\n"
        elif in_table:
            page.tables[-1].append(line)
        else:
            page.tables.append([line])
        in_table = isinstance(line, list)
    return page


def read_markdown(text: str) -> Page:
    def plain(text: str) -> str:
        return html.unescape(re.sub(r"\\(.)", r"\1", text)).strip()

    lines: list[str | list[str]] = []
    for line in map(str.strip, text.splitlines()):
        if not line.startswith("|"):
            lines.append(plain(line))
        elif not re.fullmatch(r"[|:\s-]+", line):
            lines.append([plain(cell) for cell in re.findall(r"((?:\\.|[^|\\])*)\|", line[1:])])
    return _from_lines(lines)


def read_latex(text: str) -> Page:
    def plain(text: str) -> str:
        for symbol, command in SYMBOLS.items():
            text = text.replace(command, symbol)
        return re.sub(r"\\begin\{tabular\}\[t\]\S*@\{\}\}|\\end\{tabular\}|\\", "", text).strip()

    kept = [line for line in text.splitlines() if not re.fullmatch(r"\s*(%.*|\\\w+rule)?\s*", line)]
    rows = (re.split(r"(?<!\\)&", line) for line in kept)
    return _from_lines([[*map(plain, row)] if len(row) > 1 else plain(row[0]) for row in rows])


class _HtmlReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.page, self.inside = Page(), ""

    def handle_starttag(self, tag: str, attributes: object) -> None:
        tables = self.page.tables
        if tag == "table":
            tables.append([])
        elif tag == "tr" and tables:
            tables[-1].append([])
        elif tag in ("td", "th") and tables and tables[-1]:
            tables[-1][-1].append("")
            self.inside = tag
        elif tag in ("svg", "style"):
            self.inside = self.inside or tag

    def handle_endtag(self, tag: str) -> None:
        if tag in (self.inside, "tr", "table"):
            self.inside = ""

    def handle_data(self, text: str) -> None:
        if not self.inside:
            self.page.prose += text + " "
        elif self.inside in ("td", "th") and self.page.tables[-1] and self.page.tables[-1][-1]:
            self.page.tables[-1][-1][-1] += text


def read_html(text: str) -> Page:
    reader = _HtmlReader()
    reader.feed(text)
    return reader.page
