"""What an archive leaves out."""

import platform
import re
import shutil
import subprocess
import zipfile
from contextlib import suppress
from functools import partial

import pytest
from markupsafe import escape
from PIL import Image
from safetensors.numpy import save_file

from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.papers.artificial_tokens.task import MultilingualTask
from repro.progress import log
from repro.settings import leads_outside
from repro.store import provenance, source
from repro.store.folder import public_name
from repro.store.publishing import public_command
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.cli.archives import ROW, holding, members
from tests.support import (
    FIXTURES,
    TINY_TOKENS,
    load,
    run_cli,
    save,
    sets,
)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A git checkout that stands for repro's own, with a changed file and two untracked ones."""
    package = tmp_path / "MARKERcheckout/repro"
    package.mkdir(parents=True)
    (package / "model.py").write_text("units = 1\n")
    git = ["git", "-C", package.parent, "-c", "user.name=MARKER", "-c", "user.email=MARKER@example.org"]
    for command in ["init"], ["add", "."], ["commit", "-m", "MARKER"]:
        subprocess.run([*git, *command], check=True, capture_output=True)
    (package / "model.py").write_text("units = 2  # MARKERchange\n")
    (package / ".env").write_text("TOKEN=MARKERuntracked\n")
    Image.new("RGB", (8, 8)).save(package / "me.jpg", comment="MARKERuntracked")
    monkeypatch.setattr(source, "PACKAGE", package)
    monkeypatch.setattr(provenance, "_source", source.source)
    return package


def test_planted_markers_appear_nowhere(tmp_path, monkeypatch, checkout):
    """In paths, file names, references, the environment, packages, the checkout, and user and host names."""
    home = tmp_path / "my MARKERhome dir"
    data = shutil.copytree(scenes_folder(80), home / "MARKERdata")
    images = (data / "scenes").rename(data / "MARKERimages")
    captions = load(data / "scenes_en.json")
    for note in captions["annotations"]:
        note["caption"] += f" markerreference{note['id']}"
    for image in captions["images"]:
        image["file_name"] = f"/home/MARKER/private/{image['file_name']}"
    save(data / "MARKER.json", captions)
    (data / "scenes_jp.json").rename(home / "MARKERjp.json")
    save_file(seeded_tensors(ARCHITECTURES["resnet-small"]), home / "MARKER.safetensors")
    (home / "MARKER.toml").write_text('name = "mine"  # MARKER\nextends = "artificial-tokens-demo"')
    for variable in "USER", "LOGNAME", "HOSTNAME", "HF_TOKEN", "SLURM_JOB_ACCOUNT", "ANYTHING":
        monkeypatch.setenv(variable, "MARKER")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("REPRO_CACHE", str(home))
    monkeypatch.setattr(platform, "node", lambda: "MARKER.example.org")
    installed = provenance._installed() | {"marker-lab-tools": "1.0", "numpy": "2.0.0+marker"}
    monkeypatch.setattr(provenance, "_installed", lambda: installed)
    monkeypatch.chdir(home)
    paths = sets(
        "data.scenes=0",
        f"data.image_folder={images}",
        f"data.captions.en={data}/MARKER.json",
        "data.captions.jp=./../MARKERjp.json",
        "vision.weights=~/MARKER.safetensors",
    )
    command = "run", "MARKER.toml", *TINY_TOKENS[1:], *paths, f"--data={data}", "--out", "MARKERout"
    result = run_cli(*command)
    assert result.code == 0, result.err

    run = home / "MARKERout/mine"
    for error in InputError, FloatingPointError, RuntimeError, partial(PermissionError, 13):

        def failing(task, error=error):
            log.warning(f"{home} is slow")
            raise error(f"cannot read {home}/MARKER.npz")

        with monkeypatch.context() as patch, suppress(RuntimeError):
            patch.setattr(MultilingualTask, "validate", failing)
            assert run_cli(*command, "--rows", "jp", "--seeds", "2").code in (1, 2)
    assert (run / "log.txt").read_text().count(f"cannot read {home}/MARKER.npz") == 4
    with (run / "events.jsonl").open("a") as stream:
        stream.write('{"text": "MARKER')
    for name in "log.txt", "notes.txt", "figures/MARKER.svg", f"{ROW}/MARKER.txt", "workers/MARKER.txt":
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("MARKER")
    record = load(run / "run.json")
    save(run / "run.json", record | {"failures": {"en, seed 1": "MARKER"}, "a_note_of_mine": "MARKER"})
    save(run / ROW / "job.json", load(run / ROW / "job.json") | {"a_note_of_mine": "MARKER"})

    result = run_cli("archive", run, "-o", "a.zip", "--with-models")
    assert result.code == 0, result.err
    files = members("a.zip")
    assert f"mine/data/{ROW}/model.npz" in files
    assert holding("a.zip", "marker") == holding("a.zip", str(tmp_path)) == []
    assert files["mine/data/log.txt"].count(b"jp, seed 1 failed: ") == 4
    assert b"jp, seed 1 failed: the code raised an exception" in files["mine/data/log.txt"]
    assert b"--data DATA --out OUT" in files["mine/data/report.html"]
    assert b"--set vision.weights=PATH" in files["mine/README.md"]
    assert b"numpy==2.0.0\n" in files["mine/data/requirements.txt"]
    for name in "repro/.env", "repro/me.jpg", "repro/model.py":
        assert name in result.err and name.encode() in files["mine/README.md"]
    given = sets("data.captions.en=MARKER.json", "data.captions.jp=../MARKERjp.json")
    assert run_cli("verify", "a.zip", "--data", data, *given).code == 0


