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
from repro.metrics.meteor import MODES
from repro.metrics.scoring import measure, native_meteor, scores, signature
from repro.papers.base import Corpus, Job
from repro.store.folder import JobFolder
from repro.store.records import FORMAT, StatisticsFile

WRONG_IMAGES = "wrong-images"


class TestSet(NamedTuple):
    """A finished job's captions in one language, with their references."""

    job: Job
    folder: JobFolder
    data: Dataset

    @property
    def statistics_file(self) -> Path:
        return self.folder.statistics_file(self.data.language)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of [score], as they apply to this language."""
        score = self.job.recipe.score
        language = self.data.language
        native = score.native_meteor and "meteor" in score.metrics and language in MODES.keys() - {"en"}
        return {"protocol": score.protocol, "metrics": sorted(set(score.metrics)), "native_meteor": native}

    def is_scored(self) -> bool:
        stored = self.folder.statistics(self.data.language)
        return stored is not None and stored.settings == self.settings

    def texts(self) -> dict[str, Texts]:
        """Return the captions for the table, under "", and those for each diagnostic."""
        ids = self.data.image_ids("test")
        language = self.data.language
        paths = {"": self.folder.captions_file(language)}
        paths |= {
            path.suffixes[-2][1:]: path for path in sorted(self.folder.path.glob(f"test.{language}.*.json"))
        }
        captions = {name: read_results(Entry(path), ids) for name, path in paths.items()}
        # A model sees nothing but the image, so another image's caption is what the wrong image would give.
        half = len(ids) // 2
        captions[WRONG_IMAGES] = captions[""][half:] + captions[""][:half]
        return {name: Texts(self.data.references("test"), texts) for name, texts in captions.items()}


def finished_tests(experiment: Experiment, corpus: Corpus) -> list[TestSet]:
    return [
        TestSet(job, experiment.folder(job), corpus.datasets[key])
        for job in experiment.jobs
        if experiment.folder(job).summary(job.recipe.train.epochs)
        for key in job.tests.values()
    ]


def _score_language(tests: Sequence[TestSet]) -> list[StatisticsFile]:
    """Score test sets of one language together, since Java is slow to start."""
    settings = tests[0].settings
    language = tests[0].data.language
    protocol = settings["protocol"]
    metrics = settings["metrics"]
    raw = {(index, name): texts for index, test in enumerate(tests) for name, texts in test.texts().items()}
    texts = dict(zip(raw, cleaned(list(raw.values()), protocol, language), strict=True))
    measured = dict(zip(texts, measure(list(texts.values()), metrics), strict=True))
    own = [texts[index, ""] for index in range(len(tests))]
    native = native_meteor(own, language) if settings["native_meteor"] else []
    documents = []
    for index, (job, folder, data) in enumerate(tests):
        diagnostics = {
            name: scores(each, metrics) for (i, name), each in measured.items() if i == index and name
        }
        if native:
            diagnostics["native-meteor"] = {"meteor": native[index]}
        beam = job.recipe.decode.beam
        documents.append(
            StatisticsFile(
                format=FORMAT,
                captions_sha256=file_digest(folder.captions_file(language)),
                settings=settings,
                signature=signature(own[index].references, protocol, metrics, data.tokenizer, beam),
                diagnostics=diagnostics,
                image_ids=data.image_ids("test"),
                statistics={name: array.tolist() for name, array in measured[index, ""].items()},
            )
        )
    return documents


def score_tests(tests: Sequence[TestSet]) -> list[tuple[TestSet, StatisticsFile]]:
    """Return each test set with the contents of its statistics file."""
    scored: list[tuple[TestSet, StatisticsFile]] = []
    for language in dict.fromkeys(test.data.language for test in tests):
        some = [test for test in tests if test.data.language == language]
        scored += zip(some, _score_language(some), strict=True)
    return scored


def score_jobs(plan: Plan) -> None:
    """Score each finished job that has no statistics under the recipe's settings."""
    tests = [test for test in finished_tests(plan, plan.corpus) if not test.is_scored()]
    for test, statistics in score_tests(tests):
        test.folder.write_output(test.statistics_file, statistics, indent=None)
