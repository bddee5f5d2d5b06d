"""Text, pictures and archives that are easily misread give the right result, a warning, or usable advice."""

import errno
import re
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import features

from repro.data import tokenizers
from repro.data.pixels import decode_image
from repro.data.scenes import scenes_folder
from repro.errors import explain
from repro.papers import load_recipe
from repro.vision import weights
from repro.vision.extraction import feature_fingerprint
from tests.support import CASES, TINY_TOKENS, load, run_cli, save, sets

pytestmark = pytest.mark.usefixtures("without_figures")
ORIGINAL = "--protocol", "original"


def score(case, references, results, *options):
    return run_cli(
        "score", CASES / case / references, CASES / case / results, "--metrics", "cider", "--json", *options
    )


def score_texts(folder, references, results, *options):
    notes = [{"image_id": id, "caption": text} for id, texts in enumerate(references) for text in texts]
    save(folder / "a.json", {"annotations": notes})
    save(folder / "b.json", [{"image_id": id, "caption": text} for id, text in enumerate(results)])
    return score(folder, "a.json", "b.json", *options)


@pytest.mark.parametrize("language", ["ja", "ja-JP", "JA_jp", "jpn"])
@pytest.mark.parametrize("results", ["results.json", "clean.json"])
def test_a_stray_space_in_japanese(results, language):
    found = score("japanese-one-space", "references.json", results, "--lang", language, *ORIGINAL)
    assert found.json()["cider"] == pytest.approx(10)


def test_stray_spaces_in_every_japanese_caption_and_on_both_sides(tmp_path):
    texts = [entry["caption"] for entry in load(CASES / "japanese-one-space/clean.json")]
    references, results = [[f"{t[:3]} {t[3:]}"] for t in texts], [f"{t[:-2]}\u3000{t[-2:]}" for t in texts]
    assert score_texts(tmp_path, references, results, "--lang", "ja").json()["cider"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("case", "prefix", "options", "cider", "phrase"),
    [
        ("images-listed-per-caption", "", [], 5.8013, ""),
        ("original-protocol-capitals", "", ORIGINAL, 8.1658, "hold capitals"),
        ("chinese-thai-score", "zh-", ["--lang", "zh"], 0, "Segment them first"),
        ("chinese-thai-score", "th-", ["--lang", "th", *ORIGINAL], 0, "Segment them first"),
        ("start-and-end-tokens", "", [], 7.7602, "<end> <start>"),
        ("java-advice-for-score", "", ORIGINAL, 10, ""),
    ],
)
def test_the_toolkits_number_and_a_warning(case, prefix, options, cider, phrase):
    found = score(case, f"{prefix}references.json", f"{prefix}results.json", *options)
    assert found.json()["cider"] == pytest.approx(cider, abs=1e-4)
    assert phrase in found.err and ("warning" in found.err) == bool(phrase)


def test_letters_that_cleaning_deletes(tmp_path):
    texts = ["um cão na praia", "dois gatos no muro"]
    assert "from 2 captions: ã" in score_texts(tmp_path, [[t] for t in texts], texts, *ORIGINAL).err
    assert score_texts(tmp_path, [[t] for t in texts], texts).err == ""


def test_decomposed_accents_score_as_composed_or_warn(tmp_path):
    composed = ["zwei männer im café", "eine frau fährt rad"]
    decomposed = [unicodedata.normalize("NFD", text) for text in composed]
    for what, references, results in ("references", decomposed, composed), ("results", composed, decomposed):
        texts = [[text] for text in references], results
        assert f"2 {what} have decomposed letters" in score_texts(tmp_path, *texts, *ORIGINAL).err
    found = score_texts(tmp_path, *texts)
    assert (found.json()["cider"], found.err) == (pytest.approx(10), "")


