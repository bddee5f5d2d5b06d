"""Writing an archive, and verifying one."""

import shutil
import zipfile
from pathlib import Path

import bagit
import pytest

from repro.store import bag as bag_module
from repro.store.bag import write_bag
from tests.cli.archives import ROW
from tests.support import (
    FIXTURES,
    load,
    resealed,
    run_cli,
    save,
)

FORMAT_1 = FIXTURES / "format-1"


def test_it_is_a_valid_bag_and_the_same_each_time(archive, bag, tokens_run, tmp_path):
    bagit.Bag(str(bag)).validate()
    moved = shutil.copytree(tokens_run, tmp_path / "moved", copy_function=shutil.copyfile)
    run_cli("archive", moved, "-o", tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == archive.read_bytes()
    assert run_cli("compare", archive).out == run_cli("compare", tokens_run).out
    assert not list(bag.rglob("*.npz")) and "<img" not in (bag / "data/report.html").read_text(
        encoding="utf-8"
    )


def test_verify_says_whether_it_scored_afresh(archive, tokens_run, tmp_path):
    for run in archive, tokens_run:
        plain, afresh = run_cli("verify", run), run_cli("verify", run, "--data", tmp_path)
        assert (plain.code, afresh.code) == (0, 0)
        assert "not scored afresh" in plain.out and "captions: scored afresh" in afresh.out


def test_verify_names_changed_missing_and_extra_files(bag, tmp_path):
    (bag / "data/table1.md").write_text("edited")
    (bag / "data/splits.json").unlink()
    (bag / "data/extra.txt").write_text("")
    result = run_cli("verify", path := shutil.make_archive(tmp_path / "edited", "zip", bag.parent))
    assert result.code == 1
    assert all(
        p in result.err
        for p in ("data/table1.md has changed", "data/splits.json is missing", "data/extra.txt is extra")
    )
    run_cli("compare", path).refuses("not as it was archived")


def rebagged(bag):
    payload = {
        path.relative_to(bag / "data").as_posix(): path
        for path in (bag / "data").rglob("*")
        if path.is_file()
    }
    write_bag(bag.parent / "forged.zip", bag.name, payload, "# Forged")
    return bag.parent / "forged.zip"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("table1.json", '"verdict": "not comparable"', '"verdict": "consistent"'),
        ("table1.json", '"ours": 0.', '"ours": 1.'),
        ("table1.json", '"comparable": false,', ""),
        ("table1.json", '"reported": 0.651', '"reported": 0.551'),
        ("table1.json", '"parameters": ', '"parameters": 1'),
        ("table1.json", '"test_images": 12', '"test_images": 1200'),
        (f"{ROW}/test.en.json", '"caption": "', '"caption": "better '),
    ],
)
def test_verify_catches_an_edit_under_new_hashes(bag, name, old, new):
    path = bag / "data" / name
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")
    result = run_cli("verify", rebagged(bag))
    assert result.code == 1 and name.rpartition("/")[2] in result.err


def test_pages_are_not_parsed_and_are_rendered_afresh(tokens_run, archive, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    for name in "table1.md", "table1.tex", "report.html":
        (run / name).write_text("0.999")
    table = load(run / "table1.json")
    save(run / "table1.json", table | {"headline": ["In other words."]})
    assert run_cli("verify", run).code == 0
    run_cli("archive", run, "-o", tmp_path / "a.zip")
    assert (tmp_path / "a.zip").read_bytes() == archive.read_bytes()


def test_only_the_data_shows_forged_statistics(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    document = load(run / ROW / "statistics.en.json")
    document["statistics"]["cider"][3] += 1
    save(run / ROW / "statistics.en.json", document)
    resealed(run / ROW)
    assert run_cli("verify", run).code == 1
    run_cli("archive", run, "-o", tmp_path / "forged.zip")
    assert run_cli("verify", tmp_path / "forged.zip").code == 0
    result = run_cli("verify", tmp_path / "forged.zip", "--data", tmp_path)
    assert result.code == 1 and "statistics.en.json: statistics.cider[3]" in result.err


@pytest.mark.parametrize(
    ("name", "size", "phrase"),
    [
        ("../out", 1, "leaves its folder"),
        ("/out", 1, "leaves its folder"),
        ("bag/big", 1 << 21, "unpacks to more"),
    ],
)
def test_unsafe_zips_are_refused(name, size, phrase, tmp_path, monkeypatch):
    monkeypatch.setattr(bag_module, "MAX_GROWTH", 1 << 20)
    with zipfile.ZipFile(tmp_path / "bad.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, bytes(size))
    for command in "verify", "compare":
        run_cli(command, tmp_path / "bad.zip").refuses(phrase)


def test_a_file_that_is_no_zip_is_not_read(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run_cli("verify", tmp_path / "notes.txt").refuses("neither a run folder nor a whole zip")


def test_only_an_archive_that_repro_made_is_replaced(tokens_run, archive, bag, tmp_path, without_figures):
    mine = tmp_path / "mine"
    mine.mkdir()
    (mine / "notes.txt").write_text("mine")
    shutil.copy(tokens_run / ROW / "checkpoint.npz", mine)
    with zipfile.ZipFile(mine / "photos.zip", "w") as file:
        file.writestr("photos/1.jpg", "a photograph")
    with zipfile.ZipFile(shutil.copy(archive, mine / "added-to.zip"), "a") as file:
        file.writestr(f"{bag.name}/notes.txt", "mine")
    (bag / "README.md").write_text("My own words")
    shutil.make_archive(mine / "edited", "zip", bag.parent)
    (mine / "link.zip").symlink_to(archive)
    for path in mine.iterdir():
        before = path.read_bytes()
        run_cli("archive", tokens_run, "-o", path).refuses("left alone")
        assert path.read_bytes() == before
    run_cli("archive", tokens_run, "-o", mine).refuses("left alone")

    ours = Path(shutil.copy(FORMAT_1 / "archive.zip", tmp_path / "ours.zip"))
    run_cli("archive", tmp_path / "no run", "-o", ours).refuses("not a run")
    assert ours.read_bytes() == (FORMAT_1 / "archive.zip").read_bytes()
    assert run_cli("archive", tokens_run, "-o", ours).code == 0
    assert f"{bag.name}/README.md" in zipfile.ZipFile(ours).namelist()
