"""A run's estimates, and how much of their spread is the luck of training."""

from collections.abc import Iterable

import numpy as np

from repro.settings import Metric
from repro.store.results import Results
from repro.verdict.bootstrap import Estimate, estimate
from repro.verdict.health import diagnose
from repro.verdict.significance import Variance


def pooled(groups: Iterable[tuple[np.ndarray, int]]) -> Variance | None:
    """From each group's residuals and degrees of freedom. None if there are none, as with one seed."""
    parts = [(float(np.square(residuals).sum()), freedom) for residuals, freedom in groups]
    freedom = sum(freedom for _, freedom in parts)
    return Variance(sum(squares for squares, _ in parts) / freedom, freedom) if freedom else None


class Evidence:
    def __init__(self, results: Results, rule_version: int | None = None) -> None:
        self.results, self.paper = results, results.paper
        self.rule_version = rule_version or results.paper.rule.version
        self.diagnostics = {key: diagnose(*key, measured) for key, measured in results.measured.items()}
        self._estimates = {
            (*key, metric): estimate(measured, metric, self.paper.rule)
            for key, measured in results.measured.items()
            for metric in self.paper.metrics
        }

    def estimate(self, row: str, language: str, metric: Metric) -> Estimate | None:
        return self._estimates.get((row, language, metric))

    def is_broken(self, row: str, language: str) -> bool:
        """Rule 1 judges every row."""
        return self.rule_version > 1 and self.diagnostics[row, language].problem is not None

    def _by_seed(self, language: str, metric: Metric) -> dict[str, dict[int, float]]:
        """The scores of the sound rows."""
        return {
            row: dict(zip(measured.seeds, found.by_seed, strict=True))
            for (row, tested), measured in self.results.measured.items()
            if tested == language
            and not self.is_broken(row, language)
            and (found := self.estimate(row, language, metric))
        }

    def seed_residuals(self, language: str, metric: Metric) -> list[tuple[np.ndarray, int]]:
        rows = (np.array(list(scores.values())) for scores in self._by_seed(language, metric).values())
        return [(scores - scores.mean(), len(scores) - 1) for scores in rows]

    def seed_variance(self, language: str, metric: Metric) -> Variance | None:
        """s^2, pooled over the rows: one row's three seeds are too few."""
        return pooled(self.seed_residuals(language, metric))

    def variance_between(self, row: str, other: str, language: str, metric: Metric) -> Variance | None:
        """Of one training. Rows that build on one model are paired by seed, which takes its luck out."""
        upstream = {line.row: line.builds_on for line in self.paper.table}
        rows = self._by_seed(language, metric)
        if not upstream[row] or upstream[row] != upstream[other] or rows[row].keys() != rows[other].keys():
            return self.seed_variance(language, metric)
        groups = []
        for model in {upstream[name] for name in rows} - {None}:
            members = [scores for name, scores in rows.items() if upstream[name] == model]
            if seeds := sorted(set.intersection(*map(set, members))):
                x = np.array([[scores[seed] for seed in seeds] for scores in members])  # (rows, seeds)
                residuals = x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()
                groups.append((residuals, (len(members) - 1) * (len(seeds) - 1)))
        return pooled(groups)