@pytest.mark.parametrize("options", [(), ORIGINAL])
def test_a_reference_that_cleaning_empties(tmp_path, options):
    texts = ["a red kite above the beach", "two goats on a stone wall"]
    found = score_texts(tmp_path, [[texts[0], "..."], ["?", texts[1]]], texts, *options).json()
    assert (found["cider"], found["skipped_references"]) == (pytest.approx(10), 2)
    score("references-only-punctuation", "one-image.json", "results.json", *options).refuses("image 2")


def test_meteors_limit_is_met_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_JAVA", "/no/java")
    found = score_texts(
        tmp_path, [["a dog"], ["a cat"]], ["a " * 1600, "a-" * 200], *ORIGINAL, "--metrics", "meteor"
    )
    found.refuses("limit of 300", "has 1,600")


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("dataset_flickr30k.json", "Karpathy's form"), ("results_20130124.token", "another form")],
)
def test_other_forms_are_named_and_not_called_damaged(name, phrase):
    (found := score("karpathy-and-token-files", name, "results.json")).refuses(phrase, "COCO's JSON")
    assert "Mend" not in found.err


def test_text_is_checked_before_training(tmp_path):
    data = shutil.copytree(scenes_folder(80), tmp_path / "data")
    options = *TINY_TOKENS, *sets("data.scenes=0"), "--data", data, "--out", tmp_path
    document = load(data / "scenes_en.json")
    for note in document["annotations"]:
        note["caption"] = "?" if note["id"] % 5 == 0 else note["caption"] + " não cafe\u0301"
    save(data / "scenes_en.json", document)
    said = run_cli("run", *options, *sets("text.tokenizers.jp=whitespace")).err.partition("epoch 1")[0]
    for phrase in (
        "jp training captions are one token",
        "48 en test references: ã",
        "en training captions have decomposed letters",
        "48 en test references have decomposed letters",
        "12 test references are empty",
    ):
        assert said.count(phrase) == 1
    assert "nrefs:4|" in load(tmp_path / "artificial-tokens-demo/table1.json")["cells"][0]["signature"]
    save(data / "scenes_en.json", document | {"annotations": document["annotations"][4::5]})
    run_cli("run", *options, "--out", tmp_path / "other").refuses("no reference", "en: image")


def caption(run, case, *names):
    return run_cli("caption", run / "rows/en/seed-0/model.npz", *(CASES / case / name for name in names))


def test_a_picture_that_turns_flat_is_named(tokens_run):
    lost = ["low-16-bit.png", "int-32.tif", "float.tif", "transparent.png"]
    found = caption(tokens_run, "image-becomes-black", "grey.png", "black.png", *lost)
    assert found.code == 0 and re.findall(r"([\w.-]+) becomes one flat", found.err) == sorted(lost)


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


def test_pytorchs_pickle_is_named_for_what_it_is(tmp_path):
    with zipfile.ZipFile(tmp_path / "resnet50.pth", "w") as archive:
        archive.writestr("archive/data.pkl", "x")
    found = run_cli(
        "run", *TINY_TOKENS, *sets("vision.architecture=resnet50", f"vision.weights={tmp_path}/resnet50.pth")
    )
    found.refuses("needs safetensors", "timm/resnet50.tv_in1k")


def test_the_default_weights_are_asked_for_by_revision(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, revision: revision)
    found = weights.locate_weights(load_recipe("artificial-tokens").vision.weights, CASES)
    assert re.fullmatch("[0-9a-f]{40}", found.name)


def test_the_caches_tell_apart_what_changes_their_contents(tmp_path, monkeypatch):
    vision = load_recipe("cycle-attn").vision
    exact = feature_fingerprint(vision, "weights")
    monkeypatch.setenv("CUPY_TF32", "1")
    assert feature_fingerprint(vision, "weights") != exact
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    monkeypatch.setattr(tokenizers, "WORTH_CACHING", 1)
    for newer in "", "nltk", "tinysegmenter":
        monkeypatch.setattr(tokenizers, "version", lambda package, newer=newer: package == newer)
        tokenizers.tokenize_all(["犬です"], "tinysegmenter")
    assert len(list(tmp_path.glob("tokens/*"))) == 3
