"""From a caption to its training tokens."""

import tomllib
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal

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
TokenizerVersion = Literal[1, 2]
LATEST_TOKENIZERS: TokenizerVersion = 2
# TinySegmenter tries its overlapping character classes in dictionary order. This was Python 2's:
# digit, katakana, kanji numeral, hiragana, kanji, Latin.
CLASS_ORDER_2017 = "NKMIHA"
WORTH_CACHING = 20_000
SAMPLED = 200


def normalise_as_in_2017(caption: str) -> str:
    """Line feeds go without a space, and accents stay as they are written."""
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
    "treebank+punkt": lambda caption: _treebank(trained=True)(normalise_as_in_2017(caption)),
    "treebank": lambda caption: _treebank(trained=False)(normalise_as_in_2017(caption)),
    "tinysegmenter": lambda caption: _tinysegmenter()(normalise_as_in_2017(caption)),
    "whitespace": lambda caption: normalise_as_in_2017(caption).split(),
    "no-punctuation": _without_punctuation,
}


def tokenizer_name(setting: str, tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS) -> str:
    """From a recipe's `text.tokenizer` to the key in TOKENIZERS, which scores' signatures show too."""
    return "treebank+punkt" if setting == "treebank" and tokenizer_version > 1 else setting


def tokenize_all(captions: Sequence[str], tokenizer: str) -> list[list[str]]:
    """NLTK and TinySegmenter take minutes on the papers' data, so their tokens are cached."""
    if len(captions) < WORTH_CACHING or tokenizer in ("whitespace", "no-punctuation"):
        return [TOKENIZERS[tokenizer](caption) for caption in captions]
    # A sample shows what the tokenizer does today. Its code is in the key too, for what a sample misses.
    sample = [TOKENIZERS[tokenizer](caption) for caption in captions[:: len(captions) // SAMPLED + 1]]
    code = [file_digest(Path(__file__)), file_digest(PUNKT_ENGLISH), version("nltk"), version("tinysegmenter")]
    key = value_digest([tokenizer, sample, code, captions])
    path = cache_folder() / "tokens" / f"{key[:24]}.json"
    with suppress(InputError):
        return read_record(list[list[str]], path)
    tokens = [TOKENIZERS[tokenizer](caption) for caption in captions]
    write_json(path, tokens)
    return tokens
