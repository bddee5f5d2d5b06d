"""The committed studies verify, and the documents' tables and figures are made from them."""

import os
import re
import shutil
import zipfile
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest

import repro
from repro.papers import load_recipe
from repro.recipe import differences
from repro.report.drawing import our_style
from repro.report.formats import render
from repro.report.plots import claims_plot, scores_plot
from repro.report.writing import write_report
from repro.store.bag import open_run
from repro.store.folder import RunFolder
from scripts.update_docs import (
    CYCLE,
    CYCLE_VARIANTS,
    JAPANESE,
    OTHER_WEIGHTS,
    PAGES,
    ROOT,
    SEEN_SEEDS,
    STUDIES,
    TOKENS,
    TOKENS_VARIANTS,
    archive,
    documents,
    judged,
    judged_from_seed,
    results_of,
)
from tests.support import load, run_cli, save

SEEDS = {JAPANESE: 3, CYCLE: 24, CYCLE_VARIANTS: 3, TOKENS: 21, TOKENS_VARIANTS: 5, OTHER_WEIGHTS: 3}
PLUS_SEEDS = range(3, 15)  # those of the "+" rows in CYCLE


def seeds_of(study, row):
    return list(PLUS_SEEDS if study == CYCLE and row.endswith("+") else range(SEEDS[study]))


def test_the_documents_are_current(request):
    """Without real data, this leaves out the one table that needs references."""
    data = request.getfixturevalue("real_data") if os.environ.get("REPRO_TEST_DATA") else None
    for path, expected in documents(data).items():
        part = slice(-1 if path.suffix == ".svg" else 0, None)  # a figure's last line has its numbers
        lines = path.read_text(encoding="utf-8").splitlines()
        assert lines[part] == expected.splitlines()[part], f"{path} is stale: run scripts/update_docs.py"


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("study", STUDIES)
def test_each_archive_verifies(study):
    result = run_cli("verify", archive(study))
    assert result.code == 0, result.err
    assert "INCOMPLETE" not in result.out and judged(study).complete


def test_load_run_gives_records_that_add_up_to_the_table():
    run = repro.load_run(str(archive(CYCLE_VARIANTS)))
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
    with open_run(archive(CYCLE_VARIANTS)) as opened:
        stored = load(opened.run.path / "rows/cycle-attn/seed-1/statistics.de.json")
    by_image = dict(zip(stored["image_ids"], stored["statistics"]["cider"], strict=True))
    assert {each["image"]: each["cider"] for each in of_seed_1} == by_image
    selected = [each["epoch"] for each in run.epochs() if each["row"] == "cycle-attn" and each["selected"]]
    assert selected == [7, 5, 4]
    assert {"loss_words", "loss_cycle", "validation_cider"} <= run.epochs()[-1].keys()


@pytest.mark.parametrize("study", [each for each in STUDIES if each != CYCLE_VARIANTS])
def test_a_seed_of_every_row_is_scored_afresh_from_real_captions(study, real_data, tmp_path, without_figures):
    """METEOR is slow, so one study of paper 2 stands for both. `verify --data` scores all seeds."""
    seed = seeds_of(study, "cycle-attn+")[-1]
    shutil.unpack_archive(archive(study), tmp_path)
    (bag,) = tmp_path.iterdir()
    run = (bag / "data").rename(tmp_path / "run")
    for job in list(run.glob("*/*/seed-*")):
        if job.name != f"seed-{seed}":
            shutil.rmtree(job)
    save(run / "run.json", load(run / "run.json") | {"seeds": [seed], "jobs": {}})
    write_report(RunFolder(run))
    result = run_cli("verify", run, "--data", real_data)
    assert result.code == 0 and "jobs have finished" in result.out, result.err


@pytest.mark.parametrize("study", STUDIES)
def test_the_recipe_is_the_archives(study):
    given = load_recipe(str(archive(study).with_name("recipe.toml")))
    assert differences(results_of(study).recipe.settings(), given.settings()).keys() <= {"rows", "split.file"}


