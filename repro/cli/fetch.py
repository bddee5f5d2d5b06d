"""`repro fetch`: downloads the data and weights that recipes need."""

from argparse import ArgumentParser, Namespace

from repro.cli.options import RECIPES, add_download_options, add_recipe_options, overrides
from repro.experiment.fetch import Consent, fetch_data
from repro.experiment.plan import load_plan, open_experiment
from repro.papers import load_recipe
from repro.recipe import expand_groups


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipes", nargs="+", metavar="RECIPE", help=RECIPES)
    add_recipe_options(parser)
    add_download_options(parser)


def main(arguments: Namespace) -> int:
    consent = Consent(True, arguments.flickr_mirror, arguments.accept_checksum)
    recipes = [load_recipe(source, overrides(arguments)) for source in expand_groups(arguments.recipes)]
    experiments = [open_experiment(recipe, arguments.data) for recipe in recipes]
    fetch_data(experiments, consent)
    for plan in map(load_plan, experiments):
        images = len(plan.image_digests)
        weights = plan.inputs["weights"][:12]
        print(f"{plan.recipe.name}: {images:,} images and their captions are there; weights {weights}")
    return 0
