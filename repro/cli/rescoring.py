"""`verify --data`: scores a run's captions afresh, against references read from the data."""

from collections.abc import Sequence
from pathlib import Path

from repro.cli.verify import disagreements
from repro.experiment.comparability import comparability
from repro.experiment.plan import RecordedImages, recorded_experiment
from repro.experiment.scoring import finished_tests, score_tests
from repro.store.folder import RunFolder


def rescoring_problems(run: RunFolder, data: Path, overrides: Sequence[str]) -> list[str]:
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
    tests = [test for test in finished_tests(experiment, corpus) if test.statistics_file.exists()]
    for test, fresh in score_tests(tests):
        stored = test.folder.statistics(test.data.language)
        if stored and (found := next(disagreements(stored.as_json(), fresh.as_json()), None)):
            problems.append(f"{test.statistics_file.relative_to(run.path)}: {found}")
    return problems
