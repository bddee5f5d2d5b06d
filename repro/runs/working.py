"""What a process holds while it works in a folder: its lock and its log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import InputError
from repro.progress import log
from repro.runs.folder import RunFolder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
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


class _AppendingHandler(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as stream:
            stream.write(self.format(record) + "\n")


@contextmanager
def logging_to(run: RunFolder) -> Iterator[None]:
    handler = _AppendingHandler(run.path / "log.txt")
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
