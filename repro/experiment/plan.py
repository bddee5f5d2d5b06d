"""What a command asks of a run folder, and everything about that run which is known before it starts."""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from repro.data.corpus import SPLITS
from repro.data.folder import DataFolder
from repro.data.images import ImageFiles
from repro.data.scenes import scenes_folder
from repro.data.selection import Selection, SplitFile
from repro.data.tokenizers import LATEST_TOKENIZERS, TokenizerVersion, tokenizer_name
from repro.errors import InputError, advising
from repro.experiment.fingerprint import fingerprints
from repro.files import value_digest
from repro.papers import PAPERS, all_jobs, recipe_from
from repro.papers.base import Corpus, CorpusSource, Job, Paper
from repro.recipe import split_file_beside, with_overrides
from repro.settings import Recipe, Variant
from repro.store.folder import JobFolder, RunFolder, public_name
from repro.store.job_checks import current_summary, has_current_upstream
from repro.store.records import Epoch, Fingerprint, JobSummary, PlannedJobs
from repro.vision.extraction import STORED, feature_stores
from repro.vision.feature_cache import FeatureStore
from repro.vision.weights import locate_weights, remember_weights

NO_RUN = RunFolder(Path(os.devnull))  # for work that does not look at any run


def _with_needs(chosen: Container[str], jobs: Mapping[str, Job]) -> list[Job]:
    """Return the jobs of these names with their bases and upstream models, each after what it needs."""
    needed = {each for name, job in jobs.items() if name in chosen for each in (job, job.base, job.upstream)}
    return [job for job in jobs.values() if job in needed]


def chosen_jobs(recipe: Recipe) -> list[Job]:
    """Return the recipe's rows, their variants and what they need, for seed 0."""
    jobs = all_jobs(recipe)
    rows = [name for name, job in jobs.items() if job.is_row]
    if unknown := [row for row in recipe.rows if row not in rows]:
        raise InputError(f"{recipe.name} has no row {unknown[0]!r}. Its rows are {', '.join(rows)}.")
    named = {jobs[row] for row in recipe.rows or rows}
    return _with_needs([job.name for job in jobs.values() if job in named or job.base in named], jobs)


@dataclass(frozen=True)
class Experiment:
    """A recipe, a data folder and a run folder. It is made without reading any data.

    Each answer about a job is read from the folder, in which other processes may be working.
    """

    recipe: Recipe  # with all the rows that the run has or gains
    data: Path
    run: RunFolder
    jobs: list[Job]  # all that the run has or gains, seed by seed, each after what it needs
    tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS  # a run keeps the one that it began with
    trial: bool = False  # only a few images of each split

    @property
    def paper(self) -> Paper:
        return PAPERS[self.recipe.paper]

    @property
    def seeds(self) -> list[int]:
        return sorted({job.seed for job in self.jobs})

    @property
    def distinct_jobs(self) -> list[Job]:
        """One job of each name, in the table's order."""
        jobs = {job.name: job for job in self.jobs}
        return [jobs[name] for name in all_jobs(self.recipe) if name in jobs]

    @property
    def dataset_keys(self) -> list[str]:
        return list(dict.fromkeys(key for job in self.distinct_jobs for key in job.datasets))

    def data_folder(self) -> DataFolder:
        return DataFolder(scenes_folder(self.recipe.data.scenes) if self.recipe.data.scenes else self.data)

    def read_corpus(self, images: Container[str]) -> Corpus:
        """Read, split and tokenise the captions. `images` has the names of the images that are there."""
        recipe = self.recipe
        folder = self.data_folder()
        tokenizers = {
            language: tokenizer_name(recipe.tokenizer_of(language), self.tokenizer_version)
            for language in recipe.data.languages
        }
        listed = SplitFile(folder.require(recipe.split.file)) if recipe.split.file else None
        selection = Selection(images if recipe.data.images == "present" else None, listed, self.trial)
        source = CorpusSource(folder, selection, tokenizers, self.tokenizer_version)
        corpus = self.paper.read(recipe, self.dataset_keys, source)
        for key, data in corpus.datasets.items():
            if data.skipped:
                corpus.notes.append(f"{key}: {data.skipped:,} captions are empty after cleaning, and skipped")
        if recipe.data.scenes:
            corpus.not_the_papers = ["the images are synthetic"]
        if self.trial:
            corpus.not_the_papers.insert(0, "this is a trial, on a few of the images")
        elif listed:
            corpus.not_the_papers.append("split.file chooses its images")
        return corpus

    def folder(self, job: Job) -> JobFolder:
        return self.run.job(job.name, job.seed, job.is_row)

    def upstream_digest(self, job: Job) -> str | None:
        """Return the hash of the model that the job needs: "" if it needs none, None if that is not ready."""
        if job.needs is None:
            return ""
        summary = self.summary(job.needs)
        return summary.parameters_digest if summary else None

    def summary(self, job: Job) -> JobSummary | None:
        return current_summary(self.folder(job), self.recipe)

    def kept_epochs(self, job: Job) -> list[Epoch]:
        """Return the epochs to go on from: none if the upstream model has changed, or still may."""
        return self.folder(job).history() if has_current_upstream(self.folder(job), self.recipe) else []

    def unfinished(self) -> list[Job]:
        return [job for job in self.jobs if not self.summary(job)]


