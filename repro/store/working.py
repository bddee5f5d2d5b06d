"""What a process holds while it works in a folder: its lock and its log."""

import fcntl
import logging
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from logging.handlers import BufferingHandler
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import USER_ERRORS, InputError, explain
from repro.progress import log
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


@contextmanager
def buffered_log() -> Iterator[list[logging.LogRecord]]:
    """Keep what is logged before the run has a log file."""
    handler = BufferingHandler(capacity=sys.maxsize)
    with _listening(handler):
        yield handler.buffer


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, USER_ERRORS):
        return explain(error)
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def logging_to(
    run: RunFolder, earlier: Sequence[logging.LogRecord] = (), who: str = "the run"
) -> Iterator[None]:
    """Append the earlier lines to the run's log, then all that is logged, and the cause of a failure."""
    logging.raiseExceptions = False  # on a full disk, the error to show is that of the work
    handler = logging.FileHandler(run.log, encoding="utf-8", errors="replace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for line in earlier:
        handler.emit(line)
    try:
        with _listening(handler):
            yield
    except BaseException as error:  # the caller tells the terminal
        handler.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": f"{who} stopped: {_cause(error)}"}))
        raise
    finally:
        with suppress(OSError):
            handler.close()
