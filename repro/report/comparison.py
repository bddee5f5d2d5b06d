"""A run beside the paper, or beside another run, as the one object that every format shows."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Any

from repro.errors import InputError
from repro.recipe.loading import differences
from repro.recipe.settings import without_paths
from repro.report.bootstrap import difference, estimate, interval, side_of_zero
from repro.report.claims import judge_claims
from repro.runs.folder import FORMAT
from repro.runs.results import Measured, Results

Comparison = dict[str, Any]
Cell = dict[str, Any]
Z_95, LEVEL = 1.96, 0.05


def _cell(results: Results, line: dict[str, Any], metric: str) -> Cell:
    place = {"row": line["row"], "language": line["language"], "metric": metric}
    measured, reported = results.measured.get((line["row"], line["language"])), line["reported"].get(metric)
    suspect = next(
        (entry["reason"] for entry in results.paper["suspect"] if place.items() <= entry.items()), None
    )
    cell: Cell = place | {"ours": None, "reported": reported, "verdict": "missing", "suspect": suspect}
    cell |= dict.fromkeys(["difference", "interval", "standard_error", "by_seed", "seed_deviation", "margin"])
    cell |= dict.fromkeys(["p_value", "verdict_after_holm", "signature"])
    ours = estimate(measured, metric, results.paper["rule"])
    if ours is None or measured is None:
        return cell
    # The paper's figure is one draw too, with the same variance as ours.
    spread = math.sqrt(2 * (ours.standard_error**2 + (ours.seed_deviation or 0) ** 2))
    cell |= {
        "ours": ours.mean,
        "verdict": "suspect" if suspect else "not comparable",
        "difference": None if reported is None else ours.mean - reported,
        "interval": interval(ours.replicates),
        "standard_error": ours.standard_error,
        "by_seed": ours.by_seed,
        "seed_deviation": ours.seed_deviation,
        "margin": Z_95 * spread,
        "signature": measured.signature,
    }
    if reported is not None and not suspect and not results.record["not_comparable"]:
        gap = cell["difference"]
        cell["verdict"] = "consistent" if abs(gap) <= cell["margin"] else "above" if gap > 0 else "below"
        cell["p_value"] = 2 * NormalDist().cdf(-abs(gap) / spread) if spread else float(gap == 0)
    return cell


def correct_by_holm(cells: Sequence[Cell]) -> None:
    judged, rejecting = (
        sorted((c for c in cells if c["p_value"] is not None), key=lambda c: c["p_value"]),
        True,
    )
    for rank, cell in enumerate(judged):
        rejecting = rejecting and cell["p_value"] <= LEVEL / (len(judged) - rank)
        cell["verdict_after_holm"] = cell["verdict"] if rejecting else "consistent"


def _diagnostics(row: str, language: str, measured: Measured) -> dict[str, Any]:
    counts = [summary["test"][language] for summary in measured.summaries]
    return {
        "row": row,
        "language": language,
        "test_images": len(measured.image_ids),
        "selected_epochs": [summary["selected_epoch"] for summary in measured.summaries],
        "unknown_word_rate": sum(c["unknown_words"] for c in counts)
        / max(1, sum(c["words"] for c in counts)),
        "cut_off": sum(c["cut_off"] for c in counts),
        "scores": {
            name: {metric: fmean(seed[name][metric] for seed in measured.diagnostics) for metric in metrics}
            for name, metrics in measured.diagnostics[0].items()
        },
    }


def _method(results: Results) -> list[str]:
    seeds, resamples = len(results.record["seeds"]), results.paper["rule"]["resamples"]
    return [
        f"Intervals are 95%, from {resamples:,} bootstrap resamples of the test images alone.",
        "One seed: training variance was not measured."
        if seeds == 1
        else f"Scores are means over {seeds} seeds, and s is the standard deviation between them.",
    ]


def against_paper(results: Results) -> Comparison:
    paper, record = results.paper, results.record
    cells = [_cell(results, line, metric) for line in paper["table"] for metric in paper["metrics"]]
    correct_by_holm(cells)
    margin = "A cell is consistent if its difference is within the margin, 1.96 x sqrt(2 x (se^2 + s^2))."
    return {
        "format": FORMAT,
        "name": record["name"],
        "paper": paper["title"],
        "data": results.settings["data"]["name"],
        "scale": paper["scale"],
        "digits": paper["digits"],
        "comparable": not record["not_comparable"],
        "reasons": record["not_comparable"],
        "complete": all(len(cell["by_seed"] or ()) == len(record["seeds"]) for cell in cells),
        "seeds": record["seeds"],
        "rule": paper["rule"],
        "cells": cells,
        "claims": judge_claims(results),
        "diagnostics": [_diagnostics(*key, measured) for key, measured in results.measured.items()],
        "data_checks": record["data_checks"],
        "failures": record["failures"],
        "notes": [*_method(results), margin, *record["footnotes"], *record["data_notes"]],
    }


def against_run(results: Results, other: Results) -> Comparison:
    """The first run's comparison, in which each verdict is about the other run in place of the paper."""
    if results.settings["paper"] != other.settings["paper"]:
        raise InputError("the two runs are of different papers, so they share no cell. Compare each alone.")
    comparison, rule = against_paper(results), results.paper["rule"]
    for cell in comparison["cells"]:
        both = [run.measured.get((cell["row"], cell["language"])) for run in (results, other)]
        ours, theirs = (estimate(measured, cell["metric"], rule) for measured in both)
        cell |= dict.fromkeys(
            ["difference", "difference_interval", "paired", "p_value", "verdict_after_holm"]
        )
        cell |= {
            "other": theirs and theirs.mean,
            "other_signature": both[1] and both[1].signature,
            "verdict": "missing",
        }
        if ours and theirs:
            found = difference(ours, theirs)
            cell |= {
                "difference": found["difference"],
                "difference_interval": found["interval"],
                "paired": found["paired"],
            }
            cell["verdict"] = side_of_zero(found["interval"], "above", "below", "consistent")
    settings = differences(without_paths(results.settings), without_paths(other.settings))
    inputs = [run.record["inputs"] for run in (results, other)]
    changed = [name for name, digest in inputs[0].items() if inputs[1].get(name, digest) != digest]
    notes = [
        *_method(results),
        "A cell is above or below the other run's if the interval of their difference leaves out 0.",
        *([f"The runs have other inputs, by their hashes: {', '.join(changed)}."] if changed else []),
        *(
            f"The other run is not comparable with the paper: {reason}."
            for reason in other.record["not_comparable"]
        ),
    ]
    return comparison | {
        "other": other.record["name"],
        "settings_that_differ": [{"key": key, "ours": a, "other": b} for key, (a, b) in settings.items()],
        "notes": notes,
    }


def check_failures(comparison: Comparison) -> list[str]:
    """Why `compare --check` fails. Empty if it passes."""
    failures = [f"not comparable: {reason}" for reason in comparison["reasons"]]
    if not comparison["complete"]:
        failures.append("not complete: some cells or seeds are missing")
    return failures + [
        "{row}, {language}, {metric} is {verdict} the paper after Holm's correction".format(**cell)
        for cell in comparison["cells"]
        if cell["verdict_after_holm"] in ("above", "below")
    ]
