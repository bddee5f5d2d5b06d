import io
import platform
import re
import shlex
import shutil
import subprocess
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import bagit
import numpy as np
import pytest
from markupsafe import escape
from PIL import Image
from safetensors.numpy import save_file

from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.files import read_npz
from repro.papers.artificial_tokens.task import MultilingualTask
from repro.progress import log
from repro.report.archive_pages import seed_ranges
from repro.settings import leads_outside
from repro.store import bag as bag_module
from repro.store import provenance, source
from repro.store.bag import write_bag
from repro.store.folder import public_name
from repro.store.publishing import public_command
from repro.vision.weights import ARCHITECTURES, seeded_tensors
from tests.support import (
    FIXTURES,
    TINY_CYCLE,
    TINY_TOKENS,
    contents,
    load,
    outcome,
    resealed,
    run_cli,
    save,
    sets,
)

ROW = "rows/en/seed-0"
FORMAT_1 = FIXTURES / "format-1"


@pytest.fixture(scope="module")
def archive(tokens_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "run.zip"
    assert run_cli("archive", tokens_run, "-o", path).code == 0
    return path


@pytest.fixture
def bag(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    return next((tmp_path / "unpacked").iterdir())


def unpacked_run(run, folder):
    assert run_cli("archive", run, "-o", folder / "a.zip").code == 0
    shutil.unpack_archive(folder / "a.zip", folder / "unpacked")
    (bag,) = (folder / "unpacked").iterdir()
    return (bag / "data").rename(folder / bag.name)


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


def members(archive):
    """Each member's name and bytes, with the arrays of models unpacked."""
    with zipfile.ZipFile(archive) as file:
        found = {name: name.encode() + file.read(name) for name in file.namelist()}
    for name in [name for name in found if name.endswith(".npz")]:
        found[name] += b"".join(members(io.BytesIO(found[name][len(name) :])).values())
    return found


def holding(archive, text):
    return [name for name, raw in members(archive).items() if text.lower().encode() in raw.lower()]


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
    shutil.unpack_archive(FORMAT_1.with_name("format-1-a9ce10e") / "runs-and-data.zip", tmp_path)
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


def test_the_readmes_commands_give_the_archives_jobs(tmp_path, monkeypatch, without_figures):
    """The seeds have different --ops, and only one row has a second seed."""
    monkeypatch.setattr(provenance, "_source", lambda: source.Source("c0de", "a" * 40, []))
    monkeypatch.chdir(tmp_path)
    assert run_cli("run", *TINY_TOKENS, "--rows", "en,jp", "--ops", "stock").code == 0
    assert run_cli("run", *TINY_TOKENS, "--rows", "en", "--seeds", "1-1", "--ops", "fused").code == 0
    name = "artificial-tokens-demo"
    run_cli("archive", f"runs/{name}", "-o", "a.zip")
    shutil.unpack_archive("a.zip")
    readme = Path(name, "README.md").read_text(encoding="utf-8")
    assert all(text in readme for text in ("> Not comparable", "Tsutsui and David", "MIT", "| T15 |"))
    assert "COCO:" not in readme and "may differ" not in readme

    commands = re.findall(r"(?m)^(?:OMP\S+ )?repro ((?:verify|run|compare) .*)$", readme)
    assert [run_cli(*shlex.split(command)).code for command in commands] == [0, 0, 0, 0]
    assert outcome(Path("rerun", name)) == outcome(Path("runs", name))
    assert list(seed_ranges([0, 1, 3, 5, 6])) == ["2", "3-3", "5-6"]


def test_an_unpacked_archive_takes_more_seeds(tokens_run, tmp_path, without_figures):
    first = shutil.copytree(tokens_run, tmp_path / "first")
    for folder in [*first.glob("rows/*/seed-1")]:
        shutil.rmtree(folder)
    save(first / "run.json", load(first / "run.json") | {"seeds": [0]})
    run = unpacked_run(first, tmp_path)
    result = run_cli("run", *TINY_TOKENS, "--seeds", "2", "--out", run.parent)
    assert result.code == 0 and "seed 1, epoch" in result.err and "seed 0, epoch" not in result.err
    assert (
        run_cli("compare", run, "--format", "json").out
        == run_cli("compare", tokens_run, "--format", "json").out
    )


@pytest.mark.parametrize(
    ("setting", "model"), [("cycle.weight=2", "models/english"), ("decode.beam=1", "rows/cycle-attn")]
)
def test_a_job_whose_model_the_archive_left_out_is_refused_at_once(setting, model, cycle_run, tmp_path):
    run = unpacked_run(cycle_run, tmp_path)
    before = contents(run)
    variant = sets("variants.new.of=cycle-attn", f"variants.new.{setting}")
    result = run_cli("run", *TINY_CYCLE, *variant, "--out", run.parent)
    assert result.code == 2 and f"new, seed 0 needs {model}/seed-0/model.npz" in result.err
    assert contents(run) == before


def test_an_npz_that_is_not_there_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match=r"(?i)no such file") as caught:
        read_npz(tmp_path / "model.npz", "model.npz", "")
    assert "damaged" not in str(caught.value)


def test_the_pages_of_a_run_that_began_on_a_gpu_and_ended_on_a_cpu(tokens_run, tmp_path, without_figures):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    record = load(run / ROW / "job.json")
    (attempt,) = record["attempts"]
    attempt["started"] = "2020-01-01T00:00:00+00:00"
    attempt["hardware"]["gpu"] = "A card"
    attempt["versions"] = {"python": platform.python_version(), "numpy": "2.0.0", "cupy-cuda12x": "14.2.0"}
    attempt["packages"] = ["cupy-cuda12x==14.2.0", "numpy==2.0.0"]
    save(run / ROW / "job.json", record)
    assert run_cli("archive", run, "-o", tmp_path / "a.zip").code == 0
    files = members(tmp_path / "a.zip")
    readme = files["artificial-tokens-demo/README.md"].decode()
    assert "--device gpu" in readme and "--device cpu" in readme and "'./source[cuda12]'" in readme
    assert re.search(r"\| Machines \| A card, Python \S+; .+, Python \S+ \|", readme)
    assert "more than one machine" in readme and "more than one version of numpy." in readme
    assert "gives the same table" not in readme
    report = files["artificial-tokens-demo/data/report.html"].decode()
    first, last = re.findall(r"Jobs ran on.*", report)
    assert "A card" in first and "numpy 2.0.0" in first and "no GPU" in last
    pins = files["artificial-tokens-demo/data/requirements.txt"].decode().split()
    assert [pin for pin in pins if pin.startswith(("cupy-cuda12x", "numpy"))] == [
        "cupy-cuda12x==14.2.0",
        f"numpy=={np.__version__}",
    ]


def test_the_readme_names_a_job_that_no_command_makes_again(tokens_run, tmp_path, without_figures):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    epochs = run / ROW / "epochs.jsonl"
    epochs.write_text(epochs.read_text().replace("fused", "stock", 1))
    resealed(run / ROW)
    run_cli("archive", run, "-o", tmp_path / "a.zip")
    readme = members(tmp_path / "a.zip")["artificial-tokens-demo/README.md"].decode()
    assert "may differ" in readme and re.findall(r"\S+, seed \d", readme) == ["en, seed 0"]


def test_the_readme_names_a_variant_that_its_base_would_bring_along(tokens_run, tmp_path, without_figures):
    run = shutil.copytree(tokens_run, tmp_path / tokens_run.name)
    variant = sets("variants.greedy.of=en", "variants.greedy.decode.beam=1")
    assert run_cli("run", *TINY_TOKENS, *variant, "--ops", "stock", "--out", tmp_path).code == 0
    run_cli("archive", run, "-o", tmp_path / "a.zip")
    readme = members(tmp_path / "a.zip")[f"{run.name}/README.md"].decode()
    assert re.findall(r"\S+, seed \d", readme) == ["greedy, seed 0", "greedy, seed 1"]
