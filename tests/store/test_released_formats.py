"""What a release wrote opens in every later one. These fixtures are never made again."""

import shutil
import zipfile

import pytest

from repro.store.bag import open_run
from repro.store.folder import RunFolder
from repro.verdict.table import RULE
from tests.support import FIXTURES, contents, load, run_cli, save, sets

FIRST = "format-1"  # from before jobs had records
RELEASES = sorted(path.name for path in FIXTURES.glob("format-*"))
UNRECORDED = "begun before jobs kept a record"
pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def unpacked(release, tmp_path):
    shutil.unpack_archive(FIXTURES / release / "runs-and-data.zip", tmp_path)
    return tmp_path


def scores(table):
    return {(cell["row"], cell["language"], cell["metric"]): cell["ours"] for cell in table["cells"]}


def test_the_archive(release, unpacked):
    archive = FIXTURES / release / "archive.zip"
    verified = run_cli("verify", archive, "--data", unpacked / "data")
    with open_run(archive) as opened:
        stored = load(opened.run.path / "table1.json")
    assert verified.code == 0 and ("retired" in verified.out) == (stored["rule"]["version"] < RULE.version)
    assert scores(run_cli("compare", archive, "--format", "json").json()) == pytest.approx(scores(stored))


@pytest.mark.parametrize("release", ["format-1-a9ce10e", "format-2"])
@pytest.mark.parametrize(
    ("part", "field"), [("cells", "ours"), ("cells", "margin"), ("claims", "difference")]
)
def test_under_a_retired_rule_all_that_it_did_not_decide_is_still_checked(unpacked, part, field):
    run = unpacked / "runs/tokens"
    stored = load(run / "table1.json")
    stored[part][0][field] = 0.9
    save(run / "table1.json", stored)
    result = run_cli("verify", run)
    assert result.code == 1 and f"{part}[0].{field} is 0.9" in result.err


@pytest.mark.parametrize("release", [FIRST])
def test_todays_verdicts_replace_those_that_the_first_rule_stored(unpacked):
    run = unpacked / "runs/tokens"
    stored = load(run / "table1.json")
    stored["claims"][0]["verdict"] = "supported"
    save(run / "table1.json", stored)
    today = run_cli("compare", run, "--format", "json").json()
    assert {claim["verdict"] for claim in today["claims"]} == {"not judged", "counted"}


@pytest.mark.parametrize(
    ("name", "row", "language", "ops"),
    [("tokens", "en+jp", "jp", "stock"), ("cycle", "cycle-attn", "de", "fused")],
)
def test_a_run_verifies_captions_and_resumes(release, unpacked, name, row, language, ops):
    run, data = unpacked / "runs" / name, unpacked / "data"
    found = run_cli("verify", run, "--data", data)
    assert found.code == 0 and (UNRECORDED in found.out) == (release == FIRST)
    first = load(run / f"rows/{row}/seed-0/test.{language}.json")[0]
    image = data / f"scenes/{first['image_id']:04}.png"
    options = "--lang", language, "--json", "--device", "cpu", "--ops", ops
    (caption,) = run_cli("caption", run / f"rows/{row}/seed-0/model.npz", image, *options).json()
    assert caption["caption"] == first["caption"]

    longer = ["--set", "train.epochs=7", "--device", "cpu", "--data", data, "--out", run.parent, "--ops", ops]
    result = run_cli("run", run / "recipe.toml", *longer)
    assert result.code == 0 and "resuming after epoch 6" in result.err
    assert [epoch.ops for epoch in RunFolder(run).job(row, 0).history()][-2:] == ["fused", ops]
    assert load(run / "run.json")["tokenizer_version"] == (1 if release == FIRST else 2)
    found = run_cli("verify", run, "--data", data)
    assert found.code == 0 and (UNRECORDED in found.out) == (release == FIRST)


def test_a_job_from_before_the_ban_kept_the_unknown_word(unpacked):
    run = unpacked / "runs/cycle"
    again = "run", run / "recipe.toml", "--device", "cpu", "--data", unpacked / "data", "--out", run.parent
    before = contents(run / "rows")
    run_cli(*again, *sets("decode.unknown=ban")).refuses('made with decode.unknown = "keep"')
    assert contents(run / "rows") == before


def test_a_run_gains_variants_and_keeps_its_finished_files(unpacked):
    run, data = unpacked / "runs/cycle", unpacked / "data"
    before, table = contents(run / "rows"), load(run / "table1.json")
    variants = sets(
        "variants.copy.of=cycle-attn", "variants.low.of=cycle-attn", "variants.low.cycle.weight=0.1"
    )
    result = run_cli(
        "run", run / "recipe.toml", *variants, "--device", "cpu", "--data", data, "--out", run.parent
    )
    assert result.code == 0 and result.err.count(", epoch 1:") == 1
    assert before.items() <= contents(run).items()
    assert scores(table).items() <= scores(load(run / "table1.json")).items()
    assert load(run / "rows/copy/seed-0/test.de.json") == load(run / "rows/cycle-attn/seed-0/test.de.json")
    assert run_cli("archive", run, "-o", unpacked / "a.zip", "--with-models").code == 0
    assert run_cli("verify", unpacked / "a.zip", "--data", data).code == 0


@pytest.mark.parametrize("release", ["format-1-a9ce10e"])
def test_a_checkpoint_of_the_grus_old_names_gives_its_model_again(unpacked):
    run, job = unpacked / "runs/cycle", unpacked / "runs/cycle/rows/dual-attn/seed-0"
    digest = load(job / "summary.json")["parameters_digest"]
    (job / "summary.json").unlink()
    options = "--device", "cpu", "--data", unpacked / "data", "--out", run.parent
    assert run_cli("run", run / "recipe.toml", *options).code == 0
    assert load(job / "summary.json")["parameters_digest"] == digest


@pytest.mark.parametrize("release", ["format-1-a9ce10e"])
def test_of_a_stored_diff_only_the_names_are_read(unpacked):
    run = unpacked / "runs/tokens"
    diff = "diff --git a/repro/.env b/repro/.env\nnew file mode 100644\n+TOKEN=SECRET\n"
    for path in run / "run.json", run / "rows/en/seed-0/job.json":
        record = load(path)
        for attempt in record["attempts"]:
            attempt["diff"] = diff
        save(path, record)
    folder = RunFolder(run)
    for record in folder.record(), folder.job("en", 0).record():
        assert record.attempts[0].changed_files == ["repro/.env"] and "SECRET" not in record.json_text()


@pytest.mark.parametrize("release", [FIRST])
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