def open_experiment(
    recipe: Recipe,
    data: Path,
    run: RunFolder = NO_RUN,
    seeds: Sequence[int] | None = None,
    trial: bool = False,
) -> Experiment:
    """A run has the rows and seeds that are asked for, those that have begun in it, and what they need."""
    folders = [run, run.extension(recipe.train.epochs)]
    records = [folder.record() for folder in folders if folder.has_begun()]
    begun = {(job.name, job.seed) for folder in folders for job in folder.job_folders() if job.is_row}
    begun_rows = sorted({row for row, _ in begun})

    stored: dict[str, Variant] = {}
    for folder in folders:
        if folder.has_begun() and (folder.path / "recipe.toml").exists():
            stored |= folder.recipe().variants
    kept = {name: each for name, each in stored.items() if name in begun_rows}
    if kept.keys() - recipe.variants.keys():
        recipe = recipe.model_copy(update={"variants": kept | recipe.variants})

    asked = [job.name for job in chosen_jobs(recipe) if job.is_row]
    if not seeds:
        seeds = [seed for record in records for seed in record.seeds] + [seed for _, seed in begun] or [0]
    wanted = begun | set(product(asked, seeds))
    whole = recipe.model_copy(update={"rows": sorted({*begun_rows, *asked})})
    chosen_jobs(whole)  # refuses a row that has begun, and that the recipe no longer has
    jobs = []
    for seed in sorted({seed for _, seed in wanted}):
        jobs += _with_needs([row for row, its_seed in wanted if its_seed == seed], all_jobs(whole, seed))
    version = records[0].tokenizer_version if records else LATEST_TOKENIZERS
    return Experiment(whole, data, run, jobs, version, trial)


def recorded_experiment(run: RunFolder, data: Path, overrides: Sequence[str] = ()) -> Experiment:
    """Open a run as its own records describe it."""
    settings = run.recipe().settings()
    split_file_beside(settings, run.path)
    recipe = recipe_from(with_overrides(settings, overrides), run.path / "recipe.toml")
    return open_experiment(recipe, data, run)


class RecordedImages(dict[str, str]):
    """A run's images.json, looked up by the names in the caption files. It stands in for the images."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(public_name(str(name)))


@dataclass(frozen=True, kw_only=True)
class Plan(Experiment):
    """An experiment with its data loaded, and with all that the keys of its jobs are made of."""

    corpus: Corpus
    images: ImageFiles
    image_digests: dict[str, str]  # by name
    weights: Path | None
    inputs: dict[str, str]  # the hashes of the weights, and of each data set's captions and images
    networks: dict[str, Fingerprint]  # by a job's name
    stores: dict[str, FeatureStore]  # by what makes their features

    def inputs_of(self, job: Job) -> dict[str, str]:
        names = ["weights", *(f"{kind} {key}" for key in job.datasets for kind in ("captions", "images"))]
        return {name: self.inputs[name] for name in names}

    def planned_jobs(self) -> dict[str, PlannedJobs]:
        return {
            job.name: PlannedJobs(
                seeds=[each.seed for each in self.jobs if each.name == job.name],
                inputs=list(self.inputs_of(job)),
            )
            for job in self.distinct_jobs
        }

    def uncached(self, maker: str | None = None) -> dict[str, str]:
        """Name, by their hashes, the images whose features that maker has not cached, or that none has."""
        stores = [self.stores[maker]] if maker else list(self.stores.values())
        for store in stores:
            store.refresh()  # another process may be filling it
        digests = self.image_digests.items()
        return {digest: name for name, digest in digests if not any(digest in store for store in stores)}


def _input_digests(corpus: Corpus, image_digests: Mapping[str, str]) -> dict[str, str]:
    digests = {}
    for key, data in corpus.datasets.items():
        images = [[image_digests[name] for name in data.images(split)] for split in SPLITS]
        digests[f"captions {key}"] = data.digest()
        digests[f"images {key}"] = value_digest(images)
    return digests


def load_plan(experiment: Experiment, recorded: RecordedImages | None = None) -> Plan:
    """Read the captions, hash the images unless they are `recorded`, and find the weights."""
    vision = experiment.recipe.vision
    images = ImageFiles(experiment.data_folder(), experiment.recipe)
    corpus = experiment.read_corpus(recorded or images)
    names = corpus.image_names
    if recorded:
        image_digests = {name: recorded.get(public_name(name), "") for name in names}
    else:
        image_digests = images.digests(names)
    with advising("Or give other weights: --set vision.weights=NAME_OR_FILE."):
        weights = None if vision.features else locate_weights(vision.weights, experiment.data)
    weights_digest = STORED if vision.features else remember_weights(weights)
    return Plan(
        **vars(experiment),
        corpus=corpus,
        images=images,
        image_digests=image_digests,
        weights=weights,
        inputs={"weights": weights_digest, **_input_digests(corpus, image_digests)},
        networks=fingerprints(experiment.distinct_jobs),
        stores=feature_stores(vision, weights_digest),
    )
