"""model.npz: a trained model with all that captioning needs but the ResNet's weights."""

from pathlib import Path
from typing import Any, NamedTuple

from repro.backend import Backend
from repro.data.vocabulary import Vocabulary
from repro.errors import InputError
from repro.models.parameters import load_parameters, parameter_arrays
from repro.papers import PAPERS, all_jobs, recipe_from
from repro.records import Record
from repro.settings import Recipe, without_paths
from repro.store.arrays import read_arrays, write_arrays
from repro.store.records import FORMAT
from repro.training.captions import Captioner
from repro.training.task import Job


class SavedModel(NamedTuple):
    captioner: Captioner
    recipe: Recipe
    weights_digest: str  # of the ResNet that it was trained with
    needs_caffe_style: bool = False  # for the authors' decoders, whose ResNet's hash is unknown


class StoredVocabulary(Record):
    words: list[str]
    languages: list[str]


class ModelHeader(Record):
    format: int
    job: str
    seed: int
    selected_epoch: int
    recipe: dict[str, Any]  # its paper validates it
    vocabularies: dict[str, StoredVocabulary]
    weights: str


def save_model(path: Path, captioner: Captioner, job: Job, weights_digest: str, selected_epoch: int) -> None:
    """Write the model with its recipe, less the run's other rows, so that those leave its bytes alone."""
    settings = without_paths((job.base or job).recipe.settings())
    variants = settings.pop("variants", {})
    settings["rows"] = [job.name] if job.is_row else []
    if job.base:
        settings["variants"] = {job.name: variants[job.name]}
    header = ModelHeader(
        format=FORMAT,
        job=job.name,
        seed=job.seed,
        selected_epoch=selected_epoch,
        recipe=settings,
        vocabularies={
            name: StoredVocabulary(words=vocabulary.words, languages=vocabulary.languages)
            for name, vocabulary in captioner.vocabularies.items()
        },
        weights=weights_digest,
    )
    parameters = parameter_arrays(captioner.network)
    write_arrays(path, {f"param{name}": array for name, array in parameters.items()}, header)


def load_model(path: Path, backend: Backend) -> SavedModel:
    next_step = "Give a model.npz from a run, or one of the authors' decoders with --vocab."
    arrays, header = read_arrays(path, ModelHeader, next_step)
    recipe = recipe_from(header.recipe, f"in {path}")
    if (job := all_jobs(recipe, header.seed).get(header.job)) is None:
        raise InputError(f"{path}: its recipe has no job {header.job!r}. {next_step}")
    try:
        vocabularies = {name: Vocabulary(v.words, v.languages) for name, v in header.vocabularies.items()}
        captioner = PAPERS[recipe.paper].task_type.untrained(job, vocabularies)
    except KeyError as error:  # a whole vocabulary, or one of its marks
        raise InputError(f"{path}: its vocabularies lack {error}. {next_step}") from error
    load_parameters(captioner.network, {n.removeprefix("param"): array for n, array in arrays.items()}, path)
    backend.place(captioner.network)
    return SavedModel(captioner, job.recipe, header.weights)
