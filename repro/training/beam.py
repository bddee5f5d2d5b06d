"""The 2017 code's beam search, for all images of a batch at once.

Each step keeps the `width` cheapest extensions. Those that end leave the beam, which does not shrink.
An image is done once `width` have ended, even if a live one is cheaper. Length is not normalised.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from repro.models.decoder import Beams, SearchRule, Stepper


class Hypothesis(NamedTuple):
    tokens: list[int]  # with the start token, and the end token unless cut off
    log_likelihood: float
    cut_off: bool


@np.errstate(all="ignore")  # a NaN raises an error below, so NumPy need not warn
def beam_search(
    stepper: Stepper, start: int, end: int, width: int, limit: int, banned: int | None = None
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first. `limit` is their greatest length.

    None of them has the word `banned`. The other words keep their probabilities.
    """
    rule = SearchRule(width, end, banned)
    finished: list[list[Hypothesis]] = [[] for _ in range(stepper.images)]
    images = np.arange(stepper.images)  # those that are not done
    tokens = np.full((len(images), 1, limit), start, np.int32)  # (n, K, limit), filled up to `length`
    length = 1
    beams = Beams(tokens[:, :, 0], np.zeros((len(images), 1), int), np.zeros((len(images), 1)))
    ended_so_far = np.zeros(len(images), int)
    while len(images):
        steps = stepper.extend(beams, rule, limit - length)
        for words, parents, costs in steps:
            if costs.min() == -np.inf:
                raise FloatingPointError("the model's word probabilities are not finite")
            first_rows = tokens.shape[1] * np.arange(len(images))[:, None]
            tokens = tokens.reshape(-1, limit).take(first_rows + parents, axis=0)
            tokens[:, :, length] = words
            length += 1

            live = (costs < np.inf) & (ended_so_far < width)[:, None]
            ended = live if length == limit else live & (words == end)
            if ended.any():
                fields = tokens[ended, :length], -costs[ended], words[ended] != end
                hypotheses = map(Hypothesis, *(field.tolist() for field in fields))
                for image, hypothesis in zip(images[ended.nonzero()[0]].tolist(), hypotheses, strict=True):
                    finished[image].append(hypothesis)
                ended_so_far += ended.sum(1)

        going = np.flatnonzero((ended_so_far < width) & (live & ~ended).any(1))
        images = images[going]
        tokens = tokens[going]
        beams = Beams(*(part[going] for part in steps[-1]))
        ended_so_far = ended_so_far[going]
        if len(going):
            stepper.keep(going, beams.parents)
    return [sorted(found, key=attrgetter("log_likelihood"), reverse=True) for found in finished]
