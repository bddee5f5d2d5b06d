"""What the commands share: option types, common options, and exit codes."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from repro.files import json_text, printable
from repro.progress import console

CHECK_FAILED = 1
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


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def names(text: str) -> list[str]:
    if found := [name.strip() for name in text.split(",") if name.strip()]:
        return found
    raise ArgumentTypeError("give one or more names, with commas between them")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, gpu or gpu:N")
    parser.add_argument(
        "--ops",
        choices=["auto", "fused", "stock"],
        default="auto",
        help="stock Chainer, or its faster equivalent; auto (default) takes fused if it passes a self-check",
    )


def add_recipe_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=user_path, default=Path("data"), metavar="DIR", help="the data folder (default: data)")
    add("--rows", type=names, metavar="A,B", help="only these rows of the table")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting: train.epochs=3")


def add_run_options(parser: ArgumentParser) -> None:
    add_recipe_options(parser)
    add_device(parser)
    add = parser.add_argument
    add(
        "--out",
        type=user_path,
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


def add_download_options(parser: ArgumentParser) -> None:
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


def overrides(arguments: Namespace) -> list[str]:
    return arguments.set + ([f"rows={json_text(arguments.rows, indent=None)}"] if arguments.rows else [])


def fail(problems: Sequence[str]) -> int:
    for problem in problems:
        console.print(f"failed: {printable(problem)}")
    return CHECK_FAILED if problems else 0
