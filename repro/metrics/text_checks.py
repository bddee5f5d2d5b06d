"""Notices text that the tokenizers or the scorer would mistreat. The numbers stay the toolkit's."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from repro.data.corpus import Dataset
from repro.data.vocabulary import UNKNOWN, UNKNOWN_2017
from repro.metrics.cleaning import clean
from repro.metrics.meteor import MAX_WORDS, refuse_too_long
from repro.settings import Recipe

MARKER = re.compile(r"<[^<>\s]+>|\[[A-Z]+\]|\b(?:start|end)seq\b|\b(?:BOS|EOS|SOS|PAD|UNK)\b")
MOST_SHOWN = 8


def _some(items: Collection[str]) -> str:
    return " ".join(sorted(items)[:MOST_SHOWN]) + " and more" * (len(items) > MOST_SHOWN)


def one_token_each(texts: Sequence[str], what: str, japanese_hint: str) -> Iterator[str]:
    """As in Chinese or Thai. A token of punctuation alone does not count."""
    single = sum(sum(any(map(str.isalnum, word)) for word in text.split()) == 1 for text in texts)
    if single > len(texts) / 2:
        yield (
            f"{single:,} of the {len(texts):,} {what} are one token each, so only equal captions can match. "
            f"Segment them first, with spaces between the words; for Japanese, {japanese_hint}"
        )


def _letters(text: str) -> set[str]:
    """Beyond ASCII, of which the PTB tokenizer changes some spellings."""
    folded = unicodedata.normalize("NFC", text.casefold())
    return {letter for letter in folded if not letter.isascii() and unicodedata.category(letter)[0] in "LM"}


def deleted_letters(before: Sequence[str], after: Sequence[str], what: str) -> Iterator[str]:
    pairs = zip(before, after, strict=True)
    if losses := [
        lost for old, new in pairs if not old.isascii() and (lost := _letters(old) - _letters(new))
    ]:
        yield f"cleaning deletes letters or marks from {len(losses):,} {what}: {_some(set().union(*losses))}"


def decomposed_accents(texts: Sequence[str], what: str) -> Iterator[str]:
    """Of tokenised text. The 2017 code's tokenizers leave them as they are."""
    if count := sum(not unicodedata.is_normalized("NFC", text) for text in texts):
        yield (
            f"{count:,} {what} have decomposed letters, which do not match the same letters composed. "
            "Convert the file to Unicode's form NFC"
        )


def unmatched_capitals(references: Sequence[str], results: Sequence[str]) -> Iterator[str]:
    """Of cleaned text."""
    count = sum(text != text.lower() for text in results)
    if count and all(text == text.lower() for text in references):
        yield f"{count:,} results hold capitals, which no cleaned reference has. Write them in lower case"


def unmatched_markers(references: Sequence[str], results: Sequence[str]) -> Iterator[str]:
    known = {UNKNOWN, UNKNOWN_2017, *(marker for text in references for marker in MARKER.findall(text))}
    if found := [markers for text in results if (markers := set(MARKER.findall(text)) - known)]:
        yield (
            f"{len(found):,} results hold a marker that no reference has, which counts as a wrong word: "
            f"{_some(set().union(*found))}. Take them out"
        )


class TextFindings(NamedTuple):
    warnings: list[str]
    without_references: list[str]  # the test images of which cleaning leaves none


def check_datasets(datasets: Mapping[str, Dataset], tested: Collection[str], recipe: Recipe) -> TextFindings:
    """Before training. `tested` has the keys of those that will be scored."""
    found = TextFindings([], [])
    for key, data in datasets.items():
        texts = [" ".join(tokens) for tokens in data.training_captions()]
        hint = f'set text.tokenizers.{data.language} = "tinysegmenter"'
        found.warnings.extend(one_token_each(texts, f"{key} training captions", hint))
        found.warnings.extend(decomposed_accents(texts, f"{key} training captions"))
        if key not in tested:
            continue
        references = data.references("test")
        before = [text for each in references for text in each]
        if "meteor" in recipe.score.metrics:
            refuse_too_long(before)
        after = clean(before, recipe.score.protocol)
        found.warnings.extend(deleted_letters(before, after, f"{key} test references"))
        found.warnings.extend(decomposed_accents(after, f"{key} test references"))
        if empty := [old for old, new in zip(before, after, strict=True) if not new.strip()]:
            found.warnings.append(
                f"{key}: {len(empty):,} test references are empty after cleaning, and skipped"
            )
            found.without_references.extend(
                f"{key}: image {id}"
                for id, each in zip(data.image_ids("test"), references, strict=True)
                if set(each) <= set(empty)
            )
    if "meteor" in recipe.score.metrics and recipe.decode.max_length > MAX_WORDS:
        found.warnings.append(f"decode.max_length allows captions over METEOR's limit of {MAX_WORDS} words")
    return found
