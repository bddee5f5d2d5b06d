"""The 2017 code's beam search, for all images of a batch at once.

Each step keeps the `width` cheapest extensions. Those that end leave the beam, which does not shrink.
An image is done once `width` have ended, even if a live one is cheaper. Length is not normalised.
"""

from typing import NamedTuple

import numpy as np

from repro.models.decoder import Stepper


class Hypothesis(NamedTuple):
    tokens: list[int]  # with the start token, and the end token unless cut off
    log_likelihood: float
    cut_off: bool


@np.errstate(all="ignore")  # a NaN raises an error below, so NumPy need not warn
def beam_search(stepper: Stepper, start: int, end: int, width: int, limit: int) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first. `limit` is their greatest length."""
    finished: list[list[Hypothesis]] = [[] for _ in range(stepper.images)]
    images = np.arange(stepper.images)  # those that are not done
    tokens = np.full((len(images), 1, 1), start)  # (n, K, length)
    costs = np.zeros((len(images), 1))  # infinite where a hypothesis has left the beam
    ended_so_far = np.zeros(len(images), int)
    while len(images):
        words, log_probabilities = stepper.step(tokens[:, :, -1], width)
        if np.isnan(log_probabilities).any():
            raise FloatingPointError("the model's word probabilities are not finite")
        extended = (costs[:, :, None] - log_probabilities).reshape(len(images), -1)
        picks = np.argsort(extended, axis=1, kind="stable")[:, :width]
        each = np.arange(len(images))[:, None]
        parents = picks // words.shape[2]
        costs = extended[each, picks]
        chosen = words.reshape(len(images), -1)[each, picks]
        tokens = np.concatenate([tokens[each, parents], chosen[:, :, None]], axis=2)

        ended = np.isfinite(costs) & ((chosen == end) | (tokens.shape[2] >= limit))
        for row, beam in zip(*ended.nonzero(), strict=True):
            ids = tokens[row, beam].tolist()
            finished[images[row]].append(Hypothesis(ids, -float(costs[row, beam]), ids[-1] != end))
        costs[ended] = np.inf
        ended_so_far += ended.sum(1)

        going = np.flatnonzero((ended_so_far < width) & np.isfinite(costs).any(1))
        images = images[going]
        tokens = tokens[going]
        costs = costs[going]
        ended_so_far = ended_so_far[going]
        if len(going):
            stepper.keep(going, parents[going])
    return [sorted(found, key=lambda hypothesis: -hypothesis.log_likelihood) for found in finished]
