"""What a command asks of a run folder, and everything about that run which is known before it starts."""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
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
from repro.settings import Recipe
from repro.store.folder import JobFolder, RunFolder, public_name
from repro.store.records import Epoch, Fingerprint, JobSummary
from repro.vision.extraction import STORED, feature_stores
from repro.vision.feature_cache import FeatureStore
from repro.vision.weights import locate_weights, remember_weights

NO_RUN = RunFolder(Path(os.devnull))  # for work that does not look at any run


def chosen_jobs(recipe: Recipe, seed: int = 0) -> list[Job]:
    """Return the recipe's rows, their variants and what they need, each after what it needs."""
    jobs = all_jobs(recipe, seed)
    rows = [name for name, job in jobs.items() if job.is_row]
    if unknown := [row for row in recipe.rows if row not in rows]:
        raise InputError(f"{recipe.name} has no row {unknown[0]!r}. Its rows are {', '.join(rows)}.")
    named = {jobs[row] for row in recipe.rows or rows}
    chosen = [job for job in jobs.values() if job in named or job.base in named]
    needed = {each for job in chosen for each in (job, job.base, job.upstream)}
    return [job for job in jobs.values() if job in needed]


@dataclass(frozen=True)
class Experiment:
    """A recipe, a data folder and a run folder. It is made without reading any data.

    Each answer about a job is read from the folder, in which other processes may be working.
    """

    recipe: Recipe  # with all the rows that the run has or gains
    data: Path
    run: RunFolder
    seeds: list[int]
    jobs: list[Job]  # those to bring up to date, each after what it needs
    tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS  # a run keeps the one that it began with
    trial: bool = False  # only a few images of each split

    @property
    def paper(self) -> Paper:
        return PAPERS[self.recipe.paper]

    @property
    def dataset_keys(self) -> list[str]:
        return list(dict.fromkeys(key for job in chosen_jobs(self.recipe) for key in job.datasets))

    def data_folder(self) -> DataFolder:
        return DataFolder(scenes_folder(self.recipe.data.scenes) if self.recipe.data.scenes else self.data)

    def read_corpus(self, images: Container[str]) -> Corpus:
        """Read, split and tokenise the captions. `images` has the names of the images that are there."""
        recipe = self.recipe
        folder = self.data_folder()
        tokenizers = {}
        for language in recipe.data.languages:
            setting = recipe.text.tokenizers.get(language, recipe.text.tokenizer)
            tokenizers[language] = tokenizer_name(setting, self.tokenizer_version)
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

    def _has_its_upstream(self, job: Job) -> bool:
        record = self.folder(job).record()
        return record is not None and record.builds_on == self.upstream_digest(job)

    def summary(self, job: Job) -> JobSummary | None:
        """Return None unless the job is finished and up to date."""
        summary = self.folder(job).summary(job.recipe.train.epochs)
        return summary if summary and self._has_its_upstream(job) else None

    def kept_epochs(self, job: Job) -> list[Epoch]:
        """Return the epochs to go on from: none if the upstream model has changed, or still may."""
        return self.folder(job).history() if self._has_its_upstream(job) else []

    def unfinished(self) -> list[Job]:
        return [job for job in self.jobs if not self.summary(job)]


def open_experiment(
    recipe: Recipe,
    data: Path,
    run: RunFolder = NO_RUN,
    seeds: Sequence[int] | None = None,
    trial: bool = False,
) -> Experiment:
    """Join what is asked for to what the folder has. A run only grows, also by jobs that were copied in."""
    record = run.record() if run.has_begun() else None
    begun = run.job_folders()
    finished = [folder for folder in begun if folder.summary()]
    stored = run.recipe().variants if record and (run.path / "recipe.toml").exists() else {}
    kept = {name: each for name, each in stored.items() if any(folder.name == name for folder in begun)}
    recipe = recipe.model_copy(update={"variants": kept | recipe.variants})

    had_seeds = {*(record.seeds if record else ()), *(folder.seed for folder in finished)}
    seeds = seeds or sorted(had_seeds) or [0]
    asked = chosen_jobs(recipe)
    rows = [row for row in record.rows if row not in stored or row in kept] if record else []
    rows += [folder.name for folder in finished if folder.is_row]
    rows += [job.name for job in asked if job.is_row]
    whole = recipe.model_copy(update={"rows": list(dict.fromkeys(rows))})

    # New seeds go to the rows that are asked for. More epochs and metrics go to every finished job.
    wanted = {(job.name, seed) for job in asked for seed in seeds}
    wanted |= {(folder.name, folder.seed) for folder in finished}
    all_seeds = sorted({*had_seeds, *seeds})
    every = [job for seed in all_seeds for job in chosen_jobs(whole, seed)]
    needed = {
        each for job in every if (job.name, job.seed) in wanted for each in (job, job.needs, job.upstream)
    }
    jobs = [job for job in every if job in needed]
    version = record.tokenizer_version if record else LATEST_TOKENIZERS
    return Experiment(whole, data, run, all_seeds, jobs, version, trial)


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
        networks=fingerprints(chosen_jobs(experiment.recipe)),
        stores=feature_stores(vision, weights_digest),
    )
