"""From a caption to its training tokens."""

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version

from repro.errors import InputError
from repro.files import cache_folder, read_json, value_digest, write_json

# The 2017 code used NLTK's trained sentence splitter, which is a separate download. An untrained one
# with these abbreviations keeps the same full stops.
ABBREVIATIONS = "a.m ave co corp dr ft inc jr lt mr mrs ms mt n.y p.m prof sr st u.k u.s u.s.a vs"
# TinySegmenter tries its overlapping character classes in dictionary order. This was Python 2's:
# digit, katakana, kanji numeral, hiragana, kanji, Latin.
CLASS_ORDER_2017 = "NKMIHA"
WORTH_CACHING = 20_000


def _normalise_as_in_2017(caption: str) -> str:
    """Line feeds go without a space, and accents stay as they are written."""
    text = caption.replace("\n", "").strip()
    lowered = "".join(letter.lower()[0] for letter in text)  # Python 2 went letter by letter
    return lowered.removesuffix(".")


@cache
def _treebank() -> Callable[[str], list[str]]:
    from nltk.tokenize import TreebankWordTokenizer, punkt

    parameters = punkt.PunktParameters()
    parameters.abbrev_types = set(ABBREVIATIONS.split())
    sentences, words = punkt.PunktSentenceTokenizer(parameters), TreebankWordTokenizer()
    return lambda text: [word for sentence in sentences.tokenize(text) for word in words.tokenize(sentence)]


@cache
def _tinysegmenter() -> Callable[[str], list[str]]:
    import tinysegmenter

    segmenter = tinysegmenter.TinySegmenter()
    segmenter._chartype.sort(key=lambda entry: CLASS_ORDER_2017.index(entry[1]))
    segmenter._ctype = cache(segmenter._ctype)
    return segmenter.tokenize


def _without_punctuation(caption: str) -> list[str]:
    kept = (letter for letter in caption.lower() if not unicodedata.category(letter).startswith("P"))
    return unicodedata.normalize("NFC", "".join(kept)).split()


TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "treebank": lambda caption: _treebank()(_normalise_as_in_2017(caption)),
    "tinysegmenter": lambda caption: _tinysegmenter()(_normalise_as_in_2017(caption)),
    "whitespace": lambda caption: _normalise_as_in_2017(caption).split(),
    "no-punctuation": _without_punctuation,
}


def tokenize_all(captions: Sequence[str], tokenizer: str) -> list[list[str]]:
    """NLTK and TinySegmenter take minutes on the papers' data, so their tokens are cached."""
    if len(captions) < WORTH_CACHING or tokenizer not in ("treebank", "tinysegmenter"):
        return [TOKENIZERS[tokenizer](caption) for caption in captions]
    key = value_digest([tokenizer, version("caption-repro"), version("nltk"), ABBREVIATIONS, captions])
    path = cache_folder() / "tokens" / f"{key[:24]}.json"
    with suppress(InputError):
        return read_json(path)
    tokens = [TOKENIZERS[tokenizer](caption) for caption in captions]
    write_json(path, tokens)
    return tokens
