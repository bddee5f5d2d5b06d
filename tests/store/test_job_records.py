"""Ordinary slips with a run's folder end in a refusal that names the cause, or in the right table."""

import shutil
import signal
import subprocess
import sys

import pytest

from repro.data.scenes import scenes_folder
from repro.experiment import folders
from repro.experiment.comparability import comparability, data_name
from repro.files import write_text
from repro.papers import load_recipe
from repro.papers.artificial_tokens.task import MultilingualTask
from repro.papers.base import Corpus
from repro.store import source
from tests.support import TINY_CYCLE, TINY_TOKENS, contents, load, outcome, run_cli, save, sets

pytestmark = pytest.mark.usefixtures("without_figures")
ROW, NAME = "rows/en/seed-0", "artificial-tokens-demo"


@pytest.fixture
def run(tokens_run, tmp_path):
    return shutil.copytree(tokens_run, tmp_path / "out" / NAME)


def again(run, *options):
    return run_cli("run", *TINY_TOKENS, "--out", run.parent, *options)


def no_command_takes(run, *phrases):
    run_cli("run", run / "recipe.toml", "--out", run.parent).refuses(*phrases)
    run_cli("archive", run, "-o", run.parent / "a.zip", "--with-models").refuses(*phrases)
    found = run_cli("verify", run)
    assert found.code == 1 and all(phrase in found.err for phrase in phrases)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_a_job_describes_itself(cycle_run):
    job = load(cycle_run / "rows/dual-attn+/seed-0/job.json")
    assert job["builds_on"] == load(cycle_run / "models/english+/seed-0/summary.json")["parameters_digest"]
    assert job["needs"] == "english+" and {"weights", "captions en+", "images de"} < job["inputs"].keys()
    assert {"model.npz", "test.de.json", "statistics.de.json", "summary.json"} < job["outputs"].keys()
    (attempt,) = job["attempts"]
    assert (attempt["ops"], attempt["device"], attempt["epochs"]) == ("fused", "cpu", [1, 2])
    assert all(attempt[key] for key in ("code", "threads", "blas", "seconds", "packages"))


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("learning_rate = 0.003", "learning_rate = 0.001", "train.learning_rate = 0.003"),
        ("units = 16", "units = 512", "model.units = 16"),
        ("epochs = 2", "epochs = 1", "trained for 2 epochs"),
    ],
)
def test_an_edited_recipe(run, old, new, phrase):
    edit(run / "recipe.toml", old, new)
    no_command_takes(run, ROW, phrase)
    run_cli("compare", run).refuses(ROW, phrase)


def test_a_deleted_recipe(run, tokens_run):
    (run / "recipe.toml").unlink()
    again(run, *sets("train.learning_rate=0.1")).refuses(ROW, "train.learning_rate = 0.003")
    assert again(run).code == 0 and outcome(run) == outcome(tokens_run)


def test_a_job_of_another_run(run, tmp_path):
    other = tmp_path / "other" / NAME
    assert again(other, "--rows", "en", *sets("train.learning_rate=0.01")).code == 0
    shutil.copyfile(other / ROW / "checkpoint.npz", run / ROW / "checkpoint.npz")
    result = again(run, *sets("train.epochs=3"))
    assert result.code == 1 and f"{ROW}/checkpoint.npz is of another job" in result.err
    shutil.copytree(other / "rows/en", run / "rows/en", dirs_exist_ok=True)
    no_command_takes(run, ROW, "train.learning_rate = 0.01")
    (run / ROW / "job.json").unlink()
    no_command_takes(run, ROW, "job.json is missing")


def test_a_job_under_another_name(run):
    shutil.copytree(run / ROW, run / "rows/en/seed-2")
    no_command_takes(run, "rows/en/seed-2: it holds en, seed 0")


def test_a_row_beside_another_english_model(cycle_run, tmp_path):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    summary = run / "models/english/seed-0/summary.json"
    save(summary, load(summary) | {"parameters_digest": "other"})
    assert "rows/trans/seed-0: it builds on another model" in run_cli("verify", run).err


@pytest.mark.parametrize("name", ["model.npz", "test.en.json", "statistics.en.json", "epochs.jsonl"])
def test_a_changed_output(run, name, tokens_run):
    path = run / ROW / name
    if name == "model.npz":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        edit(
            path, *{"test": ('n": "', 'n": "a '), "stat": ("[[", "[[1"), "epoc": ('s": 1', 's": 2')}[name[:4]]
        )
    no_command_takes(run, f"{ROW}: {name} is not the file that this job wrote")
    (run / ROW / "summary.json").unlink()  # as the message advises
    assert again(run).code == 0 and outcome(run) == outcome(tokens_run)


