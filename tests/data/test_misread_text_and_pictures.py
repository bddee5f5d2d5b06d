"""Text, pictures and archives that are easily misread give the right result, a warning, or usable advice."""

import errno
import re
import shutil
import zipfile

import numpy as np
import pytest
from PIL import features

from repro.data import tokenizers
from repro.data.pixels import decode_image
from repro.data.scenes import scenes_folder
from repro.errors import explain
from repro.metrics.cider import Cider
from repro.papers import load_recipe
from repro.vision import weights
from tests.support import CASES, TINY_TOKENS, cache_folders, load, run_cli, save, sets

pytestmark = pytest.mark.usefixtures("without_figures")


def test_text_is_checked_before_training(tmp_path):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    options = *TINY_TOKENS, *sets("data.scenes=0"), "--data", data, "--out", tmp_path
    document = load(data / "scenes_en.json")
    for note in document["annotations"]:
        note["caption"] = "?" if note["id"] % 5 == 0 else note["caption"] + " não"
    save(data / "scenes_en.json", document)
    run_cli("run", *options, *sets("text.tokenizers.jp=whitespace")).refuses("jp captions", "Segment")
    said = run_cli("run", *options, "--rows", "en").err.partition("epoch 1")[0]
    assert said.count("48 en test references: ã") == said.count("12 test references are empty") == 1
    assert "nrefs:4|" in load(tmp_path / "artificial-tokens-demo/table1.json")["cells"][0]["signature"]
    save(data / "scenes_en.json", document | {"annotations": document["annotations"][4::5]})
    run_cli("run", *options, "--out", tmp_path / "other").refuses("no reference", "en: image")


def test_a_portuguese_run_is_validated_and_scored_with_all_its_letters(tmp_path, monkeypatch):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    document = load(data / "scenes_en.json")
    for note in document["annotations"]:
        note["caption"] += " não"
    save(data / "scenes_pt.json", document)
    scored = []
    original = Cider.__init__
    monkeypatch.setattr(Cider, "__init__", lambda self, texts: scored.append(texts) or original(self, texts))
    language = sets('data.languages=["pt"]', "data.captions.pt=scenes_pt.json", "split.order=pt")
    result = run_cli(
        "run", *TINY_TOKENS, *sets("data.scenes=0"), *language, "--data", data, "--out", tmp_path
    )
    assert result.code == 0, result.err
    for images in 8, 12:  # the validation split, and the test split
        splits = [texts for texts in scored if len(texts) == images]
        assert {text.split()[-1] for texts in splits for each in texts for text in each} == {"não"}


def caption(run, case, *names):
    return run_cli("caption", run / "rows/en/seed-0/model.npz", *(CASES / case / name for name in names))


def test_a_picture_that_turns_flat_is_refused(tokens_run):
    lost = ["low-16-bit.png", "int-32.tif", "float.tif"]
    sound = ["grey.png", "black.png", "transparent.png"]
    found = caption(tokens_run, "image-becomes-black", *sound, *lost)
    found.refuses("flat")
    assert [name for name in sound + lost if name in found.err] == lost


def test_odd_metadata_and_formats(tokens_run):
    raw = (CASES / "exif-traceback/resolution-as-text.jpg").read_bytes()
    upright, stored = (np.asarray(decode_image(raw, "x", turn)) for turn in (True, False))
    assert np.array_equal(upright, np.rot90(stored, -1))
    caption(tokens_run, "png-large-metadata", "circle.png").refuses("limit of 1 MB", "Strip the metadata")
    caption(tokens_run, "phone-avif-heic", "circle.heic").refuses("Convert it to one of JPEG")
    assert (caption(tokens_run, "phone-avif-heic", "circle.avif").code == 0) == features.check("avif")


def test_an_archive_that_a_mac_has_zipped_again(tmp_path):
    with zipfile.ZipFile(path := CASES / "archive-from-a-mac/rezipped.zip") as archive:
        archive.extractall(tmp_path)
    for command in ("verify", path), ("compare", path), ("verify", tmp_path / "tiny"):
        assert (found := run_cli(*command)).code == 0 and "a file manager added" in found.err, found


def test_each_command_advises_only_options_that_it_takes(tokens_run, cycle_run, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_JAVA", "no-java")
    model, image = tokens_run / "rows/en/seed-0/model.npz", CASES / "png-large-metadata/circle.png"
    files = [CASES / "java-advice-for-score" / name for name in ("references.json", "results.json")]
    damaged = shutil.copytree(tokens_run, tmp_path / "run")
    save(damaged / "paper.json", {})
    for command, *arguments in (
        ("score", *files),
        ("run", "cycle-attn-demo", "--device", "cpu", *sets("data.scenes=80", "vision.weights=a/b")),
        ("caption", model, CASES / "image-becomes-black/grey.png", "--weights", "a/b"),
        ("caption", model, image),
        ("compare", damaged),
        ("archive", damaged, "-o", tmp_path / "a.zip"),
    ):
        (found := run_cli(command, *arguments)).refuses()
        advice = found.err + explain(MemoryError(), command)
        assert set(re.findall(r"--[a-z-]+", advice)) <= set(
            re.findall(r"--[a-z-]+", run_cli(command, "-h").out)
        )


def test_an_os_error_keeps_its_message():
    error = OSError("encoder error -2")
    assert explain(error) == "encoder error -2."
    error.filename = "a.png"
    assert explain(error) == "a.png: encoder error -2."
    assert "Free some disk space" in explain(OSError(errno.ENOSPC, "No space left on device"))


def test_the_default_weights_are_asked_for_by_revision(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, revision: revision)
    found = weights.locate_weights(load_recipe("artificial-tokens").vision.weights, CASES)
    assert re.fullmatch("[0-9a-f]{40}", found.name)


def test_the_caches_tell_apart_what_changes_their_contents(tmp_path, monkeypatch):
    vision = load_recipe("cycle-attn").vision
    exact = cache_folders(vision, "weights")
    monkeypatch.setenv("CUPY_TF32", "1")
    assert cache_folders(vision, "weights") != exact
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    monkeypatch.setattr(tokenizers, "WORTH_CACHING", 1)
    for newer in "", "nltk", "tinysegmenter":
        monkeypatch.setattr(tokenizers, "version", lambda package, newer=newer: package == newer)
        tokenizers.tokenize_all(["犬です"], "tinysegmenter")
    edited = tmp_path / "edited.py"
    edited.write_text("another tokenizer")
    monkeypatch.setattr(tokenizers, "__file__", str(edited))
    tokenizers.tokenize_all(["犬です"], "tinysegmenter")
    assert len(list(tmp_path.glob("tokens/*"))) == 4
