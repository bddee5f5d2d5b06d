"""Errors that the user can mend. The command prints them without a traceback and exits 2."""

from collections.abc import Sequence

MOST_LISTED = 25


class InputError(Exception):
    """The message names the thing, the cause and the next step."""


def refuse_any(problems: Sequence[str], heading: str, next_step: str) -> None:
    """Report all problems at once, so that mending them takes one round."""
    if not problems:
        return
    lines = [f"  {problem}" for problem in problems[:MOST_LISTED]]
    if len(problems) > MOST_LISTED:
        lines.append(f"  ... and {len(problems) - MOST_LISTED:,} more")
    raise InputError("\n".join([f"{heading}:", *lines, next_step]))
