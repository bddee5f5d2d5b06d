"""Where the papers' data comes from, and downloads of it that run in parallel, resume and are checked."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import requests
import urllib3
from pydantic import Field, Strict

from repro.data.images import MAX_IMAGE_BYTES
from repro.data.pixels import decode_image
from repro.errors import InputError
from repro.files import configs_folder, file_digest
from repro.processes import thread_pool
from repro.progress import log, progress_bar, published_as
from repro.recipe import read_toml
from repro.records import Record, validated

PARALLEL = 8
TIMEOUTS = 10, 30  # seconds to connect, and between two packets
CHUNK = 1 << 20  # bytes
# The pauses add up to 150 seconds. `other` counts wrong answers, on which a server will hardly improve.
RETRY = urllib3.Retry(
    total=14,
    other=3,
    backoff_factor=0.5,
    backoff_max=15,
    status_forcelist=(408, 425, 429, 500, 502, 503, 504),
)
LONGEST_RETRY_AFTER = 75  # seconds
WEB_PAGE = "the server sent a web page in place of the file"


@dataclass(frozen=True)
class Download:
    url: str
    target: Path  # it gets this name only when it is whole and checked
    size: int  # exact if there is a hash, and otherwise a guess
    sha256: str | None = None  # a file without one must be an image
    hash_source: str | None = None  # who published the hash, if not the file's maker

    @property
    def part(self) -> Path:
        """The unfinished file. NAME.part may be a browser's."""
        return self.target.with_name(f"{self.target.name}.repro.part")

    @property
    def unverified(self) -> Path:
        return self.target.with_name(f"{self.target.name}.unverified")

    def bytes_so_far(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0


class Zip(Record):
    url: str
    bytes: int
    sha256: str
    hash_source: str | None = None

    def download(self, root: Path) -> Download:
        """Describe its download into the data folder. It stays packed, since the readers look inside zips."""
        target = root / self.url.rpartition("/")[2]
        return Download(self.url, target, self.bytes, self.sha256, self.hash_source)


class ImageSet(Zip):
    terms: str | None = None  # that the user must accept
    each: str = ""  # the address of the folder, if images can be had singly; the rest is about those
    prefix: str = ""
    needed: int = 0
    mean_bytes: int = 0


class Repository(Record):
    url: str
    files: dict[str, Annotated[tuple[int, str], Strict(False)]]  # each one's bytes and sha256


class Sources(Record):
    captions: dict[str, Zip] = Field(default_factory=dict)  # by the name of the file in the zip
    images: dict[str, ImageSet] = Field(default_factory=dict)  # by data.image_folder
    multi30k: Repository = Repository(url="", files={})


def read_sources() -> Sources:
    """Read the shipped list of addresses and checksums, or the one that REPRO_DOWNLOADS names."""
    path = Path(os.environ.get("REPRO_DOWNLOADS") or configs_folder() / "sources" / "downloads.toml")
    advice = "original_configs/sources/downloads.toml shows the form."
    return validated(Sources, read_toml(path), path, advice)


class _Outage(Exception):
    """A fault of the network or the server, which may pass."""

    retry_after = 0.0  # seconds, if the server has asked for a pause


class _WrongAnswer(_Outage):
    """Something other than the file came."""


def _cause(error: BaseException) -> str:
    """Return the first error of the chain, which names the certificate, the host or the refusal."""
    proxy = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return f"{str(error) or type(error).__name__}{proxy}"


def _check_status(response: requests.Response) -> None:
    status = response.status_code
    if RETRY.is_retry("GET", status):
        outage = _Outage(f"HTTP {status}")
        with suppress(urllib3.exceptions.InvalidHeader):
            outage.retry_after = min(RETRY.get_retry_after(response.raw) or 0, LONGEST_RETRY_AFTER)
        raise outage
    if status not in (200, 206):
        raise InputError(f"HTTP {status}")
    if "html" in response.headers.get("Content-Type", ""):
        raise _WrongAnswer(WEB_PAGE)


def _check_image(download: Download) -> None:
    try:
        decode_image(download.part.read_bytes(), "it arrived damaged", upright=False)
    except InputError as error:
        download.part.replace(download.unverified)
        raise _WrongAnswer(
            f"{error}. It is kept as {download.unverified.name}. If the server has no better one, open that "
            f"in an image editor, and save it as {download.target.name}"
        ) from error


def _check_hash(download: Download, accepted: Collection[str]) -> None:
    digest = file_digest(download.part)
    if digest == download.sha256 or digest in accepted:
        return
    problem = f"its sha256 is not {download.sha256}."
    if (size := download.bytes_so_far()) < download.size:
        problem = f"it is short, with {size:,} of {download.size:,} bytes, and {problem}"
    if download.hash_source:
        problem += f" That hash is second-hand, from {download.hash_source}."
    download.part.replace(download.unverified)
    raise InputError(
        f"{problem} It is kept as {download.unverified.name}. Run again to download it anew, or take it as "
        f"it is with --accept-checksum {digest}"
    )


class Downloader:
    def __init__(self, accepted: Collection[str] = ()) -> None:
        """`accepted` has hashes that the user accepts besides the published ones."""
        self.accepted = {digest.lower() for digest in accepted}
        self._stop = threading.Event()
        self._local = threading.local()
        self._last_progress = time.monotonic()  # of any file
        self._warned: set[str] = set()

    def _request(self, download: Download) -> requests.Response:
        """Ask for the part of the file that has not arrived yet."""
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
        headers = {"Accept-Encoding": "identity"}
        if start := download.bytes_so_far():
            headers["Range"] = f"bytes={start}-"
        try:
            return self._local.session.get(download.url, headers=headers, stream=True, timeout=TIMEOUTS)
        except requests.RequestException as error:
            cause = _cause(error)
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                self._stop.set()
                raise InputError(f"{cause}. REQUESTS_CA_BUNDLE names other certificates to trust") from error
            raise _Outage(f"no answer: {cause}") from error

    def _transfer(self, download: Download, report: Callable[[int], None]) -> None:
        with self._request(download) as response:
            if response.status_code == 416:  # nothing lies beyond what we have
                return
            _check_status(response)
            try:
                with download.part.open("ab" if response.status_code == 206 else "wb") as stream:
                    while not self._stop.is_set() and (chunk := response.raw.read1(CHUNK, False)):
                        stream.write(chunk)
                        report(stream.tell())
                        if stream.tell() > CHUNK:  # more than an error page
                            self._last_progress = time.monotonic()
                        if stream.tell() > 2 * download.size + MAX_IMAGE_BYTES:
                            download.part.unlink()
                            raise InputError("the file is far larger than it should be")
            except urllib3.exceptions.HTTPError as error:
                raise _Outage(f"the connection broke: {_cause(error)}") from error
        # Without a length, an early end looks like the file's end.
        size = download.bytes_so_far()
        if download.sha256 and "Content-Length" not in response.headers and size < download.size:
            raise _Outage(f"it ended short, after {size:,} of {download.size:,} bytes")

    def _check(self, download: Download) -> None:
        with download.part.open("rb") as stream:
            beginning = stream.read(200).lstrip().lower()
        if beginning.startswith((b"<!doctype", b"<html")):
            download.part.unlink()
            raise _WrongAnswer(WEB_PAGE)
        if download.sha256 is None:
            _check_image(download)
        else:
            _check_hash(download, self.accepted)

    def _fetch(self, download: Download, report: Callable[[int], None]) -> bool:
        """Fill and check the unfinished file, retrying as long as it grows. Return False if told to stop."""
        retry = RETRY
        furthest = download.bytes_so_far()
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                self._transfer(download, report)
                if not self._stop.is_set():
                    self._check(download)
                    return True
            except _Outage as outage:
                if download.bytes_so_far() > furthest:
                    furthest = download.bytes_so_far()
                    retry = RETRY
                if not retry.history:
                    failing_since = began
                try:
                    retry = retry.increment(error=outage if isinstance(outage, _WrongAnswer) else None)
                except urllib3.exceptions.MaxRetryError:
                    if self._last_progress < failing_since and not isinstance(outage, _WrongAnswer):
                        self._stop.set()  # nothing is arriving, and every other file would wait as long
                    raise InputError(f"{outage} ({len(retry.history) + 1} tries)") from outage
                if len(retry.history) == 3 and str(outage) not in self._warned:
                    self._warned.add(str(outage))
                    log.warning(
                        f"{download.target.name}: {outage}. Trying again",
                        extra=published_as("a download failed, and is tried again"),
                    )
                self._stop.wait(max(retry.get_backoff_time(), outage.retry_after))
        return False

    def _get(self, download: Download, report: Callable[[int], None]) -> None:
        if download.target.is_symlink():
            raise InputError(f"{download.target} is a broken link. Mend it, or delete it")
        download.target.parent.mkdir(parents=True, exist_ok=True)
        if download.unverified.exists() and file_digest(download.unverified) in self.accepted:
            download.unverified.replace(download.part)
        elif not self._fetch(download, report):
            return
        if download.target.exists():  # the user has put it there meanwhile
            download.part.unlink()
        else:
            download.part.rename(download.target)
        download.unverified.unlink(missing_ok=True)
        self._last_progress = time.monotonic()

    def get_all(self, downloads: Sequence[Download]) -> list[str]:
        """Download the files, and return a line for each that failed."""
        total = sum(math.ceil(download.size / 1000) for download in downloads)
        with progress_bar("downloading", total, "kB") as advance, thread_pool(PARALLEL) as pool:

            def get(download: Download) -> str | None:
                counted = 0

                def report(size: int) -> None:
                    nonlocal counted
                    advance(size // 1000 - counted)
                    counted = size // 1000

                try:
                    self._get(download, report)
                except InputError as error:
                    return f"{download.url}: {error}"
                return None

            try:
                return [problem for problem in pool.map(get, downloads) if problem]
            except BaseException:
                self._stop.set()
                raise
