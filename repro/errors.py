"""Errors that the user can mend. The command prints them without a traceback and exits 2."""

import errno
from collections.abc import Sequence

MOST_LISTED = 25
GOES_ON = "The same command goes on from the last finished piece."


class InputError(Exception):
    """The message names the thing, the cause and the next step."""


USER_ERRORS = InputError, OSError, MemoryError, FloatingPointError


def refuse_any(problems: Sequence[str], heading: str, next_step: str) -> None:
    """Report all problems at once, so that mending them takes one round."""
    if not problems:
        return
    lines = [f"  {problem}" for problem in problems[:MOST_LISTED]]
    if len(problems) > MOST_LISTED:
        lines.append(f"  ... and {len(problems) - MOST_LISTED:,} more")
    raise InputError("\n".join([f"{heading}:", *lines, next_step]))


def explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return (
            f"out of memory ({str(error) or 'no detail'}).\n"
            "Free some, lower --jobs, or choose another --device. "
            f"{GOES_ON} A new run could lower train.batch_size."
        )
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None)  # NumPy's short write has none
        advice = f"Free some disk space. {GOES_ON}" if full else "Check the path and its permissions."
        return f"{error.filename or 'a file'}: {error.strerror or 'cannot be written'}. {advice}"
    return str(error)
