"""The committed results verify, and the documents' figures are theirs."""

import json
import re
import shutil
import zipfile
from copy import copy
from dataclasses import fields, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import repro
from repro.experiment.plan import RecordedImages, recorded_experiment
from repro.metrics.cider import Cider
from repro.papers import load_recipe
from repro.recipe import differences
from repro.report.drawing import our_style
from repro.report.formats import render
from repro.report.loading import checked_results
from repro.report.plots import claims_plot, scores_plot
from repro.report.wording import comparison_table
from repro.report.writing import write_report
from repro.store.bag import open_run
from repro.store.folder import RunFolder
from repro.verdict.statistics import Contrast, bootstrap
from tests.support import load, run_cli, save

ROOT = Path(__file__).parents[1]
JAPANESE = "flickr1800-japanese/archive.zip"
CYCLE = "flickr9k-cycle/archive.zip"
CYCLE_VARIANTS = "flickr9k-cycle-variants/archive.zip"
TOKENS = "flickr9k-tokens/archive.zip"
TOKENS_VARIANTS = "flickr9k-tokens-variants/archive.zip"
OTHER_WEIGHTS = "flickr9k-tokens-a1/archive.zip"
SEEDS = {JAPANESE: 3, CYCLE: 24, CYCLE_VARIANTS: 3, TOKENS: 21, TOKENS_VARIANTS: 5, OTHER_WEIGHTS: 3}
PLUS_SEEDS = range(3, 8)  # those of the "+" rows in CYCLE
ARCHIVES = list(SEEDS)
METRICS = ["bleu1", "bleu2", "bleu3", "bleu4", "cider"]


@cache
def results_of(archive):
    """Read each archive once, since the largest takes seconds. Its files are gone afterwards."""
    with checked_results(ROOT / "results" / archive) as results:
        return results


@cache
def judged(*archives):
    return comparison_table(*map(results_of, archives))


def table(*archives):
    return judged(*archives).as_json()


def printed(archive, format):
    return render(judged(archive), format)


def stored(archive, name):
    with zipfile.ZipFile(ROOT / "results" / archive) as bag:
        return json.loads(bag.read(f"{results_of(archive).record.name}/data/{name}"))


def seeds_of(archive, row):
    return list(PLUS_SEEDS if archive == CYCLE and row.endswith("+") else range(SEEDS[archive]))


def with_interval(difference, interval, form="{:+.2f} ({:+.2f} to {:+.2f})", scale=100):
    return form.format(*(scale * value for value in (difference, *interval)))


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
    assert "INCOMPLETE" not in result.out and judged(archive).complete


def test_load_run_gives_records_that_add_up_to_the_table():
    run = repro.load_run(str(ROOT / "results" / CYCLE_VARIANTS))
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
    with open_run(ROOT / "results" / CYCLE_VARIANTS) as opened:
        stored = load(opened.run.path / "rows/cycle-attn/seed-1/statistics.de.json")
    by_image = dict(zip(stored["image_ids"], stored["statistics"]["cider"], strict=True))
    assert {each["image"]: each["cider"] for each in of_seed_1} == by_image
    selected = [each["epoch"] for each in run.epochs() if each["row"] == "cycle-attn" and each["selected"]]
    assert selected == [7, 5, 4]
    assert {"loss_words", "loss_cycle", "validation_cider"} <= run.epochs()[-1].keys()


@pytest.mark.parametrize("archive", [each for each in ARCHIVES if each != CYCLE_VARIANTS])
def test_a_seed_of_every_row_is_scored_afresh_from_real_captions(
    archive, real_data, tmp_path, without_figures
):
    """METEOR is slow, so one study of paper 2 stands for both. `verify --data` scores all seeds."""
    seed = seeds_of(archive, "cycle-attn+")[-1]
    shutil.unpack_archive(ROOT / "results" / archive, tmp_path)
    (bag,) = tmp_path.iterdir()
    run = (bag / "data").rename(tmp_path / "run")
    for job in list(run.glob("*/*/seed-*")):
        if job.name != f"seed-{seed}":
            shutil.rmtree(job)
    save(run / "run.json", load(run / "run.json") | {"seeds": [seed]})
    write_report(RunFolder(run))
    result = run_cli("verify", run, "--data", real_data)
    assert result.code == 0 and "jobs have finished" in result.out, result.err


