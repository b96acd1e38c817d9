"""Moving patches of an image between its spatial axes and its channels."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Windows, filled
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.windows import (
    Padding,
    Sizes,
    added_back,
    check_rank,
    hashable,
    padded,
    per_axis,
    spans,
    too_small,
)

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., channels * r², height, width) to (..., channels, height * r, width * r)."""
    return _pixel_shuffle(input, r=upscale_factor)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    return _pixel_unshuffle(input, r=downscale_factor)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Each window of an image as a column: the result is (batch, channels * taps, windows)."""
    return _unfold(input, settings=hashable(kernel_size, dilation, padding, stride))


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: each column goes back to its window, and overlaps add up."""
    size = per_axis("fold", "output_size", output_size, 2)
    return _fold(input, size=size, settings=hashable(kernel_size, dilation, padding, stride))


def _rearranged(x: Tensor, split: Shape, order: Shape, merged: Shape) -> Tensor:
    lead = x.shape[:-3]
    dims = (*range(len(lead)), *(len(lead) + d for d in order))
    return x.reshape(lead + split).permute(dims).reshape(lead + merged)


@composite
def _pixel_shuffle(x: Tensor, *, r: int) -> Tensor:
    if r < 1 or x.ndim < 3 or x.shape[-3] % (r * r):
        raise ShapeError(f"pixel_shuffle: input {x.shape} is not (..., c * {r}², height, width).")
    c, h, w = x.shape[-3] // (r * r), *x.shape[-2:]
    return _rearranged(x, (c, r, r, h, w), (0, 3, 1, 4, 2), (c, h * r, w * r))


@composite
def _pixel_unshuffle(x: Tensor, *, r: int) -> Tensor:
    if r < 1 or x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle: input {x.shape} is not (..., c, h * {r}, w * {r}).")
    c, h, w = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _rearranged(x, (c, h, r, w, r), (0, 2, 4, 1, 3), (c * r * r, h, w))


def _plan(
    name: str, image: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any
) -> tuple[Windows, Padding]:
    kernel = per_axis(name, "kernel_size", kernel, 2)
    dilation = per_axis(name, "dilation", dilation, 2)
    padding = per_axis(name, "padding", padding, 2, least=0)
    window = spans(kernel, dilation)
    if any(n + 2 * p < w for n, p, w in zip(image.shape[-2:], padding, window, strict=True)):
        raise too_small(name, image, window)
    windows = Windows(kernel, per_axis(name, "stride", stride, 2), dilation)
    return windows, tuple((p, p) for p in padding)


def _swapped(x: Tensor) -> Tensor:
    """The axes of the windows and of their taps, exchanged."""
    return x.transpose(-4, -2).transpose(-3, -1)


@composite
def _unfold(x: Tensor, *, settings: tuple[Any, ...]) -> Tensor:
    check_rank("unfold", x, 2)
    windows, padding = _plan("unfold", x, *settings)
    return _swapped(windows(padded(x, padding))).flatten(-2).flatten(-4, -2)


@composite
def _fold(x: Tensor, *, size: Shape, settings: tuple[Any, ...]) -> Tensor:
    taps = math.prod(per_axis("fold", "kernel_size", settings[0], 2))
    if x.ndim not in (2, 3) or x.shape[-2] % taps:
        raise ShapeError(f"fold: input {x.shape} is not (batch, channels * {taps}, windows).")
    image = filled(Spec((*x.shape[:-2], x.shape[-2] // taps, *size), x.dtype), 0)
    windows, padding = _plan("fold", image, *settings)
    layout = _swapped(windows(padded(image, padding)))
    count = math.prod(layout.shape[-2:])
    if count != x.shape[-1]:
        raise ShapeError(f"fold: an output of {size} has {count} windows, unlike input {x.shape}.")
    return added_back(_swapped(x.reshape(layout.shape)), windows, image, padding)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deal the channels of (batch, channels, ...) out from their groups, as ShuffleNet does."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise ShapeError(
            f"channel_shuffle: input {input.shape} has no {groups} groups of channels."
        )
    return _channel_shuffle(input, groups=groups)


@composite
def _channel_shuffle(x: Tensor, *, groups: int) -> Tensor:
    return x.unflatten(1, (groups, x.shape[1] // groups)).transpose(1, 2).flatten(1, 2)
