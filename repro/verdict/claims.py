"""Tests the paper's claims, and each variant against its base, on a run's own data."""

from collections.abc import Sequence
from dataclasses import replace

from repro.store.records import BeatsClaim, Claim, ParametersClaim, WinsClaim
from repro.verdict.evidence import Evidence
from repro.verdict.statistics import ALPHA, Contrast, rejected_by_holm
from repro.verdict.table import Comparison, JudgedClaim, JudgedVariant


def _compare(
    evidence: Evidence, judged: Comparison, other: str, factor: float, tests: int
) -> Contrast | None:
    """Fill in `judged`, but for Holm's correction. Return the contrast, unless a row is missing or broken."""
    assert judged.language and judged.metric
    first = evidence.estimate(judged.row, judged.language, judged.metric)
    second = evidence.estimate(other, judged.language, judged.metric)
    if not (first and second):
        return None
    contrast = Contrast(first, second, factor)
    judged.difference = contrast.value
    judged.image_interval = contrast.image_interval
    judged.paired = first.image_ids == second.image_ids
    if evidence.is_broken(judged.row, judged.language) or evidence.is_broken(other, judged.language):
        judged.verdict = "not judged"
        return None

    judged.verdict = "inconclusive"
    judged.interval = contrast.interval
    if contrast.df:
        judged.p_value = contrast.p_value
        judged.detectable = contrast.detectable(tests)
    return contrast


def _apply_holm(comparisons: Sequence[Comparison]) -> None:
    rejections = rejected_by_holm([comparison.p_value for comparison in comparisons])
    for comparison, rejected in zip(comparisons, rejections, strict=True):
        if rejected and comparison.difference:
            comparison.verdict = "supported" if comparison.difference > 0 else "contradicted"


def _rule_out_reported(claims: Sequence[JudgedClaim]) -> None:
    """The tests against the paper's differences are a family of their own for Holm's correction."""
    rejections = rejected_by_holm([claim.reported_p_value for claim in claims])
    for claim, rejected in zip(claims, rejections, strict=True):
        if rejected and claim.verdict == "inconclusive" and claim.is_below_reported:
            claim.verdict = "smaller than reported"


def _beats(claim: BeatsClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    paper = evidence.paper
    printed = paper.trusted(claim.row, claim.language, claim.metric)
    printed_other = paper.trusted(claim.against, claim.language, claim.metric)
    if printed is not None and printed_other:
        judged.reported_difference = printed - claim.factor * printed_other
        if claim.factor != 1:
            judged.reported_share = printed / printed_other

    comparisons = [each for each in paper.claims if isinstance(each, BeatsClaim)]
    tests = max(1, sum(_is_requested(each, evidence) for each in comparisons))
    contrast = _compare(evidence, judged, claim.against, claim.factor, tests)
    if contrast is None:
        return

    if claim.factor != 1 and contrast.second.mean > 0:
        judged.share = contrast.first.mean / contrast.second.mean
        judged.share_interval = contrast.share_interval()
    if contrast.df and judged.reported_difference is not None:
        if judged.reported_share is None:
            p_value = contrast.variance.p_value(contrast.value - judged.reported_difference)
        else:
            at_reported = replace(contrast, factor=judged.reported_share)
            p_value = at_reported.variance.p_value(at_reported.value)
        judged.reported_p_value = p_value
        judged.excludes_reported = p_value < ALPHA


def _wins(claim: WinsClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    """Count the cells in which the row leads. Two scores that the table prints alike are a tie."""
    paper = evidence.paper
    lines = [line for line in paper.table if line.row in claim.against]
    leads = []
    for line in lines:
        for metric in claim.metrics:
            ours = evidence.estimate(claim.row, line.language, metric)
            theirs = evidence.estimate(line.row, line.language, metric)
            if not (ours and theirs):
                return
            first, second = (round(each.mean * paper.scale, paper.digits) for each in (ours, theirs))
            leads.append(first - second)
    judged.wins = sum(lead > 0 for lead in leads)
    judged.ties = leads.count(0)
    judged.of = len(leads)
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
    _rule_out_reported(claims)
    return claims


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
        _compare(evidence, judged, line.of, factor=1.0, tests=len(lines))
        variants.append(judged)
    _apply_holm(variants)
    return variants
