"""`repro.load_model`: a trained model on new images."""

import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from repro.backend import Backend
from repro.data.corpus import caption_problem
from repro.data.folder import Entry
from repro.data.images import MAX_IMAGE_BYTES
from repro.data.languages import canonical_language, main_language
from repro.data.tokenizers import TOKENIZERS, normalise, tokenizer_name
from repro.data.vocabulary import END
from repro.errors import InputError, advising, refuse_any
from repro.experiment.self_check import IMAGES, Gap, choose_backend, compare_beam_steps, compare_features
from repro.framework import Array, choose_device
from repro.papers import model_file
from repro.papers.artificial_tokens.authors_files import load_authors_model, read_words
from repro.settings import Decode, is_hub_name
from repro.vision.extraction import IMAGES_PER_BATCH, STORED, Extractor, check_images, decode_input
from repro.vision.weights import SEEDED, load_weights, locate_weights, recall_weights, remember_weights

FilePath = str | os.PathLike[str]
Picture = FilePath | Image.Image  # a path may also be that of an .npz with the image's features
MAX_BEAM = 100


class ImageCaption(NamedTuple):
    file: str  # the path as it was given, or "image N" for a Pillow image
    language: str | None  # a monolingual decoder of the 2017 code names none
    caption: str
    log_likelihood: float


class WordAttention(NamedTuple):
    """What a model attends to as it predicts each word of a caption. Each word's weights sum to 1."""

    language: str
    words: list[str]
    regions: np.ndarray | None  # (words, regions), the grid row by row; None if it reads English alone
    english_words: list[str]  # of the English caption that it generates and reads, and then <eos>
    english: np.ndarray | None  # (words, english_words); None if it reads no English


def _path(path: FilePath) -> Path:
    return Path(path).expanduser()


def is_features(image: Picture) -> bool:
    return not isinstance(image, Image.Image) and Path(image).suffix.lower() == ".npz"


def read_picture(image: Picture) -> bytes:
    """Return a file's bytes. A Pillow image is encoded without loss, so that it is treated as files are."""
    if not isinstance(image, Image.Image):
        return Entry(_path(image)).read(MAX_IMAGE_BYTES)
    stream = io.BytesIO()
    image.save(stream, "TIFF" if image.mode in ("CMYK", "YCbCr", "I", "F") else "PNG", exif=image.getexif())
    return stream.getvalue()


def _refuse_unless_a_model(path: Path) -> None:
    """Refuse a run's folder or archive, and name the models in it."""
    if path.is_dir():
        models = [str(model) for model in sorted(path.glob("*/*/seed-*/model.npz"))]
        models += [str(model) for model in path.glob("model.npz")]
        refuse_any(models, f"{path} is a folder, and holds these models", "Name one of them.")
    if not path.is_file():
        raise InputError(f"there is no file {path}. A run keeps its models as rows/ROW/seed-N/model.npz.")
    if not zipfile.is_zipfile(path):
        return
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:  # which the model's reader reports
        return
    models = [name for name in names if name.endswith("/model.npz")]
    refuse_any(models, f"{path} is an archive, and holds these models", "Unzip it, and name one of them.")
    if not any(name.endswith(".npy") for name in names):
        raise InputError(
            f"{path} is an archive without models. Name a run's rows/ROW/seed-N/model.npz, or take one from "
            "an archive that was made with its models."
        )


def _open(path: Path, vocabulary: Path | None, backend: Backend) -> model_file.SavedModel:
    if vocabulary and not zipfile.is_zipfile(path):
        return load_authors_model(path, vocabulary, backend)
    model = model_file.load_model(path, backend)
    if vocabulary and read_words(vocabulary) != model.captioner.vocabularies["words"].words:
        raise InputError(
            f"{vocabulary} is not the vocabulary of {path}, which holds its own. Leave out --vocab."
        )
    return model


def _resnet_weights(model: model_file.SavedModel, chosen: str | None) -> Path | None:
    """Return the file of the weights that the model was trained with, or None for seeded ones."""
    vision = model.recipe.vision
    digest = model.weights_digest
    if chosen is None and digest == SEEDED:
        return None
    if chosen is None and digest != STORED:
        if last_seen := recall_weights(digest):
            chosen = str(last_seen)
        elif is_hub_name(vision.weights):
            chosen = vision.weights
    if chosen is None:
        raise InputError(
            "this model's ResNet cannot be found. Give its file with --weights, or give .npz features."
        )
    with advising("Or give their file with --weights."):
        path = locate_weights(chosen, Path())
    if digest not in (STORED, remember_weights(path)):
        raise InputError(
            f"the model was trained on features of other weights than {chosen}. Give its own with --weights."
        )
    if model.needs_caffe_style and not load_weights(vision.architecture, path).caffe:
        raise InputError(
            f"the authors' decoders know only the Caffe-style ResNet, and {chosen} is not one. Give theirs."
        )
    return path


