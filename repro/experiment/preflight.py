"""Checks a run's jobs and files, and the machine. `repro doctor` prints this, and `run` does it first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from repro.errors import InputError, advising, refuse_any
from repro.experiment.estimate import INTERPRETER_BYTES, Resources, plan_without_data
from repro.experiment.execution import Execution
from repro.experiment.fetch import Missing, weights_to_download
from repro.experiment.plan import Experiment, Plan, load_plan
from repro.experiment.scoring import unscored_tests
from repro.files import free_disk, nearest_existing
from repro.framework import CPU
from repro.metrics.cleaning import check_datasets
from repro.metrics.java import check_java
from repro.metrics.scoring import needs_java
from repro.papers.base import Corpus
from repro.progress import PUBLIC, log, published_as, size_text
from repro.report.formats import section_as_text
from repro.report.layout import data_checks
from repro.store.folder import EXTENSION, public_name
from repro.store.job_checks import job_problems, refuse_jobs
from repro.store.provenance import usable_cores
from repro.vision.extraction import check_images
from repro.vision.feature_cache import warn_if_uncached
from repro.vision.weights import load_weights, locate_weights

SECONDS_WATCHED = 0.25


@dataclass
class Checks:
    """Takes the results of checks. A run logs them and refuses those that fail, and `doctor` prints all.

    An archive's log has those that pass, so their text must name no path.
    """

    prints: bool = False
    scope: str = ""  # goes before each topic
    problems: list[str] = field(default_factory=list)

    def note(self, topic: str, text: str, ok: bool = True) -> None:
        line = f"{self.scope}, {topic}: {text}".removeprefix(", ")
        if not ok:
            self.problems.append(text)
        if self.prints:
            print(f"{'ok' if ok else 'FAILED':6}  " + line.replace("\n", "\n" + " " * 8))
        elif ok:
            log.info(line, extra=published_as(f"check, {topic}: {text}"))

    def run(self, topic: str, check: Callable[..., str], *arguments: object) -> bool:
        """Note what the check returns, or the InputError that it raises. Return whether it has passed."""
        try:
            self.note(topic, check(*arguments))
        except InputError as error:
            self.note(topic, str(error), ok=False)
            return False
        return True

    def refuse_problems(self) -> None:
        """Refuse all that have failed so far at once, unless they have been printed."""
        if self.problems and not self.prints:
            raise InputError("\n".join(self.problems))


def _changed_images(plan: Plan) -> list[str]:
    before = plan.run.image_digests() if (plan.run.path / "images.json").exists() else {}
    now = {public_name(name): digest for name, digest in plan.image_digests.items()}
    return [f"{name}: this image has changed" for name in now if before.get(name, now[name]) != now[name]]


def check_jobs(plan: Plan) -> str:
    """Refuse stored jobs whose keys are not the plan's, absent models, and links out of the run."""
    run = plan.run
    for each in run, run.extension(plan.recipe.train.epochs):
        if problems := job_problems(each, plan.recipe, plan.planned_jobs(), plan.inputs, plan.networks):
            refuse_jobs(each, problems + _changed_images(plan))
    unfinished = plan.unfinished()
    refuse_any(
        [
            f"{job} needs {plan.folder(job.needs).label}/model.npz"
            for job in unfinished
            if job.needs and plan.summary(job.needs) and not plan.folder(job.needs).model.exists()
        ],
        f"{run.path} lacks models, as does an archive that was made without --with-models",
        "Put them back, or train these rows under new --seeds or in another --out.",
    )
    unscored = [test.job for test in unscored_tests(plan)]
    written = [plan.folder(job).path for job in unfinished + unscored]
    written += [folder.path for folder in run.job_folders() if not folder.record_file.exists()]
    written += [
        run.log,
        run.events,
        run.path / "figures",
        run.path / "workers",
        *run.path.glob(f"{EXTENSION}*"),
    ]
    refuse_any(
        [str(path) for path in dict.fromkeys(written) if run.leads_outside(path)],
        "this command would write through links that lead out of the run",
        "Put a copy in each link's place.",
    )
    return f"{len(plan.jobs) - len(unfinished)} of {len(plan.jobs)} are finished"


