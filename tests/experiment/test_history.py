"""A run's history never shows: a command is refused and changes nothing, or ends as in an empty folder.

REPRO_HISTORIES=N is the long form. It tries more values of each setting, and N sequences for each paper.
"""

import itertools
import os
import random
import shutil
from typing import Literal, NamedTuple, get_args, get_origin

import numpy as np
import pytest

from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.experiment import plan
from repro.files import bytes_digest, json_text
from repro.models.show_and_tell import ShowAndTell
from repro.papers import PAPERS, load_recipe
from repro.settings import Settings, flatten, setting
from tests.support import contents, load, outcome, run_cli, save, sets

pytestmark = pytest.mark.usefixtures("without_figures", "remembered_fingerprints")
HISTORIES = int(os.environ.get("REPRO_HISTORIES", "0"))
SCENES = 20
TINY = {
    "name": "run",
    "data.scenes": 0,
    "data.captions.de": "scenes_de.json",
    "vision.size": 32,
    "model.units": 6,
    "text.min_count": 1,
    "train.epochs": 1,
    "decode.beam": 2,
    "decode.max_length": 6,
    "score.protocol": "plain",
    "score.metrics": ["cider", "bleu4"],
}
SETTINGS = {
    "artificial-tokens": TINY | {"split.validation": 3, "split.test": 3, "rows": ["en", "en+jp"]},
    "cycle-attn": TINY | {"model.attention": 4, "model.encoder": 4, "rows": ["trans", "cycle-attn"]},
}
# The values that cannot be told from a setting's type: names of files, languages and rows.
NAMED_VALUES = {
    "rows": [["jp"], ["soft-attn"]],
    "data.languages": [["fr", "de"], ["en", "jp", "de"], ["de", "en"]],
    "data.captions": [{"jp": "scenes_de.json"}],
    "data.folder": ["reversed"],
    "data.image_folder": ["mirrored"],
    "data.scenes": [SCENES, SCENES + 1],
    "split.file": ["split.json"],
    "split.order": ["each", "en", "jp"],
    "text.tokenizers": [{"en": "whitespace"}, {"jp": "whitespace"}, {"de": "no-punctuation"}],
    "multilingual.whole_files": [["en"]],
}


@pytest.fixture(scope="module")
def remembered_fingerprints():
    """No network is edited here, and measuring them takes as long as the rest of a refused command."""
    measure = plan.fingerprints
    known = {}

    def remembered(jobs):
        networks = tuple((job.name, job.network) for job in jobs)
        if networks not in known:
            known[networks] = measure(jobs)
        return known[networks]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "fingerprints", remembered)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Scenes of which some lack Japanese, with a third language and other files for the paths to name."""
    folder = shutil.copytree(scenes_folder(SCENES), tmp_path_factory.mktemp("history") / "data")
    japanese = load(folder / "scenes_jp.json")
    japanese["images"] = [image for image in japanese["images"] if image["id"] <= 16]
    japanese["annotations"] = [each for each in japanese["annotations"] if each["image_id"] <= 16]
    save(folder / "scenes_jp.json", japanese)
    save(folder / "split.json", {"train": list(range(1, 11)), "val": [11, 12], "test": [13, 14]})
    for path in list(folder.glob("multi30k/**/*.en")):
        shutil.copyfile(path, path.with_suffix(".fr"))
    for path in shutil.copytree(folder / "multi30k", folder / "reversed").rglob("*.de"):
        path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    images = sorted(folder.glob("scenes/*.png"))
    (folder / "mirrored").mkdir()
    for image, other in zip(images, reversed(images), strict=True):
        shutil.copyfile(image, folder / "mirrored" / other.name)
    return folder


def overrides(settings):
    return [f"{key}={json_text(value, indent=None).strip()}" for key, value in flatten(settings).items()]


def result_of(run):
    """A model's header has the recipe, with the settings that it does not read. So its arrays are hashed."""
    found = outcome(run)
    for name in (name for name in found if name.endswith(".npz")):
        with np.load(run / name) as arrays:
            found[name] = bytes_digest(b"".join(arrays[key].tobytes() for key in arrays if key != "about"))
    return found


