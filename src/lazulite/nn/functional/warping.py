"""Sampling images and volumes at given coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Gather, Iota, filled
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.ops.arguments import integers
from lazulite.ops.elementwise import where
from lazulite.ops.joining import stack
from lazulite.ops.promotion import cast, shaped, spread, widened

__all__ = ["affine_grid", "grid_sample"]


_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of (batch, channels, height, width) at the points (batch, rows, columns, 2).

    A point is (x, y), each from -1 to 1: those are the image's edges, or with `align_corners` the
    centres of its outer pixels. For volumes, both tensors have one more axis and a point has a z.
    """
    if mode not in _MODES or padding_mode not in _PADDINGS:
        raise ValueError(
            f"grid_sample: mode is one of {_MODES} and padding_mode one of {_PADDINGS},"
            f" not {mode!r} and {padding_mode!r}."
        )
    return _grid_sample(input, grid, mode=mode, padding=padding_mode, corners=bool(align_corners))


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The points for `grid_sample` that apply the matrices (batch, 2, 3) to an output of `size`.

    `size` is (batch, channels, height, width). For volumes, the matrices are (batch, 3, 4).
    """
    return _affine_grid(theta, size=integers((size,)), corners=bool(align_corners))


@composite
def _affine_grid(theta: Tensor, *, size: Shape, corners: bool) -> Tensor:
    check_floating("affine_grid", theta)
    axes = len(size) - 2
    if axes not in (2, 3) or theta.shape != (size[0], axes, axes + 1):
        raise ShapeError(f"affine_grid: theta {theta.shape} does not fit size {size}.")
    columns = shaped(widened(theta), (size[0], *[1] * axes, axes, axes + 1))
    points = columns[..., axes]
    for axis, n in enumerate(size[:1:-1]):
        along = (2 * cast(Iota(n)(), points.dtype) + (1 - n)) / max(n - corners, 1)
        points = points + columns[..., axis] * shaped(along, (n, *[1] * (axis + 1)))
    return cast(points, theta.dtype)


@composite
def _grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding: str, corners: bool) -> Tensor:
    check_floating("grid_sample", x)
    check_floating("grid_sample", grid)
    axes = x.ndim - 2
    fits = axes in (2, 3) and grid.ndim == x.ndim and grid.shape[-1] == axes
    if not fits or grid.shape[0] != x.shape[0] or 0 in x.shape[2:]:
        raise ShapeError(
            f"grid_sample: input {x.shape} and grid {grid.shape} must be (batch, channels, height,"
            " width) and (batch, rows, columns, 2), or both be for volumes."
        )
    batch, channels, count = *x.shape[:2], math.prod(grid.shape[1:-1])
    points = shaped(widened(grid), (batch, count, axes))
    taps: list[tuple[Any, Any, Any]] = [(0, 1, True)]  # a flat position, a weight, if it is inside
    for axis, size in enumerate(x.shape[2:]):
        along = _taps(points[..., axes - 1 - axis], size, mode, padding, corners)
        taps = [(at * size + i, w * v, a & b) for at, w, a in taps for i, v, b in along]
    # With the channels last, each tap reads one row.
    pixels = shaped(widened(x), (batch, channels, math.prod(x.shape[2:]))).transpose(1, 2)
    places, weights, inside = (stack(list(part), 1)[..., None] for part in zip(*taps, strict=True))
    read = Gather(1)(pixels, spread(places.flatten(1, 2), (batch, len(taps) * count, channels)))
    out = (where(inside, shaped(read, (batch, len(taps), count, channels)), 0) * weights).sum(1)
    return cast(shaped(out.transpose(1, 2), (batch, channels, *grid.shape[1:-1])), x.dtype)


def _taps(
    coordinate: Tensor, size: int, mode: str, padding: str, corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis, each pixel that a point reads, with its weight and whether it is inside."""
    at = (coordinate + 1) / 2 * (size - 1) if corners else ((coordinate + 1) * size - 1) / 2
    if mode != "bicubic":  # whose taps are each brought inside on their own
        at = _brought_inside(at, size, padding, corners)
    if mode == "nearest":
        pixels, weights = [at.round()], [filled(at, 1)]
    else:
        first = at.floor()
        t = at - first
        pixels, weights = [first, first + 1], [1 - t, t]
    if mode == "bicubic":
        pixels = [_brought_inside(first + i, size, padding, corners) for i in range(-1, 3)]
        weights = [_outer_cubic(t + 1), _inner_cubic(t), _inner_cubic(1 - t), _outer_cubic(2 - t)]
    insides = [(pixel >= 0) & (pixel < size) for pixel in pixels]
    places = [cast(where(ok, i, 0), dtypes.int64) for ok, i in zip(insides, pixels, strict=True)]
    return list(zip(places, weights, insides, strict=True))


def _brought_inside(at: Tensor, size: int, padding: str, corners: bool) -> Tensor:
    if padding == "zeros":
        return at
    if padding == "reflection":
        low, span = (0, size - 1) if corners else (-0.5, size)
        folded = (at - low).abs() % (2 * max(span, 1))
        at = low + where(folded < span, folded, 2 * span - folded)
    return where(at <= 0, 0, where(at >= size - 1, size - 1, at))


# Keys's cubic kernel with a = -0.75, for distances up to 1, and from 1 to 2.
def _inner_cubic(d: Tensor) -> Tensor:
    return (1.25 * d - 2.25) * d * d + 1


def _outer_cubic(d: Tensor) -> Tensor:
    return -0.75 * (((d - 5) * d + 8) * d - 4)
