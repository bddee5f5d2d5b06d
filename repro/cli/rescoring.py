"""`verify --data`: scores a run's captions afresh, against references read from the data."""

from collections.abc import Sequence
from pathlib import Path

from repro.cli.verify import disagreements
from repro.experiment.comparability import why_not_comparable
from repro.experiment.resuming import recorded_plan
from repro.experiment.scoring import finished_tests, score_tests
from repro.store.folder import RunFolder


def rescoring_problems(run: RunFolder, data: Path, overrides: Sequence[str]) -> list[str]:
    record, plan = run.record(), recorded_plan(run, data, overrides)
    problems = [
        f"the {key} captions in {data} are not those that run.json has in its inputs"
        for key, dataset in plan.corpus.datasets.items()
        if dataset.digest() != record.inputs.get(f"captions {key}")
    ]
    if problems:
        return problems
    if not record.not_comparable:
        reasons = why_not_comparable(plan.recipe, plan.corpus)
        problems += [f"run.json calls the run comparable. {reason}" for reason in reasons]
    tests = [test for test in finished_tests(plan, run) if test.statistics_file.exists()]
    for test, fresh in zip(tests, score_tests(plan.recipe, tests), strict=True):
        stored = test.folder.statistics(test.data.language)
        if found := next(disagreements(stored.as_json(), fresh.as_json()), None):
            problems.append(f"{test.statistics_file.relative_to(run.path)}: {found}")
    return problems
