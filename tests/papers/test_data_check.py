"""The released code's splits, and the check against the authors' logs, on a corpus with known counts."""

import shutil

import pytest

from repro.data.corpus import split_as_in_2017
from repro.data.scenes import scenes_folder
from repro.experiment.plan import open_experiment
from repro.papers import PAPERS, load_recipe
from repro.papers.artificial_tokens.corpus import LoggedCounts
from tests.support import DEMO_VISION, load, run_cli, save, sets, write_coco_images

pytestmark = pytest.mark.usefixtures("without_figures")
NAMES = {id: f"COCO_train2014_{id:012}.jpg" for id in range(1, 15)}
SHARED = list(range(1, 11))
# Six training images: each has "a dog, a cat." once, and 犬がいます。 twice.
LOGGED = {
    "name": "COCO and YJ Captions 26k",
    "images": 10,
    "image_prefix": "COCO_train2014_",
    "min_count": 7,
    "en": {
        "least_captions": 10,
        "whole_images": 14,
        "captions": 6,
        "tokens": 6,
        "vocabulary": 4,
        "words": {"a": 12, ",": 6},
    },
    "jp": {
        "least_captions": 20,
        "whole_images": 10,
        "captions": 12,
        "tokens": 6,
        "vocabulary": 7,
        "words": {"ます": 12},
    },
}


def coco(ids, captions):
    notes = [{"image_id": id, "caption": text} for id in ids for text in captions]
    return {"images": [{"id": id, "file_name": NAMES[id]} for id in ids], "annotations": notes}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(PAPERS["artificial-tokens"].reported, "data", LoggedCounts(**LOGGED))
    save(tmp_path / "captions_train2014.json", coco(NAMES, ["A dog, a cat."]))
    save(tmp_path / "yjcaptions26k_clean.json", coco(SHARED[::-1], ["犬がいます。"] * 2))
    write_coco_images(tmp_path / "train2014", NAMES.values())

    def start(name, *changes):
        small = sets("split.validation=2", "split.test=2", "train.epochs=1", "model.units=4", *changes)
        result = run_cli("run", name, *DEMO_VISION, *small, "--data", tmp_path, "--out", tmp_path / "out")
        assert result.code == 0, result.err
        return result, tmp_path / "out" / name

    return start


def causes(folder):
    return {
        check["cause"].partition(":")[0]
        for check in load(folder / "table1.json")["data_checks"]
        if check["cause"]
    }


def test_equal_counts_pass(run):
    result, folder = run("artificial-tokens")
    assert causes(folder) == set() and "warning" not in result.err
    assert result.err.count("equal\n") == 10
    assert not any("data is not" in reason for reason in load(folder / "table1.json")["reasons"])
    splits = load(folder / "splits.json")
    assert splits["en"] == splits["jp"] == split_as_in_2017(SHARED[::-1], 2, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [("text.tokenizer=whitespace", "the tokenizer differs"), ("split.test=3", "the split differs")],
)
def test_other_counts_warn_with_the_likely_cause(run, change, cause):
    result, folder = run("artificial-tokens", change)
    assert causes(folder) == {cause}
    assert f"warning: the data's counts are not the authors'. Likely cause: {cause}" in result.err
    assert cause in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"images": 11}, "it has 10 images"),
        ({"image_prefix": "x"}, "not named x"),
        ({"en": LOGGED["en"] | {"least_captions": 11}}, "only 10 en"),
    ],
)
def test_data_that_is_not_all_of_the_papers(run, change, reason, monkeypatch):
    monkeypatch.setattr(PAPERS["artificial-tokens"].reported, "data", LoggedCounts(**LOGGED | change))
    assert reason in load(run("artificial-tokens")[1] / "table1.json")["reasons"][0]


def test_captions_of_an_unlisted_image_are_counted_in_the_report(run, tmp_path, monkeypatch):
    monkeypatch.setattr("repro.data.coco.MOST_UNLISTED", 0.1)
    japanese = load(path := tmp_path / "yjcaptions26k_clean.json")
    save(path, japanese | {"annotations": [*japanese["annotations"], {"image_id": 99, "caption": "猫"}]})
    result, folder = run("artificial-tokens", 'rows=["jp"]')
    assert "Skipped 1 jp caption(s)" in result.out and causes(folder) == set()


def test_the_real_japanese_file_may_lack_a_few_captions_but_not_one_in_a_hundred():
    assert 0.99 * 131_730 < PAPERS["artificial-tokens"].reported.data.jp.least_captions < 131_730 - 100


def test_the_released_code_splits_each_file_alone_and_leaks_test_images(run):
    result, folder = run("artificial-tokens-released-code")
    splits = load(folder / "splits.json")
    assert splits == {
        key: split_as_in_2017(ids, 2, 2)
        for key, ids in [("en", SHARED), ("jp", SHARED[::-1]), ("en:whole", list(NAMES))]
    }
    seen = len(set(splits["jp"]["test"]) & set(splits["en:whole"]["train"]))
    assert f"en+jp: {seen} of the 2 jp test images were seen in training, with en captions" in result.out
    assert [claim["paired"] for claim in load(folder / "table1.json")["claims"][:2]] == [False, True]


def test_caption_files_that_share_no_id_are_named_as_the_cause(tmp_path):
    save(tmp_path / "captions_train2014.json", coco([1, 2], ["A dog."]))
    save(tmp_path / "yjcaptions26k_clean.json", coco([3, 4], ["犬がいます。"]))
    result = run_cli("doctor", "artificial-tokens", *DEMO_VISION, "--data", tmp_path)
    assert result.code == 1 and "share no image id: their first are 1 for en, 3 for jp" in result.out


def test_another_language_of_multi30k_is_not_the_papers_for_that_reason(tmp_path):
    data = shutil.copytree(scenes_folder(30), tmp_path / "data")
    for path in list(data.glob("multi30k/data/task1/raw/*.de")):
        shutil.copyfile(path, path.with_suffix(".fr"))
    recipe = load_recipe("cycle-attn", ['data.languages=["en", "fr"]', "score.native_meteor=false"])
    reasons = open_experiment(recipe, data).read_corpus(images=()).not_the_papers
    assert [each for each in reasons if "fr" in each] == [
        "it has fr captions, and the paper English and German ones"
    ]
