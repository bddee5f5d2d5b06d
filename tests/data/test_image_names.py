"""A name leads to exactly one file, and two names never to the same one: in a folder, a zip or a tar."""

import bz2
import gzip
import hashlib
import io
import lzma
import random
import tarfile
import zipfile

import pytest

from repro.data.folder import DataFolder
from repro.data.images import ImageFiles
from repro.errors import InputError
from repro.files import read_npz
from repro.papers import load_recipe
from tests.support import CASES, plan_of, run_cli

FLICKR = "flickr30k-images"


def write(root, form, paths, name="photos"):
    """Each file holds its own path."""
    if form == "zip":
        with zipfile.ZipFile(root / f"{name}.zip", "w") as archive:
            for path in paths:
                member = zipfile.ZipInfo(path)
                member.extra = b"\xfe\xca\x04\x00abcd"  # as zip writes its times; readers seek past it
                archive.writestr(member, path)
    elif form == "tar":
        with tarfile.open(root / f"{name}.tar.gz", "w:gz") as archive:
            for path in paths:
                member = tarfile.TarInfo(path)
                member.size = len(path.encode())
                archive.addfile(member, io.BytesIO(path.encode()))
    else:
        for path in paths:
            (root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (root / name / path).write_bytes(path.encode())


def found(root, names, setting="data.image_folder=photos"):
    images = ImageFiles(DataFolder(root), load_recipe("cycle-attn", [setting]))
    digests, contents = images.digests(names), [images.read(name) for name in names]
    assert list(digests.values()) == [hashlib.sha256(raw).hexdigest() for raw in contents]
    return [raw.decode() for raw in contents]


@pytest.mark.parametrize("form", ["folder", "zip", "tar"])
@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("a/x.png b/x.png x.png", "a/x.png b/x.png x.png"),
        ("kite.png Kite.png", "kite.png Kite.png"),
        ("photos/x.png photos/X.png photos/a/x.png", "x.png X.png a/x.png"),
        ("set/boat.PNG a/1.png 2.png", "set/boat.png 1.png old/2.png"),
        ("a/x.png b/x.png x.png", r"a\x.png .\b\x.png ./x.png"),
        ("gru\u0308n.png 凧.png", "grün.png 凧.png"),
    ],
)
def test_each_name_finds_its_own_file(tmp_path, form, files, names):
    write(tmp_path, form, files.split())
    assert found(tmp_path, names.split()) == files.split()


@pytest.mark.parametrize("form", ["folder", "zip"])
@pytest.mark.parametrize(
    ("files", "names", "phrase"),
    [
        ("a/x.png b/x.png", "x.png", r"x\.png fits .*a/x\.png and .*b/x\.png"),
        ("kite.png Kite.png", "KITE.png", r"KITE\.png fits"),
        ("x.png", "a/x.png b/x.png", r"a/x\.png and b/x\.png both lead to"),
        ("kite.png", "kite.png Kite.png", "both lead to"),
        ("a/x.png", "a/x.png b/x.png", r"(?s)lacks 1 of 2.*b/x\.png.*data\.images=present"),
        ("a/x.png", "b/x.png", "(?s)lacks 1 of 1.*Put them there"),
    ],
)
def test_anything_else_is_refused_with_the_names(tmp_path, form, files, names, phrase):
    write(tmp_path, form, files.split())
    with pytest.raises(InputError, match=phrase):
        found(tmp_path, names.split())


def test_stored_features_follow_the_same_rule(tmp_path):
    files = ["a/x.npz", "b/x.npz", "y.png.npz", "y.npz"]
    write(tmp_path, "zip", files)
    assert found(tmp_path, ["a/x.png", "b/x.png", "y.png", "y.jpg"], "vision.features=photos") == files
    with pytest.raises(InputError, match="both lead to"):
        found(tmp_path, ["y.gif", "y.jpg"], "vision.features=photos")


@pytest.mark.parametrize(
    ("case", "captions"),
    [
        ("zip-same-names", "captions.json"),
        ("names-differ-in-case", "captions.json"),
        ("names-differ-in-case", "nested.json"),
        ("zip-accented-names", "captions.json"),
        ("windows-paths", "captions.json"),
    ],
)
def test_six_names_read_six_pictures(case, captions):
    recipe = load_recipe(str(CASES / case / "recipe.toml"), [f"data.captions.en={captions}"])
    assert len(set(plan_of(recipe, CASES / case).image_digests.values())) == 6


def test_a_zip_with_names_in_windows_old_encoding(tmp_path):
    write(tmp_path, "zip", ["gr_n.png"])
    raw = (tmp_path / "photos.zip").read_bytes()
    (tmp_path / "photos.zip").write_bytes(raw.replace(b"gr_n.png\xfe", b"gr\x81n.png\xfe"))
    assert found(tmp_path, ["grün.png"]) == ["gr_n.png"]


def test_eight_threads_read_one_zip(tmp_path):
    write(tmp_path, "zip", names := [f"{number}.jpg" for number in range(5000)])
    assert found(tmp_path, names) == names


