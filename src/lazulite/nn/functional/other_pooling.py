"""Pooling by a norm, at random places or across channels; and the inverse of max pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Check, Gather, Iota, Scatter, filled
from lazulite.core.record import composite, gradient_of
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.pooling import avg_pool, max_pool
from lazulite.nn.functional.windows import Sizes, by_rank, check_rank, padded, per_axis
from lazulite.ops.arguments import integers
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped, widened
from lazulite.ops.random import rand

__all__ = [
    "fractional_max_pool2d", "fractional_max_pool3d", "local_response_norm", "lp_pool1d",
    "lp_pool2d", "lp_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip


def lp_pool(
    axes: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """sum(x ** norm_type) ** (1 / norm_type), over each window. See `avg_pool2d`."""
    if norm_type == 0:
        raise ValueError(f"lp_pool{axes}d: norm_type cannot be 0.")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return sign * max_pool(
            sign * input.abs(), axes, kernel_size, stride, 0, 1, ceil_mode, False
        )
    mean = avg_pool(input**norm_type, axes, kernel_size, stride, 0, ceil_mode, True, None)
    count = math.prod(per_axis(f"lp_pool{axes}d", "kernel_size", kernel_size, axes))
    return (where(mean == 0, 0, mean) * count) ** (1 / norm_type)  # no infinite slope at zero


def max_unpool(
    axes: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value back at the index that max pooling gave for it.

    Pooling takes several sizes to one: `output_size` chooses among them.
    """
    name = f"max_unpool{axes}d"
    check_rank(name, input, axes)
    kernel = per_axis(name, "kernel_size", kernel_size, axes)
    stride = kernel if stride is None else per_axis(name, "stride", stride, axes)
    each = zip(
        input.shape[-axes:],
        kernel,
        stride,
        per_axis(name, "padding", padding, axes, 0),
        strict=True,
    )
    usual = tuple((n - 1) * s + k - 2 * p for n, k, s, p in each)
    size = usual if output_size is None else integers((output_size,))[-axes:]
    if len(size) != axes or any(
        abs(n - m) >= s or n < 0 for n, m, s in zip(size, usual, stride, strict=True)
    ):
        raise ShapeError(f"{name}: the output size {size} is not within a stride of {usual}.")
    return _unpooled(input, indices, size=size)


def fractional_max_pool(
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Tensor | Any:
    """Max pooling to `output_size`, or to `output_ratio` of the size, by uneven random strides."""
    name = f"fractional_max_pool{axes}d"
    check_rank(name, input, axes)
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{name}: needs output_size or output_ratio.")
        output_size = [int(n) for n in np.multiply(input.shape[-axes:], output_ratio)]
    if _random_samples is None:
        _random_samples = rand(*input.shape[:-axes], axes, device=input.device)
    kernel = per_axis(name, "kernel_size", kernel_size, axes)
    size = per_axis(name, "output_size", output_size, axes)
    out, indices = _fractional_max_pool(input, _random_samples, kernel=kernel, size=size)
    return (out, indices) if return_indices else out


lp_pool1d, lp_pool2d, lp_pool3d = by_rank(lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = by_rank(max_unpool)
fractional_max_pool2d, fractional_max_pool3d = by_rank(fractional_max_pool)[1:]


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """x / (k + alpha * m) ** beta, where m is the mean of x² over `size` neighbouring channels."""
    return _local_response_norm(input, alpha, beta, k, size=size)


@composite
def _local_response_norm(x: Tensor, alpha: Any, beta: Any, k: Any, *, size: int) -> Tensor:
    check_floating("local_response_norm", x)
    if x.ndim < 3 or size < 1:
        raise ShapeError(f"local_response_norm: input {x.shape} is not (batch, channels, ...).")
    wide = widened(x)
    squares = padded(wide * wide, ((size // 2, (size - 1) // 2), *[(0, 0)] * (x.ndim - 2)))
    total = sum((squares[:, i : i + x.shape[1]] for i in range(1, size)), squares[:, : x.shape[1]])
    return cast(wide / (k + alpha / size * total) ** beta, x.dtype)


@composite
def _unpooled(x: Tensor, indices: Tensor, *, size: Shape) -> Tensor:
    if indices.shape != x.shape or indices.dtype.kind is not Kind.INTEGER:
        raise ShapeError(f"max_unpool: the indices must be integers of shape {x.shape}.")
    lead, count = x.shape[: -len(size)], math.prod(size)
    places = cast(indices, dtypes.int64).flatten(len(lead))
    message = f"max_unpool: index {{}} is out of range for an output of size {size}."
    Check(IndexError, message)((places >= 0) & (places < count), places)
    blank = filled(Spec((*lead, count), x.dtype), 0)
    return shaped(Scatter(len(lead), "set")(blank, places, x.flatten(len(lead))), (*lead, *size))


@gradient_of(_unpooled)
def _read_back(grad: Tensor, out: Tensor, x: Tensor, indices: Tensor, *, size: Shape) -> Tensor:
    """As in PyTorch, a maximum that several windows share gives each of them its gradient."""
    axis = x.ndim - len(size)
    return shaped(
        Gather(axis)(grad.flatten(axis), cast(indices, dtypes.int64).flatten(axis)), x.shape
    )


@composite
def _fractional_max_pool(
    x: Tensor, draws: Tensor, *, kernel: Shape, size: Shape
) -> tuple[Tensor, Tensor]:
    axes = len(size)
    lead = x.shape[:-axes]
    draws = shaped(widened(draws).flatten()[: math.prod(lead) * axes], (*lead, axes))
    places: Any = 0  # in each flattened channel, by window and then by place in the window
    for axis, (n, k, count) in enumerate(zip(x.shape[-axes:], kernel, size, strict=True)):
        if count + k - 1 > n:
            raise ShapeError(
                f"fractional_max_pool: {size} windows of {kernel} do not fit {x.shape}."
            )
        draw = draws[..., 1 - axis if axes == 2 else axis, None]  # PyTorch's order
        stride, window = (n - k) / max(count - 1, 1), Iota(count)()
        starts = cast(((window + draw) * stride).trunc() - (draw * stride).trunc(), dtypes.int64)
        starts = where(window == count - 1, n - k, starts.clamp(0, n - k))
        shape = [1] * (2 * axes)
        shape[axis], shape[axes + axis] = count, k
        places = places * n + shaped(starts[..., None] + Iota(k)(), (*lead, *shape))
    read = Gather(len(lead))(x.flatten(len(lead)), places.flatten(len(lead)))
    out, winners = shaped(read, (*lead, *size, math.prod(kernel))).max(-1)
    return out, Gather(x.ndim)(places.flatten(x.ndim), winners[..., None])[..., 0]
