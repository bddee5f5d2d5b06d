"""Saves figures as files that are the same each time, whatever the user's matplotlibrc says."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from repro.errors import refuse_any
from repro.store.pages import was_written, write_page

STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "repro",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "font.size": 9,
    "font.family": ["DejaVu Sans", "IPAexGothic", "sans-serif"],
    "axes.titlesize": "medium",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.06,
    "savefig.dpi": 200,
}
STAMP = "Drawn by caption-repro"  # by which a file is known to be ours
METADATA: dict[str, dict[str, str | None]] = {
    "svg": {"Creator": STAMP, "Date": None, "Format": None, "Type": None},
    "pdf": {"Creator": STAMP, "CreationDate": None},
    "png": {"Software": STAMP},
}


@cache
def _add_japanese_font() -> None:
    """Register the package's font file. Importing the package would change matplotlib's global style."""
    fontManager.addfont(
        str(distribution("matplotlib-fontja").locate_file("matplotlib_fontja/fonts/ipaexg.ttf"))
    )


@contextmanager
def our_style() -> Iterator[None]:
    _add_japanese_font()
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG's viewer brings its own fonts
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        yield


def figure_bytes(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, metadata=METADATA[kind])
    return stream.getvalue()


def refuse_foreign(paths: Iterable[Path]) -> None:
    """Refuse if any of the paths holds something other than a figure that repro drew."""

    def is_ours(path: Path) -> bool:
        return (
            path.is_file()
            and not path.is_symlink()
            and (was_written(path) or STAMP.encode() in path.read_bytes())
        )

    refuse_any(
        [str(path) for path in paths if (path.exists() or path.is_symlink()) and not is_ours(path)],
        "these files are not marked as repro's figures, so they are left alone",
        "Move them, or choose another folder.",
    )


def save_figures(figures: dict[Path, Figure]) -> None:
    """Write each figure in the format of its path's suffix. One that was edited is moved aside."""
    refuse_foreign(figures)
    for path, figure in figures.items():
        write_page(path, figure_bytes(figure, path.suffix[1:]))
