"""`repro caption`: a trained model on new images."""

import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from repro.backend import Backend
from repro.cli.options import (
    add_device,
    count,
    user_path,
)
from repro.data.folder import Entry
from repro.data.images import MAX_IMAGE_BYTES
from repro.data.languages import canonical_language, main_language
from repro.data.pixels import decode_image, square
from repro.errors import InputError, advising, refuse_any
from repro.experiment.figures import SIDE
from repro.experiment.self_check import (
    IMAGES,
    Check,
    Gap,
    choose_backend,
    compare_beam_steps,
    compare_features,
)
from repro.files import json_text, printable
from repro.framework import Device, choose_device
from repro.papers.artificial_tokens.authors_files import load_authors_model, read_words
from repro.papers.model_file import SavedModel, load_model
from repro.settings import is_hub_name
from repro.vision.extraction import IMAGES_PER_BATCH, STORED, Extractor, check_images, decode_input
from repro.vision.weights import SEEDED, load_weights, locate_weights, recall_weights, remember_weights


class ImageCaption(NamedTuple):
    file: str
    language: str | None
    caption: str
    log_likelihood: float


def _open_model(path: Path, vocabulary: Path | None, backend: Backend) -> SavedModel:
    if not path.is_file():
        raise InputError(f"there is no file {path}. A run keeps its models as rows/ROW/seed-N/model.npz.")
    if vocabulary and not zipfile.is_zipfile(path):
        return load_authors_model(path, vocabulary, backend)
    model = load_model(path, backend)
    if vocabulary and read_words(vocabulary) != model.captioner.vocabularies["words"].words:
        raise InputError(
            f"{vocabulary} is not the vocabulary of {path}, which holds its own. Leave out --vocab."
        )
    return model


def _weights_of(model: SavedModel, chosen: str | None) -> Path | None:
    named, digest = model.recipe.vision.weights, model.weights_digest
    if chosen is None and digest == SEEDED:
        return None
    if chosen is None and digest != STORED:
        chosen = str(recall_weights(digest) or "") or (named if is_hub_name(named) else None)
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
    return path


def _languages(model: SavedModel, chosen: str | None) -> list[str]:
    known = model.captioner.languages
    if chosen is None:
        return model.captioner.main_languages
    if canonical_language(chosen) in known or known == [""]:  # a monolingual 2017 decoder names no language
        return [canonical_language(chosen)]
    if main_language(chosen) in known:
        return [main_language(chosen)]
    raise InputError(f"this model does not write {chosen}. Its languages are {', '.join(known)}.")


def caption_images(
    model_path: Path,
    images: Sequence[Path],
    language: str | None,
    beam: int | None,
    vocabulary: Path | None,
    weights: str | None,
    device: Device,
    ops: str,
    attention: Path | None,
) -> list[ImageCaption]:
    model = _open_model(model_path, vocabulary, Backend(device))
    languages, decode = _languages(model, language), model.recipe.decode
    decode = decode.model_copy(update={"beam": beam or decode.beam})
    refuse_any(
        [str(path) for path in images if not path.is_file()], "there are no such files", "Check the paths."
    )
    stored = {path.suffix.lower() == ".npz" for path in images}
    if len(stored) > 1:
        raise InputError("some inputs are images and some are .npz features. Give one kind at a time.")
    # A new photograph is always turned upright, whatever the training images had done to them.
    vision = model.recipe.vision.model_copy(update={"exif": "apply", "features": STORED * (True in stored)})
    if attention and (vision.features or not all(map(model.captioner.attends_to_image, languages))):
        raise InputError(
            "--attention needs images, not features, and a model that attends to them: "
            "one of cycle-attn's, other than trans."
        )
    resnet = None if vision.features else _weights_of(model, weights)
    if (
        model.needs_caffe_style
        and not vision.features
        and not load_weights(vision.architecture, resnet).caffe
    ):
        raise InputError(
            f"the authors' decoders know only the Caffe-style ResNet, and {weights} is not one. Give theirs."
        )

    def read(name: str) -> bytes:
        return Entry(Path(name)).read(MAX_IMAGE_BYTES)

    def check_decoding(stock: Backend, fused: Backend) -> list[Gap]:
        pair = model.captioner, _open_model(model_path, vocabulary, fused).captioner
        return compare_beam_steps("the model", model.recipe, pair, stock, fused)

    names, results = [str(path) for path in images], []
    check_images(vision, names, read)
    checks: list[Check] = [check_decoding]
    if not vision.features:
        checks.append(partial(compare_features, vision, resnet, [read(name) for name in names[:IMAGES]]))
    backend = choose_backend(ops, device, checks)
    extractor = Extractor(vision, resnet, backend)
    backend.place(model.captioner.network)
    for start in range(0, len(names), IMAGES_PER_BATCH):
        batch = names[start : start + IMAGES_PER_BATCH]
        features = extractor([decode_input(read(name), name, vision) for name in batch])
        features = backend.to_float32(device.xp.asarray(features))
        written = {each: model.captioner.caption(features, each, decode) for each in languages}
        for each, captions in written.items() if attention else ():
            sentences = [caption.words for caption in captions]
            from repro.report.pictures import draw_attention  # matplotlib is slow to import

            maps = model.captioner.attention_maps(features, each, sentences, decode)
            for number, (name, words, weights) in enumerate(
                zip(batch, sentences, maps, strict=True), start + 1
            ):
                picture = square(decode_image(read(name), name, upright=True), SIDE, vision.resize)
                path = Path(attention or "") / f"{number}-{Path(name).stem}.{each}.png"  # names may repeat
                draw_attention(picture, words, weights, path)
        results += [
            ImageCaption(name, each or None, captions[i].text, captions[i].log_likelihood)
            for i, name in enumerate(batch)
            for each, captions in written.items()
        ]
    return results


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", type=user_path, metavar="MODEL", help="a model.npz, or a decoder of the 2017 code"
    )
    parser.add_argument(
        "images", type=user_path, nargs="+", metavar="IMAGE", help="an image, or its features as .npz"
    )
    parser.add_argument(
        "--lang", metavar="L", help="default: each language that the model was trained to write"
    )
    parser.add_argument("--beam", type=count, metavar="K", help="default: the recipe's")
    parser.add_argument("--vocab", type=user_path, metavar="FILE", help="the vocabulary of a 2017 decoder")
    parser.add_argument("--weights", metavar="FILE", help="the ResNet's weights, where they cannot be found")
    parser.add_argument(
        "--attention", type=user_path, metavar="DIR", help="draw where it looks for each word"
    )
    parser.add_argument("--json", action="store_true")
    add_device(parser)


def main(arguments: Namespace) -> int:
    chosen = arguments.lang, arguments.beam, arguments.vocab, arguments.weights
    device = choose_device(arguments.device)
    results = caption_images(
        arguments.model, arguments.images, *chosen, device, arguments.ops, arguments.attention
    )
    lines = ("\t".join(map(printable, (r.file, r.language or "", r.caption))) for r in results)
    print(json_text([r._asdict() for r in results]).rstrip() if arguments.json else "\n".join(lines))
    return 0
