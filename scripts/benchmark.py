#!/usr/bin/env python3
"""Times the fused code ("ours") and the PyTorch peer in turn, on the same inputs, in float32.

Needs PyTorch: pip install -e '.[benchmark]'. Run it with nothing else running.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from peer import workloads as W

from repro.backend import Backend
from repro.errors import InputError
from repro.framework import Device, chainer, choose_device
from repro.models.cycle_attn import CycleAttn, Sizes, Texts
from repro.models.show_and_tell import ShowAndTell
from repro.ops.backend import FusedBackend
from repro.training.beam import beam_search
from repro.vision.resnet import build_resnet, extract
from repro.vision.weights import load_weights

Step = Callable[[int], object]
SETTLE_SECONDS = 0.3  # each library's threads spin for a while after their work, which would slow the other


def token_train(backend: Backend) -> Step:
    network = backend.place(ShowAndTell(W.TOKEN_WORDS, W.CHANNELS, W.HIDDEN, np.random.default_rng(0)))
    adam = backend.adam(network, 1e-3, 1.0)
    batches = [(network.xp.asarray(features), captions) for features, captions in W.token_batches()]
    return lambda i: adam.update(network, *batches[i % len(batches)])


def token_beam(backend: Backend) -> Step:
    network = backend.place(ShowAndTell(W.TOKEN_WORDS, W.CHANNELS, W.HIDDEN, np.random.default_rng(0)))
    features = network.xp.asarray(W.beam_features())

    def step(_: int) -> object:
        with chainer.no_backprop_mode():  # no token has the id -1, so nothing ends early
            return beam_search(network.stepper(features), W.START, -1, W.BEAM_WIDTH, W.BEAM_STEPS + 1)

    return step


def cycle_train(backend: Backend) -> Step:
    random, english = np.random.default_rng(0), W.CYCLE_EN_WORDS
    sizes = Sizes(W.CHANNELS, W.HIDDEN, W.HIDDEN, W.HIDDEN, W.CYCLE_DE_WORDS, english, english)
    network = backend.place(CycleAttn(sizes, 0.5, random, english_mode="literal"))
    adam = backend.adam(network, 4e-4, 5.0)
    batches = [(network.xp.asarray(grid), Texts(de, en, en)) for grid, en, de in W.cycle_batches()]
    return lambda i: adam.update(lambda: network.objective(network(*batches[i % len(batches)], random)))


def resnet(backend: Backend, architecture: str, count: int, size: int) -> Step:
    network = backend.place(build_resnet(load_weights(architecture, None)))
    images = network.xp.asarray(np.ascontiguousarray(W.resnet_images(count, size).transpose(0, 2, 3, 1)))
    return lambda _: extract(network, images, grid=1)


WORKLOADS: dict[str, Callable[[Backend], Step]] = {
    "token_train": token_train,
    "token_beam": token_beam,
    "cycle_train": cycle_train,
    "resnet50": lambda backend: resnet(backend, "resnet50", 16, 224),
    "resnet152": lambda backend: resnet(backend, "resnet152", 4, 450),
}


def medians(name: str, device: Device, rounds: int, stock: bool) -> dict[str, float]:
    """Each side takes the workload's batches in turn. The first round warms up, and is not counted."""
    import torch
    from peer import torch_peer

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    where = "cpu" if device.gpu is None else f"cuda:{device.gpu}"
    steps = {"ours": WORKLOADS[name](FusedBackend(device)), "peer": torch_peer.WORKLOADS[name](where)}
    if stock:
        steps["stock"] = WORKLOADS[name](Backend(device))
    times: dict[str, list[float]] = {side: [] for side in steps}
    for round in range(1 + rounds):
        for side, step in steps.items():
            time.sleep(SETTLE_SECONDS)
            for i in range(W.BATCHES if name.endswith("train") else 2):
                began = time.perf_counter()
                step(i)
                device.synchronize()
                times[side] += [time.perf_counter() - began] * (round > 0)
    return {side: statistics.median(seconds) for side, seconds in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--device", default="auto", help="auto, cpu, gpu or gpu:N")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 101), metavar="N")
    parser.add_argument("--stock", action="store_true", help="time stock Chainer too")
    parser.add_argument(
        "--json", action="store_true", help='print {workload: {"ours": seconds, "peer": seconds}}'
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    results = {}
    try:
        device = choose_device(arguments.device)
        for name in arguments.workloads or WORKLOADS:
            results[name] = found = medians(name, device, arguments.rounds, arguments.stock)
            times = ", ".join(f"{side} {seconds:.4f} s" for side, seconds in found.items())
            line = f"{name:12} {times}, ours / peer {found['ours'] / found['peer']:.2f}"
            print(line, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    except InputError as error:
        parser.error(str(error))
    except ModuleNotFoundError as error:
        parser.error(f"{error}. Install the peer with pip install -e '.[benchmark]' in the checkout.")
    if arguments.json:
        print(json.dumps(results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
