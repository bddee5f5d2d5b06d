import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.data.vocabulary import UNKNOWN, UNKNOWN_2017, Vocabulary
from repro.framework import F, chainer, to_host
from repro.models.attention import Memory
from repro.models.attentive_decoder import AttentiveDecoder
from repro.settings import Decode
from repro.training.beam import beam_search
from repro.training.captions import generate
from tests.support import BACKENDS, DEVICE

START, END = 0, 1
EXAMPLES = 30 if DEVICE.gpu is None else 4  # the simulated device is slow
SEEDS, WORDS = st.integers(0, 10_000), st.integers(3, 9)


def model(ops, seed, words):
    """In float64, so that rounding cannot reorder hypotheses."""
    random = np.random.default_rng(seed)
    decoder = BACKENDS[ops](DEVICE).place(AttentiveDecoder(words, [4], 5, 3, random))
    for parameter in decoder.params():
        parameter.array = 3 * parameter.array.astype(np.float64)
    return decoder, Memory(
        DEVICE.xp.asarray(random.standard_normal((3, 4, 4))), np.arange(4) <= np.array([[3], [0], [2]])
    )


def search(decoder, memory, width, limit, **options):
    with chainer.no_backprop_mode():
        return beam_search(decoder.stepper([memory]), START, END, width, limit, **options)


def one_image(memory, index):
    return Memory(memory.values[index][None], memory.mask[index][None])


def log_probabilities(decoder, memory, tokens):
    """By the training pass, which shares no bookkeeping with the search."""
    states = decoder.unroll([memory], [np.array(tokens)]).states
    return to_host(F.log_softmax(decoder.output(states)).array)


@settings(max_examples=EXAMPLES)
@given(SEEDS, WORDS)
def test_a_beam_of_one_is_greedy(ops, seed, words):
    decoder, memory = model(ops, seed, words)
    for index, (best,) in enumerate(search(decoder, memory, 1, 8)):
        assert (
            log_probabilities(decoder, one_image(memory, index), best.tokens).argmax(1).tolist()
            == best.tokens[1:]
        )


@settings(max_examples=EXAMPLES)
@given(SEEDS, WORDS, st.integers(1, 12), st.integers(2, 8))
def test_a_batch_equals_its_images_and_always_ends(ops, seed, words, width, limit):
    decoder, memory = model(ops, seed, words)
    best = search(decoder, memory, width, limit, n_best=2)
    for index, found in enumerate(search(decoder, memory, width, limit)):
        (alone,) = search(decoder, one_image(memory, index), width, limit)
        assert [h.tokens for h in found] == [h.tokens for h in alone]
        assert 1 <= len(found) < 2 * width
        assert all(
            len(h.tokens) == limit if h.cut_off else h.tokens.index(END) == len(h.tokens) - 1 for h in found
        )
        assert best[index] == found[:2]
        logs = log_probabilities(decoder, one_image(memory, index), found[0].tokens)
        assert found[0].log_likelihood == pytest.approx(logs[np.arange(len(logs)), found[0].tokens[1:]].sum())


def plain_search(decoder, memory, width, limit, banned):
    """One image's finished hypotheses, with every word of the vocabulary tried."""
    live, finished = [(0, [START])], []
    while live and len(finished) < width:
        extensions = [
            (cost - log, [*tokens, word])
            for cost, tokens in live
            for word, log in enumerate(log_probabilities(decoder, memory, [*tokens, END])[-1])
            if word != banned
        ]
        kept = sorted(extensions)[:width]
        finished += [each for each in kept if each[1][-1] == END or len(each[1]) == limit]
        live = [each for each in kept if each not in finished]
    return sorted(finished)


@settings(max_examples=EXAMPLES // 2)
@given(SEEDS, WORDS, st.integers(1, 4), st.integers(2, 7))
def test_a_banned_word_gives_its_place_to_the_next_likeliest(ops, seed, words, width, limit):
    decoder, memory = model(ops, seed, words)
    decoder.output.b.array[-1] += 5  # so that it would be chosen
    found = search(decoder, memory, width, limit, banned=words - 1)[2]
    costs, tokens = zip(*plain_search(decoder, one_image(memory, 2), width, limit, words - 1), strict=True)
    assert [h.tokens for h in found] == list(tokens)
    assert [-h.log_likelihood for h in found] == pytest.approx(costs)


@pytest.mark.parametrize("unknown", [UNKNOWN, UNKNOWN_2017])
@pytest.mark.parametrize("beam", [1, 2])
def test_the_unknown_word_is_kept_unless_it_is_banned(ops, unknown, beam):
    decoder, memory = model(ops, 0, 5)
    decoder.output.W.array[...], decoder.output.b.array[...] = 0, DEVICE.xp.asarray([0, -9, 3, 1, 6])
    vocabulary, settings = (
        Vocabulary.build("ab", unknown),
        {"beam": beam, "max_length": 8, "cut_off": "discard"},
    )
    for decode, word in (Decode(**settings), unknown), (Decode(**settings, unknown="ban"), "a"):
        with chainer.no_backprop_mode():
            captions = generate(decoder.stepper([memory]), vocabulary, "", decode)
        assert [caption.words for caption in captions] == [[word] * 7] * 3


def test_probabilities_that_turn_to_nan_in_a_later_step_raise_an_error(ops):
    decoder, memory = model(ops, 0, 5)
    decoder.output.b.array[3] = 50
    decoder.embed.W.array[3] = np.nan
    with pytest.raises(FloatingPointError):
        search(decoder, memory, 2, 8)


@pytest.mark.parametrize(
    ("rule", "end_bias", "text"),
    [("keep", 9, "a a"), ("discard", 9, ""), ("discard", -9, "a a a"), ("empty", -9, "")],
)
def test_rules_for_hypotheses_that_are_cut_off(ops, rule, end_bias, text):
    decoder, memory = model(ops, 0, 5)
    decoder.output.W.array[...], decoder.output.b.array[...] = 0, DEVICE.xp.asarray([0, end_bias, 12, 1, 0])
    vocabulary, decode = Vocabulary.build("ab", UNKNOWN), Decode(beam=3, max_length=4, cut_off=rule)
    with chainer.no_backprop_mode():
        caption = generate(decoder.stepper([memory]), vocabulary, "", decode)[0]
    assert (caption.text, caption.cut_off) == (text, (rule, end_bias) != ("discard", 9))
