"""What a protocol does to references and candidates before they are counted, and checks of what it loses."""

import re
import string
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from repro.data.corpus import Dataset, ImageId
from repro.data.languages import as_in_2017
from repro.data.text_checks import RARE
from repro.errors import InputError, refuse_any
from repro.metrics.java import PTB_ARGUMENTS, run_java
from repro.metrics.meteor import MAX_WORDS, refuse_too_long
from repro.settings import Recipe

_ASCII_PUNCTUATION = string.punctuation.replace("\\", "")
_WIDE_PUNCTUATION = "、，．。"
_DELETE_AS_MEANT = str.maketrans("", "", _ASCII_PUNCTUATION + _WIDE_PUNCTUATION)
# The 2017 code applies its pattern's UTF-8 bytes to Unicode text. So 、，and ． stay, and the Latin-1
# characters with the same bytes, such as ã and ï, go instead.
_DELETE_AS_IN_2017 = str.maketrans(
    "", "", _ASCII_PUNCTUATION + "。" + _WIDE_PUNCTUATION.encode().decode("latin-1")
)
_SYMBOL_MARKS = re.compile("[\u20d0-\u20ff\ufe00-\ufe0f]")  # such as an emoji's keycap and its selector
MOST_LETTERS_SHOWN = 8
# The PTB tokenizer looks into the next line: "plan B." loses its full stop only before "A" or "The". So this
# line follows each caption. It begins as most captions do, which keeps the toolkit's tokens for them.
NEXT_LINE = "A"
PROTOCOLS = {"coco": "ptb", "original": "2017", "plain": "none"}  # with their names in signatures


class Texts(NamedTuple):
    references: Sequence[Sequence[str]]  # for each image
    candidates: Sequence[str]

    def all_references(self) -> list[str]:
        return [text for each in self.references for text in each]

    def all(self) -> list[str]:
        return [*self.all_references(), *self.candidates]

    def replaced(self, texts: Iterator[str]) -> "Texts":
        """Take a text in place of each of `all()`."""
        references = [list(islice(texts, len(each))) for each in self.references]
        return Texts(references, list(islice(texts, len(self.candidates))))

    def map(self, function: Callable[[str], str]) -> "Texts":
        return self.replaced(map(function, self.all()))


def _ptb_tokenize(texts: Sequence[str]) -> list[str]:
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

    lines = run_java("the PTB tokenizer", "tokenizer", PTB_ARGUMENTS, texts)
    return [" ".join(word for word in line.rstrip().split(" ") if word not in PUNCTUATIONS) for line in lines]


def clean(texts: Sequence[str], protocol: str, language: str = "en") -> list[str]:
    """Return the texts as the protocol scores them."""
    if protocol == "coco":
        return _ptb_tokenize(texts)
    if protocol == "original":
        table = _DELETE_AS_IN_2017 if as_in_2017(language) else _DELETE_AS_MEANT
        return [text.replace("<unk>", "").translate(table) for text in texts]
    return list(texts)


def without_empty(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """Drop the references that cleaning has emptied. An image with none left gets one empty reference."""
    return [[text for text in texts if text.strip()] or [""] for texts in references]


def _regrouped(texts: Texts, cleaned: Iterator[str]) -> Texts:
    """Take the cleaned form of each of `texts.all()`, and group them as `texts` are."""
    references, candidates = texts.replaced(cleaned)
    return Texts(without_empty(references), candidates)


def cleaned(sets: Sequence[Texts], protocol: str, language: str = "en") -> list[Texts]:
    """Clean one language's test sets in one call, since the PTB tokenizer is slow to start."""
    stream = iter(clean([text for texts in sets for text in texts.all()], protocol, language))
    return [_regrouped(texts, stream) for texts in sets]


def cleaned_as_is(texts: Texts, protocol: str) -> Texts:
    """Clean as the toolkit and the 2017 code do: each side in one go, and empty references stay."""
    return texts.replaced(iter(clean(texts.all_references(), protocol) + clean(texts.candidates, protocol)))


def _letters(text: str) -> set[str]:
    """Return the letters and marks beyond ASCII. Within ASCII, the PTB tokenizer changes some spellings."""
    folded = unicodedata.normalize("NFC", _SYMBOL_MARKS.sub("", text).casefold())
    return {letter for letter in folded if not letter.isascii() and unicodedata.category(letter)[0] in "LM"}


def cleaned_with_warnings(
    texts: Texts, protocol: str, language: str | None, what: str, advice: str = "", singly: bool = False
) -> tuple[Texts, list[str]]:
    """Clean the texts. Warn if that deletes letters, or refuse where the score may then be wrong.

    With `singly`, no caption bears on how its neighbour is cleaned.
    """
    before = texts.all()
    if singly and protocol == "coco":
        after = _ptb_tokenize([line for text in before for line in (text, NEXT_LINE)])[::2]
    else:
        after = clean(before, protocol, language or "en")
    texts = _regrouped(texts, iter(after))
    changed = ((old, new) for old, new in zip(before, after, strict=True) if not old.isascii())
    losses = [lost for old, new in changed if (lost := _letters(old) - _letters(new))]
    if not losses:
        return texts, []
    letters = " ".join(sorted(set[str]().union(*losses))[:MOST_LETTERS_SHOWN])
    finding = f"the {protocol} protocol deletes letters or marks from {len(losses):,} {what}: {letters}"
    if protocol == "original":
        finding += ". It does so for English and Japanese alone, as the 2017 code does"
        if language is None:
            raise InputError(f"{finding}. Name the captions' language with --lang.{advice}")
    elif len(losses) > RARE * len(before):
        raise InputError(f"{finding}. Take the protocol original or plain, which keep them.{advice}")
    return texts, [finding]


def count_emptied(ids: Sequence[ImageId], before: Texts, after: Texts, prefix: str = "") -> int:
    """Count the references of which cleaning has left nothing. Refuse an image that has no other."""
    refuse_any(
        [f"{prefix}image {id}" for id, each in zip(ids, after.references, strict=True) if each == [""]],
        "cleaning leaves these test images no reference",
        "Give each a caption with words in it, or take it out.",
    )
    return len(before.all_references()) - len(after.all_references())


def check_datasets(datasets: Mapping[str, Dataset], tested: Collection[str], recipe: Recipe) -> list[str]:
    """Refuse, before training, test sets that cannot be scored. Return warnings about the others."""
    if "meteor" in recipe.score.metrics and recipe.decode.max_length > MAX_WORDS:
        raise InputError(
            f"decode.max_length allows captions over METEOR's limit of {MAX_WORDS} words. Lower it, or leave "
            "meteor out of score.metrics."
        )
    warnings = []
    for key, data in datasets.items():
        if key not in tested:
            continue
        before = Texts(data.references("test"), [])
        if "meteor" in recipe.score.metrics:
            refuse_too_long(before.all())
        after, lost = cleaned_with_warnings(
            before, recipe.score.protocol, data.language, f"{key} test references"
        )
        warnings += lost
        if emptied := count_emptied(data.image_ids("test"), before, after, f"{key}: "):
            warnings.append(f"{key}: {emptied:,} test references are empty after cleaning, and skipped")
    return warnings
