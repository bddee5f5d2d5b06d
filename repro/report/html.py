"""report.html: one file that asks nothing of the network, and is drawn without any model."""

import base64
import io
import math
from functools import cache

import jinja2
import numpy as np
from PIL import Image

from repro.recipe.loading import describe_value, flatten
from repro.recipe.settings import without_paths
from repro.report.layout import sections
from repro.runs.figures import jpeg_text
from repro.runs.results import Results
from repro.text.languages import iso_language
from repro.verdict.table import Table

DIMMED, WHITEST = 0.55, 0.85  # the picture's brightness, and the share of white at the peak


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


def html_sections(table: Table) -> list[str]:
    return [_templates().get_template("section.jinja").render(section=section) for section in sections(table)]


def html_report(results: Results, table: Table) -> str:
    from repro.report.plots import curves_plot, scores_plot  # matplotlib takes long to import

    histories = results.histories()
    return (
        _templates()
        .get_template("report.jinja")
        .render(
            table=table,
            sections=html_sections(table),
            scores_plot=scores_plot(table),
            curves_plot=curves_plot(histories) if histories else None,
            figures=results.run.figures(),
            paper=results.paper,
            record=results.record,
            settings=flatten(without_paths(results.recipe.settings())),
        )
    )