@pytest.mark.parametrize("archive", ARCHIVES)
def test_the_recipe_is_the_archives(archive):
    given = load_recipe(str((ROOT / "results" / archive).with_name("recipe.toml")))
    assert differences(results_of(archive).recipe.settings(), given.settings()).keys() <= {
        "rows",
        "split.file",
    }


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_study_has_its_seeds_clean_commits_and_the_files_beside_it(archive):
    path, results = ROOT / "results" / archive, results_of(archive)
    assert path.with_name("table1.md").read_text(encoding="utf-8") == printed(archive, "markdown")
    assert {row for row, _ in results.measured} >= set(results.record.rows)
    for (row, _), measured in results.measured.items():
        assert measured.seeds == seeds_of(archive, row), row
    assert all(re.fullmatch("[0-9a-f]{40}", attempt.commit) for attempt in results.attempts)
    split = (ROOT / "results" / (JAPANESE if archive == JAPANESE else CYCLE)).with_name("split.json")
    splits = stored(archive, "splits.json")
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
def test_paper_2s_table_is_the_studys(page):
    rows = printed(CYCLE, "markdown").split("\n\n| Model")[1].split("\n\n")[0].splitlines()[2:]
    assert len(rows) == 6 and " ".join(" ".join(rows).split()) in page_text(page)


def test_the_claims_that_the_results_page_shows():
    shown = re.findall(r"```text\n(.*?)```", (ROOT / "results/README.md").read_text(encoding="utf-8"), re.S)
    for block, archive in zip(shown, [TOKENS, CYCLE], strict=True):
        assert block in printed(archive, "text") and block.count("\n") == len(table(archive)["claims"])


@cache
def without_the_first_seeds(archive, count):
    results = copy(results_of(archive))
    results.measured = {}
    for key, measured in results_of(archive).measured.items():
        start = sum(seed < count for seed in measured.seeds)
        lists = (each.name for each in fields(measured) if each.name not in ("image_ids", "signature"))
        results.measured[key] = replace(measured, **{name: getattr(measured, name)[start:] for name in lists})
    return comparison_table(results)


@pytest.mark.parametrize(("archive", "seen"), [(CYCLE, 3), (TOKENS, 5)])
def test_the_results_without_the_seeds_that_were_seen_before(archive, seen):
    claims = zip(judged(archive).claims, without_the_first_seeds(archive, seen).claims, strict=True)
    for whole, unseen in claims:
        if whole.kind == "comparison":
            both = [with_interval(claim.difference, claim.interval) for claim in (whole, unseen)]
            assert f"| {' | '.join(both)} | {unseen.verdict} |" in page_text("results/README.md")
            assert unseen.verdict == whole.verdict


@pytest.mark.parametrize(
    ("archive", "claim", "all_seeds", "unseen"),
    [
        (CYCLE, 0, (-0.58, 0.48), (-0.66, 0.50)),
        (CYCLE, 4, (-0.22, 1.11), (-0.18, 1.27)),
        (CYCLE, 5, (-0.78, 3.39), (-1.04, 3.37)),
        (TOKENS, 0, (1.10, 2.99), (0.76, 3.12)),
        (TOKENS, 1, (0.40, 2.16), (0.64, 2.59)),
    ],
)
def test_the_intervals_are_those_of_an_independent_calculation(archive, claim, all_seeds, unseen):
    """The expected ones were computed without the package. Our 1,000 resamples add a little noise."""
    tables = judged(archive), without_the_first_seeds(archive, 3 if archive == CYCLE else 5)
    for found, expected in zip(tables, [all_seeds, unseen], strict=True):
        assert 100 * np.array(found.claims[claim].interval) == pytest.approx(expected, abs=0.03)


def test_what_the_earlier_rule_gives_on_the_24_seeds():
    earlier = stored(CYCLE, "table1.json")
    assert earlier["rule"]["version"] == 3
    for claim in earlier["claims"][0], earlier["claims"][4]:
        assert claim["excludes_reported"] and claim["verdict"] == "inconclusive"
        assert with_interval(claim["difference"], claim["interval"]) in page_text("results/README.md")


