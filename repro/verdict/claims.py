"""Tests the paper's claims, and each variant against its base, on a run's own data."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repro.store.paper import BeatsClaim, Claim, ParametersClaim, VariantLine, WinsClaim
from repro.verdict.evidence import Evidence
from repro.verdict.statistics import (
    Estimate,
    Variance,
    at_least,
    percentile_interval,
    rejected_by_holm,
    residual_variance,
    seed_variance,
)
from repro.verdict.table import Comparison, Interval, JudgedClaim, JudgedVariant

MAX_SEEDS = 1000  # the most that `seeds_needed` considers


@dataclass
class Contrast:
    """The difference `first - factor * second`, and its uncertainty."""

    first: Estimate
    second: Estimate
    factor: float = 1.0
    training: Variance | None = None  # the seed variance of one training; None with one seed

    @property
    def value(self) -> float:
        return self.first.mean - self.factor * self.second.mean

    @property
    def replicates(self) -> np.ndarray:
        return self.first.replicates - self.factor * self.second.replicates

    @property
    def variance(self) -> Variance:
        """Over the test images and, if they were measured, the seeds."""
        weight = 1 / len(self.first.scores) + self.factor**2 / len(self.second.scores)
        return (self.training or Variance(0)).times(weight).plus(float(self.replicates.var(ddof=1)))

    @property
    def interval(self) -> Interval:
        if self.training is None:
            return percentile_interval(self.replicates)
        return self.value - self.variance.margin, self.value + self.variance.margin

    @property
    def p_value(self) -> float | None:
        return self.variance.p_value(self.value) if self.training else None

    def share_interval(self) -> Interval | None:
        """Return Fieller's interval for first / second, or None if it is unbounded."""
        (first_variance, covariance), (_, second_variance) = np.cov(
            self.first.replicates, self.second.replicates
        )
        if self.training:
            first_variance += self.training.value / len(self.first.scores)
            second_variance += self.training.value / len(self.second.scores)
        t_squared = Variance(1, self.variance.df).margin ** 2
        a = self.second.mean**2 - t_squared * second_variance
        b = self.first.mean * self.second.mean - t_squared * covariance
        c = self.first.mean**2 - t_squared * first_variance
        if a <= 0:
            return None
        root = math.sqrt(max(0, b * b - a * c))
        return float((b - root) / a), float((b + root) / a)

    def seeds_needed(self, difference: float, tests: int) -> int | None:
        """Return the fewest seeds that find this difference at 80% power, or None if no number would.

        Both rows need two seeds or more. Of the variance over images, the part that the seeds have in
        common stays however many there are, and the rest averages out.
        """
        assert self.training
        seeds = min(len(self.first.scores), len(self.second.scores))
        replicates = self.first.seed_replicates[:seeds] - self.factor * self.second.seed_replicates[:seeds]
        covariance = np.cov(replicates)
        common = max(0, covariance[np.triu_indices(seeds, 1)].mean())
        own = covariance.diagonal().mean() - common
        training = self.training.times(1 + self.factor**2)

        def is_enough(n: int) -> bool:
            planned = Variance(training.value / n, training.df * (n - 1) / (seeds - 1))
            return planned.plus(common + own / n).detectable(tests) <= abs(difference)

        needed = bisect_left(range(MAX_SEEDS + 1), True, lo=2, key=is_enough)
        return needed if needed <= MAX_SEEDS else None


def _compare(
    evidence: Evidence,
    judged: Comparison,
    other: str,
    factor: float,
    blocks: Sequence[Sequence[str]],
    tests: int,
) -> Contrast | None:
    """Fill in `judged`, but for Holm's correction. The rows within each of `blocks` are paired by seed.

    Return the contrast, unless a row is missing or broken.
    """
    assert judged.language and judged.metric
    where = judged.language, judged.metric
    first = evidence.estimate(judged.row, *where)
    second = evidence.estimate(other, *where)
    if not (first and second):
        return None
    contrast = Contrast(first, second, factor)
    judged.difference = contrast.value
    judged.image_interval = percentile_interval(contrast.replicates)
    judged.paired = first.image_ids == second.image_ids
    if evidence.is_broken(judged.row, judged.language) or evidence.is_broken(other, judged.language):
        judged.verdict = "not judged"
        return None

    pooled = None
    if first.by_seed.keys() == second.by_seed.keys() and any({judged.row, other} <= set(b) for b in blocks):
        pooled = residual_variance(filter(None, (evidence.sound(*where, block) for block in blocks)))
        own = residual_variance([[first, second]])
        contrast.training = at_least(pooled, own) if pooled else own
    else:
        rows = [line.row for line in evidence.paper.table if line.language == judged.language]
        contrast.training = pooled = seed_variance(evidence.sound(*where, [*rows, judged.row]))

    judged.verdict = "inconclusive"
    judged.interval = contrast.interval
    if contrast.training:
        judged.pooled = contrast.training == pooled
        judged.p_value = contrast.p_value
        judged.detectable = contrast.variance.detectable(tests)
    return contrast


