"""An archive's log.txt tells what happened, and a run's own log only what happened to that run."""

import re
import shutil
import zipfile

import pytest

from repro.papers.artificial_tokens.task import MultilingualTask
from repro.store.events import FAILURE_KINDS, OTHER_FAILURE, failure_kind
from repro.store.folder import RunFolder
from tests.support import FIXTURES, TINY_TOKENS, load, run_cli, save

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  "
pytestmark = pytest.mark.usefixtures("without_figures")


def log_of(run, archive):
    """The log's paragraphs, by their first lines."""
    assert run_cli("archive", run, "-o", archive).code == run_cli("verify", archive).code == 0
    with zipfile.ZipFile(archive) as file:
        (name,) = (name for name in file.namelist() if name.endswith("/data/log.txt"))
        return {part.partition("\n")[0]: part for part in file.read(name).decode().split("\n\n")}


def test_commands_checks_resumptions_and_failures(tmp_path, monkeypatch):
    validate = MultilingualTask.validate
    errors = iter([None, KeyboardInterrupt(), None, FloatingPointError("the loss is not finite")])

    def unsteady(task):
        if error := next(errors, None):
            raise error
        return validate(task)

    monkeypatch.setattr(MultilingualTask, "validate", unsteady)
    command = "run", *TINY_TOKENS, "--rows", "en,jp", "--out", tmp_path
    assert [run_cli(*command).code, run_cli(*command).code] == [130, 1]
    run = tmp_path / "artificial-tokens-demo"
    log = log_of(run, tmp_path / "a.zip")
    first, second = log["Command 1 of 2"], log["Command 2 of 2"]
    assert re.search(f"{TIME}began: repro run artificial-tokens-demo", first)
    assert all(text in first for text in ("device: CPU", "data: 80 images", "the self-check passed"))
    assert re.search(f"{TIME}the run stopped: it was interrupted$", first)
    assert re.search(f"{TIME}warning: jp, seed 0 failed: the training diverged\n{TIME}ended$", second)
    steps = re.findall(r"began on cpu|epoch \d:|stopped|resumed after epoch \d|finished", log["en, seed 0"])
    assert steps == ["began on cpu", "epoch 1:", "stopped", "resumed after epoch 1", "epoch 2:", "finished"]
    assert log["jp, seed 0"].endswith("FAILED: the training diverged\n")

    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "unpacked")
    assert log_of(tmp_path / "unpacked" / run.name / "data", tmp_path / "b.zip") == log

    assert run_cli(*command).code == 0
    later = log_of(run, tmp_path / "a.zip")
    assert "the training diverged" in later["Command 2 of 3"] and "FAILED" not in later["jp, seed 0"]


def test_a_killed_command_has_no_end(tokens_run, tmp_path):
    run = shutil.copytree(tokens_run, tmp_path / "run")
    (run / "events.jsonl").write_bytes((run / "events.jsonl").read_bytes()[:-20])
    assert "it was killed" in log_of(run, tmp_path / "a.zip")["Command 1 of 1"]


@pytest.mark.parametrize("release", sorted(path.name for path in FIXTURES.glob("format-*")))
def test_a_run_of_an_earlier_release_gets_a_log_from_its_records(release, tmp_path):
    shutil.unpack_archive(FIXTURES / release / "runs-and-data.zip", tmp_path)
    run = RunFolder(tmp_path / "runs/cycle")
    failures = {"english, seed 1": "/home/MARKER/checkpoint.npz has another model's layout."}
    save(run.path / "run.json", load(run.path / "run.json") | {"failures": failures})
    log = log_of(run.path, tmp_path / "a.zip")
    for folder in run.job_folders():
        shown = re.findall(r"epoch (\d+):.*validation: cider ([\d.]+)", log[f"{folder.name}, seed 0"])
        assert shown == [(str(entry.epoch), f"{entry.cider:.4f}") for entry in folder.history()]
    whole = "".join(log.values())
    assert len(re.findall(f"{TIME}began: repro run", whole)) == len(run.record().attempts)
    assert "seed 1 failed: its checkpoint could not be used" in whole and "MARKER" not in whole


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("it needs english+, which failed", "a job that it needs"),
        ("its log is /a/en.0.txt, which says: the parameters are not finite", "diverged"),
        ("its log is /a/en.0.txt; it was killed by SIGKILL", "killed"),
        ("its log is /a/1.out, which says: slurmstepd: error: Detected 1 oom_kill event", "memory"),
        ("its log is /a/en.0.txt, which says: KeyError: '/a'", "exception"),
        ("/a/checkpoint.npz: No space left on device. Free some disk space.", "disk"),
        ("its log is /a/en.0.txt", "without a message"),
        ("cannot read /a/1.jpg: it is damaged", "a file or a setting"),
    ],
)
def test_the_kind_of_a_failure(cause, kind):
    assert kind in failure_kind(cause)


def test_a_kind_stays_itself_when_an_archive_is_archived_again():
    kinds = [*FAILURE_KINDS, OTHER_FAILURE]
    assert list(map(failure_kind, kinds)) == kinds


def test_a_runs_log_has_no_line_of_another_recipe(tmp_path):
    names = "alpha", "beta"
    for name in names:
        (tmp_path / f"{name}.toml").write_text(f'name = "{name}"\nextends = "artificial-tokens-demo"')
    recipes = [tmp_path / f"{name}.toml" for name in names]
    assert run_cli("run", *recipes, *TINY_TOKENS[1:], "--rows", "en", "--out", tmp_path).code == 0
    for name, other in names, names[::-1]:
        for file in "log.txt", "events.jsonl":
            text = (tmp_path / name / file).read_text()
            assert (
                f"{name}: rows" in text
                and "data: 80 images" in text
                and "device: CPU" in text
                and other not in text
            )
