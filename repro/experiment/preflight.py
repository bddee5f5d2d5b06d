"""Checks a run's jobs and files, and the machine. `repro doctor` prints this, and `run` does it first."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from repro.errors import InputError, advising, refuse_any
from repro.experiment.estimate import INTERPRETER_BYTES, Estimate
from repro.experiment.execution import Execution
from repro.experiment.plan import Experiment, Plan, chosen_jobs
from repro.experiment.scoring import finished_tests
from repro.files import free_disk, nearest_existing
from repro.framework import CPU, Device, chainer
from repro.metrics.cleaning import check_datasets
from repro.metrics.java import check_java
from repro.metrics.scoring import needs_java
from repro.progress import log, size_text
from repro.settings import Vision
from repro.store.extension import extension_of
from repro.store.folder import EXTENSION, JOB_KINDS, RunFolder, public_name
from repro.store.job_checks import job_problems, refuse_jobs
from repro.store.provenance import usable_cores
from repro.vision.extraction import check_images
from repro.vision.placement import warn_if_uncached
from repro.vision.weights import load_weights

SECONDS_WATCHED = 0.25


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


def refuse_foreign_folder(run: RunFolder) -> None:
    """A run may begin in a folder that has nothing, or nothing but jobs from other runs."""
    if run.has_begun() or any(run.path.glob(f"{EXTENSION}*/run.json")):
        return
    if run.path.is_file() or any(path.name not in JOB_KINDS for path in run.path.glob("[!.]*")):
        raise InputError(f"{run.path} exists and is not a run, so it is left alone. Choose another --out.")


def _changed_images(plan: Plan) -> list[str]:
    before = plan.run.image_digests() if (plan.run.path / "images.json").exists() else {}
    now = {public_name(name): digest for name, digest in plan.image_digests.items()}
    return [f"{name}: this image has changed" for name in now if before.get(name, now[name]) != now[name]]


def check_jobs(plan: Plan) -> str:
    """Refuse stored jobs whose keys are not the plan's, and links through which others would change."""
    run = plan.run
    for each in run, extension_of(run, plan.recipe.train.epochs):
        if problems := job_problems(each, plan.recipe, plan.inputs, plan.networks):
            refuse_jobs(each, problems + _changed_images(plan))
    unfinished = plan.unfinished()
    unscored = [test.job for test in finished_tests(plan, plan.corpus) if not test.is_scored()]
    written = [plan.folder(job).path for job in unfinished + unscored]
    written += [folder.path for folder in run.job_folders() if not folder.record_file.exists()]
    written += [run.log, run.path / "figures", run.path / "workers", *run.path.glob(f"{EXTENSION}*")]
    refuse_any(
        [str(path) for path in dict.fromkeys(written) if run.leads_outside(path)],
        "this command would write through links that lead out of the run",
        "Put a copy in each link's place.",
    )
    return f"{len(plan.jobs) - len(unfinished)} of {len(plan.jobs)} are finished"


def check_scorer(experiment: Experiment) -> list[Finding]:
    score = experiment.recipe.score
    return [attempt("java", check_java)] if needs_java(score.protocol, score.metrics) else []


def check_weights(vision: Vision, weights: Path | None) -> str:
    if vision.features:
        return "not needed: the features are stored ones"
    style = "Caffe" if load_weights(vision.architecture, weights).caffe else "torchvision"
    return f"{vision.architecture} in {style}'s style"


def _text(plan: Plan) -> str:
    tested = {key for job in chosen_jobs(plan.recipe) for key in job.tests.values()}
    warnings = plan.corpus.warnings = check_datasets(plan.corpus.datasets, tested, plan.recipe)
    for warning in warnings:
        log.warning(f"{warning}.")
    return f"{len(warnings)} warning(s)" if warnings else "fits the tokenizers and the scorer"


def _features(plan: Plan) -> str:
    stores = {store.folder: store for store in plan.stores.values()}
    damaged = sum(store.drop_damaged(plan.image_digests.values()) for store in stores.values())
    lacking = plan.uncached()
    with advising(
        f"Put them into {plan.images.place}, where they win over a zip's. If every copy of one is cut short, "
        "open it in an image editor, and save it again."
    ):
        check_images(plan.recipe.vision, list(lacking.values()), plan.images.read)
    found = f"{len(lacking):,} to extract, all readable" if lacking else "all have been cached, and are sound"
    return f"{found}; {damaged} damaged shard(s) dropped from the cache" if damaged else found


