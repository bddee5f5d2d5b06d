"""Wu et al.'s Fig. 3: where a model looks as it writes each word."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

DIMMED, WHITEST = 0.55, 0.85  # the picture's brightness, and the share of white at the peak
COLUMNS, INCHES = 6, 1.2


def lit(image: Image.Image, weights: Sequence[float]) -> Image.Image:
    """The picture, dimmed, and white where the attention is. Each map is scaled to its own peak."""
    side = math.isqrt(len(weights))
    shares = np.reshape(weights, (side, side)) / max(weights)
    mask = Image.fromarray((255 * WHITEST * shares).astype(np.uint8))
    mask = mask.resize(image.size, Image.Resampling.BICUBIC)
    dimmed = image.point(lambda level: round(level * DIMMED))
    return Image.composite(Image.new("RGB", image.size, "white"), dimmed, mask)


def draw_attention(image: Image.Image, words: Sequence[str], maps: np.ndarray, path: Path) -> None:
    """`maps` has a row of weights for each word."""
    from matplotlib.figure import Figure  # which takes long to import

    from repro.report.drawing import our_style, save_figure

    panels = [("", "", image)]
    panels += [
        (word, f"peak {row.max():.2f}", lit(image, row)) for word, row in zip(words, maps, strict=False)
    ]
    columns = min(COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    with our_style():
        figure = Figure((INCHES * columns, 1.3 * INCHES * rows))
        for number, (word, peak, picture) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number, title=word, xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(peak, fontsize="small", color="#555")
            axes.imshow(picture)
        save_figure(figure, path)
