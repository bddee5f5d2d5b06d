"""The 2017 code's beam search, for all images of a batch at once.

Each step keeps the `width` cheapest extensions. Those that end leave the beam, which does not shrink.
An image is done once `width` have ended, even if a live one is cheaper. Length is not normalised.
"""

from typing import NamedTuple

import numpy as np

from repro.models.decoder import Beams, SearchRule, Stepper


class Hypothesis(NamedTuple):
    tokens: list[int]  # with the start token, and the end token unless cut off
    log_likelihood: float
    cut_off: bool


def _traced_back(history: Beams, lasts: np.ndarray, images: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The tokens of the hypotheses at these places of the history. Ignore a row's tokens after its last."""
    tokens = np.empty((len(images), lasts.max(initial=0) + 1), int)
    for step in reversed(range(tokens.shape[1])):
        tokens[:, step] = history.words[step, images, ranks]
        ranks = np.where(step <= lasts, history.parents[step, images, ranks], ranks)
    return tokens


def _ranked(
    history: Beams, ended: np.ndarray, end: int, n_best: int | None, cut_off_last: bool
) -> list[list[Hypothesis]]:
    lasts, images, ranks = places = np.unravel_index(np.flatnonzero(ended), ended.shape)
    costs = history.costs[places]
    cut_off = history.words[places] != end
    order = np.lexsort((costs, cut_off & cut_off_last, images))
    if n_best:
        of = images[order]
        order = order[np.arange(len(of)) - of.searchsorted(of) < n_best]
    rows = _traced_back(history, lasts[order], images[order], ranks[order]).tolist()
    fields = (field[order].tolist() for field in (images, lasts, costs, cut_off))
    found: list[list[Hypothesis]] = [[] for _ in range(ended.shape[1])]
    for tokens, image, last, cost, is_cut_off in zip(rows, *fields, strict=True):
        found[image].append(Hypothesis(tokens[: last + 1], -cost, is_cut_off))
    return found


@np.errstate(all="ignore")  # a NaN raises an error below, so NumPy need not warn
def beam_search(
    stepper: Stepper,
    start: int,
    end: int,
    width: int,
    limit: int,
    banned: int | None = None,
    n_best: int | None = None,
    cut_off_last: bool = False,
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, or its `n_best`, best first. `limit` is their greatest length.

    None of them has the word `banned`, and the other words keep their probabilities. With `cut_off_last`,
    any hypothesis with an end token is better than one without.
    """
    rule = SearchRule(width, end, banned)
    shape = limit, stepper.images, width
    history = Beams(np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape))
    history.words[0] = start
    ended = np.zeros(shape, bool)  # the places of the history that hold a finished hypothesis
    images = np.arange(stepper.images)  # those that are not done
    wanted = np.full(len(images), width)  # how many more must end
    beams = history.at(0, slice(None), slice(1))
    length = 1
    while len(images):
        steps = stepper.extend(beams, rule, limit - length)
        if steps.costs.min() == -np.inf:
            raise FloatingPointError("the model's word probabilities are not finite")
        count, _, hypotheses = steps.costs.shape
        places = slice(length, length + count), images, slice(hypotheses)
        for whole, part in zip(history, steps, strict=True):
            whole[places] = part
        length += count

        exists = steps.costs < np.inf
        ends = exists & (steps.words == end)
        if length == limit:
            ends[-1] = exists[-1]
        counts = ends.sum(2)
        left = wanted - counts.cumsum(0)
        ended[places] = ends & (left + counts > 0)[:, :, None]  # not after the step that completes an image

        going = np.flatnonzero((left[-1] > 0) & (exists[-1] & ~ends[-1]).any(1))
        images = images[going]
        wanted = left[-1, going]
        beams = steps.at(-1, going)
        if len(going):
            stepper.keep(going, beams.parents)
    return _ranked(history, ended[:length], end, n_best, cut_off_last)
