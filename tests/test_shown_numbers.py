"""`verify` holds each shown number and verdict to the computed one, in every layout, and not the wording."""

import re
import shutil
from pathlib import Path

import pytest

from repro.cli.verify import READERS
from repro.records import read_record
from repro.report.checking import page_problems
from repro.store.folder import RunFolder
from repro.store.results import Results
from repro.verdict.comparison import against_paper
from repro.verdict.table import Table
from tests.support import run_cli

RELEASED = Path(__file__).parents[1] / "results"
FIGURE = re.compile(
    r"(?<![\w.])\d+\.\d+|\b\d+(?= of \d| (?:is|are) )|inconclusive|supported|not judged|Not comparable"
)
OTHER = {"inconclusive": "supported", "supported": "contradicted", "not judged": "supported"}


@pytest.fixture(params=["tokens_run", "cycle_run", "flickr7k-tokens", "flickr7k-cycle"])
def run(request, tmp_path):
    if request.param.endswith("_run"):
        return shutil.copytree(request.getfixturevalue(request.param), tmp_path / "run")
    shutil.unpack_archive(RELEASED / request.param / "archive.zip", tmp_path)
    return (tmp_path / request.param / "data").rename(tmp_path / "run")


def results_in(name, text):
    """A page without its plots and its settings, and without the remarks that are not computed."""
    if name == "report.html":
        text = re.sub(r"(?s)<(svg|style)\b.*?</\1>|<img[^>]*>|<figcaption>.*?</figcaption>", "", text)
        text = re.sub(r'<p class="aside">.*|data-verdict="[^"]*"', "", text.partition("<h2>Departures")[0])
    return re.sub(r"(?m)^%.*|(Suspect:|A cell is consistent if|A difference is) .*?(?=</li>|$)", "", text)


@pytest.mark.parametrize("name", READERS)
def test_every_edited_figure_is_caught(run, name):
    if not (run / name).exists():
        assert (name, run_cli("verify", run).code) == ("table1.tex", 0)
        return
    fresh, stored = against_paper(Results(RunFolder(run))), read_record(Table, run / "table1.json")
    stored.notes = [note for note in stored.notes if results_in("table1.md", note)]
    text = results_in(name, (run / name).read_text(encoding="utf-8"))

    def problems(text):
        return next(page_problems(READERS[name](text), fresh, stored, name != "table1.tex"), None)

    assert problems(text) is None
    figures = list(FIGURE.finditer(text))
    assert len(figures) > 25
    for found in figures[:: 3 if name == "report.html" else 1]:
        old = found[0]
        new = old[:-1] + str((int(old[-1]) + 1) % 10) if old[-1].isdigit() else OTHER.get(old, "Comparable")
        assert problems(text[: found.start()] + new + text[found.end() :]), text[
            found.start() - 60 : found.end()
        ]


def test_other_wording_passes_and_a_dropped_line_does_not(run):
    path = run / "table1.md"
    text = (
        path.read_text(encoding="utf-8")
        .replace("The paper's claims", "What they claim")
        .replace("Of the", "Among the")
    )
    path.write_text(re.sub(" +", " ", text), encoding="utf-8", newline="\r\n")
    assert run_cli("verify", run).code == 0
    path.write_text(re.sub(r"(?m)^\| (en|trans) .*\n", "", text), encoding="utf-8")
    result = run_cli("verify", run)
    assert result.code == 1 and "table1.md: it does not show" in result.err
