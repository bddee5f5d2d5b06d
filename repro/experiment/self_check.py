"""`--ops`: the one place that chooses, after comparing fused with stock on the device that does the work."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.plan import Plan
from repro.experiment.synthetic import random_features, sample_task
from repro.framework import Device, chainer, inference_mode, to_host
from repro.models.decoder import Beams, SearchRule, Stepper
from repro.models.parameters import normal, parameter_arrays
from repro.ops.backend import FusedBackend
from repro.processes import precision
from repro.progress import log, published_as
from repro.settings import Recipe, Vision
from repro.store.records import Ops, SelfCheck
from repro.training.captions import Captioner
from repro.training.loop import run_updates
from repro.training.task import Job
from repro.vision.extraction import Extractor, decode_input

TOLERANCE = {"float32": 1e-3, "tf32": 3e-2}  # of a difference's norm, as a share of stock's norm
IMAGES = 2
UPDATES = 2  # the second is the first that reads Adam's moments
BEAM_STEPS = 3
LEARNING_RATE = 1e-3
NEGLIGIBLE = 1e-3
STOCK = "slower, and the same up to rounding (on a GPU, its rounding varies from run to run)"


class Gap(NamedTuple):
    size: float
    what: str


Check = Callable[[Backend, Backend], Iterable[Gap]]  # of the stock backend and the fused one


def _gap(what: str, stock: np.ndarray, fused: np.ndarray, floor: float = 1e-30) -> Gap:
    size = np.linalg.norm(np.subtract(fused, stock)) / max(float(np.linalg.norm(stock)), floor)
    return Gap(float(size) if np.isfinite(size) else np.inf, what)


def _floor(arrays: Mapping[str, np.ndarray]) -> float:
    return NEGLIGIBLE * float(np.linalg.norm([np.linalg.norm(array) for array in arrays.values()]))


def _gaps(what: str, stock: Mapping[str, np.ndarray], fused: Mapping[str, np.ndarray]) -> list[Gap]:
    """Each array apart, or a small one would be lost in the whole. The floor is for one of mere rounding."""
    floor = _floor(stock)
    return [_gap(f"{what} of {name}", array, fused[name], floor or 1e-30) for name, array in stock.items()]


def compare_features(
    vision: Vision, weights: Path | None, images: Sequence[bytes], *backends: Backend
) -> Iterator[Gap]:
    pixels = np.stack([decode_input(raw, "an image", vision) for raw in images])
    stock, fused = (Extractor(vision, weights, backend).unrounded(pixels) for backend in backends)
    yield _gap("the ResNet's features", stock, fused)


def compare_beam_steps(
    name: str, recipe: Recipe, captioners: Sequence[Captioner], *backends: Backend
) -> list[Gap]:
    """Both read the words that fused chose, so that a near tie cannot part their ways."""
    random = np.random.default_rng(0)
    width = recipe.decode.beam
    gaps = []
    grids = random_features(recipe.vision, BEAM_STEPS + 2)
    words = [word for vocabulary in captioners[0].vocabularies.values() for word in vocabulary.words[:6]]
    with inference_mode():
        stock, fused = (
            captioner.stepper(
                backend.to_float32(backend.device.xp.asarray(grids)), [words[i:] for i in range(len(grids))]
            )
            for captioner, backend in zip(captioners, backends, strict=True)
        )
        tokens = np.zeros((len(grids), 1), int)
        for _ in range(BEAM_STEPS):
            expected = np.exp(to_host(stock.log_probabilities(tokens))).reshape(*tokens.shape, -1)
            chosen, logs = fused.step(tokens, width)
            for probabilities in np.take_along_axis(expected, chosen, 2), -np.sort(-expected)[..., :width]:
                gaps.append(_gap(f"{name}'s likeliest words", probabilities, np.exp(logs)))
            going = np.arange(1, len(tokens))
            parents = random.integers(tokens.shape[1], size=(len(going), width))
            tokens = chosen[going[:, None], parents, np.arange(width) % chosen.shape[2]]
            for stepper in stock, fused:
                stepper.keep(going, parents)
        return gaps + compare_extensions(name, fused, tokens, banned=int(chosen[-1, 0, 0]))


def compare_extensions(name: str, fused: Stepper, tokens: np.ndarray, banned: int) -> list[Gap]:
    """Both choose from fused's probabilities, so they must agree exactly, in ties too."""
    rule = SearchRule(tokens.shape[1], end=int(tokens[0, 0]), banned=banned)
    last = Beams(tokens, np.zeros_like(tokens), np.zeros(tokens.shape))
    twin = copy(fused)
    gaps = []
    for found in zip(*fused.extend(last, rule, BEAM_STEPS), strict=True):
        last = Stepper.extend(twin, last, rule, 1).at(0)
        twin.keep(np.arange(len(tokens)), last.parents)
        differs = not all(map(np.array_equal, last, found))
        gaps.append(Gap(float(differs), f"{name}'s choice of hypotheses"))
    return gaps


