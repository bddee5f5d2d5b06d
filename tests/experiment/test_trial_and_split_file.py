"""Two ways to choose a run's images: `--trial`, and `split.file`."""

import shutil

import pytest

from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.experiment.plan import open_experiment
from repro.papers import load_recipe
from repro.papers.cycle_attn.task import AttentionTask
from repro.vision.feature_cache import FeatureTable
from tests.support import TINY_CYCLE, TINY_TOKENS, load, outcome, run_cli, save, sets

pytestmark = pytest.mark.usefixtures("without_figures")
LISTS = {"train": [9, 8, 7, 6, 5], "val": [20, 21], "test": [3, 1]}


def test_a_trial_goes_down_to_a_verified_archive_and_the_estimate(tmp_path):
    trial, run = (
        ("run", *TINY_CYCLE, "--trial", "--seeds", "3", "--out", tmp_path),
        tmp_path / "cycle-attn-demo-trial",
    )
    result = run_cli(*trial)
    assert result.code == 0 and "captions: scored afresh, and equal" in result.out, result
    assert "mean nothing" in result.out.splitlines()[0] and "Table 1" not in result.out
    assert "with 3 seed(s)" in result.out and "time: about" in result.out.splitlines()[-1]
    table = load(run / "table1.json")
    assert (
        "all 8 jobs have finished" in result.out
        and table["seeds"] == [0]
        and "this is a trial" in table["reasons"][0]
    )
    assert len(load(run / "images.json")) == 48 and list(tmp_path.iterdir()) == [run]
    assert run_cli("verify", run / "archive.zip").code == 0
    assert "epoch 1" in run_cli(*trial, "--rows", "soft-attn", *sets("model.units=8")).err  # it begins anew


def test_a_new_trial_is_checked_first_and_deletes_only_what_repro_wrote(tmp_path):
    trial = "run", *TINY_TOKENS, "--trial", "--out", tmp_path
    run = tmp_path / "artificial-tokens-demo-trial"
    assert run_cli(*trial, "--rows", "en,jp").code == 0
    notes = [
        run / name for name in ("claims.tex", "notes.txt", "figures/mine.svg", "rows/jp/seed-0/notes.txt")
    ]
    for path in notes:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    before = outcome(run)
    assert run_cli(*trial, *sets("data.scenes=0"), "--data", tmp_path / "mistyped").code == 2
    assert outcome(run) == before
    assert run_cli(*trial, "--rows", "en").code == 0
    assert [path.read_text() for path in (*run.glob("*.edited-*"), *notes[1:])] == ["mine"] * 4
    assert list(run.glob("rows/jp/seed-0/*")) == notes[-1:]


def test_a_trial_leaves_a_real_run_of_its_name_alone(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "artificial-tokens-demo-trial")
    run_cli("run", *TINY_TOKENS, "--trial", "--out", tmp_path).refuses("is no trial")
    assert outcome(run) == outcome(tokens_run)


def test_a_runs_own_splits_give_its_models_and_an_archive_that_stands_alone(tokens_run, tmp_path):
    listed = shutil.copyfile(tokens_run / "splits.json", tmp_path / "mine.json")
    options = sets(f"split.file={listed}", "split.test=3")
    assert run_cli("run", *TINY_TOKENS, *options, "--rows", "jp", "--out", tmp_path).code == 0
    run, name = tmp_path / tokens_run.name, "rows/jp/seed-0/summary.json"
    assert load(run / name)["parameters_digest"] == load(tokens_run / name)["parameters_digest"]
    assert any("split.file" in reason for reason in load(run / "run.json")["not_comparable"])
    save(listed, LISTS)
    run_cli("run", *TINY_TOKENS, *options, "--out", tmp_path).refuses("other inputs")
    listed.unlink()
    assert run_cli("archive", run, "-o", tmp_path / "a.zip").code == 0
    assert run_cli("verify", tmp_path / "a.zip", "--data", tmp_path).code == 0
    assert run_cli("run", run / "recipe.toml", "--device", "cpu", "--out", tmp_path).code == 0


def splits_of(paper, folder, document):
    save(folder / "split.json", document)
    recipe = f'name = "a"\nextends = "{paper}-demo"\ndata.scenes = 0\nsplit.file = "split.json"'
    (folder / "a.toml").write_text(recipe)
    datasets = (
        open_experiment(load_recipe(str(folder / "a.toml")), scenes_folder(30)).read_corpus(()).datasets
    )
    return [{split: data.image_ids(split) for split in LISTS} for data in datasets.values()]


@pytest.mark.parametrize("paper", ["artificial-tokens", "cycle-attn"])
@pytest.mark.parametrize(
    "document", [LISTS, {"en": LISTS}, {split: [f"{id:04}" for id in ids] for split, ids in LISTS.items()}]
)
def test_a_file_beside_the_recipe_chooses_every_data_sets_images(tmp_path, paper, document):
    first, *others = splits_of(paper, tmp_path, document)
    assert first == LISTS and others in ([LISTS], [LISTS] * 2)


@pytest.mark.parametrize(
    ("document", "phrase"),
    [
        (LISTS | {"test": [3, 9]}, "image 9 is in train, and again in test"),
        (LISTS | {"test": [3, 99]}, "(?s)no en captions.*image 99, in test"),
        ({"train": [], "dev": [], "test": [None]}, '(?s)"dev" is not a split.*no list "val".*None in test'),
        ([1, 2], "no lists"),
        ({"en": LISTS, "de": LISTS | {"val": [3, 1], "test": [20, 21]}}, 'no lists for "en\\+"'),
        ({"en": LISTS, "en+": LISTS, "de": LISTS | {"val": [3, 1], "test": [20, 21]}}, "different splits"),
    ],
)
def test_a_wrong_split_file_is_refused(tmp_path, document, phrase):
    with pytest.raises(InputError, match=phrase):
        splits_of("cycle-attn", tmp_path, document)


@pytest.mark.parametrize(("paper", "says_so"), [("cycle-attn", True), ("artificial-tokens", False)])
def test_ids_of_multi30ks_later_test_sets_are_not_blamed(tmp_path, paper, says_so):
    with pytest.raises(InputError, match="image 4567890123, in test") as caught:
        splits_of(paper, tmp_path, LISTS | {"test": [3, 4567890123]})
    assert ("train, val or test_2016, which are the only sets" in str(caught.value)) == says_so


def test_a_job_that_runs_out_of_gpu_memory_goes_on_with_streamed_features(cycle_run, tmp_path, monkeypatch):
    validate, calls = AttentionTask.validate, []

    def short_of_memory(self):
        calls.append(self)
        if len(calls) == 2:
            raise MemoryError
        return validate(self)

    monkeypatch.setattr(AttentionTask, "validate", short_of_memory)
    monkeypatch.setattr(FeatureTable, "leave_the_device", lambda self: True)
    assert (
        "resuming after epoch 1" in run_cli("run", *TINY_CYCLE, "--rows", "soft-attn", "--out", tmp_path).err
    )
    model = "rows/soft-attn/seed-0/model.npz"
    assert (tmp_path / cycle_run.name / model).read_bytes() == (cycle_run / model).read_bytes()
