"""The bootstrap over test images.

BLEU and METEOR are computed anew from each resample's summed counts. CIDEr is the mean of per-image
scores, whose document frequencies stay those of the whole test set.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from repro.errors import InputError
from repro.metrics.scoring import family, scores, weighted_score
from repro.store.paper import RULE, Rule
from repro.store.results import Measured

MOST_RESAMPLES = 100_000
Word = TypeVar("Word")


class Estimate(NamedTuple):
    by_seed: list[float]
    replicates: np.ndarray  # of the mean over seeds
    image_ids: Sequence[str]

    @property
    def mean(self) -> float:
        return float(np.mean(self.by_seed))

    @property
    def standard_error(self) -> float:
        return float(self.replicates.std(ddof=1))

    @property
    def seed_deviation(self) -> float | None:
        return float(np.std(self.by_seed, ddof=1)) if len(self.by_seed) > 1 else None


def interval(replicates: np.ndarray) -> tuple[float, float]:
    """95%, by percentiles."""
    low, high = np.percentile(replicates, [2.5, 97.5]).tolist()
    return low, high


@lru_cache(maxsize=4)
def _times_drawn(images: int, resamples: int, seed: int, stream: int) -> np.ndarray:
    """(resamples, images). RandomState's stream is the same in every NumPy."""
    drawn = np.random.RandomState([seed, stream]).randint(images, size=(resamples, images), dtype=np.int32)
    return np.array([np.bincount(row, minlength=images) for row in drawn], float)


def estimate(measured: Measured, metric: str, rule: Rule) -> Estimate | None:
    """The draws depend on the test set alone, so differences are paired exactly where test sets are equal."""
    if not 1 <= rule.version <= RULE.version or not 2 <= rule.resamples <= MOST_RESAMPLES:
        raise InputError(
            f"this repro does not know the rule in the run's paper.json, {rule.as_json()}. Upgrade repro."
        )
    if family(metric) not in measured.statistics[0]:
        return None
    stream = zlib.crc32("\n".join(measured.image_ids).encode())
    times = _times_drawn(len(measured.image_ids), rule.resamples, rule.seed, stream)
    replicates = np.mean(
        [weighted_score(statistics, metric, times) for statistics in measured.statistics], axis=0
    )
    return Estimate(
        [scores(s, [metric])[metric] for s in measured.statistics], replicates, measured.image_ids
    )


class Difference(NamedTuple):
    value: float
    interval: tuple[float, float]
    variance: float
    paired: bool

    def side(self, above: Word, below: Word, across: Word) -> Word:
        """The word for where the interval lies, seen from zero."""
        return above if self.interval[0] > 0 else below if self.interval[1] < 0 else across


def difference(first: Estimate, second: Estimate, factor: float = 1.0) -> Difference:
    """first - factor * second."""
    replicates, value = first.replicates - factor * second.replicates, first.mean - factor * second.mean
    return Difference(
        value, interval(replicates), float(replicates.var(ddof=1)), first.image_ids == second.image_ids
    )
