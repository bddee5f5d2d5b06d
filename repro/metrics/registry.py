"""Every metric that a recipe can name. To add one, add a Scorer and an entry of METRICS here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from repro.metrics import bleu, meteor
from repro.metrics.cider import cider_scores

References = Sequence[Sequence[str]]  # for each image, its reference captions


class Scorer(NamedTuple):
    """Computes per-image statistics. A run stores them under `name`, and the bootstrap resamples them."""

    name: str
    statistics: Callable[[References, Sequence[str]], np.ndarray]  # from references and candidates
    shape: tuple[int, ...] = ()  # of one image's statistics
    java_bytes: int = 0  # the memory of its Java process, if it starts one
    signature: str = ""  # its version and options, where pycocoevalcap's version does not give them
    batched: bool = False  # images are scored independently, so one call can serve several test sets


def _mean(totals: np.ndarray, images: np.ndarray) -> np.ndarray:
    return totals / images


class Metric(NamedTuple):
    title: str
    scorer: Scorer
    # The corpus score, from the statistics summed over images (..., *shape) and the number of images (...).
    corpus_score: Callable[[np.ndarray, np.ndarray], np.ndarray] = _mean


BLEU = Scorer("bleu", bleu.bleu_counts, shape=(bleu.COUNTS,))
CIDER = Scorer("cider", cider_scores)
METEOR = Scorer(
    "meteor",
    partial(meteor.meteor_counts, language="en"),
    shape=(meteor.COUNTS,),
    java_bytes=2_000_000_000,
    signature="1.5,en," + "+".join(meteor.MODES["en"].modules),
    batched=True,
)

METRICS = {
    "bleu1": Metric("BLEU-1", BLEU, lambda counts, _: bleu.bleu(counts, order=1)),
    "bleu2": Metric("BLEU-2", BLEU, lambda counts, _: bleu.bleu(counts, order=2)),
    "bleu3": Metric("BLEU-3", BLEU, lambda counts, _: bleu.bleu(counts, order=3)),
    "bleu4": Metric("BLEU-4", BLEU, lambda counts, _: bleu.bleu(counts, order=4)),
    "cider": Metric("CIDEr", CIDER),
    "meteor": Metric("METEOR", METEOR, lambda counts, _: meteor.meteor(counts)),
}


def scorers(metrics: Collection[str] = METRICS) -> list[Scorer]:
    """Return the scorers that these metrics need, each once."""
    return list(dict.fromkeys(metric.scorer for name, metric in METRICS.items() if name in metrics))


def check_statistics(statistics: Mapping[str, Sequence[object]], images: int) -> None:
    """Raise ValueError unless each scorer's stored statistics have its shape, for that many images."""
    if not statistics:
        raise ValueError("statistics is empty")
    shapes = {scorer.name: (images, *scorer.shape) for scorer in scorers()}
    for name, values in statistics.items():
        if name not in shapes:
            raise ValueError(f"statistics.{name} belongs to no metric that this repro knows")
        if np.array(values, object).shape != shapes[name]:
            raise ValueError(f"statistics.{name} does not have one whole entry for each of image_ids")


def _known(name: str) -> str:
    if name not in METRICS:
        raise ValueError(f"there is no metric {name!r}. The metrics are {', '.join(METRICS)}")
    return name


MetricName = Annotated[str, AfterValidator(_known)]
