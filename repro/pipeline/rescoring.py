"""`verify --data`: scores a run's captions afresh, against references read from the data."""

from collections.abc import Sequence
from pathlib import Path

from repro.files import read_json
from repro.papers import recipe_from
from repro.pipeline.honesty import why_not_comparable
from repro.pipeline.plan import Plan
from repro.pipeline.scoring import finished_tests, score_tests
from repro.recipe.loading import with_overrides
from repro.report.verify import disagreements
from repro.runs.folder import RunFolder


def rescoring_problems(run: RunFolder, data: Path, overrides: Sequence[str]) -> list[str]:
    """It needs the caption files alone: the run's own list stands for the images."""
    record = run.record()
    plan = Plan(
        recipe_from(with_overrides(run.settings(), overrides), "of this run"), data, len(record["seeds"])
    )
    plan.recall_images(read_json(run.path / "images.json"))
    problems = [
        f"the {key} captions in {data} are not those of the run"
        for key, dataset in plan.corpus.datasets.items()
        if dataset.digest() != record["inputs"][f"captions {key}"]
    ]
    if problems:
        return problems
    if not record["not_comparable"]:
        problems += [
            f"run.json calls the run comparable. {reason}"
            for reason in why_not_comparable(plan.recipe, plan.corpus)
        ]
    tests = [
        test for test in finished_tests(plan, run) if test.folder.statistics_file(test.data.language).exists()
    ]
    for test, fresh in zip(tests, score_tests(plan.recipe, tests), strict=True):
        path = test.folder.statistics_file(test.data.language)
        if found := next(disagreements(read_json(path), fresh), None):
            problems.append(f"{path.relative_to(run.path)}: {found}")
    return problems
