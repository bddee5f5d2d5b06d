"""A frozen ResNet (He et al. 2016) of Chainer's own blocks, in He et al.'s first form or in torchvision's."""

from collections.abc import Sequence

from repro.framework import Array, Chain, F, L, Variable, chainer, inference_mode

BuildingBlock = chainer.links.model.vision.resnet.BuildingBlock


def adaptive_windows(length: int, count: int) -> list[slice]:
    """PyTorch's adaptive pooling. The windows overlap unless `count` divides `length`."""
    return [slice(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]


class ResNet(Chain):
    """Its links have the names that L.ResNet50Layers gives them. The weights are zero until loaded."""

    def __init__(self, width: int, blocks: Sequence[int], caffe: bool) -> None:
        """`caffe` is the first form. It strides at a block's first convolution, and pools without padding."""
        super().__init__()
        self.caffe = caffe
        self.stages = []
        with self.init_scope():
            self.conv1 = L.Convolution2D(3, width, 7, stride=2, pad=3, initialW=0)
            self.bn1 = L.BatchNormalization(width)
            for stage, count in enumerate(blocks):
                inner = width << stage
                inputs, stride = (2 * inner, 2) if stage else (width, 1)
                self.stages.append(BuildingBlock(count, inputs, inner, 4 * inner, stride, 0, not caffe))
                setattr(self, f"res{stage + 2}", self.stages[-1])
        for link in self.links():
            if isinstance(link, L.BatchNormalization):
                link.eps = 2e-5 if caffe else 1e-5

    def feature_map(self, x: Variable) -> Variable:
        x = F.relu(self.bn1(self.conv1(x)))
        x = F.max_pooling_2d(x, 3, stride=2, pad=0 if self.caffe else 1, cover_all=self.caffe)
        for stage in self.stages:
            x = stage(x)
        return x

    def forward(self, images: Array, grid: int) -> Array:
        """Normalised images (N, H, W, 3) to features (N, grid * grid, channels)."""
        with inference_mode():
            x = self.feature_map(F.transpose(images, (0, 3, 1, 2)))
            rows, columns = (adaptive_windows(length, grid) for length in x.shape[2:])
            cells = [F.mean(x[:, :, row, column], axis=(2, 3)) for row in rows for column in columns]
            return F.stack(cells, axis=1).array