class _Outcome(NamedTuple):
    captioner: Captioner
    losses: dict[str, np.ndarray]
    gradients: dict[str, np.ndarray]  # Adam's running mean of them, after clipping
    steps: dict[str, np.ndarray]


def _train_briefly(plan: Plan, job: Job, backend: Backend) -> _Outcome:
    task = sample_task(job, plan.corpus.datasets, backend, UPDATES)
    random = np.random.default_rng(0)
    for _, parameter in sorted(task.network.namedparams()):
        if not parameter.array.any():  # a bias of zeros would hide a kernel that drops it
            parameter.array[...] = parameter.xp.asarray(0.1 * normal(random, *parameter.shape))
    optimizer = backend.adam(task.network, LEARNING_RATE, job.recipe.train.clip_norm)
    before = parameter_arrays(optimizer.target)
    state = chainer.serializers.DictionarySerializer(path="/")
    losses = run_updates(task, optimizer, task.batches(1, random)[:UPDATES], random)
    state.save(optimizer)
    return _Outcome(
        task.captioner,
        {name: np.array(loss) for name, loss in losses.items()},
        {name: state.target[f"{name}/m"] for name in optimizer.target.parameters},
        {name: after - before[name] for name, after in parameter_arrays(optimizer.target).items()},
    )


def compare_job(plan: Plan, job: Job, *backends: Backend) -> Iterator[Gap]:
    stock, fused = (_train_briefly(plan, job, backend) for backend in backends)
    yield from _gaps(f"{job.name}'s loss", stock.losses, fused.losses)
    yield from _gaps(f"{job.name}'s gradient", stock.gradients, fused.gradients)
    # Adam makes a step even of a gradient that is mere rounding, as a bias has before batch normalisation.
    rounding = TOLERANCE[precision()] * _floor(stock.gradients)
    steps = {name: stock.steps[name] for name, m in stock.gradients.items() if np.linalg.norm(m) >= rounding}
    yield from _gaps(f"{job.name}'s update", steps, fused.steps)
    fused.captioner.network.copyparams(stock.captioner.network)
    yield from compare_beam_steps(job.name, job.recipe, [stock.captioner, fused.captioner], *backends)


def run_checks(plan: Plan, jobs: Sequence[Job], with_images: bool) -> list[Check]:
    """Return the checks for a process that will run these jobs, and perhaps extract features."""
    distinct = {job.name if job.base else job.network: job for job in jobs}
    checks: list[Check] = [partial(compare_job, plan, job) for job in distinct.values()]
    vision = plan.recipe.vision
    if with_images and not vision.features:
        raw = [plan.images.read(name) for name in list(plan.image_digests)[:IMAGES]]
        checks.insert(0, partial(compare_features, vision, plan.weights, raw))
    return checks


def self_check(device: Device, checks: Sequence[Check]) -> SelfCheck:
    """Run the checks under both backends, and say whether they agree."""
    began = time.monotonic()
    tolerance = TOLERANCE[precision()]
    worst = 0.0
    gaps = (gap for check in checks for gap in check(Backend(device), FusedBackend(device)))
    try:
        with np.errstate(all="ignore"):
            for size, what in gaps:
                if size > tolerance:
                    return SelfCheck(passed=False, detail=f"{what} is off by {size:.2g} of stock's norm")
                worst = max(worst, size)
    except (InputError, OSError, MemoryError):  # stock would meet these too
        raise
    except Exception as error:  # CuPy's errors, of compiling and of launching, share no narrower base
        log.warning(
            f"the self-check has met an error: {' '.join(str(error).split())[:300]}",
            extra=published_as("the self-check has met an error"),
        )
        return SelfCheck(passed=False, detail=f"it stopped with {type(error).__name__}")  # archives hold this
    seconds = time.monotonic() - began
    return SelfCheck(passed=True, detail=f"fused equals stock to {worst:.0e} of its norm ({seconds:.1f} s)")


def choose_backend(ops: str, device: Device, checks: Sequence[Check]) -> Backend:
    """`ops` is auto, fused or stock. No checks means that there is no work for the fused code."""
    if ops == "stock" or not checks:
        return Backend(device)
    result = self_check(device, checks)
    if result.passed:
        return FusedBackend(device, result)
    problem = f"the fused operations failed their self-check on {device}: {result.detail}."
    if ops == "fused" or not device.works():  # after a bad memory access, CUDA serves this process no more
        raise InputError(f"{problem}\nPass --ops stock, which is {STOCK}.")
    log.warning(
        f"{problem} Going on with --ops stock, which is {STOCK}.",
        extra=published_as(
            f"the fused operations failed their self-check on {device}, so stock Chainer does the work"
        ),
    )
    return Backend(device, result)


def recorded_backend(ops: Ops | None, device: Device) -> Backend:
    """The one that an earlier check on this device has chosen."""
    return FusedBackend(device) if ops == "fused" else Backend(device)
