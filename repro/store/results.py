"""What a run has measured so far, and what made it, read from its folder."""

from dataclasses import dataclass, field

import numpy as np

from repro.errors import InputError
from repro.metrics.registry import MetricName
from repro.store.folder import MADE_AGAIN, JobFolder, RunFolder
from repro.store.job_checks import current_statistics, current_summary
from repro.store.records import SAME_REFERENCES, Conditions, Epoch, JobSummary, VariantScores


@dataclass
class Measured:
    """One job in one language. Each list has an entry for every seed that is scored."""

    image_ids: list[str] = field(default_factory=list)  # sorted, so that equal test sets line up
    signature: str = ""
    seeds: list[int] = field(default_factory=list)
    statistics: list[dict[str, np.ndarray]] = field(default_factory=list)
    diagnostics: list[VariantScores] = field(default_factory=list)
    summaries: list[JobSummary] = field(default_factory=list)
    captions: list[list[str]] = field(default_factory=list)
    histories: list[list[Epoch]] = field(default_factory=list)

    def diagnostic(self, name: str) -> list[dict[MetricName, float]]:
        """Return each seed's scores, or nothing unless every seed has them."""
        return (
            [seed[name] for seed in self.diagnostics]
            if all(name in seed for seed in self.diagnostics)
            else []
        )


def _names(diagnostics: VariantScores) -> set[str]:
    """Those that all seeds must share. A seed that 0.2.0 scored lacks the same references."""
    return {
        f"{name}.{metric}" for name in diagnostics.keys() - {SAME_REFERENCES} for metric in diagnostics[name]
    }


def _code_name(attempt: Conditions) -> str:
    if attempt.commit is None:
        return f"an unknown commit (code {attempt.code})"
    if attempt.commit.endswith("-dirty"):
        return f"commit {attempt.commit[:12]} with changed code ({attempt.code})"
    return f"commit {attempt.commit[:12]}"


class Results:
    def __init__(self, run: RunFolder, with_scores: bool = True) -> None:
        self.run = run
        self.record = run.record()
        self.recipe = run.recipe()
        self.paper = run.paper()
        self.jobs = run.own_jobs(self.record)
        self.finished = {
            folder: summary for folder in self.jobs if (summary := current_summary(folder, self.recipe))
        }
        self.job_records = [record for folder in self.jobs if (record := folder.record())]
        attempts: list[Conditions] = [attempt for job in self.job_records for attempt in job.attempts]
        self.attempts = sorted(attempts or self.record.attempts, key=lambda attempt: attempt.started)
        self.measured: dict[tuple[str, str], Measured] = {}
        lines = [(line.row, line.language) for line in [*self.paper.table, *self.paper.models]]
        lines += [(line.row, line.language) for line in self.paper.variants]
        for name, language in lines if with_scores else ():
            for folder in self.finished:
                if folder.name == name:
                    self._read(folder, language)

    def _history(self, folder: JobFolder) -> list[Epoch]:
        """Return the epochs behind a job's captions. A variant that trains nothing has its base's."""
        variant = self.recipe.variants.get(folder.name)
        trained = self.run.job(variant.of, folder.seed) if variant and not variant.trains else folder
        return trained.history()

    def _read(self, folder: JobFolder, language: str) -> None:
        summary = self.finished[folder]
        if language not in summary.test:
            raise InputError(f"{folder.summary_file} lacks test.{language}. {MADE_AGAIN}")
        stored = current_statistics(folder, language, self.recipe, self.record.tokenizer_version)
        if not stored:
            return
        ids = [str(id) for id in stored.image_ids]
        order = np.argsort(ids)
        statistics = {name: np.array(values, float)[order] for name, values in stored.statistics.items()}
        measured = self.measured.setdefault((folder.name, language), Measured(sorted(ids), stored.signature))
        measured.seeds.append(folder.seed)
        measured.statistics.append(statistics)
        measured.diagnostics.append(stored.diagnostics)
        measured.summaries.append(summary)
        measured.captions.append(folder.captions(language))
        measured.histories.append(self._history(folder))
        for name, differing in (
            ("image_ids", set(ids) ^ set(measured.image_ids)),
            ("statistics", statistics.keys() ^ measured.statistics[0].keys()),
            ("diagnostics", _names(stored.diagnostics) ^ _names(measured.diagnostics[0])),
        ):
            if differing:
                first = self.run.job(folder.name, measured.seeds[0], folder.is_row).statistics_file(language)
                raise InputError(
                    f"{first} and {folder.statistics_file(language)} do not list the same {name} "
                    f"({', '.join(sorted(differing)[:4])}). "
                    "Delete both, and `repro run` will make them again."
                )

    def histories(self) -> dict[str, list[list[Epoch]]]:
        """Return each job's epochs, for each seed that has any."""
        histories: dict[str, list[list[Epoch]]] = {}
        for folder in self.jobs:
            if history := folder.history():
                histories.setdefault(folder.name, []).append(history)
        return histories

    @property
    def training_seconds(self) -> float:
        return self.run.training_seconds()

    @property
    def changed_files(self) -> list[str]:
        """The files that differed from their commit while any job was at work."""
        return sorted({name for attempt in self.attempts for name in attempt.changed_files})

    @property
    def job_notes(self) -> list[str]:
        notes = [note for job in self.job_records for note in job.notes]
        return [f"{notes.count(note)} job(s) {note}" for note in dict.fromkeys(notes)]

    def describe_code(self) -> str:
        names = list(dict.fromkeys(map(_code_name, self.attempts)))
        return names[0] if len(names) == 1 else f"the code changed on the way: {', then '.join(names)}"
