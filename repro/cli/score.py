"""`repro score`: a results file against a COCO caption file."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from repro.cli.options import (
    names,
    user_path,
)
from repro.data.coco import images_with_results, read_captions, read_results
from repro.data.folder import Entry
from repro.data.languages import main_language
from repro.data.tokenizers import TOKENIZERS, tokenizer_name
from repro.errors import InputError, advising, refuse_any
from repro.files import json_text
from repro.metrics.cleaning import clean
from repro.metrics.java import ScorerError
from repro.metrics.scoring import METRICS, Texts, measure, scores, signature
from repro.metrics.text_checks import (
    decomposed_accents,
    deleted_letters,
    one_token_each,
    unmatched_capitals,
    unmatched_markers,
)
from repro.progress import log

LONGEST_MEAN_WORD = 3  # in characters; TinySegmenter's words have under 2
SPACE_IN_JAPANESE = re.compile(r"(?<=[^\x00-\x7f])\s+|\s+(?=[^\x00-\x7f])")


class Scored(NamedTuple):
    scores: dict[str, float]  # by metric
    images: int
    skipped_references: int
    signature: str


def _is_segmented(japanese: Sequence[str]) -> bool:
    """By the length of what stands between spaces, so that a stray one changes nothing."""
    pieces = [piece for text in japanese for piece in text.split() if not piece.isascii()]
    return sum(map(len, pieces)) <= LONGEST_MEAN_WORD * len(pieces) and any(
        len(t.split()) > 1 for t in japanese
    )


def _tokenised(texts: Texts, tokenizer: str) -> Texts:
    def tokens(text: str) -> str:
        return text if tokenizer == "none" else " ".join(TOKENIZERS[tokenizer](text))

    references, candidates = texts
    if tokenizer == "tinysegmenter" and not _is_segmented(candidates):
        log.warning("the results are not segmented, so they are segmented as the references are")
        references = [[SPACE_IN_JAPANESE.sub("", text) for text in each] for each in references]
        candidates = [tokens(SPACE_IN_JAPANESE.sub("", text)) for text in candidates]
    return Texts([list(map(tokens, each)) for each in references], candidates)


def _flat(references: Sequence[Sequence[str]]) -> list[str]:
    return [text for each in references for text in each]


def _cleaned(raw: Texts, tokenizer: str, protocol: str) -> Texts:
    """Warns of what the protocol mistreats."""
    texts = _tokenised(raw, tokenizer)
    before = _flat(texts.references)
    after = clean([*before, *texts.candidates], protocol)
    references, results = after[: len(before)], after[len(before) :]
    hint = "pass --lang ja"
    for warning in (
        *one_token_each(references, "references", hint),
        *one_token_each(results, "results", hint),
        *deleted_letters([*before, *texts.candidates], after, "captions"),
        *decomposed_accents(references, "references"),
        *decomposed_accents(results, "results"),
        *unmatched_capitals(references, results),
        *unmatched_markers(_flat(raw.references), raw.candidates),
    ):
        log.warning(f"{warning}.")
    stream = iter(references)
    return Texts(
        [[text for text in islice(stream, len(each)) if text.strip()] for each in raw.references], results
    )


def score_files(
    references_path: Path,
    results_path: Path,
    language: str,
    protocol: str,
    metrics: Sequence[str] | None,
    subset: bool,
) -> Scored:
    """Candidates are taken as tokens with spaces between them, as `run` writes them."""
    metrics = metrics or [metric for metric in METRICS if metric != "meteor" or protocol == "coco"]
    if unknown := [metric for metric in metrics if metric not in METRICS]:
        raise InputError(f"there is no metric {unknown[0]!r}. The metrics are {', '.join(METRICS)}.")
    captions = read_captions(Entry(references_path), need_file_names=False).captions
    if subset and (present := images_with_results(Entry(results_path))):
        captions = {id: texts for id, texts in captions.items() if id in present}
    hint = "" if subset else "--subset leaves out the images that have none."
    candidates = read_results(Entry(results_path), captions, hint)
    if not captions:
        raise InputError(f"{references_path} has no captions. Mend the file.")
    raw = Texts(list(captions.values()), candidates)
    tokenizer = tokenizer_name("treebank") if protocol == "original" else "none"
    tokenizer = "tinysegmenter" if main_language(language) == "jp" else tokenizer
    with advising("--protocol original needs no Java, unless --metrics has meteor.", ScorerError):
        texts = _cleaned(raw, tokenizer, protocol)
        references = texts.references
        refuse_any(
            [f"image {id}" for id, each in zip(captions, references, strict=True) if not each],
            f"{references_path} has no caption text that outlasts cleaning for",
            "Give each a caption with words in it, or take it out of both files.",
        )
        (statistics,) = measure([texts], metrics)
    return Scored(
        scores(statistics, metrics),
        images=len(candidates),
        skipped_references=sum(map(len, captions.values())) - sum(map(len, references)),
        signature=signature(references, protocol, metrics, tokenizer, beam="unknown"),
    )


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("references", type=user_path, metavar="REFERENCES.json")
    parser.add_argument("results", type=user_path, metavar="RESULTS.json")
    parser.add_argument("--lang", default="en", metavar="L", help="default: en")
    parser.add_argument(
        "--protocol", choices=["original", "coco"], default="coco", help="original is the 2017 code's"
    )
    parser.add_argument(
        "--metrics", type=names, metavar="A,B", help="default: BLEU and CIDEr, and under coco METEOR"
    )
    parser.add_argument("--subset", action="store_true", help="score only the images that have a result")
    parser.add_argument("--json", action="store_true")


def main(arguments: Namespace) -> int:
    chosen = arguments.lang, arguments.protocol, arguments.metrics, arguments.subset
    fields = score_files(arguments.references, arguments.results, *chosen)._asdict()
    scores = fields.pop("scores")
    lines = [f"{name:19} {value:.4f}" for name, value in scores.items()]
    lines += [f"{name:19} {value}" for name, value in fields.items()]
    print(json_text(scores | fields).rstrip() if arguments.json else "\n".join(lines))
    return 0
