"""Tests the papers' claims on a run's own data."""

from repro.store.paper import BeatsClaim, Claim, ParametersClaim, WinsClaim
from repro.verdict.bootstrap import difference
from repro.verdict.evidence import Evidence
from repro.verdict.significance import rejected_by_holm
from repro.verdict.table import JudgedClaim


def _beats(claim: BeatsClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    rows, where = (claim.row, claim.against), (claim.language, claim.metric)
    printed, printed_other = (evidence.paper.trusted(row, *where) for row in rows)
    if printed is not None and printed_other is not None:
        judged.reported_difference = printed - claim.factor * printed_other
    first, second = (evidence.estimate(row, *where) for row in rows)
    if not (first and second):
        return
    lead = difference(first, second, claim.factor)
    judged.difference, judged.paired = lead.value, lead.paired
    judged.interval = judged.image_interval = lead.interval
    if evidence.rule_version == 1:
        judged.verdict = lead.side("supported", "contradicted", "inconclusive")
    elif any(evidence.is_broken(row, claim.language) for row in rows):
        judged.verdict = "not judged"
    else:
        judged.verdict = "inconclusive"  # unless it is rejected
        if training := evidence.variance_between(*rows, *where):
            share = 1 / len(first.by_seed) + claim.factor**2 / len(second.by_seed)
            variance = training.times(share).plus(lead.variance)
            judged.interval = lead.value - variance.margin, lead.value + variance.margin
            judged.p_value = variance.p_value(lead.value)
            judged.detectable = variance.detectable(
                sum(isinstance(c, BeatsClaim) for c in evidence.paper.claims)
            )
            if judged.reported_difference is not None:
                judged.excludes_reported = abs(judged.reported_difference - lead.value) > variance.margin


def _wins(claim: WinsClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    pairs = [
        (evidence.estimate(claim.row, language, metric), evidence.estimate(language, language, metric))
        for language in claim.against
        for metric in claim.metrics
    ]
    if all(joint and alone for joint, alone in pairs):
        judged.wins = sum(joint.mean > alone.mean for joint, alone in pairs if joint and alone)
        judged.of = len(pairs)
        broken = any(evidence.is_broken(row, each) for each in claim.against for row in (claim.row, each))
        judged.verdict = "not judged" if broken else "counted"


def _parameters(claim: ParametersClaim, evidence: Evidence, judged: JudgedClaim) -> None:
    keys = [(claim.row, claim.against[0]), *((language, language) for language in claim.against)]
    results = evidence.results
    if all(key in results.measured for key in keys):
        joint, *apart = (results.measured[key].summaries[0].parameters for key in keys)
        resnet = results.record.resnet_parameters  # one for each model
        judged.parameters, judged.parameters_apart, judged.ratio = joint, sum(apart), joint / sum(apart)
        judged.ratio_with_resnet = (joint + resnet) / (sum(apart) + len(apart) * resnet)
        judged.verdict = "counted"


def _judge(claim: Claim, evidence: Evidence) -> JudgedClaim:
    stated = claim.model_dump(include=set(type(claim).model_fields), exclude_unset=True)
    judged = JudgedClaim(**stated, data=evidence.results.recipe.data.name, verdict="missing")
    match claim:
        case BeatsClaim():
            _beats(claim, evidence, judged)
        case WinsClaim():
            _wins(claim, evidence, judged)
        case ParametersClaim():
            _parameters(claim, evidence, judged)
    return judged


def judge_claims(evidence: Evidence) -> list[JudgedClaim]:
    claims = [_judge(claim, evidence) for claim in evidence.paper.claims]
    for claim, rejected in zip(claims, rejected_by_holm([claim.p_value for claim in claims]), strict=True):
        if rejected and claim.difference:
            claim.verdict = "supported" if claim.difference > 0 else "contradicted"
    return claims
