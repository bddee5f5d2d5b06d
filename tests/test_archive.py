import os
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import bagit
import pytest
from safetensors.numpy import save_file

from repro.data.scenes import scenes_folder
from repro.report.readme import seed_ranges
from repro.store import bag as bag_module
from repro.store import provenance
from repro.store.bag import write_bag
from repro.store.publishing import public_command
from repro.store.source import Source
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.support import TINY_TOKENS, load, resealed, run_cli, save, sets

ROW = "rows/en/seed-0"
FORMAT_1 = Path(__file__).with_name("fixtures") / "format-1"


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
    changed = Source("c0de", "a" * 40 + "-dirty", ["repro/.env"])
    monkeypatch.setattr(provenance, "_source", lambda: changed)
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
        assert b"run RECIPE --device cpu" in file.read("mine/data/report.html")
        assert b"--data DATA --out OUT" in file.read("mine/data/report.html")
        assert b"--set vision.weights=PATH" in file.read("mine/README.md")
    assert run_cli("verify", "a.zip", "--data", data, *sets("data.captions.en=MARKER.json")).code == 0
    assert run_cli("compare", "a.zip").code == 0


def test_a_command_keeps_its_shape():
    given = (
        "repro run all --yes a.toml --data=/d --seeds 1-2 --set train.epochs=3 --set vision.weights=timm/a "
        "--set data.captions.en=/x --slurm account=lab gpus=1 exclusive --out o"
    )
    assert " ".join(public_command(given.split())) == (
        "repro run all --yes RECIPE --data DATA --seeds 1-2 --set train.epochs=3 --set vision.weights=PATH "
        "--set data.captions.en=PATH --slurm OPTION gpus=1 exclusive --out OUT"
    )


def test_the_readmes_commands_give_the_table_again(bag, monkeypatch):
    readme = (bag / "README.md").read_text(encoding="utf-8")
    assert all(text in readme for text in ("> Not comparable", "Tsutsui and David", "MIT", "| T15 |"))
    assert "COCO:" not in readme and "numpy==" in (bag / "data/requirements.txt").read_text()
    monkeypatch.chdir(bag.parent)
    commands = re.findall(r"(?m)^(?:OMP\S+ )?repro ((?:verify|run|compare) .*)$", readme)
    assert [run_cli(*shlex.split(command)).code for command in commands] == [0, 0, 0]
    assert load(bag.parent / "rerun" / bag.name / "table1.json") == load(bag / "data/table1.json")
    assert list(seed_ranges([0, 1, 3, 5, 6])) == ["2", "3-3", "5-6"]
