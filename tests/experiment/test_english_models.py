"""English and English+ have different references, so their own scores cannot be compared."""

import shutil

import pytest

import repro
from repro.data.scenes import scenes_folder
from repro.experiment.plan import RecordedImages, recorded_experiment
from repro.report.plots import curves_plot
from repro.report.wording import comparison_table
from repro.store.folder import RunFolder
from repro.store.results import Results
from tests.support import TINY_CYCLE, TINY_TOKENS, load, outcome, resealed, run_cli, save, sets


def test_both_are_shown_on_the_references_of_english(cycle_run):
    run = RunFolder(cycle_run)
    corpus = recorded_experiment(run, scenes_folder(80)).read_corpus(RecordedImages(run.image_digests()))
    english = corpus.datasets["en"]
    references = dict(zip(english.image_ids("test"), english.references("test"), strict=True))
    table = load(cycle_run / "table1.json")
    shown = {
        cell["row"]: cell["ours"] for cell in table["models_on_same_references"] if cell["metric"] == "cider"
    }
    own = {cell["row"]: cell["ours"] for cell in table["models"] if cell["metric"] == "cider"}
    printed = run_cli("compare", cycle_run).out
    for name in "english", "english+":
        captions = cycle_run / f"models/{name}/seed-0/test.en.json"
        expected = repro.score(references, captions, protocol="plain", metrics=["cider"], as_is=True)
        assert (
            shown[name] == pytest.approx(expected.scores["cider"]) and f"{100 * shown[name]:.2f}" in printed
        )
    assert shown["english"] == own["english"] and shown["english+"] != own["english+"]
    assert "Both models are scored on the references of English." in printed


def test_a_run_without_those_scores_says_so_until_it_is_run_again(cycle_run, tmp_path):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    path = run / "models/english+/seed-0/statistics.en.json"
    statistics = load(path)
    del statistics["diagnostics"]["same-references"]
    resealed(save(path, statistics).parent)
    assert "so they cannot be compared" in run_cli("compare", run).out
    assert run_cli("run", *TINY_CYCLE, "--out", tmp_path).code == 0
    assert outcome(run) == outcome(cycle_run)


def validation_panels(run):
    results = Results(RunFolder(run))
    panels = [
        panel
        for panel in curves_plot(results, comparison_table(results)).axes
        if "Validation" in panel.get_title()
    ]
    return [{label.split()[0] for label in panel.get_legend_handles_labels()[1]} for panel in panels]


def test_curves_on_different_references_have_panels_of_their_own(cycle_run, tokens_run, tmp_path):
    english, plus, german = validation_panels(cycle_run)
    assert (english, plus, len(german)) == ({"English"}, {"English+"}, 6)
    assert validation_panels(tokens_run) == [{"En", "En+Jp"}, {"Jp", "En+Jp"}]
    whole = sets('multilingual.whole_files=["en"]', "train.epochs=1")
    assert run_cli("run", *TINY_TOKENS, *whole, "--rows", "en,en+jp", "--out", tmp_path).code == 0
    assert validation_panels(tmp_path / tokens_run.name) == [{"En"}, {"En+Jp"}, {"En+Jp"}]