class Model:
    """A trained model, with the ResNet that makes its features. `load_model` opens one."""

    def __init__(self, saved: model_file.SavedModel, backend: Backend, ops: str, weights: str | None) -> None:
        self.recipe = saved.recipe
        self._saved = saved
        self._captioner = saved.captioner
        self._backend = backend
        self._ops = ops
        self._weights = weights
        self._resnet: Extractor | None = None  # loaded for the first image, since features need none

    def languages(self, language: str | None = None) -> list[str]:
        """Return the languages that it was trained to write, or its own code for the one that is given."""
        known = self._captioner.languages
        if language is None:
            return list(self._captioner.main_languages)
        if canonical_language(language) in known or known == [""]:
            return [canonical_language(language)]
        if main_language(language) in known:
            return [main_language(language)]
        raise InputError(f"this model does not write {language}. Its languages are {', '.join(known)}.")

    def attends_to_image(self, language: str | None = None) -> bool:
        return all(map(self._captioner.attends_to_image, self.languages(language)))

    def _decode(self, beam: int | None) -> Decode:
        if beam is None:
            return self.recipe.decode
        if not 1 <= beam <= MAX_BEAM:
            raise InputError(f"the beam is {beam}, and must be from 1 to {MAX_BEAM}.")
        return self.recipe.decode.model_copy(update={"beam": beam})

    def _extractor(self, images: dict[str, Picture]) -> Extractor:
        """Check the images, and return what turns them into features."""
        paths = (_path(image) for image in images.values() if not isinstance(image, Image.Image))
        refuse_any(
            [str(path) for path in paths if not path.is_file()], "there are no such files", "Check them."
        )
        kinds = set(map(is_features, images.values()))
        if len(kinds) > 1:
            raise InputError("some inputs are images and some are .npz features. Give one kind at a time.")
        are_features = kinds == {True}
        # A new photograph is always turned upright, whatever was done to the training images.
        changes = {"exif": "apply", "features": STORED if are_features else ""}
        vision = self.recipe.vision.model_copy(update=changes)
        check_images(vision, list(images), lambda name: read_picture(images[name]))
        if are_features:
            return Extractor(vision, None, self._backend)
        if self._resnet is None:
            weights = _resnet_weights(self._saved, self._weights)
            sample = [read_picture(image) for image in list(images.values())[:IMAGES]]
            check = partial(compare_features, vision, weights, sample)
            self._resnet = Extractor(
                vision, weights, choose_backend(self._ops, self._backend.device, [check])
            )
        return self._resnet

    def _batches(self, images: Sequence[Picture]) -> Iterator[tuple[list[str], Array]]:
        """Yield the names and the features of each batch of images."""
        names = [
            f"image {number}" if isinstance(image, Image.Image) else str(image)
            for number, image in enumerate(images, 1)
        ]
        by_name = dict(zip(names, images, strict=True))
        extractor = self._extractor(by_name)
        for start in range(0, len(names), IMAGES_PER_BATCH):
            batch = names[start : start + IMAGES_PER_BATCH]
            decoded = [decode_input(read_picture(by_name[name]), name, extractor.vision) for name in batch]
            yield batch, self._backend.to_float32(self._backend.device.xp.asarray(extractor(decoded)))

    def caption(
        self, images: Picture | Iterable[Picture], *, language: str | None = None, beam: int | None = None
    ) -> list[ImageCaption]:
        """Caption each image, in `language` or else in each language that the model was trained to write."""
        languages = self.languages(language)
        decode = self._decode(beam)
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        images = list(images)
        if not images:
            return []
        results = []
        for names, features in self._batches(images):
            captions = {each: self._captioner.caption(features, each, decode) for each in languages}
            for index, name in enumerate(names):
                for each in languages:
                    caption = captions[each][index]
                    results.append(ImageCaption(name, each or None, caption.text, caption.log_likelihood))
        return results

    def _tokens(self, text: str, language: str) -> list[str]:
        """Tokenise a text as the model's training captions were."""
        if problem := caption_problem(text):
            raise InputError(f"the text {problem}.")
        setting = self.recipe.text.tokenizers.get(language, self.recipe.text.tokenizer)
        if words := TOKENIZERS[tokenizer_name(setting)](normalise(text, language)):
            return words
        raise InputError("the text has no words. Give a caption, or leave it out to take the model's own.")

    def attention(
        self, image: Picture, text: str | None = None, *, language: str | None = None, beam: int | None = None
    ) -> WordAttention:
        """Feed the model `text`, or else its own caption, and return its attention for each word."""
        if not any(map(self._captioner.attends_to_image, self._captioner.languages)):
            raise InputError("this model has no attention. Give a model that attends to its image.")
        language = self.languages(language)[0]
        decode = self._decode(beam)
        words = None if text is None else self._tokens(text, language)
        _, features = next(self._batches([image]))
        if words is None:
            words = self._captioner.caption(features, language, decode)[0].words
        maps = self._captioner.attention_maps(features, language, [words], decode)
        regions = None if maps.regions is None else maps.regions[0, : len(words)]
        if maps.source is None:
            return WordAttention(language, words, regions, [], None)
        return WordAttention(
            language, words, regions, [*maps.source_words[0], END], maps.source[0, : len(words)]
        )


def load_model(
    path: FilePath,
    *,
    device: str = "auto",
    ops: str = "auto",
    weights: FilePath | None = None,
    vocabulary: FilePath | None = None,
) -> Model:
    """Open a run's model.npz, or a decoder of the 2017 code with its `vocabulary`.

    The options are those of `repro caption`. `weights` is the ResNet's file, if it cannot be found.
    """
    if ops not in ("auto", "fused", "stock"):
        raise InputError(f"unknown ops {ops!r}. Use auto, fused or stock.")
    stock = Backend(choose_device(device))
    _refuse_unless_a_model(_path(path))
    open_on = partial(_open, _path(path), _path(vocabulary) if vocabulary else None)
    saved = open_on(stock)

    def check_decoding(stock: Backend, fused: Backend) -> list[Gap]:
        pair = saved.captioner, open_on(fused).captioner
        return compare_beam_steps("the model", saved.recipe, pair, stock, fused)

    backend = choose_backend(ops, stock.device, [check_decoding])
    backend.place(saved.captioner.network)
    return Model(saved, backend, ops, str(weights) if weights else None)
