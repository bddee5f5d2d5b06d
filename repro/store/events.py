"""A run's log. events.jsonl has the lines that are known to be public, for an archive's log."""

import logging
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from logging.handlers import BufferingHandler
from pathlib import Path

from pydantic import ValidationError

from repro.errors import USER_ERRORS, explain
from repro.progress import PUBLIC, log, published_as
from repro.records import Record
from repro.store.folder import RunFolder

# Each kind of failure, with what marks it in the message. The first that fits counts.
FAILURE_KINDS = {
    "it was interrupted": r"^interrupted$",
    "a job that it needs had not finished": r"it needs [^/]+, which (failed|has not finished)",
    "the training diverged": r"(the loss is|the parameters are) not finite",
    "the memory ran out": r"[Oo]ut [Oo]f [Mm]emory|oom[-_]kill",
    "the disk was full": r"Free some disk space",
    "its process was killed": r"killed by SIG|CANCELLED|timed-out",
    "its checkpoint could not be used": r"checkpoint\.npz",
    "its GPU could not be used": r"gpu:\d+ cannot be used|finds no GPU",
    "the fused operations failed their self-check": r"failed their self-check",
    "Java failed": r"Check that Java runs",
    "the code raised an exception": r"^Traceback|\w(Error|Exception)\b",
    "its process ended without a message": r"^its log is (?!.*, which says: )",
    "the cause is not recorded": r"which an archive leaves out",  # as the archives of 0.2.0 have it
}
OTHER_FAILURE = "a file or a setting could not be used"


def failure_kind(cause: str) -> str:
    """Name the kind of a failure in fixed words. Its own message may hold paths."""
    fitting = (kind for kind, marks in FAILURE_KINDS.items() if cause == kind or re.search(marks, cause))
    return next(fitting, OTHER_FAILURE)


class Event(Record):
    attempt: str  # the `started` of its command's attempt in run.json
    time: str
    text: str
    ends_command: bool


def read_events(path: Path) -> list[Event]:
    """A kill or a full disk can cut a line short, and that line is passed over."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    events = []
    for line in lines:
        with suppress(ValidationError):
            events.append(Event.model_validate_json(line))
    if len(events) < len(lines):
        log.warning(f"{path} has {len(lines) - len(events)} damaged line(s), which the log leaves out")
    return events


@contextmanager
def _listening(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def buffered_log() -> Iterator[list[logging.LogRecord]]:
    """Keep what is logged before the run has a log file. The list is filled when the block ends."""
    handler = BufferingHandler(capacity=sys.maxsize)
    lines: list[logging.LogRecord] = []
    with _listening(handler):
        yield lines
        lines += handler.buffer  # which closing empties


def describe_error(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, USER_ERRORS):
        return explain(error)
    return "".join(traceback.format_exception(error)).rstrip()


class _EventHandler(logging.FileHandler):
    """Appends what is public of each line to events.jsonl. Other warnings leave only a note."""

    def __init__(self, run: RunFolder) -> None:
        self.attempt = run.record().started
        super().__init__(run.events, encoding="utf-8", errors="replace")
        self.addFilter(lambda line: hasattr(line, "public") or line.levelno == logging.WARNING)

    def format(self, record: logging.LogRecord) -> str:
        public = getattr(record, "public", "one whose words are only in the run's own log")
        text = record.getMessage() if public is True else public
        return Event(
            attempt=self.attempt,
            time=datetime.fromtimestamp(record.created, UTC).isoformat(timespec="seconds"),
            text=f"warning: {text}" if record.levelno == logging.WARNING else text,
            ends_command=hasattr(record, "ends_command"),
        ).model_dump_json()


@contextmanager
def logging_to(run: RunFolder, earlier: Sequence[logging.LogRecord] = (), job: str = "") -> Iterator[None]:
    """Append the earlier lines to the run's log and events, then all that is logged, and how the work ended.

    A worker names its `job`. Without one, the work is the command's.
    """
    logging.raiseExceptions = False  # on a full disk, the error to show is that of the work
    text = logging.FileHandler(run.log, encoding="utf-8", errors="replace")
    text.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with _listening(text), _listening(events := _EventHandler(run)):
        for line in earlier:
            text.handle(line)
            events.handle(line)
        ending = {} if job else {"ends_command": True}
        try:
            yield
        except BaseException as error:  # the caller tells the terminal
            cause = describe_error(error)
            stopped = f"{job or 'the run'} stopped"
            fields = {"levelname": "ERROR", "msg": f"{stopped}: {cause}", **ending}
            line = logging.makeLogRecord(fields | published_as(f"{stopped}: {failure_kind(cause)}"))
            text.handle(line)
            events.handle(line)
            raise
        if not job:
            log.debug("ended", extra=PUBLIC | ending)
