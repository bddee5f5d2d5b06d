"""The `repro` command: each subcommand is a module here, with `add_options(parser)` and `main(arguments)`."""

import _thread
import signal
import sys
import threading
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import repro
from repro.errors import GOES_ON, RESUMING, USER_ERRORS, explain
from repro.progress import console, log_to_console

BAD_INPUT = 2
INTERRUPTED = 130
SECONDS_BETWEEN_INTERRUPTS = 0.5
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


@contextmanager
def _interruptible() -> Iterator[None]:
    """Turn SIGINT and SIGTERM into a KeyboardInterrupt, and raise it again for as long as it is swallowed.

    Python ignores an exception inside a finaliser or a ctypes callback, and numba's compiler runs many.
    """
    received = False
    ended = threading.Event()

    def interrupt(number: int, frame: object) -> None:
        nonlocal received
        received = True
        is_repeat = number == signal.SIGUSR1
        if not (is_repeat and (ended.is_set() or isinstance(sys.exception(), KeyboardInterrupt))):
            raise KeyboardInterrupt

    def repeat() -> None:
        while not ended.wait(SECONDS_BETWEEN_INTERRUPTS):
            if received:
                _thread.interrupt_main(signal.SIGUSR1)

    numbers = [signal.SIGTERM, signal.SIGUSR1]
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # a shell's background jobs ignore it
        numbers.append(signal.SIGINT)
    before = {number: signal.signal(number, interrupt) for number in numbers}
    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:  # a library may also have turned it into another error
            raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    command = next(iter(argv), "")
    log_to_console()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    try:
        with _interruptible():
            arguments = build_parser(argv).parse_args(argv)
            arguments.argv = argv
            return arguments.main(arguments)
    except SystemExit as stop:  # argparse has printed the help, or what is wrong
        return int(stop.code or 0)
    except KeyboardInterrupt:
        console.print(f"interrupted. {GOES_ON}" if command in RESUMING else "interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return INTERRUPTED
    except USER_ERRORS as error:
        console.print(f"error: {explain(error, command)}")
        return BAD_INPUT
