"""A run's plots: our scores beside the paper's, the comparisons' intervals, and the learning curves.

Each has one column of panels, so that it can be read in a paper's column or on a phone.
"""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from repro.files import printable
from repro.metrics.registry import METRICS
from repro.report.layout import in_table_order, row_label
from repro.report.wording import (
    interval_name,
    language_title,
    metric_titles,
    number,
    row_title,
    variant_title,
)
from repro.store.records import Epoch
from repro.store.results import Results
from repro.verdict.evidence import problem_of
from repro.verdict.table import Comparison, JudgedClaim, Table

OURS = "#1f5fa8"
THEIRS = "#c2571a"
BROKEN = "#555555"
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
WIDTH = 4.4  # inches
LINE = 0.16  # the height of a line of text, in inches
LABEL_WIDTH = 22  # characters


def _wrapped(text: str, width: int) -> str:
    """Wrap each line of the text, but never inside "key = value"."""
    lines = (printable(line).replace(" = ", "\xa0=\xa0") for line in text.split("\n"))
    filled = (textwrap.fill(line, width, break_on_hyphens=False, break_long_words=False) for line in lines)
    return "\n".join(filled).replace("\xa0", " ")


def caption(table: Table) -> str:
    """Return what every figure says of its run."""
    status = "" if table.comparable else ";\nnot comparable with the paper"
    return _wrapped(f"On {printable(table.data)}{status}", 58)


def _scaled(name: str, table: Table) -> str:
    return name if table.scale == 1 else f"{name} × {table.scale}"


def _figure(table: Table, heights: Sequence[float], legend_lines: int = 2) -> tuple[Figure, list[Axes]]:
    title = caption(table)
    figure = Figure(
        (WIDTH, sum(heights) + 0.5 * len(heights) + LINE * (title.count("\n") + 2 + legend_lines))
    )
    figure.suptitle(title, fontsize="medium")
    return figure, list(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def _add_legend(figure: Figure) -> None:
    handles = {}
    for panel in figure.axes:
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True):
            handles[label] = handle
    if handles:
        figure.legend(
            handles.values(), handles, loc="outside lower center", ncols=2, frameon=False, fontsize=8
        )


def _height(labels: Sequence[str]) -> float:
    """Return the height of a panel with these labels down its side."""
    return len(labels) * LINE * (1.4 + max(label.count("\n") for label in labels))


def _set_labels(panel: Axes, labels: Sequence[str], axis: str) -> None:
    panel.set_yticks(range(len(labels)), labels)
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.set_xlabel(axis)
    panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))  # as many as fit
    panel.margins(x=0.08)


def _draw_broken(panel: Axes, values: Mapping[int, float], table: Table) -> None:
    """Mark values of broken rows, by line. One beyond the sound rows' axis is an arrow at its edge."""
    if not any(line.get_label() == "ours" for line in panel.lines):  # no sound row needs the room
        panel.update_datalim([(value * table.scale, y) for y, value in values.items()])
        panel.autoscale(axis="x")
    low, high = panel.set_xlim(panel.get_xlim())
    for y, value in values.items():
        x = value * table.scale
        marker = "<" if x < low else ">" if x > high else "X"
        label = "not judged" if marker == "X" else "not judged, off the axis"
        x = min(max(x, low), high)
        panel.plot(x, y, marker, color=BROKEN, clip_on=False, zorder=3, label=label)
        _write_beside(panel, number(table, value), (x, y), BROKEN)


def _write_beside(panel: Axes, text: str, point: tuple[float, float], colour: ColorType) -> None:
    """Write by a point, on the side that faces the middle of the panel."""
    is_right = point[0] > np.mean(panel.get_xlim())
    side = "right" if is_right else "left"
    is_at_top = point[1] == panel.get_ylim()[1]
    offset = (-4 if is_right else 4), (-10 if is_at_top else 4)
    panel.annotate(text, point, offset, textcoords="offset points", ha=side, color=colour, fontsize=8)


