"""Downloads that run in parallel, resume, retry and are checked. A file gets its name only when whole."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import requests
import tenacity
import urllib3

from repro.data.images import MAX_IMAGE_BYTES
from repro.data.pixels import decode_image
from repro.errors import InputError
from repro.files import file_digest
from repro.processes import thread_pool
from repro.progress import log, progress_bar

PARALLEL = 8
PATIENCE = 150.0  # seconds without a new byte of a file
WRONG_ANSWERS = 4  # a server that sends the wrong thing will hardly change its mind
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 15.0  # seconds; it doubles
TIMEOUTS = 10, 30  # to connect, and between two packets
TRY_AGAIN = (408, 425, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Download:
    url: str
    target: Path
    size: int  # exact if there is a hash, and otherwise a guess
    sha256: str | None = None  # a file without one must be an image
    hash_source: str | None = None  # who published the hash, if not the file's maker


class _Outage(Exception):
    """A fault of the network or the server, which may pass."""

    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _WrongAnswer(Exception):
    """Something other than the file came."""


def _cause(error: BaseException) -> str:
    """The first error of the chain, which names the certificate, the host or the refusal."""
    proxy = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return f"{str(error) or type(error).__name__}{proxy}"


def _retry_after(response: requests.Response) -> float:
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response.raw) or 0.0
    return 0.0


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Downloader:
    def __init__(self, accepted: Collection[str] = ()) -> None:
        self.accepted = {digest.lower() for digest in accepted}
        self._stop, self._local = threading.Event(), threading.local()
        self._last_byte, self._warned = time.monotonic(), set[str]()

    def _transfer(self, download: Download, part: Path, report: Callable[[int], None]) -> None:
        session = vars(self._local).setdefault("session", requests.Session())
        have = _size(part)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        try:
            response = session.get(download.url, headers=headers, stream=True, timeout=TIMEOUTS)
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in (cause := _cause(error)):
                self._stop.set()
                raise InputError(f"{cause}. REQUESTS_CA_BUNDLE names other certificates to trust") from error
            raise _Outage(f"no answer: {cause}") from error
        with response:
            status = response.status_code
            if status == 416:  # nothing lies beyond what we have
                return
            if status in TRY_AGAIN:
                raise _Outage(f"HTTP {status}", _retry_after(response))
            if status not in (200, 206):
                raise InputError(f"HTTP {status}")
            if "html" in response.headers.get("Content-Type", ""):
                raise _WrongAnswer("the server sent a web page in place of the file")
            try:
                with part.open("ab" if status == 206 else "wb") as stream:
                    while not self._stop.is_set() and (
                        piece := response.raw.read1(1 << 20, decode_content=False)
                    ):
                        stream.write(piece)
                        report(stream.tell())
                        if stream.tell() > 1 << 20:  # more than an error page
                            self._last_byte = time.monotonic()
                        if stream.tell() > 2 * download.size + MAX_IMAGE_BYTES:
                            part.unlink()
                            raise InputError("the file is far larger than it should be")
            except urllib3.exceptions.HTTPError as error:
                raise _Outage(f"the connection broke: {_cause(error)}") from error
            # Without a length, an early end looks like the file's end.
            if download.sha256 and "Content-Length" not in response.headers and _size(part) < download.size:
                raise _Outage(f"it ended short, after {_size(part):,} of {download.size:,} bytes")

    def _check(self, download: Download, part: Path, aside: Path) -> None:
        with part.open("rb") as stream:
            is_page = stream.read(200).lstrip().lower().startswith((b"<!doctype", b"<html"))
        if is_page:
            part.unlink()
            raise _WrongAnswer("the server sent a web page in place of the file")
        if download.sha256 is None:
            try:
                decode_image(part.read_bytes(), "it arrived damaged", upright=False)
            except InputError as error:
                part.replace(aside)
                raise _WrongAnswer(
                    f"{error}. It is kept as {aside.name}. If the server has no better one, open that in an "
                    f"image editor, and save it as {download.target.name}"
                ) from error
        elif (digest := file_digest(part)) not in {download.sha256, *self.accepted}:
            part.replace(aside)
            origin = (
                f" That hash is second-hand, from {download.hash_source}." if download.hash_source else ""
            )
            short = f"it is short, with {_size(aside):,} of {download.size:,} bytes, and "
            raise InputError(
                f"{short * (_size(aside) < download.size)}its sha256 is not {download.sha256}.{origin} "
                f"It is kept as {aside.name}. "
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
        try:
            for attempt in self._attempts(part):
                with attempt:
                    if self._stop.is_set():
                        return None
                    self._transfer(download, part, report)
                    if not self._stop.is_set():
                        self._check(download, part, aside)
                        part.replace(target)
                        aside.unlink(missing_ok=True)
                        self._last_byte = time.monotonic()
        except (InputError, _Outage, _WrongAnswer) as error:
            if time.monotonic() - self._last_byte > PATIENCE / 2:
                self._stop.set()  # nothing is arriving, and the other files would each wait as long
            tried = f", for {PATIENCE:.0f} seconds" if isinstance(error, _Outage) else ""
            return f"{download.url}: {error}{tried}"
        return None

    def _pause(self, seconds: float) -> None:
        self._stop.wait(seconds)

    def _attempts(self, part: Path) -> tenacity.Retrying:
        """They go on as long as the file grows."""
        furthest, grew_at, wrong_answers = _size(part), time.monotonic(), 0
        backoff = tenacity.wait_exponential(FIRST_PAUSE, LONGEST_PAUSE)

        def fault(state: tenacity.RetryCallState) -> BaseException | None:
            return state.outcome.exception() if state.outcome else None

        def give_up(state: tenacity.RetryCallState) -> bool:
            nonlocal furthest, grew_at, wrong_answers
            if _size(part) > furthest:
                furthest, grew_at = _size(part), time.monotonic()
            wrong_answers += isinstance(fault(state), _WrongAnswer)
            return wrong_answers == WRONG_ANSWERS or time.monotonic() - grew_at > PATIENCE

        def warn(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 3 and (cause := str(fault(state))) not in self._warned:
                self._warned.add(cause)
                log.warning(f"{part.stem}: {cause}. Trying again for up to {PATIENCE:.0f} seconds")

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((_Outage, _WrongAnswer)),
            stop=give_up,
            wait=lambda state: max(
                backoff(state), min(getattr(fault(state), "retry_after", 0), PATIENCE / 2)
            ),
            sleep=self._pause,
            before_sleep=warn,
            reraise=True,
        )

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
