"""The figures of a run: our scores beside the paper's, the claims' intervals, and the learning curves."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repro.files import printable
from repro.report.columns import METRIC_NAMES
from repro.store.records import Epoch
from repro.store.results import Results
from repro.verdict.headline import short_name
from repro.verdict.table import Table

OURS, THEIRS = "#1f5fa8", "#c2571a"
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
WIDTH = 7  # inches: a paper's two columns


def _scaled(name: str, table: Table) -> str:
    return name if table.scale == 1 else f"{name} × {table.scale}"


def _finish(figure: Figure, panels: Sequence[Axes], table: Table) -> Figure:
    marks = {
        label: mark
        for panel in panels
        for mark, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if marks:
        figure.legend(marks.values(), marks, loc="outside lower center", ncols=4, frameon=False)
    caveat = "" if table.comparable else "; not comparable with the paper"
    figure.suptitle(textwrap.fill(printable(f"On {table.data}{caveat}"), 100), fontsize="medium")
    return figure


def scores_plot(table: Table) -> Figure:
    scale, metrics = table.scale, list(dict.fromkeys(cell.metric for cell in table.cells))
    lines = list(dict.fromkeys((cell.row, cell.language) for cell in table.cells))
    figure = Figure((WIDTH, 1.3 + 0.3 * len(lines)))
    panels = list(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0])
    for cell in table.cells:
        panel, y = panels[metrics.index(cell.metric)], lines.index((cell.row, cell.language))
        if cell.ours is not None and cell.interval and cell.by_seed:
            bounds = [bound * scale for bound in cell.interval]
            panel.plot(bounds, [y, y], color=OURS, linewidth=1, label="95% over test images")
            panel.plot(cell.ours * scale, y, "o", color=OURS, label="ours")
            if len(seeds := [score * scale for score in cell.by_seed]) > 1:
                panel.plot(seeds, [y] * len(seeds), "|", color=OURS, markersize=11, label="each seed")
        if cell.reported is not None:
            label, fill = "the paper's", THEIRS
            if cell.suspect and table.comparable:
                label, fill = "the paper's, suspect", "white"
            panel.plot(cell.reported * scale, y, "D", color=THEIRS, markerfacecolor=fill, label=label)
    for panel, metric in zip(panels, metrics, strict=True):
        panel.set_xlabel(_scaled(METRIC_NAMES[metric], table))
        panel.xaxis.set_major_locator(MaxNLocator(3))
        panel.margins(x=0.12)
    panels[0].set_yticks(range(len(lines)), [f"{row} ({language})" for row, language in lines])
    panels[0].set_ylim(len(lines) - 0.5, -0.5)
    return _finish(figure, panels, table)


def claims_plot(table: Table) -> Figure | None:
    claims = [claim for claim in table.claims if claim.interval]
    if not claims:
        return None
    figure = Figure((WIDTH, 1.3 + 0.3 * len(claims)))
    panel = figure.subplots()
    panel.axvline(0, color="#555", linewidth=1)
    for y, claim in enumerate(claims):
        covers, style = ("test images", "--") if claim.p_value is None else ("seeds and images", "-")
        bounds = [bound * table.scale for bound in claim.interval or ()]
        panel.plot(bounds, [y, y], style, color=OURS, label=f"95% over {covers}")
        panel.plot((claim.difference or 0) * table.scale, y, "o", color=OURS, label="ours")
        if claim.reported_difference is not None:
            panel.plot(claim.reported_difference * table.scale, y, "D", color=THEIRS, label="the paper's")
        panel.text(1.02, y, claim.verdict, transform=panel.get_yaxis_transform(), va="center")
    panel.set_yticks(range(len(claims)), [*map(short_name, claims)])
    panel.set_ylim(len(claims) - 0.5, -0.5)
    metrics = " or ".join(dict.fromkeys(METRIC_NAMES[claim.metric] for claim in claims if claim.metric))
    panel.set_xlabel(_scaled(f"difference in {metrics}", table))
    return _finish(figure, [panel], table)


def _curve(panel: Axes, history: Sequence[Epoch], values: Sequence[float], name: str, colour: str) -> None:
    marker = "." if len(history) == 1 else ""
    panel.plot([e.epoch for e in history], values, color=colour, linewidth=1, marker=marker, label=name)


def curves_plot(results: Results, table: Table) -> Figure | None:
    """Above, validation CIDEr for each language, on one scale. Below, each training loss."""
    histories = results.histories()
    if not histories:
        return None
    tested: Mapping[str, list[str]] = {
        name: [line.language for line in results.paper.table if line.row == name]
        or results.recipe.data.languages[:1]  # a model that is no row writes the helping language
        for name in histories
    }
    languages = list(dict.fromkeys(language for each in tested.values() for language in each))
    losses = list(dict.fromkeys(loss for seeds in histories.values() for loss in seeds[0][0].losses))
    figure = Figure((WIDTH, 5))
    grid = figure.add_gridspec(2)
    upper = list(grid[0].subgridspec(1, len(languages)).subplots(sharex=True, sharey=True, squeeze=False)[0])
    lower = list(grid[1].subgridspec(1, len(losses) or 1).subplots(sharex=True, squeeze=False)[0])
    for (name, seeds), colour in zip(histories.items(), cycle(COLOURS)):
        for history in seeds:
            best = history.index(max(history, key=lambda epoch: epoch.cider))
            for language in tested[name]:
                panel = upper[languages.index(language)]
                ciders = [e.validation.get(f"cider_{language}", e.cider) * table.scale for e in history]
                _curve(panel, history, ciders, name, colour)
                panel.plot(history[best].epoch, ciders[best], "o", color=colour, markersize=4)
            for panel, loss in zip(lower, losses, strict=False):
                if loss in history[0].losses:
                    _curve(panel, history, [e.losses.get(loss, math.nan) for e in history], name, colour)
    upper[0].set_ylabel(_scaled("validation CIDEr", table))
    lower[0].set_ylabel("training loss")
    for panel, title in [*zip(upper, languages, strict=True), *zip(lower, losses, strict=False)]:
        panel.set(title=title, xlabel="epoch")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return _finish(figure, upper, table)
