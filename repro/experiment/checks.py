"""Checks a run's files and the machine's resources. `repro doctor` prints this; `repro run` does it first."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from repro.errors import InputError, advising
from repro.experiment.estimate import Needs
from repro.experiment.missing import find_missing, weights_to_download
from repro.experiment.plan import Plan
from repro.experiment.resuming import check_inputs
from repro.experiment.state import RunState
from repro.files import free_disk, nearest_existing
from repro.framework import Device, chainer
from repro.metrics.java import check_java
from repro.metrics.scoring import needs_java
from repro.progress import clock, log, size_text
from repro.vision.extraction import check_images
from repro.vision.placement import warn_if_uncached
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
    if missing := find_missing(plan, mirror=False):
        raise InputError(missing.summary(plan.folder.root))
    captions = sum(len(data.training_pairs()) for data in plan.corpus.datasets.values())
    return f"{len(plan.image_digests):,} images, {captions:,} training captions"


def _weights(plan: Plan, has_data: bool) -> str:
    vision = plan.recipe.vision
    if vision.features:
        return "not needed: the features are stored ones"
    if not has_data and weights_to_download(plan):
        return f"not checked: {vision.weights} will be downloaded after the data"
    style = "Caffe" if load_weights(vision.architecture, plan.weights).caffe else "torchvision"
    return f"{vision.architecture} in {style}'s style"


def _text(state: RunState) -> str:
    warnings = state.plan.text_warnings
    for warning in warnings:
        log.warning(f"{warning}.")
    return f"{len(warnings)} warning(s)" if warnings else "fits the tokenizers and the scorer"


def _images(state: RunState) -> str:
    plan = state.plan
    check_inputs(state)
    damaged = plan.store.drop_damaged(plan.image_digests.values())
    lacking = plan.images_without_features()
    with advising(
        f"Put them into {plan.images.place}, where they win over a zip's. If every copy of one is cut short, "
        "open it in an image editor, and save it again."
    ):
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
            where = " and ".join(dict.fromkeys(str(path) for path, _ in places))
            raise InputError(
                f"{where}: {texts[-1]}. Make room, or move --data, --out or REPRO_CACHE to another disk."
            )
    return "; ".join(texts)


def _memory(needs: Needs, device: Device, jobs: int) -> str:
    host = max(needs.host_bytes * jobs, needs.scoring_bytes)
    places = [("memory", host, psutil.virtual_memory().available)]
    places += [] if device.gpu is None else [("GPU memory", needs.gpu_bytes, device.free_bytes())]
    texts = [f"needs about {size_text(need)} of {size_text(free)} free {name}" for name, need, free in places]
    if any(need > free for _, need, free in places):
        raise InputError(
            f"{'; '.join(texts)}. Free some, or lower {'--jobs or ' * (jobs > 1)}train.batch_size."
        )
    if needs.streamed_bytes:
        texts.append(f"{size_text(needs.streamed_bytes)} of features will be streamed")
        warn_if_uncached(needs.streamed_bytes, needs.host_bytes * jobs)
    return "; ".join(texts)


def check_files(state: RunState) -> Iterator[Finding]:
    plan, score = state.plan, state.plan.recipe.score
    java = [attempt("java", check_java)] if needs_java(score.protocol, score.metrics) else []
    data = attempt("data", lambda: _data(plan))
    weights = attempt("weights", lambda: _weights(plan, data.ok))
    yield from [*java, data, weights]
    if data.ok and all(finding.ok for finding in java):
        yield attempt("text", lambda: _text(state))
    if data.ok and weights.ok:
        yield attempt("features", lambda: _images(state))


def describe_time(needs: Needs) -> str:
    return (
        f"about {clock(needs.feature_seconds)} for features and {clock(needs.training_seconds)} for updates"
    )


def check_resources(needs: Needs, device: Device, jobs: int, timed: bool) -> Iterator[Finding]:
    """`timed` is false when the heavy work will be done elsewhere, so this machine's speed says nothing."""
    if needs.download_bytes:
        yield Finding("download", size_text(needs.download_bytes))
    yield attempt("disk", lambda: _disk(needs.disk))
    if timed:
        yield attempt("memory", lambda: _memory(needs, device, jobs))
        yield Finding(
            "time", f"{describe_time(needs)}, one job at a time and without early stopping or validation"
        )
