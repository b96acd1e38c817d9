"""`torchvision.models.resnet`, with the attributes that programs reach into and replace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazulite import Tensor, nn


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class _Block(nn.Module):
    downsample: nn.Module | None
    relu: nn.Module

    def _joined(self, y: Tensor, x: Tensor) -> Tensor:
        joined: Tensor = self.relu(y + (x if self.downsample is None else self.downsample(x)))
        return joined


class BasicBlock(_Block):
    """Two 3x3 convolutions, beside a shortcut."""

    expansion = 1

    def __init__(self, inplanes: int, planes: int, stride: int = 1, downsample: Any = None) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inplanes, planes, 3, stride), nn.BatchNorm2d(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = _conv(planes, planes, 3), nn.BatchNorm2d(planes)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        return self._joined(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    """Narrow to `planes`, filter, and widen fourfold, beside a shortcut."""

    expansion = 4

    def __init__(self, inplanes: int, planes: int, stride: int = 1, downsample: Any = None) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inplanes, planes, 1), nn.BatchNorm2d(planes)
        self.conv2, self.bn2 = _conv(planes, planes, 3, stride), nn.BatchNorm2d(planes)
        self.conv3, self.bn3 = _conv(planes, 4 * planes, 1), nn.BatchNorm2d(4 * planes)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(self.bn3(self.conv3(y)), x)


def _stage(block: Any, inputs: int, width: int, depth: int, stride: int) -> nn.Sequential:
    outputs, shortcut = width * block.expansion, None
    if stride > 1 or inputs != outputs:
        shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
    later = [block(outputs, width) for _ in range(depth - 1)]
    return nn.Sequential(block(inputs, width, stride, shortcut), *later)


class ResNet(nn.Module):
    """Four stages of blocks. Every step is a module, so that a program can take a list of them."""

    def __init__(self, block: Any, layers: Sequence[int], num_classes: int = 1000) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1 = _stage(block, 64, 64, layers[0], 1)
        self.layer2 = _stage(block, 64 * block.expansion, 128, layers[1], 2)
        self.layer3 = _stage(block, 128 * block.expansion, 256, layers[2], 2)
        self.layer4 = _stage(block, 256 * block.expansion, 512, layers[3], 2)
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(512 * block.expansion, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def _maker(block: type[_Block], *depths: int) -> Callable[..., ResNet]:
    def make(pretrained: bool = False, *, weights: Any = None, **options: Any) -> ResNet:
        if pretrained or weights is not None:
            raise NotImplementedError(
                "lazulite lacks torchvision's pretrained weights.\n"
                "  fix: load them from a file with `load_state_dict`, or use timm."
            )
        return ResNet(block, depths, **options)

    return make


resnet18, resnet34 = _maker(BasicBlock, 2, 2, 2, 2), _maker(BasicBlock, 3, 4, 6, 3)
resnet50, resnet101 = _maker(Bottleneck, 3, 4, 6, 3), _maker(Bottleneck, 3, 4, 23, 3)
resnet152 = _maker(Bottleneck, 3, 8, 36, 3)
