"""The settings that every recipe has. A paper's module adds its own. docs/recipes.md explains each."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from repro.data.languages import canonical_language
from repro.metrics.registry import MetricName

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Language = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,15}$"), AfterValidator(canonical_language)]
Protocol = Literal["original", "coco", "plain"]
Tokenizer = Literal["treebank", "tinysegmenter", "whitespace", "no-punctuation"]
PATH_SETTINGS = ("data.image_folder", "data.folder", "split.file", "vision.weights", "vision.features")
WEIGHT_SUFFIXES = (".safetensors", ".npz", ".model", ".h5", ".hdf5", ".pth", ".pt", ".bin", ".caffemodel")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Data(Section):
    name: str
    format: Literal["coco", "multi30k"]
    languages: Annotated[list[Language], Field(min_length=1)]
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


class Split(Section):
    file: str = ""  # lists the images of each split, in place of the data's or the paper's own way


class Text(Section):
    tokenizer: Tokenizer
    tokenizers: dict[Language, Tokenizer] = {}  # exceptions, by language
    min_count: Count


class Vision(Section):
    architecture: Literal["resnet50", "resnet152", "resnet-small"]
    weights: str
    size: Annotated[int, Field(ge=32, le=2048)]
    resize: Literal["nearest-crop", "bilinear-squash"]
    exif: Literal["apply", "ignore"] = "apply"
    grid: Annotated[int, Field(ge=1, le=64)] = 1  # 1 is the pooled vector
    features: str = ""  # a folder with one .npz for each image, in place of the images


class Train(Section):
    epochs: Count
    batch_size: Count
    learning_rate: Positive
    clip_norm: Positive
    patience: Annotated[int, Field(ge=0)] = 0  # 0 never stops early


class Decode(Section):
    beam: Annotated[int, Field(ge=1, le=100)]
    max_length: Annotated[int, Field(ge=2, le=1000)]  # counts the start token
    cut_off: Literal["keep", "discard", "empty"]


class Score(Section):
    protocol: Protocol
    metrics: Annotated[list[MetricName], Field(min_length=1)]
    native_meteor: bool = False


class Recipe(Section):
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

    @field_validator("rows")
    @classmethod
    def _spell_languages_one_way(cls, rows: list[str]) -> list[str]:
        return ["+".join(map(canonical_language, row.split("+"))) for row in rows]

    def settings(self) -> dict[str, Any]:
        """A recipe that has no split.file reads as it does in every version."""
        settings = self.model_dump(mode="json", exclude=None if self.split.file else {"split": {"file"}})
        return {key: value for key, value in settings.items() if value != {}}


class StoredSplit(Split):
    model_config = ConfigDict(extra="allow")


class StoredRecipe(Recipe):
    """A run's recipe, for code that knows no paper. The paper's own sections are carried along unread."""

    model_config = ConfigDict(extra="allow")
    split: StoredSplit = StoredSplit()


def is_path(key: str) -> bool:
    """Whether the setting only says where something lies. What lies there is checked by its hash."""
    return key.startswith("data.captions.") or key in PATH_SETTINGS


def leads_outside(path: str) -> bool:
    """Whether the text is an absolute path in any system's spelling, or climbs out of its folder."""
    return bool(
        re.match(r"\s*([/\\~]|[A-Za-z]:[/\\]|file:|\$\{?\w+\}?/|%\w+%|(.*[/\\])?\.\.([/\\]|$))", path)
    )


def without_paths(value: Any, key: str = "") -> Any:
    """Settings that can be published: a path that may lead out of the data folder gives way to its key."""
    if isinstance(value, dict):
        return {name: without_paths(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    is_file = key == "vision.weights" and "/" in value and not is_hub_name(value)
    return f"({key})" if is_file or (is_path(key) and leads_outside(value)) else value


def is_hub_name(weights: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights)) and not weights.endswith(WEIGHT_SUFFIXES)
