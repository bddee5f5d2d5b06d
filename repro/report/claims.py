"""Tests the papers' claims on a run's own data."""

from collections.abc import Callable
from typing import Any

from repro.report.bootstrap import difference, estimate, side_of_zero
from repro.runs.results import Results

Claim = dict[str, Any]


def _comparison(claim: Claim, results: Results) -> Claim | None:
    first, second = (
        estimate(results.measured.get((row, claim["language"])), claim["metric"], results.paper["rule"])
        for row in (claim["row"], claim["against"])
    )
    if first is None or second is None:
        return None
    found = difference(first, second, claim.get("factor", 1.0))
    return found | {"verdict": side_of_zero(found["interval"], "supported", "contradicted", "inconclusive")}


def _wins(claim: Claim, results: Results) -> Claim | None:
    """Cells in which the multilingual row beats each language's own."""
    each = [
        _comparison(claim | {"against": language, "language": language, "metric": metric}, results)
        for language in claim["against"]
        for metric in claim["metrics"]
    ]
    if None in each:
        return None
    return {"verdict": "counted", "wins": sum(one["difference"] > 0 for one in each if one), "of": len(each)}


def _parameters(claim: Claim, results: Results) -> Claim | None:
    keys = [(claim["row"], claim["against"][0]), *((language, language) for language in claim["against"])]
    if not all(key in results.measured for key in keys):
        return None
    joint, *apart = (results.measured[key].summaries[0]["parameters"] for key in keys)
    resnet = results.record["resnet_parameters"]
    return {
        "verdict": "counted",
        "parameters": joint,
        "parameters_apart": sum(apart),
        "ratio": joint / sum(apart),
        "ratio_with_resnet": (joint + resnet) / (sum(apart) + len(apart) * resnet),  # one for each model
    }


KINDS: dict[str, Callable[[Claim, Results], Claim | None]] = {
    "comparison": _comparison,
    "wins": _wins,
    "parameters": _parameters,
}


def judge_claims(results: Results) -> list[Claim]:
    data = {"data": results.settings["data"]["name"]}
    claims = results.paper["claims"]
    return [
        claim | data | (KINDS[claim["kind"]](claim, results) or {"verdict": "missing"}) for claim in claims
    ]
