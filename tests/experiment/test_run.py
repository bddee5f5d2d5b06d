"""`repro run` from end to end, on a few synthetic images."""

import json
import shutil
from threading import Semaphore

import numpy as np
import pytest
from filelock import FileLock

from repro.backend import Backend
from repro.data.scenes import scenes_folder
from repro.experiment import preflight
from repro.experiment.jobs import load_features
from repro.experiment.plan import load_plan, open_experiment, recorded_experiment
from repro.framework import CPU
from repro.models.cycle_attn import Texts
from repro.papers import load_recipe, new_task
from repro.papers.artificial_tokens.task import MultilingualTask
from repro.papers.cycle_attn.task import AttentionTask
from repro.papers.model_file import load_model
from repro.store import provenance
from repro.store.folder import JobFolder, RunFolder
from repro.store.source import Source
from repro.training import checkpoint
from tests.support import TINY_CYCLE, TINY_TOKENS, load, outcome, run_cli, save, sets

pytestmark = pytest.mark.usefixtures("without_figures")


def history(run, row, kind="rows"):
    return [epoch.as_json() for epoch in JobFolder(run / kind / row / "seed-0").history()]


def test_the_run_folder(tokens_run, cycle_run):
    for run, cells in (tokens_run, 20), (cycle_run, 18):
        table = load(run / "table1.json")
        assert (table["format"], table["comparable"], len(table["cells"])) == (2, False, cells)
        assert table == run_cli("compare", run, "--format", "json").json()
        assert load(run / "run.json")["status"] == "finished"
        assert load_recipe(str(run / "recipe.toml")).name == run.name
    assert {cell["metric"] for cell in table["cells"] if cell["verdict"] == "missing"} == {"meteor"}
    assert table["cells"][0]["reported"] == 0.3782
    assert sorted(path.name for path in (cycle_run / "models").iterdir()) == ["english", "english+"]
    assert load(tokens_run / "rows/en+jp/seed-1/test.jp.json")[0].keys() == {"image_id", "caption"}


def network(run, folder):
    return load_model(run / folder / "seed-0/model.npz", Backend(CPU)).captioner.network


def test_rows_carry_their_english_model_unchanged(cycle_run):
    for row, english in ("trans", "english"), ("cycle-attn", "english"), ("cycle-attn+", "english+"):
        carried, own = (
            network(cycle_run, f"rows/{row}").english,
            network(cycle_run, f"models/{english}").decoder,
        )
        assert np.array_equal(carried.W_state.array, own.W_state.array)
    last = history(cycle_run, "cycle-attn")[-1]
    assert last["losses"].keys() == {"words", "cycle"}
    assert last["validation"]["english_cider"] == max(
        e["validation"]["cider"] for e in history(cycle_run, "english", "models")
    )


def test_the_cycle_distance_is_measured_for_rows_with_both_attentions(cycle_run):
    distances = {
        entry["row"]: entry["cycle_distance"] for entry in load(cycle_run / "table1.json")["diagnostics"]
    }
    assert [row for row, distance in distances.items() if distance is None] == ["trans", "soft-attn"]
    model = load_model(cycle_run / "rows/cycle-attn/seed-0/model.npz", Backend(CPU)).captioner
    plan = load_plan(recorded_experiment(RunFolder(cycle_run), cycle_run))
    german, english = (plan.corpus.datasets[key].splits["test"] for key in ("de", "en"))
    readers = ("words", german), ("encoder", english), ("english", english)
    texts = Texts(*([model.encode(key, text[name][0]) for name in german] for key, text in readers))
    grid = load_features(plan, Backend(CPU))[list(german)]
    loss = model.network(grid, texts, np.random.default_rng(0))["cycle"]
    assert distances["cycle-attn"] == pytest.approx(float(loss.array), rel=1e-4)