@pytest.mark.parametrize("study", SEEDS)
def test_a_study_has_its_seeds_its_split_and_clean_commits(study):
    results = results_of(study)
    assert {row for row, _ in results.measured} >= set(results.record.rows)
    for (row, _), measured in results.measured.items():
        assert measured.seeds == seeds_of(study, row), row
    assert all(re.fullmatch("[0-9a-f]{40}", attempt.commit) for attempt in results.attempts)
    split = load(archive(JAPANESE if study == JAPANESE else CYCLE).with_name("split.json"))
    splits = load(zipfile.Path(archive(study), f"{results.record.name}/data/splits.json"))
    assert splits and all(lists == split for lists in splits.values())


@pytest.mark.parametrize(
    ("study", "claim", "all_seeds", "unseen"),
    [
        (CYCLE, 0, (-0.58, 0.48), (-0.66, 0.50)),
        (CYCLE, 1, (-1.03, 0.38), (-1.03, 0.38)),
        (CYCLE, 4, (-0.22, 1.11), (-0.18, 1.27)),
        (CYCLE, 5, (-0.78, 3.39), (-1.04, 3.37)),
        (TOKENS, 0, (1.10, 2.99), (0.76, 3.12)),
        (TOKENS, 1, (0.40, 2.16), (0.64, 2.59)),
    ],
)
def test_the_intervals_are_those_of_an_independent_calculation(study, claim, all_seeds, unseen):
    """The expected ones were computed without the package. Our 1,000 resamples add a little noise."""
    for found, expected in (judged(study), all_seeds), (judged_from_seed(study, SEEN_SEEDS[study]), unseen):
        assert 100 * np.array(found.claims[claim].interval) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("study", STUDIES)
def test_only_the_defects_collapse(study):
    table = judged(study)
    assert not {claim.verdict for claim in table.claims if claim.requested} & {"missing", "not judged"}
    broken = [(entry.row, entry.language) for entry in table.diagnostics if entry.problem]
    defects = {CYCLE_VARIANTS: [("cycle-literal", "de")], TOKENS_VARIANTS: [("single-update", "de")]}
    assert broken == defects.get(study, [])
    assert table.changed_code is None or study == CYCLE_VARIANTS


def test_the_diagnostics_of_many_seeds_are_ranges():
    assert re.search(r"\nTrans +1,000 +3 to 13 +414 to 833 ", render(judged(CYCLE), "text", details=True))


def test_two_runs_show_the_cells_that_they_share_unless_details_are_asked_for():
    table = judged(OTHER_WEIGHTS, TOKENS_VARIANTS)
    short, whole = (render(table, "text", details) for details in (False, True))
    assert short.count(" inconclusive\n") == whole.count(" inconclusive\n") == 5
    assert " missing\n" not in short and "--details adds 15 cell(s)" in short
    assert whole.count(" missing\n") == 15 and "--details" not in whole


def test_more_epochs_are_not_advised_for_a_collapsed_row():
    table = judged(CYCLE_VARIANTS)
    rows = [entry.row for entry in table.diagnostics if entry.best_epoch_is_last]
    assert rows == ["soft-attn", "cycle-literal"]
    assert "the last one for Soft-Attn, so more" in render(table, "text")


def test_english_models_are_shown_with_their_numbers_of_references():
    shown = render(judged(CYCLE_VARIANTS), "text")
    assert re.search(r"References\n.*\nEnglish .* 1\nEnglish\+ .* 5\n", shown)
    one_model = run_cli("compare", ROOT / "tests/fixtures/format-2/archive.zip").out
    assert "\nEnglish " in one_model and "References" not in one_model


@pytest.mark.parametrize("study", [TOKENS, CYCLE])
def test_the_numbers_on_a_figures_axis_do_not_overlap(study):
    with our_style():
        for figure in claims_plot(judged(study)), scores_plot(judged(study)):
            figure.draw_without_rendering()
            for panel in figure.axes:
                boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
                assert len(boxes) > 1 and all(left.x1 < right.x0 for left, right in pairwise(boxes))
