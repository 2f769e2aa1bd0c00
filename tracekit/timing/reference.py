"""The classic image classifiers that `tracekit bench` knows by name."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

_CLASSES = 1000


class LocalResponseNorm(nn.LocalResponseNorm):
    """torch's layer pools in three dimensions, which the CPU cannot do in half precision."""

    def forward(self, input: Tensor) -> Tensor:
        squares = (input * input).flatten(2).unsqueeze(1)
        means = nn.functional.avg_pool2d(squares, (self.size, 1), 1, (self.size // 2, 0))
        return input / (means.view_as(input) * self.alpha + self.k).pow(self.beta)


class AlexNet(nn.Sequential):
    """Caffe's layout and layer names: two groups in three convolutions, and LRN before pooling."""

    after_convolution = ("norm", "pool")

    def __init__(self) -> None:
        convolutions = [
            nn.Conv2d(3, 96, 11, stride=4),
            nn.Conv2d(96, 256, 5, padding=2, groups=2),
            nn.Conv2d(256, 384, 3, padding=1),
            nn.Conv2d(384, 384, 3, padding=1, groups=2),
            nn.Conv2d(384, 256, 3, padding=1, groups=2),
        ]
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for number, convolution in enumerate(convolutions, 1):
            layers[f"conv{number}"] = convolution
            layers[f"relu{number}"] = nn.ReLU(inplace=True)
            following = {1: self.after_convolution, 2: self.after_convolution, 5: ("pool",)}
            for kind in following.get(number, ()):
                layers[f"{kind}{number}"] = (
                    LocalResponseNorm(5) if kind == "norm" else nn.MaxPool2d(3, 2, ceil_mode=True)
                )
        layers["flatten"] = nn.Flatten()
        names = ("fc6", "relu6", "drop6", "fc7", "relu7", "drop7", "fc8")
        layers.update(zip(names, _classifier(256 * 6 * 6), strict=True))
        super().__init__(layers)


class CaffeNet(AlexNet):
    after_convolution = ("pool", "norm")


class VGG(nn.Module):
    """Named as torchvision names it, so that its state dicts load."""

    def __init__(self, depths: Sequence[int]) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 3
        for width, depth in zip((64, 128, 256, 512, 512), depths, strict=True):
            for _ in range(depth):
                self.features.append(nn.Conv2d(channels, width, 3, padding=1))
                self.features.append(nn.ReLU(inplace=True))
                channels = width
            self.features.append(nn.MaxPool2d(2))
        self.classifier = nn.Sequential(*_classifier(512 * 7 * 7))

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.classifier(torch.flatten(self.features(images), 1))
        return scores


def _classifier(features: int) -> list[nn.Module]:
    return [
        *(nn.Linear(features, 4096), nn.ReLU(inplace=True), nn.Dropout()),
        *(nn.Linear(4096, 4096), nn.ReLU(inplace=True), nn.Dropout()),
        nn.Linear(4096, _CLASSES),
    ]


class Reference(NamedTuple):
    build: Callable[[], nn.Module]
    input: str  # as `--input` spells it


REFERENCES = {
    "alexnet": Reference(AlexNet, "3x227x227"),
    "caffenet": Reference(CaffeNet, "3x227x227"),
    "vgg-16": Reference(partial(VGG, (2, 2, 3, 3, 3)), "3x224x224"),
    "vgg-19": Reference(partial(VGG, (2, 2, 4, 4, 4)), "3x224x224"),
}