def _apply_holm(comparisons: Sequence[Comparison]) -> None:
    rejections = rejected_by_holm([comparison.p_value for comparison in comparisons])
    for comparison, rejected in zip(comparisons, rejections, strict=True):
        if rejected and comparison.difference:
            comparison.verdict = "supported" if comparison.difference > 0 else "contradicted"


def _beats(claim: BeatsClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    paper = evidence.paper
    printed = paper.trusted(claim.row, claim.language, claim.metric)
    printed_other = paper.trusted(claim.against, claim.language, claim.metric)
    if printed is not None and printed_other:
        judged.reported_difference = printed - claim.factor * printed_other
        if claim.factor != 1:
            judged.reported_share = printed / printed_other

    upstream = sorted({line.builds_on for line in paper.table if line.builds_on})
    blocks = [[line.row for line in paper.table if line.builds_on == model] for model in upstream]
    comparisons = [each for each in paper.claims if isinstance(each, BeatsClaim)]
    tests = max(1, sum(_is_requested(each, evidence) for each in comparisons))
    contrast = _compare(evidence, judged, claim.against, claim.factor, blocks, tests)
    if contrast is None:
        return

    if claim.factor != 1 and contrast.second.mean > 0:
        judged.share = contrast.first.mean / contrast.second.mean
        judged.share_interval = contrast.share_interval()
    if contrast.training and judged.reported_difference is not None:
        judged.excludes_reported = abs(judged.reported_difference - contrast.value) > contrast.variance.margin
        if min(len(contrast.first.scores), len(contrast.second.scores)) > 1:
            effect = judged.reported_difference
            if judged.reported_share is not None:  # the paper's share, of our score
                effect = (judged.reported_share - claim.factor) * contrast.second.mean
            judged.seeds_needed = contrast.seeds_needed(effect, tests)
            judged.too_few_images = judged.seeds_needed is None


def _wins(claim: WinsClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    lines = [line for line in evidence.paper.table if line.row in claim.against]
    wins = []
    for line in lines:
        for metric in claim.metrics:
            ours = evidence.estimate(claim.row, line.language, metric)
            theirs = evidence.estimate(line.row, line.language, metric)
            if not (ours and theirs):
                return
            wins.append(ours.mean > theirs.mean)
    judged.wins = sum(wins)
    judged.of = len(wins)
    broken = any(evidence.is_broken(row, line.language) for line in lines for row in (claim.row, line.row))
    judged.verdict = "not judged" if broken else "counted"


def _parameters(claim: ParametersClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    results = evidence.results
    parameters = {row: measured.summaries[0].parameters for (row, _), measured in results.measured.items()}
    if not {claim.row, *claim.against} <= parameters.keys():
        return
    together = parameters[claim.row]
    apart = sum(parameters[row] for row in claim.against)
    resnet = results.record.resnet_parameters  # each model has one
    judged.parameters = together
    judged.parameters_apart = apart
    judged.ratio = together / apart
    judged.ratio_with_resnet = (together + resnet) / (apart + len(claim.against) * resnet)
    judged.verdict = "counted"


def _is_requested(claim: Claim, evidence: Evidence) -> bool:
    if isinstance(claim, BeatsClaim):
        return evidence.is_requested([claim.row, claim.against], [claim.metric])
    metrics = claim.metrics if isinstance(claim, WinsClaim) else []
    return evidence.is_requested([claim.row, *claim.against], metrics)


def judge_claims(evidence: Evidence) -> list[JudgedClaim]:
    data = evidence.results.record.data_name
    claims = []
    for claim in evidence.paper.claims:
        stated = claim.model_dump(include=set(type(claim).model_fields), exclude_unset=True)
        judged = JudgedClaim(**stated, data=data, requested=_is_requested(claim, evidence), verdict="missing")
        match claim:
            case BeatsClaim():
                _beats(claim, evidence, judged)
            case WinsClaim():
                _wins(claim, evidence, judged)
            case ParametersClaim():
                _parameters(claim, evidence, judged)
        claims.append(judged)
    _apply_holm(claims)
    return claims


def _paired_with(variant: VariantLine, variants: Sequence[VariantLine]) -> list[str]:
    """Return the rows over which a variant's seed variance is pooled: its base, and the trained variants.

    One that only decodes differs from its base far less than a training does, so it is not pooled.
    """
    if not variant.trains:
        return [variant.of, variant.row]
    return [variant.of, *(other.row for other in variants if other.of == variant.of and other.trains)]


def judge_variants(evidence: Evidence) -> list[JudgedVariant]:
    """Compare each variant with its base on CIDEr or, in a run without it, on the first metric."""
    lines = evidence.paper.variants
    metrics = evidence.results.recipe.score.metrics
    variants = []
    for line in lines:
        judged = JudgedVariant(
            row=line.row,
            of=line.of,
            language=line.language,
            metric="cider" if "cider" in metrics else metrics[0],
            settings=line.settings,
            trains=line.trains,
            verdict="missing",
            difference=None,
            interval=None,
        )
        _compare(evidence, judged, line.of, 1.0, [_paired_with(line, lines)], tests=len(lines))
        variants.append(judged)
    _apply_holm(variants)
    return variants
