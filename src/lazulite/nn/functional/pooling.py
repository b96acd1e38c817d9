"""Pooling, for one to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Cast, Iota, Reduce, Reshape, Windows, filled
from lazulite.core.ir.symbolic import always_equal, divides, hint, maximum
from lazulite.core.record import Composite, composite, gradient_of, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.resizing import resized, selected
from lazulite.nn.functional.windows import (
    MOST_OVERLAPS,
    Padding,
    Sizes,
    added_back,
    by_rank,
    check_rank,
    hashable,
    padded,
    per_axis,
    spans,
    too_small,
)
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, spread, widened

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

Size = int | Sequence[int | None]

_SMALL_WINDOW = 4


def _max_pool(
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | Any:
    """The largest value in each window. In a tie, the first gets the whole gradient.

    The stride is the window's size unless given. A window that hangs over the end is dropped,
    unless `ceil_mode` is set. `return_indices` adds each value's position in its flattened channel.
    """
    window = (kernel_size, stride, padding, dilation)
    return max_pool(input, axes, *window, ceil_mode, return_indices)


def _avg_pool(
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, which is placed as in max pooling. Padding counts as zeros."""
    window = (kernel_size, stride, padding)
    return avg_pool(input, axes, *window, ceil_mode, count_include_pad, divisor_override)


def _adaptive_max_pool(
    axes: int, input: Tensor, output_size: Size, return_indices: bool = False
) -> Tensor | Any:
    """The largest value in each of as many windows as `output_size` asks. None keeps a size."""
    return adaptive_max_pool(input, axes, output_size, return_indices)


def _adaptive_avg_pool(axes: int, input: Tensor, output_size: Size) -> Tensor:
    """The mean of each of as many windows as `output_size` asks. None keeps a size."""
    return adaptive_avg_pool(input, axes, output_size)


