"""MobileNetV3-Small (Howard et al., 2019), for classifying images."""

import torch
from torch import nn
from torch.nn import functional as F

# The filter's size, the inner and outer widths, the squeezed width, and the stride.
BLOCKS = [
    (3, 16, 16, 8, 2), (3, 72, 24, 0, 2), (3, 88, 24, 0, 1), (5, 96, 40, 24, 2),
    (5, 240, 40, 64, 1), (5, 240, 40, 64, 1), (5, 120, 48, 32, 1), (5, 144, 48, 40, 1),
    (5, 288, 96, 72, 2), (5, 576, 96, 144, 1), (5, 576, 96, 144, 1),
]  # fmt: skip


def unit(before: int, after: int, size: int = 1, stride: int = 1, groups: int = 1) -> tuple:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return convolution, nn.BatchNorm2d(after)


class Gated(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(x)
        return x + y if x.shape == y.shape else y


class Model(nn.Module):
    def __init__(self, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        layers, width = [*unit(3, 16, 3, 2), nn.Hardswish()], 16
        for number, (size, inner, outer, squeezed, stride) in enumerate(BLOCKS):
            activation = nn.ReLU if number < 3 else nn.Hardswish
            block = [*unit(width, inner), activation()] if inner != width else []
            block += [*unit(inner, inner, size, stride, inner), activation()]
            if squeezed:
                down, up = nn.Conv2d(inner, squeezed, 1), nn.Conv2d(squeezed, inner, 1)
                block.append(Gated(down, nn.ReLU(), up, nn.Hardsigmoid()))
            layers.append(Residual(*block, *unit(inner, outer)))
            width = outer
        layers += [*unit(width, 576), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        layers += [nn.Linear(576, 1024), nn.Hardswish(), nn.Dropout(dropout)]
        self.layers = nn.Sequential(*layers, nn.Linear(1024, classes))

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.layers(images), labels)
