"""Repeating a run by its archive's README, and going on from an unpacked archive."""

import platform
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from repro.errors import InputError
from repro.files import read_npz
from repro.report.archive_pages import seed_ranges
from repro.store import provenance, source
from tests.cli.archives import ROW, members
from tests.support import (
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


def unpacked_run(run, folder):
    assert run_cli("archive", run, "-o", folder / "a.zip").code == 0
    shutil.unpack_archive(folder / "a.zip", folder / "unpacked")
    (bag,) = (folder / "unpacked").iterdir()
    return (bag / "data").rename(folder / bag.name)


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
