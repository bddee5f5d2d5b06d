"""Writes a run's tables, figures and report from its stored statistics."""

from repro.files import remove_unfinished, write_text
from repro.report.formats import render
from repro.report.html import html_report
from repro.report.latex import table_to_input
from repro.store.folder import RunFolder
from repro.store.results import Results
from repro.verdict.comparison import against_paper
from repro.verdict.table import Table


def write_report(run: RunFolder) -> Table:
    from repro.report.drawing import write_figures  # matplotlib takes long to import

    results = Results(run)
    table = against_paper(results)
    write_text(run.path / "table1.json", render(table, "json"))
    write_text(run.path / "table1.md", render(table, "markdown"))
    write_text(run.path / "table1.tex", table_to_input(table))
    remove_unfinished(run.path / "figures")
    svg_files = write_figures(results, table, run.path / "figures", ["svg"])
    write_text(run.path / "report.html", html_report(results, table, svg_files))
    return table
