"""A device, and the code that computes on it. This class is `--ops stock`; `ops/backend.py` has the other."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from repro.framework import Array, Chain, Device, Optimizer, chainer
from repro.models.parameters import Trained
from repro.store.records import Ops, SelfCheck


@dataclass(frozen=True)
class Backend:
    device: Device
    self_check: SelfCheck | None = None  # the one that led to this choice

    ops: ClassVar[Ops] = "stock"

    def place(self, network: Chain) -> Chain:
        """Make a network of `models/` ready to run. Use what is returned."""
        return self.device.place(network)

    def adam(self, network: Chain, learning_rate: float, clip_norm: float) -> Optimizer:
        optimizer = chainer.optimizers.Adam(alpha=learning_rate).setup(Trained(network))
        optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(clip_norm))
        return optimizer

    def to_float32(self, features: Array) -> Array:
        """Convert features from the type in which they are stored."""
        return features.astype(np.float32, copy=False)