def _data(corpus: Corpus) -> str:
    """Log how the data's counts compare with the authors', and what else there is to note of it."""
    if corpus.checks:
        log.info(section_as_text(data_checks(corpus.checks)))
    for cause in dict.fromkeys(check.cause for check in corpus.checks if check.cause):
        log.warning(f"the data's counts are not the authors'. Likely cause: {cause}.", extra=PUBLIC)
    for note in corpus.notes:
        log.info(note)
    captions = sum(len(data.training_pairs()) for data in corpus.datasets.values())
    return f"{len(corpus.image_names):,} images, {captions:,} training captions"


def _weights(experiment: Experiment) -> str:
    vision = experiment.recipe.vision
    if vision.features:
        return "not needed: the features are stored ones"
    if weights_to_download(experiment):
        return f"not checked: {vision.weights} will be downloaded after the data"
    weights = load_weights(vision.architecture, locate_weights(vision.weights, experiment.data))
    return f"{vision.architecture} in {'Caffe' if weights.caffe else 'torchvision'}'s style"


def _text(plan: Plan) -> str:
    tested = {key for job in plan.jobs for key in job.tests.values()}
    warnings = check_datasets(plan.corpus.datasets, tested, plan.recipe)
    for warning in warnings:
        log.warning(f"{warning}.", extra=PUBLIC)
    plan.corpus.notes += warnings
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


def check_files(experiment: Experiment, checks: Checks, missing: Missing | None = None) -> Plan | None:
    """Load the plan and check it. Return None if it cannot run, and a made-up one if only data is missing."""
    score = experiment.recipe.score
    has_scorer = not needs_java(score.protocol, score.metrics) or checks.run("java", check_java)
    if missing:
        checks.note("data", missing.summary(experiment.data), ok=False)
        checks.run("weights", _weights, experiment)
        with suppress(InputError):
            return plan_without_data(experiment)
        return None
    plan = load_plan(experiment)
    passed = [
        checks.run("data", _data, plan.corpus),
        checks.run("jobs", check_jobs, plan),
        checks.run("weights", _weights, plan),
        not has_scorer or checks.run("text", _text, plan),
        checks.run("features", _features, plan),
    ]
    return plan if all(passed) else None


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


def _memory(estimates: Sequence[Resources], jobs: int) -> str:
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


def check_resources(estimates: Sequence[Resources], checks: Checks, jobs: int, timed: bool) -> None:
    """Check that there is room for these runs, one after the other, with so many jobs side by side."""
    if download := sum(each.download_bytes for each in estimates):
        checks.note("download", size_text(download))
    checks.run("disk", _disk, [place for each in estimates for place in each.disk])
    if timed:
        checks.run("memory", _memory, estimates, jobs)
        total = rounded_time(sum(sum(each.seconds.values()) for each in estimates))
        text = f"about {total} with validation, one job at a time and if none stops early"
        if jobs == 1 and any(each.device != CPU for each in estimates):
            text += ". --jobs 4 pays on a single GPU too: an H100 then trains about 1.7 times as fast"
        checks.note("time", text)


def warn_of_busy_cores(execution: Execution) -> None:
    """Stock Chainer uses BLAS's threads, which spin while they wait. Their number sets the rounding."""
    if execution.threads == 1:
        return
    loads = psutil.cpu_percent(SECONDS_WATCHED, percpu=True)
    idle = min(usable_cores(), round(sum(1 - percent / 100 for percent in loads)))
    if idle < (threads := execution.threads * execution.jobs):
        log.warning(
            f"{threads} threads will share {idle} idle core(s), which can be several times slower than fewer "
            f"threads. If the machine stays busy, set OMP_NUM_THREADS={max(1, idle // execution.jobs)}.",
            extra=PUBLIC,
        )
