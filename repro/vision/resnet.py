"""From pixels to features: loading the ResNet, and feeding it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from repro.framework import Array, Chain, chainer, to_host
from repro.models.resnet import ResNet
from repro.processes import blas, blas_threads
from repro.vision.weights import Weights, torchvision_name

CAFFE_MEAN_BGR = np.array([103.939, 116.779, 123.68], np.float32)
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def build_resnet(weights: Weights) -> ResNet:
    resnet, serializer = (
        ResNet(*weights.architecture, weights.caffe),
        chainer.serializers.DictionarySerializer(),
    )
    serializer.save(resnet)
    # A file need not have the batch counts or the first convolution's bias, which then stay 0.
    arrays = {
        name: weights.tensors.get(torchvision_name(name), zero) for name, zero in serializer.target.items()
    }
    chainer.serializers.NpzDeserializer(arrays, ignore_names=lambda name: name.endswith("/N")).load(resnet)
    return resnet


def normalise(pixels: np.ndarray, caffe: bool) -> np.ndarray:
    """RGB bytes (..., 3) to the floats that the weights were trained on."""
    x = pixels.astype(np.float32)
    return x[..., ::-1] - CAFFE_MEAN_BGR if caffe else (x / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION


def extract(resnet: Chain, images: Array, grid: int) -> np.ndarray:
    """Run the ResNet in the pieces that suit its device, with the result on the host."""
    if resnet.xp is np:
        # An image for each thread keeps activations in the cache and spreads the work between the
        # products too. It also makes an image's features independent of its neighbours, bit for bit.
        with ThreadPoolExecutor(blas_threads()) as pool, blas().limit(limits=1):
            return np.concatenate(list(pool.map(lambda image: resnet(image[None], grid), images)))
    try:
        return to_host(resnet(resnet.xp.asarray(images), grid))
    except MemoryError:
        if len(images) == 1:
            raise
    middle = len(images) // 2
    return np.concatenate([extract(resnet, half, grid) for half in (images[:middle], images[middle:])])
