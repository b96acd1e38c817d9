"""Pooling layers, in one to three dimensions."""

from __future__ import annotations

from typing import Any, ClassVar

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.pooling import (
    Size,
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    max_pool,
)
from lazulite.nn.functional.windows import Sizes
from lazulite.nn.module import Module
from lazulite.nn.printing import arguments, changed

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d",
    "MaxPool2d", "MaxPool3d",
]  # fmt: skip


class MaxPool(Module):
    """The largest value in each window. The stride is the window's size unless given."""

    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor | Any:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return max_pool(input, self._axes, *window, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        window = changed(self, stride=self.kernel_size, padding=0, dilation=1)
        options = changed(self, return_indices=False, ceil_mode=False)
        return arguments(self.kernel_size, **window, **options)


class MaxPool1d(MaxPool):
    """Max pooling over (batch, channels, length)."""

    _axes = 1


class MaxPool2d(MaxPool):
    """Max pooling over (batch, channels, height, width): `nn.MaxPool2d(2)` halves both."""

    _axes = 2


class MaxPool3d(MaxPool):
    """Max pooling over (batch, channels, depth, height, width)."""

    _axes = 3


class AvgPool(Module):
    """The mean of each window. The stride is the window's size unless given."""

    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return avg_pool(input, self._axes, *window, self.count_include_pad, self.divisor_override)


class AvgPool1d(AvgPool):
    """Average pooling over (batch, channels, length)."""

    _axes = 1


class AvgPool2d(AvgPool):
    """Average pooling over (batch, channels, height, width)."""

    _axes = 2


class AvgPool3d(AvgPool):
    """Average pooling over (batch, channels, depth, height, width)."""

    _axes = 3


class AdaptiveAvgPool(Module):
    """Average pooling to a given size: `nn.AdaptiveAvgPool2d(1)` is the mean of each channel."""

    _axes: ClassVar[int]

    def __init__(self, output_size: Size) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool(input, self._axes, self.output_size)


class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """Adaptive average pooling over (batch, channels, length)."""

    _axes = 1


class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """Adaptive average pooling over (batch, channels, height, width)."""

    _axes = 2


class AdaptiveAvgPool3d(AdaptiveAvgPool):
    """Adaptive average pooling over (batch, channels, depth, height, width)."""

    _axes = 3


class AdaptiveMaxPool(Module):
    """Max pooling to a given size."""

    _axes: ClassVar[int]

    def __init__(self, output_size: Size, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Tensor | Any:
        return adaptive_max_pool(input, self._axes, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(AdaptiveMaxPool):
    """Adaptive max pooling over (batch, channels, length)."""

    _axes = 1


class AdaptiveMaxPool2d(AdaptiveMaxPool):
    """Adaptive max pooling over (batch, channels, height, width)."""

    _axes = 2


class AdaptiveMaxPool3d(AdaptiveMaxPool):
    """Adaptive max pooling over (batch, channels, depth, height, width)."""

    _axes = 3
