"""The two kinds of heavy work: filling the feature cache, and training and testing one model."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from repro.backend import Backend
from repro.data.coco import as_results
from repro.data.vocabulary import UNKNOWN, UNKNOWN_2017
from repro.errors import InputError
from repro.experiment.job_record import JobRecorder
from repro.experiment.plan import Plan
from repro.experiment.state import RunState
from repro.files import write_json
from repro.models.parameters import parameter_arrays
from repro.papers.base import Captioner, CaptionTask, Job, TrainingData
from repro.papers.model_file import SavedModel, load_model, save_model
from repro.progress import log
from repro.store.folder import JobFolder
from repro.store.records import CaptionCounts, Epoch, JobSummary
from repro.store.working import locked
from repro.training.loop import TrainingJob, describe_epoch, train
from repro.training.task import job_title, random_stream
from repro.vision.extraction import Extractor, fill_store
from repro.vision.table import FeatureTable
from repro.vision.weights import ARCHITECTURES


def extract_features(plan: Plan, backend: Backend) -> None:
    if lacking := plan.images_without_features():
        log.info(f"extracting the features of {len(lacking):,} images")
        fill_store(
            plan.store, Extractor(plan.recipe.vision, plan.weights, backend), lacking, plan.images.read
        )


def untrained(plan: Plan, job: Job, seed: int, backend: Backend) -> Captioner:
    vocabularies = plan.paper.vocabularies(plan.recipe, job, plan.corpus.datasets)
    channels = ARCHITECTURES[plan.recipe.vision.architecture].channels
    captioner = plan.paper.captioner(
        plan.recipe, job, vocabularies, channels, random_stream(seed, job.name, 0)
    )
    backend.place(captioner.network)
    return captioner


@dataclass
class JobRunner:
    """Runs jobs in this process. They share the features on the device."""

    state: RunState
    backend: Backend

    @cached_property
    def data(self) -> TrainingData:
        plan = self.state.plan
        extract_features(plan, self.backend)
        features = FeatureTable(plan.store, plan.image_digests, self.backend)
        return TrainingData(plan.recipe, plan.corpus.datasets, features)

    def _task(self, job: Job, seed: int) -> CaptionTask:
        plan, upstream = self.state.plan, None
        if job.needs:
            upstream = load_model(
                self.state.folder(plan.all_jobs[job.needs], seed).model, self.backend
            ).captioner
        return plan.paper.task(job, untrained(plan, job, seed, self.backend), self.data, upstream)

    def train_and_test(self, job: Job, seed: int) -> None:
        features = self.data.features
        try:
            return self._train_and_test(job, seed)
        except MemoryError:
            if not features.leave_the_device():
                raise
        log.warning(f"{job_title(job.name, seed)}: the GPU's memory ran out. Going on with streamed features")
        self.backend.device.give_back_memory()
        return self._train_and_test(job, seed)

    def _train_and_test(self, job: Job, seed: int) -> None:
        plan, folder = self.state.plan, self.state.folder(job, seed)
        if (builds_on := self.state.upstream_digest(job, seed)) is None:
            raise InputError(f"{job_title(job.name, seed)} needs {job.needs}, which has not finished.")
        with locked(folder.path):
            recorder, title = (
                JobRecorder(folder, plan, job, builds_on, self.backend),
                job_title(job.name, seed),
            )

            def after_epoch(entry: Epoch) -> None:
                recorder.add_epoch(entry.epoch)
                log.info(f"{title}, {describe_epoch(entry)}; {self.state.share_done()}")

            task, settings = self._task(job, seed), plan.recipe.train
            training = TrainingJob(
                folder.path, job.name, seed, recorder.record.digest, after_epoch, self.state.share_done
            )
            checkpoint = train(task, self.data.features, settings, self.backend, training)
            model = SavedModel(task.captioner, plan.recipe, plan.weights_digest)
            save_model(folder.model, model, job, seed, checkpoint.best_epoch)
            arrays = parameter_arrays(task.network).values()
            summary = JobSummary(
                seed=seed,
                selected_epoch=checkpoint.best_epoch,
                epochs_run=len(checkpoint.history),
                epochs_allowed=settings.epochs,
                parameters=sum(array.size for array in arrays),
                parameters_digest=hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest(),
                builds_on=builds_on,
                vocabulary=len(task.captioner.vocabularies["words"]),
                test=self._generate(task, job, folder),
                test_losses=task.test_losses(),
                ops=self.backend.ops,
                self_check=self.backend.self_check,
                job_digest=recorder.record.digest,
            )
            recorder.finish(summary)
            log.info(f"{title}: finished, with epoch {checkpoint.best_epoch} selected")

    def _generate(self, task: CaptionTask, job: Job, folder: JobFolder) -> dict[str, CaptionCounts]:
        counts = {}
        for (language, variant), captions in task.test().items():
            ids = self.data.datasets[job.tests[language]].image_ids("test")
            write_json(folder.captions_file(language, variant), as_results(ids, [c.text for c in captions]))
            if not variant:
                words = [word for caption in captions for word in caption.words]
                counts[language] = CaptionCounts(
                    words=len(words),
                    unknown_words=sum(word in (UNKNOWN, UNKNOWN_2017) for word in words),
                    cut_off=sum(caption.cut_off for caption in captions),
                )
        return counts
