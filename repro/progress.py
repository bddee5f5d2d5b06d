"""Messages and progress bars, on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import filesize
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

log = logging.getLogger("repro")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
SECONDS_BETWEEN_LINES = 60
BRIEF_SECONDS = 10
# A line reaches the log of an archive only if it is logged with `extra=PUBLIC` or `extra=published_as(...)`.
PUBLIC = {"public": True}


def published_as(text: str) -> dict[str, str]:
    """Give the words for an archive's log, where the line itself may hold a path, a host or a user's name."""
    return {"public": text}


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        console.print(prefix + record.getMessage())


def log_to_console() -> None:
    """Print what is logged, except for debug lines, which only a run's log file gets."""
    log.setLevel(logging.DEBUG)
    log.propagate = False
    log.handlers = [ConsoleHandler(logging.INFO)]


def is_worth_a_line(seconds: float) -> bool:
    """Whether to print that a step of this length has ended. Without a terminal, brief ones pass unsaid."""
    return console.is_terminal or seconds >= BRIEF_SECONDS


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def size_text(size: float) -> str:
    return filesize.decimal(round(size))


@contextmanager
def progress_bar(
    title: str, total: int, unit: str, done: int = 0, steady: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. Without a terminal, a line each minute stands in for the bar.

    It shows the time left if the steps are `steady`, and otherwise the time spent.
    """
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn(unit),
    )
    timing = (TimeRemainingColumn(), TextColumn("left")) if steady else (TimeElapsedColumn(),)
    hidden = not console.is_terminal
    with Progress(
        *columns, *timing, console=console, transient=True, disable=hidden, speed_estimate_period=600
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)
        last_line = time.monotonic()

        def advance(count: int) -> None:
            nonlocal last_line
            bar.advance(task, count)
            if hidden and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                state = bar.tasks[0]
                left = f", {clock(state.time_remaining)} left" if steady and state.time_remaining else ""
                console.print(f"{title}: {state.completed:,.0f} of {total:,} {unit}{left}")

        yield advance
