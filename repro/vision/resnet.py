"""From pixels to features: loading the ResNet, and feeding it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from repro.framework import Array, Chain, array_module, chainer, to_host
from repro.models.resnet import ResNet
from repro.processes import blas, blas_threads
from repro.vision.weights import Weights, torchvision_name

CAFFE_MEAN_BGR = np.array([103.939, 116.779, 123.68], np.float32)
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def build_resnet(weights: Weights) -> ResNet:
    resnet = ResNet(*weights.architecture, weights.caffe)
    serializer = chainer.serializers.DictionarySerializer()
    serializer.save(resnet)
    # A file need not have the batch counts or the first convolution's bias, which then stay 0.
    arrays = {
        name: weights.tensors.get(torchvision_name(name), zero) for name, zero in serializer.target.items()
    }
    chainer.serializers.NpzDeserializer(arrays, ignore_names=lambda name: name.endswith("/N")).load(resnet)
    return resnet


def normalise(pixels: Array, caffe: bool) -> Array:
    """Convert RGB bytes (..., 3) to the floats that the weights were trained on, on their own device."""
    put = array_module(pixels).asarray
    x = pixels.astype(np.float32)
    if caffe:
        return x[..., ::-1] - put(CAFFE_MEAN_BGR)
    return (x / 255 - put(IMAGENET_MEAN)) / put(IMAGENET_DEVIATION)


def extract(resnet: Chain, images: Array, grid: int) -> np.ndarray:
    """Run the ResNet on RGB bytes or normalised floats, in the pieces that suit its device."""

    def features(piece: Array) -> np.ndarray:
        x = resnet.xp.asarray(piece)
        return to_host(resnet(normalise(x, resnet.caffe) if x.dtype == np.uint8 else x, grid))

    if resnet.xp is np:
        # An image for each thread keeps activations in the cache and spreads the work between the
        # products too. It also makes an image's features independent of its neighbours, bit for bit.
        with ThreadPoolExecutor(blas_threads()) as pool, blas().limit(limits=1):
            return np.concatenate(list(pool.map(features, images[:, None])))
    try:
        return features(images)
    except MemoryError:
        if len(images) == 1:
            raise
    middle = len(images) // 2
    return np.concatenate([extract(resnet, half, grid) for half in (images[:middle], images[middle:])])