def test_the_controls_of_the_cycle_distance(cycle_run, monkeypatch):
    """Image i's English attends to region i alone, and so does its German, by way of two English words."""

    def attentions(self, images):
        word_regions = np.repeat(np.eye(16)[: len(images), None], 2, axis=1)
        over_words = np.full((len(images), 4, 2), 0.5)
        over_words[:, 3] = 0  # padding
        return [over_words @ word_regions, over_words, word_regions]

    monkeypatch.setattr(AttentionTask, "_attentions", attentions)
    plan = load_plan(recorded_experiment(RunFolder(cycle_run), cycle_run))
    task = new_task(plan.jobs[-1], plan.corpus.datasets, load_features(plan, Backend(CPU)))
    expected = {
        "cycle": 0,
        "cycle_uniform": np.sqrt(3 * 15 / 16),
        "cycle_other_image": np.sqrt(3 * 2),
        "entropy_regions": 0,
        "entropy_words": np.log(2),
        "entropy_english": 0,
    }
    assert task.test_losses() == pytest.approx(expected, abs=1e-6)


def test_the_figure_shows_the_word_that_both_models_locate_best(cycle_run):
    plan = load_plan(recorded_experiment(RunFolder(cycle_run), cycle_run))
    features = load_features(plan, Backend(CPU))
    models = {
        row: load_model(cycle_run / f"rows/{row}/seed-0/model.npz", Backend(CPU)).captioner
        for row in ("dual-attn+", "cycle-attn+")
    }
    examples = load(cycle_run / "figures.json")["attention"]
    assert len(examples) == 3
    for example in examples:
        inputs = features[[example["image"]]], "de", [example["words"]], plan.recipe.decode
        maps = np.array([model.attention_maps(*inputs).regions[0, :-1] for model in models.values()])
        entropies = -(maps * np.log(maps)).sum(axis=(0, 2))
        known = [
            i
            for i, word in enumerate(example["words"])
            if word in models["dual-attn+"].vocabularies["words"].words
        ]
        assert example["maps"].keys() == models.keys() and example["word"] > 0
        assert entropies[example["word"]] == pytest.approx(min(entropies[i] for i in known if i), abs=1e-5)


def test_a_row_starts_anew_when_its_english_model_changes(cycle_run, tmp_path, monkeypatch):
    scores = iter(range(100))
    monkeypatch.setattr(
        AttentionTask, "validate", lambda self: {"cider": next(scores)}
    )  # the last epoch is the best
    arguments = "run", *TINY_CYCLE, "--rows", "dual-attn", "--out"
    run_cli(*arguments, tmp_path / "a", *sets("train.epochs=1"))
    assert "english has changed" in run_cli(*arguments, tmp_path / "a").err
    run_cli(*arguments, tmp_path / "b")
    assert outcome(tmp_path / "a" / cycle_run.name) == outcome(tmp_path / "b" / cycle_run.name)
    assert len(list((tmp_path / "a").rglob("replaced-*/model.npz"))) == 1


def test_epochs_on_an_english_model_that_trains_on_are_not_counted_as_done(cycle_run):
    def kept(epochs):
        recipe = load_recipe(str(cycle_run / "recipe.toml"), [f"train.epochs={epochs}"])
        experiment = open_experiment(recipe, cycle_run, RunFolder(cycle_run))
        jobs = [job for job in experiment.jobs if job.name in ("english", "soft-attn", "dual-attn")]
        return [len(experiment.kept_epochs(job)) for job in jobs]

    assert (kept(2), kept(3)) == ([2, 2, 2], [2, 2, 0])


def test_side_by_side_equals_in_turn(cycle_run, tmp_path):
    result = run_cli("run", *TINY_CYCLE, "--jobs", "2", "--out", tmp_path)
    assert result.code == 0
    assert result.err.count("cycle-attn+, seed 0, epoch") == 2 and result.err.count(", seed 0, epoch") == 16
    assert outcome(tmp_path / cycle_run.name) == outcome(cycle_run)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_damaged_checkpoint_stops_only_the_jobs_that_need_it(jobs, tmp_path):
    damaged = tmp_path / "cycle-attn-demo/models/english/seed-0/checkpoint.npz"
    arguments = "run", *TINY_CYCLE, "--out", tmp_path, "--rows"
    run_cli(*arguments, "trans", *sets("train.epochs=1"))
    damaged.write_bytes(b"junk")
    result = run_cli(*arguments, "soft-attn", "--jobs", jobs)
    assert result.code == 1 and "it needs english" in result.err
    assert ("workers/english.0.txt" in result.err) == (jobs > 1)
    run = tmp_path / "cycle-attn-demo"
    assert all("checkpoint.npz" in text for text in (result.err, (run / "log.txt").read_text()))
    assert str(tmp_path) not in (run / "extension-2/run.json").read_text()
    assert len(history(run / "extension-2", "soft-attn")) == 2
    assert len(history(run, "trans")) == 1 and run_cli("verify", run).code == 0


