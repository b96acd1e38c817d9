"""ResNet (He, Zhang, Ren and Sun, 2015), with the attribute names of timm's weights."""

from __future__ import annotations

from collections.abc import Sequence

from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.files.saving import FilePath
from lazulite.models.classifier import IMAGENET_CLASSES, ImageClassifier, Published
from lazulite.models.photos import Preprocess
from lazulite.nn import functional as F


def _normed(width: int, kernel: int, stride: int = 1) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(None, width, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d()


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    same = inputs == outputs and stride == 1
    return nn.Identity() if same else nn.Sequential(*_normed(outputs, 1, stride))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions, beside a shortcut."""

    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(width, 3, stride)
        self.conv2, self.bn2 = _normed(width, 3)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    """Narrow to `width`, filter, and widen fourfold, beside a shortcut."""

    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(width, 1)
        self.conv2, self.bn2 = _normed(width, 3, stride)
        self.conv3, self.bn3 = _normed(width * self.expansion, 1)
        self.downsample = _shortcut(inputs, width * self.expansion, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn1(self.conv1(x)))
        y = F.relu(self.bn2(self.conv2(y)))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


Block = type[BasicBlock | Bottleneck]


def _stage(block: Block, inputs: int, width: int, depth: int, stride: int) -> nn.Sequential:
    later = (block(width * block.expansion, width, 1) for _ in range(depth - 1))
    return nn.Sequential(block(inputs, width, stride), *later)


class ResNet(ImageClassifier):
    """Four stages of blocks, each twice as wide as the one before."""

    head_name = "fc"
    preprocess = Preprocess(288, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

    def __init__(self, block: Block, depths: Sequence[int], width: int = 64) -> None:
        super().__init__()
        wide = width * block.expansion
        self.conv1, self.bn1 = _normed(width, 7, stride=2)
        self.layer1 = _stage(block, width, width, depths[0], stride=1)
        self.layer2 = _stage(block, wide, 2 * width, depths[1], stride=2)
        self.layer3 = _stage(block, 2 * wide, 4 * width, depths[2], stride=2)
        self.layer4 = _stage(block, 4 * wide, 8 * width, depths[3], stride=2)
        self.new_head(IMAGENET_CLASSES)

    def features(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))


RESNETS = {
    18: Published("timm/resnet18.a1_in1k", lambda: ResNet(BasicBlock, (2, 2, 2, 2))),
    50: Published("timm/resnet50.a1_in1k", lambda: ResNet(Bottleneck, (3, 4, 6, 3))),
}


def resnet(
    depth: int = 18, *, pretrained: bool | FilePath = True, num_classes: int | None = None
) -> ImageClassifier:
    """ResNet-18 or ResNet-50, trained on ImageNet. The keywords are those of `efficientnet_v2`."""
    if depth not in RESNETS:
        raise ValueError(f"resnet: the depth is 18 or 50, not {depth!r}.")
    return RESNETS[depth].load(pretrained, num_classes)
