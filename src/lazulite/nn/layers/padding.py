"""Padding layers, in one to three dimensions. `F.pad` describes the modes."""

from __future__ import annotations

from typing import ClassVar

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.padding import pad
from lazulite.nn.functional.windows import Sizes
from lazulite.nn.module import Module
from lazulite.ops.arguments import integers

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d",
    "ReplicationPad2d", "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class Pad(Module):
    """The padding is one number for every side, or (left, right, top, bottom, front, back)."""

    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        amounts = integers((padding,))
        self.padding = amounts * 2 * self._axes if len(amounts) == 1 else amounts

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)


class ConstantPad(Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(Pad):
    """Pads the last dimension with zeros."""

    _axes = 1


class ZeroPad2d(Pad):
    """Pads the last two dimensions with zeros."""

    _axes = 2


class ZeroPad3d(Pad):
    """Pads the last three dimensions with zeros."""

    _axes = 3


class ConstantPad1d(ConstantPad):
    """Pads the last dimension with a number."""

    _axes = 1


class ConstantPad2d(ConstantPad):
    """Pads the last two dimensions with a number."""

    _axes = 2


class ConstantPad3d(ConstantPad):
    """Pads the last three dimensions with a number."""

    _axes = 3


class ReflectionPad1d(Pad):
    """Pads the last dimension with a mirror image that leaves out the edge."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(Pad):
    """Pads the last two dimensions with a mirror image that leaves out the edge."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(Pad):
    """Pads the last three dimensions with a mirror image that leaves out the edge."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(Pad):
    """Pads the last dimension with copies of the edge."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(Pad):
    """Pads the last two dimensions with copies of the edge."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(Pad):
    """Pads the last three dimensions with copies of the edge."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(Pad):
    """Pads the last dimension by wrapping around."""

    _axes, _mode = 1, "circular"


class CircularPad2d(Pad):
    """Pads the last two dimensions by wrapping around."""

    _axes, _mode = 2, "circular"


class CircularPad3d(Pad):
    """Pads the last three dimensions by wrapping around."""

    _axes, _mode = 3, "circular"
