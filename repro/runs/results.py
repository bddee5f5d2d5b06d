"""What a run has measured so far, read from its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from repro.errors import InputError
from repro.files import read_json
from repro.runs.folder import RunFolder, check_format


@contextmanager
def as_written_by_us(name: object) -> Iterator[None]:
    """Turns the errors that a hand-edited file causes into a message."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, StopIteration) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(
            f"{name} has files that are not as repro wrote them ({cause}). Restore them."
        ) from error


@dataclass
class Measured:
    """One row in one language. Each list has an entry for every seed that is scored."""

    image_ids: list[str] = field(default_factory=list)  # sorted, so that equal test sets line up
    signature: str = ""
    seeds: list[int] = field(default_factory=list)
    statistics: list[dict[str, np.ndarray]] = field(default_factory=list)
    diagnostics: list[dict[str, dict[str, float]]] = field(default_factory=list)
    summaries: list[dict[str, Any]] = field(default_factory=list)


class Results:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.record, self.settings, self.paper = run, run.record(), run.settings(), run.paper()
        self.measured: dict[tuple[str, str], Measured] = {}
        for line in self.paper["table"]:
            for seed in self.record["seeds"]:
                self._read(line["row"], line["language"], seed)

    def _read(self, row: str, language: str, seed: int) -> None:
        folder = self.run.job(row, seed)
        summary, path = folder.summary(self.settings["train"]["epochs"]), folder.statistics_file(language)
        if not summary or not path.exists():
            return
        document = read_json(path)
        check_format(document, path)
        ids = [str(id) for id in document["image_ids"]]
        order = np.argsort(ids)
        measured = self.measured.setdefault((row, language), Measured(sorted(ids), document["signature"]))
        if measured.image_ids != sorted(ids) or any(
            len(s) != len(ids) for s in document["statistics"].values()
        ):
            raise InputError(
                f"{path} does not cover the row's test images. Delete it, and run the command again."
            )
        measured.seeds.append(seed)
        measured.statistics.append(
            {name: np.array(s, float)[order] for name, s in document["statistics"].items()}
        )
        measured.diagnostics.append(document["diagnostics"])
        measured.summaries.append(summary)
