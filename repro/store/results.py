"""What a run has measured so far, read from its folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from repro.errors import InputError
from repro.store.folder import MADE_AGAIN, JobFolder, RunFolder
from repro.store.origins import Origins, training_seconds
from repro.store.records import Conditions, Epoch, JobSummary, VariantScores


@dataclass
class Measured:
    """One row in one language. Each list has an entry for every seed that is scored."""

    image_ids: list[str] = field(default_factory=list)  # sorted, so that equal test sets line up
    signature: str = ""
    seeds: list[int] = field(default_factory=list)
    statistics: list[dict[str, np.ndarray]] = field(default_factory=list)
    diagnostics: list[VariantScores] = field(default_factory=list)
    summaries: list[JobSummary] = field(default_factory=list)
    captions: list[list[str]] = field(default_factory=list)
    histories: list[list[Epoch]] = field(default_factory=list)


def _names(diagnostics: VariantScores) -> set[tuple[str, str]]:
    return {(variant, metric) for variant, scores in diagnostics.items() for metric in scores}


class Results:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.record, self.recipe, self.paper = run, run.record(), run.recipe(), run.paper()
        self.origins = Origins.of(run, self.record)
        self.measured: dict[tuple[str, str], Measured] = {}
        for line in self.paper.table:
            for seed in self.record.seeds:
                self._read(line.row, line.language, seed)

    @property
    def attempts(self) -> Sequence[Conditions]:
        return self.origins.attempts

    @property
    def jobs(self) -> list[JobFolder]:
        return self.run.own_jobs(self.record)

    def summary(self, folder: JobFolder) -> JobSummary | None:
        return folder.summary(self.recipe.train.epochs)

    @property
    def training_seconds(self) -> float:
        return training_seconds(self.run)

    @property
    def changed_files(self) -> list[str]:
        return sorted(
            {n for each in self.attempts for n in re.findall(r"(?m)^diff --git .* b/(.*)$", each.diff)}
        )

    @property
    def job_notes(self) -> list[str]:
        return self.origins.describe_unrecorded()

    def describe_code(self) -> str:
        return self.origins.describe_code()

    def _read(self, row: str, language: str, seed: int) -> None:
        folder = self.run.job(row, seed)
        summary, path = folder.summary(self.recipe.train.epochs), folder.statistics_file(language)
        if summary and language not in summary.test:
            raise InputError(f"{folder.summary_file} lacks test.{language}. {MADE_AGAIN}")
        if not summary or not path.exists():
            return
        stored = folder.statistics(language)
        ids = [str(id) for id in stored.image_ids]
        order = np.argsort(ids)
        statistics = {name: np.array(values, float)[order] for name, values in stored.statistics.items()}
        measured = self.measured.setdefault((row, language), Measured(sorted(ids), stored.signature))
        measured.seeds.append(seed)
        measured.statistics.append(statistics)
        measured.diagnostics.append(stored.diagnostics)
        measured.summaries.append(summary)
        measured.captions.append(folder.captions(language))
        measured.histories.append(folder.history())
        for name, agrees in (
            ("image_ids", sorted(ids) == measured.image_ids),
            (
                f"statistics ({', '.join(statistics.keys() ^ measured.statistics[0].keys())})",
                statistics.keys() == measured.statistics[0].keys(),
            ),
            ("diagnostics", _names(stored.diagnostics) == _names(measured.diagnostics[0])),
        ):
            if not agrees:
                first = self.run.job(row, measured.seeds[0]).statistics_file(language)
                raise InputError(
                    f"{first} and {path} do not list the same {name}. "
                    "Delete both, and `repro run` will make them again."
                )

    def histories(self) -> dict[str, list[list[Epoch]]]:
        """Each job's epochs, for each seed that has begun."""
        record, histories = self.record, {}
        for name in [*record.models, *record.rows]:
            each = (self.run.job(name, seed, name in record.rows).history() for seed in record.seeds)
            if found := [history for history in each if history]:
                histories[name] = found
        return histories
