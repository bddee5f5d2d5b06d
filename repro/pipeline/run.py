"""`repro run`: check everything first, then features, training, scores, figures and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro.errors import InputError
from repro.files import write_json
from repro.framework import chainer, choose_device
from repro.papers import load_recipe
from repro.pipeline.jobs import Workshop
from repro.pipeline.record import Recorder, check_inputs, locked, logging_to, plan_for
from repro.pipeline.scoring import finished_tests, score_tests
from repro.progress import log
from repro.recipe.loading import expand_groups
from repro.runs.folder import RunFolder
from repro.runs.provenance import provenance
from repro.vision.weights import ARCHITECTURES


def run_recipes(sources, data, out, overrides, seeds, device, command):
    for source in expand_groups(sources):
        recipe = load_recipe(source, overrides)
        run = RunFolder(out / recipe.name)
        plan = plan_for(recipe, data, seeds, run)
        check_inputs(plan, run)
        workshop = Workshop(plan, run, choose_device(device))
        with locked(run.path):
            attempt = provenance(command, chainer.__version__, workshop.device.gpu_name())
            recorder = Recorder(run, plan, attempt, ARCHITECTURES[recipe.vision.architecture].parameters())
            with logging_to(run), recorder.stage("training"):
                for job, seed in workshop.unfinished():
                    workshop.train_and_test(job, seed)
