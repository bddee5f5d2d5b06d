import io
import pickle
import re
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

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
from repro.vision.extraction import Extractor, fill_store
from repro.vision.feature_cache import FeatureStore
from repro.vision.resnet import build_resnet, extract, normalise
from repro.vision.weights import ARCHITECTURES, load_weights, locate_weights
from tests.support import FIXTURES, cache_folders

VISION = load_recipe("cycle-attn-demo").vision


@pytest.mark.parametrize("name", ["resnet50", "resnet152"])
def test_resnets_equal_pytorch(name, backend):
    """scripts/check_resnet.py wrote the fixture. The map is 3 x 3, so the grid's windows overlap."""
    pixels = np.random.RandomState(0).randint(256, size=(1, 70, 70, 3)).astype(np.uint8)
    ours = extract(backend.place(build_resnet(load_weights(name, None))), normalise(pixels, caffe=False), 2)
    with np.load(FIXTURES / "resnet.npz") as fixture:
        np.testing.assert_allclose(ours[..., ::8], fixture[name], atol=1e-3)


def test_weights_of_another_depth_are_refused(tmp_path):
    save_file(load_weights("resnet-small", None).tensors, tmp_path / "small.safetensors")
    with pytest.raises(InputError, match="is not a resnet50"):
        load_weights("resnet50", tmp_path / "small.safetensors")


def test_the_count_of_parameters_is_torchvisions_without_the_classifier():
    assert ARCHITECTURES["resnet50"].parameters() == 25_557_032 - 2048 * 1000 - 1000


@pytest.mark.parametrize(
    "rename", ["module.{}".format, lambda name: f"resnet.{name.replace('layer', 'stages.')}"]
)
def test_weights_under_other_names_are_refused_with_both_namings(rename, tmp_path):
    tensors = {rename(name): tensor for name, tensor in load_weights("resnet-small", None).tensors.items()}
    save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(InputError) as error:
        load_weights("resnet-small", tmp_path / "w.safetensors")
    assert rename("bn1.bias") in str(error.value) and "'layer1.0.conv1.weight'" in str(error.value)
    assert "vision.architecture" not in str(error.value)


def test_a_folder_that_exists_is_no_hub_name(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    with pytest.raises(InputError, match=r"holds no model\.safetensors"):
        locate_weights("a/b", tmp_path)
    (tmp_path / "a/b/model.safetensors").touch()
    assert locate_weights("a/b", tmp_path) == tmp_path / "a/b/model.safetensors"


def torch_zip():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return stream.getvalue()


BFLOAT16 = b'{"conv1.weight":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}'


@pytest.mark.parametrize(
    ("name", "raw", "form"),
    [
        ("best.pth.tar", torch_zip(), "PyTorch"),
        ("checkpoint", pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),  # how the older form begins
        ("model.safetensors", len(BFLOAT16).to_bytes(8, "little") + BFLOAT16 + bytes(2), "bfloat16"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=["zip", "pickle", "bfloat16", "pointer"],
)
def test_sound_weights_in_another_form_are_not_called_damaged(name, raw, form, tmp_path):
    (tmp_path / name).write_bytes(raw)
    with pytest.raises(InputError, match=form) as error:
        load_weights("resnet-small", tmp_path / name)
    assert not re.search("damaged|get it again", str(error.value).replace(str(tmp_path), ""))


def test_the_cache_follows_weights_and_preprocessing_but_not_paths():
    changes = {"size": 65}, {"grid": 2}, {"exif": "ignore"}, {"resize": "nearest-crop"}, {"weights": "moved"}
    same = [cache_folders(VISION.model_copy(update=c), "a") == cache_folders(VISION, "a") for c in changes]
    assert same == [False, False, False, False, True]
    assert cache_folders(VISION, "a") != cache_folders(VISION, "b")


def test_the_next_batch_is_read_while_the_resnet_works_and_bad_features_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    monkeypatch.setattr(extraction, "IMAGES_PER_SHARD", 2)
    monkeypatch.setattr(extraction, "IMAGES_PER_BATCH", 2)
    paths = sorted(scenes_folder(20).glob("scenes/*"))[:4]
    last_is_read, values = threading.Event(), [1.0, np.inf]

    def read(path):
        if path == paths[-1]:
            last_is_read.set()
        return path.read_bytes()

    def resnet(extractor, batch):
        assert last_is_read.wait(60)
        return np.full((len(batch), 1, 1), values.pop(0))

    monkeypatch.setattr(Extractor, "unrounded", resnet)
    store, names = FeatureStore("shared"), {file_digest(path): path for path in paths}
    with pytest.raises(InputError, match="not finite"):
        fill_store(store, Extractor(VISION, None, Backend(CPU)), names, read)
    assert [digest in store for digest in names] == [True, True, False, False]


def test_runs_share_the_cache_and_a_damaged_shard_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))
    monkeypatch.setattr(extraction, "IMAGES_PER_SHARD", 8)
    monkeypatch.setattr(extraction, "IMAGES_PER_BATCH", 4)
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
