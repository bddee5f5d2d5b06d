"""report.html: one file that asks nothing of the network, and is drawn without any model."""

import base64
import io
from collections.abc import Mapping
from functools import cache

import jinja2
from PIL import Image

from repro.data.languages import iso_language
from repro.recipe import describe_value, flatten
from repro.report.attention import lit
from repro.report.columns import MARKS
from repro.report.layout import is_numeric, sections
from repro.settings import without_paths
from repro.store.figures import jpeg_text
from repro.store.results import Results
from repro.verdict.table import Table


def _lit(thumbnail: str, weights: list[float]) -> str:
    return jpeg_text(lit(Image.open(io.BytesIO(base64.b64decode(thumbnail))), weights))


def _marked(text: str) -> str:
    """The verdict that a cell's mark stands for."""
    return next((verdict for verdict, mark in MARKS.items() if text.startswith(mark)), "")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("repro.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"lit": _lit, "iso": iso_language, "setting": describe_value, "marked": _marked}
    templates.tests["numeric"] = is_numeric
    return templates


def html_report(results: Results, table: Table, svg_files: Mapping[str, bytes]) -> str:
    plots = {name: "<svg" + raw.decode().partition("<svg")[2] for name, raw in svg_files.items()}
    template = _templates().get_template("report.jinja")
    return template.render(
        table=table,
        sections=sections(table),
        plots=plots,
        figures=results.run.figures(),
        paper=results.paper,
        record=results.record,
        settings=flatten(without_paths(results.recipe.settings())),
    )
