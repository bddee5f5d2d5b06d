"""From a beam search to text."""

from typing import NamedTuple

from repro.data.vocabulary import Vocabulary
from repro.models.decoder import Stepper
from repro.settings import Decode
from repro.training.beam import beam_search


class Caption(NamedTuple):
    words: list[str]
    log_likelihood: float
    cut_off: bool

    @property
    def text(self) -> str:
        return " ".join(self.words)


def generate(stepper: Stepper, vocabulary: Vocabulary, language: str, decode: Decode) -> list[Caption]:
    captions = []
    for found in beam_search(
        stepper, vocabulary.start(language), vocabulary.end, decode.beam, decode.max_length
    ):
        ended = (hypothesis for hypothesis in found if not hypothesis.cut_off)
        best = found[0] if decode.cut_off == "keep" else next(ended, found[0])
        ids = best.tokens[1:-1]  # the 2017 code drops the last token even when that is a word
        if best.cut_off and decode.cut_off != "keep":
            ids = best.tokens[1:] if decode.cut_off == "discard" else []
        captions.append(Caption([vocabulary.words[id] for id in ids], best.log_likelihood, best.cut_off))
    return captions
