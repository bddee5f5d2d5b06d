import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.data.vocabulary import UNKNOWN, Vocabulary
from repro.framework import CPU, F, chainer
from repro.models.attention import Memory
from repro.models.attentive_decoder import AttentiveDecoder
from repro.settings import Decode
from repro.training.beam import beam_search
from repro.training.captions import generate
from tests.support import BACKENDS

START, END = 0, 1
SEEDS, WORDS = st.integers(0, 10_000), st.integers(3, 9)


def model(ops, seed, words):
    """In float64, so that rounding cannot reorder hypotheses."""
    random = np.random.default_rng(seed)
    decoder = BACKENDS[ops](CPU).place(AttentiveDecoder(words, [4], 5, 3, random))
    for parameter in decoder.params():
        parameter.array = 3 * parameter.array.astype(np.float64)
    return decoder, Memory(random.standard_normal((3, 4, 4)), np.arange(4) <= np.array([[3], [0], [2]]))


def search(decoder, memory, width, limit):
    with chainer.no_backprop_mode():
        return beam_search(decoder.stepper([memory]), START, END, width, limit)


def one_image(memory, index):
    return Memory(memory.values[index][None], memory.mask[index][None])


def log_probabilities(decoder, memory, tokens):
    """By the training pass, which shares no bookkeeping with the search."""
    return F.log_softmax(decoder.output(decoder.unroll([memory], [np.array(tokens)]).states)).array


@settings(max_examples=30)
@given(SEEDS, WORDS)
def test_a_beam_of_one_is_greedy(ops, seed, words):
    decoder, memory = model(ops, seed, words)
    for index, (best,) in enumerate(search(decoder, memory, 1, 8)):
        assert (
            log_probabilities(decoder, one_image(memory, index), best.tokens).argmax(1).tolist()
            == best.tokens[1:]
        )


@settings(max_examples=30)
@given(SEEDS, WORDS, st.integers(1, 12), st.integers(2, 8))
def test_a_batch_equals_its_images_and_always_ends(ops, seed, words, width, limit):
    decoder, memory = model(ops, seed, words)
    for index, found in enumerate(search(decoder, memory, width, limit)):
        (alone,) = search(decoder, one_image(memory, index), width, limit)
        assert [h.tokens for h in found] == [h.tokens for h in alone]
        assert 1 <= len(found) < 2 * width
        assert all(
            len(h.tokens) == limit if h.cut_off else h.tokens.index(END) == len(h.tokens) - 1 for h in found
        )
        logs = log_probabilities(decoder, one_image(memory, index), found[0].tokens)
        assert found[0].log_likelihood == pytest.approx(logs[np.arange(len(logs)), found[0].tokens[1:]].sum())


@pytest.mark.parametrize(
    ("rule", "end_bias", "text"),
    [("keep", 9, "a a"), ("discard", 9, ""), ("discard", -9, "a a a"), ("empty", -9, "")],
)
def test_rules_for_hypotheses_that_are_cut_off(ops, rule, end_bias, text):
    decoder, memory = model(ops, 0, 5)
    decoder.output.W.array[...], decoder.output.b.array[...] = 0, [0, end_bias, 12, 1, 0]
    vocabulary, decode = Vocabulary.build("ab", UNKNOWN), Decode(beam=3, max_length=4, cut_off=rule)
    with chainer.no_backprop_mode():
        caption = generate(decoder.stepper([memory]), vocabulary, "", decode)[0]
    assert (caption.text, caption.cut_off) == (text, (rule, end_bias) != ("discard", 9))
