"""The training loop: Adam, validation after each epoch, selection by CIDEr, early stopping."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from repro.backend import Backend
from repro.errors import InputError
from repro.files import write_text
from repro.framework import Array, Optimizer, Variable
from repro.progress import clock, log, progress_bar
from repro.settings import Train
from repro.store.records import Epoch
from repro.training.checkpoint import TRAIN_ANEW, Checkpoint
from repro.training.task import Batch, Task, job_title, random_stream
from repro.vision.table import FeatureTable

STEPS_BETWEEN_CHECKS = 100  # reading a loss makes the host wait for a GPU


def make_optimizer(task: Task, settings: Train, backend: Backend) -> Optimizer:
    return backend.adam(task.trainable(), settings.learning_rate, settings.clip_norm)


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
    optimizer: Optimizer,
    batches: Sequence[Batch],
    features: FeatureTable,
    random: np.random.Generator,
    advance: Callable[[int], None] = lambda count: None,
) -> dict[str, float]:
    """Return each loss, as a mean over the updates."""
    totals: dict[str, Array] = {}

    def objective(batch: Batch, images: Array) -> Variable:
        losses = task.losses(batch, images, random)
        totals.update({name: totals.get(name, 0) + loss.array for name, loss in losses.items()})
        return task.objective(losses)

    with np.errstate(all="ignore"):  # the check below speaks for NumPy
        for step, pair in enumerate(_with_features(batches, features if task.sees_images else None), 1):
            optimizer.update(objective, *pair)
            due = step % STEPS_BETWEEN_CHECKS == 0 or step == len(batches)
            if due and not math.isfinite(float(sum(totals.values()))):
                raise FloatingPointError("the loss is not finite")
            advance(1)
    return {name: float(total) / len(batches) for name, total in totals.items()}


def describe_epoch(entry: Epoch) -> str:
    losses = ", ".join(f"{name} loss {value:.3f}" for name, value in entry.losses.items())
    return f"epoch {entry.epoch}: {losses}, validation CIDEr {entry.cider:.3f} ({clock(entry.seconds)})"


class TrainingJob(NamedTuple):
    folder: Path
    name: str
    seed: int
    digest: str = ""  # of its settings and inputs
    after_epoch: Callable[[Epoch], None] = lambda entry: None
    share_done: Callable[[], str] = str  # of the whole run, in words


def train(
    task: Task, features: FeatureTable, settings: Train, backend: Backend, job: TrainingJob
) -> Checkpoint:
    """Go on from the folder's checkpoint, and leave the network as it was after its best epoch."""
    optimizer, title = make_optimizer(task, settings, backend), job_title(job.name, job.seed)
    checkpoint = Checkpoint(job.folder / "checkpoint.npz", optimizer, f"{title}, {job.digest}")
    checkpoint.resume()
    history = checkpoint.history
    if len(history) > settings.epochs:
        raise InputError(f"{checkpoint.path} has {len(history)} epochs, more than train.epochs. {TRAIN_ANEW}")

    def write_history() -> None:
        write_text(
            job.folder / "epochs.jsonl", "".join(json.dumps(entry.as_json()) + "\n" for entry in history)
        )

    def save(write_checkpoint: Callable[[], None], entry: Epoch) -> None:
        write_checkpoint()
        write_history()
        job.after_epoch(entry)

    def after_update(count: int) -> None:
        advance(count)
        if saving.done():
            saving.result()  # a full disk need not wait for the epoch's end

    def out_of_patience() -> bool:
        return bool(history) and 0 < settings.patience <= len(history) - checkpoint.best_epoch

    if history:
        log.info(f"{title}: resuming after epoch {len(history)}")
    first, later = (len(task.batches(epoch, random_stream(job.seed, job.name, epoch))) for epoch in (1, 2))
    updates = first + later * (settings.epochs - 1)
    with (
        progress_bar(title, updates, "updates", optimizer.t, note=job.share_done) as advance,
        ThreadPoolExecutor(1) as writer,
    ):
        saving = writer.submit(lambda: None)
        while len(history) < settings.epochs and not out_of_patience():
            epoch, began = len(history) + 1, time.monotonic()
            random = random_stream(job.seed, job.name, epoch)
            batches = task.batches(epoch, random)
            losses = run_updates(task, optimizer, batches, features, random, after_update)
            if not all(p.xp.isfinite(p.array).all() for p in optimizer.target.params()):
                raise FloatingPointError("the parameters are not finite")  # no loss follows the last update
            entry = Epoch(
                epoch=epoch,
                updates=len(batches),
                losses=losses,
                validation=task.validate(),
                seconds=round(time.monotonic() - began, 2),
                ops=backend.ops,
            )
            saving.result()
            saving = writer.submit(save, checkpoint.add_epoch(entry), entry)
        saving.result()
    write_history()  # in case a kill fell between the last checkpoint and its line
    checkpoint.restore_best()
    return checkpoint
