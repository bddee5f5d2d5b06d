"""model.npz: a trained model with all that captioning needs but the ResNet's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from repro.errors import InputError
from repro.framework import Device
from repro.models.parameters import load_parameters, parameter_arrays
from repro.papers import PAPERS, recipe_from
from repro.papers.base import Captioner, Job
from repro.recipe.settings import Recipe, without_paths
from repro.runs.arrays import read_npz, write_npz
from repro.text.vocabulary import Vocabulary
from repro.vision.extraction import feature_fingerprint
from repro.vision.weights import ARCHITECTURES


class SavedModel(NamedTuple):
    captioner: Captioner
    recipe: Recipe
    weights_digest: str  # of the ResNet that it was trained with
    needs_caffe_style: bool = False  # for the authors' decoders, whose ResNet's hash is unknown


def save_model(path: Path, model: SavedModel, job: Job, origin: Mapping[str, Any]) -> None:
    vocabularies = model.captioner.vocabularies
    about = {
        "job": job.name,
        **origin,
        "recipe": without_paths(model.recipe.settings()) | {"rows": [job.name] * job.is_row},
        "vocabularies": {
            name: {"words": v.words, "languages": v.languages} for name, v in vocabularies.items()
        },
        "weights": model.weights_digest,
        "fingerprint": feature_fingerprint(model.recipe.vision, model.weights_digest),
    }
    write_npz(
        path, {f"param{n}": array for n, array in parameter_arrays(model.captioner.network).items()}, about
    )


def load_model(path: Path, device: Device) -> SavedModel:
    next_step = "Give a model.npz from a run, or one of the authors' decoders with --vocab."
    arrays, about = read_npz(path, next_step)
    try:
        recipe = recipe_from(about["recipe"], f"in {path}")
        paper, channels = PAPERS[recipe.paper], ARCHITECTURES[recipe.vision.architecture].channels
        vocabularies = {name: Vocabulary(**entry) for name, entry in about["vocabularies"].items()}
        job = paper.jobs(recipe)[about["job"]]
        captioner = paper.captioner(recipe, job, vocabularies, channels, np.random.default_rng(0))
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is not a model: it lacks {error}. {next_step}") from error
    load_parameters(
        captioner.network, {name.removeprefix("param"): array for name, array in arrays.items()}, path
    )
    device.place(captioner.network)
    return SavedModel(captioner, recipe, about["weights"])
