"""EfficientNetV2 (Tan and Le, 2021), with the attribute names of timm's weights."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.files.saving import FilePath
from lazulite.models.classifier import IMAGENET_CLASSES, ImageClassifier, Published
from lazulite.models.photos import Preprocess
from lazulite.nn import functional as F


class SameConv(nn.Conv2d):
    """A 3x3 convolution, padded as TensorFlow does: a pixel that is left over goes at the end."""

    def __init__(self, width: int, stride: int, groups: int = 1) -> None:
        super().__init__(None, width, 3, stride, int(stride == 1), groups=groups, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if self.stride != (1, 1):
            height, width = input.shape[-2:]
            input = F.pad(input, (width % 2, 1, height % 2, 1))
        return super().forward(input)


def _pointwise(width: int, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(width, kernel_size=1, bias=bias)


def _norm() -> nn.BatchNorm2d:
    return nn.BatchNorm2d(eps=1e-3)


class Block(nn.Module):
    """`branch(x)`, plus `x` where the block keeps its shape."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = inputs == width and stride == 1

    def branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + x if self.residual else self.branch(x)


class PlainConv(Block):
    """The fused block without expansion: one convolution."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__(inputs, width, stride)
        self.conv, self.bn1 = SameConv(width, stride), _norm()

    def branch(self, x: Tensor) -> Tensor:
        return F.silu(self.bn1(self.conv(x)))


class FusedMBConv(Block):
    """Expand with a 3x3 convolution, and project."""

    def __init__(self, inputs: int, width: int, stride: int, expansion: int) -> None:
        super().__init__(inputs, width, stride)
        self.conv_exp, self.bn1 = SameConv(inputs * expansion, stride), _norm()
        self.conv_pwl, self.bn2 = _pointwise(width), _norm()

    def branch(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv_pwl(F.silu(self.bn1(self.conv_exp(x)))))


class SqueezeExcite(nn.Module):
    """Gate each channel by a small network of the channels' means."""

    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = _pointwise(squeezed, bias=True)
        self.conv_expand = _pointwise(width, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = F.silu(self.conv_reduce(F.adaptive_avg_pool2d(x, 1)))
        return x * self.conv_expand(squeezed).sigmoid()


class MBConv(Block):
    """Expand, filter each channel on its own, gate, and project."""

    def __init__(self, inputs: int, width: int, stride: int, expansion: int) -> None:
        super().__init__(inputs, width, stride)
        wide = inputs * expansion
        self.conv_pw, self.bn1 = _pointwise(wide), _norm()
        self.conv_dw, self.bn2 = SameConv(wide, stride, groups=wide), _norm()
        self.se = SqueezeExcite(wide, inputs // 4)
        self.conv_pwl, self.bn3 = _pointwise(width), _norm()

    def branch(self, x: Tensor) -> Tensor:
        x = F.silu(self.bn1(self.conv_pw(x)))
        x = F.silu(self.bn2(self.conv_dw(x)))
        return self.bn3(self.conv_pwl(self.se(x)))


class Stage(NamedTuple):
    fused: bool
    expansion: int
    stride: int  # of its first block

    def block(self, inputs: int, width: int, stride: int) -> Block:
        if self.expansion == 1:
            return PlainConv(inputs, width, stride)
        return (FusedMBConv if self.fused else MBConv)(inputs, width, stride, self.expansion)


_STAGES = (
    *(Stage(True, 1, 1), Stage(True, 4, 2), Stage(True, 4, 2)),
    *(Stage(False, 4, 2), Stage(False, 6, 1), Stage(False, 6, 2), Stage(False, 6, 1)),
)


class EfficientNetV2(ImageClassifier):
    """Up to seven stages, each with a width and a number of blocks."""

    head_name = "classifier"

    def __init__(self, widths: Sequence[int], depths: Sequence[int], preprocess: Preprocess):
        super().__init__()
        self.preprocess = preprocess
        self.conv_stem, self.bn1 = SameConv(widths[0], 2), _norm()
        self.blocks = nn.Sequential()
        for stage, inputs, width, depth in zip(
            _STAGES, [widths[0], *widths], widths, depths, strict=False
        ):
            later = (stage.block(width, width, 1) for _ in range(depth - 1))
            self.blocks.append(nn.Sequential(stage.block(inputs, width, stage.stride), *later))
        self.conv_head, self.bn2 = _pointwise(1280), _norm()
        self.new_head(IMAGENET_CLASSES)

    def features(self, x: Tensor) -> Tensor:
        x = self.blocks(F.silu(self.bn1(self.conv_stem(x))))
        return F.silu(self.bn2(self.conv_head(x)))


_HALF = (0.5, 0.5, 0.5)
_CROPPED, _SQUASHED = Preprocess(384, _HALF, _HALF), Preprocess(480, _HALF, _HALF, squash=True)
_SIZES = {
    "s": ((24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), _CROPPED),
    "m": ((24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), _SQUASHED),
    "l": ((32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), _SQUASHED),
}
EFFICIENTNETS = {
    size: Published(f"timm/tf_efficientnetv2_{size}.in21k_ft_in1k", partial(EfficientNetV2, *plan))
    for size, plan in _SIZES.items()
}


def efficientnet_v2(
    size: str = "s", *, pretrained: bool | FilePath = True, num_classes: int | None = None
) -> ImageClassifier:
    """EfficientNetV2 in the size "s", "m" or "l", trained on ImageNet-21k and then on ImageNet.

    `pretrained` is False for fresh weights, or a folder or name on the hub that has others.
    `num_classes` gives a new head. A model with trained weights starts in eval mode.
    """
    if size not in _SIZES:
        raise ValueError(f"efficientnet_v2: the size is 's', 'm' or 'l', not {size!r}.")
    return EFFICIENTNETS[size].load(pretrained, num_classes)
