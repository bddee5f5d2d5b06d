"""The four kinds of row in Wu et al.'s Table 1. A row with a + differs only in its English model's data."""

from contextlib import nullcontext
from typing import Literal, NamedTuple

from repro.framework import Array, Chain, F, Variable, inference_mode
from repro.models.attention import Memory
from repro.models.attentive_decoder import AttentiveDecoder
from repro.models.caption_encoder import CaptionEncoder
from repro.models.packing import Sentences
from repro.models.parameters import Random, trained_parameters

EnglishMode = Literal["fixed", "joint", "literal"]  # C1 in docs/departures.md


class Sizes(NamedTuple):
    channels: int  # of an image's region
    units: int
    attention: int
    encoder: int  # in each direction
    words: int
    english_words: int = 0  # of the English decoder
    encoder_words: int = 0


class Texts(NamedTuple):
    """A batch's captions. `source` and `english` are one text, in the ids of its two readers."""

    target: Sentences
    source: Sentences = ()  # for the encoder
    english: Sentences = ()  # for the English decoder
    english_attention: Array = None  # (B, English, regions), if that of a fixed decoder is known already


def cycle_loss(direct: Variable, over_words: Variable, word_regions: Variable, squared: bool) -> Variable:
    """The distance between direct attention and attention by way of English. Padding is 0."""
    indirect = F.matmul(over_words, word_regions)  # (B, German, English) @ (B, English, regions)
    squares = F.sum(F.square(direct - indirect), axis=(1, 2))
    return F.mean(squares if squared else F.sqrt(squares + 1e-16))  # Eq. 12; 1e-16 keeps its gradient finite


class SoftAttn(Chain):
    """The decoder attends to the image alone. The English models are of this kind too (section 2.2)."""

    sees_image = True

    def __init__(self, sizes: Sizes, dropout: float, random: Random) -> None:
        super().__init__()
        self.dropout = dropout
        channels = self.memory_channels(sizes)
        with self.init_scope():
            self.decoder = AttentiveDecoder(sizes.words, channels, sizes.units, sizes.attention, random)

    def memory_channels(self, sizes: Sizes) -> list[int]:
        return [sizes.channels]

    def memories(self, grid: Array, source: Sentences) -> list[Memory]:
        return [Memory.whole(grid)]

    def forward(self, grid: Array, texts: Texts, random: Random) -> dict[str, Variable]:
        """Each loss, by its name. Training adds them all up."""
        unrolled = self.decoder.unroll(self.memories(grid, texts.source), texts.target)
        return {"words": self.decoder.word_loss(unrolled, self.dropout, random)}


class DualAttn(SoftAttn):
    """The decoder attends to the image and to an English caption, which `english` writes at test time."""

    def __init__(self, sizes: Sizes, dropout: float, random: Random) -> None:
        super().__init__(sizes, dropout, random)
        with self.init_scope():
            self.encoder = CaptionEncoder(sizes.encoder_words, sizes.units, sizes.encoder, random)
            self.english = AttentiveDecoder(
                sizes.english_words, [sizes.channels], sizes.units, sizes.attention, random
            )
        self.english.disable_update()

    def memory_channels(self, sizes: Sizes) -> list[int]:
        return [sizes.channels, 2 * sizes.encoder]

    def memories(self, grid: Array, source: Sentences) -> list[Memory]:
        return [Memory.whole(grid), self.encoder(source)]

    def attentions(self, grid: Array, texts: Texts) -> list[Variable]:
        """Return the three that Eq. 12 compares: German over regions and over English, and English's own."""
        german = self.decoder.unroll(self.memories(grid, texts.source), texts.target)
        english = self.english.unroll([Memory.whole(grid)], texts.english)
        return [*german.attentions, *english.attentions]


class Trans(DualAttn):
    """Translation: the decoder attends to the English caption alone."""

    sees_image = False

    def memory_channels(self, sizes: Sizes) -> list[int]:
        return [2 * sizes.encoder]

    def memories(self, grid: Array, source: Sentences) -> list[Memory]:
        return [self.encoder(source)]


class CycleAttn(DualAttn):
    """Dual-Attn, trained so that its two attentions agree with the English decoder's."""

    def __init__(
        self,
        sizes: Sizes,
        dropout: float,
        random: Random,
        weight: float = 1.0,
        squared: bool = False,
        english_mode: EnglishMode = "fixed",
    ) -> None:
        super().__init__(sizes, dropout, random)
        self.weight = weight
        self.squared = squared
        self.english_mode = english_mode
        if english_mode != "fixed":
            self.english.enable_update()

    @property
    def loss_weights(self) -> dict[str, float]:
        """The factor of each loss in the sum, if it is not 1. The log has the losses without them."""
        return {"cycle": self.weight}

    def forward(self, grid: Array, texts: Texts, random: Random) -> dict[str, Variable]:
        german = self.decoder.unroll(self.memories(grid, texts.source), texts.target)
        losses = {"words": self.decoder.word_loss(german, self.dropout, random)}
        word_regions = texts.english_attention
        if word_regions is None:
            learns = bool(trained_parameters(self.english))
            with nullcontext() if learns else inference_mode():
                english = self.english.unroll([Memory.whole(grid)], texts.english)
            (word_regions,) = english.attentions
        direct, over_words = german.attentions
        losses["cycle"] = self.cycle_loss(direct, over_words, word_regions)
        if self.english_mode == "joint":
            losses["english"] = self.english.word_loss(english, self.dropout, random)
        return losses

    def cycle_loss(self, direct: Variable, over_words: Variable, word_regions: Variable) -> Variable:
        return cycle_loss(direct, over_words, word_regions, self.squared)
