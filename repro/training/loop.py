"""The training loop: Adam, validation after each epoch, selection by CIDEr, early stopping."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from repro.files import write_text
from repro.framework import Array
from repro.ops.adam import ClippedAdam
from repro.progress import clock, log, progress_bar
from repro.recipe.settings import Train
from repro.training.checkpoint import Checkpoint
from repro.training.task import Batch, Task, random_stream
from repro.vision.table import FeatureTable

STEPS_BETWEEN_CHECKS = 100  # reading a loss makes the host wait for a GPU


def make_optimizer(task: Task, settings: Train) -> ClippedAdam:
    return ClippedAdam(list(task.trainable().values()), settings.learning_rate, settings.clip_norm)


def _with_features(batches: Sequence[Batch], features: FeatureTable | None) -> Iterator[tuple[Batch, Array]]:
    """Longest caption first, as the LSTM wants them. A thread reads the next batch's features meanwhile."""

    def fetch(batch: Batch) -> tuple[Batch, Any]:
        batch = sorted(batch, key=lambda example: -len(example.caption))
        return batch, features and features.fetch([example.image for example in batch])

    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(fetch, batches[0])
        for following in [*batches[1:], None]:
            batch, fetched = ahead.result()
            if following:
                ahead = reader.submit(fetch, following)
            yield batch, features and features.place(fetched)


def run_updates(
    task: Task,
    adam: ClippedAdam,
    batches: Sequence[Batch],
    features: FeatureTable,
    random: np.random.Generator,
    advance: Callable[[int], None] = lambda count: None,
) -> dict[str, float]:
    """Return each loss, as a mean over the updates."""
    totals: dict[str, Array] = {}
    with np.errstate(all="ignore"):  # the check below speaks for NumPy
        for step, (batch, images) in enumerate(
            _with_features(batches, features if task.sees_images else None), 1
        ):
            losses = task.losses(batch, images, random)
            squared_norm = adam.update(task.objective(losses))
            totals = {name: totals.get(name, 0) + loss.array for name, loss in losses.items()}
            del losses  # and with them this step's activations, before the next step makes its own
            due = step % STEPS_BETWEEN_CHECKS == 0 or step == len(batches)
            if due and not math.isfinite(float(sum(totals.values()) + squared_norm)):
                raise FloatingPointError("the loss is not finite")
            advance(1)
    return {name: float(total) / len(batches) for name, total in totals.items()}


def describe_epoch(entry: dict[str, Any]) -> str:
    losses = ", ".join(f"{name} loss {value:.3f}" for name, value in entry["losses"].items())
    validation = f"validation CIDEr {entry['validation']['cider']:.3f}"
    return f"epoch {entry['epoch']}: {losses}, {validation} ({clock(entry['seconds'])})"


def train(
    task: Task, features: FeatureTable, settings: Train, folder: Path, job: str, seed: int
) -> Checkpoint:
    """Go on from the folder's checkpoint, and leave the network as it was after its best epoch."""
    adam, title = make_optimizer(task, settings), f"{job}, seed {seed}"
    layout = {name: list(parameter.shape) for name, parameter in task.trainable().items()}
    checkpoint = Checkpoint(folder / "checkpoint.npz", adam, layout)
    checkpoint.resume()
    history = checkpoint.history

    def write_history() -> None:
        write_text(folder / "epochs.jsonl", "".join(json.dumps(entry) + "\n" for entry in history))

    def out_of_patience() -> bool:
        return bool(history) and 0 < settings.patience <= len(history) - checkpoint.best_epoch

    if history:
        log.info(f"{title}: resuming after epoch {len(history)}")
    first, later = (len(task.batches(epoch, random_stream(seed, job, epoch))) for epoch in (1, 2))
    with progress_bar(title, first + later * (settings.epochs - 1), adam.steps) as advance:
        while len(history) < settings.epochs and not out_of_patience():
            epoch, began = len(history) + 1, time.monotonic()
            random = random_stream(seed, job, epoch)
            batches = task.batches(epoch, random)
            losses = run_updates(task, adam, batches, features, random, advance)
            entry = {"epoch": epoch, "updates": len(batches), "losses": losses, "validation": task.validate()}
            checkpoint.add_epoch(entry | {"seconds": round(time.monotonic() - began, 2)})
            write_history()
            log.info(f"{title}, {describe_epoch(history[-1])}")
    write_history()  # in case a kill fell between the last checkpoint and its line
    adam.values[...] = adam.xp.asarray(checkpoint.selected)
    return checkpoint
