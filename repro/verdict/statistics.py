"""The bootstrap over test images, Student's t with Satterthwaite's degrees of freedom, and Holm's correction.

BLEU and METEOR are recomputed from each resample's summed counts. CIDEr is the mean of per-image
scores, whose document frequencies stay those of the whole test set.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from repro.metrics.registry import METRICS
from repro.metrics.scoring import scores, weighted_score
from repro.store.results import Measured
from repro.verdict.table import RULE

ALPHA = 0.05
POWER = 0.8


class Estimate(NamedTuple):
    """One row's score on one metric."""

    seeds: Sequence[int]
    scores: list[float]  # for each seed
    seed_replicates: np.ndarray  # (seeds, resamples)
    image_ids: Sequence[str]

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def replicates(self) -> np.ndarray:
        """The bootstrap replicates of the mean over seeds."""
        return self.seed_replicates.mean(0)


@lru_cache(maxsize=4)
def _bootstrap_weights(images: int, stream: int) -> np.ndarray:
    """Return how often each resample draws each image. RandomState's stream is the same in every NumPy."""
    random = np.random.RandomState([RULE.seed, stream])
    drawn = random.randint(images, size=(RULE.resamples, images), dtype=np.int32)
    return np.array([np.bincount(row, minlength=images) for row in drawn], float)


def bootstrap(measured: Measured, metric: str) -> Estimate | None:
    """Resample the test images. The draws depend on the test set alone, so equal test sets are paired."""
    if METRICS[metric].scorer.name not in measured.statistics[0]:
        return None
    weights = _bootstrap_weights(len(measured.image_ids), zlib.crc32("\n".join(measured.image_ids).encode()))
    return Estimate(
        measured.seeds,
        [scores(statistics, [metric])[metric] for statistics in measured.statistics],
        np.array([weighted_score(statistics, metric, weights) for statistics in measured.statistics]),
        measured.image_ids,
    )


def percentile_interval(replicates: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(replicates, [2.5, 97.5]).tolist()
    return low, high


@dataclass(frozen=True)
class Variance:
    """An estimated variance, and the t distribution of a difference that has it."""

    value: float
    df: float = math.inf  # a bootstrap's variance counts as known

    def times(self, factor: float) -> "Variance":
        return Variance(factor * self.value, self.df)

    def __add__(self, other: "Variance") -> "Variance":
        """Add an independent estimate, with Satterthwaite's degrees of freedom."""
        total = self.value + other.value
        uncertainty = self.value**2 / self.df + other.value**2 / other.df
        return Variance(total, total**2 / uncertainty if uncertainty else math.inf)

    def quantile(self, probability: float) -> float:
        from scipy.special import stdtrit  # slow to import, and most commands never need it

        return float(stdtrit(self.df, probability)) * math.sqrt(self.value)

    def p_value(self, difference: float) -> float:
        """Return the two-sided p-value."""
        from scipy.special import stdtr

        if math.isclose(difference, 0, abs_tol=1e-12):
            return 1.0
        return 2 * float(stdtr(self.df, -abs(difference) / math.sqrt(self.value))) if self.value else 0.0

    @property
    def margin(self) -> float:
        """Half the width of the 95% confidence interval."""
        return self.quantile(1 - ALPHA / 2)

    def detectable(self, critical: float) -> float:
        """Return the true difference whose t statistic exceeds `critical` at 80% power."""
        from scipy.special import nctdtrinc

        return float(nctdtrinc(self.df, 1 - POWER, critical)) * math.sqrt(self.value)


def seed_variance(rows: Sequence[Estimate]) -> Variance | None:
    """Return the variance over seeds, pooled over the rows, or None if no row has two seeds."""
    squares = sum((score - row.mean) ** 2 for row in rows for score in row.scores)
    df = sum(len(row.seeds) - 1 for row in rows)
    return Variance(squares / df, df) if df else None


def rejected_by_holm(p_values: Sequence[float | None]) -> list[bool]:
    """Return which tests Holm's procedure rejects. None stands for a test that was not made."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    rejected = [False] * len(p_values)
    for rank, (p, index) in enumerate(ranked):
        if p > ALPHA / (len(ranked) - rank):
            break
        rejected[index] = True
    return rejected
