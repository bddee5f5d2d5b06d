"""The records of a run and of its jobs. docs/formats.md says which file holds which.

A field with a default is absent from the files of some released version.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from repro.data.tokenizers import TokenizerVersion
from repro.files import value_digest
from repro.records import Record
from repro.settings import Metric

FORMAT = 1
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


class Conditions(Record):
    """What ran, and on what."""

    started: str
    commit: str | None
    code: str
    versions: dict[str, str]
    hardware: Hardware
    precision: Literal["float32", "tf32"] = "float32"
    threads: int | None = None  # for each job; None under Slurm
    blas: str | None = None
    ops: Ops | None = None  # None if each job chose for itself, or there was none to do
    self_check: SelfCheck | None = None
    packages: list[str] | None = None  # all that were installed, as pip takes them
    diff: str = ""  # of the code, against the commit


class Attempt(Conditions):
    """One command that began or resumed the run."""

    command: list[str]


class JobAttempt(Conditions):
    """One process that worked on a job."""

    device: str
    seconds: float  # up to its last finished epoch, or its end
    epochs: list[int]


def job_digest(settings: Mapping[str, Any], inputs: Mapping[str, str]) -> str:
    return value_digest([settings, inputs])


class JobRecord(Record):
    """job.json: what made the files beside it."""

    format: int
    job: str
    seed: int
    digest: str  # of the next two
    settings: dict[str, Any]  # by dotted key
    inputs: Inputs
    needs: JobName | None
    builds_on: str  # that job's parameters_digest, or ""
    outputs: dict[str, str]  # by a file's name, its sha256
    attempts: Annotated[list[JobAttempt], Field(min_length=1)]
    begun_without_record: bool


class DataCheck(Record):
    what: str
    ours: int
    theirs: int
    cause: str | None  # of a difference


class RunRecord(Attempt):
    """run.json. It repeats the latest attempt's fields."""

    format: int
    name: str
    status: Literal["running", "interrupted", "failed", "finished"]
    attempts: Annotated[list[Attempt], Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)]
    rows: list[JobName]
    models: list[JobName]  # the jobs that are no rows
    inputs: Inputs
    data_name: str | None = None  # what tables call the data; None for data.name
    tokenizer_version: TokenizerVersion = 1
    not_comparable: list[str]
    footnotes: list[str]
    data_checks: list[DataCheck]
    data_notes: list[str]
    resnet_parameters: PositiveInt
    stage_seconds: dict[str, float]
    failures: dict[str, str]  # by a job's title, the cause


class Epoch(Record):
    """A line of epochs.jsonl."""

    epoch: PositiveInt
    updates: int
    losses: dict[str, float]
    validation: dict[str, float]
    seconds: float
    ops: Ops = "fused"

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
    """summary.json."""

    seed: int
    selected_epoch: int
    epochs_run: int
    epochs_allowed: int
    parameters: PositiveInt
    parameters_digest: str
    builds_on: str  # the upstream model's parameters_digest, or ""
    vocabulary: int
    test: dict[str, CaptionCounts]  # by language
    test_losses: dict[str, float] = Field(default_factory=dict)
    ops: Ops = "fused"
    self_check: SelfCheck | None = None
    job_digest: str | None = None  # as in job.json


class PerImage(Record):
    """What each family of metrics sums over the test images."""

    bleu: list[Annotated[list[int], Field(min_length=10, max_length=10)]] = Field(default_factory=list)
    cider: list[float] = Field(default_factory=list)
    meteor: list[Annotated[list[float], Field(min_length=23, max_length=23)]] = Field(default_factory=list)


Variant = Literal["wrong-images", "true-english", "native-meteor"]
VariantScores = dict[Variant, dict[Metric, float]]


class StatisticsFile(Record):
    """statistics.LANGUAGE.json."""

    format: int
    captions_sha256: str
    signature: str
    diagnostics: VariantScores
    image_ids: Annotated[list[ImageId], Field(min_length=1)]
    statistics: PerImage

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if "wrong-images" not in self.diagnostics:
            raise ValueError("diagnostics lacks wrong-images")
        if not self.statistics.model_fields_set:
            raise ValueError("statistics is empty")
        for name, values in self.statistics.as_json().items():
            if name in PerImage.model_fields and len(values) != len(self.image_ids):
                raise ValueError(f"statistics.{name} does not have one entry for each of image_ids")
        return self
