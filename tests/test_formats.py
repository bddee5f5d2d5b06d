"""What a user wrote stays text in every format."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
import tomli_w

from repro.report.writing import write_report
from repro.runs.folder import RunFolder
from tests.support import load, run_cli, save

NASTY = "=1+1 <script>alert(1)</script> & 50% | a_b $x^2$ \\end{document} [red]#~ größer 犬\n\x1b[2J"


@pytest.fixture
def nasty_run(cycle_run, tmp_path):
    run = RunFolder(shutil.copytree(cycle_run, tmp_path / "run"))
    settings, figures = run.recipe().settings(), load(run.path / "figures.json")
    settings["data"]["name"] = figures["samples"][0]["captions"][0]["text"] = figures["attention"][0][
        "words"
    ][0] = NASTY
    (run.path / "recipe.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")
    save(run.path / "figures.json", figures)
    write_report(run)
    return run.path


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "latex", "json"])
def test_every_format_gives_the_reasons(nasty_run, format):
    printed = run_cli("compare", nasty_run, "--format", format).out
    assert "weights are random" in printed and "not comparable" in printed and "\x1b" not in printed
    assert run_cli("compare", nasty_run, nasty_run, "--format", format).code == 0


def test_text_markdown_and_csv(nasty_run):
    assert NASTY.partition("\n")[0] in run_cli("compare", nasty_run).out
    markdown = run_cli("compare", nasty_run, "--format", "markdown").out
    assert "<script>" not in markdown and r"&amp; 50% \| a\_b" in markdown
    rows = list(csv.DictReader(io.StringIO(run_cli("compare", nasty_run, "--format", "csv").out)))
    assert (
        len(rows) == 18 and rows[0]["data"].startswith("'=1+1 <script>") and rows[0]["reported"] == "0.3782"
    )


def test_latex_compiles(nasty_run, tokens_run, tmp_path):
    source = run_cli("compare", nasty_run, "--format", "latex").out
    assert source.isascii() and source.count(r"\end{document}") == 1 and r"\& 50\%" in source
    if not shutil.which("pdflatex"):
        pytest.skip("the escapes are right; compiling needs pdflatex")
    for text in source, run_cli("compare", tokens_run, "--format", "latex").out:
        (tmp_path / "table.tex").write_text(text)
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "table.tex"],
            cwd=tmp_path,
            input="",
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout


def test_the_report_is_one_file_without_scripts(nasty_run):
    tags, links, texts = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name.endswith(("src", "href")))

        def handle_data(self, text):
            texts.append(text)

    page = (nasty_run / "report.html").read_text(encoding="utf-8")
    Reader().feed(page)
    assert "script" not in tags and sum(NASTY in text for text in texts) >= 3
    assert (tags.count("svg"), tags.count("img")) == (2, 4 + 3 * 3)
    assert all(link.startswith(("data:", "#")) for link in links) and not re.search(
        r"url\((?!#)|@import", page
    )