@pytest.mark.parametrize(
    ("form", "name", "path"),
    [
        ("tar", FLICKR, f"{FLICKR}/1.jpg"),
        ("folder", "flickr30k_images", "flickr30k_images/1.jpg"),
        ("folder", "flickr30k/Images", "1.jpg"),
    ],
)
def test_flickr30k_as_it_arrives(tmp_path, form, name, path):
    write(tmp_path, form, [path, f"{FLICKR}/flickr30k_images/flickr30k_images/1.jpg"], name)
    assert found(tmp_path, ["1.jpg"], f"data.image_folder={FLICKR}") == [path]


def test_a_tar_is_unpacked_once_after_saying_so(tmp_path, monkeypatch):
    write(tmp_path, "tar", ["1.jpg"])
    monkeypatch.setattr("repro.data.folder.log.info", (said := []).append)
    assert found(tmp_path, ["1.jpg"]) == found(tmp_path, ["1.jpg"]) and len(said) == 1
    assert "unpacking" in said[0] and [path.name for path in tmp_path.iterdir()] == ["photos.tar.gz"]


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.SYMTYPE])
def test_a_tar_that_leads_out_of_its_folder_writes_nothing(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    member = tarfile.TarInfo("../../out.jpg" if kind == tarfile.REGTYPE else "out.jpg")
    member.type = kind
    member.linkname = str(tmp_path)
    with tarfile.open(tmp_path / "photos.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("1.jpg"))
        archive.addfile(member)
    with pytest.raises(InputError, match="is refused"):
        found(tmp_path, ["1.jpg"])
    assert not list(tmp_path.rglob("*.jpg"))


TAR_DAMAGE = {  # each member takes a header and a block of data, 1,024 bytes in all
    "a bad header": lambda raw: raw[:1024] + b"x" + raw[1025:],
    "a header of zeros": lambda raw: raw[:1024] + bytes(512) + raw[1536:],
    "zeros where the rest should be": lambda raw: raw[:1024] + bytes(100_000),
    "cut between members": lambda raw: raw[:1024],
    "cut in a header": lambda raw: raw[:1100],
    "cut in a file": lambda raw: raw[:1538],
    "a corrupt bzip2 stream": lambda raw: bz2.compress(raw)[:-8] + bytes(8),
    "a corrupt xz stream": lambda raw: lzma.compress(raw)[:-8] + bytes(8),
    "a bad header under gzip": lambda raw: gzip.compress(raw[:1024] + b"x" + raw[1025:]),
    "cut in gzip's checksum": lambda raw: gzip.compress(raw)[:-6],
}


@pytest.mark.parametrize("damage", TAR_DAMAGE)
def test_a_damaged_tar_is_not_taken_for_a_short_one(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    write(tmp_path, "tar", ["1.jpg", "2.jpg", "3.jpg"])
    path = tmp_path / "photos.tar.gz"
    path.write_bytes(TAR_DAMAGE[damage](gzip.decompress(path.read_bytes())))
    with pytest.raises(InputError, match="damaged tar"):
        found(tmp_path, ["1.jpg"])
    assert not list(tmp_path.rglob("*.jpg"))


def tar_of_noise(blocks, size=3000):
    """The bytes of a tar file with two files, as `tar -b BLOCKS` pads it."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name in "1.jpg", "2.jpg":
            member = tarfile.TarInfo(name)
            member.size = size
            archive.addfile(member, io.BytesIO(random.Random(name).randbytes(size // 2).hex().encode()))
        end = archive.offset + 1024
    return stream.getvalue()[:end] + bytes(-end % (512 * blocks))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("blocks", [1, 126, 128, 1000, 4096])
def test_a_tar_may_have_records_of_any_size(tmp_path, blocks, compress):
    (tmp_path / "photos.tgz").write_bytes(compress(tar_of_noise(blocks)))
    assert [len(text) for text in found(tmp_path, ["1.jpg", "2.jpg"])] == [3000, 3000]


def test_zeros_from_within_a_file_on_are_no_padding(tmp_path):
    raw = tar_of_noise(128)
    (tmp_path / "photos.tar").write_bytes(raw[:1500].ljust(len(raw), b"\0"))
    with pytest.raises(InputError, match="damaged tar"):
        found(tmp_path, ["1.jpg"])


def test_a_tar_whose_second_bzip2_block_is_corrupt_is_named(tmp_path):
    raw = bz2.compress(tar_of_noise(20, size=90_000), compresslevel=1)
    (tmp_path / "photos.tar.bz2").write_bytes(raw[:-2000] + bytes(100) + raw[-1900:])
    with pytest.raises(InputError, match=r"photos\.tar\.bz2 is a damaged"):
        found(tmp_path, ["1.jpg"])


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_a_corrupt_member_of_a_zip_is_named(tmp_path, method):
    path = tmp_path / "photos.zip"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("1.jpg", random.Random(0).randbytes(500).hex())
        archive.writestr("bagit.txt", "")
    raw = path.read_bytes()
    path.write_bytes(raw[:45] + b"\xff" * 40 + raw[85:])
    with pytest.raises(InputError, match=r"photos\.zip:1\.jpg: it is damaged"):
        found(tmp_path, ["1.jpg"])
    with pytest.raises(InputError, match=r"photos\.zip: 1\.jpg is damaged"):
        read_npz(path, path, "")
    assert "1.jpg is damaged" in run_cli("verify", path).err
