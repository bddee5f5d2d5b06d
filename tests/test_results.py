"""The committed results verify, and the documents' figures are theirs."""

import re
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean

import pytest

import repro
from repro.papers import load_recipe
from repro.recipe import differences
from repro.report.drawing import our_style
from repro.store.bag import open_run
from tests.support import load, run_cli

ROOT = Path(__file__).parents[1]
JAPANESE = "flickr1800-japanese/archive.zip"
CYCLE = "flickr9k-cycle/archive.zip"
TOKENS = "flickr9k-tokens/archive.zip"
OTHER_WEIGHTS = "flickr9k-tokens-a1/archive.zip"
SEEDS = {JAPANESE: 3, CYCLE: 3, TOKENS: 5, OTHER_WEIGHTS: 3}
ARCHIVES = list(SEEDS)
METRICS = ["bleu1", "bleu2", "bleu3", "bleu4", "cider"]


def table(*archives):
    return run_cli(
        "compare", *(ROOT / "results" / archive for archive in archives), "--format", "json"
    ).json()


def printed(archive, format):
    return run_cli("compare", ROOT / "results" / archive, "--format", format).out


def page_text(name):
    """Return a page with its lines joined, so that a sentence can be found wherever it wraps."""
    return " ".join((ROOT / name).read_text(encoding="utf-8").split())


def cells_of(*archives):
    return {(cell["row"], cell["language"], cell["metric"]): cell for cell in table(*archives)["cells"]}


def test_every_archive_belongs_to_a_study():
    assert set(ROOT.glob("results/**/*.zip")) == {ROOT / "results" / each for each in ARCHIVES}


@pytest.mark.parametrize("archive", ARCHIVES)
def test_each_archive_verifies(archive):
    result = run_cli("verify", ROOT / "results" / archive)
    assert result.code == 0, result.err
    assert "INCOMPLETE" not in result.out and "retired" not in result.out


def test_load_run_gives_records_that_add_up_to_the_table():
    run = repro.load_run(str(ROOT / "results" / CYCLE))
    ciders = {cell["row"]: cell["by_seed"] for cell in run.table if cell["metric"] == "cider"}
    assert list(ciders) == [
        *("trans", "soft-attn", "dual-attn", "cycle-attn", "cycle-joint", "cycle-literal"),
        *("dual-attn+", "cycle-attn+"),
    ]
    captions = run.captions()
    assert len(captions) == (8 + 2) * 3 * 1000  # the rows and the English models
    assert list(captions[0]) == ["row", "seed", "language", "image", "caption", "cider"]
    of_seed_1 = [each for each in captions if (each["row"], each["seed"]) == ("cycle-attn", 1)]
    assert fmean(each["cider"] for each in of_seed_1) == pytest.approx(ciders["cycle-attn"][1])
    with open_run(ROOT / "results" / CYCLE) as opened:
        stored = load(opened.run.path / "rows/cycle-attn/seed-1/statistics.de.json")
    by_image = dict(zip(stored["image_ids"], stored["statistics"]["cider"], strict=True))
    assert {each["image"]: each["cider"] for each in of_seed_1} == by_image
    selected = [each["epoch"] for each in run.epochs() if each["row"] == "cycle-attn" and each["selected"]]
    assert selected == [7, 5, 4]
    assert {"loss_words", "loss_cycle", "validation_cider"} <= run.epochs()[-1].keys()


@pytest.mark.parametrize("archive", ARCHIVES)
def test_an_archive_is_scored_afresh_from_real_captions(archive, real_data):
    assert run_cli("verify", ROOT / "results" / archive, "--data", real_data).code == 0


@pytest.mark.parametrize("archive", ARCHIVES)
def test_the_recipe_is_the_archives(archive):
    path = ROOT / "results" / archive
    with open_run(path) as opened:
        ours, given = opened.run.recipe(), load_recipe(str(path.with_name("recipe.toml")))
        assert differences(ours.settings(), given.settings()).keys() <= {"rows", "split.file"}


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_study_has_its_seeds_a_clean_commit_and_the_files_beside_it(archive):
    path = ROOT / "results" / archive
    with open_run(path) as opened:
        run, splits = (load(opened.run.path / f"{file}.json") for file in ("run", "splits"))
    assert path.with_name("table1.md").read_text(encoding="utf-8") == printed(archive, "markdown")
    assert run["seeds"] == list(range(SEEDS[archive])) and re.fullmatch("[0-9a-f]{40}", run["commit"])
    assert not run["diff" if run["format"] == 1 else "changed_files"]
    split = (ROOT / "results" / (JAPANESE if archive == JAPANESE else CYCLE)).with_name("split.json")
    assert splits and all(lists == load(split) for lists in splits.values())


