"""A user's files in a run are passed over, and no edit of a page or a figure is lost."""

import shutil
import zipfile
from pathlib import Path

import pytest

from repro.files import file_digest
from repro.report import plots
from repro.store import pages
from repro.store.pages import RUN_PAGES, write_page
from tests.support import FIXTURES, TINY_TOKENS, load, outcome, run_cli, save, sets

JOB = "rows/jp/seed-0"
MINE = (
    "test.jp.corrected.json",
    "test.jp copy.json",
    "test.en.json",
    "statistics.old.json",
    "statistics.jp.2.json",
)


@pytest.fixture
def run(tokens_run, tmp_path):
    return shutil.copytree(tokens_run, tmp_path / tokens_run.name)


def again(run, *options):
    result = run_cli("run", *TINY_TOKENS, *options, "--out", run.parent)
    assert result.code == 0, result.err
    return result


def archived(run):
    """All names and bytes of the run's archive."""
    path = run.parent / "a.zip"
    assert run_cli("archive", run, "-o", path).code == run_cli("verify", path).code == 0
    with zipfile.ZipFile(path) as file:
        return b"".join(name.encode() + file.read(name) for name in file.namelist())


def moved_aside(folder):
    return {
        path.name.replace(path.suffixes[-2], ""): path.read_bytes() for path in folder.rglob("*.edited-*")
    }


def test_files_that_are_named_like_outputs_are_passed_over(run, tokens_run, without_figures):
    for name in MINE:
        save(run / JOB / name, [{"image_id": 1, "caption": "MARKER"}])
    assert b"MARKER" not in archived(run)
    (run / JOB / "summary.json").unlink()
    again(run)
    assert b"MARKER" not in (found := archived(run)) and b"corrected" not in found
    assert outcome(tokens_run).items() <= outcome(run).items()
    assert all((run / JOB / name).exists() for name in MINE)


def test_a_users_file_that_an_earlier_release_recorded_stays_behind(run, without_figures):
    mine = save(run / JOB / MINE[0], "MARKER")
    record = load(run / JOB / "job.json")
    record["outputs"][mine.name] = file_digest(mine)
    save(run / JOB / "job.json", record)
    assert b"MARKER" not in (found := archived(run)) and b"corrected" not in found
    mine.unlink()
    assert run_cli("verify", run).code == 0


def test_a_job_without_a_record_does_not_claim_a_users_file(tmp_path, without_figures):
    shutil.unpack_archive(FIXTURES / "format-1/runs-and-data.zip", tmp_path)
    for name in MINE:
        save(tmp_path / "runs/tokens" / JOB / name, "MARKER")
    assert b"MARKER" not in archived(tmp_path / "runs/tokens")


def test_edited_pages_are_moved_aside_and_made_again(run):
    fresh = {name: (run / name).read_bytes() for name in RUN_PAGES if (run / name).exists()}
    assert len(fresh) > 6
    for name in fresh:
        (run / name).write_bytes(fresh[name] + b"MARKER")
    said = again(run).err
    assert all(f"{run / name} has been edited, so it is kept as" in said for name in fresh)
    assert moved_aside(run) == {Path(name).name: fresh[name] + b"MARKER" for name in fresh}
    assert all((run / name).read_bytes() == fresh[name] for name in fresh if name != "report.html")


def test_more_epochs_replace_only_the_unchanged_pages(run, without_figures):
    before = (run / "table1.md").read_bytes()
    (run / "table1.tex").write_bytes(b"mine")
    assert "table1.tex has been edited" in again(run, *sets("train.epochs=3")).err
    assert moved_aside(run) == {"table1.tex": b"mine"} and (run / "table1.md").read_bytes() != before


def test_the_pages_of_an_unpacked_archive_count_as_unchanged(run, tmp_path, without_figures):
    archived(run)
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "unpacked")
    shutil.rmtree(run)
    (tmp_path / "unpacked" / run.name / "data").rename(run)
    again(run)
    assert moved_aside(run) == {}


def test_an_edited_figure_is_moved_aside(tokens_run, tmp_path, monkeypatch):
    monkeypatch.setattr("repro.report.pictures.pictures", lambda *arguments: {})  # which are slow to draw
    command = "compare", tokens_run, "--figures", tmp_path
    assert run_cli(*command).code == 0
    drawn = (tmp_path / "scores.svg").read_bytes()
    edits = {"scores.svg": drawn.replace(b"CIDEr", b"Mine"), "curves.pdf": b"saved by another program"}
    for name, content in edits.items():
        (tmp_path / name).write_bytes(content)
    result = run_cli(*command)
    assert result.code == 0 and result.err.count("has been edited, so it is kept as") == 2
    assert moved_aside(tmp_path) == edits and (tmp_path / "scores.svg").read_bytes() == drawn


@pytest.mark.parametrize("epochs", [1, 2], ids=["as it is", "with more epochs"])
def test_no_figure_outlives_its_numbers(epochs, tmp_path, monkeypatch):
    def only_claims(results, table):
        return {"claims": plots.claims_plot(table)} if table.variants else {}

    monkeypatch.setattr(plots, "plots", only_claims)  # the others are slow to draw
    monkeypatch.setattr("repro.report.pictures.pictures", lambda *arguments: {})
    command = "run", *TINY_TOKENS, "--rows", "en", "--out", tmp_path
    run, mine = tmp_path / "artificial-tokens-demo", tmp_path / "mine"
    assert run_cli(*command, *sets("train.epochs=1", "variants.greedy.of=en")).code == 0
    assert run_cli("compare", run, "--figures", mine).code == 0 and (run / "figures/claims.svg").exists()
    (mine / "claims.svg").write_bytes(b"edited")
    shutil.rmtree(run / "rows/greedy")
    assert run_cli(*command, *sets(f"train.epochs={epochs}")).code == 0
    assert run_cli("compare", run, "--figures", mine).code == 0
    assert list(run.glob("figures/*.svg")) == [] and "greedy" not in (run / "figures.json").read_text()
    assert [path.read_bytes() for path in mine.glob("claims.*")] == [b"edited"]
    assert moved_aside(mine) == {"claims.svg": b"edited"}


def test_a_page_without_a_record_is_kept_unless_it_would_stay_the_same(tmp_path):
    for name, content in ("same.tex", b"new"), ("other.tex", b"old"):
        (tmp_path / name).write_bytes(content)
        write_page(tmp_path / name, b"new")
    assert moved_aside(tmp_path) == {"other.tex": b"old"}


def test_each_edit_is_kept_and_an_interrupted_write_is_no_edit(tmp_path, monkeypatch):
    path = tmp_path / "a.tex"
    for edit in b"first", b"second":
        path.write_bytes(edit)
        write_page(path, b"ours")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(pages, "atomic_path", None)
        write_page(path, b"never written")
    write_page(path, b"new")
    assert sorted(each.read_bytes() for each in tmp_path.glob("a.*")) == [b"first", b"new", b"second"]
