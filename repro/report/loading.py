"""`repro.load_run`: a run or an archive as plain records, which `pandas.DataFrame` takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from repro.errors import InputError
from repro.files import printable
from repro.records import read_record
from repro.report.wording import comparison_table
from repro.store.bag import open_run
from repro.store.folder import RunFolder
from repro.store.job_checks import refuse_jobs, stored_run_problems
from repro.store.records import ImageId, WrittenCaption
from repro.store.results import Results


@contextmanager
def checked_results(path: Path) -> Iterator[Results]:
    """Open a run folder or an archive, and refuse it unless its hashes and jobs are sound."""
    with open_run(path) as (run, problems):
        if problems:
            raise InputError(
                f"{path} is not as it was archived: {printable(problems[0])}. See `repro verify`."
            )
        results = Results(run)
        refuse_jobs(RunFolder(path), stored_run_problems(run, with_models=False))
        yield results


class CaptionRecord(TypedDict):
    row: str
    seed: int
    language: str
    image: ImageId
    caption: str
    cider: float | None  # None if the run does not score CIDEr


def _captions(results: Results) -> Iterator[CaptionRecord]:
    for (row, language), measured in results.measured.items():
        for seed, statistics in zip(measured.seeds, measured.statistics, strict=True):
            ciders = dict(zip(measured.image_ids, statistics.get("cider", ()), strict=False))
            path = results.run.job(row, seed, row in results.record.rows).captions_file(language)
            for entry in read_record(list[WrittenCaption], path):
                cider = ciders.get(str(entry.image_id))
                yield CaptionRecord(
                    row=row,
                    seed=seed,
                    language=language,
                    image=entry.image_id,
                    caption=entry.caption,
                    cider=None if cider is None else float(cider),
                )


def _epochs(results: Results) -> Iterator[dict[str, Any]]:
    for folder in results.jobs:
        summary = results.finished.get(folder)
        for entry in folder.history():
            yield {
                "row": folder.name,
                "seed": folder.seed,
                "epoch": entry.epoch,
                "updates": entry.updates,
                "seconds": entry.seconds,
                "selected": summary is not None and summary.selected_epoch == entry.epoch,
                **{f"loss_{name}": value for name, value in entry.losses.items()},
                **{f"validation_{name}": value for name, value in entry.validation.items()},
            }


class Run:
    """A run as it was when it was loaded. Scores are raw: 0.4191 for the paper's 41.91."""

    def __init__(self, results: Results) -> None:
        document = comparison_table(results).as_json()
        self.name: str = document["name"]
        self.comparable: bool = document["comparable"]
        # The cells, claims and variants of table1.json that the run was asked for.
        self.table: list[dict[str, Any]] = [cell for cell in document["cells"] if cell["requested"]]
        self.claims: list[dict[str, Any]] = [claim for claim in document["claims"] if claim["requested"]]
        self.variants: list[dict[str, Any]] = document["variants"]
        self._captions = list(_captions(results))
        self._epochs = list(_epochs(results))

    def captions(self) -> list[CaptionRecord]:
        """Return a record for each row, seed, language and test image."""
        return [record.copy() for record in self._captions]

    def epochs(self) -> list[dict[str, Any]]:
        """Return a record for each job and epoch, with its training losses and validation scores."""
        return [record.copy() for record in self._epochs]


def load_run(path: str | os.PathLike[str]) -> Run:
    """Load a run folder or an archive. Raise InputError if it is damaged or altered."""
    with checked_results(Path(path).expanduser()) as results:
        return Run(results)
