"""Seeded inputs at the papers' sizes, for timing any implementation on the same work.

A caption is [START, word, ..., END]. Words follow a Zipf law, as in real captions.
"""

import numpy as np

START, END = 0, 1
HIDDEN, CHANNELS, REGIONS = 512, 2048, 196
TOKEN_WORDS, CYCLE_EN_WORDS, CYCLE_DE_WORDS = 4948, 3265, 3541
BEAM_WIDTH, BEAM_STEPS = 5, 12
BATCHES = 4


def _captions(rng: np.random.Generator, count: int, words: int, mean: float, spread: float) -> list:
    share = 1 / np.arange(1, words - 1) ** 1.1
    lengths = np.clip(rng.gamma((mean / spread) ** 2, spread**2 / mean, count).round(), 4, 40)
    rows = (2 + rng.choice(words - 2, int(n), p=share / share.sum()) for n in lengths)
    return [np.array([START, *row, END], np.int32) for row in rows]


def _features(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return np.maximum(rng.standard_normal(shape, np.float32), 0)


def token_batches() -> list:
    """token_train: one clipped Adam step on (features (128, 2048), captions)."""
    rng = np.random.default_rng(0)
    return [
        (_features(rng, 128, CHANNELS), _captions(rng, 128, TOKEN_WORDS, 10.5, 2.5)) for _ in range(BATCHES)
    ]


def beam_features() -> np.ndarray:
    """token_beam: BEAM_STEPS steps at BEAM_WIDTH for all 200 images; no hypothesis ends."""
    return _features(np.random.default_rng(1), 200, CHANNELS)


def cycle_batches() -> list:
    """cycle_train: one clipped Adam step on (grids (32, 196, 2048), English, German).

    Both losses, with the cycle loss's gradient reaching the English decoder too.
    """
    rng = np.random.default_rng(2)
    return [
        (
            _features(rng, 32, REGIONS, CHANNELS),
            _captions(rng, 32, CYCLE_EN_WORDS, 11.9, 3.8),
            _captions(rng, 32, CYCLE_DE_WORDS, 11.1, 3.8),
        )
        for _ in range(BATCHES)
    ]


def resnet_images(count: int, size: int) -> np.ndarray:
    """Normalised images: 16 of size 224 for resnet50, 4 of size 450 for resnet152."""
    return np.random.default_rng(3).standard_normal((count, 3, size, size), np.float32)
