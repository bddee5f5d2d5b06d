"""What a process holds while it works in a folder: its lock and its log."""

import fcntl
import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import USER_ERRORS, InputError, explain
from repro.progress import log
from repro.store.folder import RunFolder

LOCK = ".lock"
SECONDS_FOR_LOCK = 0.5  # `is_locked` holds it for a moment


@contextmanager
def locked(folder: Path) -> Iterator[None]:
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


class _Transcript(logging.Handler):
    """Appends to a file, or without one keeps the lines."""

    def __init__(self, path: Path | None = None) -> None:
        super().__init__()
        self.path = path
        self.lines: list[str] = []
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def write(self, line: str) -> None:
        if self.path is None:
            self.lines.append(line)
            return
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as stream:
            stream.write(line + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.write(self.format(record))


@contextmanager
def _listening(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def keeping_lines() -> Iterator[list[str]]:
    """For what is logged before the run has a folder."""
    with _listening(handler := _Transcript()):
        yield handler.lines


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, USER_ERRORS):
        return explain(error)
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def logging_to(run: RunFolder, earlier: Sequence[str] = (), who: str = "the run") -> Iterator[None]:
    handler = _Transcript(run.log)
    for line in earlier:
        handler.write(line)
    try:
        with _listening(handler):
            yield
    except BaseException as error:  # the caller tells the terminal
        handler.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": f"{who} stopped: {_cause(error)}"}))
        raise
