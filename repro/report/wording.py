"""A table's result in words: the headline, one finding for each claim, the warnings and the notes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from repro.files import configs_folder
from repro.metrics.registry import METRICS
from repro.recipe import describe_value, read_toml
from repro.records import validated
from repro.settings import Recipe
from repro.store.results import Results
from repro.verdict.cells import against_paper, against_run
from repro.verdict.evidence import Evidence
from repro.verdict.table import Comparison, Diagnostics, JudgedClaim, JudgedVariant, Table, Titles

NOTHING = "-"
ONE_SEED = "One seed cannot tell a difference from seed variance. Add seeds, as with --seeds 5."
MANY_UNKNOWN = 0.1  # of a row's captions
OTHER_COUNTS = "Some of the data's counts are not the authors'."
# What print leaves out of a reason or a footnote: a comment on it, or the shipped recipe's value.
DETAIL = re.compile(r", which .*|, and .+ in \S+(\. .*)?$")
SYMPTOMS = {
    "collapsed": "nearly every caption is the same, or the wrong images score about as well",
    "diverged": "the loss ended higher than it began",
}


def paper_data(folder: str, paper: str) -> dict[str, Any]:
    """Read a paper's file in a folder of original_configs/. A paper that this repro lacks has no data."""
    paths = {path.stem: path for path in (configs_folder() / folder).glob("*.toml")}
    return read_toml(paths[paper]) if paper in paths else {}


def number(table: Table, value: float | None, sign: str = "") -> str:
    """Format a score on the paper's scale."""
    return NOTHING if value is None else f"{value * table.scale:{sign}z.{table.digits}f}"