@pytest.mark.parametrize("page", ["README.md", "results/README.md"])
def test_paper_1s_table_has_our_german_beside_the_papers_japanese(page):
    ours, papers = cells_of(TOKENS), cells_of(JAPANESE)
    for title, our_row, papers_row in (
        ("Monolingual | English", ("en", "en"), ("en", "en")),
        ("Bilingual | English", ("en+de", "en"), ("en+jp", "en")),
        ("Monolingual | Second", ("de", "de"), ("jp", "jp")),
        ("Bilingual | Second", ("en+de", "de"), ("en+jp", "jp")),
    ):
        line = f"| {title} |"
        for metric in METRICS:
            line += " {ours:.3f}±{seed_deviation:.3f} |".format(**ours[*our_row, metric])
            line += " {reported:.3f} |".format(**papers[*papers_row, metric])
        assert line in page_text(page)


@pytest.mark.parametrize("page", ["README.md", "results/README.md"])
def test_paper_2s_table_is_the_studys_without_its_variants(page):
    whole = printed(CYCLE, "markdown").split("\n\n| Model")[1].split("\n\n")[0]
    rows = [" ".join(line.split()) for line in whole.splitlines()[2:] if "↳" not in line]
    assert len(rows) == 6 and " ".join(rows) in page_text(page)


def test_the_claims_that_the_results_page_shows():
    shown = re.findall(r"```text\n(.*?)```", (ROOT / "results/README.md").read_text(encoding="utf-8"), re.S)
    for block, archive in zip(shown, [TOKENS, CYCLE], strict=True):
        assert block in printed(archive, "text") and block.count("\n") == len(table(archive)["claims"])


def test_the_cycle_studys_jobs_come_from_the_clean_commits_that_the_page_names():
    commits = {}
    with open_run(ROOT / "results" / CYCLE) as opened:
        for job in map(load, opened.run.path.glob("*/*/seed-*/job.json")):
            commits.setdefault(job["seed"], set()).update(attempt["commit"] for attempt in job["attempts"])
    assert commits[0] == commits[1]
    (first,), (last,) = commits[0], commits[2]
    assert not first.endswith("-dirty") and not last.endswith("-dirty")
    page = (ROOT / "results/README.md").read_text(encoding="utf-8")
    assert f"at commit {first[:7]} and seed 2 at {last[:7]}," in page


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_study_is_whole_and_only_the_defects_collapse(archive):
    found = table(archive)
    verdicts = {claim["verdict"] for claim in found["claims"] if claim["requested"]}
    assert found["complete"] and not verdicts & {"missing", "not judged"}
    broken = [(entry["row"], entry["language"]) for entry in found["diagnostics"] if entry["problem"]]
    assert broken == {CYCLE: [("cycle-literal", "de")], TOKENS: [("single-update", "de")]}.get(archive, [])
    assert found["changed_code"] is None or archive == CYCLE


def test_more_epochs_are_not_advised_for_a_collapsed_row():
    rows = [entry["row"] for entry in table(CYCLE)["diagnostics"] if entry["best_epoch_is_last"]]
    assert rows == ["soft-attn", "cycle-literal"]
    assert "the last one for Soft-Attn, so more" in run_cli("compare", ROOT / "results" / CYCLE).out


def test_english_models_are_shown_with_their_numbers_of_references():
    shown = run_cli("compare", ROOT / "results" / CYCLE).out
    assert re.search(r"References\n.*\nEnglish .* 1\nEnglish\+ .* 5\n", shown)
    one_model = run_cli("compare", ROOT / "tests/fixtures/format-2/archive.zip").out
    assert "\nEnglish " in one_model and "References" not in one_model


def test_the_cycle_distances_beside_their_controls():
    page = (ROOT / "results/README.md").read_text(encoding="utf-8")
    losses = {entry["row"]: entry["test_losses"] for entry in table(CYCLE)["diagnostics"]}
    line = "{cycle:.2f} | {cycle_uniform:.2f} | {cycle_other_image:.2f} | {entropy_regions:.2f} |"
    for row in "dual-attn", "cycle-attn", "dual-attn+", "cycle-attn+":
        assert f"| `{row}` | {line.format(**losses[row])}" in page


def test_the_effect_of_the_cycle_loss_in_each_seed():
    page = (ROOT / "results/README.md").read_text(encoding="utf-8")
    ciders = {cell["row"]: cell["by_seed"] for cell in table(CYCLE)["cells"] if cell["metric"] == "cider"}
    for plus in "", "+":
        pairs = zip(ciders[f"dual-attn{plus}"], ciders[f"cycle-attn{plus}"], strict=True)
        gains = [100 * (cycle - dual) for dual, cycle in pairs]
        assert "{:+.2f}, {:+.2f} and {:+.2f}".format(*gains) in page


