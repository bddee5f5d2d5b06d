"""Opens a decoder that the released code saved, with its vocabulary."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from repro.backend import Backend
from repro.data.vocabulary import END, START, UNKNOWN, UNKNOWN_2017, Vocabulary
from repro.errors import InputError
from repro.files import read_json
from repro.models.parameters import load_parameters
from repro.models.show_and_tell import ShowAndTell
from repro.papers import load_recipe
from repro.papers.artificial_tokens.task import MultilingualCaptioner
from repro.papers.model_file import SavedModel
from repro.vision.extraction import STORED
from repro.vision.weights import ARCHITECTURES, read_tensors


def read_words(path: Path) -> list[str]:
    """A map from words to ids, or the released code's preprocessed file with its list of `words`."""
    ids = read_json(path)
    try:
        if isinstance(ids.get("words"), list):
            ids = {entry["word"]: entry["idx"] for entry in ids["words"]}
        if sorted(ids.values()) == list(range(len(ids))):
            return sorted(ids, key=ids.__getitem__)
    except (AttributeError, KeyError, TypeError):
        pass
    raise InputError(
        f"{path} does not map words to the ids 0, 1, 2 and so on. Give the decoder's vocabulary."
    )


def from_authors_names(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The released code keeps each of the LSTM's eight matrices and biases apart."""
    named = {"/" + name.strip("/"): array for name, array in arrays.items()}
    for side, first in ("input", 0), ("state", 4):
        for ours, theirs in ("W", "w"), ("b", "b"):
            gates = [named.pop(f"/lstm/0/{theirs}{first + gate}") for gate in range(4)]
            named[f"/{ours}_{side}"] = np.concatenate(gates)
    return named


def load_authors_decoder(path: Path, vocabulary_path: Path) -> MultilingualCaptioner:
    words = read_words(vocabulary_path)
    marks = [word for word in words if word[:1] + word[-1:] == "<>" and word[1:-1].isalpha()]
    languages = [mark[1:-1] for mark in marks if mark not in (START, END, UNKNOWN, UNKNOWN_2017)]
    try:
        vocabulary = Vocabulary(words, sorted(languages))
    except KeyError as error:
        raise InputError(
            f"{vocabulary_path} lacks the token {error}. Give the decoder's vocabulary."
        ) from error
    try:
        arrays = from_authors_names(read_tensors(path))
        units, channels = arrays["/embed_image/W"].shape
        rows = len(arrays["/embed_word/W"])
    except (KeyError, ValueError) as error:
        raise InputError(
            f"{path} is no decoder of the released code: it lacks {error}. Check the path."
        ) from error
    if rows != len(words):
        raise InputError(
            f"{path} has {rows:,} words, but {vocabulary_path} {len(words):,}. Give its own vocabulary."
        )
    network = ShowAndTell(rows, channels, units, np.random.default_rng(0))
    load_parameters(network, arrays, path)
    return MultilingualCaptioner(network, vocabulary, vocabulary.languages or [""])


def load_authors_model(path: Path, vocabulary_path: Path, backend: Backend) -> SavedModel:
    captioner = load_authors_decoder(path, vocabulary_path)
    recipe = load_recipe("artificial-tokens")
    channels = captioner.network.embed_image.W.shape[1]
    if channels != ARCHITECTURES[recipe.vision.architecture].channels:
        raise InputError(
            f"{path} reads {channels:,} features, which is not what a ResNet-50 gives. Check the path."
        )
    backend.place(captioner.network)
    return SavedModel(captioner, recipe, STORED, needs_caffe_style=True)
