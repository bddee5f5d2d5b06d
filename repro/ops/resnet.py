"""The ResNet with channels last, and with each batch norm folded into its convolution."""

from functools import cached_property

import numpy as np

from repro.framework import Array, Chain, Variable, chainer
from repro.models.resnet import ResNet
from repro.ops.convolution import average_to_grid, convolve, max_pool
from repro.ops.winograd import transform_kernel

SIDE_WORTH_TILES = 12  # on a smaller map, reading the larger kernel costs what the tiles save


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
    def transformed(self) -> np.ndarray:
        return transform_kernel(self.W)

    def forward(self, x: Variable, relu: bool = True, shortcut: Variable = None) -> Variable:
        by_tiles = self.xp is np and (len(self.W), self.stride) == (3, 1) and x.shape[1] >= SIDE_WORTH_TILES
        return convolve(x, self.transformed if by_tiles else self.W, self.b, self.stride, relu, shortcut)


class FoldedBottleneck(Chain):
    def __init__(self, block: Chain) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = FoldedConvolution(block.conv1, block.bn1)
            self.conv2 = FoldedConvolution(block.conv2, block.bn2)
            self.conv3 = FoldedConvolution(block.conv3, block.bn3)
            self.conv4 = FoldedConvolution(block.conv4, block.bn4) if hasattr(block, "conv4") else None

    def forward(self, x: Variable) -> Variable:
        shortcut = x if self.conv4 is None else self.conv4(x, relu=False)
        return self.conv3(self.conv2(self.conv1(x)), shortcut=shortcut)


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
        with chainer.no_backprop_mode():
            x = max_pool(self.conv1(images).array, padded=not self.caffe)
            return average_to_grid(self.blocks(x).array, grid)