def test_other_settings_and_inputs_are_refused_by_name(tmp_path):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    arguments = "run", *TINY_TOKENS, *sets("data.scenes=0"), "--rows", "en", "--out", tmp_path, "--data"
    assert run_cli(*arguments, data).code == 0
    before = (tmp_path / "artificial-tokens-demo/run.json").read_bytes()
    run_cli(*arguments, data, *sets("decode.beam=2", "train.epochs=1")).refuses(
        "decode.beam = 5, and the run has 2", "trained for 2 epochs"
    )
    data = data.rename(tmp_path / "moved")
    original = (data / "scenes_en.json").read_text()
    (data / "scenes_en.json").write_text(original.replace("lies", "rests", 1))
    shutil.copy(data / "scenes/0002.png", data / "scenes/0001.png")
    run_cli(*arguments, data).refuses("captions en has", "0001.png:")
    assert (tmp_path / "artificial-tokens-demo/run.json").read_bytes() == before


def test_another_version_warns_and_is_recorded(tokens_run, tmp_path, monkeypatch):
    run = shutil.copytree(tokens_run, tmp_path / tokens_run.name)  # which also shows that a run can move
    monkeypatch.setattr(provenance, "_source", lambda: Source("newer", None, []))
    assert "another version of the code" in run_cli("run", *TINY_TOKENS, "--out", tmp_path).err
    assert [attempt["code"] == "newer" for attempt in load(run / "run.json")["attempts"]] == [False, True]


def test_two_runs_cannot_share_a_folder_and_other_folders_are_left_alone(tmp_path):
    folder = tmp_path / "artificial-tokens-demo"
    folder.mkdir()
    with FileLock(folder / ".lock"):
        run_cli("run", *TINY_TOKENS, "--out", tmp_path).refuses("another process")
    (folder / "recipe.toml").write_text("mine")
    run_cli("run", *TINY_TOKENS, "--out", tmp_path).refuses("is not a run")
    assert (folder / "recipe.toml").read_text() == "mine"


def test_a_loss_that_is_not_finite_stops_only_its_row(tmp_path, monkeypatch):
    batches, validate, validated = MultilingualTask.batches, MultilingualTask.validate, []

    def poisoned(self, epoch, random):
        if list(self.datasets) == ["en"] and self in validated:
            self.network.W_state.array[0] = np.nan
        return batches(self, epoch, random)

    monkeypatch.setattr(MultilingualTask, "batches", poisoned)
    monkeypatch.setattr(MultilingualTask, "validate", lambda self: validated.append(self) or validate(self))
    result = run_cli("run", *TINY_TOKENS, "--out", tmp_path)
    assert result.code == 1 and "en, seed 0 failed: the loss is not finite, so it has diverged" in result.out
    cells = load(tmp_path / "artificial-tokens-demo/table1.json")["cells"]
    assert {cell["row"] for cell in cells if cell["verdict"] == "missing"} == {"en"}
    assert np.isfinite(
        np.load(tmp_path / "artificial-tokens-demo/rows/en/seed-0/checkpoint.npz")["values"]
    ).all()


def test_a_checkpoint_is_written_while_training_goes_on_and_holds_its_own_epoch(tmp_path, monkeypatch):
    write, validate, validations, written = (
        checkpoint.write_arrays,
        MultilingualTask.validate,
        Semaphore(0),
        [],
    )

    def late(path, arrays, header):
        before = arrays["values"].copy()
        if not written:
            assert validations.acquire(timeout=60) and validations.acquire(timeout=60)  # the second epoch's
        written.append((len(header.history), np.array_equal(before, arrays["values"])))
        write(path, arrays, header)

    monkeypatch.setattr(checkpoint, "write_arrays", late)
    monkeypatch.setattr(MultilingualTask, "validate", lambda self: validations.release() or validate(self))
    assert run_cli("run", *TINY_TOKENS, "--rows", "en", "--out", tmp_path).code == 0
    assert written == [(1, True), (2, True)]


