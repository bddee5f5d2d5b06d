"""Paper 1's model, update and beam search against the outputs of the authors' code."""

from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.framework import chainer, to_host
from repro.models.parameters import load_parameters, parameter_arrays
from repro.models.show_and_tell import ShowAndTell
from repro.papers.artificial_tokens.authors_files import from_authors_names, load_authors_decoder
from repro.settings import Decode
from repro.training.beam import beam_search
from tests.support import DEVICE

pytestmark = pytest.mark.oracle


def named(arrays, prefix):
    return from_authors_names(
        {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix + "/")}
    )


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert ours[name].dtype == np.float32
        assert_allclose(ours[name], theirs[name], atol=1e-5, rtol=0, err_msg=name)


def test_ten_updates(oracle, backend):
    arrays, about = oracle.npz("train"), oracle.json("train")
    network = ShowAndTell(
        about["vocab_size"], about["feature_dim"], about["hidden"], np.random.default_rng(0)
    )
    load_parameters(backend.place(network), named(arrays, "init"), "the oracle")
    adam = backend.adam(network, about["adam"]["alpha"], about["clip_threshold"])
    state, _ = network.start(DEVICE.xp.asarray(arrays["batch1/features"]))
    assert_allclose(to_host(state[0].array), arrays["step1/h_image"], atol=1e-5)
    assert_allclose(to_host(state[1].array), arrays["step1/c_image"], atol=1e-5)

    for step, (expected_loss, expected_norm) in enumerate(
        zip(arrays["losses"], arrays["grad_norms"], strict=True), 1
    ):
        captions = [row[row >= 0] for row in arrays[f"batch{step}/tokens"]]
        batch = DEVICE.xp.asarray(arrays[f"batch{step}/features"]), captions
        network.cleargrads()
        (loss := network(*batch)).backward()
        gradients = {name: np.array(to_host(p.grad)) for name, p in network.namedparams()}
        norm = np.linalg.norm(np.concatenate(list(gradients.values()), axis=None).astype(float))
        assert (float(loss.array), norm) == pytest.approx((expected_loss, expected_norm), abs=1e-5)
        adam.update(network, *batch)
        if step == 1:
            assert_same(gradients, named(arrays, "grad1"))
            assert_same(parameter_arrays(network), named(arrays, "after1"))
    assert_same(parameter_arrays(network), named(arrays, "after10"))


def test_every_beam_case_from_the_unchanged_decoder_file(oracle, backend):
    captioner = load_authors_decoder(oracle.folder / "decoder.model", oracle.folder / "decoder_vocab.json")
    network, vocabulary = backend.place(captioner.network), captioner.vocabularies["words"]

    def kind(case):
        return case["start"].strip("<>"), case["beam"], case["depth_limit"]

    every = sorted(oracle.json("beam")["cases"], key=kind)
    assert every
    for (language, width, limit), group in groupby(every, kind):
        cases = list(group)
        features = DEVICE.xp.asarray(oracle.npz("beam")["features"][[case["feature"] for case in cases]])
        with chainer.no_backprop_mode():
            found = beam_search(
                network.stepper(features), vocabulary.start(language), vocabulary.end, width, limit
            )
        captions = captioner.caption(
            features[:, None], language, Decode(beam=width, max_length=limit, cut_off="keep")
        )
        for case, hypotheses, caption in zip(cases, found, captions, strict=True):
            assert [h.tokens for h in hypotheses] == case["token_ids"]
            assert [h.cut_off for h in hypotheses] == case["hit_limit"]
            assert_allclose([h.log_likelihood for h in hypotheses], case["log_likelihoods"], atol=1e-3)
            assert caption.text == case["scored_text"]
