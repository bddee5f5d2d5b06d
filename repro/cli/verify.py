"""`repro verify`: do the tables follow from the stored statistics, and those from the stored captions?"""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from repro.cli.options import fail, user_path
from repro.errors import InputError
from repro.records import read_record, validated
from repro.store.bag import open_run
from repro.store.folder import RunFolder
from repro.store.job_checks import stored_run_problems
from repro.store.results import Results
from repro.verdict.cells import against_paper
from repro.verdict.evidence import Evidence
from repro.verdict.table import RULE, Rule

CHECKED = (
    "comparable",
    "seeds",
    "scale",
    "cells",
    "claims",
    "variants",
    "models",
    "models_on_same_references",
    "diagnostics",
    "data_checks",
)
REQUIRED = {"comparable", "cells", "claims", "row", "ours", "verdict"}  # in every table1.json
WORDS = {"text", "data", "finding", "suspect", "cause"}
# What a rule for verdicts decides, as against what was measured.
JUDGED_IN_CELLS = {"verdict", "verdict_after_holm", "margin", "p_value", "pooled_deviation"}
JUDGED_IN_COMPARISONS = {
    "verdict",
    "interval",
    "share_interval",
    "p_value",
    "excludes_reported",
    "detectable",
    "wins",
}


def disagreements(stored: Any, fresh: Any, place: str = "", skip: Collection[str] = ()) -> Iterator[str]:
    """Yield where two JSON documents differ. Versions differ in their fields, so only shared ones count."""
    if isinstance(stored, dict) and isinstance(fresh, dict):
        for key in fresh:
            if (key in stored or key in REQUIRED) and key not in skip:
                yield from disagreements(stored.get(key), fresh[key], f"{place}.{key}".lstrip("."), skip)
    elif isinstance(stored, list) and isinstance(fresh, list) and len(stored) == len(fresh):
        for index, (stored_item, fresh_item) in enumerate(zip(stored, fresh, strict=True)):
            yield from disagreements(stored_item, fresh_item, f"{place}[{index}]", skip)
    elif isinstance(stored, float) and isinstance(fresh, float):
        if not math.isclose(stored, fresh, rel_tol=1e-9, abs_tol=1e-9):
            yield f"{place} is {stored!r}, and should be {fresh!r}"
    elif stored != fresh:
        yield f"{place} is {stored!r:.60}, and should be {fresh!r:.60}"


def _retired_fields(rule: Rule, part: str) -> set[str]:
    """Return the fields that this rule decided otherwise than today's. Cells have their test since rule 2."""
    if part in ("claims", "variants"):
        return JUDGED_IN_COMPARISONS if rule.version < RULE.version else set()
    return JUDGED_IN_CELLS if rule.version == 1 else set()


def _check_table(results: Results) -> tuple[list[str], str]:
    """Compute table1.json's numbers again. Return the problems, and what to say if there are none."""
    path = results.run.path / "table1.json"
    if results.record.status != "finished" and not path.exists():
        return [], "the run has not written any yet"
    stored = read_record(dict[str, Any], path)
    rule = validated(Rule, stored.get("rule"), f"the rule in {path}")
    if rule.version > RULE.version:
        raise InputError(
            f"{path} has rule {rule.version}, and this repro knows up to {RULE.version}. Upgrade repro."
        )
    table = against_paper(Evidence(results))
    fresh = table.as_json()

    problems: list[str] = []
    for part in CHECKED:
        problems += disagreements(stored, {part: fresh[part]}, skip=WORDS | _retired_fields(rule, part))
    if stored.get("complete") and not table.complete:
        problems.append("complete is True, and should be False")

    success = "computed again from the statistics, and equal"
    if rule.version < RULE.version:
        success = (
            "the scores are computed again, and equal. The stored verdicts are by the retired "
            f"rule {rule.version}; `repro compare` gives today's"
        )
    return [f"table1.json: {problem}" for problem in problems], success


def _rescoring_problems(run: RunFolder, data: Path, overrides: Sequence[str]) -> list[str]:
    """Score the run's captions afresh, against references from the data. Return what differs."""
    from repro.experiment.comparability import comparability  # these load Chainer
    from repro.experiment.plan import RecordedImages, recorded_experiment
    from repro.experiment.scoring import finished_tests, score_tests

    record = run.record()
    experiment = recorded_experiment(run, data, overrides)
    corpus = experiment.read_corpus(RecordedImages(run.image_digests()))
    problems = [
        f"the {key} captions in {data} are not those that run.json has in its inputs"
        for key, dataset in corpus.datasets.items()
        if dataset.digest() != record.inputs.get(f"captions {key}")
    ]
    if problems:
        return problems
    if not record.not_comparable:
        reasons, _ = comparability(experiment.recipe, corpus, record.networks)
        problems += [f"run.json calls the run comparable. {reason}" for reason in reasons]
    tests = [test for test in finished_tests(experiment, corpus) if test.stored]
    for test, fresh in score_tests(tests):
        if test.stored and (found := next(disagreements(test.stored.as_json(), fresh.as_json()), None)):
            problems.append(f"{test.statistics_file.relative_to(run.path)}: {found}")
    return problems


def _completeness(results: Results) -> str:
    jobs = results.jobs
    if lacking := [folder.label for folder in jobs if folder not in results.finished]:
        return f"INCOMPLETE: {len(lacking)} of {len(jobs)} jobs have not finished, such as {lacking[0]}"
    scored = {(name, seed) for (name, _), measured in results.measured.items() for seed in measured.seeds}
    if any(folder.is_row and (folder.name, folder.seed) not in scored for folder in jobs):
        return "INCOMPLETE: some jobs have not been scored"
    return f"all {len(jobs)} jobs have finished"


def _checks(path: Path, data: Path | None, overrides: Sequence[str]) -> Iterator[tuple[str, list[str], str]]:
    """Yield each check's name, its problems, and what to say if it has none."""
    with open_run(path, with_models=True) as (run, damaged):
        if damaged is None:
            yield "hashes", [], "a run folder has no manifest"
        else:
            yield "hashes", damaged, "every file is as the manifest says"
        run.record()  # a newer format is refused, and is no failed check
        try:
            results = Results(run)
            yield "run", [], _completeness(results)
            yield "code", [], results.describe_code()
            held = " ".join(results.job_notes) or "each is as its own record says"
            yield "jobs", stored_run_problems(run, with_models=True), held
            yield "tables", *_check_table(results)
        except InputError as error:
            opened = path if damaged is None else run.path.parent
            yield "tables", [str(error).replace(str(opened), str(path))], ""
        if data:
            yield "captions", _rescoring_problems(run, data, overrides), "scored afresh, and equal"
        else:
            yield "captions", [], "not scored afresh; --data DIR does that"


def verify_run(path: Path, data: Path | None, overrides: Sequence[str]) -> list[str]:
    """Print a line for each check, up to the first that fails. Return that one's problems."""
    for name, problems, success in _checks(path, data, overrides):
        print(f"{name}: {'FAILED' if problems else success}")
        if problems:
            return problems
    return []


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN_OR_ARCHIVE")
    parser.add_argument("--data", type=user_path, metavar="DIR", help="also score the captions afresh")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="say where a caption file lies"
    )


def main(arguments: Namespace) -> int:
    return fail(verify_run(arguments.run, arguments.data, arguments.set))
