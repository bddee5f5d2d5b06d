#!/usr/bin/env python3
"""Compares our ResNets with a plain PyTorch reimplementation of torchvision's, on real photographs.

scripts/check_resnet.py WEIGHTS IMAGE...     ResNet-50 with these weights, and ResNet-152 with seeded ones
scripts/check_resnet.py --fixture            writes tests/fixtures/resnet.npz from PyTorch alone
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from repro.backend import Backend
from repro.framework import CPU
from repro.ops.backend import FusedBackend
from repro.papers import load_recipe
from repro.vision.extraction import Extractor, decode_input
from repro.vision.weights import load_weights, locate_weights

TOLERANCE = 1e-3


def torch_features(tensors: Mapping[str, np.ndarray], pixels: np.ndarray, grid: int) -> np.ndarray:
    """In float64, with nothing folded, and with the blocks read off the names."""
    named = {name: torch.tensor(array).double() for name, array in tensors.items()}

    def layer(x: torch.Tensor, convolution: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = named[f"{convolution}.weight"]
        parts = (named[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *parts, eps=1e-5)

    x = (torch.tensor(pixels) / 255.0 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    x = F.max_pool2d(layer(x.permute(0, 3, 1, 2).double(), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, block in sorted({(int(n[5]), int(n.split(".")[1])) for n in named if n.startswith("layer")}):
        at, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
        y = layer(layer(x, f"{at}.conv1", f"{at}.bn1").relu(), f"{at}.conv2", f"{at}.bn2", stride).relu()
        shortcut = x if block else layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = (layer(y, f"{at}.conv3", f"{at}.bn3") + shortcut).relu()
    return F.adaptive_avg_pool2d(x, grid).flatten(2).transpose(1, 2).numpy()


def write_fixture() -> None:
    pixels = np.random.RandomState(0).randint(256, size=(1, 70, 70, 3)).astype(np.uint8)
    tensors = {name: load_weights(name, None).tensors for name in ("resnet50", "resnet152")}
    features = {
        name: torch_features(each, pixels, 2)[..., ::8].astype(np.float32) for name, each in tensors.items()
    }
    np.savez_compressed(
        Path(__file__).parents[1] / "tests/fixtures/resnet.npz", allow_pickle=False, **features
    )


def main(weights: str, *images: str) -> int:
    worst = 0.0
    for recipe, path in ("artificial-tokens", locate_weights(weights, Path())), ("cycle-attn", None):
        vision = load_recipe(recipe).vision
        pixels = np.stack([decode_input(Path(image).read_bytes(), image, vision) for image in images])
        theirs = torch_features(load_weights(vision.architecture, path).tensors, pixels, vision.grid)
        for backend in Backend(CPU), FusedBackend(CPU):
            error = np.abs(Extractor(vision, path, backend).unrounded(pixels) - theirs).max()
            found = f"largest value {theirs.max():.1f}, largest difference {error:.1e}"
            print(f"{vision.architecture}, {backend.ops}: {found}")
            worst = max(worst, error)
    return int(not worst <= TOLERANCE)


if __name__ == "__main__":
    if sys.argv[1:] == ["--fixture"]:
        write_fixture()
    else:
        sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
