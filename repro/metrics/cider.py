"""The COCO toolkit's CIDEr (CIDEr-D). The toolkit weighs the references anew on every call; this does not."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pycocoevalcap.cider.cider_scorer import precook

from repro.errors import InputError

ORDERS = 4
SIGMA = 6.0  # of the Gaussian length penalty
Ngram = tuple[str, ...]


class _Vector(NamedTuple):
    weights: dict[Ngram, float]  # tf-idf
    norms: list[float]  # one for each order
    length: int  # in bigrams, as the toolkit counts it


class Cider:
    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        if len(references) < 2:
            raise InputError(
                "CIDEr weighs words by the other images, so for one image it is always 0. Give more."
            )
        counted = [[precook(text) for text in texts] for texts in references]
        self._ngrams = [set().union(*image) for image in counted]
        frequency = Counter(ngram for ngrams in self._ngrams for ngram in ngrams)
        self._max_idf = math.log(len(references))
        self._idf = {ngram: self._max_idf - math.log(count) for ngram, count in frequency.items()}
        self._references = [[self._vector(counts) for counts in image] for image in counted]

    def _vector(self, counts: dict[Ngram, int]) -> _Vector:
        weights = {ngram: count * self._idf.get(ngram, self._max_idf) for ngram, count in counts.items()}
        squares = [0.0] * ORDERS
        for ngram, weight in weights.items():
            squares[len(ngram) - 1] += weight * weight
        length = sum(count for ngram, count in counts.items() if len(ngram) == 2)
        return _Vector(weights, [math.sqrt(square) for square in squares], length)

    @staticmethod
    def _similarity(candidate: _Vector, reference: _Vector) -> float:
        cosines = sum(
            min(weight, theirs) * theirs / (candidate.norms[len(ngram) - 1] * reference.norms[len(ngram) - 1])
            for ngram, weight in candidate.weights.items()
            if (theirs := reference.weights.get(ngram))
        )
        return cosines / ORDERS * math.exp(-((candidate.length - reference.length) ** 2) / (2 * SIGMA**2))

    def per_image(self, candidates: Sequence[str]) -> np.ndarray:
        scores = []
        for text, references, ngrams in zip(candidates, self._references, self._ngrams, strict=True):
            weights, norms, length = self._vector(precook(text))
            shared = {ngram: weight for ngram, weight in weights.items() if ngram in ngrams}
            candidate = _Vector(shared, norms, length)
            scores.append(10 * sum(self._similarity(candidate, r) for r in references) / len(references))
        return np.array(scores)


_weighed = lru_cache(maxsize=1)(Cider)  # a run's rows and seeds come in turn with the same references


def cider_scores(references: Sequence[Sequence[str]], candidates: Sequence[str]) -> np.ndarray:
    """Return each image's CIDEr."""
    return _weighed(tuple(map(tuple, references))).per_image(candidates)
