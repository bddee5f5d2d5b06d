import zipfile

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import repro
from repro.backend import Backend
from repro.data.scenes import scenes_folder
from repro.framework import CPU
from repro.report import pictures
from repro.vision.extraction import Extractor, decode_input
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.support import TINY_TOKENS, load, run_cli, save, sets


def caption(model, *arguments):
    return run_cli("caption", model, *arguments, "--device", "cpu", "--json")


@pytest.mark.parametrize(
    ("run", "row", "language"), [("tokens_run", "en+jp", "jp"), ("cycle_run", "dual-attn+", "de")]
)
def test_a_model_alone_repeats_its_test_captions(run, row, language, request):
    folder = request.getfixturevalue(run) / "rows" / row / "seed-0"
    results = load(folder / f"test.{language}.json")
    images = [scenes_folder(80) / f"scenes/{result['image_id']:04}.png" for result in results]
    found = caption(folder / "model.npz", *images, "--lang", language.replace("jp", "ja")).json()
    assert [entry["caption"] for entry in found] == [result["caption"] for result in results]
    assert list(found[0]) == ["file", "language", "caption", "log_likelihood"]
    caption(folder / "model.npz", images[0], "--lang", "fr").refuses("does not write fr")


def test_attention_is_drawn_word_by_word(cycle_run, tokens_run, tmp_path, monkeypatch):
    drawn, draw = [], pictures.draw_attention
    monkeypatch.setattr(pictures, "draw_attention", lambda *a: drawn.append(a) or draw(*a))
    image, options = scenes_folder(80) / "scenes/0001.png", ["--attention", tmp_path]
    found = caption(cycle_run / "rows/cycle-attn/seed-0/model.npz", image, image, *options).json()
    found += caption(cycle_run / "rows/trans/seed-0/model.npz", image, "--lang", "en", *options).json()
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [
        "1-0001.de.png",
        "1-0001.en.png",
        "2-0001.de.png",
    ]
    for entry, (_, words, maps, path) in zip(found, drawn, strict=True):
        assert " ".join(words) == entry["caption"] and Image.open(path).width > 200
        np.testing.assert_allclose(maps[: len(words)].sum(1), 1, atol=1e-5)
    for model in cycle_run / "rows/trans", tokens_run / "rows/en":
        caption(model / "seed-0/model.npz", image, *options).refuses("a model that attends")


def test_attention_replaces_only_its_own_figures(cycle_run, tmp_path):
    model = cycle_run / "rows/soft-attn/seed-0/model.npz"
    image = scenes_folder(80) / "scenes/0001.png"
    users = tmp_path / "2-0001.de.png"
    users.write_bytes(image.read_bytes())
    options = "--attention", tmp_path, "--text", "Ring"
    caption(model, image, image, *options).refuses(users.name)
    assert list(tmp_path.iterdir()) == [users] and users.read_bytes() == image.read_bytes()
    assert caption(model, image, *options).code == caption(model, image, *options).code == 0


def test_attention_is_drawn_for_a_given_text(cycle_run, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(pictures, "draw_attention", lambda *arguments: drawn.append(arguments))
    model = cycle_run / "rows/cycle-attn/seed-0/model.npz"
    image = scenes_folder(80) / "scenes/0001.png"
    caption(model, image, "--attention", tmp_path, "--text", "Ein gru\u0308ner Ring.").json()
    ((_, words, maps, _),) = drawn
    assert words == ["ein", "grüner", "ring"] and len(maps) == 3
    caption(model, image, "--text", "Ein Ring").refuses("--attention")
    caption(model, image, "--attention", tmp_path, "--text", "...").refuses("no words")


@pytest.mark.parametrize(
    ("row", "sees_image", "reads_english"),
    [("dual-attn", True, True), ("soft-attn", True, False), ("trans", False, True)],
)
def test_the_arrays_of_attention(row, sees_image, reads_english, cycle_run, ops):
    model = repro.load_model(cycle_run / f"rows/{row}/seed-0/model.npz", device="cpu", ops=ops)
    image = scenes_folder(80) / "scenes/0001.png"
    found = model.attention(image, "Ein roter Kreis neben einem")
    other = model.attention(image, "Ein roter Balken neben einem")
    assert (found.regions is not None, found.english is not None) == (sees_image, reads_english)
    arrays = [(found.regions, other.regions, model.recipe.vision.grid**2)] if sees_image else []
    if reads_english:
        assert found.english_words == [*model.caption(image, language="en")[0].caption.split(), "<eos>"]
        arrays.append((found.english, other.english, len(found.english_words)))
    for weights, others, columns in arrays:
        assert weights.shape == (5, columns)
        np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)
        # The attention that predicts a word has seen neither that word nor the one before it.
        assert np.array_equal(weights[:4], others[:4]) and not np.array_equal(weights[4], others[4])
    assert " ".join(model.attention(image).words) == model.caption(image)[0].caption


def test_python_takes_paths_and_pillow_images(tokens_run):
    path = tokens_run / "rows/en+jp/seed-0/model.npz"
    image = scenes_folder(80) / "scenes/0001.png"
    model = repro.load_model(str(path), device="cpu")
    expected = caption(path, image).json()
    assert [each._asdict() for each in model.caption(str(image))] == expected
    for mode in "RGB", "CMYK":
        found = model.caption([Image.open(image).convert(mode)])
        assert [each.log_likelihood for each in found] == [each["log_likelihood"] for each in expected]
    assert model.caption([]) == []
    with pytest.raises(repro.InputError, match="no attention"):
        model.attention(image)
    with pytest.raises(repro.InputError, match="beam"):
        model.caption(image, beam=0)


