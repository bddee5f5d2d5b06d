"""Full stops after abbreviations, and that a run keeps the tokenizer that it began with."""

import shutil

import pytest

from repro.backend import Backend
from repro.data import tokenizers
from repro.data.scenes import scenes_folder
from repro.data.tokenizers import TOKENIZERS, tokenizer_name
from repro.experiment import plan
from repro.framework import CPU
from repro.papers.model_file import load_model
from tests.support import TINY_TOKENS, load, run_cli, sets

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.mark.parametrize(
    ("caption", "trained", "version_1"),
    [
        ("A view of Mt. Fuji.", "a view of mt . fuji", "a view of mt. fuji"),
        ("A D.C. bus in Feb. snow", "a d.c. bus in feb. snow", "a d.c . bus in feb . snow"),
        ("Dr. Who on Main St. today", "dr. who on main st. today", "dr. who on main st. today"),
        ("Room 4. Administrators wait", "room 4 . administrators wait", "room 4. administrators wait"),
    ],
)
def test_full_stops(caption, trained, version_1):
    """`trained` is what NLTK's whole model gives; scripts/check_tokens.py compares on real captions."""
    found = [" ".join(TOKENIZERS[tokenizer_name("treebank", version)](caption)) for version in (2, 1)]
    assert found == [trained, version_1]


def test_a_run_with_an_earlier_tokenizer_version_keeps_its_tokens(tmp_path, monkeypatch):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    (data / "scenes_en.json").write_text(
        (data / "scenes_en.json").read_text().replace(" lies", " on Mt. Fuji lies")
    )
    command = "run", *TINY_TOKENS, *sets("data.scenes=0"), "--rows", "en", "--data", data, "--out"
    with monkeypatch.context() as patch:
        patch.setattr(plan, "LATEST_TOKENIZERS", 1)
        assert run_cli(*command, tmp_path / "old", *sets("train.epochs=1")).code == 0
    old, new = (tmp_path / out / "artificial-tokens-demo" for out in ("old", "new"))
    assert run_cli(*command, old.parent, "--jobs", "2").code == run_cli(*command, new.parent).code == 0
    assert run_cli("verify", old, "--data", data).code == 0
    for run, word, tokenizer in (old, "mt.", "tok:treebank|"), (new, "mt", "tok:treebank+punkt|"):
        model = load_model(run / "rows/en/seed-0/model.npz", Backend(CPU))
        assert word in model.captioner.vocabularies["words"].words
        assert tokenizer in load(run / "rows/en/seed-0/statistics.en.json")["signature"]


def test_a_run_of_version_2_keeps_its_invisible_characters(tmp_path, monkeypatch):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    path = data / "scenes_en.json"
    path.write_text(path.read_text().replace(" lies", r" li\u200bes"))
    command = "run", *TINY_TOKENS, *sets("data.scenes=0"), "--rows", "en", "--data", data, "--out"
    with monkeypatch.context() as patch:
        patch.setattr(plan, "LATEST_TOKENIZERS", 2)
        assert run_cli(*command, tmp_path / "old", *sets("train.epochs=1")).code == 0
    for out, word in ("old", "li\u200bes"), ("new", "lies"):
        assert run_cli(*command, tmp_path / out).code == 0
        model = load_model(tmp_path / out / "artificial-tokens-demo/rows/en/seed-0/model.npz", Backend(CPU))
        assert word in model.captioner.vocabularies["words"].words


def test_the_token_cache_follows_an_edited_tokenizer(monkeypatch):
    monkeypatch.setattr(tokenizers, "WORTH_CACHING", 1)
    assert tokenizers.tokenize_all(["A dog."], "treebank") == [["a", "dog"]]
    monkeypatch.setitem(TOKENIZERS, "treebank", str.split)
    assert tokenizers.tokenize_all(["A dog."], "treebank") == [["A", "dog."]]
