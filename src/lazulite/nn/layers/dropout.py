"""Layers that drop values at random while training."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional import noise
from lazulite.nn.module import Module

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class Dropping(Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        noise.check_probability(p)
        self.p = p
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"{self.p}, inplace=True" if self.inplace else f"{self.p}"


class Dropout(Dropping):
    """While training, zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""

    _function = noise.dropout


class Dropout1d(Dropping):
    """Dropout of whole channels of (batch, channels, length)."""

    _function = noise.dropout1d


class Dropout2d(Dropping):
    """Dropout of whole channels of (batch, channels, height, width)."""

    _function = noise.dropout2d


class Dropout3d(Dropping):
    """Dropout of whole channels of (batch, channels, depth, height, width)."""

    _function = noise.dropout3d


class AlphaDropout(Dropping):
    """`F.alpha_dropout`."""

    _function = noise.alpha_dropout


class FeatureAlphaDropout(Dropping):
    """`F.feature_alpha_dropout`."""

    _function = noise.feature_alpha_dropout
