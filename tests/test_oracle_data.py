"""Tokens, split, preprocessing, pixels, the Caffe-style ResNet and scores against the authors' code."""

import hashlib
import zlib

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.data.corpus import shuffled_as_in_2017, split_as_in_2017
from repro.data.folder import DataFolder
from repro.data.pixels import load_pixels
from repro.data.selection import Selection
from repro.data.tokenizers import TOKENIZERS, tokenizer_name
from repro.metrics.bleu import bleu
from repro.metrics.cleaning import Texts, clean, cleaned
from repro.metrics.registry import METRICS
from repro.metrics.scoring import measure, scores
from repro.papers import PAPERS, load_recipe
from repro.papers.artificial_tokens.corpus import CocoFiles
from repro.papers.base import CorpusSource
from repro.vision.extraction import Extractor, decode_input
from repro.vision.resnet import normalise
from tests.support import load, save

pytestmark = pytest.mark.oracle
TOKENIZER = {"en": tokenizer_name("treebank"), "ja": "tinysegmenter"}


@pytest.mark.parametrize("language", TOKENIZER)
def test_tokens(oracle, language):
    cases = oracle.json("tokens")[language]
    assert [TOKENIZERS[TOKENIZER[language]](case["raw"]) for case in cases] == [
        case["tokens"] for case in cases
    ]
    assert clean([case["reference"] for case in cases], "original") == [case["cleaned"] for case in cases]


def test_split(oracle):
    for count, about in oracle.json("split").items():
        assert shuffled_as_in_2017(range(int(count))) == oracle.npz("split")[f"perm_{count}"].tolist()
        for split, members in split_as_in_2017(range(int(count)), about["n_val"], about["n_test"]).items():
            assert (len(members), members[:10]) == (about[f"n_{split}"], about[f"first_{split}"])


@pytest.mark.parametrize("language", TOKENIZER)
def test_preprocessing(oracle, language, tmp_path):
    case = oracle.json("preprocess")[language]
    images = [{"id": id, "file_name": image["file_path"]} for id, image in enumerate(case["input"])]
    notes = [
        {"image_id": id, "caption": c} for id, image in enumerate(case["input"]) for c in image["captions"]
    ]
    save(tmp_path / "captions.json", {"images": images, "annotations": notes})
    code = {"en": "en", "ja": "jp"}[language]
    changes = [f'data.languages=["{code}"]', f"data.captions.{code}=captions.json", f"split.order={code}"]
    changes += [
        f"split.validation={case['n_val']}",
        f"split.test={case['n_test']}",
        f"text.min_count={case['cut']}",
    ]
    recipe, paper = load_recipe("artificial-tokens", changes), PAPERS["artificial-tokens"]
    source = CorpusSource(DataFolder(tmp_path), Selection(), {code: TOKENIZER[language]})
    data = CocoFiles(recipe, source).dataset(code, code, source.selection)
    vocabulary = paper.vocabularies(paper.jobs(recipe, 0)[code], {code: data})["words"]

    output = case["output"]
    for split in "val", "test":
        assert data.images(split) == [image["file_path"] for image in output[split]]
        assert data.references(split) == [image["captions"] for image in output[split]]
    words = {entry["idx"]: entry["word"] for entry in output["words"]}
    names = {image["idx"]: image["file_path"] for image in output["images"]}
    assert sorted(vocabulary.words) == sorted(words.values())
    assert (
        len({word for caption in data.training_captions() for word in caption}) + 2 == case["distinct_words"]
    )
    ours = [
        (name, [vocabulary.words[i] for i in vocabulary.encode(c, code)]) for name, c in data.training_pairs()
    ]
    assert ours == [(names[c["image_idx"]], [words[i] for i in c["caption"]]) for c in output["captions"]]


def test_pixels(oracle):
    for name, about in oracle.json("image").items():
        pixels = load_pixels(
            (oracle.folder / about["file"]).read_bytes(), name, load_recipe("artificial-tokens").vision
        )
        assert np.array_equal(pixels[..., ::-1].transpose(2, 0, 1), oracle.npz("image")[f"{name}/crop_bgr"])
        tensor = normalise(pixels, caffe=True).transpose(2, 0, 1).astype("<f4")
        assert hashlib.sha256(tensor.tobytes()).hexdigest() == about["sha256"]


def weight_by_the_oracles_rule(name, shape):
    u, part = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape), name.split("/")[-1]
    if part == "W":
        return (2 * u - 1) * np.sqrt(3 / np.prod(shape[1:]))
    if "bn2" in name.split("/") and part in ("gamma", "avg_var"):
        return 0.02 * (0.5 + u) if part == "gamma" else 0.0001 + 0.001 * u
    return 0.5 + u if part in ("gamma", "avg_var") else 0 * u if part == "N" else 0.2 * u - 0.1


@pytest.mark.parametrize("form", ["ResNet50.model", "ResNet-50-model.npz"])
def test_caffe_style_resnet(oracle, backend, form, tmp_path):
    layout, path = oracle.json("resnet_layout"), tmp_path / form
    arrays = {
        n: np.asarray(weight_by_the_oracles_rule(n, d["shape"]), d["dtype"])
        for n, d in layout["datasets"].items()
    }
    if path.suffix == ".npz":
        np.savez(path, **arrays, **{"conv1/b": np.zeros(64, np.float32)})  # Chainer's class has this bias
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    extractor = Extractor(load_recipe("artificial-tokens").vision, path, backend)
    for name, expected in layout["features"].items():
        features = extractor([decode_input((oracle.folder / name).read_bytes(), name, extractor.vision)])
        assert_allclose(features[0, 0], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["en", "ja", "en_multi30k"])
def test_scores(oracle, name):
    if not (oracle.folder / f"scores_{name}.json").exists():
        pytest.skip("this set holds Multi30K's text, so it is not shipped; REPRO_ORACLE_DIR may have it")
    expected = load(oracle.folder / f"scores_{name}.json")
    items = expected["items"]
    (texts,) = cleaned([Texts([i["references"] for i in items], [i["candidate"] for i in items])], "original")
    assert texts == ([i["cleaned_references"] for i in items], [i["cleaned_candidate"] for i in items])
    (statistics,) = measure([texts], list(METRICS)[:5])
    corpus, per_image = expected["corpus"], oracle.npz("scores")
    assert_allclose(
        list(scores(statistics, list(METRICS)[:5]).values()), [*corpus["bleu"], corpus["cider"]], 0, 1e-9
    )
    assert_allclose(statistics["cider"], per_image[f"{name}/cider"], 0, 1e-9)
    assert_allclose(
        np.transpose([bleu(statistics["bleu"], n) for n in range(1, 5)]), per_image[f"{name}/bleu"], 0, 1e-9
    )


@pytest.mark.parametrize("name", ["en", "ja"])
def test_references_from_raw_text(oracle, name):
    items = oracle.json(f"scores_{name}")["items"]
    ours = [[" ".join(TOKENIZERS[TOKENIZER[name]](raw)) for raw in item["raw_references"]] for item in items]
    assert ours == [item["references"] for item in items]