class Runs:
    """Gives commands to the runs of one paper, and knows what each gives in an empty folder."""

    def __init__(self, paper, data, folders):
        self.paper = paper
        self.data = data
        self.folders = folders
        self.made = {}

    def command(self, out, changes, seeds=()):
        settings = sets(*overrides(SETTINGS[self.paper] | changes))
        seeds = ["--seeds", f"{seeds[0]}-{seeds[-1]}"] if seeds else []
        places = "--data", self.data, "--out", out
        return run_cli("run", f"{self.paper}-demo", *settings, *seeds, *places, "--device=cpu", "--ops=stock")

    def fresh(self, changes, jobs):
        """Return a folder that was asked for just these rows and seeds: at once, if one command can."""
        key = repr((SETTINGS[self.paper] | changes | {"rows": []}, sorted(jobs)))
        if key not in self.made:
            out = self.folders.mktemp("fresh")
            seeds = sorted({seed for _, seed in jobs})
            rows = {seed: sorted(row for row, its in jobs if its == seed) for seed in seeds}
            ranges = itertools.groupby(seeds, lambda seed: (rows[seed], seed - seeds.index(seed)))
            commands = [(names, list(group)) for (names, _), group in ranges]
            # A variant runs whenever its base does, so it is named only from its first seed on.
            for names, group in sorted(commands, key=lambda command: "v" in command[0]):
                variants = {} if "v" in names else {"variants": {}}
                result = self.command(out, changes | variants | {"rows": names}, group)
                assert result.code == 0, result.err
            self.made[key] = out
        return self.made[key]

    def finished(self):
        return self.fresh({}, {(row, 0) for row in SETTINGS[self.paper]["rows"]})

    def holds(self, out, changes, seeds):
        """Give the command, and hold it to the invariant. Return whether it was accepted."""
        settings = SETTINGS[self.paper] | changes
        run = out / settings["name"]
        rows = [*settings["rows"]]
        rows += [name for name, variant in changes.get("variants", {}).items() if variant["of"] in rows]
        jobs = set(itertools.product(rows, seeds))
        for folder in run, run / f"extension-{settings['train.epochs']}":
            begun = folder.glob("rows/*/seed-*/job.json")
            jobs |= {(path.parts[-3], int(path.parts[-2].removeprefix("seed-"))) for path in begun}
        before = contents(out)
        result = self.command(out, changes, seeds)
        if result.code:
            result.refuses()
            assert contents(out) == before, result.err
            return False
        found = result_of(run)
        expected = result_of(self.fresh(changes, jobs) / run.name)
        unused = {name for name in found.keys() - expected if name.startswith("models/")}  # no row needs them
        assert {name: found[name] for name in found.keys() - unused} == expected
        assert load(run / "table1.json")["complete"] and run_cli("verify", run).code == 0
        return True


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    return {paper: Runs(paper, data, tmp_path_factory) for paper in PAPERS}