def test_raw_logs_only_by_flag(tokens_run, archive, tmp_path, without_figures):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    (run / "workers").mkdir()
    (run / "workers/en.0.txt").write_bytes(b"/home/MARKER \xff")
    (run / "workers/link.txt").symlink_to(archive)
    result = run_cli("archive", run, "-o", tmp_path / "a.zip", "--with-raw-logs")
    assert "They hold paths" in result.err and run_cli("verify", tmp_path / "a.zip").code == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as file:
        raw = {
            name.partition("/raw-logs/")[2]: file.read(name)
            for name in file.namelist()
            if "/raw-logs/" in name
        }
    assert raw == {name: (run / name).read_bytes() for name in ("log.txt", "workers/en.0.txt")}
    assert holding(tmp_path / "a.zip", "They hold paths") == [f"{tokens_run.name}/README.md"]
    assert not holding(archive, "raw-logs")


def test_the_report_has_generated_captions_and_no_references(tokens_run, bag):
    page = (bag / "data/report.html").read_text(encoding="utf-8")
    samples = load(tokens_run / "figures.json")["samples"]
    assert len(samples) == page.count('<div class="sample">') == 4
    for sample, shown in zip(samples, page.split('<div class="sample">')[1:], strict=True):
        assert f"Image {sample['image_id']}<" in shown and len(sample["captions"]) == 4
        assert all(f">{escape(caption['text'])}</td>" in shown for caption in sample["captions"])
    assert "<td>Reference" not in page and "leaves out the photographs" in page
    assert "<td>Reference" in (tokens_run / "report.html").read_text(encoding="utf-8")


