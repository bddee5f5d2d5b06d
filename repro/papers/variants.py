"""A variant is one more row: one of the paper's, with other settings or with a network of one's own."""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import replace

from repro.data.languages import canonical_language
from repro.errors import InputError
from repro.framework import Chain
from repro.recipe import validate, with_values
from repro.settings import Recipe, setting
from repro.training.task import Job

NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]{0,39}")  # it names a folder, on file systems that ignore case too
CLASS = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*:[A-Za-z]\w*")

# Methods that training does not call, though a class may count on it, and what takes their place.
NOT_CALLED = {
    "objective": "Every loss that forward returns is added, so weight them there or in loss_weights.",
    "trainable": "Every parameter is trained, so freeze the others with disable_update() in __init__.",
}


def _own_network(place: str, name: str, base: Job) -> type[Chain]:
    """Import the class that a variant names."""
    if not CLASS.fullmatch(name):
        raise InputError(f'{place}.network = "{name}" names no class. Write it as "module:Class".')
    try:
        network = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{place}.network: cannot import {name} ({error}). Put its module's folder on PYTHONPATH."
        ) from error
    if not (isinstance(network, type) and issubclass(network, base.network)):
        raise InputError(f"{place}.network: {name} must be a subclass of {base.network.__name__}.")
    for method, advice in NOT_CALLED.items():
        if callable(getattr(network, method, None)):
            raise InputError(f"{place}.network: {name} defines {method}, which is never called. {advice}")
    return network


def variant_job(name: str, recipe: Recipe, jobs: Mapping[str, Job]) -> Job:
    """Return the variant's job, which shares its base's upstream model and random numbers."""
    variant = recipe.variants[name]
    place = f"variants.{name}"
    if not NAME.fullmatch(name):
        raise InputError(
            f"{place}: a name has up to 40 of a-z, 0-9 and _.+-, and begins with one of the first."
        )
    parts = set(map(canonical_language, name.split("+")))
    if name in jobs or parts <= {*recipe.data.languages, "jp"}:
        raise InputError(f"{place}: that name is kept for one of the paper's own jobs. Choose another.")
    rows = [row for row, job in jobs.items() if job.is_row]
    if variant.of not in rows:
        raise InputError(f'{place}.of = "{variant.of}" is no row of the paper. Those are {", ".join(rows)}.')
    base = jobs[variant.of]
    settings = with_values(recipe.settings(), variant.changes.items())
    changed = validate(type(recipe), settings, f"{recipe.name}, with {place},")
    for key in variant.changes:
        if not setting(key).variant:
            raise InputError(f"{place}: a variant cannot set {key}. Other data or scoring make another run.")
        if not setting(key).is_read_by(variant.of):
            raise InputError(f"{place}: {variant.of} does not read {key}. Choose another base.")
    return replace(
        base,
        name=name,
        recipe=changed,
        network=_own_network(place, variant.network, base) if variant.network else base.network,
        stream=base.stream or base.name,
        base=base,
        trains=variant.trains,
    )
