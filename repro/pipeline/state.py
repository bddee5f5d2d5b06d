"""Which of a run's jobs are finished, and so may be skipped."""

from dataclasses import dataclass

from repro.papers.base import Job
from repro.pipeline.plan import Plan
from repro.runs.folder import JobFolder, RunFolder
from repro.runs.records import Epoch, JobSummary


@dataclass(frozen=True)
class RunState:
    """Each answer is read from the folder, in which other processes may be working."""

    plan: Plan
    run: RunFolder

    def folder(self, job: Job, seed: int) -> JobFolder:
        return self.run.job(job.name, seed, job.is_row)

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

    def unfinished(self) -> list[tuple[Job, int]]:
        every = ((job, seed) for seed in range(self.plan.seeds) for job in self.plan.jobs)
        return [(job, seed) for job, seed in every if not self.summary(job, seed)]