max_pool1d, max_pool2d, max_pool3d = by_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = by_rank(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = by_rank(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = by_rank(_adaptive_avg_pool)


def max_pool(x: Tensor, *settings: Any) -> Any:
    """The settings are the number of spatial axes, and then those of `max_pool2d` in order."""
    axes, kernel, stride, padding, dilation, _, return_indices = settings
    if _is_global(x, axes, kernel, stride) and (padding, dilation) == (0, 1):
        return adaptive_max_pool(x, axes, 1, return_indices)
    return record(_MAX_POOL, (x,), {"settings": hashable(*settings)})


def avg_pool(x: Tensor, *settings: Any) -> Tensor:
    """The settings are the number of spatial axes, and then those of `avg_pool2d` in order."""
    axes, kernel, stride, padding, _, _, divisor = settings
    if _is_global(x, axes, kernel, stride) and (padding, divisor) == (0, None):
        return adaptive_avg_pool(x, axes, 1)
    return record(_AVG_POOL, (x,), {"settings": hashable(*settings)})


def _is_global(x: Tensor, axes: int, kernel: Any, stride: Any) -> bool:
    """Whether one large window covers the input. Its size is then likely to change with that."""
    sizes = kernel if isinstance(kernel, tuple | list) else (kernel,) * axes
    if len(sizes) != axes or sizes[-1].__class__ is not int or hint(sizes[-1]) <= _SMALL_WINDOW:
        return False
    if not isinstance(x, Tensor) or x.ndim <= axes or not x.dtype.is_floating_point:
        return False
    return always_equal(sizes, x.shape[-axes:]) and stride in (None, 1, kernel)


def adaptive_max_pool(x: Tensor, axes: int, size: Size, return_indices: bool) -> Any:
    size = _output_size(f"adaptive_max_pool{axes}d", x, axes, size)
    return record(_ADAPTIVE_MAX_POOL, (x,), {"size": size, "return_indices": return_indices})


def adaptive_avg_pool(x: Tensor, axes: int, size: Size) -> Tensor:
    name = f"adaptive_avg_pool{axes}d"
    return resized(name, x, _output_size(name, x, axes, size), "area")


def _output_size(name: str, x: Tensor, axes: int, size: Any) -> Shape:
    check_rank(name, x, axes)
    given = x.shape[-axes:]
    if 0 in given:
        raise ShapeError(f"{name}: input {x.shape} has nothing to pool.")
    if isinstance(size, tuple | list) and len(size) == axes:
        size = [old if new is None else new for old, new in zip(given, size, strict=True)]
    return per_axis(name, "output_size", size, axes)


def _largest(x: Tensor, *, settings: tuple[Any, ...]) -> Any:
    axes, *window, return_indices = settings
    name = f"max_pool{axes}d"
    if x.dtype is dtypes.bool_:
        raise DTypeError(f"{name}: input {x.shape} holds bool.\n  fix: pass x.float().")
    windows, padding = _plan(name, x, axes, *window)
    out = window_maximum(x, windows=windows, padding=padding)
    return (out, _winners(x, out, _positions(x, axes), windows, padding)) if return_indices else out


def _adaptive_largest(x: Tensor, *, size: Shape, return_indices: bool) -> Any:
    """Uneven windows are copied side by side, each repeating its last value to fill its place."""
    axes, lead = len(size), x.ndim - len(size)
    positions, split = _positions(x, axes), x.shape[:lead]
    for dim, (n, count) in enumerate(zip(x.shape[lead:], size, strict=True), lead):
        width = n // count
        if not divides(count, n):
            width = (n + 2 * count - 2) // count  # no window is wider
            window = Reshape((count, 1))(Iota(count)())
            last = ((window + 1) * n - 1) // count
            index = (window * n // count + Iota(width)()).minimum(last).flatten()
            x, positions = selected(x, dim, index), selected(positions, dim, index)
        split += (count, width)

    def by_window(y: Tensor) -> Tensor:
        order = (*range(lead), *range(lead, len(split), 2), *range(lead + 1, len(split), 2))
        return Reshape(split)(y).permute(order).flatten(-axes)

    out, taps = by_window(x).max(-1)
    return (
        (out, by_window(positions).gather(-1, taps[..., None])[..., 0]) if return_indices else out
    )


def _mean(x: Tensor, *, settings: tuple[Any, ...]) -> Tensor:
    axes, kernel, stride, padding, ceil_mode, counts_padding, divisor = settings
    name = f"avg_pool{axes}d"
    check_floating(name, x)
    if divisor == 0:
        raise ValueError(f"{name}: divisor_override cannot be 0.")
    windows, padding = _plan(name, x, axes, kernel, stride, padding, 1, ceil_mode)
    total = _window_sums(padded(widened(x), padding), windows)
    if divisor is None:
        given = tuple((before, before) if counts_padding else (0, 0) for before, _ in padding)
        beyond = tuple(
            (a - b, max(c - d, 0)) for (a, c), (b, d) in zip(padding, given, strict=True)
        )
        divisor = math.prod(windows.sizes)
        if any(map(any, beyond)):
            ones = padded(filled(Spec(x.shape[-axes:], total.dtype), 1), given, 1)
            divisor = _window_sums(padded(ones, beyond), windows)
    return cast(total / divisor, x.dtype)


_MAX_POOL, _AVG_POOL = Composite(_largest, "max_pool"), Composite(_mean, "avg_pool")
implements(Operator.AVG_POOL)(_AVG_POOL)
_ADAPTIVE_MAX_POOL = Composite(_adaptive_largest, "adaptive_max_pool")


def _window_sums(x: Tensor, windows: Windows) -> Tensor:
    # A window that has an axis to itself can stride by its own size, for a simpler gradient.
    axes = zip(x.shape[-len(windows.sizes) :], windows.sizes, windows.strides, strict=True)
    strides = tuple(k if n < k + s else s for n, k, s in axes)
    whole, count = (windows.sizes, strides, windows.dilations), len(strides)
    passes = [Windows(*whole)]
    if math.prod(windows.sizes) > MOST_OVERLAPS * math.prod(strides):  # sum one axis at a time
        passes = [
            Windows(*((*(1,) * i, each[i], *(1,) * (count - i - 1)) for each in whole))
            for i in range(count)
        ]
    for part in passes:
        total = Reduce("add", _taps(x, part))(part(x))
        x = Reshape(total.shape[: x.ndim])(total)
    return x


def _positions(x: Tensor, axes: int) -> Tensor:
    sizes = x.shape[-axes:]
    return spread(Reshape(sizes)(Iota(math.prod(sizes))()), x.shape)


def _winners(
    x: Tensor, out: Tensor, positions: Tensor, windows: Windows, padding: Padding
) -> Tensor:
    """The lowest of the positions at which each window has its maximum."""
    values, nowhere = windows(padded(x, padding, _lowest(x))), np.iinfo(np.int64).max
    won = _is_maximum(values, out)
    candidates = where(won, windows(padded(positions, padding, nowhere)), nowhere)
    return Reshape(out.shape)(Reduce("minimum", _taps(x, windows))(candidates))


def _is_maximum(values: Tensor, out: Tensor) -> Tensor:
    largest = Reshape(out.shape + (1,) * (values.ndim - out.ndim))(out)
    return (values == largest) | (values != values)


def _plan(
    name: str,
    x: Tensor,
    axes: int,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> tuple[Windows, Padding]:
    """A pooling's windows, and as much padding as they reach."""
    check_rank(name, x, axes)
    kernel = per_axis(name, "kernel_size", kernel, axes)
    stride = kernel if stride in (None, ()) else per_axis(name, "stride", stride, axes)
    padding = per_axis(name, "padding", padding, axes, least=0)
    dilation = per_axis(name, "dilation", dilation, axes)
    if any(2 * p > k for p, k in zip(padding, kernel, strict=True)):
        raise ValueError(f"{name}: padding {padding} is more than half of kernel_size {kernel}.")
    window = spans(kernel, dilation)
    pairs = []
    for size, span, step, before in zip(x.shape[-axes:], window, stride, padding, strict=True):
        last = (size + 2 * before - span + (step - 1 if ceil_mode else 0)) // step
        if last * step >= size + before:  # no window starts in the padding
            last -= 1
        if last < 0 or size == 0:
            raise too_small(name, x, window)
        pairs.append((before, maximum(last * step + span - size - before, 0)))
    return Windows(kernel, stride, dilation), tuple(pairs)


def _lowest(x: Tensor) -> float:
    return -math.inf if x.dtype.is_floating_point else np.iinfo(x.dtype.numpy).min


def _taps(x: Tensor, windows: Windows) -> Shape:
    """The axes that run within each window of `x`."""
    return tuple(range(x.ndim, x.ndim + len(windows.sizes)))


@implements(Operator.MAX_POOL)
@composite
def window_maximum(x: Tensor, *, windows: Windows, padding: Padding) -> Tensor:
    largest = Reduce("maximum", _taps(x, windows))(windows(padded(x, padding, _lowest(x))))
    return Reshape(largest.shape[: x.ndim])(largest)


@gradient_of(window_maximum)
def _of_window_maximum(grad: Tensor, out: Tensor, x: Tensor, **window: Any) -> Tensor:
    return _to_first_maximum(grad, out, x, **window)


@implements(Operator.MAX_POOL_GRADIENT)
@composite
def _to_first_maximum(
    grad: Tensor, out: Tensor, x: Tensor, *, windows: Windows, padding: Padding
) -> Tensor:
    count = math.prod(windows.sizes)
    whole = padded(x, padding, _lowest(x))
    values = windows(whole)
    per_window = Reshape(out.shape + (1,) * len(windows.sizes))
    tap = spread(Reshape(windows.sizes)(Cast(dtypes.int32)(Iota(count)())), values.shape)

    won = _is_maximum(values, out)
    if whole.shape != x.shape:  # the padding ties with a window that is all -inf, but never wins
        won = won & (windows(padded(filled(x, 1), padding)) != 0)
    first = Reduce("minimum", _taps(x, windows))(where(won, tap, filled(tap, count)))
    routed = where(tap == first, spread(per_window(grad), values.shape), filled(values, 0))
    return added_back(routed, windows, x, padding)
