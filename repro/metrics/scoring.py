"""From text to per-image statistics, and from those to scores."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from importlib.metadata import version

import numpy as np

from repro.metrics.cider import Cider
from repro.metrics.cleaning import PROTOCOLS, Texts, clean, without_empty
from repro.metrics.meteor import meteor, meteor_counts
from repro.metrics.registry import METEOR, METRICS, Scorer, scorers

Statistics = dict[str, np.ndarray]  # by a scorer's name: (images, *its shape)


def java_bytes(metrics: Collection[str]) -> int:
    """Return the memory that Java needs for these metrics, which is 0 if none of them starts it."""
    return max((scorer.java_bytes for scorer in scorers(metrics)), default=0)


def needs_java(protocol: str, metrics: Collection[str]) -> bool:
    return protocol == "coco" or java_bytes(metrics) > 0


def _statistics(scorer: Scorer, sets: Sequence[Texts]) -> list[np.ndarray]:
    """Return the scorer's statistics for each test set."""
    if not scorer.batched or not sets:
        return [scorer.statistics(*texts) for texts in sets]
    references = [each for texts in sets for each in texts.references]
    candidates = [each for texts in sets for each in texts.candidates]
    ends = np.cumsum([len(texts.candidates) for texts in sets])
    return np.split(scorer.statistics(references, candidates), ends[:-1])


def measure(sets: Sequence[Texts], metrics: Collection[str]) -> list[Statistics]:
    """Return the per-image statistics of each cleaned test set."""
    measured = {scorer.name: _statistics(scorer, sets) for scorer in scorers(metrics)}
    return [{name: arrays[index] for name, arrays in measured.items()} for index in range(len(sets))]


def native_meteor(sets: Sequence[Texts], language: str) -> list[float]:
    """Return each cleaned test set's METEOR in that language's mode. The COCO toolkit uses the English."""
    scorer = METEOR._replace(statistics=partial(meteor_counts, language=language))
    return [float(meteor(counts.sum(0), language)) for counts in _statistics(scorer, sets)]


def weighted_score(statistics: Mapping[str, np.ndarray], metric: str, weights: np.ndarray) -> np.ndarray:
    """Return the corpus score when each image counts `weights` (..., images) times."""
    totals = weights @ statistics[METRICS[metric].scorer.name].astype(float)
    return METRICS[metric].corpus_score(totals, weights.sum(-1))


def scores(statistics: Mapping[str, np.ndarray], metrics: Collection[str]) -> dict[str, float]:
    """Return the corpus scores, in the registry's order."""
    once = np.ones(len(next(iter(statistics.values()))))
    return {
        metric: float(weighted_score(statistics, metric, once)) for metric in METRICS if metric in metrics
    }


def signature(
    references: Sequence[Sequence[str]], protocol: str, metrics: Collection[str], tokenizer: str, beam: object
) -> str:
    """Name all that a score depends on besides the text, in the manner of sacreBLEU."""
    fewest = min(map(len, references))
    most = max(map(len, references))
    parts = {
        "nrefs": fewest if fewest == most else f"{fewest}-{most}",
        "tok": tokenizer,
        "clean": PROTOCOLS[protocol],
        "beam": beam,
        "scorer": f"pycocoevalcap-{version('pycocoevalcap')}",
    }
    parts |= {scorer.name: scorer.signature for scorer in scorers(metrics) if scorer.signature}
    return "|".join(f"{key}:{value}" for key, value in parts.items())


class Validator:
    """CIDEr for choosing an epoch. It never starts Java: its text is tokenised already."""

    def __init__(self, references: Sequence[Sequence[str]], protocol: str, language: str) -> None:
        self.protocol = "plain" if protocol == "coco" else protocol
        self.language = language
        self.cider = Cider(without_empty([clean(texts, self.protocol, language) for texts in references]))

    def __call__(self, candidates: Sequence[str]) -> float:
        return float(self.cider.per_image(clean(candidates, self.protocol, self.language)).mean())
