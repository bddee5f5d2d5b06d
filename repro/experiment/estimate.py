"""The disk, memory and time that the rest of a run needs, from its sizes and a few timed steps."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import numpy as np

from repro.backend import Backend
from repro.data.images import ImageFiles
from repro.errors import InputError
from repro.experiment.execution import Execution
from repro.experiment.fetch import find_missing, missing_text, weights_to_download
from repro.experiment.plan import Experiment, Plan
from repro.experiment.synthetic import paper_sizes, random_features, sample_task, synthetic_corpus
from repro.files import cache_folder
from repro.framework import CPU, Device, cuda, gpus_for, inference_mode
from repro.metrics.scoring import java_bytes
from repro.papers import load_recipe
from repro.papers.base import Corpus
from repro.processes import blas_threads
from repro.settings import Vision
from repro.training.captions import generate
from repro.training.loop import make_optimizer, run_updates
from repro.training.task import Job, Task
from repro.vision.extraction import IMAGES_PER_BATCH, Extractor, feature_maker, feature_stores
from repro.vision.feature_cache import fits_on_gpu

TIMED_STEPS = 2
TIMED_IMAGES = 4
DECODED_IMAGES = {"cpu": 12, "gpu": 250}
COPIES_ON_DISK = 5  # of the parameters: the checkpoint's four, and the model
COPIES_IN_MEMORY = 7  # and the gradient, and the copy that is being written
GRIDS_IN_MEMORY = 8  # of a batch's features, counting attention's activations
INTERPRETER_BYTES = 400_000_000


@dataclass
class Resources:
    device: Device  # with the share of its memory that one job gets
    disk: list[tuple[Path, int]] = field(default_factory=list)  # the bytes that each folder will gain
    download_bytes: int = 0
    working_bytes: int = 0  # of the largest job
    scoring_bytes: int = 0
    streamed_bytes: int = 0  # of features that will not stay on a GPU
    seconds: dict[str, float] = field(default_factory=dict)  # for the features, and for each job's seeds


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _seconds_per_image(vision: Vision, backend: Backend) -> float:
    """Seeded weights take as long as trained ones, and noise as long as a photograph."""
    count = max(TIMED_IMAGES, blas_threads()) if backend.device == CPU else IMAGES_PER_BATCH
    extractor = Extractor(vision, None, backend)
    shape = count, vision.size, vision.size, 3
    pixels = list(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    extractor(pixels[:1])  # builds the network, and compiles the kernels
    return _seconds(lambda: extractor(pixels)) / count


def _seconds_per_caption(job: Job, task: Task) -> float:
    """Time the beam search. An untrained model never ends a caption, so it is cut off at a usual length."""
    names, captions = zip(*next(iter(task.datasets.values())).training_pairs(), strict=True)
    length = min(job.recipe.decode.max_length, 2 + round(1.3 * fmean(map(len, captions))))
    decode = job.recipe.decode.model_copy(update={"max_length": length})
    picks = np.arange(DECODED_IMAGES["cpu" if task.features.device == CPU else "gpu"]) % len(names)

    def write(count: int) -> None:
        features = task.features[[names[i] for i in picks[:count]]]
        with inference_mode():
            stepper = task.captioner.stepper(features, [captions[i] for i in picks[:count]])
            generate(stepper, task.captioner.vocabularies["words"], next(iter(job.tests)), decode)

    write(1)
    return _seconds(lambda: write(len(picks))) / len(picks)


def _time_job(plan: Plan, job: Job, task: Task) -> tuple[float, float, float]:
    """Return the seconds of the first epoch, of a later one, and of the test. Epochs include validation."""
    datasets = [plan.corpus.datasets[key] for key in job.tests.values()]
    optimizer = make_optimizer(task)
    random = np.random.default_rng(0)
    first = task.batches(1, random)
    later = task.batches(2, random)
    try:
        caption = _seconds_per_caption(job, task)
        run_updates(task, optimizer, first[:1], random)
        timed = first[:TIMED_STEPS]
        step = _seconds(lambda: run_updates(task, optimizer, timed, random)) / len(timed)
    except FloatingPointError:  # training will report it, for this row alone
        return 0.0, 0.0, 0.0
    in_whole = max(len(data.training_pairs()) for data in datasets)
    in_sample = max(len(data.training_pairs()) for data in task.datasets.values())
    updates = step * len(first) * in_whole / in_sample
    later_updates = updates if len(later) == len(first) else step * len(later)
    validation, test = (
        caption * sum(len(data.splits[split]) for data in datasets) for split in ("val", "test")
    )
    return updates + validation, later_updates + validation, test


def _expected_share(device: Device, request: str, workers: int) -> Device:
    """Return the smallest share of a GPU that a worker gets, if all GPUs are like this one."""
    if device == CPU or (sharing := math.ceil(workers / len(gpus_for(request)))) <= 1:
        return device
    device.give_back_memory()
    return replace(device, memory=cuda.cupy.cuda.runtime.memGetInfo()[0] // sharing)


def estimate(plan: Plan, backend: Backend, execution: Execution, timed: bool = True) -> Resources:
    """Estimate the rest of the run. Nothing is timed if other machines will do the work."""
    timed = timed and execution.local
    unfinished = plan.unfinished()
    vision = plan.recipe.vision
    share = _expected_share(backend.device, execution.device, min(execution.jobs, len(unfinished)))
    backend = replace(backend, device=share)
    found = Resources(share, scoring_bytes=java_bytes(plan.recipe.score.metrics))
    if not unfinished:
        return found

    grid = random_features(vision, 1)
    images = len(plan.uncached(feature_maker(backend.ops, backend.device) if timed else None))
    if images and timed and not vision.features:
        found.seconds["features"] = images * _seconds_per_image(vision, backend)
    if not fits_on_gpu(feature_bytes := grid.nbytes * len(plan.image_digests), share):
        found.streamed_bytes = feature_bytes

    run_bytes = 0
    for name, job in {job.name: job for job in unfinished}.items():
        task = sample_task(job, plan.corpus.datasets, backend, TIMED_STEPS + 1)
        if found.streamed_bytes:
            task.features.leave_the_device()
        size = 4 * task.network.count_params()
        working = COPIES_IN_MEMORY * size + GRIDS_IN_MEMORY * 4 * grid.size * job.recipe.train.batch_size
        found.working_bytes = max(found.working_bytes, working)
        first, later, test = _time_job(plan, job, task) if timed else (0.0, 0.0, 0.0)
        seeds = [each for each in unfinished if each.name == name]
        found.seconds[name] = test * len(seeds)
        for done in (len(plan.kept_epochs(each)) for each in seeds if each.trains):
            run_bytes += size if done else COPIES_ON_DISK * size
            found.seconds[name] += (0 if done else first) + later * (job.recipe.train.epochs - max(done, 1))
    run_bytes += found.working_bytes // 2  # a checkpoint is there twice while it is replaced
    found.disk = [(cache_folder(), grid.nbytes * images), (plan.run.path, run_bytes)]
    if not plan.inputs:  # its data is not all here. Flickr30K is as large from its publisher as from a mirror
        found.download_bytes = find_missing(plan, mirror=True).size + weights_to_download(plan)
        found.disk.append((plan.data, found.download_bytes))
    return found


def _corpus_without_images(experiment: Experiment) -> Corpus:
    """Read the captions if they are here, and otherwise make up some of the paper's sizes."""
    recipe = experiment.recipe
    original = load_recipe(experiment.recipe.paper)
    missing = missing_text(experiment)
    if not missing and recipe.data.images == "all":
        return experiment.read_corpus(images=())
    same_files = (recipe.data.format, recipe.data.captions) == (original.data.format, original.data.captions)
    if missing.by_hand or not same_files or set(experiment.dataset_keys) - paper_sizes(recipe.paper).keys():
        raise InputError("nothing can be estimated before the data is here")
    return synthetic_corpus(recipe, experiment.dataset_keys)


def plan_without_data(experiment: Experiment, corpus: Corpus | None = None) -> Plan:
    """Return a plan that serves for estimates alone."""
    recipe = experiment.recipe
    corpus = corpus or _corpus_without_images(experiment)
    return Plan(
        **vars(experiment),
        corpus=corpus,
        images=ImageFiles(experiment.data_folder(), recipe),
        image_digests={name: name for name in corpus.image_names},
        weights=None,
        inputs={},
        networks={},
        stores=feature_stores(recipe.vision, "unknown"),
    )
