"""The commands and their options."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

import repro

RECIPES = (
    "a TOML file, or artificial-tokens, artificial-tokens-released-code, cycle-attn, "
    "artificial-tokens-demo, cycle-attn-demo, all or demo"
)


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 100")
    return int(text)


def seeds(text: str) -> list[int]:
    if "-" not in text:
        return list(range(count(text)))
    match = re.fullmatch(r"([0-9]{1,6})-([0-9]{1,6})", text)
    if not match or not 0 <= int(match[2]) - int(match[1]) < 100:
        raise ArgumentTypeError(f"{text!r} is no range of at most 100 seeds, such as 1-2")
    return list(range(int(match[1]), int(match[2]) + 1))


def path(text: str) -> Path:
    return Path(text).expanduser()


def names(text: str) -> list[str]:
    if found := [name.strip() for name in text.split(",") if name.strip()]:
        return found
    raise ArgumentTypeError("give one or more names, with commas between them")


def _add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, gpu or gpu:N")
    parser.add_argument(
        "--ops",
        choices=["auto", "fused", "stock"],
        default="auto",
        help="stock Chainer, or its faster equivalent; auto (default) takes fused if it passes a self-check",
    )


def _add_recipe_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=path, default=Path("data"), metavar="DIR", help="the data folder (default: data)")
    add("--rows", type=names, metavar="A,B", help="only these rows of the table")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting: train.epochs=3")


def _add_run_options(parser: ArgumentParser) -> None:
    _add_recipe_options(parser)
    _add_device(parser)
    add = parser.add_argument
    add(
        "--out",
        type=path,
        default=Path("runs"),
        metavar="DIR",
        help="gets a folder for each recipe (default: runs)",
    )
    add(
        "--seeds",
        type=seeds,
        metavar="N|A-B",
        help="seeds 0 to N - 1, or A to B (default: those that the run has, or 1)",
    )


def _add_download_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--yes", action="store_true", help="download what is missing, without asking")
    add("--flickr-mirror", action="store_true", help="accept Flickr30K's terms, and take it from a mirror")
    add(
        "--accept-checksum",
        action="append",
        default=[],
        metavar="SHA256",
        help="also accept a file with this hash",
    )


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="repro", description="Reproduces Table 1 of two multilingual captioning papers."
    )
    parser.add_argument("--version", action="version", version=f"repro {repro.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    run = command("run", "train, score and print Table 1; the same command again resumes")
    run.add_argument("recipes", nargs="*", default=["demo"], metavar="RECIPE", help=f"{RECIPES} (default)")
    _add_run_options(run)
    _add_download_options(run)
    run.add_argument(
        "--trial", action="store_true", help="try every stage on a few images, and estimate the whole run"
    )
    where = run.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=count, default=1, metavar="N", help="train N models side by side")
    where.add_argument(
        "--slurm", nargs="*", action="extend", metavar="KEY=VALUE", help="submit to Slurm: time=600 gpus=1"
    )

    status = command("status", "show how far each job is, and whether the run is still at work")
    status.add_argument("run", type=path, metavar="RUN")

    compare = command("compare", "set a run or archive beside the paper, or beside another")
    compare.add_argument("run", type=path, metavar="RUN")
    compare.add_argument("other", type=path, nargs="?", metavar="OTHER_RUN")
    compare.add_argument("--format", choices=["text", "markdown", "csv", "latex", "json"], default="text")
    compare.add_argument(
        "--check", action="store_true", help="exit 1 unless comparable, complete and consistent"
    )
    compare.add_argument(
        "--details", action="store_true", help="add each cell, the diagnostics and every reason"
    )
    compare.add_argument(
        "--figures", type=path, metavar="DIR", help="write the figures there, as PDF and SVG"
    )

    archive = command("archive", "pack a run into a zip that can be published")
    archive.add_argument("run", type=path, metavar="RUN")
    archive.add_argument("-o", "--output", type=path, required=True, metavar="FILE.zip")
    archive.add_argument("--with-models", action="store_true", help="include each model.npz")

    verify = command("verify", "check the hashes, and compute the table again")
    verify.add_argument("run", type=path, metavar="RUN_OR_ARCHIVE")
    verify.add_argument("--data", type=path, metavar="DIR", help="also score the captions afresh")
    verify.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="say where a caption file lies"
    )

    fetch = command("fetch", "download the data and weights that a recipe needs")
    fetch.add_argument("recipes", nargs="+", metavar="RECIPE", help=RECIPES)
    _add_recipe_options(fetch)
    _add_download_options(fetch)

    doctor = command("doctor", "check the machine and the data, and estimate the time")
    doctor.add_argument("recipes", nargs="*", metavar="RECIPE", help=RECIPES)
    _add_run_options(doctor)

    caption = command("caption", "caption images with a trained model")
    caption.add_argument(
        "model", type=path, metavar="MODEL", help="a model.npz, or a decoder of the 2017 code"
    )
    caption.add_argument(
        "images", type=path, nargs="+", metavar="IMAGE", help="an image, or its features as .npz"
    )
    caption.add_argument(
        "--lang", metavar="L", help="default: each language that the model was trained to write"
    )
    caption.add_argument("--beam", type=count, metavar="K", help="default: the recipe's")
    caption.add_argument("--vocab", type=path, metavar="FILE", help="the vocabulary of a 2017 decoder")
    caption.add_argument("--weights", metavar="FILE", help="the ResNet's weights, where they cannot be found")
    caption.add_argument("--attention", type=path, metavar="DIR", help="draw where it looks for each word")
    caption.add_argument("--json", action="store_true")
    _add_device(caption)

    score = command("score", "score captions in COCO's results format")
    score.add_argument("references", type=path, metavar="REFERENCES.json")
    score.add_argument("results", type=path, metavar="RESULTS.json")
    score.add_argument("--lang", default="en", metavar="L", help="default: en")
    score.add_argument(
        "--protocol", choices=["original", "coco"], default="coco", help="original is the 2017 code's"
    )
    score.add_argument(
        "--metrics", type=names, metavar="A,B", help="default: BLEU and CIDEr, and under coco METEOR"
    )
    score.add_argument("--subset", action="store_true", help="score only the images that have a result")
    score.add_argument("--json", action="store_true")
    return parser
