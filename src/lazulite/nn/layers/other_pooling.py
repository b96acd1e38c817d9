"""Layers that pool by a norm, at random places or across channels, or undo max pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F
from lazulite.nn.functional.other_pooling import fractional_max_pool, lp_pool, max_unpool
from lazulite.nn.functional.windows import Sizes
from lazulite.nn.module import Module

__all__ = [
    "FractionalMaxPool2d", "FractionalMaxPool3d", "LPPool1d", "LPPool2d", "LPPool3d",
    "LocalResponseNorm", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
]  # fmt: skip


class LPPool(Module):
    """The norm of each window. See `F.lp_pool2d`."""

    _axes: ClassVar[int]

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return lp_pool(
            self._axes, input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class LPPool1d(LPPool):
    """Pooling by a norm over (batch, channels, length)."""

    _axes = 1


class LPPool2d(LPPool):
    """Pooling by a norm over (batch, channels, height, width)."""

    _axes = 2


class LPPool3d(LPPool):
    """Pooling by a norm over (batch, channels, depth, height, width)."""

    _axes = 3


class MaxUnpool(Module):
    """Each value back where max pooling found it. See `F.max_unpool2d`."""

    _axes: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return max_unpool(
            self._axes, input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class MaxUnpool1d(MaxUnpool):
    """The inverse of max pooling over (batch, channels, length)."""

    _axes = 1


class MaxUnpool2d(MaxUnpool):
    """The inverse of max pooling over (batch, channels, height, width)."""

    _axes = 2


class MaxUnpool3d(MaxUnpool):
    """The inverse of max pooling over (batch, channels, depth, height, width)."""

    _axes = 3


class FractionalMaxPool(Module):
    """Max pooling by uneven random strides. See `F.fractional_max_pool2d`."""

    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.output_size = output_size
        self.output_ratio = output_ratio
        self.return_indices = return_indices
        self._random_samples: Tensor | None
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Tensor | Any:
        return fractional_max_pool(
            self._axes,
            input,
            self.kernel_size,
            self.output_size,
            self.output_ratio,
            self.return_indices,
            self._random_samples,
        )


class FractionalMaxPool2d(FractionalMaxPool):
    """Fractional max pooling over (batch, channels, height, width)."""

    _axes = 2


class FractionalMaxPool3d(FractionalMaxPool):
    """Fractional max pooling over (batch, channels, depth, height, width)."""

    _axes = 3


class LocalResponseNorm(Module):
    """`F.local_response_norm`."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
