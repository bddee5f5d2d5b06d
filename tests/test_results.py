"""The committed results verify, and the documents' figures are theirs."""

import re
import zipfile
from pathlib import Path

import pytest

from repro.papers import load_recipe
from repro.recipe.loading import differences
from repro.report.layout import METRIC_NAMES
from repro.runs.bag import open_run
from tests.support import run_cli

ROOT = Path(__file__).parents[1]
STUDIES = ["flickr7k-tokens", "flickr7k-cycle", "flickr737-japanese"]


def table(*archives):
    return run_cli(
        "compare", *(ROOT / "results" / archive for archive in archives), "--format", "json"
    ).json()


@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("results/*/*.zip")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_each_archive_verifies(archive):
    result = run_cli("verify", archive)
    assert result.code == 0, result.err


def test_an_archive_is_scored_afresh_from_real_captions(real_data):
    assert run_cli("verify", ROOT / "results/flickr7k-tokens/archive.zip", "--data", real_data).code == 0


@pytest.mark.parametrize("name", STUDIES)
def test_the_recipe_and_the_table_are_the_archives(name):
    folder = ROOT / "results" / name
    with zipfile.ZipFile(folder / "archive.zip") as archive:
        assert archive.read(f"{name}/data/table1.md") == (folder / "table1.md").read_bytes()
    with open_run(folder / "archive.zip") as opened:
        assert differences(
            opened.run.recipe().settings(), load_recipe(str(folder / "recipe.toml")).settings()
        ).keys() == {"rows"}


def test_the_readmes_output():
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[1]
    assert run_cli("compare", ROOT / "results/flickr7k-cycle/archive.zip").out.startswith(shown)


def test_the_readmes_figures():
    name = "flickr7k-tokens"
    found, readme = table(f"{name}/archive.zip"), (ROOT / "README.md").read_text(encoding="utf-8")
    cells = {(cell["row"], cell["language"], METRIC_NAMES[cell["metric"]]): cell for cell in found["cells"]}

    def shown(value):
        return f"{value * found['scale']:.{found['digits']}f}"

    header, _, *lines = re.search(rf"results/{name}/table1\.md.*?\n\n((?:\|[^\n]*\n)+)", readme, re.S)[
        1
    ].splitlines()
    metrics = [text.split()[0] for text in header.strip("|").split("|")[2:]]
    assert len(lines) == len(found["diagnostics"])
    for row, language, *texts in ([text.strip() for text in line.strip("|").split("|")] for line in lines):
        for metric, text in zip(metrics, texts, strict=True):
            cell = cells[row, language, metric]
            assert text in (
                shown(cell["ours"]),
                "{} ({} to {})".format(*map(shown, [cell["ours"], *cell["interval"]])),
            )


@pytest.mark.parametrize("name", ["beam-1", "single-update"])
def test_the_measured_departures(name):
    page = (ROOT / "docs/departures.md").read_text(encoding="utf-8")
    cells = table(f"departures/{name}.zip", "departures/baseline.zip")["cells"]
    measured = [cell for cell in cells if cell["metric"] == "cider" and cell["ours"] is not None]
    assert measured
    for cell in measured:
        low, high = cell["difference_interval"]
        assert (
            "| {other:.3f} | {ours:.3f} | {difference:+.3f}".format(**cell)
            + f" ({low:+.3f} to {high:+.3f}) |"
            in page
        )


@pytest.mark.parametrize("name", ["tv", "tv-centred", "a1"])
def test_the_measured_weights(name):
    cell = table(f"departures/weights-{name}.zip")["cells"][4]
    figures = "{:.3f} ({:.3f} to {:.3f})".format(cell["ours"], *cell["interval"])
    assert f"| `weights-{name}.zip` | {figures} |" in (ROOT / "docs/departures.md").read_text(
        encoding="utf-8"
    )


def test_links_in_the_documents_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
