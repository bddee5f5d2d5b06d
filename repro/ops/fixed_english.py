"""Cycle-Attn with a fixed English decoder, whose attention for a training caption never changes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from repro.framework import Array, Variable, chainer
from repro.models.attention import Memory
from repro.models.cycle_attn import CycleAttn, Texts, cycle_loss
from repro.models.packing import Packing
from repro.models.parameters import Random

MOST_BYTES = 1e9  # Multi30K on a 14 x 14 grid takes 0.3 GB
IMAGES_AT_ONCE = 32


class FusedCycleAttn(CycleAttn):
    _word_regions: Array = None  # (words + 1, regions), with a last row of zeros for padding

    def remember(self, english: Mapping[str, np.ndarray], grids: Callable[[Sequence[str]], Array]) -> None:
        """Attend once for each image's English caption, unless that would take too much memory.

        A product's rounding depends on its batch. These are the same in whichever epoch a run resumes.
        """
        names, ends = list(english), np.cumsum([0, *(len(caption) - 1 for caption in english.values())])
        regions = grids(names[:1]).shape[1]
        if self.english_mode != "fixed" or 4 * ends[-1] * regions > MOST_BYTES:
            return
        table = self.xp.zeros((ends[-1] + 1, regions), np.float32)
        for start in range(0, len(names), IMAGES_AT_ONCE):
            batch = names[start : start + IMAGES_AT_ONCE]
            with chainer.no_backprop_mode():
                unrolled = self.english.unroll(
                    [Memory.whole(grids(batch))], [english[name] for name in batch]
                )
            real = self.xp.asarray(np.flatnonzero(unrolled.packing.real))
            table[ends[start] : ends[start + len(batch)]] = unrolled.attentions[0].array.reshape(-1, regions)[
                real
            ]
        self._word_regions, self._starts = table, dict(zip(names, ends[:-1].tolist(), strict=True))

    def forward(self, grid: Array, texts: Texts, random: Random) -> dict[str, Variable]:
        if self._word_regions is None or not texts.images:
            return super().forward(grid, texts, random)
        real, starts = Packing.of(texts.english).real, np.array([self._starts[name] for name in texts.images])
        rows = np.where(real, starts[:, None] + np.arange(real.shape[1]), len(self._word_regions) - 1)
        german = self.decoder.unroll(self.memories(grid, texts.source), texts.target)
        direct, over_words = german.attentions
        return {
            "words": self.decoder.word_loss(german, self.dropout, random),
            "cycle": cycle_loss(direct, over_words, self._word_regions[self.xp.asarray(rows)], self.squared),
        }
