"""Stores what the report's two picture figures show, so that drawing them needs no model and no data."""

from typing import Any

import numpy as np

from repro.data.corpus import Dataset
from repro.files import read_json, write_json
from repro.papers.base import Captioner, Materials
from repro.pipeline.jobs import Workshop
from repro.report.html import jpeg_text
from repro.runs.folder import FORMAT
from repro.vision.images import decode_image, square
from repro.vision.table import FeatureTable

SAMPLES, SIDE, SEED = 4, 224, 0


def _thumbnail(workshop: Workshop, name: str) -> str | None:
    """What the ResNet saw, so that a grid of attention lies over it."""
    vision = workshop.plan.recipe.vision
    if vision.features:
        return None
    image = decode_image(workshop.plan.images.read(name), name, vision.exif == "apply")
    return jpeg_text(square(image, SIDE, vision.resize))


def _samples(workshop: Workshop) -> list[dict[str, Any]]:
    """Some images of each distinct test set, with the captions of every row that was tested on it."""
    groups: dict[frozenset[str], list[tuple[str, Dataset, dict[Any, str]]]] = {}
    for job in workshop.plan.jobs:
        for language, key in job.tests.items() if workshop.summary(job, 0) else ():
            data, results = (
                workshop.plan.corpus.datasets[key],
                read_json(workshop.folder(job, 0).captions_file(language)),
            )
            captions = {result["image_id"]: result["caption"] for result in results}
            groups.setdefault(frozenset(data.images("test")), []).append((job.name, data, captions))
    return [
        {
            "image_id": rows[0][1].ids[name],
            "thumbnail": _thumbnail(workshop, name),
            "captions": [
                {"row": row, "language": d.language, "text": texts[d.ids[name]]} for row, d, texts in rows
            ],
        }
        for names, rows in groups.items()
        for name in np.random.default_rng(SEED).permutation(sorted(names))[:SAMPLES].tolist()
    ]


def store_figures(workshop: Workshop) -> None:
    plan = workshop.plan

    def load(row: str) -> Captioner | None:
        ready = (
            row in plan.rows and workshop.summary(plan.all_jobs[row], 0) and not plan.recipe.vision.features
        )
        return workshop.trained(plan.all_jobs[row], 0) if ready else None

    features = FeatureTable(workshop.store, plan.image_digests, workshop.device, resident=False)
    materials = Materials(plan.recipe, plan.corpus.datasets, features, workshop.device)
    examples = plan.paper.attention_examples(materials, load, np.random.default_rng(SEED))
    attention = [example | {"thumbnail": _thumbnail(workshop, example["image"])} for example in examples]
    write_json(
        workshop.run.path / "figures.json",
        {"format": FORMAT, "samples": _samples(workshop), "attention": attention},
    )
