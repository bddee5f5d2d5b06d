"""ImageNet weights: where they come from, and reading them under torchvision's names."""

import re
import zipfile
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from repro.errors import InputError, first_cause
from repro.files import cache_folder, configs_folder, file_digest, read_npz, write_json
from repro.framework import chainer
from repro.models.resnet import ResNet
from repro.progress import log
from repro.recipe import read_toml
from repro.records import read_record
from repro.settings import is_hub_name

SEEDED = "seeded"
HUB_FILE = "model.safetensors"
FORMS = "safetensors under torchvision's names, or HDF5 or npz under Chainer's"
NUMPY_TYPES = re.compile(r"F16|F32|F64|[IU]\d+|BOOL")  # as safetensors names them
_TORCHVISION_PARTS = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "avg_mean": "running_mean",
    "avg_var": "running_var",
}


class Architecture(NamedTuple):
    """The arguments of `models.resnet.ResNet`, which defines the network's shape."""

    width: int
    blocks: tuple[int, ...]

    @property
    def channels(self) -> int:
        return 4 * self.width << (len(self.blocks) - 1)

    def parameters(self) -> int:
        """Count the learned parameters, without a classifier."""
        return sum(int(np.prod(shape)) for name, shape in _shapes(self).items() if "running_" not in name)


ARCHITECTURES = {
    "resnet50": Architecture(64, (3, 4, 6, 3)),
    "resnet152": Architecture(64, (3, 8, 36, 3)),
    "resnet-small": Architecture(16, (1, 1, 1)),
}


@dataclass(frozen=True)
class Weights:
    architecture: Architecture
    tensors: dict[str, np.ndarray]
    caffe: bool  # He et al.'s first release, which differs in strides, pooling, epsilon and input


def torchvision_name(chainer_name: str) -> str:
    """Translate a name of Chainer's: res3/a/conv4/W becomes layer2.0.downsample.0.weight."""
    *path, part = chainer_name.strip("/").split("/")
    if match := re.fullmatch(r"res(\d)/(?:a|b(\d+))/(\w+)", "/".join(path)):
        layer = {"conv4": "downsample.0", "bn4": "downsample.1"}.get(match[3], match[3])
        path = [f"layer{int(match[1]) - 1}", match[2] or "0", layer]
    return ".".join([*path, _TORCHVISION_PARTS.get(part, part)])


@cache
def _shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Return the shape of each tensor that a file must have, by its name in torchvision."""
    serializer = chainer.serializers.DictionarySerializer()
    serializer.save(ResNet(*architecture, caffe=False))
    # The batch counts are never read, and only some files have a bias in the first convolution.
    needed = (name for name in serializer.target if not name.endswith(("/N", "conv1/b")))
    return {torchvision_name(name): serializer.target[name].shape for name in sorted(needed)}


def seeded_tensors(architecture: Architecture) -> dict[str, np.ndarray]:
    """Draw random weights that keep activations near 1. RandomState's stream is the same in every NumPy."""
    tensors = {}
    convolutions = {name: shape for name, shape in _shapes(architecture).items() if len(shape) == 4}
    for name, shape in convolutions.items():
        convolution = name.removesuffix(".weight")
        norm = convolution.replace("conv", "bn").replace("downsample.0", "downsample.1")
        uniform = np.random.RandomState(zlib.crc32(convolution.encode())).uniform
        gain = 0.2 if norm.endswith("bn3") else 1.0  # or fifty residual sums would overflow float16
        tensors[name] = uniform(-1, 1, shape) * np.sqrt(6 / np.prod(shape[1:]))
        tensors[f"{norm}.weight"] = uniform(0.8 * gain, 1.2 * gain, shape[0])
        tensors[f"{norm}.bias"] = uniform(-0.1, 0.1, shape[0])
        tensors[f"{norm}.running_mean"] = uniform(-0.1, 0.1, shape[0])
        tensors[f"{norm}.running_var"] = uniform(0.8, 1.2, shape[0])
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def _revision(name: str) -> str | None:
    return read_toml(configs_folder() / "sources" / "weights.toml").get(name)


def cached_from_hub(name: str) -> Path | None:
    """Return a Hugging Face model's file, if it has been downloaded."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a valid name, which the download will say
        cached = try_to_load_from_cache(name, HUB_FILE, revision=_revision(name))
        if isinstance(cached, str):
            return Path(cached)
    return None


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        log.info(f"downloading the weights {name} from Hugging Face; a ResNet has 100 to 250 MB")
        return Path(hf_hub_download(name, HUB_FILE, revision=_revision(name)))
    except Exception as error:  # the hub passes on its HTTP library's errors
        origin = first_cause(error)
        cause = str(origin).strip().partition("\n")[0] or type(origin).__name__
        raise InputError(
            f"the weights {name} are not available from Hugging Face: {cause}\n"
            "Check the name and the network."
        ) from error


def local_weights(weights: str, data: Path) -> Path | None:
    """Return the file or folder that `vision.weights` names, here or in the data folder, if there is one."""
    return next((path for path in (Path(weights).expanduser(), data / weights) if path.exists()), None)


def locate_weights(weights: str, data: Path) -> Path | None:
    """Return the weights' file, downloaded if need be, or None for seeded weights."""
    if weights == SEEDED:
        return None
    if path := local_weights(weights, data):
        if not path.is_dir():
            return path
        if not (path / HUB_FILE).is_file():
            raise InputError(f"the weights: the folder {path} holds no {HUB_FILE}. Name a file: {FORMS}.")
        return path / HUB_FILE
    if is_hub_name(weights):
        return cached_from_hub(weights) or _from_hub(weights)
    raise InputError(
        f"the weights: there is no file {weights}, here or in {data}, and it is no Hugging Face name "
        "such as timm/resnet50.tv_in1k.\nCheck the path."
    )


