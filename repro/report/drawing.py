"""Figures as files that are the same each time they are drawn, whatever the user's matplotlibrc says."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from repro.files import atomic_path
from repro.report.plots import claims_plot, curves_plot, scores_plot
from repro.store.results import Results
from repro.verdict.table import Table

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "repro",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "font.size": 9,
    "axes.titlesize": "medium",
    "font.family": "sans-serif",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
}
STAMPS = {"svg": ["Date", "Creator", "Format", "Type"], "pdf": ["CreationDate"], "png": []}


@contextmanager
def our_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG's viewer brings its own fonts
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        yield


def save_figure(figure: Figure, path: Path) -> bytes:
    stream, kind = io.BytesIO(), path.suffix[1:]
    figure.savefig(stream, format=kind, metadata=dict.fromkeys(STAMPS[kind]))
    with atomic_path(path) as temporary:
        temporary.write_bytes(stream.getvalue())
    return stream.getvalue()


def write_figures(results: Results, table: Table, folder: Path, kinds: Sequence[str]) -> dict[str, bytes]:
    """Return each file's contents, by its name."""
    with our_style():
        figures = {
            "scores": scores_plot(table),
            "claims": claims_plot(table),
            "curves": curves_plot(results, table),
        }
        return {
            f"{name}.{kind}": save_figure(figure, folder / f"{name}.{kind}")
            for name, figure in figures.items()
            if figure
            for kind in kinds
        }
