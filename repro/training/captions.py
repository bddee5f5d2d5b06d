"""From features to text: a network with its vocabularies, and the beam search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.data.vocabulary import Vocabulary
from repro.framework import Array, Chain
from repro.models.decoder import Stepper
from repro.settings import Decode
from repro.training.beam import beam_search

Words = Sequence[str]


class Caption(NamedTuple):
    words: list[str]
    log_likelihood: float
    cut_off: bool

    @property
    def text(self) -> str:
        return " ".join(self.words)


def generate(stepper: Stepper, vocabulary: Vocabulary, language: str, decode: Decode) -> list[Caption]:
    """Search for each image's caption, and treat those that are cut off as `decode` says."""
    start = vocabulary.start(language)
    banned = vocabulary.unknown if decode.unknown == "ban" else None
    sizes = decode.beam, decode.max_length
    found = beam_search(
        stepper, start, vocabulary.end, *sizes, banned, n_best=1, cut_off_last=decode.cut_off != "keep"
    )
    captions = []
    for (best,) in found:
        ids = best.tokens[1:-1]  # the 2017 code drops the last token even when that is a word
        if best.cut_off and decode.cut_off != "keep":
            ids = best.tokens[1:] if decode.cut_off == "discard" else []
        captions.append(Caption([vocabulary.words[id] for id in ids], best.log_likelihood, best.cut_off))
    return captions


class AttentionMaps(NamedTuple):
    """The attention of each step, padded to the longest caption and source."""

    regions: np.ndarray | None  # (images, steps, regions)
    source: np.ndarray | None = None  # (images, steps, the source's words and its end)
    source_words: Sequence[Words] = ()  # for a model that generates a sentence, and then reads it


class Captioner(ABC):
    """A network with its vocabularies: all that turns features into text."""

    network: Chain
    vocabularies: dict[str, Vocabulary]
    languages: list[str]

    @property
    def main_languages(self) -> list[str]:
        """Those that it was trained to write."""
        return self.languages

    @abstractmethod
    def stepper(self, features: Array, sources: Sequence[Words]) -> Stepper:
        """`sources` has a sentence for each image, for a model that reads one."""

    @abstractmethod
    def caption(self, features: Array, language: str, decode: Decode) -> list[Caption]: ...

    def attends_to_image(self, language: str) -> bool:
        return False

    def attention_maps(
        self, features: Array, language: str, captions: Sequence[Words], decode: Decode
    ) -> AttentionMaps:
        """Feed it these captions, and return what it attends to as it predicts each word."""
        raise NotImplementedError
