"""Checks all that can be known before a run starts. `repro doctor` prints it; `repro run` does it first."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from repro.errors import InputError, refuse_any
from repro.files import cache_folder, free_disk, nearest_existing
from repro.framework import Device, chainer
from repro.metrics.java import check_java
from repro.metrics.scoring import needs_java
from repro.pipeline.estimate import Needs, estimate_needs
from repro.pipeline.jobs import Workshop
from repro.pipeline.missing import find_missing
from repro.pipeline.resuming import check_inputs
from repro.progress import clock, size_text
from repro.vision.extraction import check_images
from repro.vision.weights import load_weights


class Finding(NamedTuple):
    topic: str
    text: str
    ok: bool = True


def attempt(topic: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, check())
    except InputError as error:
        return Finding(topic, str(error), ok=False)


def describe_device(device: Device) -> str:
    return f"{device.gpu_name() or 'CPU'} ({device}), Chainer {chainer.__version__}"


def _data(workshop: Workshop) -> str:
    plan = workshop.plan
    lines = find_missing(plan, mirror=False).lines(plan.folder.root)
    refuse_any(lines, "these files are missing", "`repro fetch` gets those that have an address.")
    captions = sum(len(data.training_pairs()) for data in plan.corpus.datasets.values())
    return f"{len(plan.image_digests):,} images, {captions:,} training captions"


def _weights(workshop: Workshop) -> str:
    vision = workshop.plan.recipe.vision
    if vision.features:
        return "not needed: the features are stored ones"
    style = "Caffe" if load_weights(vision.architecture, workshop.plan.weights).caffe else "torchvision"
    return f"{vision.architecture} in {style}'s style"


def _images(workshop: Workshop) -> str:
    check_inputs(workshop.plan, workshop.run)
    lacking = workshop.images_without_features()
    check_images(workshop.extractor, list(lacking.values()), workshop.plan.images.read)
    return f"{len(lacking):,} to extract, all readable" if lacking else "all in the cache"


def _disk(wanted: Sequence[tuple[Path, int]]) -> str:
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for path, size in wanted:
        by_disk.setdefault(nearest_existing(path).stat().st_dev, []).append((path, size))
    texts = []
    for places in by_disk.values():
        need, free = sum(size for _, size in places), free_disk(places[0][0])
        texts.append(f"needs {size_text(need)} of {size_text(free)} free")
        if need > free:
            where = " and ".join(str(path) for path, _ in places)
            raise InputError(
                f"{where}: {texts[-1]}. Make room, or move --out or REPRO_CACHE to another disk."
            )
    return "; ".join(texts)


def _memory(needs: Needs, device: Device, jobs: int) -> str:
    host = max(needs.host_bytes * jobs, needs.scoring_bytes)
    places = [("memory", host, psutil.virtual_memory().available)]
    places += [] if device.gpu is None else [("GPU memory", needs.gpu_bytes, device.free_bytes())]
    texts = [f"needs about {size_text(need)} of {size_text(free)} free {name}" for name, need, free in places]
    if any(need > free for _, need, free in places):
        raise InputError(f"{'; '.join(texts)}. Free some, or lower --jobs or train.batch_size.")
    return "; ".join(texts)


def examine(workshop: Workshop, jobs: int = 1, here: bool = True) -> Iterator[Finding]:
    """`here` is false when a cluster will do the heavy work, so that this machine's speed says nothing."""
    score = workshop.plan.recipe.score
    if needs_java(score.protocol, score.metrics):
        yield attempt("java", check_java)
    basics = [attempt("data", lambda: _data(workshop)), attempt("weights", lambda: _weights(workshop))]
    yield from basics
    if not all(finding.ok for finding in basics):
        return
    yield (features := attempt("features", lambda: _images(workshop)))
    if not features.ok:
        return
    needs = estimate_needs(workshop, timed=here)
    yield attempt(
        "disk", lambda: _disk([(cache_folder(), needs.cache_bytes), (workshop.run.path, needs.run_bytes)])
    )
    if here:
        yield attempt("memory", lambda: _memory(needs, workshop.device, jobs))
        parts = f"{clock(needs.feature_seconds)} for features and {clock(needs.training_seconds)} for updates"
        yield Finding(
            "time", f"about {parts}, one job at a time and without early stopping; validation adds to it"
        )
