"""Functions that depend on the order of elements. NaN counts as the largest.

NumPy finds the order, so these run the pending work, and cannot be part of a composite. The values
are then gathered, which gives them their gradients. Searching is recorded like anything else.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index
from typing import Any, overload

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import Gather
from lazulite.core.record import Composite, record
from lazulite.core.tensors.placement import home
from lazulite.core.tensors.tensor import Tensor, contents, method
from lazulite.ops.arguments import axis, numpy_names, resized
from lazulite.ops.creation import as_tensor, tensor
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, common_type, need_floating, shaped, strong
from lazulite.ops.reductions import Indexed

__all__ = [
    "argsort", "bucketize", "isin", "kthvalue", "median", "quantile", "searchsorted", "sort",
    "topk", "unique", "unique_consecutive",
]  # fmt: skip

Array = np.ndarray[Any, Any]

_WORTH_FOLDING = 4  # rows of a table, below which `topk` is quicker without one
_LANES = 128  # NumPy's maximum is several times slower on what is left after a multiple of this


def _array(x: Tensor) -> Array:
    """The elements, in a type that NumPy sorts quickly."""
    return contents(x).astype(dtypes.accumulator(x.dtype).numpy, copy=False)


def _rows(x: Tensor, dim: int) -> Array:
    """The elements with `dim` last, and contiguous."""
    return np.ascontiguousarray(np.atleast_1d(_array(x)).swapaxes(dim, -1))


def _ranks(rows: Array) -> Array:
    """Integers in the same order as the elements, and of 32 bits at most if that is possible."""
    if rows.dtype.kind != "f":
        short = rows.astype(np.int32)
        return short if (short == rows).all() else rows
    whole = np.dtype(f"i{rows.itemsize}")
    bits = (rows + 0).view(whole)  # adding zero turns -0.0 into 0.0
    bits ^= bits >> 8 * rows.itemsize - 1 & np.iinfo(whole).max
    bits[np.isnan(rows)] = np.iinfo(whole).max
    return bits


def _order(rows: Array, descending: bool = False) -> Array:
    """The stable order along the last axis."""
    ranks = ~_ranks(rows) if descending else _ranks(rows)
    if ranks.itemsize > 4 or rows.shape[-1] > 2**31:
        return np.argsort(ranks, kind="stable")
    # With its position in its low bits no key repeats, so NumPy's vectorised sort is stable too.
    keys = np.left_shift(ranks, 31, dtype=np.int64)
    keys |= np.arange(rows.shape[-1])
    keys.sort()
    keys &= 2**31 - 1
    return keys


def _indices(x: Tensor, dim: int, order: Array) -> Tensor:
    """Positions in `x` that have `dim` last, as a tensor with `dim` back in its place."""
    return tensor(order.swapaxes(dim, -1) if x.ndim else order[0], dtypes.int64, x.device)


def _picked(x: Tensor, dim: int, order: Array) -> Indexed:
    indices = _indices(x, dim, order)
    return Indexed(x.gather(dim, indices), indices)


@method()
@numpy_names
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Indexed:
    """The elements in order along `dim`, and where they were. Equal ones keep their order."""
    dim = axis("sort", dim, x.shape)
    return _picked(x, dim, _order(_rows(x, dim), descending))


@method()
@numpy_names
def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """The positions that `sort` returns."""
    dim = axis("argsort", dim, x.shape)
    return _indices(x, dim, _order(_rows(x, dim), descending))


def _best(rows: Array, k: int, largest: bool) -> Array:
    """The positions of the best `k` along the last axis, in no order."""
    *lead, size = rows.shape
    if k in (0, size) or not rows.size:
        return np.broadcast_to(np.arange(k), (*lead, k))
    width = -(-math.isqrt(size * k) // _LANES) * _LANES
    depth = size // width
    if depth < _WORTH_FOLDING:
        found = np.argpartition(rows, size - k if largest else k - 1)
        return found[..., size - k :] if largest else found[..., :k]
    # Fold each row into a table. The winners are in the k columns with the best leaders.
    table = rows[..., : depth * width].reshape(*lead, depth, width)
    columns = _best((np.maximum if largest else np.fmin).reduce(table, -2), k, largest)
    places = (columns[..., None] + width * np.arange(depth)).reshape(*lead, -1)
    left_over = np.broadcast_to(np.arange(depth * width, size), (*lead, size % width))
    places = np.concatenate([places, left_over], -1)
    return np.take_along_axis(places, _best(np.take_along_axis(rows, places, -1), k, largest), -1)


@method()
@numpy_names
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Indexed:
    """The `k` largest or smallest elements along `dim`, always best first, and their positions."""
    dim, k = axis("topk", dim, x.shape), index(k)
    if not (0 <= k <= x.shape[dim] if x.ndim else k == 1):
        raise ShapeError(f"topk: cannot take {k} elements along dimension {dim} of {x.shape}.")
    rows = _rows(x, dim)
    found = np.sort(_best(rows, k, largest))
    order = _order(np.take_along_axis(rows, found, -1), largest)
    return _picked(x, dim, np.take_along_axis(found, order, -1))


def _one(x: Tensor, dim: int, position: Array, keepdim: bool) -> Indexed:
    picked = _picked(x, dim, position[..., None])
    return picked if keepdim else Indexed(*(part.squeeze(dim) for part in picked))


@method()
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Indexed:
    """The `k`th smallest element along `dim`, counting from 1, and its position."""
    dim = axis("kthvalue", dim, x.shape)
    if not 0 < index(k) <= (x.shape or (1,))[dim]:
        raise ShapeError(f"kthvalue: there is no element {k} along dimension {dim} of {x.shape}.")
    return _one(x, dim, _order(_rows(x, dim))[..., k - 1], keepdim)


@overload
def median(x: Tensor, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def median(x: Tensor, dim: int, keepdim: bool = False) -> Indexed: ...
@method()
@numpy_names
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; with `dim`, `(values, indices)`. NaN propagates."""
    if not (x.numel() if dim is None else (x.shape or (1,))[axis("median", dim, x.shape)]):
        raise ShapeError(f"median: shape {x.shape} has no elements to take it of.")
    if dim is None:
        rank = (x.numel() - 1) // 2
        value = np.partition(_array(x), rank, None)[rank].item()
        lowest = -math.inf if x.dtype.is_floating_point else value
        return where((x == value) | (x != x), x, lowest).amax(None, keepdim)  # so ties share
    dim = axis("median", dim, x.shape)
    rows = _rows(x, dim)
    middle, missing = _order(rows)[..., (rows.shape[-1] - 1) // 2], np.isnan(rows)
    return _one(x, dim, np.where(missing.any(-1), missing.argmax(-1), middle), keepdim)


_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda rank: rank,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda rank: (np.floor(rank) + np.ceil(rank)) / 2,
}


