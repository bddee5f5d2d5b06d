"""report.html: one file that asks nothing of the network, and is drawn without any model."""

import base64
import io
import math
from functools import cache
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from repro.files import read_json
from repro.recipe.loading import describe_value, flatten
from repro.recipe.settings import without_paths
from repro.report.comparison import Comparison
from repro.report.layout import sections
from repro.runs.results import Results
from repro.text.languages import iso_language

DIMMED, WHITEST = 0.55, 0.85  # the picture's brightness, and the share of white at the peak


def jpeg_text(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()


def _lit(thumbnail: str, weights: list[float]) -> str:
    """The picture, dimmed, and white where the attention is."""
    image, side = Image.open(io.BytesIO(base64.b64decode(thumbnail))), math.isqrt(len(weights))
    shares = np.reshape(weights, (side, side)) / max(weights)
    mask = Image.fromarray((255 * WHITEST * shares).astype(np.uint8))
    mask = mask.resize(image.size, Image.Resampling.BICUBIC)
    dimmed = image.point(lambda level: round(level * DIMMED))
    return jpeg_text(Image.composite(Image.new("RGB", image.size, "white"), dimmed, mask))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("repro.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"lit": _lit, "iso": iso_language, "setting": describe_value}
    return templates


def html_sections(comparison: Comparison) -> list[str]:
    return [
        _templates().get_template("section.jinja").render(section=section) for section in sections(comparison)
    ]


def _histories(results: Results) -> dict[str, list[list[dict[str, Any]]]]:
    record, histories = results.record, {}
    for name in [*record["models"], *record["rows"]]:
        each = (results.run.job(name, seed, name in record["rows"]).history() for seed in record["seeds"])
        if found := [history for history in each if history]:
            histories[name] = found
    return histories


def html_report(results: Results, comparison: Comparison) -> str:
    from repro.report.plots import curves_plot, scores_plot  # matplotlib takes long to import

    figures, histories = results.run.path / "figures.json", _histories(results)
    return (
        _templates()
        .get_template("report.jinja")
        .render(
            comparison=comparison,
            sections=html_sections(comparison),
            scores_plot=scores_plot(comparison),
            curves_plot=curves_plot(histories) if histories else None,
            figures=read_json(figures) if figures.exists() else None,
            paper=results.paper,
            record=results.record,
            settings=flatten(without_paths(results.settings)),
        )
    )
