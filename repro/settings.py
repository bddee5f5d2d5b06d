"""The settings that every recipe has. A paper's module adds its own. docs/recipes.md explains each."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from repro.data.languages import canonical_language
from repro.files import configs_folder, read_text
from repro.metrics.registry import MetricName

Count = Annotated[int, Field(gt=0, le=1_000_000)]
Width = Annotated[int, Field(gt=0, le=16_384)]  # of a layer
Positive = Annotated[float, Field(gt=0)]
Language = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,15}$"), AfterValidator(canonical_language)]
Protocol = Literal["original", "coco", "plain"]
Tokenizer = Literal["treebank", "tinysegmenter", "whitespace", "no-punctuation"]
WEIGHT_SUFFIXES = (".safetensors", ".npz", ".model", ".h5", ".hdf5", ".pth", ".pt", ".bin", ".caffemodel")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Data(Settings):
    name: str
    format: Literal["coco", "multi30k"]
    languages: Annotated[list[Language], Field(min_length=1, max_length=32)]
    image_folder: str
    images: Literal["all", "present"] = "all"
    captions: dict[Language, str] = {}  # for "coco": each language's file
    folder: str = "multi30k"  # for "multi30k"
    task: Literal[1, 2] = 1  # for "multi30k"
    scenes: Annotated[int, Field(ge=0, le=100_000)] = 0  # draw this many, in place of reading --data

    @model_validator(mode="after")
    def _each_language_has_captions(self) -> Self:
        if len(set(self.languages)) < len(self.languages):
            raise ValueError("data.languages names a language twice")
        for language in self.languages:
            if self.format == "coco" and language not in self.captions:
                raise ValueError(f"data.captions.{language} must name that language's caption file")
        return self


class Split(Settings):
    file: str = ""  # lists the images of each split, in place of the data's or the paper's own way


class Text(Settings):
    tokenizer: Tokenizer
    tokenizers: dict[Language, Tokenizer] = {}  # exceptions, by language
    min_count: Count


class Vision(Settings):
    architecture: Literal["resnet50", "resnet152", "resnet-small"]
    weights: str
    size: Annotated[int, Field(ge=32, le=2048)]
    resize: Literal["nearest-crop", "bilinear-squash"]
    exif: Literal["apply", "ignore"] = "apply"
    grid: Annotated[int, Field(ge=1, le=64)] = 1  # 1 is the pooled vector
    features: str = ""  # a folder with one .npz for each image, in place of the images


class Train(Settings):
    epochs: Count
    batch_size: Count
    learning_rate: Positive
    clip_norm: Positive
    patience: Annotated[int, Field(ge=0, le=1_000_000)] = 0  # 0 never stops early


class Decode(Settings):
    beam: Annotated[int, Field(ge=1, le=100)]
    max_length: Annotated[int, Field(ge=2, le=1000)]  # counts the start token
    cut_off: Literal["keep", "discard", "empty"]
    unknown: Literal["keep", "ban"] = "keep"


class Score(Settings):
    protocol: Protocol
    metrics: Annotated[list[MetricName], Field(min_length=1)]
    native_meteor: bool = False


class Variant(Settings):
    """One more row: the row `of`, with the settings that its further keys give."""

    model_config = ConfigDict(extra="allow")
    of: str
    network: str = ""  # "module:Class", a subclass of the base's network

    @property
    def changes(self) -> dict[str, Any]:
        return flatten(self.model_extra or {})

    @property
    def trains(self) -> bool:
        """Whether it needs a model of its own. Otherwise it decodes with its base's."""
        return bool(self.network) or any(not key.startswith("decode.") for key in self.changes)


class Recipe(Settings):
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]{0,99}$")]  # it names the run's folder
    paper: str
    rows: list[str] = []  # empty means all of the paper's
    data: Data
    split: Split = Split()
    text: Text
    vision: Vision
    train: Train
    decode: Decode
    score: Score
    variants: Annotated[dict[str, Variant], Field(max_length=100)] = {}

    @field_validator("rows")
    @classmethod
    def _spell_languages_one_way(cls, rows: list[str]) -> list[str]:
        return ["+".join(map(canonical_language, row.split("+"))) for row in rows]

    def settings(self) -> dict[str, Any]:
        """Return the recipe as nested tables, without the empty ones."""
        settings = self.model_dump(mode="json", exclude=None if self.split.file else {"split": {"file"}})
        return {key: value for key, value in settings.items() if value != {}}

    def settings_of(self, job: str) -> dict[str, Any]:
        """Return one job's settings by dotted key: the recipe's, with a variant's changes."""
        variant = self.variants.get(job)
        return flatten(self.settings()) | (variant.changes if variant else {})

    def epochs_of(self, job: str) -> int:
        variant = self.variants.get(job)
        return variant.changes.get("train.epochs", self.train.epochs) if variant else self.train.epochs

    def tokenizer_of(self, language: str) -> Tokenizer:
        return self.text.tokenizers.get(language, self.text.tokenizer)


class StoredSplit(Split):
    model_config = ConfigDict(extra="allow")


class StoredRecipe(Recipe):
    """A run's recipe, for code that knows no paper. The paper's own sections are carried along unread."""

    model_config = ConfigDict(extra="allow")
    split: StoredSplit = StoredSplit()


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables into one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Setting(Settings):
    """A line of original_configs/sources/settings.toml, which explains the fields."""

    binds: Literal["train", "epochs", "score", "inputs", "path", "nothing"] = "train"
    only_for: list[str] = ["*"]
    not_for: list[str] = []
    alike: list[str] = []
    if_absent: str | None = None
    variant: bool = False
    fixed_by: list[str] = []
    readings: dict[str, list[str]] = {}

    def is_read_by(self, job: str) -> bool:
        return matches(job, self.only_for) and not matches(job, self.not_for)


@cache
def settings_table() -> dict[str, Setting]:
    table = tomllib.loads(read_text(configs_folder() / "sources" / "settings.toml"))
    return {pattern: Setting(**fields) for pattern, fields in table.items()}


@cache
def setting(key: str) -> Setting:
    """Look a dotted key up in the table of settings."""
    return next((line for pattern, line in settings_table().items() if fnmatchcase(key, pattern)), Setting())


def is_path(key: str) -> bool:
    return setting(key).binds == "path"


def leads_outside(path: str) -> bool:
    """Whether the text holds an absolute path in any system's spelling, or climbs out of its folder."""
    at_the_start = r"^\s*([/\\]|~[\w.-]*([/\\]|$)|file:|\$\{?\w+\}?/|%\w+%|(.*[/\\])?\.\.([/\\]|$))"
    among_words = r"(^|[\s(])(~?/[\w.-]+/|[A-Za-z]:[/\\]|\\\\\w)"
    return bool(re.search(f"{at_the_start}|{among_words}", path))


def without_paths(value: Any, key: str = "") -> Any:
    """Settings that can be published: a path that may lead out of the data folder gives way to its key."""
    if isinstance(value, dict):
        return {name: without_paths(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    is_file = key == "vision.weights" and "/" in value and not is_hub_name(value)
    return f"({key})" if is_file or (is_path(key) and leads_outside(value)) else value


def is_hub_name(weights: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights)) and not weights.endswith(WEIGHT_SUFFIXES)
