"""The difference of two rows, from those two alone: a crossed design of seeds and test images."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repro.verdict.statistics import ALPHA, Estimate, Variance, percentile_interval
from repro.verdict.table import Interval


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
        follows the noncentral t distribution with Satterthwaite's.
        """
        variance = Variance(self._variance_of_difference(self._over_images))
        if self._is_paired_by_seed:
            variance += Variance(self._variance_of_difference(self._over_seeds), self.df)
        else:
            first, second = self._over_seeds.diagonal()
            variance += Variance(first, len(self.first.seeds) - 1)
            variance += Variance(self.factor**2 * second, len(self.second.seeds) - 1)
        return variance.detectable(critical=Variance(1, self.df).quantile(1 - ALPHA / 2 / tests))
