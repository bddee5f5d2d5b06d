"""From text to per-image statistics, and from those to scores."""

from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from typing import NamedTuple

import numpy as np

from repro.metrics.bleu import bleu, bleu_counts
from repro.metrics.cider import Cider
from repro.metrics.cleaning import clean
from repro.metrics.meteor import MODES, meteor, meteor_counts

METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "cider", "meteor")
Statistics = dict[str, np.ndarray]  # "bleu" (images, 10), "cider" (images,), "meteor" (images, 23)


class Texts(NamedTuple):
    references: Sequence[Sequence[str]]
    candidates: Sequence[str]


def family(metric: str) -> str:
    """The statistics that a metric comes from."""
    return "bleu" if metric.startswith("bleu") else metric


def needs_java(protocol: str, metrics: Collection[str]) -> bool:
    return protocol == "coco" or "meteor" in metrics


def cleaned(sets: Sequence[Texts], protocol: str) -> list[Texts]:
    flat = [text for refs, candidates in sets for texts in (*refs, candidates) for text in texts]
    stream = iter(clean(flat, protocol))
    return [
        Texts(
            without_empty([list(islice(stream, len(texts))) for texts in refs]),
            list(islice(stream, len(candidates))),
        )
        for refs, candidates in sets
    ]


def without_empty(references: Sequence[Sequence[str]]) -> list[list[str]]:
    """Cleaning can leave nothing of a reference. The scorers need one for each image, if only that."""
    return [[text for text in texts if text.strip()] or [""] for texts in references]


def measure(sets: Sequence[Texts], metrics: Collection[str], meteor_language: str = "en") -> list[Statistics]:
    """The statistics of several cleaned sets at once, because METEOR takes long to start."""
    families = set(map(family, metrics))
    results: list[Statistics] = [{} for _ in sets]
    for statistics, (references, candidates) in zip(results, sets, strict=True):
        if "bleu" in families:
            statistics["bleu"] = bleu_counts(references, candidates)
        if "cider" in families:
            statistics["cider"] = Cider(references).per_image(candidates)
    if "meteor" in families and sets:
        every = [texts for s in sets for texts in s.references], [text for s in sets for text in s.candidates]
        ends = np.cumsum([len(s.candidates) for s in sets])
        for statistics, counts in zip(
            results, np.split(meteor_counts(*every, meteor_language), ends), strict=False
        ):
            statistics["meteor"] = counts
    return results


def weighted_score(statistics: Mapping[str, np.ndarray], metric: str, times: np.ndarray) -> np.ndarray:
    """The corpus score when each image counts `times` (..., images) times."""
    totals = times @ statistics[family(metric)].astype(float)
    if metric == "cider":
        return totals / times.sum(-1)
    return meteor(totals) if metric == "meteor" else bleu(totals, order=int(metric[-1]))


def scores(statistics: Mapping[str, np.ndarray], metrics: Collection[str]) -> dict[str, float]:
    once = np.ones(len(next(iter(statistics.values()))))
    return {
        metric: float(weighted_score(statistics, metric, once)) for metric in METRICS if metric in metrics
    }


def signature(
    references: Sequence[Sequence[str]], protocol: str, metrics: Collection[str], tokenizer: str, beam: object
) -> str:
    """All that a score depends on besides the text, in the manner of sacreBLEU."""
    fewest, most = min(map(len, references)), max(map(len, references))
    parts = {
        "nrefs": fewest if fewest == most else f"{fewest}-{most}",
        "tok": tokenizer,
        "clean": {"coco": "ptb", "original": "2017", "plain": "none"}[protocol],
        "beam": beam,
        "scorer": f"pycocoevalcap-{version('pycocoevalcap')}",
    }
    if "meteor" in metrics:
        parts["meteor"] = "1.5,en," + "+".join(MODES["en"].modules)
    return "|".join(f"{key}:{value}" for key, value in parts.items())


class Validator:
    """CIDEr for choosing an epoch. It never starts Java: its text is tokenised already."""

    def __init__(self, references: Sequence[Sequence[str]], protocol: str) -> None:
        self.protocol = "plain" if protocol == "coco" else protocol
        self.cider = Cider(without_empty([clean(texts, self.protocol) for texts in references]))

    def __call__(self, candidates: Sequence[str]) -> float:
        return float(self.cider.per_image(clean(candidates, self.protocol)).mean())
