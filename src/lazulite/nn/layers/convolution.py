"""Convolution layers, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.convolution import (
    check_channels,
    check_window,
    convolve,
    convolve_transposed,
    padding_pairs,
    transposed_size,
)
from lazulite.nn.functional.padding import EDGE_MODES, pad
from lazulite.nn.functional.windows import Sizes, compact, per_axis
from lazulite.nn.layers.affine import Activation, Affine, inferred, sizes
from lazulite.nn.parameter import Pattern, UnshapedError
from lazulite.nn.printing import arguments, changed

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class Convolution(Affine):
    """y = activation(x correlated with weight + bias), on (batch, channels, *sizes).

    The weight is (out_channels, in_channels / groups, *kernel_size). Padding is a number for each
    side, "valid" or "same"; `padding_mode` is "zeros" or another mode of `F.pad`.
    """

    _axes: ClassVar[int]
    _modes: ClassVar[tuple[str, ...]] = ("zeros", *EDGE_MODES)
    transposed = False
    output_padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int | None = None,
        out_channels: int | None = None,
        kernel_size: Sizes | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        activation: Activation | None = None,
    ) -> None:
        name, axes = type(self).__name__, self._axes
        inputs, self.out_channels = sizes(name, in_channels, out_channels)
        if kernel_size is None:
            raise TypeError(
                f"{name}: needs kernel_size.\n  fix: write nn.{name}(out_channels, kernel_size=3),"
                f" or nn.{name}(in_channels, out_channels, 3)."
            )
        if padding_mode not in self._modes:
            raise ValueError(f"{name}: padding_mode is one of {self._modes}, not {padding_mode!r}.")
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, axes)
        self.stride = per_axis(name, "stride", stride, axes)
        self.dilation = per_axis(name, "dilation", dilation, axes)
        padding_pairs(name, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = (
            padding if isinstance(padding, str) else per_axis(name, "padding", padding, axes, 0)
        )
        self.padding_mode = padding_mode
        if not self.transposed:
            self.output_padding = (0,) * axes
        (self.groups,) = per_axis(name, "groups", groups, 1)
        self._per_group(self.out_channels)
        inputs = inputs and self._weight_inputs(inputs)
        super().__init__(
            inputs, self.out_channels, self.kernel_size, bias, activation, device, dtype
        )

    @inferred
    def in_channels(self) -> int | None:
        """The input's number of channels, or None until the first input shows it."""
        inputs = self._inputs()
        return inputs and inputs * self.groups

    def _per_group(self, channels: int) -> int:
        if channels % self.groups:
            raise ShapeError(
                f"{type(self).__name__}: {channels} channels do not divide"
                f" into {self.groups} groups."
            )
        return channels // self.groups

    _weight_inputs = _per_group  # the weight's size for so many input channels

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """This layer's convolution, with any weights. Subclasses call and override it."""
        input, padding = self._padded(input)
        return convolve(
            input, weight, bias, self._axes, self.stride, padding, self.dilation, self.groups
        )

    def _padded(self, x: Tensor) -> tuple[Tensor, Sizes | str]:
        """The input for the convolution, and the padding that is left for that to add."""
        if self.padding_mode == "zeros":
            return x, self.padding
        pairs = padding_pairs("", self.padding, self.kernel_size, self.stride, self.dilation)
        return pad(x, sum(pairs[::-1], ()), self.padding_mode), "valid"

    def forward(self, input: Tensor) -> Tensor:
        try:
            y = self._conv_forward(input, self.weight, self.bias)
        except UnshapedError:
            inputs = self._per_group(check_channels(f"conv{self._axes}d", input, self._axes))
            padded, padding = self._padded(input)
            check_window(padded, self.kernel_size, self.stride, padding, self.dilation)
            self._draw(inputs)  # last, so that an input that is refused settles nothing
            y = self._conv_forward(input, self.weight, self.bias)
        return y if self.activation is None else self._activated(y)

    def _defaults(self) -> dict[str, Any]:
        ones, zeros = (1,) * self._axes, (0,) * self._axes
        return {"stride": ones, "padding": zeros, "dilation": ones, "groups": 1}

    def extra_repr(self) -> str:
        options = changed(self, kernel_size=None, **self._defaults(), padding_mode="zeros")
        known = [size for size in (self.in_channels, self.out_channels) if size is not None]
        return arguments(*known, **{k: compact(v) for k, v in options.items()}, **self._options())


