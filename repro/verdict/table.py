"""A run beside the paper, or beside another run: the one object that every format shows, and table1.json."""

from typing import Annotated, Any, Literal

from pydantic import Field, Strict

from repro.records import Record
from repro.settings import Metric
from repro.store.paper import Rule
from repro.store.records import DataCheck, VariantScores

Interval = Annotated[tuple[float, float], Strict(False)]
Verdict = Literal[
    "consistent", "above", "below", "inconclusive", "not judged", "suspect", "not comparable", "missing"
]
ClaimVerdict = Literal["supported", "contradicted", "inconclusive", "not judged", "counted", "missing"]
Problem = Literal["collapsed", "diverged"]


class Cell(Record):
    """What is not known is None."""

    row: str
    language: str
    metric: Metric
    ours: float | None
    reported: float | None
    verdict: Verdict
    suspect: str | None
    difference: float | None
    interval: Interval | None
    standard_error: float | None
    by_seed: list[float] | None
    seed_deviation: float | None
    margin: float | None
    p_value: float | None
    verdict_after_holm: Verdict | None
    signature: str | None
    pooled_deviation: float | None = None  # over seeds, pooled over the rows
    # Only beside another run:
    difference_interval: Interval | None = None
    paired: bool | None = None
    other: float | None = None
    other_signature: str | None = None


class JudgedClaim(Record):
    """A claim of `runs/paper.py`, with what was found. The fields that it has depend on its kind."""

    id: str
    kind: str
    text: str
    row: str
    against: str | list[str]
    language: str | None = None
    metric: Metric | None = None
    metrics: list[Metric] | None = None
    factor: float | None = None
    data: str
    verdict: ClaimVerdict
    difference: float | None = None
    interval: Interval | None = None
    paired: bool | None = None
    image_interval: Interval | None = None  # `interval` without the luck of training
    p_value: float | None = None
    reported_difference: float | None = None
    excludes_reported: bool | None = None
    detectable: float | None = None
    wins: int | None = None
    of: int | None = None
    parameters: int | None = None
    parameters_apart: int | None = None
    ratio: float | None = None
    ratio_with_resnet: float | None = None


class Diagnostics(Record):
    row: str
    language: str
    test_images: int
    selected_epochs: list[int]
    unknown_word_rate: float
    cut_off: int
    scores: VariantScores
    distinct_captions: list[int] = Field(default_factory=list)  # for each seed
    problem: Problem | None = None
    best_epoch_is_last: bool = False
    cycle_distance: float | None = None


class ChangedSetting(Record):
    key: str
    ours: Any
    other: Any


class Table(Record):
    format: int
    name: str
    paper: str
    data: str
    scale: int
    digits: int
    comparable: bool
    reasons: list[str]
    complete: bool
    seeds: list[int]
    rule: Rule
    cells: list[Cell]
    claims: list[JudgedClaim]
    diagnostics: list[Diagnostics]
    data_checks: list[DataCheck]
    failures: dict[str, str]
    notes: list[str]
    headline: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    # Only beside another run:
    other: str | None = None
    settings_that_differ: list[ChangedSetting] = Field(default_factory=list)
    conditions_that_differ: list[ChangedSetting] = Field(default_factory=list)
