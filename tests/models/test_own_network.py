"""A subclass of a shipped network behaves as somebody who knows Chainer expects."""

import shutil

import numpy as np
import pytest

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.fingerprint import fingerprints
from repro.framework import CPU, F, L, chainer
from repro.models.attentive_decoder import AttentiveDecoder
from repro.models.cycle_attn import CycleAttn, DualAttn, SoftAttn, Trans
from repro.models.parameters import load_parameters, parameter_arrays
from repro.models.show_and_tell import ShowAndTell
from repro.ops.backend import FusedBackend
from repro.papers import all_jobs
from repro.papers.model_file import load_model
from tests.own_networks import (
    Noisy,
    assert_a_noisy_network_passes_the_self_check_and_resumes,
    differing,
    own_job,
    own_task,
    trained,
)
from tests.small_models import SmallModel
from tests.support import TINY_CYCLE, run_cli, sets

ROWS = {
    "en": ShowAndTell,
    "soft-attn": SoftAttn,
    "trans": Trans,
    "dual-attn": DualAttn,
    "cycle-attn": CycleAttn,
}

STOCK = Backend(CPU)


def changed_by_training(network, row, backend, folder, *settings):
    task = own_task(own_job(network, row, *settings), backend)
    return differing(parameter_arrays(task.network), trained(task, folder))


def with_setup(base, setup):
    class Own(base):
        def __init__(self, *args):
            super().__init__(*args)
            setup(self)

    return Own


@pytest.mark.parametrize("row", ROWS)
def test_a_new_layer_is_trained_by_a_new_loss(row, backend, tmp_path):
    class Own(ROWS[row]):
        def __init__(self, *args):
            super().__init__(*args)
            with self.init_scope():
                self.extra = L.Linear(2, 2)

        def forward(self, *args):
            losses = super().forward(*args)
            losses = {"words": losses} if row == "en" else losses
            return losses | {"extra": F.sum(self.extra(self.xp.ones((1, 2), np.float32)))}

    changed = changed_by_training(Own, row, backend, tmp_path)
    assert {"/extra/W", "/extra/b"} < changed
    assert not any(name.startswith("/english/") for name in changed)


def test_what_is_frozen_stays_and_what_is_freed_learns(backend, tmp_path):
    def setup(network):
        network.encoder.disable_update()
        network.english.attend.enable_update()

    changed = changed_by_training(with_setup(CycleAttn, setup), "cycle-attn", backend, tmp_path)
    outside = {name.rpartition("/0/")[0] for name in changed if not name.startswith("/decoder/")}
    assert outside == {"/english/attend"} and "/decoder/W_state" in changed


def test_a_variant_of_other_sizes_keeps_its_english_frozen(tmp_path):
    job = own_job(DualAttn, "dual-attn", "variants.v.of=dual-attn", "variants.v.model.units=3")
    task = own_task(all_jobs(job.recipe)["v"], STOCK)
    assert task.network.english.W_input.shape == (24, 6) and task.network.decoder.W_input.shape == (12, 3)
    changed = differing(parameter_arrays(task.network), trained(task, tmp_path))
    assert {name.split("/")[1] for name in changed} == {"decoder", "encoder"}


def test_tied_weights_are_trained_once_under_both_backends(tmp_path):
    def tie(network):
        network.decoder.output.W = network.decoder.embed.W

    stock, fused = (
        trained(own_task(own_job(with_setup(SoftAttn, tie), "soft-attn"), backend), tmp_path / backend.ops)
        for backend in (STOCK, FusedBackend(CPU))
    )
    assert np.array_equal(fused["/decoder/output/W"], fused["/decoder/embed/W"])
    np.testing.assert_allclose(fused["/decoder/embed/W"], stock["/decoder/embed/W"], atol=1e-5)


class FreezesLate(SoftAttn):
    def forward(self, *args):
        self.decoder.embed.disable_update()
        return super().forward(*args)


def add_unused(network):
    with network.init_scope():
        network.unused = L.Linear(None, 2)


@pytest.mark.parametrize(
    ("network", "phrase"),
    [
        (FreezesLate, "during training"),
        (with_setup(SoftAttn, SoftAttn.disable_update), "is frozen"),
        (with_setup(SoftAttn, add_unused), "/unused/W"),
    ],
)
def test_what_cannot_be_trained_as_written_is_refused(network, phrase, backend, tmp_path):
    with pytest.raises(InputError, match=phrase):
        changed_by_training(network, "soft-attn", backend, tmp_path)


