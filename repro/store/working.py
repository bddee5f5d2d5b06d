"""What a process holds while it works in a folder: its lock and its log."""

import fcntl
import logging
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import takewhile
from logging.handlers import BufferingHandler
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import USER_ERRORS, InputError, explain
from repro.progress import PUBLIC, log, published_as
from repro.store.events import Event, failure_kind
from repro.store.folder import LOCK, RunFolder

SECONDS_FOR_LOCK = 0.5  # `is_locked` holds it for a moment


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. A folder that was made for this, and has stayed empty, is removed again."""
    made = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=SECONDS_FOR_LOCK)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is working in {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if made and list(folder.iterdir()) == [folder / LOCK]:
                (folder / LOCK).unlink()
                for path in made:
                    path.rmdir()
        lock.release()


def is_locked(folder: Path) -> bool:
    """The system drops a dead process's lock. Unlike FileLock, this writes nothing."""
    try:
        with (folder / LOCK).open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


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
