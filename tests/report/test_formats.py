"""Every format says the same, and what a user wrote stays text in each."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import repro
from repro.report.latex import claims_to_input, escape, table_to_input
from repro.report.wording import comparison_table
from repro.report.writing import write_report
from repro.store.folder import RunFolder
from repro.store.pages import HASHES
from repro.store.results import Results
from tests.support import TINY_CYCLE, TINY_TOKENS, load, resealed, run_cli, save, sets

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


def in_print(source):
    return re.sub(r"(?m)^%.*", "", source)


def pages(run, figures=("figures/scores.svg",)):
    """The run in each format that people read."""
    write_report(RunFolder(run))
    found = {name: run_cli("compare", run, "--format", name).out for name in ("text", "markdown", "latex")}
    for name in "table1.md", "table1.tex", "report.html", *figures:
        found[name] = (run / name).read_text(encoding="utf-8")
    for name in "latex", "table1.tex":
        found[name] = in_print(found[name])
    return found


def csv_rows(*runs):
    return list(csv.DictReader(io.StringIO(run_cli("compare", *runs, "--format", "csv").out)))


def line_of(text, start):
    return next(line for line in text.splitlines() if line.startswith(start)).split()


def test_the_answer_comes_first_and_fits_a_screen(tokens_run, cycle_run):
    for run, row, value in (tokens_run, "En ", "0.651"), (cycle_run, "Cycle-Attn+ ", "43.78"):
        short, whole = (run_cli("compare", run, *flag).out for flag in ([], ["--details"]))
        lines = short.splitlines()
        assert len(lines) <= 60 and lines[2] == "Not comparable with the paper."
        assert value in line_of(short, row)
        assert "model.units is 16" in whole and "model.units is 16" not in short
        assert not any(word in page for page in pages(run).values() for word in ("Margin", "misprint", "†"))
    assert "Language" in run_cli("compare", tokens_run).out
    assert "Language" not in run_cli("compare", cycle_run).out


@pytest.mark.parametrize("fixture", ["tokens_run", "cycle_run"])
def test_a_comparable_run_shows_each_difference_from_the_paper(fixture, request, tmp_path, monkeypatch):
    run = shutil.copytree(request.getfixturevalue(fixture), tmp_path / "run")
    assert "Ours less" not in run_cli("compare", run).out + (run / "report.html").read_text(encoding="utf-8")
    monkeypatch.setattr("repro.verdict.evidence.problem_of", lambda measured: None)
    save(run / "run.json", load(run / "run.json") | {"not_comparable": []})
    found = pages(run)
    table = load(run / "table1.json")
    cells = [cell for cell in table["cells"] if cell["requested"]]
    differences = [f"{table['scale'] * (c['ours'] - c['reported']):+.{table['digits']}f}" for c in cells]
    for name in "text", "markdown", "report.html":
        section = re.search(r"(?s)Ours less the paper.*?The marks are", found[name])[0]
        assert re.findall(r"[-+]\d+\.\d+", section) == differences, name
        assert section.count("↓") == sum(cell["verdict"] == "below" for cell in cells), name
    rules = re.findall(r"(?m)^-[- ]+$", found["text"])
    assert len(rules) >= 2 and max(map(len, rules)) <= 100


@pytest.mark.parametrize(("word", "count"), [("<ukn>", 3), ("<unk>", 3), ("<ukn>", 2), ("unk", 3)])
def test_many_unknown_words_are_named_in_every_format(
    tokens_run, tmp_path, without_figures, monkeypatch, word, count
):
    """The row has 24 captions in its two seeds, so three are over a tenth."""
    run = shutil.copytree(tokens_run, tmp_path / "run")
    for path in run.glob("rows/*/seed-*/test.*.json"):
        captions = [entry | {"caption": f"a b {entry['image_id']}"} for entry in load(path)]
        if path.match("en+jp/seed-1/test.jp.json"):
            for entry in captions[:count]:
                entry["caption"] = f"a {word} {word}"
        save(path, captions)
        resealed(path.parent)
    monkeypatch.setattr("repro.verdict.evidence.problem_of", lambda measured: None)
    found = pages(run, figures=()) | {"csv": csv_rows(run)[0]["warnings"]}
    found |= {name: (run / name).read_text(encoding="utf-8") for name in ("table1.json", "claims.tex")}
    found["two runs"] = run_cli("compare", run, run).out
    is_many = count == 3 and word != "unk"
    for printed in found.pop("table1.tex"), in_print(found["claims.tex"]):
        assert bool(re.search(r"12\\% .* unknown word", printed)) == is_many
        assert "decode.unknown" not in printed
    for name, page in found.items():
        assert ("captions of En+Jp in Japanese (12" in page) == is_many, name
        assert bool(re.search(r"decode\.unknown = \S*ban", page)) == is_many, name


def test_a_row_that_was_not_asked_for_has_no_line(cycle_run, tmp_path):
    run = shutil.copytree(cycle_run, tmp_path / "run")
    save(run / "run.json", load(run / "run.json") | {"rows": ["dual-attn", "cycle-attn"]})
    for row in "trans", "soft-attn", "dual-attn+", "cycle-attn+":
        shutil.rmtree(run / "rows" / row)
    (run / "figures.json").unlink()
    for name, page in pages(run).items():
        assert "Cycle-Attn" in page and "Soft-Attn" not in page and "missing" not in page, name
    assert {row["row"] for row in csv_rows(run)} == {"dual-attn", "cycle-attn"}
    table = load(run / "table1.json")
    assert table["complete"] and len(table["cells"]) == 18 and table["claims"][1]["verdict"] == "missing"


def test_each_rows_seeds_are_given_where_they_differ(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    assert "Seeds" not in run_cli("compare", run).out
    shutil.rmtree(run / "rows/en/seed-1")
    found = pages(run)
    assert re.findall(r"(?m)^(En\S*) .*English +(\d) ", found["text"]) == [("En", "1"), ("En+Jp", "2")]
    assert "1 seed" in found.pop("figures/scores.svg")
    for name, page in found.items():
        assert "Seeds" in page and "over 2 seeds" not in page, name
    assert {row["row"]: row["seeds"] for row in csv_rows(run)} == {"en": "1", "jp": "2", "en+jp": "2"}


def test_a_collapsed_row_is_marked_in_print_and_its_claim_has_no_interval(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    path = run / "rows/jp/seed-0/test.jp.json"
    save(path, [entry | {"caption": "犬"} for entry in load(path)])
    resealed(path.parent)
    for name, page in pages(run).items():
        assert re.search(r"(?<!\+)Jp \(collapsed\)", page), name
    assert {row["problem"] for row in csv_rows(run) if row["row"] == "jp"} == {"collapsed"}
    claim = load(run / "table1.json")["claims"][1]
    assert claim["verdict"] == "not judged" and "interval" not in claim and "CI" not in claim["finding"]


def test_changed_code_is_named_in_every_format_but_not_in_a_figure(cycle_run, tmp_path):
    run = shutil.copytree(cycle_run, tmp_path / "run")
    for path in run.glob("*/*/seed-0/job.json"):
        record = load(path)
        record["attempts"][0]["commit"] = "abc123" * 6 + "abcd-dirty"
        save(path, record)
    found = pages(run) | {"csv": csv_rows(run)[0]["warnings"]}
    found |= {name: (run / name).read_text() for name in ("table1.json", "claims.tex")}
    found["two runs"] = run_cli("compare", cycle_run, run).out
    assert "changed" not in found.pop("figures/scores.svg")
    assert "changed code" in in_print(found["claims.tex"])
    for name, page in found.items():
        assert "changed code" in page, name
        assert "abc123abc123" in page or name == "table1.tex", name


@pytest.mark.parametrize("to_input", [table_to_input, claims_to_input])
def test_print_has_what_a_reader_needs_and_comments_have_the_rest(cycle_run, to_input):
    table = comparison_table(Results(RunFolder(cycle_run)))
    assert "no score" not in to_input(table) and "diverged" not in to_input(table)
    table.complete = False
    table.diagnostics[0].problem = "diverged"
    table.reasons = [f"The data is not all of the paper's: cause {n}" for n in range(5)]
    table.reasons.append("vision.size is 224, and 450 in cycle-attn")
    table.notes = ["train.seed is 7, and 0 in cycle-attn. The paper leaves it open.", "3 images were seen"]
    table.warnings = ["Train for longer."]
    source = to_input(table)
    (paragraph,) = in_print(source).partition(r"\smallskip")[2].strip("}\n").splitlines()
    needed = [table.data, "100", "seed", "Not comparable", "the data", "vision.size is 224", "no score"]
    for text in *needed, "train.seed is 7.", "3 images were seen.", "diverged for Trans":
        assert text in paragraph
    for text in "cause 4", "450", "leaves it open", "Train for longer":
        assert text in source and text not in paragraph


@pytest.mark.parametrize("line_break", ["\n", "\r", "\x0c", "\u2028", "^^M", "^^J"])
def test_a_users_text_cannot_leave_a_comment(tokens_run, tmp_path, line_break):
    table = comparison_table(Results(RunFolder(tokens_run)))
    table.warnings = [f"A job failed:{line_break}\\undefined leaked"]
    source = table_to_input(table)
    assert [line[0] for line in source.splitlines() if "leaked" in line] == ["%"]
    compiles(article(source), tmp_path)


def test_figures_from_a_run_and_from_its_archive(cycle_run, tmp_path):
    run_cli("archive", cycle_run, "-o", tmp_path / "a.zip")
    assert run_cli("compare", tmp_path / "a.zip", "--figures", tmp_path / "drawn").code == 0
    names = {path.stem for path in (cycle_run / "figures").glob("*.svg")}
    assert names >= {"scores", "curves"}
    for name in names:
        svg = (cycle_run / f"figures/{name}.svg").read_bytes()
        assert svg == (tmp_path / f"drawn/{name}.svg").read_bytes() and b"Cycle-Attn" in svg
        assert (tmp_path / f"drawn/{name}.pdf").read_bytes().startswith(b"%PDF")
    run_cli("compare", cycle_run, cycle_run, "--figures", tmp_path).refuses("Leave out the other run")


def test_the_papers_figures_and_that_only_ours_are_replaced(tokens_run, cycle_run, tmp_path):
    assert run_cli("compare", tokens_run, "--figures", tmp_path).code == 0
    sample = load(tokens_run / "figures.json")["samples"][0]
    drawn = (tmp_path / "captions.svg").read_text(encoding="utf-8")
    assert all(label in drawn for label in ("<image", "En+Jp", "Reference, Japanese"))
    assert sample["references"]["en"][:20] in drawn and not (tmp_path / "attention.svg").exists()
    assert b"IPAexGothic" in (tmp_path / "captions.pdf").read_bytes()

    assert run_cli("compare", cycle_run, "--figures", tmp_path).code == 0
    assert (tmp_path / "attention.svg").read_text(encoding="utf-8").count("<image") == 3 * 3
    before = (tmp_path / "scores.svg").read_bytes()
    (tmp_path / HASHES).unlink()  # so that repro has never drawn this file
    (tmp_path / "curves.pdf").write_text("mine")
    run_cli("compare", tokens_run, "--figures", tmp_path).refuses("curves.pdf", "left alone")
    assert (tmp_path / "curves.pdf").read_text() == "mine" and (
        tmp_path / "scores.svg"
    ).read_bytes() == before


def test_a_report_spares_a_linked_folder_and_a_users_own_file(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    (run / "figures").rename(tmp_path / "mine")
    (run / "figures").symlink_to(tmp_path / "mine")
    (tmp_path / "mine/scores.svg").write_text("mine")
    (run / HASHES).unlink()  # so that repro has never written this file
    (run / "claims.tex").write_text("mine")
    write_report(RunFolder(run))
    assert (tmp_path / "mine/scores.svg").read_text() == (run / "claims.tex").read_text() == "mine"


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
    assert all(name in printed.splitlines()[2] for name in ("code", "ops", "device", "threads", "BLAS"))
    assert "mkl 2025" in printed and "\nEn+Jp " in printed
    assert not any(word in printed for word in ("\nJp ", "consistent", "the paper", "0.651"))


def test_beside_another_run_no_format_has_the_margin_against_the_paper(tokens_run):
    assert all(row["margin"] for row in csv_rows(tokens_run))
    rows = csv_rows(tokens_run, tokens_run)
    assert {(row["difference"], row["margin"]) for row in rows} == {("0.0", "")}
    cells = run_cli("compare", tokens_run, tokens_run, "--format", "json").json()["cells"]
    assert {(cell["margin"], cell["pooled_deviation"]) for cell in cells} == {(None, None)}


def test_text_markdown_and_csv(nasty_run):
    assert NASTY.partition("\n")[0] in run_cli("compare", nasty_run).out
    markdown = run_cli("compare", nasty_run, "--format", "markdown").out
    assert "<script>" not in markdown and r"&amp; 50% \| a\_b" in markdown
    rows = csv_rows(nasty_run)
    assert len(rows) == 6 * 2 and rows[0]["reported"] == "0.3782"
    assert rows[0]["data"].startswith("'=1+1 <script>")


def compiles(source, folder):
    """Run pdflatex, and return its log."""
    if not shutil.which("pdflatex"):
        pytest.skip("compiling needs pdflatex")
    (folder / "paper.tex").write_text(source)
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return done.stdout


def article(body):
    return rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"


def test_latex_compiles(nasty_run, tokens_run, tmp_path):
    source = run_cli("compare", nasty_run, "--format", "latex").out
    assert source.isascii() and source.count(r"\end{document}") == 1 and r"\& 50\%" in source
    assert (nasty_run / "table1.tex").read_text().isascii()
    compiles(source, tmp_path)
    shutil.copytree(tokens_run, tmp_path / "tokens")
    inputs = (rf"\input{{{run}/{name}}}" for run in ("run", "tokens") for name in ("table1", "claims"))
    assert "Overfull" not in compiles(article("".join(inputs)), tmp_path)
    compiles(article(escape(" ".join(map(chr, [*range(0x500), *range(0x1E00, 0x2200)])))), tmp_path)


def test_claims_with_the_longest_verdict_fit_the_page(cycle_run, tmp_path):
    table = comparison_table(Results(RunFolder(cycle_run)))
    for claim in table.claims:
        claim.verdict = "smaller than reported"
        claim.difference = 0.09
        claim.interval = (0.05, 0.13)
        claim.p_value = 0.01
    assert "Overfull" not in compiles(article(claims_to_input(table)), tmp_path)


def test_variants_stand_under_their_base_in_every_format(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / tokens_run.name)
    variant = sets("variants.greedy.of=en", "variants.greedy.decode.beam=1")
    assert run_cli("run", *TINY_TOKENS, *variant, "--out", tmp_path).code == 0
    for name, page in pages(run).items():
        assert page.index("greedy") < page.rindex("En+Jp") and "decode.beam = 1" in page, name
        assert "trains nothing" in page or name.endswith(".svg"), name
    rows = [(row["row"], row["variant_of"], row["reported"]) for row in csv_rows(run)[4:11:5]]
    assert rows == [("en", "", "0.651"), ("greedy", "en", "")]
    (judged,) = load(run / "table1.json")["variants"]
    assert judged.keys() >= {"row", "of", "language", "settings", "difference", "interval", "verdict"}
    ciders = {cell["row"]: cell["ours"] for cell in repro.load_run(run).table if cell["metric"] == "cider"}
    assert judged["difference"] == pytest.approx(ciders["greedy"] - ciders["en"])
    assert "Overfull" not in compiles(article(rf"\input{{{run.name}/table1}}"), tmp_path)


def test_a_trained_variant_joins_the_attention_figure_and_leaves_its_words(
    cycle_run, tmp_path, without_figures
):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    variant = sets("variants.heavy.of=cycle-attn+", "variants.heavy.cycle.weight=30")
    assert run_cli("run", *TINY_CYCLE, *variant, "--out", tmp_path).code == 0
    before, after = (load(each / "figures.json")["attention"] for each in (cycle_run, run))
    assert [each["word"] for each in after] == [each["word"] for each in before]
    assert after[0]["maps"].keys() - before[0]["maps"].keys() == {"heavy"}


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
    assert tags.count("svg") >= 2 and tags.count("img") == 4 + 3 * 3
    assert all(link.startswith(("data:", "#")) for link in links) and not re.search(
        r"url\((?!#)|@import", page
    )
