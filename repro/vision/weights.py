"""ImageNet weights: where they come from, and reading them under torchvision's names."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from repro.errors import InputError, first_cause
from repro.files import cache_folder, configs_folder, file_digest, write_json
from repro.npz import read_npz
from repro.progress import log
from repro.recipe import read_toml
from repro.records import read_record
from repro.settings import is_hub_name

SEEDED = "seeded"
NEVER_READ = dict.fromkeys([".pth", ".pt", ".bin", ".ckpt"], "PyTorch's pickled form") | {
    ".caffemodel": "Caffe's form"
}


class Architecture(NamedTuple):
    width: int
    blocks: tuple[int, ...]

    @property
    def channels(self) -> int:
        return 4 * self.width << (len(self.blocks) - 1)

    def bottlenecks(self) -> Iterator[tuple[str, int, int, int]]:
        """Each block's name, input channels, inner width and stride."""
        inputs = self.width
        for stage, count in enumerate(self.blocks):
            for block in range(count):
                width = self.width << stage
                yield f"layer{stage + 1}.{block}", inputs, width, 2 if stage and not block else 1
                inputs = 4 * width

    def convolutions(self) -> Iterator[tuple[str, str, tuple[int, ...]]]:
        """The name of each convolution and of its batch norm, and its shape."""
        yield "conv1", "bn1", (self.width, 3, 7, 7)
        for name, inputs, width, _ in self.bottlenecks():
            yield f"{name}.conv1", f"{name}.bn1", (width, inputs, 1, 1)
            yield f"{name}.conv2", f"{name}.bn2", (width, width, 3, 3)
            yield f"{name}.conv3", f"{name}.bn3", (4 * width, width, 1, 1)
            if name.endswith(".0"):
                yield f"{name}.downsample.0", f"{name}.downsample.1", (4 * width, inputs, 1, 1)

    def parameters(self) -> int:
        return sum(int(np.prod(shape)) + 2 * shape[0] for *_, shape in self.convolutions())


ARCHITECTURES = {
    "resnet50": Architecture(64, (3, 4, 6, 3)),
    "resnet152": Architecture(64, (3, 8, 36, 3)),
    "resnet-small": Architecture(16, (1, 1, 1)),
}
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Weights:
    architecture: Architecture
    tensors: dict[str, np.ndarray]
    caffe: bool  # He et al.'s first release, which differs in strides, pooling, epsilon and input


def seeded_tensors(architecture: Architecture) -> dict[str, np.ndarray]:
    """Random weights that keep activations near 1. RandomState's stream is the same in every NumPy."""
    tensors = {}
    for convolution, norm, shape in architecture.convolutions():
        draw = np.random.RandomState(zlib.crc32(convolution.encode())).uniform
        tensors[f"{convolution}.weight"] = draw(-1, 1, shape) * np.sqrt(6 / np.prod(shape[1:]))
        gain = 0.2 if norm.endswith("bn3") else 1.0  # or fifty residual sums would overflow float16
        ranges = (0.8 * gain, 1.2 * gain), (-0.1, 0.1), (-0.1, 0.1), (0.8, 1.2)
        for part, (low, high) in zip(NORM_PARTS, ranges, strict=True):
            tensors[f"{norm}.{part}"] = draw(low, high, shape[0])
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def _revision(name: str) -> str | None:
    return read_toml(configs_folder() / "sources" / "weights.toml").get(name)


def cached_from_hub(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a valid name, which the download will say
        cached = try_to_load_from_cache(name, "model.safetensors", revision=_revision(name))
        if isinstance(cached, str):
            return Path(cached)
    return None


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        log.info(f"downloading the weights {name} from Hugging Face; a ResNet has 100 to 250 MB")
        return Path(hf_hub_download(name, "model.safetensors", revision=_revision(name)))
    except Exception as error:  # the hub passes on its HTTP library's errors
        origin = first_cause(error)
        cause = str(origin).strip().partition("\n")[0] or type(origin).__name__
        raise InputError(
            f"the weights {name} are not available from Hugging Face: {cause}\n"
            "Check the name and the network, or give a local file as vision.weights."
        ) from error


def locate_weights(weights: str, data: Path) -> Path | None:
    """The file, or None for seeded weights."""
    if weights == SEEDED:
        return None
    for path in (Path(weights).expanduser(), data / weights):
        if path.is_file():
            return path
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
    note = cache_folder() / "weights" / f"{digest}.json"
    path = Path(read_record(str, note, "Delete it.")) if note.is_file() else None
    return path if path and path.is_file() else None


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Every array of a safetensors, HDF5 or npz file. Nothing is unpickled."""
    import h5py

    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                names: list[str] = []
                file.visit(names.append)
                return {n: np.asarray(file[n]) for n in names if isinstance(file[n], h5py.Dataset)}
        if zipfile.is_zipfile(path):
            return read_npz(path, path, "Check the file, or get it again.")
        return load_file(path)
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(
            f"cannot read {path} as safetensors, HDF5 or npz: {error}\nCheck the file, or get it again."
        ) from error


_CHAINER_PARTS = {"W": "weight", "b": "bias", "gamma": "weight", "beta": "bias"}
_CHAINER_PARTS |= {"avg_mean": "running_mean", "avg_var": "running_var"}


def torchvision_name(chainer_name: str) -> str:
    """res3/a/conv4/W becomes layer2.0.downsample.0.weight, and res3/b1/bn1/beta layer2.1.bn1.bias."""
    *path, part = chainer_name.strip("/").split("/")
    if match := re.fullmatch(r"res(\d)/(?:a|b(\d+))/(\w+)", "/".join(path)):
        layer = {"conv4": "downsample.0", "bn4": "downsample.1"}.get(match[3], match[3])
        path = [f"layer{int(match[1]) - 1}", match[2] or "0", layer]
    return ".".join([*path, _CHAINER_PARTS.get(part, part)])


def load_weights(architecture_name: str, path: Path | None) -> Weights:
    architecture = ARCHITECTURES[architecture_name]
    if path is None:
        return Weights(architecture, seeded_tensors(architecture), caffe=False)
    try:
        tensors = read_tensors(path)
    except InputError as error:
        if path.suffix.lower() not in NEVER_READ:
            raise
        raise InputError(
            f"{path} is in {NEVER_READ[path.suffix.lower()]}, which repro does not read. It needs "
            f"safetensors: convert it, or name a Hugging Face model such as timm/{architecture_name}.tv_in1k."
        ) from error
    caffe = any(name.strip("/") == "conv1/W" for name in tensors)
    if caffe:
        tensors = {torchvision_name(name): tensor for name, tensor in tensors.items()}
    expected: dict[str, tuple[int, ...]] = {}
    for convolution, norm, shape in architecture.convolutions():
        expected[f"{convolution}.weight"] = shape
        expected |= {f"{norm}.{part}": shape[:1] for part in NORM_PARTS}
    if "conv1.bias" in tensors:
        expected["conv1.bias"] = (architecture.width,)
    # A deeper ResNet holds every name of a shallower one, so extra blocks are an error too.
    extra = [name for name in tensors if re.search(r"conv\d\.weight", name) and name not in expected]
    wrong = [name for name, shape in expected.items() if np.shape(tensors.get(name, 0)) != shape]
    if wrong or extra:
        cause = f"{wrong[0]} is missing or has another shape" if wrong else f"it also has {extra[0]}"
        raise InputError(
            f"{path} is not a {architecture_name} under torchvision's or Chainer's names: {cause}.\n"
            "Make vision.architecture and vision.weights agree."
        )
    return Weights(architecture, tensors, caffe)
