"""`repro fetch`: downloads the data and weights that recipes need."""

from argparse import ArgumentParser, Namespace

from repro.cli.options import (
    RECIPES,
    add_download_options,
    add_recipe_options,
    overrides,
)
from repro.experiment.fetch import Consent, fetch_data
from repro.experiment.plan import Plan
from repro.papers import load_recipe
from repro.recipe import expand_groups


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="+", metavar="RECIPE", help=RECIPES)
    add_recipe_options(parser)
    add_download_options(parser)


def main(arguments: Namespace) -> int:
    consent = Consent(True, arguments.flickr_mirror, arguments.accept_checksum)
    recipes = [load_recipe(source, overrides(arguments)) for source in expand_groups(arguments.recipes)]
    for plan in fetch_data([Plan(recipe, arguments.data) for recipe in recipes], consent):
        images, weights = len(plan.image_digests), plan.weights_digest[:12]
        print(f"{plan.recipe.name}: {images:,} images and their captions are there; weights {weights}")
    return 0