def test_other_images_under_other_names_and_the_same_ids(tmp_path):
    data, run = shutil.copytree(scenes_folder(80), tmp_path / "data"), tmp_path / "out" / NAME
    options = *sets("data.scenes=0"), "--data", data, "--rows"
    assert "Table 1, on unnamed data" in again(run, *options, "en").out
    for path in data.glob("scenes_*.json"):
        path.write_text(path.read_text().replace('"file_name": "', '"file_name": "new'))
    for path in list(data.glob("scenes/*")):
        path.rename(path.with_name(f"new{path.name}"))
    assert "Table 1, on mine" in again(run, *options, "en", *sets("data.name=mine")).out  # only renamed
    for path in data.glob("scenes_*.json"):
        path.write_text(path.read_text().replace('"new', '"other'))
    for number in range(1, 81):
        (data / f"scenes/new{number:04}.png").rename(data / f"scenes/other{81 - number:04}.png")
    again(run, *options, "jp").refuses("other inputs", "images en has")
    shutil.copytree(run / "rows", tmp_path / "joined" / NAME / "rows")
    again(tmp_path / "joined" / NAME, *options, "jp").refuses(ROW, "images en has the hash")


@pytest.mark.parametrize("damage", [bytes(4096), b"\x01"], ids=["zeros", "bit"])
def test_a_damaged_shard_is_extracted_again(damage, tokens_run, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    assert again(tmp_path / "a" / NAME, "--rows", "jp").code == 0
    (shard,) = tmp_path.glob("cache/features/*/*.npy")
    raw = bytearray(sound := shard.read_bytes())
    raw[9000 : 9000 + len(damage)] = damage if damage[1:] else [raw[9000] ^ 1]
    shard.write_bytes(raw)
    assert "80 to extract, all readable; 1 damaged" in run_cli("doctor", *TINY_TOKENS).out
    assert again(tmp_path / "b" / NAME, "--rows", "en").code == 0 and shard.read_bytes() == sound


def test_stored_features_are_not_comparable():
    assert comparability(load_recipe("cycle-attn"), Corpus(), {}).reasons == []
    (reason,) = comparability(load_recipe("cycle-attn", ["vision.features=mine"]), Corpus(), {}).reasons
    assert "nothing shows what made them" in reason


def test_the_papers_name_is_only_for_the_papers_data():
    recipe = load_recipe("artificial-tokens")
    assert data_name(recipe, Corpus()) == recipe.data.name
    assert data_name(recipe, Corpus(not_the_papers=["few"])) == "unnamed data"
    assert data_name(recipe, Corpus(not_the_papers=["few"], from_the_papers=True)).startswith("part of COCO")


def test_only_the_asked_rows_get_another_seed(run):
    assert again(run, "--rows", "en", "--seeds", "3").code == 0
    assert [path.parent.name for path in run.glob("rows/*/seed-2")] == ["en"]
    assert (
        "run: all 7 jobs have finished" in run_cli("verify", run).out
        and load(run / "table1.json")["complete"]
    )
    shutil.rmtree(run / "rows/en/seed-2")
    assert run_cli("compare", run, "--format", "json").json()["incomplete_rows"] == ["en"]


def test_an_interrupted_extension_leaves_the_table(run, tokens_run, tmp_path):
    more = sets("train.epochs=4")
    validate, seen = MultilingualTask.validate, []
    mine = [run / "claims.tex", run / "rows/en/seed-0/notes.txt"]
    for path in mine:
        path.write_text("a draft")

    def interrupted(self):
        seen.append(run_cli("status", run).out)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return validate(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MultilingualTask, "validate", interrupted)
        assert again(run, *more).code == 130
    assert "Running." in seen[-1] and seen[-1].count(" running ") == 1 and "Left: 0:00:" in seen[-1]
    assert "Interrupted; nothing is at work" in run_cli("status", run).out
    assert "the run stopped: interrupted" in (run / "log.txt").read_text()
    assert run_cli("compare", run).out == run_cli("compare", tokens_run).out
    assert run_cli("verify", run).code == again(run).code == 0 and outcome(run) == outcome(tokens_run)
    for path in mine:
        write_text(path, "mine")  # into a new file, as editors save
    assert "resuming after epoch" in again(run, *more).err and not list(run.glob("*exten*"))
    kept = [*run.glob("claims.edited-*.tex"), mine[1]]
    assert sorted(path.read_text() for path in kept) == ["a draft", "mine", "mine"]
    assert again(tmp_path / NAME, "--seeds", "2", *more).code == 0 and outcome(run) == outcome(
        tmp_path / NAME
    )
    assert len(load(run / "run.json")["attempts"]) == 4


def test_a_kill_while_an_extension_moves_in(run, monkeypatch):
    link, moved = folders._link, []

    def killed(source, target):
        moved.extend([source] * (folders.DONE in str(source)))
        if len(moved) == 15:
            raise KeyboardInterrupt
        link(source, target)

    monkeypatch.setattr(folders, "_link", killed)
    assert again(run, *sets("train.epochs=3")).code == 130
    assert (result := again(run, *sets("train.epochs=3"))).code == 0 and "epoch 3" not in result.err
    assert run_cli("verify", run).code == 0


def test_seeds_that_ran_apart_give_the_bits_of_one_run(tmp_path):
    def cycle(out, *options):
        result = run_cli("run", *TINY_CYCLE, "--rows", "cycle-attn", "--out", tmp_path / out, *options)
        assert result.code == 0, result.err
        return tmp_path / out / "cycle-attn-demo", result.err

    first, second, whole = (cycle(seeds, "--seeds", seeds)[0] for seeds in ("1", "1-2", "3"))
    assert load(second / "table1.json")["seeds"] == [1, 2]
    for kind in "rows", "models":
        shutil.copytree(second / kind, first / kind, dirs_exist_ok=True)
        shutil.copytree(first / kind, tmp_path / "new/cycle-attn-demo" / kind)
    for out in "1", "new":
        joined, said = cycle(out)
        assert outcome(joined) == outcome(whole) and ", epoch" not in said


def test_the_commit_and_the_changed_files_of_a_checkout_and_of_an_installed_copy(tmp_path):
    script = tmp_path / "clone/repro/store/source.py"
    script.parent.mkdir(parents=True)
    shutil.copyfile(source.__file__, script)
    (tmp_path / "clone/.gitignore").write_text("source.json")

    def git(*arguments):
        identity = "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", "-C", tmp_path / "clone", *identity, *arguments], text=True)

    def stamp(script):
        subprocess.run([sys.executable, "-I", script], check=True)
        return source.Source(*load(script.parents[1] / "source.json"))

    for arguments in ["init"], ["add", "."], ["commit", "-m", "a"]:
        git(*arguments)
    assert stamp(script)[1:] == (git("rev-parse", "HEAD").strip(), [])
    script.with_name("new.py").write_text("x = 1\n")
    changed = stamp(script)
    installed = shutil.copytree(script.parents[1], tmp_path / "site/repro") / "store/source.py"
    assert changed.commit.endswith("-dirty") and stamp(installed) == changed
    assert changed.changed_files == ["repro/store/new.py"]
    assert "x = 1" not in (script.parents[1] / "source.json").read_text()


