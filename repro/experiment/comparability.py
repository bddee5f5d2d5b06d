"""Whether a run may be compared with the paper, and with which footnotes. Variants do not count."""

from collections.abc import Mapping
from typing import NamedTuple

from repro.papers import PAPERS, load_recipe
from repro.papers.base import Corpus
from repro.recipe import describe_value, differences
from repro.settings import Recipe, flatten, matches, setting, without_paths
from repro.store.records import Fingerprint, shipped_network
from repro.vision.weights import SEEDED

SCENES_NAME = "synthetic images"
WHY_SCORES_ARE_HIGH = "These captions follow a few templates, so scores can be far above the paper's."
UNNAMED = "unnamed data"


class Comparability(NamedTuple):
    reasons: list[str]  # why the run is not comparable
    footnotes: list[str]


def _of_settings(recipe: Recipe, original: str) -> Comparability:
    """Sort the differences from one of the paper's recipes by whether the paper fixes them."""
    found = Comparability([], [])
    papers_own = flatten(load_recipe(recipe.paper).settings())
    for key, (ours, theirs) in differences(recipe.settings(), load_recipe(original).settings()).items():
        line = setting(key)
        if line.binds in ("nothing", "path", "score"):
            continue
        change = f"{key} is {describe_value(ours)}, and {describe_value(theirs)} in {original}"
        if not matches(recipe.paper, line.fixed_by):
            found.footnotes.append(f"{change}. The paper leaves it open.")
        elif ours == papers_own.get(key) or ours in line.readings.get(recipe.paper, ()):
            found.footnotes.append(f"{change}. That is a reading of the paper's text.")
        else:
            found.reasons.append(change)
    return found


def _edited_networks(recipe: Recipe, networks: Mapping[str, Fingerprint]) -> list[str]:
    shipped = {job: shipped_network(recipe.paper, job) for job in networks if job not in recipe.variants}
    return [job for job, network in shipped.items() if network and not network.matches(networks[job])]


def comparability(recipe: Recipe, corpus: Corpus, networks: Mapping[str, Fingerprint]) -> Comparability:
    reasons = [f"The data is not all of the paper's: {reason}" for reason in corpus.not_the_papers]
    footnotes = [WHY_SCORES_ARE_HIGH] if recipe.data.scenes else []
    vision = without_paths(recipe.settings())["vision"]
    if vision["features"]:
        reasons.append("The image features are stored ones, and nothing shows what made them")
        footnotes.append(
            f"The image features are the stored ones in {vision['features']}, of unchecked origin."
        )
    elif vision["weights"] == SEEDED:
        reasons.append("The ResNet's weights are random, not trained on ImageNet")
    else:
        footnotes.append(
            f"The ImageNet weights are {vision['weights']}, which need not be those that the authors used."
        )
    if edited := _edited_networks(recipe, networks):
        reasons.append(
            f"The network of {', '.join(edited)} is not the shipped one: its code has been changed"
        )
    each = (_of_settings(recipe, original) for original in PAPERS[recipe.paper].reported.recipes)
    nearest = min(each, key=lambda found: len(found.reasons) + len(found.footnotes))
    reasons += nearest.reasons
    return Comparability(reasons, footnotes if reasons else footnotes + nearest.footnotes)


def data_name(recipe: Recipe, corpus: Corpus) -> str:
    """Name the data for the tables. A recipe inherits data.name, but a shipped name is for its own data."""
    name = recipe.data.name
    if name == PAPERS[recipe.paper].reported.data.name and corpus.not_the_papers:
        return f"part of {name}" if corpus.from_the_papers else UNNAMED
    return UNNAMED if name == SCENES_NAME and not recipe.data.scenes else name
