"""Gathers what the report's two picture figures show."""

from collections.abc import Sequence

from repro.backend import Backend
from repro.data.pixels import decode_image, square
from repro.experiment.plan import Plan
from repro.files import write_json
from repro.framework import Array
from repro.papers.base import Job
from repro.papers.model_file import load_model
from repro.report.writing import caption_samples
from repro.store.folder import public_name
from repro.store.records import FORMAT, AttentionExample, Figures, Sample, jpeg_text
from repro.training.captions import Captioner
from repro.vision.extraction import Extractor, decode_input

SIDE = 224


def _thumbnail(plan: Plan, name: str) -> str | None:
    """Return what the ResNet saw, so that a grid of attention lies over it."""
    vision = plan.recipe.vision
    if vision.features:
        return None
    image = decode_image(plan.images.read(name), name, vision.exif == "apply")
    return jpeg_text(square(image, SIDE, vision.resize))


def _samples(plan: Plan, jobs: Sequence[Job]) -> list[Sample]:
    """Add its photograph to each sample, and a reference in each of its captions' languages."""
    tests = {job.name: job.tests for job in jobs}
    samples = caption_samples(map(plan.folder, jobs))
    for sample in samples:
        references = {}
        for caption in sample.captions:
            data = plan.corpus.datasets[tests[caption.row][caption.language]]
            name = data.images("test")[data.image_ids("test").index(sample.image_id)]
            references[caption.language] = " ".join(data.splits["test"][name][0])
        sample.references = references
        sample.thumbnail = _thumbnail(plan, name)
    return samples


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
