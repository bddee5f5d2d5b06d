"""Networks as a user would write them, and tiny tasks that train them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from repro.data.corpus import SPLITS, Dataset
from repro.experiment.self_check import run_checks, self_check
from repro.experiment.synthetic import sample_task
from repro.framework import F, L
from repro.models.attention import Memory
from repro.models.cycle_attn import CycleAttn
from repro.models.parameters import parameter_arrays
from repro.papers import PAPERS, all_jobs, load_recipe
from repro.store.folder import JobFolder
from repro.training.checkpoint import Checkpoint
from repro.training.loop import make_optimizer, train
from tests.small_models import WORDS

TINY = ["vision.architecture=resnet-small", "text.min_count=1", "decode.beam=2", "decode.max_length=3"]


class Noisy(CycleAttn):
    """A gate on the image's channels, with default initialisers, a lazy shape, batch norm and dropout."""

    def __init__(self, sizes, *args):
        super().__init__(sizes, *args)
        with self.init_scope():
            self.squeeze = L.Linear(None, 4)
            self.norm = L.BatchNormalization(4)
            self.gate = L.Linear(4, sizes.channels)

    def memories(self, grid, source):
        hidden = F.dropout(self.norm(self.squeeze(grid[:, 0])))
        return [Memory.whole(F.sigmoid(self.gate(hidden))[:, None] * grid), self.encoder(source)]


def own_job(network, row="cycle-attn", *settings, seed=0):
    paper = PAPERS["artificial-tokens" if row == "en" else "cycle-attn"]
    recipe = load_recipe(paper.name, [*TINY, *paper.probes[0], "train.epochs=1", *settings])
    base = all_jobs(recipe, seed)[row]
    return replace(base, network=network, base=base)


def datasets_of(job):
    def dataset(key):
        random = np.random.default_rng(sum(key.encode()))
        splits = {
            split: {f"{split}{i}": [[f"w{n}" for n in random.integers(WORDS, size=3)]] for i in range(4)}
            for split in SPLITS
        }
        return Dataset(key.removesuffix("+"), splits, {}, 0, "whitespace")

    return {key: dataset(key) for key in job.datasets}


def own_task(job, backend):
    return sample_task(job, datasets_of(job), backend, batches=1)


def trained(task, folder):
    """Train from the folder's checkpoint on, if it has one. Return the selected parameters."""
    folder.mkdir(exist_ok=True)
    train(task, Checkpoint(JobFolder(folder), make_optimizer(task), ""), task.job.random, "a test")
    return parameter_arrays(task.network)


def differing(one, other):
    return {name for name in one if not np.array_equal(one[name], other[name])}


def assert_a_noisy_network_passes_the_self_check_and_resumes(backend, folder):
    def after(epochs, place, ciders):
        task = own_task(own_job(Noisy, "cycle-attn", f"train.epochs={epochs}"), backend)
        task.validate = lambda: {"cider": ciders.pop(0)}
        found = trained(task, folder / place)
        return found, (folder / place / "checkpoint.npz")

    whole, last = after(3, "whole", [1, 3, 2])
    first, _ = after(1, "resumed", [1])
    after(2, "resumed", [3])
    resumed, last_resumed = after(3, "resumed", [2])
    assert {"/squeeze/W", "/gate/W", "/norm/gamma", "/norm/avg_mean"} <= differing(first, whole)
    assert differing(whole, resumed) == set()
    assert differing(dict(np.load(last)), np.load(last_resumed)) <= {"about"}  # which has the seconds

    job = own_job(Noisy)
    plan = SimpleNamespace(recipe=job.recipe, corpus=SimpleNamespace(datasets=datasets_of(job)))
    result = self_check(backend.device, run_checks(plan, [job], with_images=False))
    assert result.passed, result.detail
