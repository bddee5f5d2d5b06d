"""What a release wrote opens in every later one. These fixtures are never made again."""

import shutil
import zipfile
from pathlib import Path

import pytest

from repro.store.folder import RunFolder
from tests.support import load, run_cli

FIXTURES = Path(__file__).with_name("fixtures") / "format-1"
UNRECORDED = "begun before jobs kept a record"


@pytest.fixture
def unpacked(tmp_path):
    shutil.unpack_archive(FIXTURES / "runs-and-data.zip", tmp_path)
    return tmp_path


def test_the_archive(unpacked):
    assert run_cli("verify", FIXTURES / "archive.zip", "--data", unpacked / "data").code == 0
    assert len(run_cli("compare", FIXTURES / "archive.zip", "--format", "json").json()["cells"]) == 20


@pytest.mark.parametrize(
    ("name", "row", "language"), [("tokens", "en+jp", "jp"), ("cycle", "cycle-attn", "de")]
)
def test_a_run_verifies_captions_and_resumes(unpacked, name, row, language, ops):
    run, data = unpacked / "runs" / name, unpacked / "data"
    assert (found := run_cli("verify", run, "--data", data)).code == 0 and UNRECORDED in found.out
    first = load(run / f"rows/{row}/seed-0/test.{language}.json")[0]
    image, options = (
        data / f"scenes/{first['image_id']:04}.png",
        ["--lang", language, "--json", "--device", "cpu", "--ops", ops],
    )
    assert (
        run_cli("caption", run / f"rows/{row}/seed-0/model.npz", image, *options).json()[0]["caption"]
        == first["caption"]
    )
    longer = ["--set", "train.epochs=7", "--device", "cpu", "--data", data, "--out", run.parent, "--ops", ops]
    result = run_cli("run", run / "recipe.toml", *longer)
    assert result.code == 0 and "resuming after epoch 6" in result.err
    assert [epoch.ops for epoch in RunFolder(run).job(row, 0).history()] == ["fused"] * 6 + [ops]
    assert load(run / "run.json")["tokenizer_version"] == 1
    assert (found := run_cli("verify", run, "--data", data)).code == 0 and UNRECORDED in found.out


def test_a_job_without_a_record_is_held_to_what_its_files_say(unpacked):
    run, archive = unpacked / "runs/tokens", unpacked / "a.zip"
    assert (
        run_cli("archive", run, "-o", archive, "--with-models").code == run_cli("verify", archive).code == 0
    )
    with zipfile.ZipFile(archive) as file:
        assert UNRECORDED in file.read("tokens/README.md").decode()
    again = "run", run / "recipe.toml", "--data", unpacked / "data", "--out", run.parent
    (run / "recipe.toml").write_text((run / "recipe.toml").read_text().replace("beam = 5", "beam = 4"))
    run_cli(*again).refuses("made with decode.beam = 5")
    model = run / "rows/en/seed-0/model.npz"
    model.write_bytes(model.read_bytes()[:999])
    run_cli("archive", run, "-o", archive, "--with-models").refuses("model.npz", "damaged")
