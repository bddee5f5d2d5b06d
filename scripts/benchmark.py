#!/usr/bin/env python3
"""Times the fused code ("ours") and the PyTorch peer in turn, on the same inputs, in float32.

Needs PyTorch: pip install -e '.[benchmark]'. Run it with nothing else running.

With --kernels, it times steps in a row on a GPU, as a run takes them, beside the sum of their kernels' times.

With --host, it times only the host's part of those steps: real CuPy, on a simulated device whose
launches run nothing. That needs g++ and pip install -e '.[simulated-gpu]', and no GPU.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from peer import workloads as W

from repro.errors import InputError

SETTLE_SECONDS = 0.3  # each library's threads spin for a while after their work, which would slow the other
STEPS_IN_A_ROW = 10 * W.BATCHES  # in a round of --host or --kernels
Timings = Iterator[tuple[str, dict[str, float]]]


def chosen(names: list[str], workloads: Mapping[str, object]) -> list[str]:
    if unknown := set(names) - set(workloads):
        raise InputError(f"there is no workload {min(unknown)}. Choose from {', '.join(workloads)}.")
    return names or list(workloads)


def medians(
    steps: Mapping[str, Callable[[int], object]], count: int, rounds: int, wait: Callable[[], None]
) -> dict[str, float]:
    """Each side takes `count` steps in turn. The first round warms up, and is not counted."""
    times: dict[str, list[float]] = {side: [] for side in steps}
    for _ in range(1 + rounds):
        for side, step in steps.items():
            time.sleep(SETTLE_SECONDS)
            for i in range(count):
                began = time.perf_counter()
                step(i)
                wait()
                times[side].append(time.perf_counter() - began)
    return {side: statistics.median(seconds[count:]) for side, seconds in times.items()}


def beside_the_peer(arguments: argparse.Namespace) -> Timings:
    import torch
    from peer import ours, torch_peer

    from repro.backend import Backend
    from repro.framework import choose_device
    from repro.ops.backend import FusedBackend

    device = choose_device(arguments.device)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    for name in chosen(arguments.workloads, ours.WORKLOADS):
        torch.manual_seed(0)
        steps = {
            "ours": ours.WORKLOADS[name](FusedBackend(device)),
            "peer": torch_peer.WORKLOADS[name]("cpu" if device.gpu is None else f"cuda:{device.gpu}"),
        }
        if arguments.stock:
            steps["stock"] = ours.WORKLOADS[name](Backend(device))
        count = W.BATCHES if name.endswith("train") else 2
        if device.gpu is not None:
            count *= 4  # its steps are short, and the first after a pause is slow
        yield name, medians(steps, count, arguments.rounds, device.synchronize)


def beside_the_kernels(arguments: argparse.Namespace) -> Timings:
    from peer import ours
    from torch.autograd import DeviceType
    from torch.profiler import ProfilerActivity, profile

    from repro.framework import choose_device
    from repro.ops.backend import FusedBackend

    device = choose_device("gpu" if arguments.device == "auto" else arguments.device)
    steps = {
        name: ours.AS_IN_A_RUN[name](FusedBackend(device))
        for name in chosen(arguments.workloads, ours.AS_IN_A_RUN)
    }

    def in_a_row(name: str) -> float:
        began = time.perf_counter()
        for i in range(STEPS_IN_A_ROW):
            steps[name](i)
        device.synchronize()
        return (time.perf_counter() - began) / STEPS_IN_A_ROW

    # All of them first, since a profiler slows every later launch. The first round warms up.
    walls = {name: [in_a_row(name) for _ in range(1 + arguments.rounds)][1:] for name in steps}
    for name, wall in walls.items():
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            in_a_row(name)
        busy = sum(event.device_time for event in profiler.events() if event.device_type == DeviceType.CUDA)
        yield name, {"wall": statistics.median(wall), "kernels": busy / 1e6 / STEPS_IN_A_ROW}


def on_the_host(arguments: argparse.Namespace) -> Timings:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    simulated = importlib.import_module("tests.simulated_gpu.device")  # before anything imports CuPy
    vars(simulated)["dry"] = True
    from peer import ours

    from repro.framework import Device
    from repro.ops.backend import FusedBackend

    for name in chosen(arguments.workloads, ours.AS_IN_A_RUN):
        step = ours.AS_IN_A_RUN[name](FusedBackend(Device(0)))
        yield name, medians({"ours": step}, STEPS_IN_A_ROW, arguments.rounds, wait=lambda: None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help="see docs/performance.md; default: all"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, gpu or gpu:N")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 101), metavar="N")
    parser.add_argument("--stock", action="store_true", help="time stock Chainer too")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--kernels", action="store_true", help="time a GPU's steps beside their kernels")
    modes.add_argument("--host", action="store_true", help="time the host's part of a GPU's steps")
    parser.add_argument(
        "--json", action="store_true", help='print {workload: {"ours": seconds, "peer": seconds}}'
    )
    arguments = parser.parse_args()
    results = {}
    timings = on_the_host if arguments.host else beside_the_kernels if arguments.kernels else beside_the_peer
    try:
        for name, found in timings(arguments):
            results[name] = found
            line = f"{name:12} " + ", ".join(f"{side} {seconds:.4f} s" for side, seconds in found.items())
            if "peer" in found:
                line += f", ours / peer {found['ours'] / found['peer']:.2f}"
            print(line, file=sys.stderr if arguments.json else sys.stdout, flush=True)
    except InputError as error:
        parser.error(str(error))
    except ModuleNotFoundError as error:
        extra = "simulated-gpu" if arguments.host else "benchmark"
        parser.error(f"{error}. Run pip install -e '.[{extra}]' in the checkout.")
    if arguments.json:
        print(json.dumps(results), flush=True)
    if arguments.host:
        os._exit(0)  # at shutdown, CuPy would call the simulated device's functions after they are gone


if __name__ == "__main__":
    main()
