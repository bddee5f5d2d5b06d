"""Each cell of a run against the paper's value, or against another run's. docs/verdict.md has the rule."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from repro.errors import InputError
from repro.recipe import differences
from repro.settings import without_paths
from repro.store.records import FORMAT, SAME_REFERENCES
from repro.store.results import Results
from repro.verdict.claims import judge_claims, judge_variants
from repro.verdict.evidence import Evidence
from repro.verdict.statistics import Contrast, Variance, percentile_interval, rejected_by_holm, seed_variance
from repro.verdict.table import RULE, Cell, Change, Table

Z_95 = 1.96


def measured_cell(evidence: Evidence, row: str, language: str, metric: str) -> Cell:
    """Return the cell with our score, and no comparison yet."""
    cell = Cell(row=row, language=language, metric=metric, requested=evidence.is_requested([row], [metric]))
    if ours := evidence.estimate(row, language, metric):
        cell.ours = ours.mean
        cell.by_seed = ours.scores
        cell.seed_deviation = stdev(ours.scores) if len(ours.scores) > 1 else None
        cell.interval = percentile_interval(ours.replicates)
        cell.standard_error = float(ours.replicates.std(ddof=1))
        cell.signature = evidence.results.measured[row, language].signature
        cell.verdict = "not comparable"
    return cell


def _column_range(evidence: Evidence, metric: str) -> float:
    values = (evidence.paper.trusted(line.row, line.language, metric) for line in evidence.paper.table)
    column = [value for value in values if value is not None]
    return max(column) - min(column)


def _judge_cell(evidence: Evidence, cell: Cell) -> None:
    """Test the cell against the paper's value, but for Holm's correction."""
    if cell.ours is None or cell.standard_error is None:
        return
    image_variance = 2 * cell.standard_error**2  # the paper's figure is a draw too, with our variance
    if seeds := seed_variance(evidence.sound(cell.language, cell.metric)):
        variance = seeds.times(1 + 1 / cell.seeds)  # the 1 is the paper's single training
        if not evidence.paper.same_test_images:
            variance += Variance(image_variance)
        cell.pooled_deviation = math.sqrt(seeds.value)
        cell.margin = variance.margin
    else:
        variance = Variance(image_variance + 2 * (cell.seed_deviation or 0) ** 2)
        cell.margin = Z_95 * math.sqrt(variance.value)

    if cell.reported is None:
        return
    cell.difference = cell.ours - cell.reported
    if evidence.results.record.not_comparable:
        return
    if cell.suspect:
        cell.verdict = "suspect"
    elif evidence.is_broken(cell.row, cell.language):
        cell.verdict = "not judged"
    else:
        cell.p_value = variance.p_value(cell.difference)
        too_wide = not seeds and cell.margin >= _column_range(evidence, cell.metric)
        cell.verdict = "inconclusive" if too_wide else "consistent"


def apply_holm(cells: Sequence[Cell]) -> None:
    for cell, rejected in zip(cells, rejected_by_holm([cell.p_value for cell in cells]), strict=True):
        if rejected and cell.difference:
            cell.verdict = "above" if cell.difference > 0 else "below"
        cell.verdict_after_holm = None if cell.p_value is None else cell.verdict


def _cells(evidence: Evidence) -> list[Cell]:
    """Return Table 1's cells, with each row's variants after it."""
    paper = evidence.paper
    cells = []
    for line in paper.table:
        for metric in paper.metrics:
            cell = measured_cell(evidence, line.row, line.language, metric)
            cell.reported = line.reported.get(metric)
            cell.suspect = paper.suspicion(line.row, line.language, metric)
            _judge_cell(evidence, cell)
            cells.append(cell)
        for variant in paper.variants:
            if (variant.of, variant.language) == (line.row, line.language):
                cells += [measured_cell(evidence, variant.row, line.language, each) for each in paper.metrics]
    apply_holm(cells)
    return cells


def _on_same_references(results: Results, models: Sequence[Cell]) -> list[Cell]:
    """Return the first model's cells, and the other's on the first one's references, if it has those."""
    cells = []
    for cell in models:
        if cell.row == models[0].row:
            cells.append(cell)
        elif seeds := results.measured[cell.row, cell.language].diagnostic(SAME_REFERENCES):
            scores = [seed[cell.metric] for seed in seeds]
            other = Cell(row=cell.row, language=cell.language, metric=cell.metric, requested=cell.requested)
            other.ours = fmean(scores)
            other.by_seed = scores
            other.seed_deviation = stdev(scores) if len(scores) > 1 else None
            other.verdict = cell.verdict
            cells.append(other)
    return cells if len({cell.row for cell in cells}) > 1 else []


def _changed_code(results: Results) -> str | None:
    """Describe the code, unless all jobs were made by one version of it that a commit holds."""
    is_dirty = any((attempt.commit or "").endswith("-dirty") for attempt in results.attempts)
    if not is_dirty and len({attempt.code for attempt in results.attempts}) == 1:
        return None
    files = f", in {', '.join(results.changed_files)}" if results.changed_files else ""
    return results.describe_code() + files


