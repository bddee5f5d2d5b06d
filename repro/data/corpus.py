"""One language's captions, split and tokenised."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeVar

from repro.data.text_checks import refuse_unless_words
from repro.data.tokenizers import LATEST_TOKENIZERS, TokenizerVersion, normalise, tokenize_all
from repro.errors import InputError
from repro.files import value_digest

SPLITS = ("train", "val", "test")
MAX_CAPTION_CHARACTERS = 5_000  # Multi30K's longest has about 600
ImageId = int | str
RawSplits = Mapping[str, Mapping[str, list[str]]]  # split, image name, captions
Item = TypeVar("Item")


def image_id(value: object) -> ImageId | None:
    """Return the value as an id, or None if it is none. 42, 42.0 and "42" are one id."""
    if isinstance(value, str) and (text := value.strip()) and text.isprintable():
        return int(text) if text.isascii() and text.isdigit() and len(text) < 100 else text
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def caption_problem(caption: object) -> str | None:
    """Return why this is no caption, if it is none."""
    if not isinstance(caption, str):
        return "has no caption text"
    if len(caption) > MAX_CAPTION_CHARACTERS:
        return f"has {len(caption):,} characters, over the limit of {MAX_CAPTION_CHARACTERS:,}"
    if not caption.isascii() and any("\ud800" <= letter <= "\udfff" for letter in caption):
        return "holds half of a surrogate pair, which is no character"
    return None


def shuffled_as_in_2017(items: Sequence[Item]) -> list[Item]:
    """Shuffle as Python 2 does after seed(0). Python 3 has the same floats, but another method."""
    order = list(items)
    draw = random.Random(0).random
    for i in range(len(order) - 1, 0, -1):
        j = math.floor(draw() * (i + 1))
        order[i], order[j] = order[j], order[i]
    return order


def split_as_in_2017(names: Sequence[str], validation: int, test: int) -> dict[str, list[str]]:
    """Shuffle the images, and take the validation split, then the test split, from the front."""
    if len(names) <= validation + test:
        raise InputError(
            f"{len(names):,} images leave none to train on after {validation:,} for validation and {test:,} "
            "for the test.\nCheck that the images are there, or lower split.validation and split.test."
        )
    order = shuffled_as_in_2017(names)
    return {"train": order[validation + test :], "val": order[:validation], "test": order[validation:][:test]}


@dataclass(frozen=True)
class Dataset:
    language: str
    splits: dict[str, dict[str, list[list[str]]]]  # split, image name, caption, token
    ids: Mapping[str, ImageId]
    skipped: int  # captions that were empty after cleaning
    tokenizer: str

    @classmethod
    def tokenised(
        cls,
        language: str,
        raw: RawSplits,
        ids: Mapping[str, ImageId],
        tokenizer: str,
        tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS,
    ) -> "Dataset":
        """Tokenise raw captions. Those that are not plain words are refused, and empty ones skipped."""
        places = [
            (split, name, text) for split in SPLITS for name, texts in raw[split].items() for text in texts
        ]
        captions = [normalise(text, language, tokenizer_version) for *_, text in places]
        advice = f'set text.tokenizers.{language} = "tinysegmenter"'
        refuse_unless_words(captions, f"{language} captions", tokenizer, advice)
        tokenised = tokenize_all(captions, tokenizer)
        splits: dict[str, dict[str, list[list[str]]]] = {split: {} for split in SPLITS}
        for (split, name, _), tokens in zip(places, tokenised, strict=True):
            if tokens:
                splits[split].setdefault(name, []).append(tokens)
        for split, images in splits.items():
            if len(images) < 2:  # CIDEr's document frequencies mean nothing for one image
                raise InputError(
                    f"the {split} split of {language} has {len(images)} captioned images, and needs 2.\n"
                    "Check --data, data.image_folder and the caption files."
                )
        return cls(language, splits, ids, tokenised.count([]), tokenizer)

    def images(self, split: str) -> list[str]:
        return list(self.splits[split])

    def image_ids(self, split: str) -> list[ImageId]:
        return [self.ids[name] for name in self.splits[split]]

    def training_pairs(self) -> list[tuple[str, list[str]]]:
        return [(name, caption) for name, captions in self.splits["train"].items() for caption in captions]

    def training_captions(self) -> list[list[str]]:
        return [caption for _, caption in self.training_pairs()]

    def references(self, split: str) -> list[list[str]]:
        return [[" ".join(tokens) for tokens in captions] for captions in self.splits[split].values()]

    def digest(self) -> str:
        """Hash the ids and tokens, so that a file saved in another form is still the same input."""
        return value_digest([[self.image_ids(split), list(self.splits[split].values())] for split in SPLITS])
