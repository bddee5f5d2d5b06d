"""Each stage is keyed on what it reads: what is harmless is accepted, and what is not is refused."""

import shutil

import pytest

from repro.experiment.fingerprint import fingerprints
from repro.framework import F
from repro.models import cycle_attn
from repro.models.decoder import Decoder, State
from repro.papers import PAPERS, all_jobs, load_recipe
from repro.store.records import shipped_network
from repro.vision import extraction
from tests.support import TINY_CYCLE, TINY_TOKENS, cache_folders, contents, load, outcome, run_cli, sets

pytestmark = pytest.mark.usefixtures("without_figures")
EN = [*TINY_TOKENS, "--rows", "en"]


def copy_of(run, tmp_path):
    return shutil.copytree(run, tmp_path / run.name)


def cells(run, metric):
    return {c["row"]: c["ours"] for c in load(run / "table1.json")["cells"] if c["metric"] == metric}


def test_a_metric_is_added_to_a_finished_run_without_training(cycle_run, tmp_path):
    run = copy_of(cycle_run, tmp_path)
    before = contents(run / "rows")
    result = run_cli(
        "run", *TINY_CYCLE, *sets('score.metrics=["cider", "bleu4", "bleu1"]'), "--out", tmp_path
    )
    assert result.code == 0 and ", epoch" not in result.err
    changed = {path.name for path, digest in contents(run / "rows").items() if before[path] != digest}
    assert changed == {"statistics.de.json", "job.json"}
    assert None not in cells(run, "bleu1").values() and cells(run, "cider") == cells(cycle_run, "cider")
    assert run_cli("verify", run, "--data", tmp_path).code == 0


def test_an_english_model_serves_another_cycle_weight_and_at_0_cycle_attn_is_dual_attn(cycle_run, tmp_path):
    run = tmp_path / cycle_run.name
    for job in "models/english", "rows/dual-attn":
        shutil.copytree(cycle_run / job, run / job)
    result = run_cli("run", *TINY_CYCLE, *sets("cycle.weight=0"), "--rows", "cycle-attn", "--out", tmp_path)
    assert result.code == 0 and result.err.count(": finished, with epoch") == 1
    dual, cycle = (load(run / f"rows/{row}/seed-0/summary.json") for row in ("dual-attn", "cycle-attn"))
    assert dual["parameters_digest"] == cycle["parameters_digest"]
    assert cells(run, "cider")["cycle-attn"] == cells(run, "cider")["dual-attn"]
    assert run_cli("verify", run).code == 0
    run_cli("run", *TINY_CYCLE, "--out", tmp_path).refuses("rows/cycle-attn/seed-0", "cycle.weight = 0")


def test_a_setting_binds_only_the_jobs_that_read_it(tmp_path):
    assert run_cli("run", *EN, "--out", tmp_path).code == 0
    unread = sets("multilingual.epochs=single-update", "text.tokenizers.jp=whitespace")
    assert ", epoch" not in (result := run_cli("run", *EN, *unread, "--out", tmp_path)).err
    assert result.code == 0
    refused = run_cli("run", *EN, *sets("text.tokenizer=no-punctuation", "split.test=9"), "--out", tmp_path)
    refused.refuses("other inputs", "split.test = 12")


def gru(self, x, state, contexts=()):
    """A GRU on the LSTM's own parameters, so that no shape gives it away."""
    from_input = F.split_axis(F.linear(x, self.W_input, self.b_input), 4, axis=1)
    from_state = F.split_axis(F.linear(F.concat([*contexts, state.h]), self.W_state, self.b_state), 4, axis=1)
    reset, update = (F.sigmoid(from_input[i] + from_state[i]) for i in (0, 1))
    h = (1 - update) * F.tanh(from_input[2] + reset * from_state[2]) + update * state.h
    return State(h, state.c)


def test_an_edited_network_joins_no_run_of_the_shipped_one_and_is_not_comparable(tmp_path, monkeypatch):
    assert run_cli("run", *EN, "--out", tmp_path / "a").code == 0
    monkeypatch.setattr(Decoder, "lstm", gru)
    run_cli("run", *EN, "--seeds", "2", "--out", tmp_path / "a").refuses("rows/en/seed-0", "another network")
    assert run_cli("run", *EN, "--out", tmp_path / "b").code == 0
    shipped, edited = (load(tmp_path / out / "artificial-tokens-demo/table1.json")["reasons"] for out in "ab")
    assert [reason for reason in edited if reason not in shipped] == [
        "The network of en is not the shipped one: its code has been changed"
    ]


def edited_jobs(paper):
    found = fingerprints(list(all_jobs(load_recipe(paper)).values()))
    return {job: found[job] for job in found if not found[job].matches(shipped_network(paper, job))}


@pytest.mark.parametrize("paper", PAPERS)
def test_the_shipped_fingerprints_are_those_of_the_code(paper):
    assert edited_jobs(paper) == {}, "if the change is meant, update original_configs/sources/networks.toml"


def test_an_edit_changes_the_fingerprints_of_the_jobs_that_run_it(monkeypatch):
    loss = cycle_attn.cycle_loss
    monkeypatch.setattr(cycle_attn, "cycle_loss", lambda direct, *rest: loss(direct.array, *rest))
    assert list(edited_jobs("cycle-attn")) == ["cycle-attn", "cycle-attn+"]  # by a gradient alone


def test_results_do_not_depend_on_who_filled_the_cache(tokens_run, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    assert run_cli("run", *EN, "--ops", "stock", "--out", tmp_path / "stock").code == 0
    assert run_cli("run", *TINY_TOKENS, "--seeds", "2", "--out", tmp_path).code == 0
    assert outcome(tmp_path / tokens_run.name) == outcome(tokens_run)
    runs = tmp_path / "stock" / tokens_run.name, tokens_run
    made_by = [load(run / "rows/en/seed-0/job.json")["attempts"][0]["features"] for run in runs]
    assert [text.partition(" (")[0] for text in made_by] == ["stock on cpu", "fused on cpu"]


@pytest.mark.parametrize("name", ["extract", "load_pixels"])
def test_edited_preprocessing_has_a_cache_of_its_own(name, monkeypatch):
    vision = load_recipe("cycle-attn").vision
    before, original = cache_folders(vision), getattr(extraction, name)
    assert len(before) == 4 and cache_folders(vision) == before
    monkeypatch.setattr(extraction, name, lambda *arguments: original(*arguments) // 2)
    assert cache_folders(vision).isdisjoint(before)
