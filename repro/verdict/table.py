"""A run beside the paper, or beside another run: the one object that every format shows, and table1.json."""

from typing import Any, Literal

from pydantic import Field

from repro.records import Record
from repro.store.records import DataCheck

Interval = tuple[float, float]
Verdict = Literal[
    "consistent", "above", "below", "inconclusive", "not judged", "suspect", "not comparable", "missing"
]
ClaimVerdict = Literal[
    "supported", "contradicted", "smaller than reported", "inconclusive", "not judged", "counted", "missing"
]
Problem = Literal["collapsed", "diverged"]


class Rule(Record):
    """How intervals and verdicts are computed. docs/verdict.md states it."""

    version: int
    resamples: int
    seed: int


RULE = Rule(version=4, resamples=1000, seed=0)


class Cell(Record):
    """One row's score on one metric. What is not known is None."""

    row: str
    language: str
    metric: str
    requested: bool  # the run was asked for this row and this metric
    ours: float | None = None
    reported: float | None = None
    verdict: Verdict = "missing"
    suspect: str | None = None
    difference: float | None = None
    interval: Interval | None = None  # over the test images alone
    standard_error: float | None = None
    by_seed: list[float] | None = None
    seed_deviation: float | None = None
    margin: float | None = None
    p_value: float | None = None
    verdict_after_holm: Verdict | None = None
    signature: str | None = None
    pooled_deviation: float | None = None  # over seeds, pooled over the rows
    # Only beside another run:
    difference_interval: Interval | None = None
    paired: bool | None = None
    other: float | None = None
    other_seeds: int | None = None
    other_signature: str | None = None

    def model_post_init(self, context: Any) -> None:
        """Mark every field as set, so that table1.json has it, if only as null."""
        self.model_fields_set.update(Cell.model_fields)

    @property
    def seeds(self) -> int:
        return len(self.by_seed or ())


class Comparison(Record):
    """Whether one row scores more than another. table1.json has only the fields that apply."""

    row: str
    language: str | None = None
    metric: str | None = None
    verdict: ClaimVerdict
    finding: str = ""  # the result, in words
    difference: float | None = None
    interval: Interval | None = None  # over seeds and images if there is a p_value; else over images alone
    image_interval: Interval | None = None
    paired: bool | None = None  # both rows have the same test images
    p_value: float | None = None
    detectable: float | None = None


class JudgedClaim(Comparison):
    """A claim of store/records.py, with what the run found."""

    id: str
    kind: str
    text: str
    against: str | list[str]
    metrics: list[str] | None = None
    factor: float | None = None
    data: str
    requested: bool  # the run was asked for the rows and metrics that it needs
    reported_difference: float | None = None
    reported_p_value: float | None = None  # of the test against the paper's difference, or its share
    excludes_reported: bool | None = None  # that is outside our interval
    # For a claim with a factor, the row's score as a share of the other's:
    share: float | None = None
    share_interval: Interval | None = None
    reported_share: float | None = None
    # For the claims that are counted:
    wins: int | None = None
    ties: int | None = None
    of: int | None = None
    parameters: int | None = None
    parameters_apart: int | None = None
    ratio: float | None = None
    ratio_with_resnet: float | None = None

    @property
    def is_below_reported(self) -> bool:
        if self.share is not None and self.reported_share is not None:
            return self.share < self.reported_share
        return (self.difference or 0) < (self.reported_difference or 0)


class JudgedVariant(Comparison):
    """A variant against its base."""

    of: str
    settings: dict[str, Any]
    trains: bool  # False if it decodes with its base's model


class Diagnostics(Record):
    row: str
    language: str
    test_images: int
    selected_epochs: list[int]
    unknown_word_rate: float
    unknown_caption_rate: float  # the share of captions that hold the unknown word
    cut_off: int
    scores: dict[str, dict[str, float]]  # by the control's name, such as wrong-images, and by metric
    distinct_captions: list[int]  # for each seed
    problem: Problem | None
    best_epoch_is_last: bool
    test_losses: dict[str, float]  # what the row's network measures on the test references
    cycle_distance: float | None


class Change(Record):
    key: str
    ours: Any
    other: Any


class Titles(Record):
    """What reports call things, by their names in records. A name without a title is shown as it is."""

    rows: dict[str, str] = Field(default_factory=dict)
    languages: dict[str, str] = Field(default_factory=dict)
    losses: dict[str, str] = Field(default_factory=dict)
    diagnostics: dict[str, str] = Field(default_factory=dict)


class Table(Record):
    format: int
    name: str
    paper: str
    data: str
    scale: int
    digits: int
    comparable: bool
    reasons: list[str]
    changed_code: str | None  # None if one commit made every job, unchanged
    complete: bool
    incomplete_rows: list[str] = Field(default_factory=list)  # those that lack a score for one of their seeds
    seeds: list[int]
    rule: Rule
    cells: list[Cell]
    claims: list[JudgedClaim]
    variants: list[JudgedVariant]
    models: list[Cell]  # the test scores of the models that rows build on
    models_on_same_references: list[Cell] = Field(default_factory=list)  # empty if the run lacks those scores
    diagnostics: list[Diagnostics]
    data_checks: list[DataCheck]
    failures: dict[str, str]
    # Only beside another run:
    other: str | None = None
    other_changed_code: str | None = None
    other_diagnostics: list[Diagnostics] = Field(default_factory=list)
    settings_that_differ: list[Change] = Field(default_factory=list)
    conditions_that_differ: list[Change] = Field(default_factory=list)
    # The words, which report/wording.py adds:
    titles: Titles = Titles()
    headline: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
