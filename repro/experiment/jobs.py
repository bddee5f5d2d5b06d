"""The heavy work: filling the feature cache, and a job's first two stages, training and captioning."""

import hashlib
import time

from repro.backend import Backend
from repro.data.coco import as_results
from repro.data.vocabulary import UNKNOWN, UNKNOWN_2017
from repro.errors import InputError
from repro.experiment.plan import Plan
from repro.files import file_digest, remove_unfinished, write_json
from repro.framework import chainer
from repro.models.parameters import parameter_arrays
from repro.papers import new_task
from repro.papers.base import Job
from repro.papers.model_file import load_model, save_model
from repro.progress import PUBLIC, is_worth_a_line, log
from repro.settings import setting
from repro.store.folder import JobFolder, locked
from repro.store.provenance import conditions
from repro.store.records import FORMAT, CaptionCounts, Epoch, JobAttempt, JobRecord, JobSummary, job_digest
from repro.training.checkpoint import Checkpoint
from repro.training.loop import describe_epoch, make_optimizer, train
from repro.training.task import Task
from repro.vision.extraction import Extractor, feature_maker, fill_store
from repro.vision.feature_cache import FeatureTable

HASHED_IMAGES = 16  # whose features a job's record has a hash of


def extract_features(plan: Plan, backend: Backend) -> None:
    maker = feature_maker(backend.ops, backend.device)
    if lacking := plan.uncached(maker):
        log.info(f"extracting the features of {len(lacking):,} images, {maker}")
        extractor = Extractor(plan.recipe.vision, plan.weights, backend)
        fill_store(plan.stores[maker], extractor, lacking, plan.images.read)


def load_features(plan: Plan, backend: Backend) -> FeatureTable:
    """Return the features that this backend makes, so that no result depends on who filled the cache."""
    extract_features(plan, backend)
    return FeatureTable(plan.stores[feature_maker(backend.ops, backend.device)], plan.image_digests, backend)


def describe_end(job: Job, summary: JobSummary) -> str:
    return f"{job}: finished, with epoch {summary.selected_epoch} of {summary.epochs_run} selected"


def _set_aside(folder: JobFolder, job: Job, name: str) -> None:
    """Move the job's files into a subfolder: the summary first and the record last, in case of a kill."""
    (folder.path / name).mkdir(exist_ok=True)
    for path in dict.fromkeys(
        [folder.summary_file, *folder.outputs(job.tests), folder.checkpoint, folder.record_file]
    ):
        if path.exists():
            path.replace(folder.path / name / path.name)


def _attempt(plan: Plan, job: Job, features: FeatureTable) -> JobAttempt:
    backend = features.backend
    names = plan.corpus.datasets[job.datasets[0]].images("train")[:HASHED_IMAGES]
    digest = hashlib.sha256(b"".join(features.store[plan.image_digests[name]].tobytes() for name in names))
    maker = "stored" if plan.recipe.vision.features else feature_maker(backend.ops, backend.device)
    here = conditions(chainer.__version__, backend.device.gpu_name())
    here.ops = backend.ops
    here.self_check = backend.self_check
    return JobAttempt(
        **dict(here),
        device=str(backend.device),
        features=f"{maker} ({digest.hexdigest()[:8]})",
        seconds=0.0,
        epochs=[],
    )


def _begin(plan: Plan, job: Job, attempt: JobAttempt) -> JobRecord:
    """Clear away the outputs of an earlier end, and write the job's record. The caller holds its lock."""
    folder = plan.folder(job)
    builds_on = plan.upstream_digest(job)
    if builds_on is None:
        raise InputError(f"it needs {job.needs}, which has not finished.")
    before = folder.record()
    if before and before.builds_on != builds_on:
        if folder.summary() and not plan.run.is_extension:
            raise InputError(f"{folder.label} was finished on another {before.needs} model. Move it away.")
        aside = f"replaced-{before.builds_on[:8]}"
        log.warning(
            f"{job}: {before.needs} has changed, so it starts anew; see {folder.label}/{aside}", extra=PUBLIC
        )
        _set_aside(folder, job, aside)
        before = None
    for stale in folder.summary_file, *map(folder.statistics_file, job.tests):
        stale.unlink(missing_ok=True)
    remove_unfinished(folder.path)

    settings = {
        key: value
        for key, value in sorted(job.recipe.settings_of(job.name).items())
        if setting(key).binds not in ("nothing", "path", "epochs", "score")
    }
    inputs = plan.inputs_of(job)
    record = before or JobRecord(
        format=FORMAT,
        job=job.name,
        of=job.base.name if job.base else None,
        seed=job.seed,
        settings=settings,
        inputs=inputs,
        digest=job_digest(settings, inputs),
        network=plan.networks[job.name],
        network_class=plan.recipe.variants[job.name].network if job.base else "",
        needs=job.needs.name if job.needs else None,
        builds_on=builds_on,
        outputs={},
        attempts=[attempt],
        notes=[],
    )
    if before:
        record.attempts.append(attempt)
    folder.save(record)
    return record


