"""The training loop: Adam, validation after each epoch, selection by CIDEr, early stopping."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from repro.errors import InputError
from repro.framework import Array, Optimizer, Variable, seeded
from repro.models.parameters import trained_parameters
from repro.progress import clock, log, progress_bar
from repro.store.records import Epoch
from repro.training.checkpoint import TRAIN_ANEW, Checkpoint
from repro.training.task import Batch, Task, total_loss
from repro.vision.feature_cache import FeatureTable

STEPS_BETWEEN_CHECKS = 100  # reading a loss makes the host wait for a GPU


def make_optimizer(task: Task) -> Optimizer:
    recipe = task.recipe
    return task.features.backend.adam(task.network, recipe.train.learning_rate, recipe.train.clip_norm)


def _with_features(batches: Sequence[Batch], features: FeatureTable | None) -> Iterator[tuple[Batch, Array]]:
    """Yield each batch, longest caption first, with its features. A thread reads streamed ones ahead."""

    def fetch(batch: Batch) -> tuple[Batch, Any]:
        batch = sorted(batch, key=lambda example: -len(example.caption))
        return batch, features and features.fetch([example.image for example in batch])

    if features is None or features.is_resident:  # waking a thread would take longer than its work
        yield from ((batch, features and features.place(fetched)) for batch, fetched in map(fetch, batches))
        return
    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(fetch, batches[0])
        for following in [*batches[1:], None]:
            batch, fetched = ahead.result()
            if following:
                ahead = reader.submit(fetch, following)
            yield batch, features.place(fetched)


def run_updates(
    task: Task,
    optimizer: Optimizer,
    batches: Sequence[Batch],
    random: np.random.Generator,
    advance: Callable[[int], None] = lambda count: None,
) -> dict[str, float]:
    """Update on each batch. Return each loss, as a mean over the updates."""
    totals: dict[str, Array] = {}

    def objective(batch: Batch, images: Array) -> Variable:
        losses = task.losses(batch, images, random)
        totals.update({name: totals.get(name, 0) + loss.array for name, loss in losses.items()})
        return total_loss(task.network, losses)

    # The check below reports what NumPy would warn of.
    with seeded(random, task.features.device), np.errstate(all="ignore"):
        for step, pair in enumerate(_with_features(batches, task.features if task.sees_images else None), 1):
            optimizer.update(objective, *pair)
            due = step % STEPS_BETWEEN_CHECKS == 0 or step == len(batches)
            if due and not math.isfinite(float(sum(totals.values()))):
                raise FloatingPointError("the loss is not finite")
            advance(1)
    if trained_parameters(task.network).keys() != optimizer.target.parameters.keys():
        raise InputError(
            f"{type(task.network).__name__} freezes or frees parameters during training, which cannot be "
            "resumed. Call disable_update and enable_update in its __init__."
        )
    return {name: float(total) / len(batches) for name, total in totals.items()}


def describe_epoch(entry: Epoch) -> str:
    losses = ", ".join(f"{name} loss {value:.3f}" for name, value in entry.losses.items())
    return f"epoch {entry.epoch}: {losses}, validation CIDEr {entry.cider:.3f} ({clock(entry.seconds)})"


def train(
    task: Task,
    checkpoint: Checkpoint,
    random_stream: Callable[[int], np.random.Generator],
    title: str,
    after_epoch: Callable[[Epoch], None] = lambda entry: None,
) -> None:
    """Go on from the checkpoint, and leave the network as it was after its best epoch.

    `random_stream(epoch)` gives an epoch's random numbers.
    """
    settings = task.recipe.train
    checkpoint.resume()
    optimizer = checkpoint.optimizer
    history = checkpoint.history
    if len(history) > settings.epochs:
        raise InputError(f"{checkpoint.path} has {len(history)} epochs, more than train.epochs. {TRAIN_ANEW}")
    if history:
        log.info(f"{title}: resuming after epoch {len(history)}")
    first, later = (len(task.batches(epoch, random_stream(epoch))) for epoch in (1, 2))
    updates = first + later * (settings.epochs - 1)

    with progress_bar(title, updates, "updates", optimizer.t) as advance, checkpoint.writer:

        def after_update(count: int) -> None:
            advance(count)
            checkpoint.check_writer(wait=False)  # a full disk need not wait for the epoch's end

        for epoch in range(len(history) + 1, settings.epochs + 1):
            if history and 0 < task.recipe.train.patience <= len(history) - checkpoint.best_epoch:
                break
            began = time.monotonic()
            random = random_stream(epoch)
            batches = task.batches(epoch, random)
            losses = run_updates(task, optimizer, batches, random, after_update)
            if not all(p.xp.isfinite(p.array).all() for p in optimizer.target.params()):
                raise FloatingPointError("the parameters are not finite")  # no loss follows the last update
            entry = Epoch(
                epoch=epoch,
                updates=len(batches),
                losses=losses,
                validation=task.validate(),
                seconds=round(time.monotonic() - began, 2),
                ops=task.features.backend.ops,
            )
            checkpoint.add_epoch(entry, after_epoch)
        checkpoint.check_writer(wait=True)
    checkpoint.write_history()  # in case a kill fell between the last checkpoint and its line
    checkpoint.restore_best()
