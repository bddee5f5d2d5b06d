"""What the papers print and state, and how an epoch is selected.

The tables here are copied from the papers, and never from original_configs/.
"""

import json
import shutil

import pytest

from repro.data.scenes import draw_scenes
from repro.papers import load_recipe
from tests.support import WITHOUT_JAVA, load, run_cli, save, sets

# Tsutsui and Crandall 2017, Table 1: BLEU-1 to BLEU-4, and CIDEr.
TOKENS_TABLE = {
    ("en", "en"): [0.632, 0.443, 0.298, 0.119, 0.651],
    ("en+jp", "en"): [0.558, 0.410, 0.275, 0.184, 0.593],
    ("jp", "jp"): [0.698, 0.553, 0.410, 0.303, 0.631],
    ("en+jp", "jp"): [0.693, 0.534, 0.414, 0.310, 0.594],
}
# Wu et al. 2019, Table 1: CIDEr, BLEU-4 and METEOR, times 100.
CYCLE_TABLE = {
    ("trans", "de"): [37.82, 5.28, 10.27],
    ("soft-attn", "de"): [38.59, 5.12, 10.86],
    ("dual-attn", "de"): [40.57, 5.32, 10.51],
    ("cycle-attn", "de"): [41.91, 5.67, 10.59],
    ("dual-attn+", "de"): [42.91, 5.54, 10.79],
    ("cycle-attn+", "de"): [43.78, 5.71, 10.86],
}
STATED = {
    # Section 4.
    "artificial-tokens": {
        "data.languages": ["en", "jp"],
        "data.images": "all",
        "split.validation": 2000,
        "split.test": 2000,
        "text.tokenizers.jp": "tinysegmenter",  # for English the recipe follows the released code (T5)
        "vision.architecture": "resnet50",
        "model.units": 512,
        "train.epochs": 40,
        "train.patience": 0,
        "train.batch_size": 128,
        "train.learning_rate": 0.001,  # Adam's default
        "multilingual.whole_files": [],  # the English captions are of the same images
        "multilingual.epochs": "whole",
        "decode.beam": 5,
        "score.metrics": ["bleu1", "bleu2", "bleu3", "bleu4", "cider"],
    },
    # Sections 3.1 and 3.2, Eq. 12 and Algorithm 1.
    "cycle-attn": {
        "data.format": "multi30k",
        "data.task": 1,
        "data.languages": ["en", "de"],
        "data.images": "all",
        "text.tokenizer": "no-punctuation",
        "text.min_count": 5,
        "vision.architecture": "resnet152",
        "vision.size": 450,
        "model.units": 512,
        "model.dropout": 0.5,
        "cycle.weight": 1.0,
        "cycle.squared": False,
        "train.epochs": 50,
        "train.patience": 20,
        "train.batch_size": 32,
        "train.learning_rate": 4e-4,
        "decode.beam": 3,
        "decode.max_length": 50,
        "decode.cut_off": "discard",
        "score.protocol": "coco",
        "score.metrics": ["cider", "bleu4", "meteor"],
    },
}


@pytest.mark.parametrize(
    ("run", "printed", "metrics", "scale"),
    [
        ("tokens_run", TOKENS_TABLE, ["bleu1", "bleu2", "bleu3", "bleu4", "cider"], 1),
        ("cycle_run", CYCLE_TABLE, ["cider", "bleu4", "meteor"], 100),
    ],
)
def test_the_reported_values_are_the_printed_ones(request, run, printed, metrics, scale):
    cells = load(request.getfixturevalue(run) / "table1.json")["cells"]
    shown = {(cell["row"], cell["language"], cell["metric"]): cell["reported"] * scale for cell in cells}
    expected = {
        (*line, metric): value
        for line, values in printed.items()
        for metric, value in zip(metrics, values, strict=True)
    }
    assert shown == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", STATED)
