"""The two kinds of heavy work: filling the feature cache, and training and testing one model."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from repro.data.coco import as_results
from repro.files import remove_unfinished, write_json
from repro.framework import Device
from repro.models.parameters import parameter_arrays
from repro.papers.base import Captioner, CaptionTask, Job, Materials
from repro.papers.model_file import SavedModel, load_model, save_model
from repro.pipeline.plan import Plan
from repro.progress import log
from repro.runs.folder import JobFolder, RunFolder
from repro.runs.working import locked
from repro.text.vocabulary import UNKNOWN, UNKNOWN_2017
from repro.training.loop import train
from repro.training.task import random_stream
from repro.vision.extraction import Extractor, feature_fingerprint, fill_store
from repro.vision.store import FeatureStore
from repro.vision.table import FeatureTable
from repro.vision.weights import ARCHITECTURES


def untrained(plan: Plan, job: Job, seed: int, device: Device) -> Captioner:
    vocabularies = plan.paper.vocabularies(plan.recipe, job, plan.corpus.datasets)
    channels = ARCHITECTURES[plan.recipe.vision.architecture].channels
    captioner = plan.paper.captioner(
        plan.recipe, job, vocabularies, channels, random_stream(seed, job.name, 0)
    )
    device.place(captioner.network)
    return captioner


@dataclass
class Workshop:
    plan: Plan
    run: RunFolder
    device: Device

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(feature_fingerprint(self.plan.recipe.vision, self.plan.weights_digest))

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.plan.recipe.vision, self.plan.weights, self.device)

    def release_resnet(self) -> None:
        vars(self).pop("extractor", None)

    def images_without_features(self) -> dict[str, str]:
        """By content hash, a name."""
        self.store.refresh()
        return {digest: name for name, digest in self.plan.image_digests.items() if digest not in self.store}

    def extract_features(self) -> None:
        if lacking := self.images_without_features():
            log.info(f"extracting the features of {len(lacking):,} images")
            fill_store(self.store, self.extractor, lacking, self.plan.images.read)
            self.release_resnet()

    @cached_property
    def materials(self) -> Materials:
        self.extract_features()
        features = FeatureTable(self.store, self.plan.image_digests, self.device)
        return Materials(self.plan.recipe, self.plan.corpus.datasets, features, self.device)

    def folder(self, job: Job, seed: int) -> JobFolder:
        return self.run.job(job.name, seed, job.is_row)

    def foundation(self, job: Job, seed: int) -> str | None:
        """The hash of the model that the job builds on; "" if it needs none, None if that is not ready."""
        if job.needs is None:
            return ""
        summary = self.summary(self.plan.all_jobs[job.needs], seed)
        return summary["parameters_digest"] if summary else None

    def summary(self, job: Job, seed: int) -> dict[str, Any] | None:
        """None unless the job is finished and up to date."""
        summary = self.folder(job, seed).summary(self.plan.recipe.train.epochs)
        return summary if summary and summary["builds_on"] == self.foundation(job, seed) else None

    def kept_epochs(self, job: Job, seed: int) -> list[dict[str, Any]]:
        """The epochs to go on from: none if the model that they build on has changed, or still may."""
        folder = self.folder(job, seed)
        return folder.history() if folder.foundation() in (None, self.foundation(job, seed)) else []

    def unfinished(self) -> list[tuple[Job, int]]:
        every = ((job, seed) for seed in range(self.plan.seeds) for job in self.plan.jobs)
        return [(job, seed) for job, seed in every if not self.summary(job, seed)]

    def trained(self, job: Job, seed: int) -> Captioner:
        return load_model(self.folder(job, seed).model, self.device).captioner

    def _clear_the_way(self, job: Job, seed: int, foundation: str | None) -> None:
        folder = self.folder(job, seed)
        note = folder.foundation_file
        if (before := folder.foundation()) and before != foundation:
            aside = folder.path / f"replaced-{before[:8]}"
            log.warning(f"{job.name}, seed {seed}: {job.needs} has changed, so it starts anew; see {aside}")
            aside.mkdir(exist_ok=True)
            # The summary goes first and the note last, so that a kill in between mixes nothing.
            for path in sorted(
                folder.path.glob("[!.]*.*"), key=lambda p: (p != folder.summary_file, p == note)
            ):
                path.replace(aside / path.name)
        for stale in folder.summary_file, *map(folder.statistics_file, job.tests):
            stale.unlink(missing_ok=True)
        remove_unfinished(folder.path)
        if foundation:
            write_json(note, foundation)

    def train_and_test(self, job: Job, seed: int) -> None:
        plan, folder, foundation = self.plan, self.folder(job, seed), self.foundation(job, seed)
        with locked(folder.path):
            self._clear_the_way(job, seed, foundation)
            captioner = untrained(plan, job, seed, self.device)
            upstream = self.trained(plan.all_jobs[job.needs], seed) if job.needs else None
            task = plan.paper.task(job, captioner, self.materials, upstream)
            checkpoint = train(task, self.materials.features, plan.recipe.train, folder.path, job.name, seed)
            origin = {"seed": seed, "selected_epoch": checkpoint.best_epoch}
            save_model(folder.model, SavedModel(captioner, plan.recipe, plan.weights_digest), job, origin)
            arrays = parameter_arrays(captioner.network).values()
            summary = {
                **origin,
                "epochs_run": len(checkpoint.history),
                "epochs_allowed": plan.recipe.train.epochs,
                "parameters": sum(array.size for array in arrays),
                "parameters_digest": hashlib.sha256(
                    b"".join(array.tobytes() for array in arrays)
                ).hexdigest(),
                "builds_on": foundation,
                "vocabulary": len(captioner.vocabularies["words"]),
                "test": self._write_captions(task, job, folder),
            }
            write_json(folder.summary_file, summary)
            log.info(f"{job.name}, seed {seed}: finished, with epoch {checkpoint.best_epoch} selected")

    def _write_captions(self, task: CaptionTask, job: Job, folder: JobFolder) -> dict[str, Any]:
        counts = {}
        for (language, variant), captions in task.test().items():
            ids = self.plan.corpus.datasets[job.tests[language]].image_ids("test")
            write_json(folder.captions_file(language, variant), as_results(ids, [c.text for c in captions]))
            if not variant:
                words = [word for caption in captions for word in caption.words]
                counts[language] = {
                    "words": len(words),
                    "unknown_words": sum(word in (UNKNOWN, UNKNOWN_2017) for word in words),
                    "cut_off": sum(caption.cut_off for caption in captions),
                }
        return counts