def test_a_network_of_ones_own_is_said_to_be_left_out(
    tokens_run, archive, tmp_path, monkeypatch, without_figures
):
    (tmp_path / "my_network.py").write_text(
        "from repro.models.show_and_tell import ShowAndTell\nclass Mine(ShowAndTell): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    variant = sets("variants.own.of=en", "variants.own.network=my_network:Mine")
    assert run_cli("run", *TINY_TOKENS, "--rows", "en", *variant, "--out", tmp_path).code == 0
    result = run_cli("archive", tmp_path / tokens_run.name, "-o", tmp_path / "a.zip")
    assert "own has your own network my_network:Mine, whose module is not included" in result.err
    assert holding(tmp_path / "a.zip", "module is not included") == [f"{tokens_run.name}/README.md"]
    assert not holding(archive, "module is not included")


def test_a_diff_only_by_flag_and_only_of_tracked_files(tmp_path, checkout, without_figures):
    run_cli("run", *TINY_TOKENS, "--rows", "en", "--out", tmp_path)
    run = tmp_path / "artificial-tokens-demo"
    archive = tmp_path / "a.zip"
    readme = f"{run.name}/README.md"
    run_cli("archive", run, "-o", archive)
    assert "changed code" in run_cli("verify", archive).out
    assert b"may differ" in members(archive)[readme] and not holding(archive, "changes.diff")

    assert run_cli("archive", run, "-o", archive, "--with-diff").code == 0
    assert holding(archive, "MARKERchange") == [f"{run.name}/data/changes.diff"]
    assert b"git -C source apply" in members(archive)[readme] and not holding(archive, "MARKERuntracked")

    (checkout / "model.py").write_text("units = 3\n")
    run_cli("archive", run, "-o", archive, "--with-diff").refuses("no longer as it was")


def test_the_diff_and_paths_in_format_1_records_stay_behind(tmp_path, without_figures):
    shutil.unpack_archive(FIXTURES / "format-1-a9ce10e/runs-and-data.zip", tmp_path)
    run = tmp_path / "runs/tokens"
    diff = "diff --git a/repro/.env b/repro/.env\nnew file mode 100644\n+TOKEN=MARKER\n"
    for path in run / "run.json", *run.glob("*/*/*/job.json"):
        record = load(path)
        for attempt in [*record["attempts"], *([record] if "diff" in record else [])]:
            attempt |= {"diff": diff, "commit": "a" * 40 + "-dirty"}
        save(path, record)
    save(run / "images.json", {f"/home/MARKER/{name}": x for name, x in load(run / "images.json").items()})
    assert run_cli("archive", run, "-o", tmp_path / "a.zip").code == 0
    assert holding(tmp_path / "a.zip", "marker") == []
    assert "tokens/README.md" in holding(tmp_path / "a.zip", "repro/.env")
    assert run_cli("verify", tmp_path / "a.zip").code == 0


@pytest.mark.parametrize(
    "path", ["/home/a/1", "~/1", r"C:\Users\a\1", "c:/a/1", r"\\host\a\1", "file:///a/1", "x/../../a/1"]
)
def test_an_image_id_that_is_a_path_is_not_published(tokens_run, tmp_path, path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    splits = load(run / "splits.json")
    splits["en"]["train"][0] = path
    save(run / "splits.json", splits)
    run_cli("archive", run, "-o", tmp_path / "a.zip").refuses("splits.json", path)
    assert not (tmp_path / "a.zip").exists()


@pytest.mark.parametrize(
    "folder",
    ["$HOME/me/", "%USERPROFILE%\\me\\", " /home/me/", "C:\\me\\", "~me/", "\\\\nas\\me\\", "../me/"],
)
def test_an_images_public_name_has_no_outside_folder(folder):
    assert re.fullmatch(r"[0-9a-f]{12}/1\.png", public_name(f"{folder}1.png"))


def test_a_path_is_known_among_the_words_of_a_name():
    assert all(map(leads_outside, ["photos from /home/me/pics", "photos (C:\\Users\\me)"]))
    assert not any(map(leads_outside, ["~200 photos", "COCO / STAIR, en/jp", "see https://a.org/b/"]))


def test_a_command_keeps_its_shape():
    given = (
        "repro run all --yes a.toml --data=/d --seeds 1-2 --set train.epochs=3 --set vision.weights=timm/a "
        "--set data.captions.en=/x --slurm account=lab gpus=1 exclusive --out o"
    )
    assert " ".join(public_command(given.split())) == (
        "repro run all --yes RECIPE --data DATA --seeds 1-2 --set train.epochs=3 --set vision.weights=PATH "
        "--set data.captions.en=PATH --slurm OPTION gpus=1 exclusive --out OUT"
    )