class Conv1d(Convolution):
    """A convolution over (batch, channels, length): `nn.Conv1d(16, kernel_size=3)`."""

    _axes = 1


class Conv2d(Convolution):
    """A convolution over (batch, channels, height, width).

    `nn.Conv2d(1, 6, 5)` gives every size; `nn.Conv2d(6, kernel_size=5)` infers the input channels.
    """

    _axes = 2


class Conv3d(Convolution):
    """A convolution over (batch, channels, depth, height, width)."""

    _axes = 3


class TransposedConvolution(Convolution):
    """The transpose of a convolution, which enlarges its input by about the stride.

    The weight is (in_channels, out_channels / groups, *kernel_size). A stride leaves several
    output sizes possible: choose with `output_padding`, or with `output_size` in the call.
    """

    _modes = ("zeros",)
    transposed = True
    padding: Any

    def __init__(
        self,
        in_channels: int | None = None,
        out_channels: int | None = None,
        kernel_size: Sizes | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        activation: Activation | None = None,
    ) -> None:
        name = type(self).__name__
        self.output_padding = per_axis(name, "output_padding", output_padding, self._axes, 0)
        padding = per_axis(name, "padding", padding, self._axes, 0)
        rest = (kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype)
        super().__init__(in_channels, out_channels, *rest, activation=activation)

    @inferred
    def in_channels(self) -> int | None:
        """The input's number of channels, or None until the first input shows it."""
        return self._inputs()

    def _channels(self, outputs: int) -> Pattern:
        return None, self._per_group(outputs)

    def _weight_inputs(self, channels: int) -> int:
        return self._per_group(channels) * self.groups

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._reaching(input, output_size)
        window = (self.stride, self.padding, self.dilation)
        settings = (self._axes, *window, self.groups, extra)
        try:
            y = convolve_transposed(input, self.weight, self.bias, *settings)
        except UnshapedError:
            channels = check_channels(f"conv_transpose{self._axes}d", input, self._axes)
            transposed_size(input, self.kernel_size, *window, extra)
            self._draw(self._weight_inputs(channels))
            y = convolve_transposed(input, self.weight, self.bias, *settings)
        return y if self.activation is None else self._activated(y)

    def _reaching(self, x: Tensor, size: Sequence[int]) -> tuple[int, ...]:
        """The output padding that gives a size, which may include the batch and channels."""
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        least = transposed_size(x, *window, (0,) * self._axes)
        extra = tuple(n - m for n, m in zip(size[-self._axes :], least, strict=False))
        fits = all(0 <= e < s for e, s in zip(extra, self.stride, strict=False))
        if not fits or len(size) not in (self._axes, x.ndim):
            raise ShapeError(
                f"{type(self).__name__}: input {x.shape} cannot give output_size {tuple(size)}:"
                f" it gives {least}, plus less than the stride {self.stride}."
            )
        return extra

    def _defaults(self) -> dict[str, Any]:
        return {**super()._defaults(), "output_padding": (0,) * self._axes}


class ConvTranspose1d(TransposedConvolution):
    """A transposed convolution over (batch, channels, length)."""

    _axes = 1


class ConvTranspose2d(TransposedConvolution):
    """A transposed convolution over images: `nn.ConvTranspose2d(64, 32, 2, stride=2)` doubles."""

    _axes = 2


class ConvTranspose3d(TransposedConvolution):
    """A transposed convolution over (batch, channels, depth, height, width)."""

    _axes = 3