def check_plan(plan: Plan, with_text: bool = True) -> Iterator[Finding]:
    """Check the data, the weights and the stored jobs. The text's check may need Java."""
    captions = sum(len(data.training_pairs()) for data in plan.corpus.datasets.values())
    yield Finding("data", f"{len(plan.image_digests):,} images, {captions:,} training captions")
    yield attempt("jobs", lambda: check_jobs(plan))
    yield attempt("weights", lambda: check_weights(plan.recipe.vision, plan.weights))
    if with_text:
        yield attempt("text", lambda: _text(plan))
    yield attempt("features", lambda: _features(plan))


def _disk(wanted: Sequence[tuple[Path, int]]) -> str:
    by_disk: dict[int, list[tuple[Path, int]]] = {}
    for path, size in wanted:
        by_disk.setdefault(nearest_existing(path).stat().st_dev, []).append((path, size))
    texts = []
    for places in by_disk.values():
        need = sum(size for _, size in places)
        free = free_disk(places[0][0])
        texts.append(f"needs {size_text(need)} of {size_text(free)} free")
        if need > free:
            where = " and ".join(dict.fromkeys(str(path) for path, _ in places))
            raise InputError(
                f"{where}: {texts[-1]}. Make room, or move --data, --out or REPRO_CACHE to another disk."
            )
    return "; ".join(texts) or "needs no more"


def _memory(estimates: Sequence[Estimate], jobs: int) -> str:
    largest = max(estimates, key=lambda each: each.working_bytes)
    training = jobs * (INTERPRETER_BYTES + largest.working_bytes)
    host = max(training, *(each.scoring_bytes for each in estimates))
    places = [("memory", host, psutil.virtual_memory().available)]
    if largest.device != CPU:
        places.append(("GPU memory", largest.working_bytes, largest.device.free_bytes()))
    texts = [f"needs about {size_text(need)} of {size_text(free)} free {name}" for name, need, free in places]
    if any(need > free for _, need, free in places):
        lower = "--jobs or train.batch_size" if jobs > 1 else "train.batch_size"
        raise InputError(f"{'; '.join(texts)}. Free some, or lower {lower}.")
    if streamed := max(each.streamed_bytes for each in estimates):
        texts.append(f"{size_text(streamed)} of features will be streamed")
        warn_if_uncached(streamed, training)
    return "; ".join(texts)


def rounded_time(seconds: float) -> str:
    """Word an estimate to two digits at most, in the largest unit of which it has two."""
    units = (86_400, "days"), (3600, "hours"), (60, "minutes")
    unit, name = next((pair for pair in units if seconds >= 2 * pair[0]), (1, "seconds"))
    return f"{max(2.0, float(f'{seconds / unit:.2g}')):.0f} {name}"


def describe_times(found: Estimate) -> str:
    return ", ".join(f"{name} {rounded_time(seconds)}" for name, seconds in found.seconds.items())


def check_resources(estimates: Sequence[Estimate], jobs: int, timed: bool) -> Iterator[Finding]:
    """Check that there is room for these runs, one after the other, with so many jobs side by side."""
    if download := sum(each.download_bytes for each in estimates):
        yield Finding("download", size_text(download))
    yield attempt("disk", lambda: _disk([place for each in estimates for place in each.disk]))
    if timed:
        yield attempt("memory", lambda: _memory(estimates, jobs))
        total = rounded_time(sum(sum(each.seconds.values()) for each in estimates))
        yield Finding("time", f"about {total} with validation, one job at a time and if none stops early")


def warn_of_busy_cores(execution: Execution) -> None:
    """Stock Chainer uses BLAS's threads, which spin while they wait. Their number sets the rounding."""
    if execution.threads == 1:
        return
    loads = psutil.cpu_percent(SECONDS_WATCHED, percpu=True)
    idle = min(usable_cores(), round(sum(1 - percent / 100 for percent in loads)))
    if idle < (threads := execution.threads * execution.jobs):
        log.warning(
            f"{threads} threads will share {idle} idle core(s), which can be several times slower than fewer "
            f"threads. If the machine stays busy, set OMP_NUM_THREADS={max(1, idle // execution.jobs)}."
        )
