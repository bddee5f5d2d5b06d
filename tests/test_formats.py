"""What a user wrote stays text in every format."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from repro.report.writing import write_report
from repro.store.folder import RunFolder
from tests.support import load, resealed, run_cli, save

NASTY = (
    "=1+1 <script>alert(1)</script> comparable & 50% | a_b $x^2$ \\end{document} [red]#~ größer 犬\n\x1b[2J"
)


@pytest.fixture
def nasty_run(cycle_run, tmp_path):
    run = RunFolder(shutil.copytree(cycle_run, tmp_path / "run"))
    figures = load(run.path / "figures.json")
    figures["samples"][0]["captions"][0]["text"] = figures["attention"][0]["words"][0] = NASTY
    save(run.path / "run.json", load(run.path / "run.json") | {"data_name": NASTY})
    save(run.path / "figures.json", figures)
    write_report(run)
    return run.path


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "latex", "json"])
def test_every_format_gives_the_reasons(nasty_run, format):
    printed = run_cli("compare", nasty_run, "--format", format).out
    assert "weights are random" in printed and "not comparable" in printed.lower() and "\x1b" not in printed
    assert run_cli("compare", nasty_run, nasty_run, "--format", format).code == 0


def test_a_users_text_does_not_upset_verify(nasty_run):
    assert (result := run_cli("verify", nasty_run)).code == 0, result.err


def test_the_answer_comes_first_and_fits_a_screen(tokens_run, cycle_run):
    for run, value in (tokens_run, "(0.651)"), (cycle_run, "(41.91)"):
        short, whole = (run_cli("compare", run, *flag).out for flag in ([], ["--details"]))
        lines = short.splitlines()
        assert len(lines) <= 45 and lines[2] == "Not comparable with the paper." and "comparisons" in lines[3]
        assert value in short and "Distinct captions" in whole and "model.units is 16" in whole
        pages = [whole, *((run / name).read_text(encoding="utf-8") for name in ("table1.md", "report.html"))]
        assert not any(word in page for page in pages for word in ("Margin", "Difference", "misprint", "†"))


def test_figures_from_a_run_and_from_its_archive(cycle_run, tmp_path):
    run_cli("archive", cycle_run, "-o", tmp_path / "a.zip")
    assert run_cli("compare", tmp_path / "a.zip", "--figures", tmp_path / "drawn").code == 0
    for name in "scores", "claims", "curves":
        svg = (cycle_run / f"figures/{name}.svg").read_bytes()
        assert svg == (tmp_path / f"drawn/{name}.svg").read_bytes() and b"cycle-attn+" in svg
        assert (tmp_path / f"drawn/{name}.pdf").read_bytes().startswith(b"%PDF")
    run_cli("compare", cycle_run, cycle_run, "--figures", tmp_path).refuses("Leave out the other run")


def test_two_runs_lead_with_what_differs(tokens_run, tmp_path):
    first, second = (shutil.copytree(tokens_run, tmp_path / name) for name in "ab")
    for run in first, second:
        shutil.rmtree(run / "rows/jp")
    for job in second.glob("rows/*/*"):
        record = load(job / "job.json")
        record["attempts"][0] |= {"code": "other", "threads": 64, "blas": "mkl 2025"}
        record["attempts"][0]["hardware"]["gpu"] = "H100"
        save(job / "job.json", record)
        (job / "epochs.jsonl").write_text((job / "epochs.jsonl").read_text().replace("fused", "stock"))
        resealed(job)
    printed = run_cli("compare", first, second).out
    assert printed.splitlines()[2] == "The runs differ in code, ops, device, threads, BLAS."
    assert "mkl 2025" in printed and "\nen+jp " in printed
    assert not any(word in printed for word in ("\njp ", "consistent", "paper", "0.651"))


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
    to_input = (nasty_run / "table1.tex").read_text()
    assert to_input.isascii() and r"gr\"{o}\ss{}er" in to_input and r"\toprule" in to_input
    article = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{run/table1}\end{document}"
    if not shutil.which("pdflatex"):
        pytest.skip("the escapes are right; compiling needs pdflatex")
    for text in source, article, run_cli("compare", tokens_run, "--format", "latex").out:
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
    assert (tags.count("svg"), tags.count("img")) == (3, 4 + 3 * 3)
    assert all(link.startswith(("data:", "#")) for link in links) and not re.search(
        r"url\((?!#)|@import", page
    )