def test_the_recipe_has_every_setting_that_its_paper_states(name):
    settings = load_recipe(name).model_dump()

    def value(key):
        found = settings
        for part in key.split("."):
            found = found[part]
        return found

    assert {key: value(key) for key in STATED[name]} == STATED[name]


SCENES, EPOCHS = 60, 6
QUICK = sets(
    "data.scenes=0",
    f"train.epochs={EPOCHS}",
    "train.patience=0",
    "train.learning_rate=0.02",
    "model.units=16",
    "text.min_count=2",
)
RECIPES = {
    "tokens": ["artificial-tokens-demo", *sets("split.validation=8", "split.test=8", "train.batch_size=16")],
    "cycle": [
        "cycle-attn-demo",
        *WITHOUT_JAVA,
        "--rows",
        "soft-attn,cycle-attn",
        *sets("train.batch_size=4"),
    ],
}


def train(paper, folder):
    """Run a small recipe on the files in `folder`/data, and return the run's folder."""
    places = "--data", folder / "data", "--out", folder
    result = run_cli("run", *RECIPES[paper], *QUICK, *sets("name=run"), "--device", "cpu", *places)
    assert result.code == 0, result.err
    return folder / "run"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each paper's run on plain files."""
    runs = {}
    for paper in RECIPES:
        folder = tmp_path_factory.mktemp(paper)
        draw_scenes(folder / "data", SCENES)
        runs[paper] = train(paper, folder)
    return runs


def jobs(run):
    return {job.parent.name: job for job in run.glob("*/*/seed-0")}


def validation_scores(job):
    return [json.loads(line)["validation"] for line in (job / "epochs.jsonl").read_text().splitlines()]


def selections(run):
    """For each job, its validation scores after each epoch, and the epoch that it selected."""
    return {
        name: (validation_scores(job), load(job / "summary.json")["selected_epoch"])
        for name, job in jobs(run).items()
    }


def with_other_captions(run, split, folder):
    """Copy the run's data into `folder`. Each image of the split gets a caption that no model writes."""
    data = shutil.copytree(run.parent / "data", folder / "data")
    ids = next(iter(load(run / "splits.json").values()))[split]
    for path in data.glob("scenes_*.json"):
        captions = load(path)
        for annotation in captions["annotations"]:
            if annotation["image_id"] in ids:
                annotation["caption"] = f"zebra number {annotation['id']}"
        save(path, captions)
    for path in data.glob(f"multi30k/data/task*/raw/{split}*"):
        path.write_text("".join(f"zebra number {id}\n" for id in ids))
    return folder


@pytest.mark.parametrize("paper", RECIPES)
def test_selection_reads_the_validation_split_alone(trained, paper, tmp_path, without_figures):
    run = trained[paper]
    before = selections(run)
    assert len(before) == 3
    for scores, selected in before.values():
        ciders = [epoch["cider"] for epoch in scores]
        assert max(ciders) > 0
        assert selected == 1 + ciders.index(max(ciders))

    other_test = train(paper, with_other_captions(run, "test", tmp_path / "test"))
    assert selections(other_test) == before
    assert {
        cell["ours"] for cell in load(other_test / "table1.json")["cells"] if cell["metric"] == "cider"
    } <= {
        0,
        None,
    }

    other_validation = train(paper, with_other_captions(run, "val", tmp_path / "val"))
    for scores, _ in selections(other_validation).values():
        assert {score for epoch in scores for score in epoch.values()} == {0}


def test_the_bilingual_row_selects_on_the_sum_of_both_languages(trained):
    scores, selected = selections(trained["tokens"])["en+jp"]
    assert max(epoch["cider_en"] for epoch in scores) > 0
    assert max(epoch["cider_jp"] for epoch in scores) > 0
    sums = [epoch["cider_en"] + epoch["cider_jp"] for epoch in scores]
    assert [epoch["cider"] for epoch in scores] == pytest.approx(sums)
    assert selected == 1 + sums.index(max(sums))
