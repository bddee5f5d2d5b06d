"""Judges each cell of a run, against the paper or against another run."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from repro.errors import InputError
from repro.recipe.loading import differences
from repro.recipe.settings import Metric, without_paths
from repro.runs.paper import Line
from repro.runs.records import FORMAT
from repro.runs.results import Measured, Results
from repro.verdict.bootstrap import difference, estimate, interval
from repro.verdict.claims import judge_claim
from repro.verdict.table import Cell, ChangedSetting, Diagnostics, Table

Z_95, LEVEL = 1.96, 0.05


def _cell(results: Results, line: Line, metric: Metric) -> Cell:
    measured, reported = results.measured.get((line.row, line.language)), line.reported.get(metric)
    reasons = {(entry.row, entry.language, entry.metric): entry.reason for entry in results.paper.suspect}
    cell = Cell(
        row=line.row,
        language=line.language,
        metric=metric,
        ours=None,
        reported=reported,
        verdict="missing",
        suspect=reasons.get((line.row, line.language, metric)),
        difference=None,
        interval=None,
        standard_error=None,
        by_seed=None,
        seed_deviation=None,
        margin=None,
        p_value=None,
        verdict_after_holm=None,
        signature=None,
    )
    ours = estimate(measured, metric, results.paper.rule)
    if ours is None or measured is None:
        return cell
    # The paper's figure is one draw too, with the same variance as ours.
    spread = math.sqrt(2 * (ours.standard_error**2 + (ours.seed_deviation or 0) ** 2))
    cell.ours, cell.by_seed, cell.seed_deviation = ours.mean, ours.by_seed, ours.seed_deviation
    cell.interval, cell.standard_error = interval(ours.replicates), ours.standard_error
    cell.margin, cell.signature = Z_95 * spread, measured.signature
    cell.verdict = "suspect" if cell.suspect else "not comparable"
    if reported is not None:
        gap = cell.difference = ours.mean - reported
        if not cell.suspect and not results.record.not_comparable:
            cell.verdict = "consistent" if abs(gap) <= cell.margin else "above" if gap > 0 else "below"
            cell.p_value = 2 * NormalDist().cdf(-abs(gap) / spread) if spread else float(gap == 0)
    return cell


def correct_by_holm(cells: Sequence[Cell]) -> None:
    judged = [(cell.p_value, cell) for cell in cells if cell.p_value is not None]
    rejecting = True
    for rank, (p_value, cell) in enumerate(sorted(judged, key=lambda pair: pair[0])):
        rejecting = rejecting and p_value <= LEVEL / (len(judged) - rank)
        cell.verdict_after_holm = cell.verdict if rejecting else "consistent"


def _diagnostics(row: str, language: str, measured: Measured) -> Diagnostics:
    counts = [summary.test[language] for summary in measured.summaries]
    return Diagnostics(
        row=row,
        language=language,
        test_images=len(measured.image_ids),
        selected_epochs=[summary.selected_epoch for summary in measured.summaries],
        unknown_word_rate=sum(c.unknown_words for c in counts) / max(1, sum(c.words for c in counts)),
        cut_off=sum(c.cut_off for c in counts),
        scores={
            name: {metric: fmean(seed[name][metric] for seed in measured.diagnostics) for metric in metrics}
            for name, metrics in measured.diagnostics[0].items()
        },
    )


def _method(results: Results) -> list[str]:
    seeds, resamples = len(results.record.seeds), results.paper.rule.resamples
    return [
        f"Intervals are 95%, from {resamples:,} bootstrap resamples of the test images alone.",
        "One seed: training variance was not measured."
        if seeds == 1
        else f"Scores are means over {seeds} seeds, and s is the standard deviation between them.",
    ]


def against_paper(results: Results) -> Table:
    paper, record = results.paper, results.record
    cells = [_cell(results, line, metric) for line in paper.table for metric in paper.metrics]
    correct_by_holm(cells)
    margin = "A cell is consistent if its difference is within the margin, 1.96 x sqrt(2 x (se^2 + s^2))."
    return Table(
        format=FORMAT,
        name=record.name,
        paper=paper.title,
        data=results.recipe.data.name,
        scale=paper.scale,
        digits=paper.digits,
        comparable=not record.not_comparable,
        reasons=record.not_comparable,
        complete=all(len(cell.by_seed or ()) == len(record.seeds) for cell in cells),
        seeds=record.seeds,
        rule=paper.rule,
        cells=cells,
        claims=[judge_claim(claim, results) for claim in paper.claims],
        diagnostics=[_diagnostics(*key, measured) for key, measured in results.measured.items()],
        data_checks=record.data_checks,
        failures=record.failures,
        notes=[*_method(results), margin, *record.footnotes, *record.data_notes],
    )


def against_run(results: Results, other: Results) -> Table:
    """The first run's table, in which each verdict is about the other run in place of the paper."""
    if results.recipe.paper != other.recipe.paper:
        raise InputError("the two runs are of different papers, so they share no cell. Compare each alone.")
    table = against_paper(results)
    for cell in table.cells:
        both = [run.measured.get((cell.row, cell.language)) for run in (results, other)]
        ours, theirs = (estimate(measured, cell.metric, table.rule) for measured in both)
        lead = difference(ours, theirs) if ours and theirs else None
        cell.difference, cell.difference_interval, cell.paired = lead or (None, None, None)
        cell.verdict = lead.side("above", "below", "consistent") if lead else "missing"
        cell.other = theirs.mean if theirs else None
        cell.other_signature = both[1].signature if both[1] else None
        cell.p_value = cell.verdict_after_holm = None
    settings = differences(*(without_paths(run.recipe.settings()) for run in (results, other)))
    inputs = results.record.inputs.items()
    changed = [name for name, digest in inputs if other.record.inputs.get(name, digest) != digest]
    table.other = other.record.name
    table.settings_that_differ = [
        ChangedSetting(key=key, ours=a, other=b) for key, (a, b) in settings.items()
    ]
    table.notes = [
        *_method(results),
        "A cell is above or below the other run's if the interval of their difference leaves out 0.",
        *([f"The runs have other inputs, by their hashes: {', '.join(changed)}."] if changed else []),
        *(f"The other run is not comparable with the paper: {why}." for why in other.record.not_comparable),
    ]
    return table


def check_failures(table: Table) -> list[str]:
    """Why `compare --check` fails. Empty if it passes."""
    failures = [f"not comparable: {reason}" for reason in table.reasons]
    if not table.complete:
        failures.append("not complete: some cells or seeds are missing")
    return failures + [
        f"{cell.row}, {cell.language}, {cell.metric} is {cell.verdict} the paper after Holm's correction"
        for cell in table.cells
        if cell.verdict_after_holm in ("above", "below")
    ]
