"""What a run asks of a paper."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import Field

from repro.data.corpus import SPLITS, Dataset
from repro.data.folder import DataFolder
from repro.data.selection import Selection
from repro.data.tokenizers import LATEST_TOKENIZERS, TokenizerVersion
from repro.data.vocabulary import Vocabulary
from repro.files import configs_folder
from repro.framework import Array
from repro.metrics.registry import MetricName
from repro.recipe import read_toml
from repro.records import Record, validated
from repro.settings import Recipe
from repro.store.records import AttentionExample, Claim, DataCheck, PaperFacts
from repro.training.task import Job, Task
from repro.verdict.table import Titles

Counts = TypeVar("Counts")


@dataclass(frozen=True)
class CorpusSource:
    folder: DataFolder
    selection: Selection
    tokenizers: Mapping[str, str]  # by language
    tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS


@dataclass
class Corpus:
    datasets: dict[str, Dataset] = field(default_factory=dict)
    not_the_papers: list[str] = field(default_factory=list)  # why this is not all of the paper's data
    from_the_papers: bool = False  # whether it is some of that, at least
    checks: list[DataCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def image_names(self) -> list[str]:
        each = (data.images(split) for data in self.datasets.values() for split in SPLITS)
        return list(dict.fromkeys(name for names in each for name in names))

    def check(self, what: str, ours: int, theirs: int, cause: str) -> None:
        self.checks.append(
            DataCheck(what=what, ours=ours, theirs=theirs, cause=cause if ours != theirs else None)
        )


class PrintedLine(Record):
    row: str
    language: str
    values: list[float]  # one for each metric, on the paper's own scale


class ClaimTemplate(Record):
    """A claim but for what depends on a recipe's languages."""

    id: str
    kind: str
    text: str
    row: str = ""
    against: str = ""
    metric: MetricName | None = None
    metrics: list[MetricName] = Field(default_factory=list)
    factor: float = 1.0

    def filled(self, **fields: object) -> Claim:
        return validated(Claim, self.as_json() | fields, f"the claim {self.id}")  # type: ignore[arg-type]


class Reported(PaperFacts, Generic[Counts]):
    """What a paper reports: a file of original_configs/reported/."""

    recipes: list[str]  # those that are comparable
    table: list[PrintedLine]
    claims: list[ClaimTemplate]
    data: Counts  # by which the paper's data is recognised
    titles: Titles


class Paper(ABC):
    name: str
    recipe_type: type[Recipe]
    reported_type: type[Reported]
    task_type: type[Task]
    probes: list[list[str]]  # tiny settings under which its networks are fingerprinted

    @cached_property
    def reported(self) -> Reported:
        path = configs_folder() / "reported" / f"{self.name}.toml"
        return validated(self.reported_type, read_toml(path), path, "Restore it.")

    @abstractmethod
    def jobs(self, recipe: Any, seed: int) -> dict[str, Job]:
        """Return the paper's rows in the table's order, each after whatever it needs."""

    @abstractmethod
    def text_files(self, recipe: Any, keys: Collection[str]) -> list[list[str]]:
        """Name the files that these data sets are read from, each with the names that it may have."""

    @abstractmethod
    def read(self, recipe: Any, keys: Collection[str], source: CorpusSource) -> Corpus: ...

    @abstractmethod
    def vocabularies(self, job: Job, datasets: Mapping[str, Dataset]) -> dict[str, Vocabulary]: ...

    def reads_whole_image_set(self, keys: Collection[str]) -> bool:
        """Whether one zip of all images is a better download than the needed ones singly."""
        return True

    @abstractmethod
    def claims(self, recipe: Any) -> list[Claim]:
        """Return the paper's claims, about this recipe's languages."""

    def attention_examples(
        self,
        recipe: Any,
        datasets: Mapping[str, Dataset],
        load: Callable[[str], Any],
        features: Callable[[Sequence[str]], Array],
    ) -> list[AttentionExample]:
        """Gather the paper's figure of attention. `load(row)` gives a trained captioner, or None."""
        return []
