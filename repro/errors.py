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


def listed(problems: Sequence[str], heading: str, next_step: str) -> str:
    lines = [f"  {problem}" for problem in problems[:MOST_LISTED]]
    if len(problems) > MOST_LISTED:
        lines.append(f"  ... and {len(problems) - MOST_LISTED:,} more")
    return "\n".join([f"{heading}:", *lines, next_step])


def refuse_any(problems: Sequence[str], heading: str, next_step: str) -> None:
    """Report all problems at once, so that mending them takes one round."""
    if problems:
        raise InputError(listed(problems, heading, next_step))


@contextmanager
def advising(next_step: str, kind: type[InputError] = InputError) -> Iterator[None]:
    """Code that several commands share names no option. Each command adds those that it takes."""
    try:
        yield
    except kind as error:
        raise type(error)(f"{error} {next_step}") from error


def reason(error: OSError) -> str:
    """Without the number and the file's name. A library's own error has only its arguments."""
    return error.strerror or " ".join(map(str, error.args)) or type(error).__name__


def first_cause(error: BaseException) -> BaseException:
    """Libraries wrap what happened in general advice."""
    return first_cause(error.__cause__) if error.__cause__ else error


def explain(error: Exception, command: str = "run") -> str:
    goes_on = f" {GOES_ON}" if command in RESUMING else ""
    if isinstance(error, MemoryError):
        less = " Fewer --jobs need less, as does a new run with a lower train.batch_size." * (
            command == "run"
        )
        return f"out of memory ({str(error) or 'no detail'}).\nFree some.{goes_on}{less}"
    if isinstance(error, OSError):
        cause = f"{error.filename}: " * bool(error.filename) + f"{reason(error).rstrip('.')}."
        # The last is NumPy's short write, which has no number.
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or " requested and " in cause:
            return f"{cause} Free some disk space.{goes_on}"
        return cause + " Check the path and its permissions." * bool(error.errno and error.filename)
    return str(error)
