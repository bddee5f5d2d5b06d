"""All that training needs to go on, in one file that is replaced whole after each epoch.

The parameters and Adam's two moments are each one flat array, in the order of the parameters' names.
Frozen parameters are left out. A network's persistent values follow the parameters, each under its own name.
"""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from repro.errors import InputError
from repro.files import json_text, write_text
from repro.framework import Optimizer, chainer
from repro.models.parameters import load_parameters, parameter_arrays
from repro.records import Record
from repro.store.arrays import read_arrays, write_arrays
from repro.store.folder import JobFolder
from repro.store.records import FORMAT, Epoch

MOMENTS = ("m", "v")
TRAIN_ANEW = "Delete it, and this model will be trained anew."


class CheckpointHeader(Record):
    format: int
    layout: dict[str, list[int]]  # the parameters' names and shapes
    steps: PositiveInt
    history: Annotated[list[Epoch], Field(min_length=1)]
    owner: str | None  # the job, its seed, and the digest in its job.json


class Checkpoint:
    """Saves an optimiser's state and the history into a job's folder, while training goes on."""

    def __init__(self, folder: JobFolder, optimizer: Optimizer, owner: str) -> None:
        self.folder = folder
        self.path = folder.checkpoint
        self.optimizer = optimizer
        self.owner = owner
        self.layout = {name: list(p.shape) for name, p in sorted(optimizer.target.namedparams())}
        self.history: list[Epoch] = []
        self.selected: dict[str, np.ndarray] = {}  # the network after the best epoch
        self.writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def best_epoch(self) -> int:
        """The earliest wins a tie."""
        return max(self.history, key=lambda entry: entry.cider).epoch

    def add_epoch(self, entry: Epoch, when_saved: Callable[[Epoch], None]) -> None:
        """Copy the state, and let the writer's thread save it."""
        self.check_writer(wait=True)
        self.history.append(entry)
        values = parameter_arrays(self.optimizer.target)
        arrays = self._flattened("values", values)
        state = chainer.serializers.DictionarySerializer(path="/")
        state.save(self.optimizer)
        for key in MOMENTS:
            arrays |= self._flattened(key, {name: state.target[f"{name}/{key}"] for name in self.layout})
        if self.best_epoch == entry.epoch:
            self.selected = values
        else:
            arrays |= self._flattened("selected", self.selected)
        header = CheckpointHeader(
            format=FORMAT, layout=self.layout, steps=self.optimizer.t, history=self.history, owner=self.owner
        )

        def save() -> None:
            write_arrays(self.path, arrays, header)
            self.write_history()
            when_saved(entry)

        self._writing = self.writer.submit(save)

    def check_writer(self, wait: bool) -> None:
        """Raise the error with which the last save has failed, if it has."""
        if self._writing and (wait or self._writing.done()):
            self._writing.result()

    def write_history(self) -> None:
        lines = (json_text(entry.as_json(), indent=None) for entry in self.history)
        write_text(self.folder.history_file, "".join(lines))

    def _flattened(self, key: str, named: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        persistent = {key + name: named[name] for name in sorted(named.keys() - self.layout.keys())}
        return {key: np.concatenate([named[name] for name in self.layout], axis=None), **persistent}

    def _by_name(self, key: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `_flattened`."""
        size = self.optimizer.target.count_params()
        if key not in arrays or arrays[key].shape != (size,) or arrays[key].dtype != np.float32:
            raise InputError(f"{self.path} lacks `{key}`, an array of {size:,} floats. {TRAIN_ANEW}")
        parts = np.split(arrays[key], np.cumsum([math.prod(shape) for shape in self.layout.values()])[:-1])
        named = {name: part.reshape(self.layout[name]) for name, part in zip(self.layout, parts, strict=True)}
        return named | {name.removeprefix(key): arrays[name] for name in arrays if name.startswith(f"{key}/")}

    def resume(self) -> None:
        if not self.path.exists():
            return
        arrays, header = read_arrays(self.path, CheckpointHeader, TRAIN_ANEW)
        if header.owner not in (None, self.owner):
            raise InputError(f"{self.path} is of another job, or of other settings or inputs. {TRAIN_ANEW}")
        if list(header.layout.items()) != list(self.layout.items()):
            raise InputError(f"{self.path} has another model's layout. Delete it, or choose another --out.")
        load_parameters(self.optimizer.target, self._by_name("values", arrays), self.path)
        state = {f"{name}/t": np.array(header.steps) for name in ["", *self.layout]}
        for key in MOMENTS:
            state |= {f"{name}/{key}": part for name, part in self._by_name(key, arrays).items()}
        chainer.serializers.NpzDeserializer(state, path="/", ignore_names="/epoch").load(self.optimizer)
        self.history = header.history
        best = "values" if self.best_epoch == self.history[-1].epoch else "selected"
        self.selected = self._by_name(best, arrays)

    def restore_best(self) -> None:
        load_parameters(self.optimizer.target, self.selected, self.path)
