"""All that `--ops fused` changes."""

from functools import partial

import numpy as np

from repro.backend import Backend
from repro.framework import Array, Chain, Optimizer
from repro.models.resnet import ResNet
from repro.ops import cpu
from repro.ops.adam import FusedAdam
from repro.ops.links import fuse
from repro.ops.resnet import FoldedResNet
from repro.ops.threads import in_parts


class FusedBackend(Backend):
    ops = "fused"

    def place(self, network: Chain) -> Chain:
        return super().place(FoldedResNet(network) if isinstance(network, ResNet) else fuse(network))

    def adam(self, target: Chain, learning_rate: float, clip_norm: float) -> Optimizer:
        return FusedAdam(target, learning_rate, clip_norm)

    def to_float32(self, features: Array) -> Array:
        """Exact for finite values, and much faster than NumPy's astype."""
        if not isinstance(features, np.ndarray) or features.dtype != np.float16:
            return super().to_float32(features)
        values = np.empty(features.shape, np.float32)
        convert = partial(cpu.rows.to_float32, features.view(np.int16).ravel(), values.ravel())
        in_parts(convert, values.size, values.size)
        return values
