"""Judges each cell against the paper's value. docs/verdict.md explains the rules."""

import math

from repro.settings import Metric
from repro.store.paper import Line
from repro.verdict.bootstrap import Estimate, interval
from repro.verdict.evidence import Evidence
from repro.verdict.significance import Variance, rejected_by_holm
from repro.verdict.table import Cell

Z_95 = 1.96


def _spread(evidence: Evidence, ours: Estimate, seeds: Variance | None) -> tuple[Variance, float]:
    """The variance of ours - paper, and the margin."""
    if seeds is None:  # rule 1's: the paper's figure is one draw too, with the same variance as ours
        variance = Variance(2 * (ours.standard_error**2 + (ours.seed_deviation or 0) ** 2))
        return variance, Z_95 * math.sqrt(variance.value)
    images = 0 if evidence.paper.same_test_images else 2 * ours.standard_error**2
    variance = seeds.times(1 + 1 / len(ours.by_seed)).plus(images)  # the 1 is the paper's single training
    return variance, variance.margin


def _column_range(evidence: Evidence, metric: Metric) -> float:
    values = (evidence.paper.trusted(line.row, line.language, metric) for line in evidence.paper.table)
    column = [value for value in values if value is not None]
    return max(column) - min(column)


def _cell(evidence: Evidence, line: Line, metric: Metric) -> Cell:
    place, reported = (line.row, line.language, metric), line.reported.get(metric)
    cell = Cell(
        row=line.row,
        language=line.language,
        metric=metric,
        ours=None,
        reported=reported,
        verdict="missing",
        suspect=evidence.paper.suspicion(*place),
        difference=None,
        interval=None,
        standard_error=None,
        by_seed=None,
        seed_deviation=None,
        margin=None,
        p_value=None,
        verdict_after_holm=None,
        signature=None,
        pooled_deviation=None,
    )
    if (ours := evidence.estimate(*place)) is None:
        return cell
    seeds = evidence.seed_variance(line.language, metric) if evidence.rule_version > 1 else None
    variance, cell.margin = _spread(evidence, ours, seeds)
    cell.ours, cell.by_seed, cell.seed_deviation = ours.mean, ours.by_seed, ours.seed_deviation
    cell.interval, cell.standard_error = interval(ours.replicates), ours.standard_error
    cell.pooled_deviation = math.sqrt(seeds.value) if seeds else None
    cell.signature = evidence.results.measured[line.row, line.language].signature
    cell.difference = None if reported is None else ours.mean - reported
    comparable = not evidence.results.record.not_comparable
    if cell.suspect and (comparable or evidence.rule_version == 1):
        cell.verdict = "suspect"
    elif cell.difference is None or not comparable:
        cell.verdict = "not comparable"
    elif evidence.is_broken(line.row, line.language):
        cell.verdict = "not judged"
    else:
        cell.p_value = variance.p_value(cell.difference)
        blunt = evidence.rule_version > 1 and not seeds and cell.margin >= _column_range(evidence, metric)
        cell.verdict = "inconclusive" if blunt else "consistent"  # unless it is rejected
    return cell


def judge_cells(evidence: Evidence) -> list[Cell]:
    paper = evidence.paper
    cells = [_cell(evidence, line, metric) for line in paper.table for metric in paper.metrics]
    for cell, rejected in zip(cells, rejected_by_holm([cell.p_value for cell in cells]), strict=True):
        if cell.p_value is None or cell.difference is None or cell.margin is None:
            continue
        cell.verdict_after_holm = cell.verdict
        # Rule 1 shows its verdict before the correction.
        if rejected if evidence.rule_version > 1 else abs(cell.difference) > cell.margin:
            cell.verdict = "above" if cell.difference > 0 else "below"
        if rejected:
            cell.verdict_after_holm = cell.verdict
    return cells
