"""The rule of honesty: when a run may be compared with the paper."""

from repro.papers import PAPERS, load_recipe
from repro.papers.base import Corpus
from repro.recipe import describe_value, differences
from repro.settings import Recipe, is_path, without_paths
from repro.vision.weights import SEEDED

# These change no cell. Whether the data is the paper's is judged by the data, not by its settings.
FREE_SETTINGS = ("name", "rows", "data.name", "data.images", "score.metrics", "score.native_meteor")
SCENES_NAME, UNNAMED = "drawn scenes", "unnamed data"


def _changes(recipe: Recipe, original: str) -> list[str]:
    changed = differences(recipe.settings(), load_recipe(original).settings())
    return [
        f"{key} is {describe_value(ours)}, and {describe_value(theirs)} in {original}"
        for key, (ours, theirs) in changed.items()
        if key not in FREE_SETTINGS and not is_path(key)
    ]


def why_not_comparable(recipe: Recipe, corpus: Corpus) -> list[str]:
    reasons = [f"The data is not all of the paper's: {reason}" for reason in corpus.not_the_papers]
    if recipe.vision.features:
        reasons.append("The image features are stored ones, and nothing shows what made them")
    elif recipe.vision.weights == SEEDED:
        reasons.append("The ResNet's weights are random, not trained on ImageNet")
    return reasons + min((_changes(recipe, name) for name in PAPERS[recipe.paper].reported.recipes), key=len)


def data_name(recipe: Recipe, corpus: Corpus) -> str:
    """A recipe inherits data.name, but a shipped name is only for the data that it names."""
    name = recipe.data.name
    if name == PAPERS[recipe.paper].reported.data.name and corpus.not_the_papers:
        return f"part of {name}" if corpus.from_the_papers else UNNAMED
    return UNNAMED if name == SCENES_NAME and not recipe.data.scenes else name


def footnotes(recipe: Recipe) -> list[str]:
    vision = without_paths(recipe.settings())["vision"]
    if vision["features"]:
        return [f"The image features are the stored ones in {vision['features']}, of unchecked origin."]
    if vision["weights"] == SEEDED:
        return []
    return [f"The ImageNet weights are {vision['weights']}, which need not be those that the authors used."]
