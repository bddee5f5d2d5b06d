"""A broken row is shown in every plot, and takes no room from the others."""

from pathlib import Path

import numpy as np
import pytest

from repro.report.drawing import figure_bytes, our_style
from repro.report.loading import checked_results
from repro.report.plots import claims_plot, curves_plot, plots, scores_plot
from repro.report.wording import comparison_table, number

ARCHIVE = Path(__file__).parents[2] / "results/flickr9k-cycle-variants/archive.zip"
COLLAPSED = "cycle-literal"


@pytest.fixture
def results():
    with checked_results(ARCHIVE) as found, our_style():
        yield found


def texts(panel):
    return [text.get_text() for text in panel.texts]


def points(panel, marker):
    return [tuple(line.get_xydata()[0]) for line in panel.lines if line.get_marker() == marker]


def test_a_collapsed_score_and_its_difference_are_arrows_at_the_edge(results):
    table = comparison_table(results)
    scores = [cell.ours for cell in table.cells if cell.row == COLLAPSED]
    values = [*scores, table.variants[1].difference]
    panels = [*scores_plot(table).axes, claims_plot(table).axes[-1]]
    table.cells = [cell for cell in table.cells if cell.row != COLLAPSED]
    del table.variants[1]
    without = [*scores_plot(table).axes, claims_plot(table).axes[-1]]
    for panel, other, value in zip(panels, without, values, strict=True):
        assert panel.get_xlim() == other.get_xlim()
        assert [x for x, _ in points(panel, "<")] == [panel.get_xlim()[0]]
        assert texts(panel) == [number(table, value)]


def test_collapsed_and_diverged_curves_leave_the_axis(results, monkeypatch):
    histories = results.histories()
    histories["trans"][0][-1].losses["words"] = 900
    results.measured["trans", "de"].histories = histories["trans"]
    monkeypatch.setattr(results, "histories", lambda: histories)
    table = comparison_table(results)
    panels = curves_plot(results, table).axes
    del histories["trans"], histories[COLLAPSED]
    without = curves_plot(results, table).axes
    assert [panel.get_ylim() for panel in panels] == [panel.get_ylim() for panel in without]
    validation, words = panels[2:4]
    assert [y for _, y in points(validation, "v")] == [validation.get_ylim()[0]]
    assert [y for _, y in points(words, "^")] == [words.get_ylim()[1]] and "900" in texts(words)


def test_if_every_row_is_broken_all_are_drawn_to_scale(results):
    for measured in results.measured.values():
        measured.captions[0] = ["a"] * 100
    table = comparison_table(results)
    figures = plots(results, table)
    assert len(points(figures["scores"].axes[0], "X")) == len(table.diagnostics)
    assert len(points(figures["claims"].axes[0], "X")) == len(table.claims)
    for panel in figures["curves"].axes:
        low, high = panel.get_ylim()
        values = np.concatenate([line.get_ydata() for line in panel.lines])
        assert low < values.min() and values.max() < high
    assert all(figure_bytes(figure, "svg") for figure in figures.values())
