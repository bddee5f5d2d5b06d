"""The ResNet with channels last, and with each batch norm folded into its convolution."""

from functools import cached_property
from typing import Any

import numpy as np

from repro.framework import Array, Chain, array_module, chainer
from repro.models.resnet import ResNet, adaptive_windows
from repro.ops.kernels import kernels_for


class FoldedConvolution(Chain):
    def __init__(self, convolution: Chain, norm: Chain) -> None:
        super().__init__()
        scale = norm.gamma.array / np.sqrt(norm.avg_var.astype(np.float64) + norm.eps)
        kernel = convolution.W.array.transpose(2, 3, 1, 0) * scale
        bias = 0 if convolution.b is None else convolution.b.array
        bias = norm.beta.array + (bias - norm.avg_mean.astype(np.float64)) * scale
        self.stride = convolution.stride[0]
        self.add_persistent("W", np.ascontiguousarray(kernel, np.float32))  # (size, size, inputs, outputs)
        self.add_persistent("b", bias.astype(np.float32))

    @cached_property
    def on_device(self) -> Any:
        return kernels_for(self.xp).Convolution(self.W, self.b, self.stride)

    def forward(self, x: Array, relu: bool = True, shortcut: Array = None) -> Array:
        return self.on_device.convolve(x, relu, shortcut)


class FoldedBottleneck(Chain):
    def __init__(self, block: Chain) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = FoldedConvolution(block.conv1, block.bn1)
            self.conv2 = FoldedConvolution(block.conv2, block.bn2)
            self.conv3 = FoldedConvolution(block.conv3, block.bn3)
            self.conv4 = FoldedConvolution(block.conv4, block.bn4) if hasattr(block, "conv4") else None

    def forward(self, x: Array) -> Array:
        shortcut = x if self.conv4 is None else self.conv4(x, relu=False)
        return self.conv3(self.conv2(self.conv1(x)), shortcut=shortcut)


def average_to_grid(x: Array, side: int) -> Array:
    """Adaptive average pooling to (N, side * side, C), with PyTorch's overlapping windows."""
    count, height, width, channels = x.shape

    def averaging(length: int) -> np.ndarray:
        return np.array([np.eye(length)[window].mean(0) for window in adaptive_windows(length, side)])

    pooling = array_module(x).asarray(np.kron(averaging(height), averaging(width)).astype(x.dtype))
    by_position = x.reshape(count, height * width, channels).swapaxes(0, 1).reshape(height * width, -1)
    return (pooling @ by_position).reshape(-1, count, channels).swapaxes(0, 1)


class FoldedResNet(Chain):
    def __init__(self, resnet: ResNet) -> None:
        """From a loaded ResNet that is still on the host."""
        super().__init__()
        self.caffe = resnet.caffe
        blocks = (stage[name] for stage in resnet.stages for name in stage._forward)
        with self.init_scope():
            self.conv1 = FoldedConvolution(resnet.conv1, resnet.bn1)
            self.blocks = chainer.Sequential(*map(FoldedBottleneck, blocks))

    def forward(self, images: Array, grid: int) -> Array:
        pooled = kernels_for(self.xp).max_pool(self.conv1(images), padded=not self.caffe)
        return average_to_grid(self.blocks(pooled), grid)
