"""Errors that the user can mend. The command prints them without a traceback and exits 2."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MOST_LISTED = 25
RESUMING = ("run", "fetch")
GOES_ON = "The same command goes on from the last finished piece."


class InputError(Exception):
    """The message names the thing, the cause and the next step."""


USER_ERRORS = InputError, OSError, MemoryError, FloatingPointError


def refuse_any(problems: Sequence[str], heading: str, next_step: str) -> None:
    """Report all problems at once, so that mending them takes one round."""
    lines = [f"  {problem}" for problem in problems[:MOST_LISTED]]
    if len(problems) > MOST_LISTED:
        lines.append(f"  ... and {len(problems) - MOST_LISTED:,} more")
    if problems:
        raise InputError("\n".join([f"{heading}:", *lines, next_step]))


@contextmanager
def advising(next_step: str, kind: type[InputError] = InputError) -> Iterator[None]:
    """Add a command's own advice to an error. Code that several commands share names no option."""
    try:
        yield
    except kind as error:
        raise type(error)(f"{error} {next_step}") from error


def reason(error: OSError) -> str:
    """Return an error's words, without its number and file. A library's own has only its arguments."""
    return error.strerror or " ".join(map(str, error.args)) or type(error).__name__


def first_cause(error: BaseException) -> BaseException:
    """Return the error at the root of a chain, since libraries wrap it in general advice."""
    return first_cause(error.__cause__) if error.__cause__ else error


def _explain_os_error(error: OSError, goes_on: str) -> str:
    cause = f"{reason(error).rstrip('.')}."
    if error.filename:
        cause = f"{error.filename}: {cause}"
    is_short_write = " requested and " in cause  # NumPy's, which has no number
    if is_short_write or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause} Free some disk space.{goes_on}"
    if error.errno and error.filename:
        return f"{cause} Check the path and its permissions."
    return cause


def explain(error: Exception, command: str = "run") -> str:
    """Return the message for one of USER_ERRORS, with advice that fits the command."""
    goes_on = f" {GOES_ON}" if command in RESUMING else ""
    if isinstance(error, MemoryError):
        message = f"out of memory ({str(error) or 'no detail'}).\nFree some.{goes_on}"
        if command == "run":
            message += " Fewer --jobs need less, as does a new run with a lower train.batch_size."
        return message
    if isinstance(error, OSError):
        return _explain_os_error(error, goes_on)
    return str(error)
