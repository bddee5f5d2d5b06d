"""Writes a run's tables and report from its stored statistics."""

from repro.files import write_text
from repro.report.formats import render
from repro.report.html import html_report
from repro.runs.folder import RunFolder
from repro.runs.results import Results
from repro.verdict.comparison import against_paper
from repro.verdict.table import Table


def write_report(run: RunFolder) -> Table:
    results = Results(run)
    table = against_paper(results)
    write_text(run.path / "table1.json", render(table, "json"))
    write_text(run.path / "table1.md", render(table, "markdown"))
    write_text(run.path / "report.html", html_report(results, table))
    return table
