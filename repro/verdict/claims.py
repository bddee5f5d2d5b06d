"""Tests the papers' claims on a run's own data."""

from repro.recipe.settings import Metric
from repro.runs.paper import BeatsClaim, Claim, ParametersClaim, WinsClaim
from repro.runs.results import Results
from repro.verdict.bootstrap import Difference, difference, estimate
from repro.verdict.table import JudgedClaim


def _lead(
    results: Results, row: str, against: str, language: str, metric: Metric, factor: float = 1.0
) -> Difference | None:
    first, second = (
        estimate(results.measured.get((name, language)), metric, results.paper.rule)
        for name in (row, against)
    )
    return difference(first, second, factor) if first and second else None


def _beats(claim: BeatsClaim, results: Results, judged: JudgedClaim) -> None:
    if lead := _lead(results, claim.row, claim.against, claim.language, claim.metric, claim.factor):
        judged.difference, judged.interval, judged.paired = lead
        judged.verdict = lead.side("supported", "contradicted", "inconclusive")


def _wins(claim: WinsClaim, results: Results, judged: JudgedClaim) -> None:
    leads = [
        _lead(results, claim.row, language, language, metric)
        for language in claim.against
        for metric in claim.metrics
    ]
    if all(leads):
        judged.wins, judged.of = sum(lead.value > 0 for lead in leads if lead), len(leads)
        judged.verdict = "counted"


def _parameters(claim: ParametersClaim, results: Results, judged: JudgedClaim) -> None:
    keys = [(claim.row, claim.against[0]), *((language, language) for language in claim.against)]
    if all(key in results.measured for key in keys):
        joint, *apart = (results.measured[key].summaries[0].parameters for key in keys)
        resnet = results.record.resnet_parameters  # one for each model
        judged.parameters, judged.parameters_apart, judged.ratio = joint, sum(apart), joint / sum(apart)
        judged.ratio_with_resnet = (joint + resnet) / (sum(apart) + len(apart) * resnet)
        judged.verdict = "counted"


def judge_claim(claim: Claim, results: Results) -> JudgedClaim:
    stated = claim.model_dump(include=set(type(claim).model_fields), exclude_unset=True)
    judged = JudgedClaim(**stated, data=results.recipe.data.name, verdict="missing")
    match claim:
        case BeatsClaim():
            _beats(claim, results, judged)
        case WinsClaim():
            _wins(claim, results, judged)
        case ParametersClaim():
            _parameters(claim, results, judged)
    return judged
