"""What made a run's numbers, and how long that took, from its jobs' own records."""

from collections.abc import Sequence
from typing import NamedTuple

from repro.store.folder import JobFolder, RunFolder
from repro.store.records import Conditions, RunRecord


def job_seconds(folder: JobFolder) -> float:
    """Epochs from before a job had a record count too."""
    attempts = record.attempts if (record := folder.record()) else []
    recorded = {epoch for attempt in attempts for epoch in attempt.epochs}
    earlier = (entry.seconds for entry in folder.history() if entry.epoch not in recorded)
    return sum(attempt.seconds for attempt in attempts) + sum(earlier)


def training_seconds(run: RunFolder) -> float:
    return round(sum(map(job_seconds, run.job_folders())), 1)


class Origins(NamedTuple):
    attempts: Sequence[Conditions]  # the earliest first
    unrecorded: list[str]  # the jobs that were begun before jobs had records

    @classmethod
    def of(cls, run: RunFolder, record: RunRecord) -> "Origins":
        """For a job with no record, the commands that worked on the run are all that is known."""
        jobs = {folder.label: folder.record() for folder in run.own_jobs(record) if folder.has_begun()}
        attempts: list[Conditions] = [attempt for job in jobs.values() if job for attempt in job.attempts]
        unrecorded = [label for label, job in jobs.items() if not job or job.begun_without_record]
        if unrecorded or not attempts:
            attempts += [each for each in record.attempts if each.packages is None] or record.attempts
        return cls(sorted(attempts, key=lambda attempt: attempt.started), unrecorded)

    def describe_code(self) -> str:
        def name(attempt: Conditions) -> str:
            if attempt.commit is None:
                return f"an unknown commit (code {attempt.code})"
            changed = attempt.commit.endswith("-dirty")
            return f"commit {attempt.commit[:12]}" + f" with changed code ({attempt.code})" * changed

        names = list(dict.fromkeys(map(name, self.attempts)))
        return names[0] if len(names) == 1 else f"the code changed on the way: {', then '.join(names)}"

    def describe_unrecorded(self) -> list[str]:
        note = "were begun before jobs kept a record of what made them, and are taken as they are."
        return [f"{len(self.unrecorded)} job(s) {note}"] if self.unrecorded else []