def test_early_stopping_keeps_the_earliest_best_epoch(tmp_path, monkeypatch):
    scores = iter([1, 3, 3, 2, 9])
    monkeypatch.setattr(MultilingualTask, "validate", lambda self: {"cider": next(scores)})
    run_cli(
        "run",
        *TINY_TOKENS,
        "--rows",
        "en",
        *sets("train.epochs=9", "train.patience=2"),
        "--out",
        tmp_path / "a",
    )
    scores = iter([1, 3])
    run_cli("run", *TINY_TOKENS, "--rows", "en", "--out", tmp_path / "b")
    stopped, short = (
        load(tmp_path / out / "artificial-tokens-demo/rows/en/seed-0/summary.json") for out in "ab"
    )
    assert (stopped["epochs_run"], stopped["selected_epoch"]) == (4, 2)
    assert stopped["parameters_digest"] == short["parameters_digest"]


def test_the_released_codes_schedule_beside_the_papers(tmp_path):
    def updates(schedule):
        changes = sets(f"multilingual.epochs={schedule}", "train.epochs=3")
        run_cli("run", *TINY_TOKENS, *changes, "--rows", "en,en+jp", "--out", tmp_path / schedule)
        return [
            [e["updates"] for e in history(tmp_path / schedule / "artificial-tokens-demo", row)]
            for row in ("en", "en+jp")
        ]

    # 60 images have 300 English captions: 10 batches of 32, or 19 half batches.
    assert updates("whole") == [[10, 10, 10], [19, 19, 19]]
    assert updates("single-update") == [[10, 10, 10], [19, 1, 1]]
    runs = [tmp_path / schedule / "artificial-tokens-demo" for schedule in ("whole", "single-update")]
    found = run_cli("compare", *runs, "--format", "json").json()
    assert found["settings_that_differ"] == [
        {"key": "multilingual.epochs", "ours": "whole", "other": "single-update"}
    ]
    assert {cell["difference"] for cell in found["cells"] if cell["row"] == "en"} == {0}


@pytest.mark.parametrize(("mode", "cider_at_start"), [("joint", 0.0), ("literal", 20.0)])
def test_the_english_decoder_can_learn_on_and_a_collapse_warns(mode, cider_at_start, tmp_path, monkeypatch):
    monkeypatch.setattr(AttentionTask, "english_at_start", cider_at_start)
    result = run_cli(
        "run", *TINY_CYCLE, *sets(f"cycle.english={mode}"), "--rows", "cycle-attn", "--out", tmp_path
    )
    assert ("has collapsed" in result.err) == (cider_at_start > 0)
    run = tmp_path / "cycle-attn-demo"
    before, after = network(run, "models/english").decoder, network(run, "rows/cycle-attn").english
    assert not np.array_equal(before.W_state.array, after.W_state.array)
    # The cycle loss does not reach the output layer.
    assert np.array_equal(before.output.W.array, after.output.W.array) == (mode == "literal")
    assert ("english" in history(run, "cycle-attn")[0]["losses"]) == (mode == "joint")


@pytest.mark.parametrize(
    ("row", "change"),
    [
        ("trans", "trans.trained_on=generated-english"),
        ("soft-attn", "model.start_values=chainer"),
        ("cycle-attn", "cycle.squared=true"),
        ("cycle-attn", "cycle.weight=0.5"),
    ],
)
def test_each_open_choice_changes_the_training(cycle_run, row, change, tmp_path):
    assert run_cli("run", *TINY_CYCLE, *sets(change), "--rows", row, "--out", tmp_path).code == 0
    assert history(tmp_path / cycle_run.name, row)[0]["losses"] != history(cycle_run, row)[0]["losses"]


