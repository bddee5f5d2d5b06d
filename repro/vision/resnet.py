"""A frozen ResNet (He et al. 2016), channels last, with each batch norm folded into its convolution."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from repro.framework import Array, Chain, Variable, chainer, to_host
from repro.ops.convolution import average_to_grid, convolve, max_pool
from repro.ops.threads import blas, blas_threads
from repro.ops.winograd import transform_kernel
from repro.vision.weights import NORM_PARTS, Weights

SIDE_WORTH_TILES = 12  # on a smaller map, reading the larger kernel costs what the tiles save
CAFFE_MEAN_BGR = np.array([103.939, 116.779, 123.68], np.float32)
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def normalise(pixels: np.ndarray, caffe: bool) -> np.ndarray:
    """RGB bytes (..., 3) to the floats that the weights were trained on."""
    x = pixels.astype(np.float32)
    return x[..., ::-1] - CAFFE_MEAN_BGR if caffe else (x / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION


class FoldedConvolution(Chain):
    def __init__(self, weights: Weights, convolution: str, norm: str, stride: int = 1) -> None:
        super().__init__()
        tensors = weights.tensors
        gamma, beta, mean, variance = (tensors[f"{norm}.{part}"].astype(np.float64) for part in NORM_PARTS)
        scale = gamma / np.sqrt(variance + (2e-5 if weights.caffe else 1e-5))
        kernel = tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0) * scale
        bias = beta + (tensors.get(f"{convolution}.bias", 0) - mean) * scale
        self.stride = stride
        self.add_persistent("W", np.ascontiguousarray(kernel, np.float32))  # (size, size, inputs, outputs)
        self.add_persistent("b", bias.astype(np.float32))

    @cached_property
    def transformed(self) -> np.ndarray:
        return transform_kernel(self.W)

    def forward(self, x: Variable, relu: bool = True, shortcut: Variable = None) -> Variable:
        by_tiles = self.xp is np and (len(self.W), self.stride) == (3, 1) and x.shape[1] >= SIDE_WORTH_TILES
        return convolve(x, self.transformed if by_tiles else self.W, self.b, self.stride, relu, shortcut)


class Bottleneck(Chain):
    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        super().__init__()
        first, second = (stride, 1) if weights.caffe else (1, stride)
        self.projects = name.endswith(".0")
        with self.init_scope():
            self.narrow = FoldedConvolution(weights, f"{name}.conv1", f"{name}.bn1", first)
            self.mix = FoldedConvolution(weights, f"{name}.conv2", f"{name}.bn2", second)
            self.widen = FoldedConvolution(weights, f"{name}.conv3", f"{name}.bn3")
            if self.projects:
                self.project = FoldedConvolution(
                    weights, f"{name}.downsample.0", f"{name}.downsample.1", stride
                )

    def forward(self, x: Variable) -> Variable:
        shortcut = self.project(x, relu=False) if self.projects else x
        return self.widen(self.mix(self.narrow(x)), shortcut=shortcut)


class ResNet(Chain):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.caffe = weights.caffe
        blocks = (
            Bottleneck(weights, name, stride) for name, *_, stride in weights.architecture.bottlenecks()
        )
        with self.init_scope():
            self.stem = FoldedConvolution(weights, "conv1", "bn1", stride=2)
            self.blocks = chainer.Sequential(*blocks)

    def forward(self, images: Array, grid: int) -> Array:
        """Normalised images (N, H, W, 3) to features (N, grid * grid, channels)."""
        with chainer.no_backprop_mode():
            x = max_pool(self.stem(images).array, padded=not self.caffe)
            return average_to_grid(self.blocks(x).array, grid)

    def extract(self, images: Array, grid: int) -> np.ndarray:
        """`forward` in the pieces that suit the device, with the result on the host."""
        if self.xp is not np:
            return self._extract_on_gpu(images, grid)
        # An image for each thread keeps activations in the cache and spreads the work between the
        # products too. It also makes an image's features independent of its neighbours, bit for bit.
        with ThreadPoolExecutor(blas_threads()) as pool, blas().limit(limits=1):
            return np.concatenate(list(pool.map(lambda image: self(image[None], grid), images)))

    def _extract_on_gpu(self, images: Array, grid: int) -> np.ndarray:
        try:
            return to_host(self(self.xp.asarray(images), grid))
        except MemoryError:
            if len(images) == 1:
                raise
        middle = len(images) // 2
        return np.concatenate(
            [self._extract_on_gpu(half, grid) for half in (images[:middle], images[middle:])]
        )
