"""Checks a run's files and the machine's resources. `repro doctor` prints this; `repro run` does it first."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from repro.backend import Backend
from repro.errors import InputError, refuse_any
from repro.files import cache_folder, free_disk, nearest_existing
from repro.framework import Device, chainer
from repro.metrics.java import check_java
from repro.metrics.scoring import needs_java
from repro.pipeline.plan import Plan
from repro.pipeline.resuming import check_inputs
from repro.pipeline.state import RunState
from repro.preflight.estimate import Needs, estimate_needs
from repro.preflight.missing import find_missing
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


def _data(plan: Plan) -> str:
    lines = find_missing(plan, mirror=False).lines(plan.folder.root)
    refuse_any(lines, "these files are missing", "`repro fetch` gets those that have an address.")
    captions = sum(len(data.training_pairs()) for data in plan.corpus.datasets.values())
    return f"{len(plan.image_digests):,} images, {captions:,} training captions"


def _weights(plan: Plan) -> str:
    vision = plan.recipe.vision
    if vision.features:
        return "not needed: the features are stored ones"
    style = "Caffe" if load_weights(vision.architecture, plan.weights).caffe else "torchvision"
    return f"{vision.architecture} in {style}'s style"


def _images(state: RunState) -> str:
    plan = state.plan
    check_inputs(state)
    damaged = plan.store.drop_damaged(plan.image_digests.values())
    lacking = plan.images_without_features()
    check_images(plan.recipe.vision, list(lacking.values()), plan.images.read)
    found = f"{len(lacking):,} to extract, all readable" if lacking else "all in the cache, and sound"
    return found + f"; {damaged} damaged shard(s) dropped from the cache" * bool(damaged)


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


def check_files(state: RunState) -> Iterator[Finding]:
    plan, score = state.plan, state.plan.recipe.score
    if needs_java(score.protocol, score.metrics):
        yield attempt("java", check_java)
    basics = [attempt("data", lambda: _data(plan)), attempt("weights", lambda: _weights(plan))]
    yield from basics
    if all(finding.ok for finding in basics):
        yield attempt("features", lambda: _images(state))


def check_resources(state: RunState, backend: Backend, jobs: int, timed: bool) -> Iterator[Finding]:
    """`timed` is false when the heavy work will be done elsewhere, so this machine's speed says nothing."""
    needs = estimate_needs(state, backend, timed)
    wanted = [(cache_folder(), needs.cache_bytes), (state.run.path, needs.run_bytes)]
    yield attempt("disk", lambda: _disk(wanted))
    if timed:
        yield attempt("memory", lambda: _memory(needs, backend.device, jobs))
        parts = f"{clock(needs.feature_seconds)} for features and {clock(needs.training_seconds)} for updates"
        yield Finding(
            "time", f"about {parts}, one job at a time and without early stopping; validation adds to it"
        )
