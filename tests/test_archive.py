import os
import shutil
import zipfile

import bagit
import pytest
from safetensors.numpy import save_file

from repro.data.scenes import scenes_folder
from repro.runs import bag as bag_module
from repro.runs.bag import write_bag
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.support import TINY_TOKENS, load, run_cli, save, sets

ROW = "rows/en/seed-0"


@pytest.fixture(scope="module")
def archive(tokens_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "run.zip"
    assert run_cli("archive", tokens_run, "-o", path).code == 0
    return path


@pytest.fixture
def bag(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    return next((tmp_path / "unpacked").iterdir())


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
    (bag / "data/log.txt").write_text("edited")
    (bag / "data/splits.json").unlink()
    (bag / "data/extra.txt").write_text("")
    result = run_cli("verify", path := shutil.make_archive(tmp_path / "edited", "zip", bag.parent))
    assert result.code == 1
    assert all(
        p in result.err
        for p in ("data/log.txt has changed", "data/splits.json is missing", "data/extra.txt is extra")
    )
    run_cli("compare", path).refuses("not as it was archived")


def rebagged(bag):
    payload = {
        path.relative_to(bag / "data").as_posix(): path
        for path in (bag / "data").rglob("*")
        if path.is_file()
    }
    write_bag(bag.parent / "forged.zip", bag.name, payload)
    return bag.parent / "forged.zip"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("table1.json", '"verdict": "not comparable"', '"verdict": "consistent"'),
        ("table1.json", '"ours": 0.', '"ours": 1.'),
        ("table1.json", '"comparable": false,', ""),
        ("table1.md", "0.651", "0.551"),
        ("table1.tex", "0.651", "0.551"),
        ("report.html", "(0.651)", "(0.551)"),
        ("table1.json", "2 comparisons", "3 comparisons"),
        (f"{ROW}/test.en.json", '"caption": "', '"caption": "better '),
    ],
)
def test_verify_catches_an_edit_under_new_hashes(bag, name, old, new):
    path = bag / "data" / name
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")
    result = run_cli("verify", rebagged(bag))
    assert result.code == 1 and name in result.err


def test_only_the_data_shows_forged_statistics(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    document = load(run / ROW / "statistics.en.json")
    document["statistics"]["cider"][3] += 1
    save(run / ROW / "statistics.en.json", document)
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


def test_a_file_that_is_no_zip_is_neither_read_nor_replaced(tokens_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run_cli("verify", tmp_path / "notes.txt").refuses("neither a run folder nor a whole zip")
    run_cli("archive", tokens_run, "-o", tmp_path / "notes.txt").refuses("left alone")


def test_planted_markers_appear_nowhere(tmp_path, monkeypatch):
    home = tmp_path / "my MARKERhome dir"
    data = shutil.copytree(scenes_folder(80), home / "MARKERdata")
    images = (data / "scenes").rename(data / "MARKERimages")
    captions = load(data / "scenes_en.json")
    for note in captions["annotations"]:
        note["caption"] += f" markerreference{note['id']}"
    save(data / "MARKER.json", captions)
    save_file(seeded_tensors(ARCHITECTURES["resnet-small"]), home / "MARKER.safetensors")
    (home / "MARKER.toml").write_text('name = "mine"\nextends = "artificial-tokens-demo"')
    for variable, value in {
        "USER": "MARKER",
        "LOGNAME": "MARKER",
        "HF_TOKEN": "MARKERsecret",
        "REPRO_CACHE": str(home),
    }.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.chdir(home)
    paths = sets(
        f"data.image_folder={images}",
        f"data.captions.en={data}/MARKER.json",
        f"vision.weights={home}/MARKER.safetensors",
    )
    assert (
        run_cli(
            "run",
            "MARKER.toml",
            *TINY_TOKENS[1:],
            *sets("data.scenes=0"),
            *paths,
            f"--data={data}",
            "--out",
            "MARKERout",
        ).code
        == 0
    )
    with (home / "MARKERout/mine/log.txt").open("a") as log:
        log.write(f"MARKER has {os.environ['HF_TOKEN']} in {home}\n")
    (home / "MARKERout/mine/notes.txt").write_text("MARKER")

    assert run_cli("archive", "MARKERout/mine", "-o", "a.zip", "--with-models").code == 0
    with zipfile.ZipFile("a.zip") as file:
        assert f"mine/data/{ROW}/model.npz" in file.namelist()
        assert [
            name for name in file.namelist() if b"marker" in (name.encode() + file.read(name)).lower()
        ] == []
        assert b"epoch 2: words loss" in file.read("mine/data/log.txt")
    assert run_cli("verify", "a.zip", "--data", data, *sets("data.captions.en=MARKER.json")).code == 0
    assert run_cli("compare", "a.zip").code == 0