def test_seeds_that_are_copied_into_an_interrupted_run_are_kept(tokens_run, tmp_path, monkeypatch):
    run = tmp_path / NAME
    assert again(run, "--rows", "en").code == 0
    with monkeypatch.context() as patch:
        patch.setattr(MultilingualTask, "test", lambda self: signal.raise_signal(signal.SIGTERM))
        assert again(run, "--rows", "en", "--seeds", "2").code == 130
    assert run_cli("verify", run).code == 0
    copied = shutil.copytree(tokens_run / "rows/en/seed-1", run / "rows/en/seed-1", dirs_exist_ok=True)
    before = contents(copied)
    for options in [], ["--seeds", "2"]:
        assert ", epoch" not in again(run, "--rows", "en", *options).err and contents(copied) == before
    assert load(run / "table1.json")["seeds"] == [0, 1]


@pytest.mark.parametrize("link", ["rows/en/seed-1", "rows/en", "rows"])
@pytest.mark.parametrize("change", ["train.epochs=3", 'score.metrics=["cider"]'])
def test_nothing_is_written_through_a_link(run, tokens_run, tmp_path, link, change):
    other = shutil.copytree(tokens_run, tmp_path / "other")
    shutil.rmtree(run / link)
    (run / link).symlink_to(other / link)
    before = contents(other)
    assert again(run).code == 0
    again(run, *sets(change)).refuses("rows/en/seed-1", "links that lead out")
    assert contents(other) == before


def test_a_finished_row_is_not_replaced_for_another_english_model(cycle_run, tmp_path):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    shutil.rmtree(run / "models/english")
    before = contents(run / "rows/trans")
    result = run_cli("run", *TINY_CYCLE, "--out", tmp_path, "--ops", "stock")  # which rounds otherwise
    assert result.code == 1 and "was finished on another english model" in result.err
    assert contents(run / "rows/trans") == before


def test_no_record_holds_an_absolute_path(tmp_path):
    data = shutil.copytree(scenes_folder(80), tmp_path / "PRIVATE")
    for path in data.glob("scenes_*.json"):
        path.write_text(path.read_text().replace('"file_name": "', f'"file_name": "{data}/scenes/'))
    options = sets("data.scenes=0", "data.images=present", f"data.captions.en={data}/scenes_en.json")
    run = tmp_path / "out" / NAME
    assert again(run, *options, f"--data={data}", "--rows", "en", "--jobs", "2").code == 0
    assert [path.name for path in run.rglob("*.json") if "PRIVATE" in path.read_text()] == []
    assert b"PRIVATE" not in (run / ROW / "model.npz").read_bytes()
    assert run_cli("verify", run, "--data", data).code == 0
