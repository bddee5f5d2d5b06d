"""`repro.score`: any system's captions against references, both as their makers wrote them."""

import html
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro.data import coco
from repro.data.corpus import ImageId
from repro.data.folder import Entry
from repro.data.languages import main_language
from repro.data.text_checks import ENTITIES, refuse_unless_words, refuse_unmatched
from repro.data.tokenizers import TOKENIZERS, normalise, tokenizer_name
from repro.errors import InputError, advising
from repro.metrics.cleaning import PROTOCOLS, Texts, cleaned_as_is, cleaned_with_warnings, count_emptied
from repro.metrics.java import ScorerError
from repro.metrics.registry import METRICS
from repro.metrics.scoring import measure, scores, signature
from repro.progress import log

# A file's path, that file's parsed JSON, or a mapping from image ids to their captions.
Captions = str | os.PathLike[str] | Mapping[Any, Any] | Sequence[Mapping[str, Any]]

DEFAULT_TOKENIZERS = {"coco": "none", "original": "treebank", "plain": "whitespace"}
UNKNOWN_WORD = re.compile(r"(<unk>|<ukn>)")
PTB_ENTITIES = re.compile("&(?:amp|apos|quot|lt|gt|nbsp|mdash|ndash);")  # it reads them as their characters
AS_IS = "--as-is gives the toolkit's number for this text."


class Scores(NamedTuple):
    scores: dict[str, float]  # by metric
    images: int
    skipped_references: int  # those of which cleaning left nothing
    signature: str


def _document(captions: Captions, name: str, form: str) -> tuple[Any, object]:
    """Return the captions as COCO's JSON has them, and their name for messages."""
    if isinstance(captions, str | os.PathLike):
        entry = Entry(Path(captions).expanduser())
        return coco.read_document(entry, form), entry
    if not isinstance(captions, Mapping) or "annotations" in captions:
        return captions, name
    items = [
        {"image_id": id, "caption": text}
        for id, texts in captions.items()
        for text in (texts if isinstance(texts, list | tuple) else [texts])
    ]
    return (items if form == coco.RESULTS_FORM else {"annotations": items}), name


def _read(references: Captions, results: Captions, subset: bool) -> tuple[list[ImageId], Texts]:
    document, name = _document(references, "the references", coco.CAPTIONS_FORM)
    by_image = coco.parse_captions(document, name, need_file_names=False).captions
    if not by_image:
        raise InputError(f"there are no captions in {name}. Give {coco.CAPTIONS_FORM}.")
    document, name = _document(results, "the list of results", coco.RESULTS_FORM)
    found = coco.parse_results(document, name)
    ids = [id for id in by_image if id in found or not subset]
    hint = "" if subset else "--subset leaves out the images that have none."
    return ids, Texts([by_image[id] for id in ids], coco.match_results(found, ids, name, hint))


def _unescaped(text: str) -> str:
    return PTB_ENTITIES.sub(lambda entity: html.unescape(entity[0]), text)


def _refuse_artefacts(texts: Texts, protocol: str, tokenizer: str) -> None:
    if protocol == "coco":
        texts = texts.map(_unescaped)
    references = texts.all_references()
    for what, captions in ("references", references), ("results", texts.candidates):
        refuse_unless_words(captions, what, tokenizer, "pass --lang ja", also=[ENTITIES])
    refuse_unmatched(texts.candidates, references)


def _tokenised(texts: Texts, tokenizer: str, results_are_tokens: bool) -> Texts:
    """Tokenise both sides alike, or else only the references, and those as a run does."""

    def tokens(text: str) -> str:
        return " ".join(TOKENIZERS[tokenizer](text))

    def tokens_and_unknown_words(text: str) -> str:
        parts = UNKNOWN_WORD.split(text)
        return " ".join(part if UNKNOWN_WORD.fullmatch(part) else tokens(part) for part in parts)

    if results_are_tokens:
        return Texts([[tokens(text) for text in each] for each in texts.references], texts.candidates)
    return texts.map(tokens_and_unknown_words)


def _refuse_unknown(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(f"there is no {kind} {name!r}. The {kind}s are {', '.join(known)}.")


def _default_tokenizer(protocol: str, language: str, as_is: bool) -> str:
    is_the_toolkit = as_is and protocol == "coco"  # which segments nothing
    if main_language(language) == "jp" and not is_the_toolkit:
        return "tinysegmenter"
    return DEFAULT_TOKENIZERS[protocol]


def score(
    references: Captions,
    results: Captions,
    *,
    language: str | None = None,
    protocol: str = "coco",
    tokenizer: str | None = None,
    metrics: Sequence[str] | None = None,
    subset: bool = False,
    tokenized: bool = False,
    as_is: bool = False,
) -> Scores:
    """Score one result for each image against that image's references, as `repro score` does.

    Each side is the path of a file in COCO's format, that file's parsed JSON, or a mapping from image ids to
    captions. The options are the command's. Input that cannot be scored rightly raises `repro.InputError`.
    """
    protocol = {signed: name for name, signed in PROTOCOLS.items()}.get(protocol, protocol)
    _refuse_unknown("protocol", protocol, list(PROTOCOLS))
    chosen = tokenizer_name(tokenizer or _default_tokenizer(protocol, language or "en", as_is))
    _refuse_unknown("tokenizer", chosen, [*TOKENIZERS, "none"])
    metrics = metrics or [
        name for name, metric in METRICS.items() if protocol == "coco" or not metric.scorer.java_bytes
    ]
    for metric in metrics:
        _refuse_unknown("metric", metric, list(METRICS))

    ids, raw = _read(references, results, subset)
    texts = raw
    if not as_is:
        texts = raw.map(lambda text: normalise(text, language or "en"))
        with advising(AS_IS):
            _refuse_artefacts(texts, protocol, chosen)

    if protocol == "coco" and chosen != "none" and not (tokenized or as_is):
        texts = texts.map(_unescaped)  # or the first tokenizer would cut the entities into words
    resegment = chosen == "tinysegmenter" and not (tokenized or as_is)
    if resegment:
        texts = texts.map(lambda text: "".join(text.split()))
    if chosen != "none":
        texts = _tokenised(texts, chosen, results_are_tokens=tokenized or as_is)
    if protocol != "coco" and not as_is:  # the PTB tokenizer lowers the case itself
        texts = texts.map(str.lower)

    with advising("--protocol original needs no Java, unless --metrics has meteor.", ScorerError):
        if as_is:
            texts = cleaned_as_is(texts, protocol)
            skipped = 0
        else:
            texts, warnings = cleaned_with_warnings(
                texts, protocol, language, "captions", f" {AS_IS}", singly=not tokenized
            )
            for warning in warnings:
                log.warning(f"{warning}.")
            skipped = count_emptied(ids, raw, texts)
        (statistics,) = measure([texts], metrics)

    described = signature(texts.references, protocol, metrics, chosen, beam="unknown")
    forms = {"as-is": as_is, "tokenized": tokenized, "resegmented": resegment}
    if form := "+".join(name for name, applies in forms.items() if applies):
        described += f"|text:{form}"
    return Scores(scores(statistics, metrics), len(ids), skipped, described)
