"""The records of a run and of its jobs. docs/formats.md says which file holds which."""

import base64
import io
import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from repro.data.tokenizers import TokenizerVersion
from repro.files import configs_folder, value_digest
from repro.metrics.registry import MetricName, check_statistics
from repro.recipe import read_toml
from repro.records import Record, validated

FORMAT = 2
Ops = Literal["fused", "stock"]
JobName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # it names a folder
ImageId = int | str
Inputs = dict[Annotated[str, Field(pattern=r"^(weights|captions .+|images .+)$")], str]  # their hashes


class SelfCheck(Record):
    passed: bool
    detail: str


class Hardware(Record):
    system: str
    processor: str
    cores: int
    memory_gb: int
    gpu: str | None

    @property
    def device_name(self) -> str:
        return self.gpu or self.processor


class Conditions(Record):
    """What ran, and on what."""

    started: str
    commit: str | None
    code: str
    changed_files: list[str]  # those that differ from the commit, tracked or not
    versions: dict[str, str]
    packages: list[str]  # all that were installed, as pip takes them
    hardware: Hardware
    precision: Literal["float32", "tf32"]
    threads: int | None  # for each job; None under Slurm
    blas: str | None
    ops: Ops | None  # None if each job chose for itself, or there was none to do
    self_check: SelfCheck | None


class Attempt(Conditions):
    """One command that began or resumed the run."""

    command: list[str]


class JobAttempt(Conditions):
    """One process that worked on a job."""

    device: str
    features: str  # what made them, and a hash of the first few
    seconds: float  # up to its last finished epoch, or its end
    epochs: list[int]


class Fingerprint(Record):
    """What a network computes, as experiment/fingerprint.py measures it."""

    shapes: str  # a hash of the parameters' shapes
    values: list[float]

    def matches(self, other: "Fingerprint") -> bool:
        """Whether the two agree but for rounding, which differs between processors."""
        return (self.shapes, len(self.values)) == (other.shapes, len(other.values)) and all(
            math.isclose(ours, theirs, rel_tol=2e-5)
            for ours, theirs in zip(self.values, other.values, strict=True)
        )


@cache
def _shipped_networks() -> dict[str, dict[str, Fingerprint]]:
    path = configs_folder() / "sources" / "networks.toml"
    return validated(dict[str, dict[str, Fingerprint]], read_toml(path), path, "Restore it.")


def shipped_network(paper: str, job: str) -> Fingerprint | None:
    """Return the fingerprint of a job's network as it is shipped, or None if the paper has no such job."""
    networks = _shipped_networks().get(paper, {})
    return networks.get(job) or networks.get("*")


def job_digest(settings: Mapping[str, Any], inputs: Mapping[str, str]) -> str:
    return value_digest([settings, inputs])


class JobRecord(Record):
    """job.json: the job's identity, and what made the files beside it."""

    format: int
    job: str
    of: str | None  # a variant's base
    seed: int
    settings: dict[str, Any]  # by dotted key. The table of settings says which of them bind this job
    inputs: Inputs
    digest: str  # of those two. The checkpoint names its job by it
    network: Fingerprint
    network_class: str | None = None  # a variant's "module:Class", or "" for the paper's. None is unknown
    needs: JobName | None
    builds_on: str  # that job's parameters_digest, or ""
    outputs: dict[str, str]  # by a file's name, its sha256
    attempts: Annotated[list[JobAttempt], Field(min_length=1)]
    notes: list[str]  # what a reader should know of this record


class DataCheck(Record):
    what: str
    ours: int
    theirs: int
    cause: str | None  # of a difference


class PlannedJobs(Record):
    """The jobs that a run has of one row or model."""

    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    inputs: list[str]  # the names of those that they read. Empty if that is unknown


