"""The bootstrap over test images, Student's t with Satterthwaite's degrees of freedom, and Holm's correction.

BLEU and METEOR are recomputed from each resample's summed counts. CIDEr is the mean of per-image
scores, whose document frequencies stay those of the whole test set.

A `Contrast` is the difference of two rows, from those two alone: a crossed design of seeds and test images.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from repro.metrics.registry import METRICS
from repro.metrics.scoring import scores, weighted_score
from repro.store.results import Measured
from repro.verdict.table import RULE, Interval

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


def _image_covariance(first: Estimate, second: Estimate) -> float:
    """Return the mean covariance between the bootstrap replicates of two different seeds.

    That leaves out each seed's own noise on the images, which the variance over seeds already holds.
    """
    seeds = len(first.seeds)
    covariances = np.cov(first.seed_replicates, second.seed_replicates)[:seeds, seeds:]
    return float(covariances[np.not_equal.outer(first.seeds, second.seeds)].mean())


@dataclass(frozen=True)
class Contrast:
    """The difference `first - factor * second`, and its uncertainty."""

    first: Estimate
    second: Estimate
    factor: float = 1.0

    @property
    def value(self) -> float:
        return self.first.mean - self.factor * self.second.mean

    @property
    def df(self) -> int:
        """With 0, a row has one seed, and nothing can be tested."""
        return min(len(self.first.seeds), len(self.second.seeds)) - 1

    @property
    def _is_paired_by_seed(self) -> bool:
        return self.first.seeds == self.second.seeds

    @cached_property
    def _over_seeds(self) -> np.ndarray:
        """The covariance matrix of the two means, (2, 2)."""
        if self._is_paired_by_seed:
            return np.cov(self.first.scores, self.second.scores) / len(self.first.seeds)
        return np.diag([np.var(row.scores, ddof=1) / len(row.seeds) for row in (self.first, self.second)])

    @cached_property
    def _over_images(self) -> np.ndarray:
        """The covariance matrix of what all seeds have in common, (2, 2)."""
        rows = self.first, self.second
        return np.array([[_image_covariance(row, column) for column in rows] for row in rows])

    def _variance_of_difference(self, covariance: np.ndarray) -> float:
        weights = np.array([1, -self.factor])
        return max(0, float(weights @ covariance @ weights))

    @property
    def variance(self) -> Variance:
        seeds = self._variance_of_difference(self._over_seeds)
        images = self._variance_of_difference(self._over_images)
        return Variance(seeds + images, self.df)

    @property
    def p_value(self) -> float | None:
        return self.variance.p_value(self.value) if self.df else None

    @property
    def image_interval(self) -> Interval:
        return percentile_interval(self.first.replicates - self.factor * self.second.replicates)

    @property
    def interval(self) -> Interval:
        if not self.df:
            return self.image_interval
        return self.value - self.variance.margin, self.value + self.variance.margin

    def _fieller(self, covariance: np.ndarray, t: float) -> Interval | None:
        means = np.array([self.first.mean, self.second.mean])
        (c, b), (_, a) = np.outer(means, means) - t**2 * covariance
        if a <= 0:
            return None
        root = math.sqrt(max(0, b * b - a * c))
        return float((b - root) / a), float((b + root) / a)

    def share_interval(self) -> Interval | None:
        """Return Fieller's interval for first / second, or None if it is unbounded."""
        if not self.df:
            return self._fieller(np.cov(self.first.replicates, self.second.replicates), Variance(1).margin)
        t = Variance(1, self.df).margin
        with_images = self._fieller(self._over_seeds + self._over_images, t)
        without = self._fieller(self._over_seeds, t)  # the wider one where the images' part is negative
        if not (with_images and without):
            return None
        return min(with_images[0], without[0]), max(with_images[1], without[1])

    def detectable(self, tests: int) -> float:
        """Return the minimum detectable difference at 80% power, at the first of Holm's steps.

        The test counts `df` degrees of freedom, but its variance is known better than that. Its power
        follows the noncentral t distribution with Satterthwaite's. With two seeds, it is up to 86%.
        """
        variance = Variance(self._variance_of_difference(self._over_images))
        if self._is_paired_by_seed:
            variance += Variance(self._variance_of_difference(self._over_seeds), self.df)
        else:
            first, second = self._over_seeds.diagonal()
            variance += Variance(first, len(self.first.seeds) - 1)
            variance += Variance(self.factor**2 * second, len(self.second.seeds) - 1)
        return variance.detectable(critical=Variance(1, self.df).quantile(1 - ALPHA / 2 / tests))
