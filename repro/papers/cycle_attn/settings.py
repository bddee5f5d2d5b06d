from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from repro.metrics.meteor import MODES
from repro.models.cycle_attn import EnglishMode
from repro.settings import Recipe, Settings, Width


class CycleModel(Settings):
    units: Width
    attention: Width
    encoder: Width  # in each direction
    dropout: Annotated[float, Field(ge=0, lt=1)]
    start_values: Literal["pytorch", "chainer"]


class Cycle(Settings):
    weight: Annotated[float, Field(ge=0)]
    squared: bool
    english: EnglishMode


class Translation(Settings):
    trained_on: Literal["true-english", "generated-english"]


class CycleRecipe(Recipe):
    model: CycleModel
    cycle: Cycle
    trans: Translation

    @model_validator(mode="after")
    def _has_parallel_captions(self) -> Self:
        if self.data.format != "multi30k" or self.data.task != 1:
            raise ValueError(
                'this paper needs translated captions: data.format = "multi30k" and data.task = 1'
            )
        if len(self.data.languages) != 2:
            raise ValueError("data.languages must name the helping language and then the target")
        if self.score.native_meteor and self.data.languages[1] not in MODES:
            raise ValueError(f"score.native_meteor knows only {' and '.join(MODES)}; set it to false")
        return self
