"""All that training needs to go on, in one file that is replaced whole after each epoch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from repro.errors import InputError
from repro.framework import to_host
from repro.ops.adam import ClippedAdam
from repro.runs.arrays import read_npz, write_npz

BUFFERS = ("values", "m", "v")


@dataclass
class Checkpoint:
    path: Path
    adam: ClippedAdam
    layout: dict[str, list[int]]  # the names and shapes of the parameters in Adam's buffer
    history: list[dict[str, Any]] = field(default_factory=list)
    selected: np.ndarray | None = None  # the parameters after the best epoch

    @property
    def best_epoch(self) -> int:
        """The earliest wins a tie."""
        return max(self.history, key=lambda entry: entry["validation"]["cider"])["epoch"]

    def add_epoch(self, entry: dict[str, Any]) -> None:
        self.history.append(entry)
        arrays = {name: to_host(getattr(self.adam, name)) for name in BUFFERS}
        if self.best_epoch == entry["epoch"]:
            self.selected = arrays["values"].copy()
        elif self.selected is not None:
            arrays["selected"] = self.selected
        write_npz(
            self.path, arrays, {"layout": self.layout, "steps": self.adam.steps, "history": self.history}
        )

    def resume(self) -> None:
        if not self.path.exists():
            return
        arrays, about = read_npz(self.path, next_step="Delete it, and this model will be trained anew.")
        if list(about["layout"].items()) != list(self.layout.items()):
            raise InputError(f"{self.path} belongs to another model. Delete it, or choose another --out.")
        for name in BUFFERS:
            getattr(self.adam, name)[...] = self.adam.xp.asarray(arrays[name])
        self.adam.steps, self.history = about["steps"], about["history"]
        self.selected = arrays.get("selected", arrays["values"])
