"""One package for each paper: its settings, its data and its rows. Nothing else knows that there are two."""

from collections.abc import Mapping, Sequence
from typing import Any

from repro.errors import InputError
from repro.papers.artificial_tokens.paper import ArtificialTokensPaper
from repro.papers.base import Paper
from repro.papers.cycle_attn.paper import CycleAttnPaper
from repro.recipe import read_settings, validate
from repro.settings import Recipe

PAPERS: dict[str, Paper] = {paper.name: paper for paper in (ArtificialTokensPaper(), CycleAttnPaper())}


def recipe_from(settings: Mapping[str, Any], source: object) -> Recipe:
    name = settings.get("paper")
    if not isinstance(name, str) or name not in PAPERS:
        choices = " or ".join(f'"{name}"' for name in PAPERS)
        raise InputError(f"the recipe {source} names no known paper. Begin it with extends = {choices}.")
    return validate(PAPERS[name].recipe_type, settings, source)


def load_recipe(source: str, overrides: Sequence[str] = ()) -> Recipe:
    return recipe_from(read_settings(source, overrides), source)