def test_the_measured_fine_tuning():
    page = (ROOT / "docs/departures.md").read_text(encoding="utf-8")
    run = repro.load_run(ROOT / "results" / CYCLE)
    ciders = {cell["row"]: cell["ours"] for cell in run.table if cell["metric"] == "cider"}
    selected = [each for each in run.epochs() if each["selected"]]
    distances = {entry["row"]: entry["cycle_distance"] for entry in table(CYCLE)["diagnostics"]}
    joint = [100 * value for value in (run.variants[0]["difference"], *run.variants[0]["interval"])]
    for row, difference in (
        ("cycle-attn", ""),
        ("cycle-joint", "{:+.2f} ({:+.2f} to {:+.2f}) ".format(*joint)),
        ("cycle-literal", "Collapsed "),
    ):
        english = fmean(each["validation_english_cider"] for each in selected if each["row"] == row)
        assert (
            f"| {100 * ciders[row]:.2f} | {difference}| {100 * english:.1f} | {distances[row]:.3f} |" in page
        )


def test_the_readmes_findings():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    whole = table(CYCLE)
    for found in whole["claims"][0], whole["claims"][2], whole["variants"][0]:
        figures = [100 * value for value in (found["difference"], *found["interval"])]
        assert "{:+.2f} (95% CI {:+.2f} to {:+.2f})".format(*figures) in readme


@pytest.mark.parametrize(("archive", "page"), [(TOKENS, "README.md"), (JAPANESE, "results/README.md")])
def test_the_share_that_the_bilingual_model_keeps(archive, page):
    models = ["English model's CIDEr", "German model's" if archive == TOKENS else "Japanese model's"]
    for claim, model in zip(table(archive)["claims"][:2], models, strict=True):
        low, high = claim["share_interval"]
        assert f"{claim['share']:.0%} of the {model} (95% CI {100 * low:.0f} to {high:.0%})" in page_text(
            page
        )


def test_the_papers_shares_are_inside_our_intervals():
    papers = cells_of(JAPANESE)
    shares = [
        papers["en+jp", language, "cider"]["reported"] / papers[language, language, "cider"]["reported"]
        for language in ("en", "jp")
    ]
    sentence = "keeps {:.0%} of the CIDEr in English and {:.0%} in Japanese. Both are inside"
    assert sentence.format(*shares) in page_text("results/README.md")
    for share, claim in zip(shares, table(TOKENS)["claims"][:2], strict=True):
        low, high = claim["share_interval"]
        assert low < share < high


def test_the_two_models_bleu_differs_by_less_than_their_seeds_do():
    cells = cells_of(TOKENS)
    for language, metric in product(["en", "de"], METRICS[:4]):
        one, both = cells[language, language, metric], cells["en+de", language, metric]
        assert abs(one["ours"] - both["ours"]) < min(one["seed_deviation"], both["seed_deviation"])


def test_the_measured_greedy_decoding_and_single_updates():
    found, cells = table(TOKENS), cells_of(TOKENS)
    assert len(found["variants"]) == 3
    for variant in found["variants"]:
        base, own = (cells[variant[row], variant["language"], "cider"]["ours"] for row in ("of", "row"))
        if variant["verdict"] == "not judged":
            difference = "Collapsed"
        else:
            difference = "{:+.3f} ({:+.3f} to {:+.3f})".format(variant["difference"], *variant["interval"])
        assert f"| {base:.3f} | {own:.3f} | {difference} |" in page_text("docs/departures.md")
    distinct = [each["distinct_captions"] for each in found["diagnostics"] if each["row"] == "single-update"]
    assert f"at most {max(map(max, distinct))} different captions" in page_text("docs/departures.md")


def test_the_measured_weights():
    cells = cells_of(OTHER_WEIGHTS, TOKENS)
    for metric in METRICS:
        cell = cells["en", "en", metric]
        line = "| {other:.3f} | {ours:.3f} | {difference:+.3f} ({0:+.3f} to {1:+.3f}) |"
        assert line.format(*cell["difference_interval"], **cell) in page_text("results/README.md")
    cider = cells["en", "en", "cider"]
    gap = "{:+.3f} (95% CI {:+.3f} to {:+.3f})".format(cider["difference"], *cider["difference_interval"])
    assert gap in page_text("README.md") and gap in page_text("docs/departures.md")
    assert "from {other:.3f} to {ours:.3f}".format(**cider) in page_text("results/README.md")
    assert re.search("CIDEr of {other:.3f}, [^.]* give {ours:.3f},".format(**cider), page_text("README.md"))
    assert cider["difference"] > cider["ours"] / 4, "the README and a run's headline say so"


@pytest.mark.parametrize("archive", [TOKENS, CYCLE])
def test_the_numbers_on_a_figures_axis_do_not_overlap(archive, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr("repro.report.drawing.save_figures", drawn.update)
    run_cli("compare", ROOT / "results" / archive, "--figures", tmp_path)
    with our_style():
        for name in "claims", "scores":
            figure = drawn[tmp_path / f"{name}.svg"]
            figure.draw_without_rendering()
            for panel in figure.axes:
                boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
                assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_links_in_the_documents_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
