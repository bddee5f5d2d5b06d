from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from repro.backend import Backend
from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.files import file_digest
from repro.framework import CPU
from repro.papers import load_recipe
from repro.vision import extraction
from repro.vision.extraction import Extractor, feature_fingerprint, fill_store
from repro.vision.resnet import build_resnet, extract, normalise
from repro.vision.store import FeatureStore
from repro.vision.weights import load_weights

VISION = load_recipe("cycle-attn-demo").vision


@pytest.mark.parametrize("name", ["resnet50", "resnet152"])
def test_resnets_equal_pytorch(name, backend):
    """scripts/check_resnet.py wrote the fixture. The map is 3 x 3, so the grid's windows overlap."""
    pixels = np.random.RandomState(0).randint(256, size=(1, 70, 70, 3)).astype(np.uint8)
    ours = extract(backend.place(build_resnet(load_weights(name, None))), normalise(pixels, caffe=False), 2)
    with np.load(Path(__file__).with_name("fixtures") / "resnet.npz") as fixture:
        np.testing.assert_allclose(ours[..., ::8], fixture[name], atol=1e-3)


def test_weights_of_another_depth_are_refused(tmp_path):
    save_file(load_weights("resnet-small", None).tensors, tmp_path / "small.safetensors")
    with pytest.raises(InputError, match="is not a resnet50"):
        load_weights("resnet50", tmp_path / "small.safetensors")


def test_the_fingerprint_follows_weights_and_preprocessing_but_not_paths():
    changes = {"size": 65}, {"grid": 2}, {"exif": "ignore"}, {"resize": "nearest-crop"}, {"weights": "moved"}
    same = [
        feature_fingerprint(VISION.model_copy(update=c), "a") == feature_fingerprint(VISION, "a")
        for c in changes
    ]
    assert same == [False, False, False, False, True]
    assert feature_fingerprint(VISION, "a") != feature_fingerprint(VISION, "b")


def test_runs_share_the_cache_and_a_damaged_shard_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    monkeypatch.setattr(extraction, "IMAGES_PER_SHARD", 8)
    names, reads = {file_digest(path): path for path in sorted(scenes_folder(20).glob("scenes/*"))}, []

    def fill(_=None):
        store = FeatureStore("shared")
        fill_store(
            store,
            Extractor(VISION, None, Backend(CPU)),
            names,
            lambda path: reads.append(path) or path.read_bytes(),
        )
        return np.array([store[digest] for digest in names])

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(fill, range(2))
    assert len(reads) == 20 and first.dtype == np.float16 and np.array_equal(first, second)
    max(tmp_path.glob("features/*/*.npy"), key=lambda path: path.stat().st_size).write_bytes(b"junk")
    assert np.array_equal(fill(), first) and len(reads) == 28