def settings_in(section, prefix=""):
    """Yield each setting of the schema: its dotted key, its type, and its value in this recipe."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Settings):
            yield from settings_in(value, f"{prefix}{name}.")
        else:
            yield prefix + name, field.annotation, value


def other_values(kind, value):
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    match value:
        case bool():
            return [not value]
        case int():
            return [value + 1, value - 1]
        case float():
            return [value / 2 or 0.5, 0.0]
        case str():
            return [f"{value}-2"]
        case list():
            return [value[:-1], value[::-1]]
        case dict():
            return []
    raise TypeError(f"say here which other values a {kind} has")


def changes_of(paper):
    """Yield a change of each setting. Only one that the schema fixes for this paper has none."""
    base = overrides(SETTINGS[paper])

    def is_valid(change):
        try:
            changed = load_recipe(recipe.paper + "-demo", [*base, *overrides(change)])
            return changed != recipe and bool(plan.chosen_jobs(changed))
        except InputError:
            return False

    recipe = load_recipe(f"{paper}-demo", base)
    variants = {"variants": [{"v": {"of": recipe.rows[0], "decode": {"beam": 1}}}]}
    for key, kind, value in settings_in(recipe):
        values = [*(NAMED_VALUES | variants).get(key, ()), *other_values(kind, value)]
        assert values, f"NAMED_VALUES needs a value for {key}"
        valid = [each for each in values if is_valid({key: each})]
        for number, each in enumerate(valid if HISTORIES else valid[:1]):
            yield pytest.param(paper, {key: each}, id=f"{paper}-{key}-{number}")


@pytest.mark.parametrize(("paper", "change"), [case for paper in PAPERS for case in changes_of(paper)])
def test_a_finished_run_refuses_a_changed_setting_or_ends_as_a_fresh_one(runs, paper, change, tmp_path):
    accepted = runs[paper].holds(shutil.copytree(runs[paper].finished(), tmp_path / "out"), change, [0])
    assert accepted or all(setting(key).binds in ("train", "inputs", "path") for key in flatten(change))


def test_an_input_whose_name_comes_or_goes_is_a_difference(runs, tmp_path):
    tokens = runs["artificial-tokens"]
    assert tokens.command(tmp_path, {"multilingual.whole_files": ["en"]}).code == 0
    tokens.command(tmp_path, {}).refuses("with captions en:whole", "without captions en", 'files = ["en"]')
    job = "run/rows/en+jp/seed-0"
    shutil.copytree(tokens.finished() / job, tmp_path / job, dirs_exist_ok=True)
    run_cli("compare", tmp_path / "run").refuses("without captions en:whole")


class Early(ShowAndTell):
    """No fingerprint tells it from a class that differs only after many updates."""


class Late(Early):
    pass


@pytest.mark.parametrize("is_recorded", [True, False], ids=["today", "0.2.0"])
def test_a_variants_class_is_a_part_of_its_key(runs, is_recorded, tmp_path):
    tokens = runs["artificial-tokens"]
    early, late = (
        {"variants": {"v": {"of": "en", "network": f"{__name__}:{name}"}}} for name in ("Early", "Late")
    )
    out = shutil.copytree(tokens.finished(), tmp_path / "out")
    assert tokens.command(out, early).code == 0
    if not is_recorded:
        record = load(out / "run/rows/v/seed-0/job.json")
        del record["network_class"]
        save(out / "run/rows/v/seed-0/job.json", record)
    tokens.command(out, late).refuses("rows/v/seed-0", ":Early, and the run has", ":Late")
    assert tokens.command(out, early).code == 0


def interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize("change", [{"score.protocol": "coco"}, {"score.metrics": ["cider"]}])
def test_scores_are_shown_only_under_their_own_settings(runs, change, tmp_path, monkeypatch):
    tokens = runs["artificial-tokens"]
    run = shutil.copytree(tokens.finished(), tmp_path / "out") / "run"
    (run / "table1.tex").write_text("mine")
    monkeypatch.setattr("repro.experiment.scoring.score_tests", interrupt)
    monkeypatch.setattr("repro.experiment.preflight.check_datasets", lambda *arguments: [])  # it starts Java
    assert tokens.command(run.parent, change).code == 130
    assert [path.read_text() for path in (*run.glob("table1.*"), *run.glob("*.html"))] == ["mine"]
    assert run_cli("archive", run, "-o", tmp_path / "a.zip").code == 0
    for path in run, tmp_path / "a.zip":
        table = run_cli("compare", path, "--format", "json").json()
        assert {cell["ours"] for cell in table["cells"]} == {None} and not table["complete"]
        assert "INCOMPLETE" in (verified := run_cli("verify", path)).out and verified.code == 0


def test_a_run_forgets_the_jobs_that_never_began(runs, tmp_path, monkeypatch):
    tokens = runs["artificial-tokens"]
    with monkeypatch.context() as patch:
        patch.setattr("repro.experiment.jobs.train", interrupt)
        assert tokens.command(tmp_path, {"rows": ["en", "jp", "en+jp"]}, range(30)).code == 130
    assert "0 of 90 jobs" in run_cli("status", tmp_path / "run").out
    assert tokens.holds(tmp_path, {"rows": ["jp"]}, [0, 1])
    assert "3 of 3 jobs" in run_cli("status", tmp_path / "run").out


def test_a_row_is_not_shown_without_the_model_that_it_builds_on(runs, tmp_path):
    run = shutil.copytree(runs["cycle-attn"].finished(), tmp_path / "out") / "run"
    (run / "models/english/seed-0/summary.json").unlink()
    assert "0 of 3 jobs" in run_cli("status", run).out
    assert run_cli("compare", run, "--format", "json").json()["incomplete_rows"] == ["trans", "cycle-attn"]
    assert runs["cycle-attn"].holds(run.parent, {}, [0])


class Command(NamedTuple):
    changes: dict
    seeds: list
    writes: int | None  # after so many, the process is killed
    agrees: bool  # whether it and all before it only add to the run, so that nothing is refused


def random_commands(paper, chance):
    rows = {"artificial-tokens": ["en", "jp", "en+jp"], "cycle-attn": ["soft-attn", "trans"]}[paper]
    variant = chance.choice([{"decode": {"beam": 1}}, {"train": {"learning_rate": 0.1}}])
    variants = {"v": {"of": chance.choice(rows), **variant}}
    changes = {}
    agrees = True
    for last in False, False, False, True:
        changes |= chance.choice(
            [
                {"train.epochs": 2},
                {"train.epochs": 2},
                {"score.metrics": chance.choice([["cider"], ["cider", "bleu1"]])},
                {"variants": variants},
            ]
        )
        once = chance.choice([{"train.epochs": 1}, {"train.clip_norm": 0.1}]) if chance.random() < 0.2 else {}
        agrees = agrees and not once
        asked = {"rows": chance.sample(rows, chance.randint(1, 2))}
        writes = None if last or chance.random() < 0.3 else chance.randint(1, 45)
        yield Command(changes | once | asked, chance.choice([[0], [0], [1], [0, 1]]), writes, agrees)


def kill_after(writes, patch, folder):
    """No file in the folder is replaced from then on, so no handler can tidy up."""
    replace = os.replace
    count = itertools.count(1)

    def killed(source, target):
        if str(target).startswith(str(folder)) and next(count) > writes:
            raise KeyboardInterrupt
        replace(source, target)

    patch.setattr(os, "replace", killed)


@pytest.mark.parametrize("seed", range(HISTORIES or 2))
@pytest.mark.parametrize("paper", PAPERS)
def test_a_sequence_of_commands_with_kills(runs, paper, seed, tmp_path):
    for command in random_commands(paper, random.Random(f"{paper} {seed}")):
        print(command)
        if command.writes:
            with pytest.MonkeyPatch.context() as patch:
                kill_after(command.writes, patch, tmp_path)
                assert runs[paper].command(tmp_path, command.changes, command.seeds).code in (0, 2, 130)
        else:
            assert runs[paper].holds(tmp_path, command.changes, command.seeds) or not command.agrees
