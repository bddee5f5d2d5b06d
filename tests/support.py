"""Small runs, and ways to call the command."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from repro.backend import Backend
from repro.experiment.plan import load_plan, open_experiment
from repro.files import file_digest
from repro.framework import choose_device
from repro.ops.backend import FusedBackend
from repro.vision.extraction import feature_stores

ROOT = Path(__file__).parents[1]
FIXTURES = Path(__file__).with_name("fixtures")
CASES = Path(__file__).with_name("cases")  # small inputs that are easily misread
COMMAND = [sys.executable, "-m", "repro"]
DEVICE = choose_device(os.environ.get("REPRO_TEST_DEVICE", "cpu"))  # for the `oracle` tests
BACKENDS = {"stock": Backend, "fused": FusedBackend}


def sets(*settings):
    return [part for setting in settings for part in ("--set", setting)]


SMALL = ["--device", "cpu", *sets("data.scenes=80", "train.epochs=2", "model.units=16", "text.min_count=2")]
WITHOUT_JAVA = sets("score.protocol=plain", 'score.metrics=["cider", "bleu4"]')
DEMO_VISION = [
    "--device",
    "cpu",
    *sets("vision.architecture=resnet-small", "vision.weights=seeded", "vision.size=32"),
]
TINY_TOKENS = ["artificial-tokens-demo", *SMALL, *sets("split.validation=8", "split.test=12")]
TINY_CYCLE = ["cycle-attn-demo", *SMALL, *WITHOUT_JAVA]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refuses(self, *phrases):
        assert self.code == 2, self
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in self.err, self.err


def run_cli(*arguments):
    from repro.cli import main

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
    return path


def plan_of(recipe, data):
    return load_plan(open_experiment(recipe, data))


def cache_folders(vision, weights="weights"):
    return {store.folder for store in feature_stores(vision, weights).values()}


def resealed(folder):
    """As a forger would, after editing a job's files."""
    record = load(folder / "job.json")
    for path in folder.glob("statistics.*.json"):
        captions = file_digest(folder / path.name.replace("statistics", "test"))
        if load(path)["captions_sha256"] != captions:
            save(path, load(path) | {"captions_sha256": captions})
    outputs = {name: file_digest(folder / name) for name in record["outputs"] if (folder / name).exists()}
    save(folder / "job.json", record | {"outputs": outputs})


def contents(folder):
    """The hash of each file under the folder, but for locks."""
    return {path: file_digest(path) for path in folder.rglob("[!.]*") if path.is_file()}


def outcome(run):
    """All that must not depend on how a run got to its end: models, captions, statistics and the table."""
    patterns = "table1.*", "*/*/seed-*/model.npz", "*/*/seed-*/test.*", "*/*/seed-*/statistics.*"
    files = [path for pattern in patterns for path in run.glob(pattern)]
    assert len(files) > 2
    return {str(path.relative_to(run)): file_digest(path) for path in files}


def write_coco_images(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        Image.radial_gradient("L").point(lambda x, n=number: x * (n + 1) % 256).resize((48, 40)).save(
            folder / name
        )
