import os
import re
import shlex
import shutil
import zipfile

import bagit
import pytest
from safetensors.numpy import save_file

from repro.data.scenes import scenes_folder
from repro.report.readme import seed_ranges
from repro.store import bag as bag_module
from repro.store import provenance, scrubbing
from repro.store.bag import write_bag
from repro.store.source import Source
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.support import TINY_TOKENS, load, resealed, run_cli, save, sets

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


def rebagged(bag, readme=""):
    payload = {
        path.relative_to(bag / "data").as_posix(): path
        for path in (bag / "data").rglob("*")
        if path.is_file()
    }
    write_bag(bag.parent / "forged.zip", bag.name, payload, readme)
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
    assert result.code == 1 and name.rpartition("/")[2] in result.err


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
    changed = Source("c0de", "a" * 40 + "-dirty", f"+token = {os.environ['HF_TOKEN']}\n")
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
        assert b"epoch 2: words loss" in file.read("mine/data/log.txt")
        assert b"run RECIPE --device cpu" in file.read("mine/data/report.html")
        assert b"--data DATA --out OUT" in file.read("mine/data/report.html")
        assert b"--set vision.weights=PATH" in file.read("mine/README.md")
    assert run_cli("verify", "a.zip", "--data", data, *sets("data.captions.en=MARKER.json")).code == 0
    assert run_cli("compare", "a.zip").code == 0


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("cycle-attn, seed 0: with timm/resnet50.a1_in1k; see docs/departures.md", None),
        ("en+jp, seed 1: 12 of 40 updates, 1 / 2, on gpu:0", None),
        ("into /home/Doe, J/my data: disk full", "into [removed]: disk full"),
        (
            "its log is /a b/cycle-attn/workers/en.0.txt, which",
            "its log is [removed]/workers/en.0.txt, which",
        ),
        ('File "/opt/my env/repro/ops/adam.py", line 3', 'File "[removed]/ops/adam.py", line 3'),
        ("mine/x/cycle-attn is in ~/work", "OUT/cycle-attn is in [removed]"),
        ("photos/1.jpg, of the photos", "DATA/1.jpg, of the photos"),
        ("ada on node7.example.org has hf_0123456789", "[removed] on [removed] has [removed]"),
        ("from https://me:pw@example.org/a.zip", "from https://[removed]@example.org/a.zip"),
        ("*** JOB 5 ON node9 CANCELLED AT", "*** JOB 5 ON [removed] CANCELLED AT"),
    ],
)
def test_only_what_is_private_is_removed(line, shown, monkeypatch):
    for name, value in ("SLURM_JOB_NAME", "cycle-attn"), ("USER", "ada"), ("HF_TOKEN", "hf_0123456789"):
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(scrubbing.platform, "node", lambda: "node7.example.org")
    command = ["repro", "run", "cycle-attn", "--data", "photos/", "--out=mine/x"]
    assert scrubbing.scrub_text(line, [command]) == (shown or line)


def test_a_command_keeps_its_shape():
    given = (
        "repro run all --yes a.toml --data=/d --seeds 1-2 --set train.epochs=3 --set vision.weights=timm/a "
        "--set data.captions.en=/x --slurm account=lab gpus=1 exclusive --out o"
    )
    assert " ".join(scrubbing.scrub_command(given.split())) == (
        "repro run all --yes RECIPE --data DATA --seeds 1-2 --set train.epochs=3 --set vision.weights=timm/a "
        "--set data.captions.en=PATH --slurm account=ACCOUNT gpus=1 exclusive --out OUT"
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


def test_a_readme_with_another_headline_fails(bag):
    readme = (bag / "README.md").read_text(encoding="utf-8").replace("2 are ", "2 are supported, and 0 are ")
    result = run_cli("verify", rebagged(bag, readme))
    assert result.code == 1 and "README.md: the headline" in result.err


def test_the_log_has_the_device_and_the_preflight(bag):
    log = (bag / "data/log.txt").read_text()
    assert all(text in log for text in ("device: CPU", "ops: fused equals", "disk: needs", "% of the run's"))


def test_changed_code_is_said_and_its_diff_kept(tmp_path, monkeypatch, without_figures):
    monkeypatch.setattr(provenance, "_source", lambda: Source("c0de", "a" * 40 + "-dirty", "+ a change\n"))
    run_cli("run", *TINY_TOKENS, "--rows", "en", "--out", tmp_path)
    run_cli("archive", tmp_path / "artificial-tokens-demo", "-o", tmp_path / "a.zip")
    assert "code: commit aaaaaaaaaaaa with changed code" in run_cli("verify", tmp_path / "a.zip").out
    with zipfile.ZipFile(tmp_path / "a.zip") as file:
        assert file.read("artificial-tokens-demo/data/changes.diff") == b"+ a change\n"
        assert b"git -C source apply" in file.read("artificial-tokens-demo/README.md")
