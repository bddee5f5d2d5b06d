"""What a job's network computes, as a few numbers. They are a part of the job's key.

The fingerprint is of behaviour, and not of source text: the seeded network runs in stock Chainer, at a tiny
size, on a fixed batch. A comment or a new name leaves it alone, and a GRU in place of the LSTM does not.
"""

from dataclasses import replace

import numpy as np

from repro.backend import Backend
from repro.data.corpus import SPLITS, Dataset
from repro.experiment.synthetic import sample_task
from repro.files import value_digest
from repro.framework import CPU, Chain, seeded
from repro.models.parameters import trained_parameters
from repro.papers import PAPERS, all_jobs, load_recipe
from repro.settings import Recipe
from repro.store.records import Fingerprint
from repro.training.task import Job, total_loss
from repro.vision.extraction import probe_features

TINY = ["vision.architecture=resnet-small", "text.min_count=1", "decode.beam=2", "decode.max_length=5"]
IMAGES = 4


def _dataset(key: str) -> Dataset:
    """Each image has one caption, of 2 to 5 of 7 words. Each data set has other ones."""
    captions = [
        [f"w{(sum(key.encode()) + image + 3 * i) % 7}" for i in range(2 + image)] for image in range(IMAGES)
    ]
    splits = {split: {f"{split}{image}": [words] for image, words in enumerate(captions)} for split in SPLITS}
    return Dataset(key, splits, {}, 0, "whitespace")


def _probe(job: Job) -> tuple[list[tuple[int, ...]], list[float]]:
    """Return the parameters' shapes; and the losses, the gradient's norm and a caption's likelihood."""
    task = sample_task(job, {key: _dataset(key) for key in job.datasets}, Backend(CPU), batches=1)
    random = np.random.default_rng(0)
    batch = sorted(task.batches(1, random)[0], key=lambda example: -len(example.caption))
    features = task.features[[example.image for example in batch]]
    with seeded(random):
        losses = task.losses(batch, features, random)
        objective = total_loss(task.network, losses)
        task.network.cleargrads()
        objective.backward()
        (caption,) = task.captioner.caption(features[:1], next(iter(job.tests)), job.recipe.decode)
    trained = trained_parameters(task.network).values()
    gradients = [np.linalg.norm(p.grad) for p in trained if p.grad is not None]
    values = [loss.array for loss in [*losses.values(), objective]]
    values += [np.linalg.norm(gradients), caption.log_likelihood]
    return sorted(p.shape for p in task.network.params()), [float(value) for value in values]


def _fingerprint(
    recipes: list[Recipe], shipped: type[Chain], network: type[Chain], features: list[float]
) -> Fingerprint:
    """Probe `network` in the place of a job that has the network `shipped`, under each of the recipes."""
    shapes = []
    values = []
    for recipe in recipes:
        *_, job = (job for job in all_jobs(recipe).values() if job.network is shipped)
        found_shapes, found_values = _probe(replace(job, network=network, base=job))
        shapes.append(found_shapes)
        values += found_values
    values += features
    return Fingerprint(shapes=value_digest(shapes)[:16], values=[float(f"{value:.7g}") for value in values])


def fingerprints(jobs: list[Job]) -> dict[str, Fingerprint]:
    """Return each job's fingerprint, by its name. It does not depend on the job's own settings."""
    paper = PAPERS[jobs[0].recipe.paper]
    recipes = [load_recipe(paper.name, [*TINY, *probe]) for probe in paper.probes]
    classes = {job.name: ((job.base or job).network, job.network) for job in jobs}
    features = probe_features(recipes[0].vision)
    measured = {pair: _fingerprint(recipes, *pair, features) for pair in set(classes.values())}
    return {name: measured[pair] for name, pair in classes.items()}