def test_the_table_without_the_unknown_word(real_data):
    titles = judged(CYCLE).titles.rows
    rows = "cycle-attn", "trans", "soft-attn", "dual-attn"
    with open_run(ROOT / "results" / CYCLE) as opened:
        run = opened.run
        corpus = recorded_experiment(run, real_data).read_corpus(RecordedImages(run.image_digests()))
    german = corpus.datasets["de"]
    cider = Cider(german.references("test"))
    rates = {entry.row: entry.unknown_caption_rate for entry in judged(CYCLE).diagnostics}
    order = np.argsort([str(id) for id in german.image_ids("test")])
    deleted = {}
    for row in rows:
        measured = results_of(CYCLE).measured[row, "de"]
        assert cider.per_image(measured.captions[0])[order] == pytest.approx(measured.statistics[0]["cider"])
        captions = ([caption.replace("<unk>", "") for caption in seed] for seed in measured.captions)
        statistics = [{"cider": cider.per_image(seed)[order]} for seed in captions]
        deleted[row] = bootstrap(replace(measured, statistics=statistics), "cider")
        kept = cells_of(CYCLE)[row, "de", "cider"]["ours"]
        line = f"| {titles[row]} | {rates[row]:.0%} | {100 * kept:.2f} | {100 * deleted[row].mean:.2f} |"
        if row != "cycle-attn":
            contrast = Contrast(deleted["cycle-attn"], deleted[row])
            line += f" {with_interval(contrast.value, contrast.interval)} |"
        assert line in page_text("results/README.md")


def test_the_remarks_on_dual_attn():
    dual, trans = (results_of(CYCLE).measured[row, "de"] for row in ("dual-attn", "trans"))
    same = np.mean(np.array(dual.captions) == np.array(trans.captions))
    assert f"the same caption as Trans for {same:.0%} of" in page_text("results/README.md")
    steps = [abs(b.cider - a.cider) for history in dual.histories for a, b in pairwise(history[-4:])]
    assert f"changes by {100 * fmean(steps):.1f} on average" in page_text("results/README.md")


def test_the_bilingual_models_loss_in_german():
    rows = (bootstrap(results_of(TOKENS).measured[row, "de"], "cider") for row in ("en+de", "de"))
    contrast = Contrast(*rows)
    loss = with_interval(contrast.value, contrast.interval, "{:+.3f} (95% CI {:+.3f} to {:+.3f})", scale=1)
    assert contrast.interval[1] < 0 and loss in page_text("results/README.md")


def test_the_jobs_come_from_the_commits_that_the_page_names():
    for archive in CYCLE, TOKENS, CYCLE_VARIANTS:
        for commit in {attempt.commit for attempt in results_of(archive).attempts}:
            assert commit[:7] in page_text("results/README.md")


@pytest.mark.parametrize("archive", ARCHIVES)
def test_only_the_defects_collapse(archive):
    found = table(archive)
    verdicts = {claim["verdict"] for claim in found["claims"] if claim["requested"]}
    assert not verdicts & {"missing", "not judged"}
    broken = [(entry["row"], entry["language"]) for entry in found["diagnostics"] if entry["problem"]]
    defects = {CYCLE_VARIANTS: [("cycle-literal", "de")], TOKENS_VARIANTS: [("single-update", "de")]}
    assert broken == defects.get(archive, [])
    assert found["changed_code"] is None or archive == CYCLE_VARIANTS


def test_the_diagnostics_of_many_seeds_are_ranges():
    assert re.search(r"\nTrans +1,000 +3 to 13 +414 to 833 ", render(judged(CYCLE), "text", details=True))


def test_more_epochs_are_not_advised_for_a_collapsed_row():
    rows = [entry["row"] for entry in table(CYCLE_VARIANTS)["diagnostics"] if entry["best_epoch_is_last"]]
    assert rows == ["soft-attn", "cycle-literal"]
    assert "the last one for Soft-Attn, so more" in printed(CYCLE_VARIANTS, "text")


def test_english_models_are_shown_with_their_numbers_of_references():
    shown = printed(CYCLE_VARIANTS, "text")
    assert re.search(r"References\n.*\nEnglish .* 1\nEnglish\+ .* 5\n", shown)
    one_model = run_cli("compare", ROOT / "tests/fixtures/format-2/archive.zip").out
    assert "\nEnglish " in one_model and "References" not in one_model


