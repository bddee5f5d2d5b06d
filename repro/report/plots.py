"""The report's plots, as inline SVG that is the same each time it is drawn."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repro.report.layout import METRIC_NAMES
from repro.runs.records import Epoch
from repro.verdict.table import Table

OURS, THEIRS = "#1f5fa8", "#c2571a"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "repro",
    "font.size": 9,
    "font.family": "sans-serif",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "figure.constrained_layout.use": True,
}
Arguments = ParamSpec("Arguments")


def _svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @wraps(draw)
    def drawn(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        stream = io.StringIO()
        with matplotlib.rc_context():
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(STYLE)
            metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
            draw(*arguments, **options).savefig(stream, format="svg", metadata=metadata)
        return "<svg" + stream.getvalue().partition("<svg")[2]

    return drawn


@_svg
def scores_plot(table: Table) -> Figure:
    cells, scale = table.cells, table.scale
    metrics = list(dict.fromkeys(cell.metric for cell in cells))
    lines = list(dict.fromkeys((cell.row, cell.language) for cell in cells))
    figure = Figure((10, 1.2 + 0.35 * len(lines)))
    panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    marks = {}
    for cell in cells:
        panel, y = panels[metrics.index(cell.metric)], lines.index((cell.row, cell.language))
        if cell.ours is not None and cell.interval:
            panel.plot([bound * scale for bound in cell.interval], [y, y], color=OURS)
            (marks["ours, with its 95% interval"],) = panel.plot(cell.ours * scale, y, "o", color=OURS)
        if cell.reported is not None:
            label = "the paper's" + (", suspect" if cell.suspect else "")
            fill = "white" if cell.suspect else THEIRS
            (marks[label],) = panel.plot(cell.reported * scale, y, "D", color=THEIRS, markerfacecolor=fill)
    for panel, metric in zip(panels, metrics, strict=True):
        panel.set_title(METRIC_NAMES[metric])
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.margins(x=0.1)
    panels[0].set_yticks(range(len(lines)), [f"{row} ({language})" for row, language in lines])
    panels[0].set_ylim(len(lines) - 0.5, -0.5)
    if marks:
        figure.legend(marks.values(), marks, loc="outside lower center", ncols=3, frameon=False)
    return figure


@_svg
def curves_plot(histories: Mapping[str, Sequence[Sequence[Epoch]]]) -> Figure:
    """Each model's epochs, for each seed."""
    columns = min(4, len(histories))
    bands = -(-len(histories) // columns)
    figure = Figure((10, 3.2 * bands))
    grid = figure.add_gridspec(2 * bands, columns)
    for number, (name, seeds) in enumerate(histories.items()):
        band, column = divmod(number, columns)
        upper = figure.add_subplot(grid[2 * band, column])
        lower = figure.add_subplot(grid[2 * band + 1, column], sharex=upper)
        for history in seeds:
            epochs, ciders = [e.epoch for e in history], [e.cider for e in history]
            upper.plot(epochs, ciders, ".-", color=OURS, linewidth=1, markersize=3)
            upper.plot(epochs[ciders.index(max(ciders))], max(ciders), "o", color=THEIRS)
            for loss, style in zip(history[0].losses, ("-", "--", ":"), strict=False):
                label = loss if history is seeds[0] else None
                lower.plot(
                    epochs,
                    [e.losses.get(loss, math.nan) for e in history],
                    style,
                    color="#555",
                    linewidth=1,
                    label=label,
                )
        upper.set_title(name)
        upper.tick_params(labelbottom=False)
        upper.margins(y=0.12)
        lower.set_xlabel("epoch")
        lower.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if len(seeds[0][0].losses) > 1:
            lower.set_yscale("log")  # the cycle loss is a hundredth of the others
            lower.yaxis.set_major_formatter("{x:g}")
            lower.minorticks_off()
            lower.legend(frameon=False, fontsize=8, loc="center right")
        if column == 0:
            upper.set_ylabel("validation CIDEr")
            lower.set_ylabel("training loss")
    return figure