def test_default_initialisers_dropout_and_batch_norm_resume_exactly(backend, tmp_path):
    assert_a_noisy_network_passes_the_self_check_and_resumes(backend, tmp_path)


def test_the_seed_and_the_epoch_decide_the_global_draws_and_the_callers_generator_is_left_alone(tmp_path):
    draws = []

    class Drawing(SoftAttn):
        def __init__(self, *args):
            super().__init__(*args)
            draws.append(np.random.rand())

        def forward(self, *args):
            draws.append(np.random.rand())
            return super().forward(*args)

    np.random.seed(5)
    for run, seed in enumerate([0, 1, 0]):
        job = own_job(Drawing, "soft-attn", "train.epochs=2", seed=seed)
        trained(own_task(job, STOCK), tmp_path / str(run))
    assert len(set(draws[:6])) == 6 and draws[6:] == draws[:3]
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_a_noisy_networks_fingerprint_is_stable():
    assert fingerprints([own_job(Noisy)]) == fingerprints([own_job(Noisy)])


@pytest.mark.parametrize("start_values", ["pytorch", "chainer"])
def test_a_new_layer_keeps_its_initialiser_and_shifts_no_other(start_values):
    def add(network):
        with network.init_scope():
            network.adapter = L.Linear(2, 2, initialW=7)

    base, own = (
        parameter_arrays(
            own_task(own_job(kind, "dual-attn", f"model.start_values={start_values}"), STOCK).network
        )
        for kind in (DualAttn, with_setup(DualAttn, add))
    )
    assert differing(base, own) == set() and (own["/adapter/W"] == 7).all()


@pytest.mark.parametrize("row", ["en", "cycle-attn"])
def test_train_is_true_only_in_updates(row, monkeypatch, tmp_path):
    seen = set()
    kind = ShowAndTell if row == "en" else AttentiveDecoder
    step = kind.step

    def watched(self, *args):
        seen.add((chainer.config.train, chainer.config.enable_backprop))
        return step(self, *args)

    monkeypatch.setattr(kind, "step", watched)
    task = own_task(own_job(ROWS[row], row), STOCK)
    task.validate(), task.test(), task.test_losses()
    assert seen == {(False, False)}
    trained(task, tmp_path)
    assert seen == {(False, False), (True, True)}


class Doubling(chainer.LinkHook):
    def forward_postprocess(self, call):
        call.out.array *= 2


class Halving(AttentiveDecoder):
    def lstm(self, x, state, contexts=()):
        return AttentiveDecoder.lstm(self, 0.5 * x, state, contexts)


@pytest.mark.parametrize(
    "change",
    [
        lambda decoder: setattr(decoder, "__class__", Halving),
        lambda decoder: setattr(decoder, "lstm", Halving.lstm.__get__(decoder)),
        lambda decoder: decoder.output.add_hook(Doubling()),
        lambda decoder: setattr(decoder.embed, "ignore_label", 0),
    ],
    ids=["subclass", "method", "hook", "option"],
)
def test_the_fused_backend_runs_a_step_of_the_users(change):
    shipped, stock, fused = (SmallModel("dual-attn", STOCK) for _ in range(3))
    change(stock.network.decoder), change(fused.network.decoder)
    FusedBackend(CPU).place(fused.network)
    expected = float(stock.loss().array)
    assert float(fused.loss().array) == pytest.approx(expected, rel=1e-6)
    assert float(shipped.loss().array) != pytest.approx(expected, rel=1e-5)


def test_a_model_with_lazy_shapes_and_averages_loads_here_and_in_chainer(
    cycle_run, tmp_path, without_figures
):
    run = shutil.copytree(cycle_run, tmp_path / cycle_run.name)
    options = sets("variants.v.of=cycle-attn", "variants.v.network=tests.own_networks:Noisy")
    result = run_cli("run", *TINY_CYCLE, *options, "--ops", "fused", "--out", tmp_path)
    assert result.code == 0, result.err
    path = run / "rows/v/seed-0/model.npz"
    network = load_model(path, STOCK).captioner.network
    ours = parameter_arrays(network)
    assert ours["/norm/avg_mean"].any()
    network.gate.W.array[...] = network.norm.avg_mean[...] = 0
    chainer.serializers.load_npz(path, network, path="param/")
    assert differing(ours, parameter_arrays(network)) == set()
    del ours["/norm/avg_mean"]
    with pytest.raises(InputError, match="avg_mean"):
        load_parameters(network, ours, path)
