"""Corpus BLEU from per-image counts, as the COCO toolkit computes it."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

ORDERS = 4
COUNTS = 2 + 2 * ORDERS


def bleu_counts(references: Sequence[Sequence[str]], candidates: Sequence[str]) -> np.ndarray:
    """Return (images, 10): candidate length, closest reference length, 4 n-gram and 4 match counts."""
    pairs = zip(candidates, references, strict=True)
    cooked = (cook_test(candidate, cook_refs(texts), "closest") for candidate, texts in pairs)
    return np.array([[c["testlen"], c["reflen"], *c["guess"], *c["correct"]] for c in cooked])


def bleu(counts: np.ndarray, order: int) -> np.ndarray:
    """Return BLEU from counts (..., 10) summed over images. The small constants are the toolkit's."""
    guessed = counts[..., 2 : 2 + order]
    correct = counts[..., 2 + ORDERS : 2 + ORDERS + order]
    precision = np.prod((correct + 1e-15) / (guessed + 1e-9), axis=-1) ** (1 / order)
    ratio = (counts[..., 0] + 1e-15) / (counts[..., 1] + 1e-9)
    return precision * np.exp(np.minimum(0, 1 - 1 / ratio))
