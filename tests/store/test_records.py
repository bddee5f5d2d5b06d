"""An altered or damaged file of a run is named, with its field."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.files import read_npz
from repro.report.writing import write_report
from repro.store.folder import RunFolder
from repro.store.results import Results
from tests.support import TINY_TOKENS, load, resealed, run_cli, save, sets

ROW = "rows/en/seed-0"
FILES = ["run.json", "paper.json", f"{ROW}/summary.json", f"{ROW}/statistics.en.json"]
FREE_NAMES = ("versions", "stage_seconds", "networks", "settings")  # any name is valid in these


@pytest.fixture
def run(tokens_run, tmp_path):
    return shutil.copytree(tokens_run, tmp_path / tokens_run.name)


def tables_in(value, name=""):
    """Each JSON object, with the name that it stands under. The first of a list speaks for its like."""
    if isinstance(value, dict):
        yield name, value
        for key, item in value.items():
            yield from tables_in(item, key)
    elif isinstance(value, list):
        for item in value if name == "claims" else value[:1]:
            yield from tables_in(item, name)


@pytest.mark.parametrize("file", FILES)
def test_every_key_that_is_renamed_or_given_another_type(run, file):
    document, tried = load(run / file), 0
    for name, table in list(tables_in(document)):
        for key, value in list(table.items()):
            renamed = {} if name in FREE_NAMES else {f"x{key}": value}
            retyped = {} if name == "settings" else {key: [[None]]}  # other settings only score again
            for change in filter(None, [renamed, retyped]):
                table.pop(key)
                table.update(change)
                save(run / file, document)
                with pytest.raises(InputError) as error:
                    Results(RunFolder(run))
                assert file in str(error.value) and key in str(error.value).replace(str(run), "")
                table.pop(*change)
                table[key], tried = value, tried + 1
    assert tried > 25


@pytest.mark.parametrize(
    ("file", "key"),
    [
        *zip(FILES, ["inputs", "claims", "vocabulary", "image_ids"], strict=True),
        (f"{ROW}/epochs.jsonl", "cider"),
    ],
)
def test_each_command_says_so_and_changes_nothing(run, file, key, tmp_path):
    (run / file).write_text((run / file).read_text().replace(f'"{key}"', '"other"'))
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    if file != "paper.json":  # which each run writes afresh
        run_cli("run", *TINY_TOKENS, *sets("train.epochs=3"), "--out", tmp_path).refuses(Path(file).name)
    run_cli("archive", run, "-o", tmp_path / "a.zip").refuses(str(run / file), key)
    run_cli("compare", run).refuses(str(run / file), key)
    assert (result := run_cli("verify", run)).code != 0 and key in result.err
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_field_of_a_later_version_is_passed_over(run, tokens_run):
    for file in FILES:
        save(run / file, load(run / file) | {"later": 1})
    assert write_report(RunFolder(run)).as_json() == load(tokens_run / "table1.json")


def rewritten(path, member, change):
    """The zip stays sound, so that only the member's contents are wrong."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, raw in members.items():
            archive.writestr(name, change(raw) if name == member else raw)


@pytest.mark.parametrize(
    ("file", "member", "old", "new", "phrase"),
    [
        ("checkpoint.npz", "m.npy", b"{'descr'", b"('descr'", "m.npy"),
        ("checkpoint.npz", "v.npy", b"'<f4'", b"'<i4'", "`v`"),
        ("checkpoint.npz", "about.npy", b'"steps"', b'"stops"', "steps"),
        ("checkpoint.npz", "about.npy", b'"cider":', b'"cidre":', "history.0.validation"),
        ("model.npz", "param/W_state.npy", b"'shape': (", b"'shape': [", "param/W_state.npy"),
        ("model.npz", "about.npy", b'"weights": "seeded"}', b'"heights": "seeded"}', "weights"),
        ("model.npz", "about.npy", b'"job": "en"', b'"job": "xx"', "job 'xx'"),
        ("model.npz", "about.npy", b'"<eos>"', b'"<eof>"', "<eos>"),
    ],
)
def test_a_damaged_header(run, file, member, old, new, phrase, tmp_path):
    rewritten(run / ROW / file, member, lambda raw: raw.replace(old, new, 1))
    resealed(run / ROW)
    if file == "model.npz":
        result = run_cli("caption", run / ROW / file, scenes_folder(80) / "scenes/0001.png")
    else:
        result = run_cli("run", *TINY_TOKENS, *sets("train.epochs=3"), "--out", tmp_path)
    assert result.code == (2 if file == "model.npz" else 1)
    assert f"{ROW}/{file}" in result.err and phrase in result.err


def test_no_changed_byte_of_an_npz_escapes_as_another_error():
    stream, expected, refused = io.BytesIO(), np.arange(6, dtype=np.float32), 0
    np.savez(stream, a=expected)
    raw = stream.getvalue()
    for at in range(len(raw)):
        for flip in 1, 0x40, 0xFF:
            try:
                arrays = read_npz(io.BytesIO(raw[:at] + bytes([raw[at] ^ flip]) + raw[at + 1 :]), "a.npz", "")
            except InputError:
                refused += 1
            else:
                assert all(np.array_equal(array, expected) for array in arrays.values())
    assert refused > len(raw)
