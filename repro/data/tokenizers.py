"""From a caption to its training tokens."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import filterfalse
from pathlib import Path
from typing import Literal

from repro.data.languages import as_in_2017, main_language
from repro.data.text_checks import UNSPACED_OTHER
from repro.errors import InputError
from repro.files import cache_folder, file_digest, value_digest, write_json
from repro.records import read_record

# The 2017 code used NLTK's trained sentence splitter, which is a separate download. This is its part that
# applies to lower-case text.
PUNKT_ENGLISH = Path(__file__).with_name("punkt_english.toml")
# Version 1 has these abbreviations in place of that file. The runs that began with it keep it.
ABBREVIATIONS_OF_VERSION_1 = (
    "a.m ave co corp dr ft inc jr lt mr mrs ms mt n.y p.m prof sr st u.k u.s u.s.a vs"
)
TokenizerVersion = Literal[1, 2, 3]
LATEST_TOKENIZERS: TokenizerVersion = 3
# Soft hyphens, zero-width spaces, marks of direction, variation selectors, byte-order marks and tags. The
# joiners U+200C and U+200D are spelling in Persian and Indic scripts, as are Mongolian's own selectors.
INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef]"
)
INVISIBLE_WORD_BREAK = re.compile(f"(?<=[{UNSPACED_OTHER}])\u200b+(?=[{UNSPACED_OTHER}])")
# TinySegmenter tries its overlapping character classes in dictionary order. This was Python 2's:
# digit, katakana, kanji numeral, hiragana, kanji, Latin.
CLASS_ORDER_2017 = "NKMIHA"
WORTH_CACHING = 20_000
SAMPLED = 200  # captions whose tokens are in the cache's key, to show what the tokenizer does today


def normalise(caption: str, language: str, tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS) -> str:
    """Prepare a caption for any tokenizer: drop what is invisible, compose accents, and keep lines apart."""
    if tokenizer_version > 2:
        caption = INVISIBLE.sub("", INVISIBLE_WORD_BREAK.sub(" ", caption))
        caption = caption.replace("i\u0307", "İ")  # what Python and Java lower İ to; now both are read alike
    text = unicodedata.normalize("NFC", caption)
    if main_language(language) in ("tr", "az"):  # where lower() would pair these letters wrongly
        text = text.replace("İ", "i").replace("I", "ı")
    return text if as_in_2017(language) else text.replace("\n", " ")


def normalise_as_in_2017(caption: str) -> str:
    """Lower the case, and delete line feeds (without leaving a space) and a final full stop."""
    text = caption.replace("\n", "").strip()
    lowered = "".join(letter.lower()[0] for letter in text)  # Python 2 went letter by letter
    return lowered.removesuffix(".")


@cache
def _treebank(trained: bool) -> Callable[[str], list[str]]:
    from nltk.tokenize import TreebankWordTokenizer, punkt

    parameters = punkt.PunktParameters()
    if trained:
        learned = tomllib.loads(PUNKT_ENGLISH.read_text(encoding="utf-8"))
        parameters.abbrev_types = set(learned["abbreviations"])
        parameters.collocations = {tuple(pair.split()) for pair in learned["collocations"]}
        for word in learned["lower_case_starters"]:
            parameters.add_ortho_context(word, punkt._ORTHO_BEG_LC)
    else:
        parameters.abbrev_types = set(ABBREVIATIONS_OF_VERSION_1.split())
    sentences = punkt.PunktSentenceTokenizer(parameters)
    words = TreebankWordTokenizer()
    return lambda text: [word for sentence in sentences.tokenize(text) for word in words.tokenize(sentence)]


@cache
def _tinysegmenter() -> Callable[[str], list[str]]:
    import tinysegmenter

    segmenter = tinysegmenter.TinySegmenter()
    segmenter._chartype.sort(key=lambda entry: CLASS_ORDER_2017.index(entry[1]))
    segmenter._ctype = cache(segmenter._ctype)
    return segmenter.tokenize


@cache
def _is_punctuation(letter: str) -> bool:
    return unicodedata.category(letter).startswith("P")


def _without_punctuation(caption: str) -> list[str]:
    kept = filterfalse(_is_punctuation, caption.lower())
    return unicodedata.normalize("NFC", "".join(kept)).split()


TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "treebank+punkt": lambda caption: _treebank(trained=True)(normalise_as_in_2017(caption)),
    "treebank": lambda caption: _treebank(trained=False)(normalise_as_in_2017(caption)),
    "tinysegmenter": lambda caption: _tinysegmenter()(normalise_as_in_2017(caption)),
    "whitespace": lambda caption: normalise_as_in_2017(caption).split(),
    "no-punctuation": _without_punctuation,
}


def tokenizer_name(setting: str, tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS) -> str:
    """Return the key in TOKENIZERS, which signatures show, for a recipe's `text.tokenizer`."""
    return "treebank+punkt" if setting == "treebank" and tokenizer_version > 1 else setting


def tokenize_all(captions: Sequence[str], tokenizer: str) -> list[list[str]]:
    """Tokenise the captions, through a cache: NLTK and TinySegmenter take minutes on the papers' data."""
    if len(captions) < WORTH_CACHING or tokenizer in ("whitespace", "no-punctuation"):
        return [TOKENIZERS[tokenizer](caption) for caption in captions]
    versions = [version("nltk"), version("tinysegmenter"), unicodedata.unidata_version]
    sources = [file_digest(Path(__file__)), file_digest(PUNKT_ENGLISH)]
    sample = [TOKENIZERS[tokenizer](caption) for caption in captions[:: len(captions) // SAMPLED + 1]]
    key = value_digest([tokenizer, versions, sources, sample, captions])
    path = cache_folder() / "tokens" / f"{key[:24]}.json"
    with suppress(InputError):
        return read_record(list[list[str]], path)
    tokens = [TOKENIZERS[tokenizer](caption) for caption in captions]
    write_json(path, tokens)
    return tokens
