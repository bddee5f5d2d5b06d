"""Fills the feature cache with whatever it lacks."""

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from repro.backend import Backend
from repro.data.images import load_grid
from repro.data.pixels import load_pixels
from repro.errors import InputError, refuse_any
from repro.files import remove_unfinished, value_digest
from repro.framework import CPU, Chain, Device
from repro.processes import blas_threads, precision, thread_pool
from repro.progress import progress_bar
from repro.settings import Vision
from repro.vision.feature_cache import FeatureStore
from repro.vision.resnet import build_resnet, extract
from repro.vision.weights import ARCHITECTURES, load_weights

IMAGES_PER_BATCH = 32
IMAGES_PER_SHARD = 8 * IMAGES_PER_BATCH
STORED = "stored"  # stands for the weights' hash when features come from files


def feature_maker(ops: str, device: Device) -> str:
    """Name the code and the kind of device that extract features. Each rounds in its own way."""
    return f"{ops} on cpu" if device == CPU else f"{ops} on gpu in {precision()}"


def _probe_picture(mode: str) -> bytes:
    """Return a small PNG whose sides differ, and in RGBA one that is partly transparent."""
    pixels = (np.arange(40 * 56 * 4).reshape(40, 56, 4) ** 2 // 97 % 256).astype(np.uint8)
    stream = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, "PNG")
    return stream.getvalue()


def probe_features(vision: Vision) -> list[float]:
    """Measure what the preprocessing and the stock ResNet compute, on a fixed picture at a tiny size."""
    tiny = vision.model_copy(update={"architecture": "resnet-small", "size": 32, "grid": 1, "features": ""})
    pixels = load_pixels(_probe_picture("RGB"), "the probe", tiny)
    features = Extractor(tiny, None, Backend(CPU)).unrounded(pixels[None])
    return [float(features.mean()), float(features.std())]


def feature_stores(vision: Vision, weights_digest: str) -> dict[str, FeatureStore]:
    """Open the cache of each `feature_maker`. Within one, equal images have equal features."""
    makers = [feature_maker(ops, device) for ops in ("fused", "stock") for device in (CPU, Device(0))]
    pixels = load_pixels(_probe_picture("RGBA"), "the probe", vision)
    key = {
        "weights": weights_digest,
        "shape": [vision.architecture, vision.size, vision.grid],
        "preprocessing": [vision.resize, vision.exif],
        "pixels": hashlib.sha256(pixels.tobytes()).hexdigest(),
        "network": [f"{value:.3g}" for value in probe_features(vision)],  # too few digits to show rounding
    }
    return {maker: FeatureStore(value_digest([key, "" if vision.features else maker])) for maker in makers}


def storage_type(vision: Vision) -> type:
    return np.float32 if vision.grid == 1 else np.float16


def decode_input(raw: bytes, name: object, vision: Vision) -> np.ndarray:
    """An image's pixels, or the stored features that stand in for it."""
    if not vision.features:
        return load_pixels(raw, name, vision)
    return load_grid(raw, name, vision.grid, ARCHITECTURES[vision.architecture].channels)


@dataclass
class Extractor:
    vision: Vision
    weights: Path | None
    backend: Backend

    @cached_property
    def resnet(self) -> Chain:
        return self.backend.place(build_resnet(load_weights(self.vision.architecture, self.weights)))

    def unrounded(self, decoded: np.ndarray) -> np.ndarray:
        return decoded if self.vision.features else extract(self.resnet, decoded, self.vision.grid)

    def __call__(self, decoded: Sequence[np.ndarray]) -> np.ndarray:
        """(N, regions, channels), rounded as the cache stores them."""
        return self.rounded(self.unrounded(np.stack(decoded)))

    def rounded(self, features: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            features = features.astype(storage_type(self.vision))
        if not np.isfinite(features).all():
            raise InputError("the features are not finite. Check vision.weights, or vision.features.")
        return features


def check_images(vision: Vision, names: Sequence[str], read: Callable[[str], bytes]) -> None:
    """Decoding is cheap beside the ResNet, so every damaged file is named before the long work."""

    def problems_of(name: str) -> list[str]:
        try:
            decode_input(read(name), name, vision)
        except InputError as error:
            return [str(error)]
        return []

    problems: list[str] = []
    with thread_pool(blas_threads()) as pool, progress_bar("checking", len(names), "images") as advance:
        for found in pool.map(problems_of, names):
            problems += found
            advance(1)
    refuse_any(problems, "some images cannot be read", "Replace them with sound copies.")


def fill_store(
    store: FeatureStore, extractor: Extractor, names: Mapping[str, str], read: Callable[[str], bytes]
) -> None:
    """Extract the features that the store lacks. `names` has an image's name for each content hash.

    While the device works on a batch, threads decode the next one, and round and save the last.
    """

    def decode(digest: str) -> np.ndarray:
        raw = read(names[digest])
        if hashlib.sha256(raw).hexdigest() != digest:  # it would poison the cache for every run
            raise InputError(
                f"{names[digest]} has changed since the run began. Restore it, or choose another --out."
            )
        return decode_input(raw, names[digest], extractor.vision)

    def decoded_batches(digests: Sequence[str]) -> Iterator[np.ndarray]:
        ahead = pool.map(decode, digests[:IMAGES_PER_BATCH])
        for start in range(IMAGES_PER_BATCH, len(digests) + IMAGES_PER_BATCH, IMAGES_PER_BATCH):
            batch = ahead
            ahead = pool.map(decode, digests[start : start + IMAGES_PER_BATCH])
            yield np.stack(list(batch))

    def save(shard: Sequence[str], features: Sequence[Future[np.ndarray]]) -> None:
        store.add(shard, np.concatenate([batch.result() for batch in features]))

    with store.lock(), thread_pool(blas_threads()) as pool, ThreadPoolExecutor(1) as writer:
        remove_unfinished(store.folder)
        store.refresh()  # another run may have done the work while we waited
        digests = [digest for digest in names if digest not in store]
        batches = decoded_batches(digests)
        saving = writer.submit(lambda: None)
        with progress_bar("extracting features", len(digests), "images") as advance:
            for start in range(0, len(digests), IMAGES_PER_SHARD):
                features = []
                for batch in islice(batches, IMAGES_PER_SHARD // IMAGES_PER_BATCH):
                    features.append(writer.submit(extractor.rounded, extractor.unrounded(batch)))
                    advance(len(batch))
                saving.result()
                saving = writer.submit(save, digests[start : start + IMAGES_PER_SHARD], features)
            saving.result()