def remember_weights(path: Path | None) -> str:
    """Return the file's hash, and note where it lies, so that models need not hold a path."""
    if path is None:
        return SEEDED
    digest = file_digest(path)
    write_json(cache_folder() / "weights" / f"{digest}.json", str(path.absolute()))
    return digest


def recall_weights(digest: str) -> Path | None:
    """Return the file that last had this hash, if it is still there."""
    note = cache_folder() / "weights" / f"{digest}.json"
    path = Path(read_record(str, note, "Delete it.")) if note.is_file() else None
    return path if path and path.is_file() else None


def _other_form(path: Path) -> str | None:
    """Name the form of a file that may be sound, but that repro does not read."""
    with path.open("rb") as stream:
        beginning = stream.read(512)
    is_zip_of_pickles = beginning.startswith(b"PK") and b"data.pkl" in beginning
    is_pickle = re.match(rb"\x80[\x02-\x05][^\x00]", beginning)
    if is_zip_of_pickles or is_pickle or {".pth", ".pt", ".bin", ".ckpt"} & set(path.suffixes):
        return "in PyTorch's pickled form"
    if path.suffix == ".caffemodel":
        return "in Caffe's form"
    if beginning.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer (`git lfs pull` gets the file)"
    return None


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    with safe_open(path, framework="numpy") as file:
        names = file.keys()
        for name in names:
            if not NUMPY_TYPES.fullmatch(dtype := file.get_slice(name).get_dtype()):
                kind = "bfloat16" if dtype == "BF16" else dtype
                raise InputError(f"{path} holds {kind}, which NumPy lacks. Save it as float32 or float16.")
        return {name: file.get_tensor(name) for name in names}


def _read_any(path: Path) -> dict[str, np.ndarray]:
    import h5py

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            return {name: np.asarray(file[name]) for name in names if isinstance(file[name], h5py.Dataset)}
    if zipfile.is_zipfile(path):
        return read_npz(path, path, "Check the file, or get it again.")
    return _read_safetensors(path)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Read every array of a safetensors, HDF5 or npz file. Nothing is unpickled."""
    try:
        return _read_any(path)
    except (InputError, OSError, ValueError, TypeError, SafetensorError) as error:
        if form := _other_form(path):
            raise InputError(
                f"{path} is {form}, which repro does not read. It needs {FORMS}. Convert the file, or name a "
                "Hugging Face model such as timm/resnet50.tv_in1k."
            ) from error
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"cannot read {path} as safetensors, HDF5 or npz: {error}\nCheck the file, or get it again."
        ) from error


def _check_naming(path: Path, names: Collection[str], expected: Collection[str]) -> None:
    """Refuse a file whose blocks have none of the expected names, as under a prefix or another library's."""
    if not any(name.startswith("layer") and name in expected for name in names):
        found = f"names such as {min(names)!r:.100}" if names else "no tensors"
        raise InputError(
            f"{path} has {found}. repro needs torchvision's names, such as 'layer1.0.conv1.weight' with no "
            "prefix, or Chainer's, such as 'res2/a/conv1/W'. Rename its tensors."
        )


def _check_shapes(path: Path, tensors: Mapping[str, np.ndarray], architecture_name: str) -> None:
    architecture = ARCHITECTURES[architecture_name]
    expected = dict(_shapes(architecture))
    if "conv1.bias" in tensors:
        expected["conv1.bias"] = (architecture.width,)
    wrong = [name for name, shape in expected.items() if np.shape(tensors.get(name, 0)) != shape]
    # A deeper ResNet holds every name of a shallower one, so extra blocks are an error too.
    extra = [name for name in tensors if re.search(r"conv\d\.weight", name) and name not in expected]
    if wrong or extra:
        cause = f"{wrong[0]} is missing or has another shape" if wrong else f"it also has {extra[0]}"
        raise InputError(
            f"{path} is not a {architecture_name}: {cause}.\n"
            "Make vision.architecture and vision.weights agree."
        )


def load_weights(architecture_name: str, path: Path | None) -> Weights:
    """Read and check a ResNet's weights. No path means seeded ones."""
    architecture = ARCHITECTURES[architecture_name]
    if path is None:
        return Weights(architecture, seeded_tensors(architecture), caffe=False)
    tensors = read_tensors(path)
    caffe = any(name.strip("/") == "conv1/W" for name in tensors)
    if caffe:
        tensors = {torchvision_name(name): tensor for name, tensor in tensors.items()}
    _check_naming(path, tensors, _shapes(architecture))
    _check_shapes(path, tensors, architecture_name)
    return Weights(architecture, tensors, caffe)