@method()
@numpy_names
def quantile(
    x: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which a share `q` of the elements lie. Several come as a first dimension."""
    need_floating("quantile", x.dtype)
    shares = np.asarray(q, np.float64)
    if interpolation not in _ROUNDINGS:
        raise ValueError(f"quantile: interpolation is one of {', '.join(_ROUNDINGS)}.")
    if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"quantile: q must be a number or a vector within [0, 1], not {q}.")
    rows = x.flatten() if dim is None or not x.ndim else x.movedim(dim, 0)
    if not len(rows):
        raise ShapeError(f"quantile: shape {x.shape} has no elements to take it of.")
    rank = _ROUNDINGS[interpolation](shares * (len(rows) - 1))
    ordered = sort(rows, 0).values
    low, high = (ordered[end(rank).astype(np.int64)] for end in (np.floor, np.ceil))
    weight = tensor(rank % 1, x.dtype, x.device)
    if isinstance(q, Tensor) and interpolation == "linear":
        weight = weight + (q - q.detach()).to(x.dtype) * (len(rows) - 1)  # for its gradient
    weight = weight.view(shares.shape + (1,) * (rows.ndim - 1))
    found = low.lerp(high, weight) if interpolation in ("linear", "midpoint") else low
    found = where(ordered[-1].isnan(), ordered[-1], found)
    return found.view(shares.shape + x.sum(dim, keepdim).shape)


def _slices(name: str, x: Tensor, dim: int | None) -> Array:
    """A row for each of the things that are compared: elements, or slices along `dim`."""
    if dim is None:
        return _array(x).reshape(-1, 1)
    dim = axis(name, dim, x.shape)
    if not x.ndim or 0 in resized(x.shape, dim, 1):
        raise ShapeError(f"{name}: shape {x.shape} has nothing to compare along dimension {dim}.")
    slices = np.moveaxis(_array(x), dim, 0)
    return slices.reshape(len(slices), math.prod(slices.shape[1:]))


def _grouped(
    x: Tensor, dim: int | None, rows: Array, order: Array, inverse: bool, counts: bool
) -> Any:
    """The first of each run of equal rows, taken in this order; and what else is asked for."""
    rows, starts = rows.take(order, 0), np.ones(len(rows), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(1)
    firsts = np.flatnonzero(starts)
    found = [order[firsts]]
    if inverse:
        runs = np.empty_like(order)
        runs[order] = np.cumsum(starts) - 1
        found.append(runs.reshape(x.shape) if dim is None else runs)
    if counts:
        found.append(np.diff(firsts, append=len(rows)))
    places, *extras = (tensor(array, dtypes.int64, x.device) for array in found)
    values = (x.flatten() if dim is None else x).index_select(dim or 0, places)
    return (values, *extras) if extras else values


@overload
def unique(x: Tensor, sorted: bool = True, *, dim: int | None = None) -> Tensor: ...
@overload
def unique(
    x: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any: ...
@method()
def unique(
    x: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order.

    On request, also the position in the result of each one of `x`, and how often each occurs.
    """
    rows = _slices("unique", x, dim)
    order = np.lexsort(rows.T[::-1]) if rows.shape[1] > 1 else _order(rows[:, 0])
    return _grouped(x, dim, rows, order, return_inverse, return_counts)


@overload
def unique_consecutive(x: Tensor, *, dim: int | None = None) -> Tensor: ...
@overload
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any: ...
@method()
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, but it merges only neighbours, and keeps their order."""
    rows = _slices("unique_consecutive", x, dim)
    return _grouped(x, dim, rows, np.arange(len(rows)), return_inverse, return_counts)


@Composite
def _searchsorted(ordered: Tensor, values: Tensor, *, right: bool, dtype: dtypes.DType) -> Tensor:
    if not ordered.ndim or (ordered.ndim > 1 and ordered.shape[:-1] != values.shape[:-1]):
        raise ShapeError(
            f"searchsorted: shapes {ordered.shape} and {values.shape} may differ only in their "
            "last dimension, unless the first is a vector."
        )
    common, size = strong(common_type(ordered, values)), ordered.shape[-1]
    wanted = cast(values if ordered.ndim > 1 else values.flatten(), common)
    # A binary search without branches: each round settles one bit of the count of smaller ones.
    count = wanted.new_zeros(wanted.shape, dtype=dtypes.int64)
    for bit in reversed(range(size.bit_length())):
        last = count + (2**bit - 1)
        met = cast(Gather(ordered.ndim - 1)(ordered, last), common)
        smaller = (met <= wanted if right else met < wanted) | (wanted != wanted)
        count = where(smaller & (last < size), last + 1, count)
    return cast(shaped(count, values.shape), dtype)


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value belongs in a sorted last dimension: before its equals, or to their right."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f'searchsorted: side is "left" or "right", and agrees with right={right}.')
    if sorter is not None:
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    static = {
        "right": right or side == "right",
        "dtype": dtypes.int32 if out_int32 else dtypes.int64,
    }
    return record(_searchsorted, (sorted_sequence, values), static)


def bucketize(x: Any, boundaries: Any, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each element, between sorted `boundaries`."""
    if boundaries.ndim != 1:
        raise ShapeError(f"bucketize: the boundaries must be a vector, not {boundaries.shape}.")
    return searchsorted(boundaries, x, out_int32=out_int32, right=right)


def isin(
    elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each element is among `test_elements`, or with `invert`, whether it is not."""
    device = home((elements, test_elements))
    known = sort(as_tensor(test_elements, device=device).detach().flatten()).values
    found = searchsorted(known, elements, right=True) > searchsorted(known, elements)
    return ~found if invert else found
