"""Norms of vectors and matrices, and distances. A zero has a gradient of zero."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.dtypes import DType
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import Dims, axes, axis, integers, numpy_names, placed
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, need_floating, widened
from lazulite.ops.reductions import Axes, reduce, reduced, reduction
from lazulite.ops.writes import in_place

__all__ = ["cdist", "dist", "norm", "renorm"]

_FEW_POINTS = 25  # up to here, `cdist` takes differences, which keep more digits than products do


def _root(total: Tensor, order: float) -> Tensor:
    return where(total == 0, 0.0 if order > 0 else math.inf, total ** (1 / order))


@reduction
def _norm(x: Tensor, dims: Axes, order: float, dtype: DType | None) -> Tensor:
    x = cast(x, dtype or x.dtype)
    need_floating("norm", x.dtype)
    y = widened(x)
    if order == 2:
        y = _root(reduced("add", y * y, dims), 2)
    elif order in (0, 1):
        y = reduced("add", y.abs() if order else y.sign().abs() + cast(y != y, y.dtype), dims)
    elif math.isfinite(order):
        powers = where(y == 0, 0.0 if order > 0 else math.inf, y.abs() ** order)
        y = _root(reduced("add", powers, dims), order)
    else:
        y = y.abs().amax(dims, True) if order > 0 else y.abs().amin(dims, True)
    return cast(y, x.dtype)


@numpy_names
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """sum(|x| ** ord) ** (1 / ord). Infinity gives the largest size, and 0 counts non-zeros."""
    return reduce(_norm, x, dim, keepdim, order=float(ord), dtype=placed(dtype, x))


def matrix_norm(
    x: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The Frobenius norm, or another of each matrix.

    For `ord` 1, it is the largest sum of a column, and for infinity, of a row. For 2, it is the
    largest singular value, and for "nuc", their sum. A negative `ord` takes the smallest instead.
    """
    if len(integers((dim,))) != 2 or len(axes("matrix_norm", dim, x.shape)) != 2:
        raise ShapeError(f"matrix_norm: needs two dimensions of shape {x.shape}, not {dim}.")
    if ord == "fro":
        return vector_norm(x, 2, dim, keepdim, dtype=dtype)
    if ord in ("nuc", 2, -2):
        from lazulite.ops.factorizations import need_matrices, singular_values  # see on_demand.py

        matrices = x.to(dtype).movedim(tuple(dim), (-2, -1))
        need_matrices("matrix_norm", matrices)
        sizes = singular_values(matrices)
        is_sum = ord == "nuc" or not sizes.shape[-1]
        found = sizes.sum(-1) if is_sum else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
        return found.reshape(x.sum(dim, keepdim).shape)
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f'matrix_norm: ord is "fro", "nuc", +-1, +-2 or +-inf, not {ord!r}.')
    summed = axis("matrix_norm", dim[math.isinf(ord)], x.shape)
    sums = vector_norm(x, 1, summed, keepdim=True, dtype=dtype)
    return sums.amax(dim, keepdim) if ord > 0 else sums.amin(dim, keepdim)


@method()
@numpy_names
def norm(
    x: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """`lz.linalg.vector_norm` over `dim`, or over all elements. "fro" stands for 2."""
    if isinstance(p, str) and p != "fro":
        return matrix_norm(x, p, tuple(range(x.ndim)) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(x, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)


@method()
def dist(x: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of x - other."""
    return vector_norm(x - other, p)


@in_place
@method()
def renorm(x: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`x`, with each slice along `dim` scaled down if its `p`-norm is over `maxnorm`."""
    if x.ndim < 2 or not (p > 0 and maxnorm >= 0):
        raise ShapeError(f"renorm: needs two dimensions, p > 0 and maxnorm >= 0; got {x.shape}.")
    dim = axis("renorm", dim, x.shape)
    norms = vector_norm(x, p, [d for d in range(x.ndim) if d != dim], keepdim=True)
    return x * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


@Composite
def _cdist(a: Tensor, b: Tensor, *, p: float, by_product: bool | None) -> Tensor:
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"cdist: needs points of one size in rows, not {a.shape} and {b.shape}.")
    need_floating("cdist", a.dtype)
    if by_product is None:
        by_product = max(a.shape[-2], b.shape[-2]) > _FEW_POINTS
    if p != 2 or not by_product:
        return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p if a.shape[-1] else 1, -1)
    x, y = widened(a), widened(b)
    squared = (x * x).sum(-1).unsqueeze(-1) + (y * y).sum(-1).unsqueeze(-2) - 2 * (x @ y.mT)
    return cast(_root(squared.relu(), 2), a.dtype)


_BY_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The distance of each row of (..., n, d) from each row of (..., m, d), as (..., n, m)."""
    if not p >= 0 or compute_mode not in _BY_PRODUCT:
        raise ValueError(f"cdist: needs p >= 0, and a compute_mode among {', '.join(_BY_PRODUCT)}.")
    return record(_cdist, (x1, x2), {"p": float(p), "by_product": _BY_PRODUCT[compute_mode]})
