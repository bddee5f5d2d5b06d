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


class _Ended(NamedTuple):
    """Hypotheses that have left the beam, with a row for each."""

    images: np.ndarray
    tokens: np.ndarray  # (rows, limit)
    lengths: np.ndarray
    costs: np.ndarray
    cut_off: np.ndarray


def _ranked(ended: _Ended, images: int, n_best: int | None, cut_off_last: bool) -> list[list[Hypothesis]]:
    order = np.lexsort((ended.costs, ended.cut_off & cut_off_last, ended.images))
    if n_best:
        of = ended.images[order]
        order = order[np.arange(len(of)) - of.searchsorted(of) < n_best]
    found: list[list[Hypothesis]] = [[] for _ in range(images)]
    for image, tokens, length, cost, cut_off in zip(*(field[order].tolist() for field in ended), strict=True):
        found[image].append(Hypothesis(tokens[:length], -cost, cut_off))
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
    count = stepper.images
    finished: list[_Ended] = []
    images = np.arange(count)  # those that are not done
    tokens: np.ndarray = np.full((count, 1, limit), start, np.int32)  # (n, K, limit), filled up to `length`
    length = 1
    beams = Beams(tokens[:, :, 0], np.zeros((count, 1), int), np.zeros((count, 1)))
    wanted = np.full(count, width)  # how many more must end
    while len(images):
        steps = stepper.extend(beams, rule, limit - length)
        for words, parents, costs in steps:
            if costs.min() == -np.inf:
                raise FloatingPointError("the model's word probabilities are not finite")
            first_rows = tokens.shape[1] * np.arange(len(images))[:, None]
            tokens = tokens.reshape(-1, limit).take(first_rows + parents, axis=0)
            tokens[:, :, length] = words
            length += 1

            stops = np.ones(words.shape, bool) if length == limit else words == end
            if stops.any():
                ended = stops & (costs < np.inf) & (wanted > 0)[:, None]
                rows = ended.nonzero()[0]
                lengths = np.full(len(rows), length)
                finished.append(
                    _Ended(images[rows], tokens[ended], lengths, costs[ended], words[ended] != end)
                )
                wanted -= np.bincount(rows, minlength=len(wanted))

        going = np.flatnonzero((wanted > 0) & (~stops & (costs < np.inf)).any(1))
        images = images[going]
        tokens = tokens.take(going, axis=0)
        wanted = wanted[going]
        beams = Beams(*(part.take(going, axis=0) for part in steps[-1]))
        if len(going):
            stepper.keep(going, beams.parents)
    return _ranked(_Ended(*map(np.concatenate, zip(*finished, strict=True))), count, n_best, cut_off_last)
