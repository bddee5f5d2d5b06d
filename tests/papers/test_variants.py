"""A variant is one more row. It joins a finished run, and changes nothing that is there."""

import shutil

import pytest

from repro.data.scenes import scenes_folder
from repro.models.cycle_attn import CycleAttn
from tests.support import TINY_CYCLE, TINY_TOKENS, contents, load, outcome, run_cli, sets

pytestmark = pytest.mark.usefixtures("without_figures")


def variant(name, base, *changes):
    return sets(f"variants.{name}.of={base}", *(f"variants.{name}.{change}" for change in changes))


def summary(run, row, seed=0):
    return load(run / f"rows/{row}/seed-{seed}/summary.json")


def test_variants_join_a_finished_run(cycle_run, tmp_path):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    before = contents(run / "rows") | contents(run / "models")
    options = [
        *variant("weight-0", "cycle-attn", "cycle.weight=0"),
        *variant("beam-1", "cycle-attn", "decode.beam=1"),
        *variant("same", "dual-attn+"),
    ]
    result = run_cli("run", *TINY_CYCLE, *options, "--out", tmp_path)
    assert result.code == 0 and result.err.count(", epoch 1:") == 1
    assert before.items() <= contents(run).items()
    assert [path.parts[-3] for path in contents(run).keys() - before if path.name == "model.npz"] == [
        "weight-0"
    ]
    assert summary(run, "weight-0")["parameters_digest"] == summary(run, "dual-attn")["parameters_digest"]
    assert "|beam:1|" in load(run / "rows/beam-1/seed-0/statistics.de.json")["signature"]

    old, new = load(cycle_run / "table1.json"), load(run / "table1.json")
    assert (new["claims"], new["reasons"]) == (old["claims"], old["reasons"])
    assert all(cell in new["cells"] for cell in old["cells"])
    assert {each["row"]: each["difference"] for each in new["variants"]}["same"] == 0
    assert "decodes only" in run_cli("status", run).out

    assert run_cli("run", *TINY_CYCLE, "--out", tmp_path).out == result.out  # the run keeps its variants
    assert run_cli("archive", run, "-o", tmp_path / "a.zip", "--with-models").code == 0
    assert run_cli("verify", tmp_path / "a.zip", "--data", tmp_path).code == 0
    other = variant("beam-1", "cycle-attn", "decode.beam=2")
    run_cli("run", *TINY_CYCLE, *other, "--out", tmp_path).refuses("rows/beam-1/seed-0", "decode.beam = 1")


def test_variants_in_workers_and_over_more_epochs(tmp_path):
    options = [
        *TINY_TOKENS,
        *variant("greedy", "en", "decode.beam=1"),
        *variant("short", "en", "train.epochs=1", "model.units=8"),
        *("--rows", "en"),
    ]
    assert run_cli("run", *options, *sets("train.epochs=1"), "--out", tmp_path / "a").code == 0
    assert run_cli("run", *options, "--out", tmp_path / "a").code == 0
    assert run_cli("run", *options, "--jobs", "2", "--out", tmp_path / "b").code == 0
    extended, whole = (tmp_path / out / "artificial-tokens-demo" for out in "ab")
    assert [summary(whole, row)["epochs_run"] for row in ("en", "greedy", "short")] == [2, 2, 1]
    differing = {name for name, digest in outcome(whole).items() if outcome(extended)[name] != digest}
    assert differing <= {"rows/short/seed-0/model.npz"}  # whose header has the run's train.epochs


class HalfCycle(CycleAttn):
    @property
    def loss_weights(self):
        return {"cycle": 0.5 * self.weight}


class WithObjective(CycleAttn):
    def objective(self, losses):
        return losses["words"]


class WithTrainable(CycleAttn):
    def trainable(self):
        return self.decoder


def test_a_network_of_ones_own_and_other_sizes_share_the_english_model(cycle_run, tmp_path, monkeypatch):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    options = [
        *variant("mine", "cycle-attn", "network=tests.papers.test_variants:HalfCycle", "cycle.weight=2"),
        *variant("narrow", "dual-attn", "model.units=8", "model.attention=4"),
    ]
    assert run_cli("run", *TINY_CYCLE, *options, "--out", tmp_path).code == 0
    assert summary(run, "mine")["parameters_digest"] == summary(run, "cycle-attn")["parameters_digest"]
    assert load(run / "table1.json")["reasons"] == load(cycle_run / "table1.json")["reasons"]

    image = next(iter(load(run / "images.json")))
    path = run.parent / image
    shutil.copyfile(scenes_folder(80) / "scenes" / image, path)
    english = [
        run_cli(
            "caption", run / job / "seed-0/model.npz", path, "--lang", "en", "--ops", "stock", "--json"
        ).json()
        for job in ("models/english", "rows/narrow", "rows/mine")
    ]
    assert english[0] == english[1] == english[2]
    monkeypatch.setattr(HalfCycle, "loss_weights", CycleAttn.loss_weights)
    run_cli("run", *TINY_CYCLE, "--out", tmp_path).refuses("rows/mine/seed-0", "another network")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (variant("Big", "trans"), "variants.Big: a name"),
        (variant("english", "trans"), "variants.english: that name is kept"),
        (variant("a", "nothing"), 'variants.a.of = "nothing" is no row'),
        (variant("a", "english"), 'variants.a.of = "english" is no row'),
        (variant("a", "trans") + variant("b", "a"), 'variants.b.of = "a" is no row'),
        (sets("variants.a.decode.beam=1"), "variants.a.of is missing"),
        (variant("a", "trans", "text.min_count=3"), "cannot set text.min_count"),
        (variant("a", "trans", "cycle.weight=3"), "trans does not read cycle.weight"),
        (variant("a", "trans", "decode.bean=3"), "did you mean decode.beam"),
        (variant("a", "trans", "decode.beam=0"), "decode.beam = 0"),
        (variant("a", "trans", "network=mine.py"), "names no class"),
        (variant("a", "trans", "network=nowhere:Mine"), "PYTHONPATH"),
        (variant("a", "trans", "network=tests.papers.test_variants:HalfCycle"), "subclass of Trans"),
        (variant("a", "cycle-attn", "network=tests.papers.test_variants:WithObjective"), "defines objective"),
        (variant("a", "cycle-attn", "network=tests.papers.test_variants:WithTrainable"), "defines trainable"),
    ],
)
def test_a_bad_variant_is_refused_by_name(options, phrase, tmp_path):
    run_cli("run", *TINY_CYCLE, *options, "--out", tmp_path).refuses(phrase, "variants.")
    assert list(tmp_path.iterdir()) == []
