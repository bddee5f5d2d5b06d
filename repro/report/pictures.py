"""The papers' figures with photographs: sample captions (Tsutsui and Crandall's Fig. 2), and attention
(Wu et al.'s Fig. 3)."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from rich.console import Console
from rich.text import Text

from repro.files import printable
from repro.report.drawing import our_style, save_figures
from repro.report.layout import in_table_order, row_label
from repro.report.plots import LINE, OURS, WIDTH, caption
from repro.report.wording import language_title
from repro.store.records import AttentionExample, Figures, Sample, jpeg_image
from repro.verdict.table import Table

BRIGHTNESS = 0.55  # of the picture under an attention map
PEAK_WHITE = 0.85
COLUMNS = 6
PANEL = 1.2  # a picture's side, in inches


def overlay(image: Image.Image, weights: Sequence[float]) -> Image.Image:
    """Return the picture dimmed, and white where the attention is. Each map is scaled to its own peak."""
    side = math.isqrt(len(weights))
    grid = np.reshape(weights, (side, side)) / max(weights)
    mask = Image.fromarray((255 * PEAK_WHITE * grid).astype(np.uint8))
    mask = mask.resize(image.size, Image.Resampling.BICUBIC)
    dimmed = image.point(lambda level: round(level * BRIGHTNESS))
    return Image.composite(Image.new("RGB", image.size, "white"), dimmed, mask)


def _show(panel: Axes, image: Image.Image, below: str = "") -> None:
    panel.set(xticks=[], yticks=[], frame_on=False)
    panel.set_xlabel(below, fontsize="small", color="#555")
    panel.imshow(image)


def _lines(text: str, width: int) -> list[str]:
    """Wrap text to that many columns, of which a Japanese character takes two."""
    return [line.plain for line in Text(printable(text)).wrap(Console(), width)]


def draw_attention(image: Image.Image, words: Sequence[str], maps: np.ndarray, path: Path) -> None:
    """Save a figure of where a model looks as it writes each word. `maps` has a row for each word."""
    columns = min(COLUMNS, len(words) + 1)
    rows = math.ceil((len(words) + 1) / columns)
    with our_style():
        figure = Figure((PANEL * columns, 1.3 * PANEL * rows))
        _show(figure.add_subplot(rows, columns, 1), image)
        for place, (word, weights) in enumerate(zip(words, maps, strict=False), 2):
            panel = figure.add_subplot(rows, columns, place, title=word)
            _show(panel, overlay(image, weights), f"peak {weights.max():.2f}")
        save_figures({path: figure})


def sample_captions(table: Table, sample: Sample) -> list[tuple[str, str, str]]:
    """Return the label, language and text of each caption: for each language, the models' and a reference."""
    languages = list(dict.fromkeys(each.language for each in sample.captions))
    found = []
    for language in languages:
        suffix = f", {language_title(table, language)}" if len(languages) > 1 else ""
        texts = {each.row: each.text for each in sample.captions if each.language == language}
        for row in in_table_order(table, texts):
            is_multilingual = sum(each.row == row for each in sample.captions) > 1
            label = row_label(table, row, language) + (suffix if is_multilingual else "")
            found.append((label, language, texts[row]))
        if language in sample.references:
            found.append((f"Reference{suffix}", language, sample.references[language]))
    return found


def _samples_figure(table: Table, samples: Sequence[Sample]) -> Figure:
    texts = [
        [
            (line, colour)
            for label, _, text in sample_captions(table, sample)
            for part, colour in ((label, OURS), (text, "black"))
            for line in _lines(part, 44)
        ]
        for sample in samples
    ]
    line_height = 0.85 * LINE
    heights = [max(PANEL + LINE, line_height * len(lines)) + LINE for lines in texts]
    title = caption(table)
    total = sum(heights) + LINE * (title.count("\n") + 2)
    figure = Figure((WIDTH, total))
    figure.set_layout_engine("none")
    figure.text(0.5, 1 - 0.05 / total, title, ha="center", va="top")
    top = sum(heights)
    for sample, lines, height in zip(samples, texts, heights, strict=True):
        panel = figure.add_axes((0.05 / WIDTH, (top - PANEL) / total, PANEL / WIDTH, PANEL / total))
        _show(panel, jpeg_image(str(sample.thumbnail)), "\n".join(_lines(str(sample.image_id), 18)[:1]))
        for index, (line, colour) in enumerate(lines):
            y = (top - line_height * (index + 0.8)) / total
            figure.text((PANEL + 0.2) / WIDTH, y, line, fontsize=8, color=colour)
        top -= height
    return figure


def _attention_figure(table: Table, examples: Sequence[AttentionExample]) -> Figure:
    columns = 3
    rows = math.ceil((1 + len(examples[0].maps)) / columns)
    sentences = []
    for example in examples:
        words = [f"[{word}]" if index == example.word else word for index, word in enumerate(example.words)]
        sentences.append(_lines(" ".join(words), 58))
    heights = [rows * (WIDTH / columns + 2.5 * LINE) + LINE * len(lines) for lines in sentences]
    title = f"{caption(table)}\nWhite is the attention for the word in brackets."
    figure = Figure((WIDTH, sum(heights) + LINE * (title.count("\n") + 2)))
    figure.suptitle(title, fontsize="medium")
    strips = figure.subfigures(len(examples), squeeze=False, height_ratios=heights)[:, 0]
    for strip, example, lines in zip(strips, examples, sentences, strict=True):
        strip.suptitle("\n".join(lines), fontsize="medium", fontstyle="italic")
        image = jpeg_image(str(example.thumbnail))
        _show(strip.add_subplot(rows, columns, 1), image)
        for place, row in enumerate(in_table_order(table, example.maps), 2):
            weights = example.maps[row]
            panel = strip.add_subplot(rows, columns, place)
            label = _lines(row_label(table, row, example.language).replace(" = ", "="), 22)
            _show(panel, overlay(image, weights), "\n".join([*label, f"peak {max(weights):.2f}"]))
    return figure


def pictures(table: Table, stored: Figures | None) -> dict[str, Figure]:
    """Return the figures for which the run has pictures, by name. Call it within `our_style`."""
    figures = {}
    if stored and (samples := [sample for sample in stored.samples if sample.thumbnail]):
        figures["captions"] = _samples_figure(table, samples)
    if stored and (examples := [example for example in stored.attention if example.thumbnail]):
        figures["attention"] = _attention_figure(table, examples)
    return figures
