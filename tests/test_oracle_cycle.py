"""Paper 2's network against our PyTorch reimplementation, in float32."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.framework import to_host
from repro.models.attention import Memory
from repro.models.cycle_attn import CycleAttn, Sizes, SoftAttn, Texts, Trans
from repro.models.parameters import load_parameters

pytestmark = pytest.mark.oracle


def decoder_from_torch(arrays, theirs, ours):
    torch = {name.removeprefix(theirs): array for name, array in arrays.items() if name.startswith(theirs)}
    units = torch["embed.weight"].shape[1]
    named = {
        "embed/W": torch["embed.weight"],
        "W_input": torch["lstm.weight_ih"][:, -units:],
        "W_state": np.hstack([torch["lstm.weight_ih"][:, :-units], torch["lstm.weight_hh"]]),
        "b_input": torch["lstm.bias_ih"],
        "b_state": torch["lstm.bias_hh"],
    }
    linear = {"first_h": "init_h", "first_c": "init_c", "output": "out"}
    for m in range(1 + ("attend.1.key.bias" in torch)):
        linear[f"attend/{m}/key"] = f"attend.{m}.key"
        named[f"attend/{m}/query"] = torch[f"attend.{m}.query.weight"]
        named[f"attend/{m}/score"] = torch[f"attend.{m}.score.weight"][0]
    for link, module in linear.items():
        named |= {f"{link}/W": torch[f"{module}.weight"], f"{link}/b": torch[f"{module}.bias"]}
    return {f"/{ours}/{name}": array for name, array in named.items()}


def from_torch(arrays, kind, decoder="de"):
    named = decoder_from_torch(arrays, f"{kind}/{decoder}.", "decoder")
    named |= decoder_from_torch(arrays, f"{kind}/en.", "english")
    named["/encoder/embed/W"] = arrays[f"{kind}/cap_embed.weight"]
    parts = {"W_input": "weight_ih", "W_state": "weight_hh", "b_input": "bias_ih", "b_state": "bias_hh"}
    for direction, suffix in ("gru_forward", "l0"), ("gru_backward", "l0_reverse"):
        named |= {
            f"/encoder/{direction}/{n}": arrays[f"{kind}/cap_gru.{t}_{suffix}"] for n, t in parts.items()
        }
    return named


def build(arrays, decoder, backend):
    (words, units), english = arrays["param/de.embed.weight"].shape, len(arrays["param/en.embed.weight"])
    attention, encoder = (
        len(arrays["param/de.attend.0.key.bias"]),
        arrays["param/cap_gru.weight_hh_l0"].shape[1],
    )
    sizes = Sizes(arrays["grid"].shape[2], units, attention, encoder, words, english, english)
    kind = {"soft": SoftAttn, "trans": Trans, "de": partial(CycleAttn, english_mode="joint")}[decoder]
    network = backend.place(kind(sizes, 0.0, np.random.default_rng(0)))
    load_parameters(network, from_torch(arrays, "param", decoder), "the oracle")
    en, de = ([row[row >= 0] for row in arrays[language]] for language in ("en", "de"))
    return network, network.xp.asarray(arrays["grid"].astype(np.float32)), en, de


def assert_close(variable, expected):
    assert variable.dtype == np.float32
    assert_allclose(to_host(variable.array), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("decoder", ["soft", "trans"])
def test_rows_with_one_memory(oracle, backend, decoder):
    arrays = oracle.npz("cycle")
    network, grid, en, de = build(arrays, decoder, backend)
    assert_close(network(grid, Texts(de, en, en), None)["words"], arrays[f"{decoder}_nll"])


def test_the_three_attentions(oracle, backend):
    arrays = oracle.npz("cycle")
    network, grid, en, de = build(arrays, "de", backend)
    found = network.decoder.unroll(network.memories(grid, en), de).attentions
    found += network.english.unroll([Memory.whole(grid)], en).attentions
    for ours, name in zip(found, ("a_de", "beta", "a_en"), strict=True):
        assert_close(ours, arrays[name])


@pytest.mark.parametrize(("loss", "theirs"), [("words", "grad_nll"), ("cycle", "grad_cycle")])
def test_losses_and_gradients(oracle, backend, loss, theirs):
    arrays = oracle.npz("cycle")
    network, grid, en, de = build(arrays, "de", backend)
    losses = network(grid, Texts(de, en, en), None)
    for ours, name in ("words", "nll"), ("cycle", "cycle"), ("english", "en_nll"):
        assert_close(losses[ours], arrays[name])

    network.cleargrads()
    losses[loss].backward()
    # A parameter that a loss does not reach may be absent from the file.
    zeros = {theirs + n.removeprefix("param"): 0 * a for n, a in arrays.items() if n.startswith("param/")}
    expected = from_torch(zeros | arrays, theirs)
    for name, parameter in network.namedparams():
        gradient = 0 if parameter.grad is None else to_host(parameter.grad)
        assert_allclose(gradient, expected[name], atol=1e-4, rtol=0, err_msg=name)
