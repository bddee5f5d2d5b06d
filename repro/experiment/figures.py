"""Gathers what the report's two picture figures show."""

import numpy as np

from repro.backend import Backend
from repro.data.coco import read_results
from repro.data.corpus import Dataset
from repro.data.folder import Entry
from repro.data.pixels import decode_image, square
from repro.experiment.plan import Plan
from repro.experiment.state import RunState
from repro.files import write_json
from repro.papers.base import Captioner, TrainingData
from repro.papers.model_file import load_model
from repro.store.figures import AttentionExample, Figures, Sample, SampleCaption, jpeg_text
from repro.store.records import FORMAT
from repro.vision.table import FeatureTable

SAMPLES, SIDE, SEED = 4, 224, 0


def _thumbnail(plan: Plan, name: str) -> str | None:
    """What the ResNet saw, so that a grid of attention lies over it."""
    vision = plan.recipe.vision
    if vision.features:
        return None
    image = decode_image(plan.images.read(name), name, vision.exif == "apply")
    return jpeg_text(square(image, SIDE, vision.resize))


def _samples(state: RunState) -> list[Sample]:
    """Some images of each distinct test set, with the captions of every row that was tested on it."""
    groups: dict[frozenset[str], list[tuple[str, Dataset, dict[str, str]]]] = {}
    seed = state.plan.seeds[0]
    for job in state.plan.jobs:
        for language, key in job.tests.items() if state.summary(job, seed) else ():
            data = state.plan.corpus.datasets[key]
            texts = read_results(
                Entry(state.folder(job, seed).captions_file(language)), data.image_ids("test")
            )
            captions = dict(zip(data.images("test"), texts, strict=True))
            groups.setdefault(frozenset(captions), []).append((job.name, data, captions))
    return [
        Sample(
            image_id=rows[0][1].ids[name],
            thumbnail=_thumbnail(state.plan, name),
            captions=[
                SampleCaption(row=row, language=d.language, text=texts[name]) for row, d, texts in rows
            ],
            references={d.language: " ".join(d.splits["test"][name][0]) for _, d, _ in rows},
        )
        for names, rows in groups.items()
        for name in np.random.default_rng(SEED).permutation(sorted(names))[:SAMPLES].tolist()
    ]


def _attention(state: RunState, backend: Backend) -> list[AttentionExample]:
    plan, seed = state.plan, state.plan.seeds[0]

    def load(row: str) -> Captioner | None:
        if row not in plan.rows or not state.summary(plan.all_jobs[row], seed) or plan.recipe.vision.features:
            return None
        path = state.folder(plan.all_jobs[row], seed).model
        return load_model(path, backend).captioner if path.exists() else None

    features = FeatureTable(plan.store, plan.image_digests, backend, resident=False)
    data = TrainingData(plan.recipe, plan.corpus.datasets, features)
    examples = plan.paper.attention_examples(data, load, np.random.default_rng(SEED))
    for example in examples:
        example.thumbnail = _thumbnail(plan, example.image)
    return examples


def store_figures(state: RunState, backend: Backend) -> None:
    state.plan.store.refresh()  # other processes may have extracted the features
    figures = Figures(format=FORMAT, samples=_samples(state), attention=_attention(state, backend))
    write_json(state.run.path / "figures.json", figures.as_json())
