"""One package for each paper: its settings, its data and its rows. Nothing else knows that there are two."""

from collections.abc import Mapping, Sequence
from typing import Any

from repro.data.corpus import Dataset
from repro.errors import InputError
from repro.papers.artificial_tokens.paper import ArtificialTokensPaper
from repro.papers.base import Paper
from repro.papers.cycle_attn.paper import CycleAttnPaper
from repro.papers.variants import variant_job
from repro.recipe import read_settings, validate
from repro.settings import Recipe
from repro.training.captions import Captioner
from repro.training.task import Job, Task
from repro.vision.feature_cache import FeatureTable

PAPERS: dict[str, Paper] = {paper.name: paper for paper in (ArtificialTokensPaper(), CycleAttnPaper())}


def recipe_from(settings: Mapping[str, Any], source: object) -> Recipe:
    name = settings.get("paper")
    if not isinstance(name, str) or name not in PAPERS:
        choices = " or ".join(f'"{name}"' for name in PAPERS)
        raise InputError(f"the recipe {source} names no known paper. Begin it with extends = {choices}.")
    return validate(PAPERS[name].recipe_type, settings, source)


def load_recipe(source: str, overrides: Sequence[str] = ()) -> Recipe:
    return recipe_from(read_settings(source, overrides), source)


def all_jobs(recipe: Recipe, seed: int = 0) -> dict[str, Job]:
    """Return the paper's jobs and then the recipe's variants, so that each comes after what it needs."""
    jobs = PAPERS[recipe.paper].jobs(recipe, seed)
    return jobs | {name: variant_job(name, recipe, jobs) for name in recipe.variants}


def new_task(
    job: Job, datasets: Mapping[str, Dataset], features: FeatureTable, needed: Captioner | None = None
) -> Task:
    """Build the job as it is before training. `needed` is the model of `job.needs`, or else is untrained."""
    paper = PAPERS[job.recipe.paper]
    if needed and not job.trains:
        return paper.task_type(job, needed, datasets, features, upstream=None)

    def untrained(job: Job) -> Captioner:
        captioner = paper.task_type.untrained(job, paper.vocabularies(job, datasets))
        features.backend.place(captioner.network)
        return captioner

    upstream = needed or (untrained(job.upstream) if job.upstream else None)
    task = paper.task_type(job, untrained(job), datasets, features, upstream)
    task.initialise_lazy_parameters()
    return task
