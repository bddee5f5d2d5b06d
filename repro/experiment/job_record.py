"""Keeps a job's job.json up to date while this process works on it."""

import time

from repro.backend import Backend
from repro.experiment.plan import Plan
from repro.files import file_digest, remove_unfinished, text_digest, write_json, write_text
from repro.framework import chainer
from repro.papers.base import Job
from repro.progress import log
from repro.records import Record
from repro.store.folder import JobFolder
from repro.store.job_checks import binding_settings
from repro.store.provenance import conditions
from repro.store.records import FORMAT, JobAttempt, JobRecord, job_digest
from repro.training.task import job_title


def _set_aside(folder: JobFolder, name: str) -> None:
    """The summary goes first and what names the upstream model last, so a kill in between mixes nothing."""
    (folder.path / name).mkdir(exist_ok=True)
    last = folder.record_file, folder.builds_on_file
    for path in sorted(folder.path.glob("[!.]*.*"), key=lambda p: (p != folder.summary_file, p in last)):
        path.replace(folder.path / name / path.name)


def write_output(folder: JobFolder, name: str, content: Record, indent: int | None = 1) -> None:
    """Its hash is recorded first: a file that is listed and absent is made again."""
    text = content.json_text(indent)
    if record := folder.record():
        record.outputs[name] = text_digest(text)
        write_json(folder.record_file, record.as_json())
    write_text(folder.path / name, text)


class JobRecorder:
    def __init__(self, folder: JobFolder, plan: Plan, job: Job, builds_on: str, backend: Backend) -> None:
        """Clears away the outputs of an earlier end. The caller holds the folder's lock."""
        self.folder, self.began = folder, time.monotonic()
        if (model := folder.builds_on()) and model != builds_on:
            aside = f"replaced-{model[:8]}"
            title = job_title(job.name, folder.seed)
            log.warning(f"{title}: {job.needs} has changed, so it starts anew; see {folder.label}/{aside}")
            _set_aside(folder, aside)
        for stale in folder.summary_file, *map(folder.statistics_file, job.tests):
            stale.unlink(missing_ok=True)
        remove_unfinished(folder.path)
        before, here = folder.record(), conditions(chainer.__version__, backend.device.gpu_name())
        here.ops, here.self_check = backend.ops, backend.self_check
        self.attempt = JobAttempt(**dict(here), device=str(backend.device), seconds=0.0, epochs=[])
        settings = before.settings if before else binding_settings(plan.recipe.settings())
        inputs = plan.inputs_of(job.datasets)
        self.record = JobRecord(
            format=FORMAT,
            job=job.name,
            seed=folder.seed,
            digest=job_digest(settings, inputs),
            settings=settings,
            inputs=inputs,
            needs=job.needs,
            builds_on=builds_on,
            outputs={},
            attempts=[*(before.attempts if before else ()), self.attempt],
            begun_without_record=before.begun_without_record if before else folder.has_begun(),
        )
        self.save()

    def save(self) -> None:
        self.attempt.seconds = round(time.monotonic() - self.began, 2)
        write_json(self.folder.record_file, self.record.as_json())

    def add_epoch(self, epoch: int) -> None:
        self.attempt.epochs.append(epoch)
        self.save()

    def finish(self, summary: Record) -> None:
        self.record.outputs = {path.name: file_digest(path) for path in self.folder.outputs()}
        self.save()
        write_output(self.folder, self.folder.summary_file.name, summary)
