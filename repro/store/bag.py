"""A zipped BagIt bag (RFC 8493): written the same way each time, and opened with care."""

import hashlib
import re
import stat
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from repro.errors import InputError
from repro.files import BAD_ZIP, atomic_path, file_digest, is_damage, printable, read_text
from repro.progress import log
from repro.store.folder import RunFolder

MANIFEST = "manifest-sha256.txt"
TAG_MANIFEST = "tagmanifest-sha256.txt"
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
        "README.md": readme.encode(),
    }
    tags[TAG_MANIFEST] = _manifest({tag: hashlib.sha256(text).hexdigest() for tag, text in tags.items()})
    with atomic_path(target) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for relative in sorted([*tags, *files]):
            member = zipfile.ZipInfo(f"{name}/{relative}")
            member.create_system = 3  # Unix, wherever it is written
            member.external_attr = (stat.S_IFREG | 0o644) << 16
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
    except (*BAD_ZIP, KeyError):
        return False


def _hash_problems(bag: Path, with_models: bool) -> list[str]:
    """Return the files that are not as the manifests say."""
    listed: dict[str, str] = {}
    for manifest in TAG_MANIFEST, MANIFEST:
        if not (bag / manifest).is_file():
            return [f"{manifest} is missing"]
        listed |= _listed(read_text(bag / manifest))
    found = {path.relative_to(bag).as_posix() for path in bag.rglob("*") if path.is_file()} - {TAG_MANIFEST}
    found -= _litter(found - listed.keys())
    missing = (name for name in listed.keys() - found if with_models or not name.endswith(".npz"))
    changed = (name for name in found & listed.keys() if file_digest(bag / name) != listed[name])
    return [
        *(f"{name} is missing" for name in sorted(missing)),
        *(f"{name} is extra: no manifest lists it" for name in sorted(found - listed.keys())),
        *(f"{name} has changed" for name in sorted(changed)),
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
            for name in archive.namelist():
                if name in litter or name.endswith("/") or (name.endswith(".npz") and not with_models):
                    continue
                try:
                    archive.extract(name, folder)
                except BAD_ZIP as error:
                    if not is_damage(error):
                        raise
                    damaged.append(f"{name} is damaged in the zip")
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise InputError(
            f"{path} is neither a run folder nor a whole zip ({error}). Check the file."
        ) from error
    return damaged


class Opened(NamedTuple):
    run: RunFolder
    problems: list[str] | None  # where the bag is not as it was written; None for a plain run folder


def _is_bag(folder: Path) -> bool:
    return (folder / "bagit.txt").exists() or (folder / MANIFEST).exists()


@contextmanager
def open_run(path: Path, with_models: bool = False) -> Iterator[Opened]:
    """Open a run folder, an archive, or an archive that was unpacked. An archive's hashes are checked."""
    if not path.exists():
        raise InputError(f"there is no {path}. Give a run's folder, or its archive.")
    if path.is_dir():
        if _is_bag(path):
            yield Opened(RunFolder(path / "data"), _hash_problems(path, with_models))
        else:
            yield Opened(RunFolder(path), None)
        return
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        folder = Path(name)
        problems = _unpack(path, folder, with_models)
        entries = sorted(folder.iterdir())
        bag = next(filter(_is_bag, [*entries, folder]), None)
        if bag is None:
            raise InputError(
                f"{path} holds no BagIt bag, so it is not an archive. Make one with `repro archive`."
            )
        if bag != folder:
            problems += [f"{each.name} is extra: it lies outside the bag" for each in entries if each != bag]
        try:
            yield Opened(RunFolder(bag / "data"), problems + _hash_problems(bag, with_models))
        except InputError as error:  # name the archive, not our temporary copy
            raise InputError(str(error).replace(str(bag), str(path))) from error
