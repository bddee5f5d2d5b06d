"""figures.json: what the report's picture figures show, so that drawing them needs no model and no data."""

import base64
import io

from PIL import Image
from pydantic import Field

from repro.records import Record
from repro.store.records import ImageId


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