def _train(plan: Plan, job: Job, features: FeatureTable, record: JobRecord, began: float) -> Task:
    """Train from the checkpoint on, and write the selected model. Return the task, which holds it."""
    folder = plan.folder(job)
    attempt = record.attempts[-1]
    upstream = (
        load_model(plan.folder(job.upstream).model, features.backend).captioner if job.upstream else None
    )
    task = new_task(job, plan.corpus.datasets, features, upstream)
    checkpoint = Checkpoint(folder, make_optimizer(task), f"{job}, {record.digest}")

    def after_epoch(entry: Epoch) -> None:
        attempt.epochs.append(entry.epoch)
        attempt.seconds = round(time.monotonic() - began, 2)
        folder.save(record)
        say = log.info if is_worth_a_line(entry.seconds) else log.debug
        say(f"{job}, {describe_epoch(entry)}")

    train(task, checkpoint, job.random, str(job), after_epoch)
    save_model(folder.model, task.captioner, job, plan.inputs["weights"], checkpoint.best_epoch)
    return task


def _caption(plan: Plan, job: Job, task: Task) -> dict[str, CaptionCounts]:
    """Write the captions of the test images. Return their counts, by language."""
    counts = {}
    for (language, diagnostic), captions in task.test().items():
        ids = plan.corpus.datasets[job.tests[language]].image_ids("test")
        results = as_results(ids, [caption.text for caption in captions])
        write_json(plan.folder(job).captions_file(language, diagnostic), results)
        if not diagnostic:
            words = [word for caption in captions for word in caption.words]
            counts[language] = CaptionCounts(
                words=len(words),
                unknown_words=sum(word in (UNKNOWN, UNKNOWN_2017) for word in words),
                cut_off=sum(caption.cut_off for caption in captions),
            )
    return counts


def _train_and_caption(plan: Plan, job: Job, features: FeatureTable) -> None:
    backend = features.backend
    folder = plan.folder(job)
    began = time.monotonic()
    record = _begin(plan, job, _attempt(plan, job, features))
    if job.base and not job.trains:
        trained = plan.folder(job.base)
        captioner = load_model(trained.model, backend).captioner
        task = new_task(job, plan.corpus.datasets, features, captioner)
    else:
        trained = folder
        task = _train(plan, job, features, record, began)
    history = trained.history()
    arrays = parameter_arrays(task.network).values()
    summary = JobSummary(
        format=FORMAT,
        selected_epoch=max(history, key=lambda entry: entry.cider).epoch,
        epochs_run=len(history),
        epochs_allowed=job.recipe.train.epochs,
        parameters=sum(array.size for array in arrays),
        parameters_digest=hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest(),
        vocabulary=len(task.captioner.vocabularies["words"]),
        test=_caption(plan, job, task),
        test_losses=task.test_losses(),
        ops=backend.ops,
        self_check=backend.self_check,
    )
    record.outputs = {path.name: file_digest(path) for path in folder.outputs(job.tests)}
    record.attempts[-1].seconds = round(time.monotonic() - began, 2)
    folder.save(record)
    folder.write_output(folder.summary_file, summary)
    log.info(describe_end(job, summary))


def run_job(plan: Plan, job: Job, features: FeatureTable) -> None:
    """Train and caption, unless the job is finished. If a GPU's memory runs out, stream the features."""
    if plan.summary(job):  # the model that it builds on has come out as before
        return None
    with locked(plan.folder(job).path):
        try:
            return _train_and_caption(plan, job, features)
        except MemoryError:
            if not features.leave_the_device():
                raise
        log.warning(f"{job}: the GPU's memory ran out. Going on with streamed features", extra=PUBLIC)
        features.device.give_back_memory()
        return _train_and_caption(plan, job, features)