def scores_plot(table: Table) -> Figure | None:
    cells = [cell for cell in table.cells if cell.requested]
    if not cells:
        return None
    metrics = list(dict.fromkeys(cell.metric for cell in cells))
    seeds = {(cell.row, cell.language): cell.seeds for cell in cells}
    labels = []
    for (row, language), count in seeds.items():
        label = row_label(table, row, language)
        if len({cell.language for cell in cells}) > 1:
            label += f", {language_title(table, language)}"
        if len(set(seeds.values())) > 1:
            label += ", 1 seed" if count == 1 else f", {count} seeds"
        labels.append(_wrapped(label, LABEL_WIDTH))

    figure, panels = _figure(table, [_height(labels)] * len(metrics))
    broken_rows = {(entry.row, entry.language) for entry in table.diagnostics if entry.problem}
    broken: dict[str, dict[int, float]] = {metric: {} for metric in metrics}
    for cell in cells:
        panel = panels[metrics.index(cell.metric)]
        y = list(seeds).index((cell.row, cell.language))
        if cell.ours is not None and (cell.row, cell.language) in broken_rows:
            broken[cell.metric][y] = cell.ours
        elif cell.ours is not None and cell.interval and cell.by_seed:
            panel.plot(cell.ours * table.scale, y, "o", color=OURS, label="ours")
            bounds = [bound * table.scale for bound in cell.interval]
            panel.plot(bounds, [y, y], color=OURS, linewidth=1, label=interval_name(False))
            if cell.seeds > 1:
                scores = [score * table.scale for score in cell.by_seed]
                panel.plot(scores, [y] * cell.seeds, "|", color=OURS, markersize=11, label="each seed")
        if cell.reported is not None:
            suspect = cell.verdict == "suspect"
            label = "the paper's, suspect" if suspect else "the paper's"
            fill = "white" if suspect else THEIRS
            panel.plot(cell.reported * table.scale, y, "D", color=THEIRS, markerfacecolor=fill, label=label)
    for panel, metric in zip(panels, metrics, strict=True):
        _set_labels(panel, labels, _scaled(METRICS[metric].title, table))
        _draw_broken(panel, broken[metric], table)
    _add_legend(figure)
    return figure


def _draw_comparison(panel: Axes, y: int, judged: Comparison, table: Table) -> None:
    """Draw a difference on the paper's scale, or a share in percent, with a line where there is no effect."""
    if isinstance(judged, JudgedClaim) and judged.share is not None:
        scale = 100
        no_effect = judged.factor or 1
        ours = judged.share
        interval = judged.share_interval
        papers = judged.reported_share
    else:
        scale = table.scale
        no_effect = 0
        ours = judged.difference or 0
        interval = judged.interval
        papers = judged.reported_difference if isinstance(judged, JudgedClaim) else None
    panel.axvline(no_effect * scale, color="#555", linewidth=1)
    if judged.verdict != "not judged":
        panel.plot(ours * scale, y, "o", color=OURS, label="ours")
    if interval:
        tested = judged.p_value is not None
        bounds = [bound * scale for bound in interval]
        panel.plot(bounds, [y, y], "-" if tested else "--", color=OURS, label=interval_name(tested))
    if papers is not None:
        panel.plot(papers * scale, y, "D", color=THEIRS, label="the paper's")


def claims_plot(table: Table) -> Figure | None:
    """Plot the claims that are differences, those that are shares, and the variants, each in a panel."""
    claims = {_wrapped(f"{c.text}\n({c.verdict})", LABEL_WIDTH): c for c in table.claims if c.image_interval}
    differences = {label: claim for label, claim in claims.items() if claim.share is None}
    shares = {label: claim for label, claim in claims.items() if claim.share is not None}
    scored = [variant for variant in table.variants if variant.image_interval]
    variants = {_wrapped(variant_title(table, variant, "\n"), LABEL_WIDTH): variant for variant in scored}
    groups = [group for group in (differences, shares, variants) if group]
    if not groups:
        return None

    figure, panels = _figure(table, [_height(list(group)) for group in groups])
    for panel, group in zip(panels, groups, strict=True):
        broken = {}
        for y, judged in enumerate(group.values()):
            _draw_comparison(panel, y, judged, table)
            if judged.verdict == "not judged":
                broken[y] = judged.difference or 0
        metric = metric_titles(group.values())
        axis = f"{metric} kept (%)" if group is shares else _scaled(f"Difference in {metric}", table)
        _set_labels(panel, list(group), axis)
        _draw_broken(panel, broken, table)
    _add_legend(figure)
    return figure


def _validation_sets(results: Results, name: str, language: str) -> tuple[str, ...]:
    """Return a key that two jobs share only if they are validated on the same references."""
    if name in results.record.models:  # each has data of its own
        return language, name
    inputs = next((job.inputs for job in results.job_records if job.job == name), {})
    return language, *sorted(key for key in inputs if key.startswith(f"captions {language}"))


