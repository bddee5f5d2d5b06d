from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from repro.settings import Language, Recipe, Settings, Split, Width

EACH = "each"


class ShuffledSplit(Split):
    validation: Annotated[int, Field(ge=2, le=1_000_000)]
    test: Annotated[int, Field(ge=2, le=1_000_000)]
    order: Language  # the language whose file orders the images, or "each" for a split of its own


class TokensModel(Settings):
    units: Width


class Multilingual(Settings):
    whole_files: list[Language]  # languages that multilingual rows take from all images of their file
    epochs: Literal["whole", "single-update"]


class TokensRecipe(Recipe):
    split: ShuffledSplit
    model: TokensModel
    multilingual: Multilingual

    @model_validator(mode="after")
    def _names_only_its_languages(self) -> Self:
        languages = self.data.languages
        if self.data.format == "coco" and self.split.order not in [*languages, EACH]:
            raise ValueError(
                f'split.order must be "{EACH}" or one of data.languages ({", ".join(languages)})'
            )
        if not set(self.multilingual.whole_files) <= set(languages if self.data.format == "coco" else ()):
            raise ValueError("multilingual.whole_files must be among data.languages, and needs COCO's format")
        if self.train.batch_size < len(languages):
            raise ValueError("train.batch_size must leave at least one caption for each language")
        if self.vision.grid != 1:
            raise ValueError("this paper's model reads one pooled vector, so vision.grid must be 1")
        if {"sos", "eos", "unk", "ukn", EACH} & set(languages):
            raise ValueError("data.languages holds a reserved word (sos, eos, unk, ukn, each)")
        return self
