"""Gathers what the report's two picture figures show."""

from collections.abc import Sequence

import numpy as np

from repro.backend import Backend
from repro.data.corpus import Dataset
from repro.data.pixels import decode_image, square
from repro.experiment.plan import Plan
from repro.files import write_json
from repro.framework import Array
from repro.papers.base import Job
from repro.papers.model_file import load_model
from repro.store.figures import AttentionExample, Figures, Sample, SampleCaption, jpeg_text
from repro.store.folder import public_name
from repro.store.records import FORMAT
from repro.training.captions import Captioner
from repro.vision.extraction import Extractor, decode_input

SAMPLES = 4
SIDE = 224


def _thumbnail(plan: Plan, name: str) -> str | None:
    """Return what the ResNet saw, so that a grid of attention lies over it."""
    vision = plan.recipe.vision
    if vision.features:
        return None
    image = decode_image(plan.images.read(name), name, vision.exif == "apply")
    return jpeg_text(square(image, SIDE, vision.resize))


def _samples(plan: Plan, jobs: Sequence[Job]) -> list[Sample]:
    """Pick some images of each distinct test set, with the captions of every job that was tested on it."""
    groups: dict[frozenset[str], list[tuple[str, Dataset, dict[str, str]]]] = {}
    for job in jobs:
        for language, key in job.tests.items():
            data = plan.corpus.datasets[key]
            captions = dict(zip(data.images("test"), plan.folder(job).captions(language), strict=True))
            groups.setdefault(frozenset(captions), []).append((job.name, data, captions))
    return [
        Sample(
            image_id=rows[0][1].ids[name],
            thumbnail=_thumbnail(plan, name),
            captions=[
                SampleCaption(row=row, language=d.language, text=texts[name]) for row, d, texts in rows
            ],
            references={d.language: " ".join(d.splits["test"][name][0]) for _, d, _ in rows},
        )
        for names, rows in groups.items()
        for name in np.random.default_rng(0).permutation(sorted(names))[:SAMPLES].tolist()
    ]


def _attention(plan: Plan, jobs: Sequence[Job], backend: Backend) -> list[AttentionExample]:
    vision = plan.recipe.vision
    models = {job.name: plan.folder(job).model for job in jobs if plan.folder(job).model.exists()}

    def load(row: str) -> Captioner | None:
        return load_model(models[row], backend).captioner if row in models and not vision.features else None

    def features(names: Sequence[str]) -> Array:
        """Extract them here, since other machines may have filled the cache."""
        pixels = [decode_input(plan.images.read(name), name, vision) for name in names]
        return backend.to_float32(backend.device.xp.asarray(Extractor(vision, plan.weights, backend)(pixels)))

    examples = plan.paper.attention_examples(plan.recipe, plan.corpus.datasets, load, features)
    for example in examples:
        example.thumbnail = _thumbnail(plan, example.image)
        example.image = public_name(example.image)
    return examples


def store_figures(plan: Plan, backend: Backend) -> None:
    """Write figures.json, from the finished jobs of the first seed."""
    jobs = [job for job in plan.jobs if job.seed == plan.seeds[0] and plan.summary(job)]
    figures = Figures(format=FORMAT, samples=_samples(plan, jobs), attention=_attention(plan, jobs, backend))
    write_json(plan.run.path / "figures.json", figures.as_json())
