"""What a paper reports: a file of original_configs/reported/."""

from typing import Generic, TypeVar

from pydantic import Field

from repro.records import Record, validated
from repro.settings import Metric
from repro.store.paper import Claim, PaperFacts

Counts = TypeVar("Counts")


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
    metric: Metric | None = None
    metrics: list[Metric] = Field(default_factory=list)
    factor: float = 1.0

    def filled(self, **fields: object) -> Claim:
        return validated(Claim, self.as_json() | fields, f"the claim {self.id}")  # type: ignore[arg-type]


class Reported(PaperFacts, Generic[Counts]):
    recipes: list[str]  # those that are comparable
    table: list[PrintedLine]
    claims: list[ClaimTemplate]
    data: Counts  # by which the paper's data is recognised
