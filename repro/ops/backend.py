"""All that `--ops fused` changes."""

from repro.backend import Backend
from repro.framework import Array, Chain, Optimizer
from repro.models.parameters import Trained
from repro.models.resnet import ResNet
from repro.ops.adam import FusedAdam
from repro.ops.kernels import kernels_for
from repro.ops.links import fuse
from repro.ops.resnet import FoldedResNet


class FusedBackend(Backend):
    ops = "fused"

    def place(self, network: Chain) -> Chain:
        return super().place(FoldedResNet(network) if isinstance(network, ResNet) else fuse(network))

    def adam(self, network: Chain, learning_rate: float, clip_norm: float) -> Optimizer:
        return FusedAdam(Trained(network), learning_rate, clip_norm)

    def to_float32(self, features: Array) -> Array:
        return kernels_for(self.device.xp).to_float32(features)
