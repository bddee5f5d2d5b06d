"""`repro caption`: a trained model on new images."""

from argparse import ArgumentParser, Namespace

from repro.cli.options import add_device, count, user_path
from repro.data.pixels import decode_image, square
from repro.errors import InputError
from repro.files import json_text, printable
from repro.inference import Model, is_features, load_model, read_picture

SIDE = 224  # of each panel of attention, in pixels


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a model.npz, or a decoder of the 2017 code")
    add("images", type=user_path, nargs="+", metavar="IMAGE", help="an image, or its features as .npz")
    add("--lang", metavar="L", help="default: each language that the model was trained to write")
    add("--beam", type=count, metavar="K", help="default: the recipe's")
    add("--vocab", type=user_path, metavar="FILE", help="the vocabulary of a 2017 decoder")
    add("--weights", metavar="FILE", help="the ResNet's weights, where they cannot be found")
    add("--attention", type=user_path, metavar="DIR", help="draw where it looks for each word")
    add("--text", help="with --attention: feed it this caption in place of its own")
    add("--json", action="store_true")
    add_device(parser)


def _draw_attention(model: Model, arguments: Namespace) -> None:
    """Write a figure of each image's attention. They are numbered, since the images' names may repeat."""
    from repro.report.drawing import refuse_foreign  # matplotlib is slow to import
    from repro.report.pictures import draw_attention

    if any(map(is_features, arguments.images)) or not model.attends_to_image(arguments.lang):
        raise InputError("--attention needs images, not features, and a model that attends to them.")
    language = model.languages(arguments.lang)[0]
    paths = [
        arguments.attention / f"{number}-{image.stem}.{language}.png"
        for number, image in enumerate(arguments.images, 1)
    ]
    refuse_foreign(paths)
    for image, path in zip(arguments.images, paths, strict=True):
        attention = model.attention(image, arguments.text, language=language, beam=arguments.beam)
        assert attention.regions is not None
        photograph = decode_image(read_picture(image), image, upright=True)
        picture = square(photograph, SIDE, model.recipe.vision.resize)
        draw_attention(picture, attention.words, attention.regions, path)


def main(arguments: Namespace) -> int:
    if arguments.text is not None and not arguments.attention:
        raise InputError("--text is the caption whose attention is drawn. Add --attention DIR.")
    model = load_model(
        arguments.model,
        device=arguments.device,
        ops=arguments.ops,
        weights=arguments.weights,
        vocabulary=arguments.vocab,
    )
    captions = model.caption(arguments.images, language=arguments.lang, beam=arguments.beam)
    if arguments.attention:
        _draw_attention(model, arguments)
    if arguments.json:
        print(json_text([caption._asdict() for caption in captions]), end="")
        return 0
    for caption in captions:
        print(*map(printable, (caption.file, caption.language or "", caption.caption)), sep="\t")
    return 0
