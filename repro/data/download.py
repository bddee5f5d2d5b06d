"""Downloads that run in parallel, resume, retry and are checked. A file gets its name only when whole."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import requests
import urllib3

from repro.data.images import MAX_IMAGE_BYTES
from repro.data.pixels import decode_image
from repro.errors import InputError
from repro.files import file_digest
from repro.processes import thread_pool
from repro.progress import progress_bar

PARALLEL, ATTEMPTS = 8, 5
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60.0  # seconds; it doubles
TIMEOUTS = 4, 60  # to connect, and between two packets
TRY_AGAIN = (408, 425, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Download:
    url: str
    target: Path
    size: int  # exact if there is a hash, and otherwise a guess
    sha256: str | None = None  # a file without one must be an image
    hash_source: str | None = None  # who published the hash, if not the file's maker


class _Retry(Exception):
    def __init__(self, cause: str, pause: float = 0.0, unreachable: bool = False) -> None:
        super().__init__(cause)
        self.pause, self.unreachable = pause, unreachable


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Downloader:
    def __init__(self, accepted: Collection[str] = ()) -> None:
        self.accepted = {digest.lower() for digest in accepted}
        self._stop, self._local = threading.Event(), threading.local()

    def _transfer(self, download: Download, part: Path, report: Callable[[int], None]) -> None:
        session = vars(self._local).setdefault("session", requests.Session())
        have = _size(part)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        try:
            response = session.get(download.url, headers=headers, stream=True, timeout=TIMEOUTS)
        except requests.RequestException as error:
            raise _Retry(f"no answer ({type(error).__name__})", unreachable=True) from error
        with response:
            status, wait = response.status_code, response.headers.get("Retry-After", "")
            if status == 416:  # nothing lies beyond what we have
                return
            if status in TRY_AGAIN:
                raise _Retry(f"HTTP {status}", float(wait) if wait.isdecimal() else 0)
            if status not in (200, 206):
                raise InputError(f"HTTP {status}")
            if "html" in response.headers.get("Content-Type", ""):
                raise _Retry("the server sent a web page in place of the file")
            try:
                with part.open("ab" if status == 206 else "wb") as stream:
                    while not self._stop.is_set() and (
                        piece := response.raw.read1(1 << 20, decode_content=False)
                    ):
                        stream.write(piece)
                        report(stream.tell())
                        if stream.tell() > 2 * download.size + MAX_IMAGE_BYTES:
                            part.unlink()
                            raise InputError("the file is far larger than it should be")
            except urllib3.exceptions.HTTPError as error:
                raise _Retry("the connection broke") from error

    def _check(self, download: Download, part: Path, aside: Path) -> None:
        with part.open("rb") as stream:
            is_page = stream.read(200).lstrip().lower().startswith((b"<!doctype", b"<html"))
        if is_page:
            part.unlink()
            raise _Retry("the server sent a web page in place of the file")
        if download.sha256 is None:
            try:
                decode_image(part.read_bytes(), "it arrived damaged", upright=False)
            except InputError as error:
                part.unlink()
                raise _Retry(str(error)) from error
        elif (digest := file_digest(part)) not in {download.sha256, *self.accepted}:
            part.replace(aside)
            origin = (
                f" That hash is second-hand, from {download.hash_source}." if download.hash_source else ""
            )
            raise InputError(
                f"its sha256 is not {download.sha256}.{origin} It is kept as {aside.name}. "
                f"Run again to download it anew, or take it as it is with --accept-checksum {digest}"
            )

    def _get(self, download: Download, report: Callable[[int], None]) -> str | None:
        """Return what went wrong, if anything."""
        target = download.target
        part, aside = (target.with_name(f"{target.name}.{suffix}") for suffix in ("part", "unverified"))
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.accepted and aside.exists() and file_digest(aside) in self.accepted:
            aside.replace(target)
            return None
        failures, furthest = 0, _size(part)
        while not self._stop.is_set():
            try:
                self._transfer(download, part, report)
                if not self._stop.is_set():
                    self._check(download, part, aside)
                    part.replace(target)
                    return None
            except InputError as error:
                return f"{download.url}: {error}"
            except _Retry as retry:
                failures, furthest = 1 if _size(part) > furthest else failures + 1, max(furthest, _size(part))
                if failures == ATTEMPTS:
                    if retry.unreachable:  # the other files would each wait as long
                        self._stop.set()
                    return f"{download.url}: {retry}, {ATTEMPTS} times"
                self._stop.wait(min(LONGEST_PAUSE, max(retry.pause, FIRST_PAUSE * 2 ** (failures - 1))))
        return None

    def get_all(self, downloads: Sequence[Download]) -> list[str]:
        """Return what went wrong."""
        total = sum(-(-download.size // 1000) for download in downloads)
        with progress_bar("downloading", total, "kB") as advance, thread_pool(PARALLEL) as pool:

            def get(download: Download) -> str | None:
                counted = 0

                def report(size: int) -> None:
                    nonlocal counted
                    advance(size // 1000 - counted)
                    counted = size // 1000

                return self._get(download, report)

            try:
                return [problem for problem in pool.map(get, downloads) if problem]
            except BaseException:
                self._stop.set()
                raise