def test_grids_with_their_channels_first_or_last_give_the_pictures_captions(cycle_run, tmp_path):
    model = repro.load_model(cycle_run / "rows/soft-attn/seed-0/model.npz", device="cpu", ops="stock")
    image = scenes_folder(80) / "scenes/0001.png"
    vision = model.recipe.vision
    features = Extractor(vision, None, Backend(CPU))([decode_input(image.read_bytes(), image, vision)])
    grid = features.reshape(vision.grid, vision.grid, -1)
    np.savez(tmp_path / "last.npz", grid)
    np.savez(tmp_path / "first.npz", grid.transpose(2, 0, 1))
    found = [model.caption(each)[0][1:] for each in (image, tmp_path / "last.npz", tmp_path / "first.npz")]
    assert found[0] == found[1] == found[2]


def test_a_run_or_an_archive_in_place_of_a_model_is_told_which_to_name(tokens_run, tmp_path):
    image = scenes_folder(80) / "scenes/0001.png"
    caption(tokens_run, image).refuses("rows/en+jp/seed-1/model.npz")
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        archive.writestr("run/README.md", "A run")
    caption(tmp_path / "archive.zip", image).refuses("without models", "model.npz")
    with zipfile.ZipFile(tmp_path / "archive.zip", "a") as archive:
        archive.writestr("run/data/rows/en/seed-0/model.npz", "")
    caption(tmp_path / "archive.zip", image).refuses("Unzip", "run/data/rows/en/seed-0/model.npz")


def test_a_photograph_is_turned_upright(tokens_run, tmp_path):
    upright, exif = scenes_folder(80) / "scenes/0001.png", Image.Exif()
    exif[0x0112] = 6
    Image.open(upright).rotate(90).save(tmp_path / "turned.jpg", "PNG", exif=exif)
    Image.open(upright).rotate(90).save(tmp_path / "sideways.png")
    found = caption(
        tokens_run / "rows/en/seed-0/model.npz", upright, tmp_path / "turned.jpg", tmp_path / "sideways.png"
    ).json()
    first, turned, sideways = (entry["log_likelihood"] for entry in found)
    assert turned == pytest.approx(first, abs=1e-5) and sideways != pytest.approx(first, abs=1e-5)


def test_a_model_refuses_weights_and_words_that_are_not_its_own(tmp_path):
    tensors, image = seeded_tensors(ARCHITECTURES["resnet-small"]), scenes_folder(80) / "scenes/0001.png"
    save_file(tensors, tmp_path / "own.safetensors")
    run_cli(
        "run",
        *TINY_TOKENS,
        *sets(f"vision.weights={tmp_path}/own.safetensors"),
        "--rows",
        "en",
        "--out",
        tmp_path,
    )
    model = tmp_path / "artificial-tokens-demo/rows/en/seed-0/model.npz"
    expected = caption(model, image).json()
    (tmp_path / "own.safetensors").rename(tmp_path / "moved.safetensors")
    caption(model, image).refuses("--weights")
    assert caption(model, image, "--weights", tmp_path / "moved.safetensors").json() == expected
    save_file(tensors | {"bn1.bias": tensors["bn1.bias"] + 1}, tmp_path / "moved.safetensors")
    caption(model, image).refuses("other weights")
    caption(model, image, "--vocab", save(tmp_path / "words.json", {"a": 0})).refuses("not the vocabulary")


def test_nothing_is_unpickled(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "model.npz", about=np.array([Planted()], object))
    caption(tmp_path / "model.npz", tmp_path / "model.npz").refuses("cannot read")
    run_cli("run", *TINY_TOKENS, *sets(f"vision.weights={tmp_path}/model.npz"), "--out", tmp_path).refuses(
        "cannot read"
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.oracle
def test_the_authors_decoder_with_their_feature_files(oracle, ops, tmp_path):
    cases = [
        c
        for c in oracle.json("beam")["cases"]
        if (c["start"], c["beam"], c["depth_limit"]) == ("<jp>", 5, 50)
    ]
    for case in cases:
        np.savez(tmp_path / f"{case['feature']}.npz", oracle.npz("beam")["features"][case["feature"]])
    model, words = oracle.folder / "decoder.model", ["--vocab", oracle.folder / "decoder_vocab.json"]
    found = caption(
        model, *(tmp_path / f"{case['feature']}.npz" for case in cases), *words, "--lang", "jp", "--ops", ops
    ).json()
    assert cases and [entry["caption"] for entry in found] == [case["scored_text"] for case in cases]
    caption(model, oracle.folder / "image_wide.png", *words).refuses("--weights")
    caption(model, oracle.folder / "image_wide.png", *words, "--weights", "seeded").refuses("Caffe-style")
    caption(model, tmp_path / "0.npz").refuses("--vocab")
    fewer = save(tmp_path / "fewer.json", {"<sos>": 0, "<eos>": 1, "<ukn>": 2})
    caption(model, tmp_path / "0.npz", "--vocab", fewer).refuses("its own vocabulary")
