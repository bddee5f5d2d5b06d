"""A zipped BagIt bag (RFC 8493): written the same way each time, and opened with care."""

import hashlib
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from repro.errors import InputError
from repro.files import atomic_path, file_digest, printable, read_text
from repro.progress import log
from repro.store.folder import RunFolder

MANIFEST, TAG_MANIFEST = "manifest-sha256.txt", "tagmanifest-sha256.txt"
README = "README.md"
BAG_INFO = re.compile(rb"External-Identifier: .*\nPayload-Oxum: [\d.]+\n")
LITTER = re.compile(r"(^|/)(__MACOSX/.*|\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$")  # of file managers
MAX_MEMBERS = 50_000
MAX_GROWTH = 512 << 20  # beyond twice the zip's own size; models are stored as they are


def _manifest(digests: Mapping[str, str]) -> bytes:
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()


def write_bag(target: Path, name: str, payload: Mapping[str, Path], readme: str) -> None:
    """Write the files as a zipped bag. No time, owner or order of files enters the zip."""
    files = {f"data/{relative}": path for relative, path in payload.items()}
    octets = sum(path.stat().st_size for path in files.values())
    tags = {
        "bagit.txt": b"BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n",
        "bag-info.txt": f"External-Identifier: {name}\nPayload-Oxum: {octets}.{len(files)}\n".encode(),
        MANIFEST: _manifest({relative: file_digest(path) for relative, path in files.items()}),
        README: readme.encode(),
    }
    tags[TAG_MANIFEST] = _manifest({tag: hashlib.sha256(text).hexdigest() for tag, text in tags.items()})
    with atomic_path(target) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for relative in sorted([*tags, *files]):
            member = zipfile.ZipInfo(f"{name}/{relative}")
            member.create_system, member.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            member.compress_type = zipfile.ZIP_STORED if relative.endswith(".npz") else zipfile.ZIP_DEFLATED
            archive.writestr(member, tags.get(relative) or files[relative].read_bytes())


def _litter(names: Iterable[str]) -> set[str]:
    if litter := set(filter(LITTER.search, names)):
        log.info(
            f"passing over {len(litter)} file(s) that a file manager added, such as {printable(min(litter))}"
        )
    return litter


def _listed(manifest: str) -> dict[str, str]:
    """Return a manifest's hashes, by file name."""
    lines = (line.partition(" ") for line in manifest.splitlines() if line.strip())
    return {name.strip(): digest for digest, _, name in lines}


def is_our_bag(path: Path) -> bool:
    """Whether the file is a zip that `write_bag` made, with nothing added to it or changed since."""
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            names = {
                name for name in archive.namelist() if not name.endswith("/") and not LITTER.search(name)
            }
            root = min(names).partition("/")[0]
            listed: dict[str, str] = {}
            for manifest in MANIFEST, TAG_MANIFEST:
                listed |= _listed(archive.read(f"{root}/{manifest}").decode())
            return (
                BAG_INFO.fullmatch(archive.read(f"{root}/bag-info.txt")) is not None
                and "data/run.json" in listed
                and names == {f"{root}/{name}" for name in (*listed, TAG_MANIFEST)}
                and all(hashlib.sha256(archive.read(f"{root}/{n}")).hexdigest() == listed[n] for n in listed)
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError):
        return False


def hash_problems(bag: Path, skip: str | None = None) -> list[str]:
    """Return the files that are not as the manifests say. Those that end in `skip` may be missing."""
    listed: dict[str, str] = {}
    for manifest in TAG_MANIFEST, MANIFEST:
        if not (bag / manifest).is_file():
            return [f"{manifest} is missing"]
        listed |= _listed(read_text(bag / manifest))
    found = {path.relative_to(bag).as_posix() for path in bag.rglob("*") if path.is_file()} - {TAG_MANIFEST}
    found -= _litter(found - listed.keys())
    missing = sorted(name for name in listed.keys() - found if not (skip and name.endswith(skip)))
    return [
        *(f"{name} is missing" for name in missing),
        *(f"{name} is extra: no manifest lists it" for name in sorted(found - listed.keys())),
        *(
            f"{name} has changed"
            for name in sorted(found & listed.keys())
            if file_digest(bag / name) != listed[name]
        ),
    ]


def _refuse_unsafe(path: Path, members: list[zipfile.ZipInfo]) -> None:
    def refuse(cause: str) -> InputError:
        return InputError(f"{path} is refused: {cause}. `repro archive` makes no such zip.")

    if len(members) > MAX_MEMBERS:
        raise refuse(f"it has more than the limit of {MAX_MEMBERS:,} files")
    if sum(member.file_size for member in members) > 2 * path.stat().st_size + MAX_GROWTH:
        raise refuse(f"it unpacks to more than the limit, {MAX_GROWTH >> 20} MB beyond twice its size")
    seen = set()
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts or set(member.filename) & set("\\:"):
            raise refuse(f"the path {member.filename!r} leaves its folder")
        if stat.S_ISLNK(member.external_attr >> 16) or name in seen:
            raise refuse(f"{member.filename!r} is a link, or occurs twice")
        seen.add(name)


def _unpack(path: Path, folder: Path, with_models: bool) -> list[str]:
    """Unpack the zip into the folder. Return the members that are damaged."""
    damaged = []
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_unsafe(path, archive.infolist())
            litter = _litter(archive.namelist())
            for member in (member for member in archive.infolist() if member.filename not in litter):
                if member.is_dir() or (member.filename.endswith(".npz") and not with_models):
                    continue
                (folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
                try:
                    with (folder / member.filename).open("wb") as target, archive.open(member) as source:
                        shutil.copyfileobj(source, target)
                except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
                    damaged.append(f"{member.filename} is damaged in the zip")
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(
            f"{path} is neither a run folder nor a whole zip ({error}). Check the file."
        ) from error
    return damaged


class Opened(NamedTuple):
    run: RunFolder
    bag: Path | None  # None for a plain run folder
    problems: list[str]


def _in_folder(folder: Path, problems: list[str]) -> Opened:
    if any((folder / tag).exists() for tag in ("bagit.txt", MANIFEST)):
        return Opened(RunFolder(folder / "data"), folder, problems)
    return Opened(RunFolder(folder), None, problems)


@contextmanager
def open_run(path: Path, with_models: bool = False) -> Iterator[Opened]:
    """Open a run folder, an archive, or an archive that was unpacked."""
    if not path.exists():
        raise InputError(f"there is no {path}. Give a run's folder, or its archive.")
    if path.is_dir():
        yield _in_folder(path, [])
        return
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        folder = Path(name)
        problems = _unpack(path, folder, with_models)
        bag = next(
            (tag.parent for tag in sorted([*folder.glob("*/bagit.txt"), *folder.glob(f"*/{MANIFEST}")])),
            folder,
        )
        problems += [
            f"{other.name} is extra: it lies outside the bag"
            for other in folder.iterdir()
            if bag not in (other, folder)
        ]
        opened = _in_folder(bag, problems)
        if opened.bag is None:
            raise InputError(
                f"{path} holds no BagIt bag, so it is not an archive. Make one with `repro archive`."
            )
        try:
            yield opened
        except InputError as error:  # name the archive, not our temporary copy
            raise InputError(str(error).replace(str(bag), str(path))) from error
