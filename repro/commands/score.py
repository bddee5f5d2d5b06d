"""`repro score`: a results file against a COCO caption file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from repro.data.coco import images_with_results, read_captions, read_results
from repro.data.folder import Entry
from repro.errors import InputError
from repro.metrics.scoring import METRICS, Texts, cleaned, measure, scores, signature
from repro.progress import log
from repro.text.languages import canonical_language
from repro.text.tokenizers import TOKENIZERS, tokenizer_name


class Scored(NamedTuple):
    scores: dict[str, float]  # by metric
    images: int
    skipped_references: int
    signature: str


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
    japanese = canonical_language(language) == "jp"
    tokenizer = (
        "tinysegmenter" if japanese else tokenizer_name("treebank") if protocol == "original" else "none"
    )

    def tokenised(text: str) -> str:
        return text if tokenizer == "none" else " ".join(TOKENIZERS[tokenizer](text))

    if japanese and not any(" " in text.strip() for text in candidates):
        log.warning("the results hold no spaces, so they are segmented as the references are")
        candidates = list(map(tokenised, candidates))
    references = [[tokenised(text) for text in texts if text.strip()] for texts in captions.values()]
    if (
        empty := [id for id, texts in zip(captions, references, strict=True) if not texts]
        if captions
        else ["any"]
    ):
        raise InputError(f"{references_path} has no caption text for image {empty[0]}. Mend the file.")
    (statistics,) = measure(cleaned([Texts(references, candidates)], protocol), metrics)
    return Scored(
        scores(statistics, metrics),
        images=len(candidates),
        skipped_references=sum(map(len, captions.values())) - sum(map(len, references)),
        signature=signature(references, protocol, metrics, tokenizer, beam="unknown"),
    )
