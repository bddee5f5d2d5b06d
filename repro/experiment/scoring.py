"""Scores the test captions of finished rows, and stores the per-image statistics."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from repro.data.coco import read_results
from repro.data.corpus import Dataset
from repro.data.folder import Entry
from repro.experiment.job_record import write_output
from repro.experiment.plan import Plan
from repro.files import file_digest
from repro.metrics.meteor import MODES
from repro.metrics.scoring import Texts, cleaned, measure, native_meteor, scores, signature
from repro.settings import Recipe
from repro.store.folder import JobFolder, RunFolder
from repro.store.records import FORMAT, StatisticsFile, VariantScores

TRUE_ENGLISH, WRONG_IMAGES = "true-english", "wrong-images"


class Tested(NamedTuple):
    folder: JobFolder
    data: Dataset

    @property
    def statistics_file(self) -> Path:
        return self.folder.statistics_file(self.data.language)

    def variants(self) -> dict[str, Texts]:
        """The captions for the table, under "", and those for the diagnostics."""
        ids, references = self.data.image_ids("test"), self.data.references("test")
        paths = {name: self.folder.captions_file(self.data.language, name) for name in ("", TRUE_ENGLISH)}
        captions = {
            name: read_results(Entry(path), ids) for name, path in paths.items() if not name or path.exists()
        }
        # A model sees nothing but the image, so another image's caption is what the wrong image would give.
        half = len(ids) // 2
        captions[WRONG_IMAGES] = captions[""][half:] + captions[""][:half]
        return {name: Texts(references, texts) for name, texts in captions.items()}


def finished_tests(plan: Plan, run: RunFolder) -> list[Tested]:
    return [
        Tested(run.job(job.name, seed), plan.corpus.datasets[key])
        for job in plan.jobs
        for seed in plan.seeds
        if job.is_row and run.job(job.name, seed).summary(plan.recipe.train.epochs)
        for key in job.tests.values()
    ]


def score_tests(recipe: Recipe, tests: Sequence[Tested]) -> list[StatisticsFile]:
    """The contents of each one's statistics file."""
    if not tests:
        return []
    protocol, metrics = recipe.score.protocol, recipe.score.metrics
    raw = {
        (number, name): texts for number, test in enumerate(tests) for name, texts in test.variants().items()
    }
    texts: dict[tuple[int, str], Texts] = {}
    for language in dict.fromkeys(test.data.language for test in tests):
        keys = [key for key in raw if tests[key[0]].data.language == language]
        texts |= dict(zip(keys, cleaned([raw[key] for key in keys], protocol, language), strict=True))
    measured = dict(zip(texts, measure(list(texts.values()), metrics), strict=True))
    documents: list[StatisticsFile] = []
    for number, (folder, data) in enumerate(tests):
        references, beam = texts[number, ""].references, recipe.decode.beam
        variants = {name: scores(s, metrics) for (n, name), s in measured.items() if n == number and name}
        documents.append(
            StatisticsFile(
                format=FORMAT,
                captions_sha256=file_digest(folder.captions_file(data.language)),
                signature=signature(references, protocol, metrics, data.tokenizer, beam),
                diagnostics=cast(VariantScores, variants),
                image_ids=data.image_ids("test"),
                statistics={name: array.tolist() for name, array in measured[number, ""].items()},
            )
        )
    for language in MODES if recipe.score.native_meteor and "meteor" in metrics else ():
        numbers = [number for number, test in enumerate(tests) if test.data.language == language != "en"]
        for number, native in zip(
            numbers, native_meteor([texts[n, ""] for n in numbers], language), strict=True
        ):
            documents[number].diagnostics["native-meteor"] = {"meteor": native}
    return documents


def store_missing_statistics(plan: Plan, run: RunFolder) -> None:
    tests = [test for test in finished_tests(plan, run) if not test.statistics_file.exists()]
    for test, document in zip(tests, score_tests(plan.recipe, tests), strict=True):
        write_output(test.folder, test.statistics_file.name, document, indent=None)