def test_three_languages(tmp_path):
    changes = sets('data.languages=["en", "jp", "de"]', "data.captions.de=scenes_de.json", "train.epochs=1")
    assert run_cli("run", *TINY_TOKENS, *changes, "--rows", "en+jp+de,en+de", "--out", tmp_path).code == 0
    cells = load(tmp_path / "artificial-tokens-demo/table1.json")["cells"]
    assert len([cell for cell in cells if cell["ours"] is not None and cell["reported"] is None]) == 25


def test_stored_features_in_place_of_images(tmp_path):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    (data / "stored").mkdir()
    for number, image in enumerate(sorted((data / "scenes").iterdir())):
        np.savez(data / "stored" / image.stem, np.random.default_rng(number).random(256))
    shutil.rmtree(data / "scenes")
    changes = sets("data.scenes=0", "vision.features=stored")
    assert run_cli("run", *TINY_TOKENS, *changes, "--rows", "en", "--data", data, "--out", tmp_path).code == 0
    row = tmp_path / "artificial-tokens-demo/rows/en/seed-0"
    first = load(row / "test.en.json")[0]
    (found,) = run_cli(
        "caption", row / "model.npz", data / f"stored/{first['image_id']:04}.npz", "--json"
    ).json()
    assert found["caption"] == first["caption"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (sets("model.units=100000000000000000000"), "less than or equal to 16384"),
        (sets("train.batch_size=10000000"), "less than or equal to 1000000"),
        (sets("train.epoch=3"), "did you mean train.epochs"),
        (sets("vision.weights=nobody/nothing"), "not available from Hugging Face"),
        (sets("vision.weights=lost.safetensors"), "there is no file lost.safetensors"),
        (sets("data.captions.jp=lost.json"), "lost.json"),
        (sets("data.captions.jp=scenes/0001.png"), "0001.png, line 1: undecodable"),
        (sets("data.image_folder=lost"), "lacks 80 of 80 images"),
        (sets("split.test=100"), "none to train on"),
        (["--rows", "fr"], "Its rows are en, jp, en+jp"),
        (["--device", "tpu"], "unknown device"),
        (["--ops", "fast"], "invalid choice"),
        (["--slurm", "time=soon"], "give minutes"),
        (["--seeds", "0"], "whole number"),
        (["--seeds", "2-1"], "no range"),
    ],
)
def test_bad_input_is_named_before_any_training(arguments, phrase, tmp_path):
    run_cli("run", *TINY_TOKENS, *arguments, "--out", tmp_path).refuses(phrase)
    assert list(tmp_path.iterdir()) == []


def test_the_second_recipes_problems_come_before_the_firsts_training(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_JAVA", "/no/java")
    run_cli("run", "demo", "--device", "cpu", *sets("data.scenes=130"), "--out", tmp_path).refuses("/no/java")
    assert list(tmp_path.iterdir()) == []


def test_every_damaged_image_is_named(tmp_path):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    for name in "0003.png", "0070.png":
        (data / "scenes" / name).write_bytes((data / "scenes" / name).read_bytes()[:100])
    result = run_cli("run", *TINY_TOKENS, *sets("data.scenes=0"), "--data", data, "--out", tmp_path)
    result.refuses("0003.png", "0070.png")


def test_doctor(tmp_path, monkeypatch):
    healthy = run_cli("doctor", *TINY_TOKENS, "--out", tmp_path)
    assert healthy.code == 0 and all(
        f"{topic}:" in healthy.out for topic in ("device", "data", "ops", "disk", "memory", "time")
    )
    monkeypatch.setattr(preflight, "free_disk", lambda path: 1000)
    assert run_cli("doctor", *TINY_TOKENS, "--out", tmp_path).code == 1
    run_cli("run", *TINY_TOKENS, "--out", tmp_path).refuses("of 1.0 kB free")


def test_a_newer_format_is_refused(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / tokens_run.name)
    save(run / "run.json", json.loads((run / "run.json").read_text()) | {"format": 99})
    for command in (
        ["compare", run],
        ["verify", run],
        ["archive", run, "-o", tmp_path / "a.zip"],
        ["run", *TINY_TOKENS, "--out", tmp_path],
    ):
        run_cli(*command).refuses("format 99", "Upgrade")
