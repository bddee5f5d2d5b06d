"""A job's last stage: from its test captions to per-image statistics. Its key is those and `score.*`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from repro.data.coco import read_results
from repro.data.corpus import Dataset
from repro.data.folder import Entry
from repro.experiment.plan import Experiment, Plan
from repro.files import file_digest
from repro.metrics.cleaning import Texts, cleaned
from repro.metrics.scoring import measure, native_meteor, scores, signature
from repro.papers.base import Corpus, Job
from repro.store.folder import DIAGNOSTICS, JobFolder
from repro.store.job_checks import current_statistics, score_settings
from repro.store.records import FORMAT, SAME_REFERENCES, StatisticsFile

WRONG_IMAGES = "wrong-images"


class TestSet(NamedTuple):
    """A finished job's captions in one language, with their references."""

    job: Job
    folder: JobFolder
    data: Dataset
    also_scored_on: Dataset | None
    stored: StatisticsFile | None  # None unless they are current

    @property
    def statistics_file(self) -> Path:
        return self.folder.statistics_file(self.data.language)

    @property
    def settings(self) -> dict[str, Any]:
        return score_settings(self.job.recipe, self.data.language)

    def is_scored(self) -> bool:
        if self.stored is None:
            return False
        return self.also_scored_on is None or SAME_REFERENCES in self.stored.diagnostics

    def texts(self) -> dict[str, Texts]:
        """Return the captions for the table, under "", and those for each diagnostic."""
        ids = self.data.image_ids("test")
        language = self.data.language
        names = ["", *(name for name in DIAGNOSTICS if self.folder.captions_file(language, name).exists())]
        captions = {
            name: read_results(Entry(self.folder.captions_file(language, name)), ids) for name in names
        }
        # A model sees nothing but the image, so another image's caption is what the wrong image would give.
        half = len(ids) // 2
        captions[WRONG_IMAGES] = captions[""][half:] + captions[""][:half]
        texts = {name: Texts(self.data.references("test"), each) for name, each in captions.items()}
        if other := self.also_scored_on:
            by_image = dict(zip(self.data.images("test"), captions[""], strict=True))
            texts[SAME_REFERENCES] = Texts(
                other.references("test"), [by_image[name] for name in other.images("test")]
            )
        return texts


def _within(other: Dataset | None, data: Dataset) -> Dataset | None:
    """Return the other data set, unless it has a test image that this one lacks."""
    return other if other and other.splits["test"].keys() <= data.splits["test"].keys() else None


def finished_tests(experiment: Experiment, corpus: Corpus) -> list[TestSet]:
    tests = []
    for job in filter(experiment.summary, experiment.jobs):
        folder = experiment.folder(job)
        for data in (corpus.datasets[key] for key in job.tests.values()):
            other = _within(corpus.datasets.get(job.also_scored_on), data)
            stored = current_statistics(
                folder, data.language, experiment.recipe, experiment.tokenizer_version
            )
            tests.append(TestSet(job, folder, data, other, stored))
    return tests


def unscored_tests(plan: Plan) -> list[TestSet]:
    return [test for test in finished_tests(plan, plan.corpus) if not test.is_scored()]


def _cleaned_texts(tests: Sequence[TestSet]) -> dict[tuple[int, str], Texts]:
    """Return each test set's `texts()` as they are scored, by the test set's index and their name."""
    texts: dict[tuple[int, str], Texts] = {}
    for language in dict.fromkeys(test.data.language for test in tests):
        raw = {
            (index, name): each
            for index, test in enumerate(tests)
            if test.data.language == language
            for name, each in test.texts().items()
        }
        texts |= zip(raw, cleaned(list(raw.values()), tests[0].settings["protocol"], language), strict=True)
    return texts


def _native_meteors(tests: Sequence[TestSet], texts: Sequence[Texts]) -> dict[int, float]:
    """Return METEOR in their own language's mode, by index, for the test sets whose settings ask for it."""
    found: dict[int, float] = {}
    for language in dict.fromkeys(test.data.language for test in tests if test.settings["native_meteor"]):
        indices = [index for index, test in enumerate(tests) if test.data.language == language]
        found |= zip(indices, native_meteor([texts[index] for index in indices], language), strict=True)
    return found


def score_tests(tests: Sequence[TestSet]) -> list[tuple[TestSet, StatisticsFile]]:
    """Return each test set with its statistics. All are scored together, since Java is slow to start."""
    if not tests:
        return []
    protocol = tests[0].settings["protocol"]
    metrics = tests[0].settings["metrics"]
    texts = _cleaned_texts(tests)
    measured = dict(zip(texts, measure(list(texts.values()), metrics), strict=True))
    own = [texts[index, ""] for index in range(len(tests))]
    native = _native_meteors(tests, own)
    scored = []
    for index, test in enumerate(tests):
        job, folder, data, *_ = test
        diagnostics = {
            name: scores(each, metrics) for (i, name), each in measured.items() if i == index and name
        }
        if index in native:
            diagnostics["native-meteor"] = {"meteor": native[index]}
        beam = job.recipe.decode.beam
        statistics = StatisticsFile(
            format=FORMAT,
            captions_sha256=file_digest(folder.captions_file(data.language)),
            settings=test.settings,
            signature=signature(own[index].references, protocol, metrics, data.tokenizer, beam),
            diagnostics=diagnostics,
            image_ids=data.image_ids("test"),
            statistics={name: array.tolist() for name, array in measured[index, ""].items()},
        )
        scored.append((test, statistics))
    return scored


def score_jobs(plan: Plan) -> None:
    """Score each finished job that has no statistics under the recipe's settings."""
    for test, statistics in score_tests(unscored_tests(plan)):
        test.folder.write_output(test.statistics_file, statistics, indent=None)