def against_paper(evidence: Evidence) -> Table:
    results = evidence.results
    paper = results.paper
    record = results.record
    cells = _cells(evidence)
    rows = dict.fromkeys((cell.row, cell.language) for cell in cells)
    models = [
        measured_cell(evidence, line.row, line.language, metric)
        for line in paper.models
        for metric in paper.metrics
    ]
    models = [cell for cell in models if cell.ours is not None]
    lacking = (cell for cell in cells if cell.requested and cell.seeds < len(record.jobs[cell.row].seeds))
    incomplete_rows = list(dict.fromkeys(cell.row for cell in lacking))
    return Table(
        format=FORMAT,
        name=record.name,
        paper=paper.title,
        data=record.data_name,
        scale=paper.scale,
        digits=paper.digits,
        comparable=not record.not_comparable,
        reasons=record.not_comparable,
        changed_code=_changed_code(results),
        complete=not incomplete_rows,
        incomplete_rows=incomplete_rows,
        seeds=record.seeds,
        rule=RULE,
        cells=cells,
        claims=judge_claims(evidence),
        variants=judge_variants(evidence),
        models=models,
        models_on_same_references=_on_same_references(results, models),
        diagnostics=[evidence.diagnostics[key] for key in rows if key in evidence.diagnostics],
        data_checks=record.data_checks,
        failures=record.failures,
    )


def check_failures(table: Table) -> list[str]:
    """Return why `compare --check` fails, which is nothing if it passes."""
    failures = [f"not comparable: {reason}" for reason in table.reasons]
    variants = {variant.row for variant in table.variants}
    cells = [cell for cell in table.cells if cell.row not in variants]
    if any(not cell.seeds or cell.row in table.incomplete_rows for cell in cells):
        failures.append("not complete: the check needs every cell of the paper's table, with all its seeds")
    for cell in cells:
        place = f"{cell.row}, {cell.language}, {cell.metric}"
        if cell.verdict in ("above", "below"):
            failures.append(f"{place} is {cell.verdict} the paper after Holm's correction")
        elif cell.verdict == "inconclusive":
            failures.append(f"{place} is inconclusive: one seed's margin is as wide as the column. Add seeds")
        elif cell.verdict == "not judged":
            failures.append(f"{place} is not judged: the row has collapsed or diverged")
    return failures


def _conditions(results: Results) -> dict[str, str]:
    """Return all but the settings that can change a score, if only by rounding."""

    def distinct(values: Iterable[object]) -> str:
        return ", ".join(dict.fromkeys(str(value) for value in values if value)) or "not recorded"

    attempts = results.attempts
    histories = (history for measured in results.measured.values() for history in measured.histories)
    return {
        "code": distinct(attempt.code for attempt in attempts),
        "ops": distinct(epoch.ops for history in histories for epoch in history),
        "device": distinct(attempt.hardware.device_name for attempt in attempts),
        "features": distinct(attempt.features for job in results.job_records for attempt in job.attempts),
        "precision": distinct(attempt.precision for attempt in attempts),
        "threads": distinct(attempt.threads for attempt in attempts),
        "BLAS": distinct(attempt.blas for attempt in attempts),
        "seeds": str(len(results.record.seeds)),
    }


def _changes(differing: Mapping[str, tuple[Any, Any]]) -> list[Change]:
    return [Change(key=key, ours=ours, other=other) for key, (ours, other) in differing.items()]


def _compare(cell: Cell, first: Evidence, second: Evidence) -> None:
    """Replace the cell's comparison with the paper by one with the second run."""
    where = cell.language, cell.metric
    ours = first.estimate(cell.row, *where)
    theirs = second.estimate(cell.row, *where)
    cell.verdict = "missing"
    cell.difference = cell.p_value = cell.margin = cell.pooled_deviation = None
    if theirs:
        cell.other = theirs.mean
        cell.other_seeds = len(theirs.scores)
        cell.other_signature = second.results.measured[cell.row, cell.language].signature
    if not (ours and theirs):
        return
    contrast = Contrast(ours, theirs)
    cell.difference = contrast.value
    cell.paired = ours.image_ids == theirs.image_ids
    if first.is_broken(cell.row, cell.language) or second.is_broken(cell.row, cell.language):
        cell.verdict = "not judged"
        cell.difference_interval = contrast.image_interval
    else:
        cell.verdict = "inconclusive"
        cell.difference_interval = contrast.interval
        cell.p_value = contrast.p_value


def against_run(first: Evidence, second: Evidence) -> Table:
    """Return the first run's table, with each cell's verdict about the second run."""
    ours = first.results
    theirs = second.results
    if ours.recipe.paper != theirs.recipe.paper:
        raise InputError("the two runs are of different papers, so they share no cell. Compare each alone.")
    table = against_paper(first)
    variants = {variant.row for variant in table.variants}
    for cell in table.cells:
        _compare(cell, first, second)
    apply_holm([cell for cell in table.cells if cell.row not in variants])
    apply_holm([cell for cell in table.cells if cell.row in variants])

    settings = differences(without_paths(ours.recipe.settings()), without_paths(theirs.recipe.settings()))
    conditions = differences(_conditions(ours), _conditions(theirs))
    for name, digest in ours.record.inputs.items():
        if (other_digest := theirs.record.inputs.get(name, digest)) != digest:
            conditions[f"hash of {name}"] = digest[:12], other_digest[:12]
    other = against_paper(second)
    table.other = other.name
    table.other_changed_code = other.changed_code
    table.other_diagnostics = other.diagnostics
    table.settings_that_differ = _changes(settings)
    table.conditions_that_differ = _changes(conditions)
    return table
