"""The bootstrap over test images, Student's t with Satterthwaite's degrees of freedom, and Holm's correction.

BLEU and METEOR are recomputed from each resample's summed counts. CIDEr is the mean of per-image
scores, whose document frequencies stay those of the whole test set.
"""

import math
import zlib
from collections.abc import Iterable, Sequence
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

    by_seed: dict[int, float]
    seed_replicates: np.ndarray  # (seeds, resamples)
    image_ids: Sequence[str]

    @property
    def scores(self) -> list[float]:
        return list(self.by_seed.values())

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
    by_seed = [scores(statistics, [metric])[metric] for statistics in measured.statistics]
    return Estimate(
        dict(zip(measured.seeds, by_seed, strict=True)),
        np.array([weighted_score(statistics, metric, weights) for statistics in measured.statistics]),
        measured.image_ids,
    )


def percentile_interval(replicates: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(replicates, [2.5, 97.5]).tolist()
    return low, high


class Variance(NamedTuple):
    """An estimated variance, and the t distribution of a difference that has it."""

    value: float
    df: float = math.inf  # a bootstrap's variance counts as known

    def times(self, factor: float) -> "Variance":
        return Variance(factor * self.value, self.df)

    def plus(self, known: float) -> "Variance":
        """Add a known variance, with Satterthwaite's degrees of freedom."""
        total = self.value + known
        return Variance(total, self.df * (total / self.value) ** 2 if self.value else math.inf)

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

    def detectable(self, tests: int) -> float:
        """Return the minimum detectable difference at 80% power, at the first of Holm's steps."""
        return self.quantile(1 - ALPHA / 2 / tests) + self.quantile(POWER)


def _pooled(parts: Iterable[tuple[np.ndarray, int]]) -> Variance | None:
    """Pool groups of residuals, each with its degrees of freedom. Return None if there are none."""
    squares = 0.0
    total_df = 0
    for residuals, df in parts:
        squares += float(np.square(residuals).sum())
        total_df += df
    return Variance(squares / total_df, total_df) if total_df else None


def seed_variance(rows: Iterable[Estimate]) -> Variance | None:
    """Return the variance over seeds, pooled over the rows. One row's three seeds are too few."""
    return _pooled((np.array(row.scores) - row.mean, len(row.scores) - 1) for row in rows)


def residual_variance(blocks: Iterable[Sequence[Estimate]]) -> Variance | None:
    """Return the residual variance of a two-way ANOVA (rows x seeds), pooled over blocks of paired rows."""
    parts = []
    for rows in blocks:
        if seeds := sorted(set.intersection(*(set(row.by_seed) for row in rows))):
            x = np.array([[row.by_seed[seed] for seed in seeds] for row in rows])
            residuals = x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()
            parts.append((residuals, (len(rows) - 1) * (len(seeds) - 1)))
    return _pooled(parts)


def at_least(pooled: Variance, own: Variance | None) -> Variance:
    """Return the pair's own variance where it exceeds the pooled one, of which it is a part.

    Rows that share random streams can differ far less than the others, and pull the pooled variance
    down. The degrees of freedom are Satterthwaite's for the pool's two parts: the pair, and the rest.
    """
    if own is None or own.value < pooled.value or math.isclose(own.value, pooled.value):
        return pooled
    if own.df >= pooled.df:
        return own
    squares = pooled.value * pooled.df
    own_squares = own.value * own.df
    df = squares**2 / (own_squares**2 / own.df + (squares - own_squares) ** 2 / (pooled.df - own.df))
    return Variance(own.value, df)


def rejected_by_holm(p_values: Sequence[float | None]) -> list[bool]:
    """Return which tests Holm's procedure rejects. None stands for a test that was not made."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    rejected = [False] * len(p_values)
    for rank, (p, index) in enumerate(ranked):
        if p > ALPHA / (len(ranked) - rank):
            break
        rejected[index] = True
    return rejected
