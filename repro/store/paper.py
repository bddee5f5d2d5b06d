"""paper.json: the paper's table and claims, and the run's own rows beside them."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from repro.metrics.registry import MetricName
from repro.records import Record
from repro.store.records import JobName


class Suspect(Record):
    """A printed value that is probably wrong."""

    row: str
    language: str
    metric: MetricName
    reason: str


class PaperFacts(Record):
    title: str
    citation: str
    scale: PositiveInt  # by which the paper multiplies its scores
    digits: Annotated[int, Field(ge=0, le=15)]
    suspect: list[Suspect]
    metrics: Annotated[list[MetricName], Field(min_length=1)]
    same_test_images: bool = False  # whether a comparable run is sure to have the paper's


class Line(Record):
    """Of Table 1."""

    row: JobName
    language: JobName
    reported: dict[MetricName, float]
    builds_on: str | None  # the model that the row shares with others


class VariantLine(Record):
    row: JobName
    of: JobName
    language: JobName
    settings: dict[str, Any]  # by dotted key, those that it sets
    trains: bool  # false if it decodes with its base's model
    builds_on: str | None  # the model that it shares with its base


class _Claim(Record):
    id: str
    text: str
    row: str


class BeatsClaim(_Claim):
    """`row` scores more than `factor` times `against`."""

    kind: Literal["comparison"]
    against: str
    language: str
    metric: MetricName
    factor: float = 1.0


class WinsClaim(_Claim):
    """In how many cells a multilingual row beats each language's own."""

    kind: Literal["wins"]
    against: list[str]
    metrics: list[MetricName]


class ParametersClaim(_Claim):
    """A multilingual row is smaller than its languages' own rows together."""

    kind: Literal["parameters"]
    against: Annotated[list[str], Field(min_length=1)]


Claim = Annotated[BeatsClaim | WinsClaim | ParametersClaim, Field(discriminator="kind")]


class PaperSnapshot(PaperFacts):
    format: int
    table: Annotated[list[Line], Field(min_length=1)]
    models: list[Line]  # those that are no rows
    variants: list[VariantLine]
    claims: list[Claim]

    def suspicion(self, row: str, language: str, metric: MetricName) -> str | None:
        return next(
            (s.reason for s in self.suspect if (s.row, s.language, s.metric) == (row, language, metric)), None
        )

    def trusted(self, row: str, language: str, metric: MetricName) -> float | None:
        """The paper's value, unless it has none or a suspect one."""
        values = next(
            (line.reported for line in self.table if (line.row, line.language) == (row, language)), {}
        )
        return None if self.suspicion(row, language, metric) else values.get(metric)
