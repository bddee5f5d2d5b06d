"""Refuses captions that are not plain words, since any score of them would be wrong."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from html.entities import name2codepoint
from typing import NamedTuple

from repro.errors import InputError

RARE = 0.01  # of the captions. Real caption files have a few of anything
MOST_SHOWN = 4

_UNKNOWN_WORD = r"[<\[](?:unk|ukn|unknown|oov)[>\]]"  # no marker: it is scored as a wrong word
_BRACKETED = rf"(?!{_UNKNOWN_WORD})(?:<[^<>\s]+>|\[(?-i:[A-Z_]+)\]|\[(?:start|end|sos|bos|eos|pad|cls|sep)\])"
_NAMED = r"\b(?:(?:start|end|stop)(?:_|of)*(?:seq|token|sent|text)\w*|_+(?:go|sos|bos|eos|pad|start|end)_*)\b"
# Such as __en__, en_XX, >>de<< and < s >. In segmented Vietnamese, an underscore joins a word's syllables.
_TAG = r"_+\w+|\w+_|(?-i:[a-z]+_[A-Z]\w+|PAD)|>>\w+<<|\[unused\d+\]|[<⟨](?!unk|ukn|oov)[^<>]+[>⟩]"
_FIRST = rf"(?:xx)?(?:sos|bos|cls)|start(?:cap\w*)?|begin(?:seq)?|ssss|{_TAG}"
_LAST = rf"(?:xx)?(?:eos|sep)|end(?:cap\w*)?|eeee|pad pad|{_TAG}"
_UNSPACED_CJK = "\u3041-\u309f\u3400-\u9fff"  # hiragana and Han. One word in katakana can be long
UNSPACED_OTHER = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer


class Artefact(NamedTuple):
    """Something that preprocessing leaves in captions, and that should have been undone."""

    name: str
    pattern: re.Pattern[str]
    remedy: str
    tolerated: float = RARE  # the share of captions that may match by chance


MARKERS = Artefact("markers", re.compile(f"{_BRACKETED}|{_NAMED}", re.I), "Take them out")
# These are words too ("an SOS sign", "a dead end"), so they count only at the ends of most captions.
BARE_MARKERS = Artefact(
    "start or end markers",
    re.compile(rf"^\W*(?:{_FIRST})(?!\w)|(?<!\w)(?:{_LAST})\W*$", re.I),
    "Take them out",
    tolerated=0.5,
)
SUBWORDS = Artefact(
    "subword pieces",
    re.compile(r"(?<=\w)(?:@@|##)(?![@#])|(?<=\s)(?:@@|##)(?=\w)|@-@|[▁￭]|Ġ(?=\w+ ?Ġ\w+ ?Ġ)"),
    "Join the pieces into words",
)
ENTITIES = Artefact(
    "XML entities",
    re.compile(rf"&(?:apos|{'|'.join(name2codepoint)}|#x?[0-9a-fA-F]+);|& (?:apos|# 39) ;"),
    "Undo the escaping, as Moses' detokenizer does",
)
UNSEGMENTED = re.compile(
    rf"[{_UNSPACED_CJK}]{{8}}|[{UNSPACED_OTHER}]{{20}}|^(?=\S+$).*[{_UNSPACED_CJK}{UNSPACED_OTHER}]{{3}}"
)
MOST_UNSEGMENTED = 0.2  # of the captions


def _matches(artefact: Artefact, captions: Sequence[str]) -> Iterator[set[str]]:
    """Yield the artefacts of each caption that has any."""
    for caption in captions:
        if found := artefact.pattern.findall(caption):
            yield {text.strip() for text in found}


def _refuse(artefact: Artefact, found: Sequence[set[str]], total: int, what: str) -> None:
    counts = Counter(text for each in found for text in sorted(each))
    shown = ", ".join(f"{text!r:.40}" for text, _ in counts.most_common(MOST_SHOWN))
    raise InputError(
        f"{len(found):,} of the {total:,} {what} hold {artefact.name}, such as {shown}, which would be "
        f"scored as words. {artefact.remedy}."
    )


def refuse_unless_words(
    captions: Sequence[str], what: str, tokenizer: str, for_japanese: str, also: Sequence[Artefact] = ()
) -> None:
    """Refuse captions of which more than a few hold an artefact, or have no spaces between their words."""
    for artefact in MARKERS, BARE_MARKERS, SUBWORDS, *also:
        found = list(_matches(artefact, captions))
        if len(found) > artefact.tolerated * len(captions):
            _refuse(artefact, found, len(captions), what)
    if tokenizer == "tinysegmenter":
        return
    count = sum(not text.isascii() and bool(UNSEGMENTED.search(text.strip())) for text in captions)
    if count > MOST_UNSEGMENTED * len(captions):
        raise InputError(
            f"{count:,} of the {len(captions):,} {what} have no spaces between their words, so only whole "
            f"phrases could match. Segment them first; for Japanese, {for_japanese}."
        )


def refuse_unmatched(results: Sequence[str], references: Sequence[str]) -> None:
    """Refuse results of which even one holds an artefact that no reference has."""
    for artefact in MARKERS, SUBWORDS, ENTITIES:
        known = set[str]().union(*_matches(artefact, references))
        if found := [each - known for each in _matches(artefact, results) if each - known]:
            _refuse(artefact, found, len(results), "results")
