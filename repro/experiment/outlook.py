"""What a whole run will take, whether or not its data is here."""

from dataclasses import replace
from typing import NamedTuple

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.estimate import Needs, estimate_needs
from repro.experiment.missing import Missing, find_missing, missing_text, weights_to_download
from repro.experiment.plan import Plan
from repro.experiment.stand_in import paper_sizes, with_stand_in
from repro.experiment.state import RunState
from repro.papers import load_recipe


class Outlook(NamedTuple):
    state: RunState  # whose plan has a corpus, if only a stand-in
    missing: Missing

    def needs(self, backend: Backend, timed: bool) -> Needs:
        plan = self.state.plan
        images = plan.image_names if self.missing else plan.images_without_features()
        needs = estimate_needs(self.state, backend, timed, len(images))
        needs.download_bytes = self.missing.size + weights_to_download(plan)
        needs.disk += [(plan.folder.root, needs.download_bytes)] * bool(needs.download_bytes)
        return needs


def _has_the_papers_sizes(plan: Plan) -> bool:
    recipe, original = plan.recipe, load_recipe(plan.recipe.paper)
    same_files = (recipe.data.format, recipe.data.captions) == (original.data.format, original.data.captions)
    return same_files and set(plan.dataset_keys) <= paper_sizes(recipe.paper).keys()


def look_ahead(state: RunState) -> Outlook:
    plan = state.plan
    missing = find_missing(plan, mirror=True)  # Flickr30K is as large from its publisher
    if not missing_text(plan) and not (missing and plan.recipe.data.images == "present"):
        return Outlook(state, missing)
    if missing.by_hand or not _has_the_papers_sizes(plan):
        raise InputError("nothing can be estimated before the data is here")
    return Outlook(replace(state, plan=with_stand_in(plan)), missing)
