"""The committed results verify, and the documents' figures are theirs."""

import json
import re
import zipfile
from pathlib import Path
from statistics import fmean

import pytest

import repro
from repro.papers import load_recipe
from repro.recipe import differences
from repro.store.bag import open_run
from tests.support import load, run_cli

ROOT = Path(__file__).parents[1]
STUDIES = ["flickr1800-japanese", "flickr9k-cycle"]
ONE_SEED = ["flickr7k-tokens"]
CYCLE = "flickr9k-cycle/archive.zip"
OTHER_WEIGHTS = "flickr9k-tokens-a1/archive.zip"
ARCHIVES = [*(f"{name}/archive.zip" for name in STUDIES + ONE_SEED), OTHER_WEIGHTS]


def table(*archives):
    return run_cli(
        "compare", *(ROOT / "results" / archive for archive in archives), "--format", "json"
    ).json()


def printed(format):
    return "".join(run_cli("compare", ROOT / "results" / each, "--format", format).out for each in ARCHIVES)


@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("results/*/*.zip")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_each_archive_verifies(archive):
    result = run_cli("verify", archive)
    assert result.code == 0, result.err
    with open_run(archive) as opened:
        stored = load(opened.run.path / "table1.json")
    assert ("retired" in result.out) == (stored["rule"]["version"] == 1)


def test_one_seed_supports_no_claim_whatever_the_archive_stored():
    with open_run(ROOT / "results/flickr7k-tokens/archive.zip") as opened:
        stored = load(opened.run.path / "table1.json")
    today = table("flickr7k-tokens/archive.zip")
    assert "supported" in {claim["verdict"] for claim in stored["claims"]}
    assert {claim["verdict"] for claim in today["claims"]} == {"inconclusive", "counted"}
    assert [cell["ours"] for cell in today["cells"]] == pytest.approx(
        [cell["ours"] for cell in stored["cells"]]
    )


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


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_has_three_seeds_a_clean_commit_and_the_files_beside_it(name):
    folder = ROOT / "results" / name
    with zipfile.ZipFile(folder / "archive.zip") as archive:
        run, splits = (json.loads(archive.read(f"{name}/data/{file}.json")) for file in ("run", "splits"))
    shown = run_cli("compare", folder / "archive.zip", "--format", "markdown").out
    assert (folder / "table1.md").read_text(encoding="utf-8") == shown
    assert run["seeds"] == [0, 1, 2] and re.fullmatch("[0-9a-f]{40}", run["commit"])
    assert not run["diff" if run["format"] == 1 else "changed_files"]
    assert splits and all(lists == load(folder / "split.json") for lists in splits.values())


@pytest.mark.parametrize("page", ["README.md", "results/README.md"])
def test_the_tables_that_a_page_shows(page):
    """A page may leave out a table's variants."""

    def rows(text):
        tables = re.findall(r"(\| Model.*?\n)\n", text, re.S)
        lines = [line for table in tables for line in table.splitlines() if not line.startswith("|:")]
        return {tuple(cell.strip() for cell in line.split("|")) for line in lines}

    shown = rows((ROOT / page).read_text(encoding="utf-8"))
    assert len(shown) > 6 and shown <= rows(printed("markdown"))


def test_the_output_that_the_results_page_shows():
    shown = re.findall(r"```text\n(.*?)```", (ROOT / "results/README.md").read_text(encoding="utf-8"), re.S)
    output = printed("text")
    assert len(shown) > 1 and all(block in output for block in shown)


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


def test_the_cycle_study_is_whole_and_only_the_defect_collapses():
    found = table(CYCLE)
    assert found["complete"] and not {"missing", "not judged"} & {each["verdict"] for each in found["claims"]}
    assert [entry["row"] for entry in found["diagnostics"] if entry["problem"]] == ["cycle-literal"]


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
    for claim in table("flickr1800-japanese/archive.zip")["claims"][:2]:
        low, high = claim["share_interval"]
        assert f"{claim['share']:.0%} of the" in readme and f"CI {100 * low:.0f} to {high:.0%}" in readme
    for weights in "tv", "a1":
        assert f" {table(f'departures/weights-{weights}.zip')['cells'][4]['ours']:.3f}" in readme


@pytest.mark.parametrize("archive", ["flickr7k-tokens/archive.zip", "departures/baseline.zip"])
def test_the_two_runs_that_disagree(archive):
    cells = {(c["row"], c["language"], c["metric"]): c["ours"] for c in table(archive)["cells"]}
    wins = sum(
        cells["en+de", language, f"bleu{n}"] > cells[language, language, f"bleu{n}"]
        for language in ("en", "de")
        for n in range(1, 5)
    )
    ciders = " | ".join(f"{cells[row, 'de', 'cider']:.3f}" for row in ("de", "en+de"))
    page = (ROOT / "results/README.md").read_text(encoding="utf-8")
    assert f"| `{archive}` | {ciders} | {wins} of 8 |" in page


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


def test_the_seeds_with_other_weights():
    found = table(OTHER_WEIGHTS)
    assert found["changed_code"] is None and not any(entry["problem"] for entry in found["diagnostics"])
    cell = found["cells"][4]
    assert len(cell["by_seed"]) == 3
    assert f"test CIDEr of {cell['ours']:.3f}." in (ROOT / "results/README.md").read_text(encoding="utf-8")


def test_links_in_the_documents_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