def test_the_cycle_distances_beside_their_controls():
    page = (ROOT / "results/README.md").read_text(encoding="utf-8")
    losses = {entry["row"]: entry["test_losses"] for entry in table(CYCLE)["diagnostics"]}
    line = "{cycle:.2f} | {cycle_uniform:.2f} | {cycle_other_image:.2f} | {entropy_regions:.2f} |"
    for row in "dual-attn", "cycle-attn", "dual-attn+", "cycle-attn+":
        assert f"| `{row}` | {line.format(**losses[row])}" in page


def test_the_measured_fine_tuning():
    page = (ROOT / "docs/departures.md").read_text(encoding="utf-8")
    run = repro.load_run(ROOT / "results" / CYCLE_VARIANTS)
    ciders = {cell["row"]: cell["ours"] for cell in run.table if cell["metric"] == "cider"}
    selected = [each for each in run.epochs() if each["selected"]]
    distances = {entry["row"]: entry["cycle_distance"] for entry in table(CYCLE_VARIANTS)["diagnostics"]}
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
    for claim in judged(CYCLE).claims[:5]:
        if claim.id != "cycle-plus-beats-cycle":
            figures = with_interval(claim.difference, claim.interval, "{:+.2f} (95% CI {:+.2f} to {:+.2f})")
            assert figures in page_text("README.md")


@pytest.mark.parametrize(("archive", "page"), [(TOKENS, "README.md"), (JAPANESE, "results/README.md")])
def test_the_share_that_the_bilingual_model_keeps(archive, page):
    models = ["English model's CIDEr", "German model's" if archive == TOKENS else "Japanese model's"]
    for claim, model in zip(table(archive)["claims"][:2], models, strict=True):
        low, high = claim["share_interval"]
        assert f"{claim['share']:.0%} of the {model} (95% CI {100 * low:.0f} to {high:.0%})" in page_text(
            page
        )


def test_the_papers_shares_beside_our_intervals():
    papers = cells_of(JAPANESE)
    shares = [
        papers["en+jp", language, "cider"]["reported"] / papers[language, language, "cider"]["reported"]
        for language in ("en", "jp")
    ]
    assert "keeps {:.0%} of the CIDEr in English and {:.0%} in Japanese".format(*shares) in page_text(
        "results/README.md"
    )
    english, german = (claim.share_interval for claim in judged(TOKENS).claims[:2])
    assert shares[0] < english[0] and german[0] < shares[1] < german[1]


def test_the_measured_greedy_decoding_and_single_updates():
    found, cells = table(TOKENS_VARIANTS), cells_of(TOKENS_VARIANTS)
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
    cells = cells_of(OTHER_WEIGHTS, TOKENS_VARIANTS)
    for metric in METRICS:
        cell = cells["en", "en", metric]
        line = "| {other:.3f} | {ours:.3f} | {difference:+.3f} ({0:+.3f} to {1:+.3f}) |"
        assert line.format(*cell["difference_interval"], **cell) in page_text("results/README.md")
    cider = cells["en", "en", "cider"]
    gap = "{:+.3f} (95% CI {:+.3f} to {:+.3f})".format(cider["difference"], *cider["difference_interval"])
    assert gap in page_text("README.md") and gap in page_text("docs/departures.md")
    assert "from {other:.3f} to {ours:.3f}".format(**cider) in page_text("results/README.md")
    assert re.search("CIDEr of {other:.3f}, [^.]* give {ours:.3f},".format(**cider), page_text("README.md"))
    assert cider["verdict"] == "inconclusive" and f"p = {cider['p_value']:.3f}" in page_text(
        "results/README.md"
    )
    assert cider["difference"] > cider["ours"] / 4, "the README and a run's headline say so"


@pytest.mark.parametrize("archive", [TOKENS, CYCLE])
def test_the_numbers_on_a_figures_axis_do_not_overlap(archive):
    with our_style():
        for figure in claims_plot(judged(archive)), scores_plot(judged(archive)):
            figure.draw_without_rendering()
            for panel in figure.axes:
                boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
                assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_links_in_the_documents_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
