"""What a protocol does to references and candidates before they are counted, and checks of what it loses."""

import string
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from repro.data.corpus import Dataset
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
MOST_LETTERS_SHOWN = 8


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


def _letters(text: str) -> set[str]:
    """Return the letters and marks beyond ASCII. Within ASCII, the PTB tokenizer changes some spellings."""
    folded = unicodedata.normalize("NFC", text.casefold())
    return {letter for letter in folded if not letter.isascii() and unicodedata.category(letter)[0] in "LM"}


def check_letters(
    before: Sequence[str], after: Sequence[str], protocol: str, language: str | None, what: str
) -> list[str]:
    """Return a warning if cleaning has deleted letters, or refuse where that may make the score wrong."""
    changed = ((old, new) for old, new in zip(before, after, strict=True) if not old.isascii())
    losses = [lost for old, new in changed if (lost := _letters(old) - _letters(new))]
    if not losses:
        return []
    letters = " ".join(sorted(set[str]().union(*losses))[:MOST_LETTERS_SHOWN])
    finding = f"the {protocol} protocol deletes letters or marks from {len(losses):,} {what}: {letters}"
    if protocol == "original":
        finding += ". It does so for English and Japanese alone, as the 2017 code does"
        if language is None:
            raise InputError(f"{finding}. Name the captions' language with --lang.")
        return [finding]
    if len(losses) > RARE * len(before):
        raise InputError(f"{finding}. Take the protocol original or plain, which keep them.")
    return [finding]


def _check_references(key: str, data: Dataset, recipe: Recipe) -> list[str]:
    references = data.references("test")
    before = [text for each in references for text in each]
    if "meteor" in recipe.score.metrics:
        refuse_too_long(before)
    after = clean(before, recipe.score.protocol, data.language)
    warnings = check_letters(before, after, recipe.score.protocol, data.language, f"{key} test references")
    emptied = [old for old, new in zip(before, after, strict=True) if not new.strip()]
    by_image = zip(data.image_ids("test"), references, strict=True)
    refuse_any(
        [f"{key}: image {id}" for id, each in by_image if set(each) <= set(emptied)],
        "cleaning leaves these test images no reference",
        "Give each a caption with words in it, or take it out.",
    )
    if emptied:
        warnings.append(f"{key}: {len(emptied):,} test references are empty after cleaning, and skipped")
    return warnings


def check_datasets(datasets: Mapping[str, Dataset], tested: Collection[str], recipe: Recipe) -> list[str]:
    """Refuse, before training, test sets that cannot be scored. Return warnings about the others."""
    if "meteor" in recipe.score.metrics and recipe.decode.max_length > MAX_WORDS:
        raise InputError(
            f"decode.max_length allows captions over METEOR's limit of {MAX_WORDS} words. Lower it, or leave "
            "meteor out of score.metrics."
        )
    return [
        warning
        for key, data in datasets.items()
        if key in tested
        for warning in _check_references(key, data, recipe)
    ]
