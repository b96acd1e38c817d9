"""Integrals and derivatives of a function from its samples."""

from __future__ import annotations

from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import Dims, axis, integers
from lazulite.ops.joining import cat

__all__ = ["cumulative_trapezoid", "gradient", "trapezoid", "trapz"]


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Any, dim: int) -> tuple[Tensor, int]:
    """The area between each sample and the next, and their dimension, counted from the end."""
    if not y.ndim or (x is not None and dx is not None):
        raise ShapeError(f"{name}: needs samples along a dimension, and `x` or `dx` but not both.")
    dim = axis(name, dim, y.shape) - y.ndim
    if x is not None:
        if x.ndim == 1 and len(x) != y.shape[dim]:
            raise ShapeError(f"{name}: has {y.shape[dim]} samples, but {len(x)} positions.")
        x = x.view(-1, *(1,) * (-dim - 1)) if x.ndim == 1 and len(x) else x
        dx = x.view((1,) * (y.ndim - x.ndim) + x.shape).diff(dim=dim)
    count = max(y.shape[dim] - 1, 0)
    heights = y.narrow(dim, 0, count) + y.narrow(dim, y.shape[dim] - count, count)
    return heights * (1 if dx is None else dx) / 2, dim


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Tensor:
    """The integral along `dim` of samples at positions `x`, or `dx` apart, by straight lines."""
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim)


trapz = trapezoid


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each sample after the first."""
    areas, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last dimension, the slope of the parabola through each point and its neighbours."""
    is_uneven = isinstance(spacing, Tensor) and spacing.ndim
    if is_uneven:
        if spacing.shape != y.shape[-1:]:
            raise ShapeError(f"gradient: {y.shape[-1]} samples have {spacing.shape} positions.")
        steps = spacing.diff()
    else:
        steps = y.new_ones(y.shape[-1] - 1) * spacing
    chords = y.diff() / steps
    bends = chords.diff() / (steps[:-1] + steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[:1], last + bends[..., -1:] * steps[-1:]
    if is_uneven:
        return cat([first, chords[..., :-1] + bends * steps[:-1], last], -1)
    # With even steps the point itself drops out, and a NaN there must not reach its own slope.
    return cat([first, (y[..., 2:] - y[..., :-2]) / (2 * steps[1:]), last], -1)


def gradient(
    x: Tensor, *, spacing: Any = 1, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """The slope along each of `dim`, by central differences. For autodiff, see `grad`.

    `spacing` is one step, or for each dimension a step or a vector of positions.
    """
    dims = range(x.ndim) if dim is None else integers((dim,))
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, (list, tuple)) else [spacing] * len(dims)
    if edge_order not in (1, 2) or len(spacings) != len(dims):
        raise ValueError("gradient: needs an edge_order of 1 or 2, and a spacing for each dim.")
    if any(x.shape[axis("gradient", d, x.shape)] <= edge_order for d in dims):
        raise ShapeError(f"gradient: needs over {edge_order} samples, but the shape is {x.shape}.")
    return tuple(
        _slopes(x.movedim(d, -1), step, edge_order).movedim(-1, d)
        for d, step in zip(dims, spacings, strict=True)
    )
