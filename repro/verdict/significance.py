"""Student's t with Satterthwaite's degrees of freedom, and Holm's correction."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

LEVEL, POWER = 0.05, 0.8


class Variance(NamedTuple):
    value: float
    freedom: float = math.inf  # its degrees of freedom; a bootstrap's variance counts as known

    def times(self, factor: float) -> "Variance":
        return Variance(factor * self.value, self.freedom)

    def plus(self, known: float) -> "Variance":
        total = self.value + known
        return Variance(total, self.freedom * (total / self.value) ** 2 if self.value else math.inf)

    def quantile(self, share: float) -> float:
        """Of a difference that has this variance and the mean 0."""
        if math.isinf(self.freedom):
            return NormalDist().inv_cdf(share) * math.sqrt(self.value)
        from scipy.special import stdtrit  # which takes long to import

        return float(stdtrit(self.freedom, share)) * math.sqrt(self.value)

    def p_value(self, difference: float) -> float:
        if not self.value:
            return float(math.isclose(difference, 0, abs_tol=1e-12))
        t = -abs(difference) / math.sqrt(self.value)
        if math.isinf(self.freedom):
            return 2 * NormalDist().cdf(t)
        from scipy.special import stdtr

        return 2 * float(stdtr(self.freedom, t))

    @property
    def margin(self) -> float:
        return self.quantile(1 - LEVEL / 2)

    def detectable(self, tests: int) -> float:
        """The smallest difference that is found four times in five, as the first of Holm's steps."""
        return self.quantile(1 - LEVEL / 2 / tests) + self.quantile(POWER)


def rejected_by_holm(p_values: Sequence[float | None]) -> list[bool]:
    """None is a test that was not made."""
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    rejected = [False] * len(p_values)
    for rank, (p, index) in enumerate(ranked):
        if p > LEVEL / (len(ranked) - rank):
            break
        rejected[index] = True
    return rejected