def _fit_to_sound_curves(panel: Axes, broken: Sequence[Line2D]) -> None:
    """Fit the y axis to the other lines. A broken row that leaves it gets an arrow with its extreme value."""
    sound = [np.asarray(line.get_ydata()) for line in panel.lines if line not in broken]
    if not sound:
        return
    values = np.concatenate(sound)
    panel.dataLim.intervaly = values.min(), values.max()
    low, high = panel.set_ylim(panel.get_ylim())
    for colour in dict.fromkeys(line.get_color() for line in broken):
        points = np.vstack([line.get_xydata() for line in broken if line.get_color() == colour])
        edges = points[:, 1].clip(low, high)
        furthest = np.abs(points[:, 1] - edges).argmax()
        epoch, value = points[furthest]
        if not low <= value <= high:
            marker = "v" if value < low else "^"
            panel.plot(epoch, edges[furthest], marker, color=colour, clip_on=False, zorder=3)
            _write_beside(panel, f"{value:.4g}", (epoch, edges[furthest]), colour)


def curves_plot(results: Results, table: Table) -> Figure | None:
    """Plot validation CIDEr for each set of references, and then each training loss. Each seed is a line."""
    found = results.histories()
    histories = {name: found[name] for name in in_table_order(table, found)}
    if not histories:
        return None
    paper = results.paper
    lines = [(line.row, line.language) for line in (*paper.table, *paper.models)]
    lines += [(line.row, line.language) for line in paper.variants]
    # A model that paper.json does not list writes the recipe's first language.
    tested = {
        name: [each for row, each in lines if row == name] or results.recipe.data.languages[:1]
        for name in histories
    }
    keys = {(name, each): _validation_sets(results, name, each) for name in tested for each in tested[name]}
    sets = list(dict.fromkeys(keys.values()))
    losses = list(dict.fromkeys(loss for seeds in histories.values() for loss in seeds[0][0].losses))
    broken = {key for key, measured in results.measured.items() if problem_of(measured)}
    broken_in = dict(sorted(broken))  # a language for each name
    languages = {name: broken_in.get(name, tested[name][0]) for name in histories}
    labels = {name: _wrapped(row_label(table, name, languages[name]), 28) for name in histories}
    legend_lines = sum(label.count("\n") + 1 for label in labels.values()) // 2 + 2
    figure, panels = _figure(table, [1.4] * (len(sets) + len(losses)), legend_lines)
    validation = dict(zip(sets, panels, strict=False))
    training = dict(zip(losses, panels[len(sets) :], strict=True))
    broken_lines: dict[Axes, list[Line2D]] = {panel: [] for panel in panels}

    def draw(panel: Axes, history: Sequence[Epoch], values: Sequence[float], **style: str) -> None:
        epochs = [entry.epoch for entry in history]
        panel.plot(epochs, values, linewidth=1, marker="." if len(history) == 1 else "", **style)  # type: ignore[arg-type]

    for (name, seeds), (dashes, colour) in zip(histories.items(), cycle(product(["-", "--", ":"], COLOURS))):
        style = {"color": colour, "linestyle": dashes, "label": labels[name]}
        for history in seeds:
            best = history.index(max(history, key=lambda entry: entry.cider))
            for language in tested[name]:
                ciders = [e.validation.get(f"cider_{language}", e.cider) * table.scale for e in history]
                panel = validation[keys[name, language]]
                draw(panel, history, ciders, **style)
                panel.plot(history[best].epoch, ciders[best], "o", color=colour, markersize=4)
                if (name, language) in broken:
                    broken_lines[panel] += panel.lines[-2:]
            for loss in history[0].losses:
                draw(training[loss], history, [entry.losses[loss] for entry in history], **style)
                if name in broken_in:
                    broken_lines[training[loss]].append(training[loss].lines[-1])
    for key, panel in validation.items():
        title = f"Validation in {language_title(table, key[0])}"
        if sum(other[0] == key[0] for other in sets) > 1:
            first = next(name for (name, _), its in keys.items() if its == key)
            title += f",\non the references of {row_title(table, first)}"
        panel.set(title=title, ylabel=_scaled("CIDEr", table))
    for loss, panel in training.items():
        panel.set(title="Training", ylabel=table.titles.losses.get(loss, loss))
    for panel in panels:
        _fit_to_sound_curves(panel, broken_lines[panel])
        panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    panels[-1].set_xlabel("Epoch")
    _add_legend(figure)
    return figure


def plots(results: Results, table: Table) -> dict[str, Figure]:
    """Return the plots that have something to show, by name. Call it within `our_style`."""
    figures = {
        "scores": scores_plot(table),
        "claims": claims_plot(table),
        "curves": curves_plot(results, table),
    }
    return {name: figure for name, figure in figures.items() if figure}
