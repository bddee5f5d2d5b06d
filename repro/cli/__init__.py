"""The `repro` command: it parses, calls one function, and prints."""

import signal
import sys
from collections.abc import Sequence

from repro.cli import handlers
from repro.cli.arguments import build_parser
from repro.errors import GOES_ON, RESUMING, USER_ERRORS, explain
from repro.progress import console, log_to_console

BAD_INPUT, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    arguments.argv = argv
    log_to_console()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return getattr(handlers, arguments.command)(arguments)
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