def span(table: Table, bounds: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(number(table, bound, sign) for bound in bounds) if bounds else NOTHING


def row_title(table: Table, row: str) -> str:
    return table.titles.rows.get(row, row)


def language_title(table: Table, language: str) -> str:
    return table.titles.languages.get(language, language)


def what_differs(variant: JudgedVariant) -> str:
    changes = [f"{key} = {describe_value(value)}" for key, value in variant.settings.items()]
    return ", ".join(changes) or "no change"


def comparability(table: Table) -> str:
    return "Comparable with the paper." if table.comparable else "Not comparable with the paper."


def _tally(verdicts: Sequence[str], noun: str) -> str:
    """Return a sentence such as "Of 3 cells, 2 are consistent and 1 is below."."""
    if len(verdicts) == 1:
        return f"The one {noun.format(s='')} is {verdicts[0]}."
    counts = Counter(verdicts).most_common()
    if len(counts) == 1:
        count = "Both" if len(verdicts) == 2 else f"All {len(verdicts)}"
        return f"{count} {noun.format(s='s')} are {verdicts[0]}."
    *first, last = (f"{n} {'is' if n == 1 else 'are'} {verdict}" for verdict, n in counts)
    return f"Of {len(verdicts)} {noun.format(s='s')}, {', '.join(first)} and {last}."


def interval_name(has_seed_variance: bool) -> str:
    return "95% CI" if has_seed_variance else "95% CI over test images only"


def metric_titles(comparisons: Iterable[Comparison]) -> str:
    return " or ".join(dict.fromkeys(METRICS[each.metric].title for each in comparisons if each.metric))


def variant_title(table: Table, variant: JudgedVariant, line_break: str = " ") -> str:
    title = f"{variant.row} ({what_differs(variant)}){line_break}against {row_title(table, variant.of)}"
    if len({each.language for each in table.variants}) > 1:
        title += f" in {language_title(table, str(variant.language))}"
    return title


def claim_texts(table: Table, claim: JudgedClaim) -> tuple[str, str, str]:
    """Format our difference or share, its interval, and the paper's."""
    if claim.share is None:
        papers = number(table, claim.reported_difference, "+")
        return number(table, claim.difference, "+"), span(table, claim.interval, "+"), papers
    bounds = claim.share_interval
    interval = f"{100 * bounds[0]:.0f} to {bounds[1]:.0%}" if bounds else "unbounded"
    papers = NOTHING if claim.reported_share is None else f"{claim.reported_share:.0%}"
    return f"{claim.share:.0%}", interval, papers


def wins_text(claim: JudgedClaim) -> str:
    ties = f", and ties {claim.ties}" if claim.ties else ""
    return f"{claim.wins} of {claim.of}{ties}"


def _difference(table: Table, judged: Comparison) -> str:
    """Return a clause that says what a comparison found."""
    value = number(table, judged.difference, "+")
    interval = f"{interval_name(judged.p_value is not None)} {span(table, judged.interval, '+')}"
    if judged.p_value is None or judged.interval is None:
        return f"The difference is {value} ({interval})"
    if judged.verdict in ("supported", "contradicted"):
        return f"A {'gain' if judged.verdict == 'supported' else 'loss'} was found ({value}, {interval})"
    if judged.interval[0] > 0 or judged.interval[1] < 0:
        return f"The difference is not significant after Holm's correction ({value}, {interval})"
    return f"No {'gain' if isinstance(judged, JudgedClaim) else 'difference'} was found ({value}, {interval})"


def _beside_reported(claim: JudgedClaim, papers: str) -> str:
    """Return a clause that says whether the size of our result agrees with the paper's."""
    is_unbounded = claim.share is not None and claim.share_interval is None
    if claim.verdict == "smaller than reported":
        return f"the paper's {'' if claim.share is None else 'larger share of '}{papers} is ruled out"
    if claim.excludes_reported is None or is_unbounded:
        return f"the paper's is {papers}"
    if claim.excludes_reported and claim.verdict == "inconclusive" and claim.is_below_reported:
        return f"the paper's {papers} is outside that interval, but not ruled out after Holm's correction"
    return f"the paper's {papers} is {'outside' if claim.excludes_reported else 'inside'} that interval"


def _comparison(table: Table, claim: JudgedClaim) -> str:
    ours, interval, papers = claim_texts(table, claim)
    if claim.share is None:
        sentence = _difference(table, claim)
    else:
        sentence = (
            f"{row_title(table, claim.row)} keeps {ours} of {row_title(table, str(claim.against))}'s "
            f"{metric_titles([claim])} ({interval_name(claim.p_value is not None)} {interval})"
        )
    return f"{sentence}." if papers == NOTHING else f"{sentence}, and {_beside_reported(claim, papers)}."


def _finding(table: Table, judged: JudgedClaim | JudgedVariant) -> str:
    if judged.verdict == "missing":
        return "A row that it needs has no score."
    if judged.verdict == "not judged":
        return "A row that it needs has collapsed or diverged."
    if isinstance(judged, JudgedVariant):
        return f"{_difference(table, judged)}."
    title = row_title(table, judged.row)
    if judged.wins is not None:
        return f"Here {title} wins {wins_text(judged)}."
    if judged.ratio is not None:
        return (
            f"Here {title} has {judged.ratio:.0%} of the parameters of the separate models, "
            f"or {judged.ratio_with_resnet:.0%} with a ResNet for each model."
        )
    return _comparison(table, judged)


def _headline(table: Table, recipe: Recipe) -> list[str]:
    lines = []
    cells = [cell.verdict for cell in table.cells if cell.reported is not None and cell.requested]
    if table.comparable and cells:
        lines.append(_tally(cells, "cell{s} of the paper's table"))
        weights = paper_data("reported", recipe.paper).get("weights")
        differs = "above" in cells or "below" in cells
        if differs and weights and PurePath(recipe.vision.weights).name != weights["authors_file"]:
            lines.append(weights["advice"])
    claims = [claim for claim in table.claims if claim.kind == "comparison" and claim.requested]
    if claims:
        lines.append(_tally([claim.verdict for claim in claims], "comparison{s} from the paper"))
    if any(cell.seeds == 1 for cell in table.cells):
        lines.append(ONE_SEED)
    return lines


def _rows(table: Table, entries: Iterable[Diagnostics]) -> str:
    return ", ".join(dict.fromkeys(row_title(table, entry.row) for entry in entries))


def _unknown_word_warning(table: Table, diagnostics: Sequence[Diagnostics]) -> list[str]:
    has_languages = len({entry.language for entry in diagnostics}) > 1
    rows = []
    for entry in diagnostics:
        if entry.unknown_caption_rate > MANY_UNKNOWN:
            language = f" in {language_title(table, entry.language)}" if has_languages else ""
            rows.append(f"{row_title(table, entry.row)}{language} ({entry.unknown_caption_rate:.0%})")
    if not rows:
        return []
    return [
        f"The unknown word is in over a tenth of the captions of {', '.join(rows)}. "
        'That can change the order of the rows. The setting decode.unknown = "ban" keeps it out.'
    ]


def _run_warnings(table: Table, diagnostics: Sequence[Diagnostics], changed_code: str | None) -> list[str]:
    """Return the warnings that matter beside another run too."""
    warnings = [f"{changed_code[0].upper()}{changed_code[1:]}."] if changed_code else []
    for problem, symptom in SYMPTOMS.items():
        if rows := _rows(table, (entry for entry in diagnostics if entry.problem == problem)):
            warnings.append(f"{rows} {problem}: {symptom}. Such rows are not judged.")
    return warnings + _unknown_word_warning(table, diagnostics)


def _warnings(table: Table) -> list[str]:
    warnings = [f"{job} failed: {cause}" for job, cause in table.failures.items()]
    warnings += _run_warnings(table, table.diagnostics, table.changed_code)
    if not table.complete:
        warnings.append("The run is not complete: some rows or seeds have no score.")
    if unfinished := [entry for entry in table.diagnostics if entry.best_epoch_is_last and not entry.problem]:
        rows = "every row" if unfinished == table.diagnostics else _rows(table, unfinished)
        warnings.append(f"The best epoch was the last one for {rows}, so more epochs may score higher.")
    if any(check.cause for check in table.data_checks):
        warnings.append(OTHER_COUNTS)
    return warnings


def brief_reasons(table: Table) -> list[str]:
    clauses = (DETAIL.sub("", reason).partition(": ")[0] for reason in table.reasons)
    return list(dict.fromkeys(clause[:1].lower() + clause[1:] for clause in clauses))


def caveats(table: Table) -> list[str]:
    """Return the notes and warnings without which a number would mislead, in few words and without advice."""
    lines = [DETAIL.sub("", note).removesuffix(".") + "." for note in table.notes]
    if table.changed_code:
        lines.append("Made with changed code.")
    if not table.complete:
        lines.append("Some rows or seeds have no score.")
    for problem in SYMPTOMS:
        if rows := _rows(table, (entry for entry in table.diagnostics if entry.problem == problem)):
            lines.append(f"Training {problem} for {rows}.")
    unknown = max((entry.unknown_caption_rate for entry in table.diagnostics if not entry.problem), default=0)
    if unknown > MANY_UNKNOWN:
        lines.append(f"Up to {unknown:.0%} of a row's captions hold the unknown word.")
    if OTHER_COUNTS in table.warnings:
        lines.append(OTHER_COUNTS)
    return lines


def _word_two_runs(table: Table) -> None:
    keys = [change.key for change in table.settings_that_differ + table.conditions_that_differ]
    verdicts = [cell.verdict for cell in table.cells if cell.verdict != "missing"]
    table.headline = [
        f"The runs differ in {', '.join(keys) or 'nothing that is recorded'}.",
        _tally(verdicts, "shared cell{s}") if verdicts else "They share no cell.",
    ]
    if any(cell.verdict == "inconclusive" and cell.p_value is None for cell in table.cells):
        table.headline.append(ONE_SEED)
    first = _run_warnings(table, table.diagnostics, table.changed_code)
    second = _run_warnings(table, table.other_diagnostics, table.other_changed_code)
    table.warnings = [f"First run: {line}" for line in first] + [f"Second run: {line}" for line in second]
    table.notes = []


def comparison_table(results: Results, other: Results | None = None) -> Table:
    """Judge a run against the paper or another run, and put the result into words."""
    evidence = Evidence(results)
    table = against_run(evidence, Evidence(other)) if other else against_paper(evidence)
    titles = paper_data("reported", results.recipe.paper).get("titles", {})
    table.titles = validated(Titles, titles, "the paper's titles")
    for claim in table.claims:
        claim.finding = _finding(table, claim)
    for variant in table.variants:
        variant.finding = _finding(table, variant)
    if other:
        _word_two_runs(table)
    else:
        record = results.record
        table.headline = _headline(table, results.recipe)
        table.warnings = _warnings(table)
        table.notes = [*record.footnotes, *record.data_notes, *results.job_notes]
    return table
