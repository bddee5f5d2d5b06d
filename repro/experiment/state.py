"""Which of a run's jobs are finished, and so may be skipped."""

from collections.abc import Collection
from dataclasses import dataclass

from repro.experiment.plan import Plan
from repro.papers.base import Job
from repro.store.folder import JobFolder, RunFolder
from repro.store.records import Epoch, JobSummary


@dataclass(frozen=True)
class RunState:
    """Each answer is read from the folder, in which other processes may be working."""

    plan: Plan
    run: RunFolder
    wanted: Collection[tuple[str, int]] | None = None  # the jobs and seeds to work on; None for all
    extends: RunFolder | None = None  # the run of which `run` is an extension

    @property
    def home(self) -> RunFolder:
        """The folder that the user knows."""
        return self.extends or self.run

    def folder(self, job: Job, seed: int) -> JobFolder:
        """Until an extension has its copy of a job, the original stands for it."""
        own, original = (run.job(job.name, seed, job.is_row) for run in (self.run, self.home))
        return original if not own.path.exists() and original.has_begun() else own

    def upstream_digest(self, job: Job, seed: int) -> str | None:
        """The hash of the model that the job builds on; "" if it needs none, None if that is not ready."""
        if job.needs is None:
            return ""
        summary = self.summary(self.plan.all_jobs[job.needs], seed)
        return summary.parameters_digest if summary else None

    def summary(self, job: Job, seed: int) -> JobSummary | None:
        """None unless the job is finished and up to date."""
        summary = self.folder(job, seed).summary(self.plan.recipe.train.epochs)
        return summary if summary and summary.builds_on == self.upstream_digest(job, seed) else None

    def kept_epochs(self, job: Job, seed: int) -> list[Epoch]:
        """The epochs to go on from: none if the model that they build on has changed, or still may."""
        folder = self.folder(job, seed)
        return folder.history() if folder.builds_on() in (None, self.upstream_digest(job, seed)) else []

    def jobs(self) -> list[tuple[Job, int]]:
        """The wanted ones and what they need, each after what it needs."""
        every = [(job, seed) for seed in self.plan.seeds for job in self.plan.jobs]
        chosen = [
            (job, seed) for job, seed in every if self.wanted is None or (job.name, seed) in self.wanted
        ]
        needed = {(name, seed) for job, seed in chosen for name in (job.name, job.needs)}
        return [(job, seed) for job, seed in every if (job.name, seed) in needed]

    def unfinished(self) -> list[tuple[Job, int]]:
        return [(job, seed) for job, seed in self.jobs() if not self.summary(job, seed)]

    def share_done(self) -> str:
        """A job that stopped early counts as whole."""
        epochs, jobs = self.plan.recipe.train.epochs, self.jobs()
        done = sum(epochs if self.summary(*pair) else len(self.kept_epochs(*pair)) for pair in jobs)
        return f"{100 * done // (epochs * len(jobs))}% of the run's epochs are done"
