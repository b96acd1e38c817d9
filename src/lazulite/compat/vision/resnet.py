"""`torchvision.models.resnet`, with the attributes that programs reach into and replace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite import Tensor, nn


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    """A padded 3x3 convolution without a bias."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """A 1x1 convolution without a bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    expansion: int

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: Any = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        width = int(planes * base_width / 64) * groups
        self._build(inplanes, width, planes, norm_layer or nn.BatchNorm2d, stride, groups, dilation)
        self.downsample, self.stride = downsample, stride

    def _build(self, inputs: int, width: int, planes: int, norm: Any, *filtering: int) -> None:
        """Make the layers. `filtering` is the stride, groups and dilation of the 3x3 filter."""
        self.relu = nn.ReLU(inplace=True)

    def _joined(self, y: Tensor, x: Tensor) -> Tensor:
        joined: Tensor = self.relu(y + (x if self.downsample is None else self.downsample(x)))
        return joined


class BasicBlock(_Block):
    """Two 3x3 convolutions, beside a shortcut."""

    expansion = 1

    def _build(self, inputs: int, width: int, planes: int, norm: Any, *filtering: int) -> None:
        if (width, *filtering[1:]) != (planes, 1, 1):
            raise ValueError("BasicBlock: takes no other width, and no groups or dilation.")
        self.conv1, self.bn1 = conv3x3(inputs, planes, *filtering), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)

    def forward(self, x: Tensor) -> Tensor:
        return self._joined(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    """Narrow, filter, and widen to four times `planes`, beside a shortcut."""

    expansion = 4

    def _build(self, inputs: int, width: int, planes: int, norm: Any, *filtering: int) -> None:
        outputs = planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inputs, width), norm(width)
        self.conv2, self.bn2 = conv3x3(width, width, *filtering), norm(width)
        self.conv3, self.bn3 = conv1x1(width, outputs), norm(outputs)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(self.bn3(self.conv3(y)), x)


class ResNet(nn.Module):
    """Four stages of blocks. Every step is a module, so that a program can take a list of them."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Any = None,
    ) -> None:
        super().__init__()
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        dilated = replace_stride_with_dilation or (False,) * 3
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        self.layer2 = self._make_layer(block, 128, layers[1], stride=2, dilate=dilated[0])
        self.layer3 = self._make_layer(block, 256, layers[2], stride=2, dilate=dilated[1])
        self.layer4 = self._make_layer(block, 512, layers[3], stride=2, dilate=dilated[2])
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(512 * block.expansion, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
            elif zero_init_residual and isinstance(module, BasicBlock | Bottleneck):
                nn.init.zeros_(getattr(module, "bn3", module.bn2).weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """The next stage. With `dilate`, it spreads its filters rather than striding."""
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        widths, before, shortcut = (self.groups, self.base_width), self.dilation, None
        if dilate:
            self.dilation, stride = before * stride, 1
        if stride > 1 or inputs != outputs:
            shortcut = nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs))
        stage = nn.Sequential(block(inputs, planes, stride, shortcut, *widths, before, norm))
        for _ in range(blocks - 1):
            stage.append(block(outputs, planes, 1, None, *widths, self.dilation, norm))
        self.inplanes = outputs
        return stage

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)
