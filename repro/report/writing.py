"""Writes a run's tables and report from its stored statistics."""

from repro.files import write_text
from repro.report.comparison import Comparison, against_paper
from repro.report.formats import render
from repro.report.html import html_report
from repro.runs.folder import RunFolder
from repro.runs.results import Results


def write_report(run: RunFolder) -> Comparison:
    results = Results(run)
    comparison = against_paper(results)
    write_text(run.path / "table1.json", render(comparison, "json"))
    write_text(run.path / "table1.md", render(comparison, "markdown"))
    write_text(run.path / "report.html", html_report(results, comparison))
    return comparison