class RunRecord(Attempt):
    """run.json. It repeats the latest attempt's fields."""

    format: int
    name: str
    status: Literal["running", "interrupted", "failed", "finished"]
    attempts: Annotated[list[Attempt], Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    rows: list[JobName]
    models: list[JobName]  # the jobs that are no rows
    jobs: dict[str, PlannedJobs] = Field(default_factory=dict)  # for each of those
    trial: bool = False  # whether every attempt was one
    slurm: bool = False  # whether the latest attempt gave its jobs to Slurm
    inputs: Inputs
    networks: dict[str, Fingerprint]  # by job
    data_name: str  # what tables call the data
    tokenizer_version: TokenizerVersion
    not_comparable: list[str]
    footnotes: list[str]
    data_checks: list[DataCheck]
    data_notes: list[str]
    resnet_parameters: PositiveInt
    stage_seconds: dict[str, float]  # training adds up the jobs' own times, so it can exceed the clock's
    failures: dict[str, str]  # by a job's title, the cause

    @model_validator(mode="after")
    def _plans_every_job(self) -> Self:
        if self.jobs and (lacking := {*self.rows, *self.models} - self.jobs.keys()):
            raise ValueError(f"jobs lacks {', '.join(sorted(lacking))}")
        return self


class Epoch(Record):
    """A line of epochs.jsonl."""

    epoch: PositiveInt
    updates: int
    losses: dict[str, float]
    validation: dict[str, float]
    seconds: float
    ops: Ops

    @field_validator("validation")
    @classmethod
    def _can_select(cls, scores: dict[str, float]) -> dict[str, float]:
        if "cider" not in scores:
            raise ValueError("it lacks cider")
        return scores

    @property
    def cider(self) -> float:
        return self.validation["cider"]


class WrittenCaption(Record):
    """An entry of test.LANGUAGE.json."""

    image_id: ImageId
    caption: str


class CaptionCounts(Record):
    words: int
    unknown_words: int
    cut_off: int


class JobSummary(Record):
    """summary.json. It is written last, and so marks a finished job."""

    format: int
    selected_epoch: int
    epochs_run: int
    epochs_allowed: int
    parameters: PositiveInt
    parameters_digest: str
    vocabulary: int
    test: dict[str, CaptionCounts]  # by language
    test_losses: dict[str, float]
    ops: Ops
    self_check: SelfCheck | None


VariantScores = dict[str, dict[MetricName, float]]  # by a diagnostic's name
SAME_REFERENCES = "same-references"  # the diagnostic that scores one English model as the other is scored


class StatisticsFile(Record):
    """statistics.LANGUAGE.json."""

    format: int
    captions_sha256: str  # with the next, the key of the score stage
    settings: dict[str, Any]  # those of [score]
    signature: str
    diagnostics: VariantScores
    image_ids: Annotated[list[ImageId], Field(min_length=1)]
    statistics: dict[str, list[float] | list[list[int | float]]]  # by a scorer's name, for each image

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if "wrong-images" not in self.diagnostics:
            raise ValueError("diagnostics lacks wrong-images")
        check_statistics(self.statistics, len(self.image_ids))
        return self

    @property
    def tokenizer(self) -> str:
        return self.signature.partition("|tok:")[2].partition("|")[0]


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


def jpeg_text(image: Image.Image) -> str:
    """Return the image as a JPEG in base64."""
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()


def jpeg_image(text: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(text)))


class SampleCaption(Record):
    row: str
    language: str
    text: str


class Sample(Record):
    image_id: ImageId
    thumbnail: str | None  # None if the run has only stored features
    captions: list[SampleCaption]
    references: dict[str, str] = Field(default_factory=dict)  # one for each language


class AttentionExample(Record):
    image: str
    language: str
    words: list[str]
    word: int  # the place of the one that is being predicted
    maps: dict[str, list[float]]  # for each row, the weight of each region
    thumbnail: str | None


class Figures(Record):
    format: int
    samples: list[Sample]
    attention: list[AttentionExample]
