"""The `repro` command: each subcommand is a module here, with `add_options(parser)` and `main(arguments)`."""

import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module

import repro
from repro.errors import GOES_ON, RESUMING, USER_ERRORS, explain
from repro.progress import console, log_to_console

BAD_INPUT = 2
INTERRUPTED = 130
COMMANDS = {
    "run": "train, score and print Table 1; the same command again resumes",
    "status": "show how far each job is, and whether the run is still at work",
    "compare": "set a run or archive beside the paper, or beside another",
    "archive": "pack a run into a zip that can be published",
    "verify": "check the hashes, and compute the table again",
    "fetch": "download the data and weights that a recipe needs",
    "doctor": "check the machine and the data, and estimate the time",
    "caption": "caption images with a trained model",
    "score": "score captions in COCO's results format",
}


def build_parser(argv: Sequence[str]) -> ArgumentParser:
    """Build the parser. Only the command that `argv` names is imported, so comparing never loads Chainer."""
    parser = ArgumentParser(
        prog="repro", description="Reproduces Table 1 of two multilingual captioning papers."
    )
    parser.add_argument("--version", action="version", version=f"repro {repro.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if name in argv[:1]:
            module = import_module(f"repro.cli.{name}")
            module.add_options(command)
            command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = build_parser(argv).parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    arguments.argv = argv
    log_to_console()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return arguments.main(arguments)
    except KeyboardInterrupt:
        console.print(f"interrupted. {GOES_ON}" if arguments.command in RESUMING else "interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return INTERRUPTED
    except USER_ERRORS as error:
        console.print(f"error: {explain(error, arguments.command)}")
        return BAD_INPUT
    finally:
        signal.signal(signal.SIGTERM, before)
