"""Functions that depend on the order of elements. NaN counts as the largest.

The values are gathered from their positions, which gives them their gradients. Only `unique` runs
the pending work, as the shape of its result depends on the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index
from typing import Any, overload

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import ArgSort, Gather, Iota
from lazulite.core.record import Composite, record
from lazulite.core.tensors.placement import home
from lazulite.core.tensors.tensor import Tensor, contents, method
from lazulite.ops.arguments import axis, numpy_names, resized
from lazulite.ops.creation import arange, as_tensor, tensor
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, common_type, need_floating, shaped, spread, strong
from lazulite.ops.reductions import Indexed
from lazulite.ops.splitting import along

__all__ = [
    "argsort", "bucketize", "isin", "kthvalue", "median", "quantile", "searchsorted", "sort",
    "topk", "unique", "unique_consecutive",
]  # fmt: skip


def _order(x: Tensor, dim: int, descending: bool, size: int | None = None) -> Tensor:
    """The positions of the first `size` elements in a stable sort along `dim`, or of all."""
    rows = x.transpose(dim, -1) if x.ndim else shaped(x, (1,))
    found = ArgSort(rows.shape[-1] if size is None else size, descending)(rows)
    return found.transpose(dim, -1) if x.ndim else shaped(found, ())


def _picked(x: Tensor, dim: int, order: Tensor) -> tuple[Tensor, Tensor]:
    return Gather(dim)(x, order) if x.ndim else x.clone(), order


@Composite
def _sort(x: Tensor, *, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    dim = axis("sort", dim, x.shape)
    return _picked(x, dim, _order(x, dim, descending))


@Composite
def _argsort(x: Tensor, *, dim: int, descending: bool) -> Tensor:
    return _order(x, axis("argsort", dim, x.shape), descending)


@method()
@numpy_names
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Indexed:
    """The elements in order along `dim`, and where they were. Equal ones keep their order."""
    return Indexed(*record(_sort, (x,), {"dim": index(dim), "descending": bool(descending)}))


@method()
@numpy_names
def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """The positions that `sort` returns."""
    return record(_argsort, (x,), {"dim": index(dim), "descending": bool(descending)})


@Composite
def _topk(x: Tensor, *, size: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    dim = axis("topk", dim, x.shape)
    if not (0 <= size <= x.shape[dim] if x.ndim else size == 1):
        raise ShapeError(f"topk: cannot take {size} elements along dimension {dim} of {x.shape}.")
    return _picked(x, dim, _order(x, dim, largest, size))


@method()
@numpy_names
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Indexed:
    """The `k` largest or smallest elements along `dim`, always best first, and their positions."""
    static = {"size": index(k), "dim": index(dim), "largest": bool(largest)}
    return Indexed(*record(_topk, (x,), static))


def _kth(x: Tensor, dim: int, k: int) -> Tensor:
    """The position of the `k`th smallest element, in a dimension of size 1."""
    order = _order(x, dim, False, k)
    return along(order, dim, slice(k - 1, k)) if x.ndim else order


def _one(x: Tensor, dim: int, position: Tensor, keepdim: bool) -> tuple[Tensor, ...]:
    return tuple(part if keepdim else part.squeeze(dim) for part in _picked(x, dim, position))


@Composite
def _kthvalue(x: Tensor, *, size: int, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    dim = axis("kthvalue", dim, x.shape)
    if not 0 < size <= (x.shape or (1,))[dim]:
        raise ShapeError(
            f"kthvalue: there is no element {size} along dimension {dim} of {x.shape}."
        )
    return _one(x, dim, _kth(x, dim, size), keepdim)


@method()
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Indexed:
    """The `k`th smallest element along `dim`, counting from 1, and its position."""
    static = {"size": index(k), "dim": index(dim), "keepdim": bool(keepdim)}
    return Indexed(*record(_kthvalue, (x,), static))


@Composite
def _median(x: Tensor, *, dim: int | None, keepdim: bool) -> Any:
    rows, dim = (x.flatten(), None) if dim is None else (x, axis("median", dim, x.shape))
    size = (rows.shape or (1,))[dim or 0]
    if not size:
        raise ShapeError(f"median: shape {x.shape} has no elements to take it of.")
    middle, missing = _kth(rows, dim or 0, (size + 1) // 2), x != x
    if dim is None:
        value = shaped(Gather(0)(rows.detach(), middle), ())
        lowest = -math.inf if x.dtype.is_floating_point else value
        return where((x == value) | missing, x, lowest).amax(None, keepdim)  # so ties share
    if x.dtype.is_floating_point:
        first = cast(missing, dtypes.int32).argmax(dim, keepdim=True)
        middle = where(missing.any(dim, keepdim=True), first, middle)
    return _one(x, dim, middle, keepdim)


@overload
def median(x: Tensor, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def median(x: Tensor, dim: int, keepdim: bool = False) -> Indexed: ...
@method()
@numpy_names
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; with `dim`, `(values, indices)`. NaN propagates."""
    static = {"dim": None if dim is None else index(dim), "keepdim": bool(keepdim)}
    found = record(_median, (x,), static)
    return found if dim is None else Indexed(*found)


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


def _slices(name: str, x: Tensor, dim: int | None) -> Tensor:
    """A row for each of the things that are compared: elements, or slices along `dim`."""
    if dim is None:
        return x.detach().reshape(x.numel(), 1)
    dim = axis(name, dim, x.shape)
    if not x.ndim or 0 in resized(x.shape, dim, 1):
        raise ShapeError(f"{name}: shape {x.shape} has nothing to compare along dimension {dim}.")
    return x.detach().movedim(dim, 0).reshape(x.shape[dim], math.prod(resized(x.shape, dim, 1)))


def _grouped(
    x: Tensor, dim: int | None, rows: Tensor, order: Tensor, inverse: bool, counts: bool
) -> Any:
    """The first of each run of equal rows, taken in this order; and what else is asked for."""
    starts = record(_run_starts, (rows, order))
    (firsts,) = starts.nonzero(as_tuple=True)
    found = [(x.flatten() if dim is None else x).index_select(dim or 0, order[firsts])]
    if inverse:
        runs = order.scatter(0, order, starts.cumsum(0) - 1)
        found.append(runs.reshape(x.shape) if dim is None else runs)
    if counts:
        found.append(firsts.diff(append=firsts.new_full((1,), len(rows))))
    return tuple(found) if inverse or counts else found[0]


@Composite
def _run_starts(rows: Tensor, order: Tensor) -> Tensor:
    place = Iota(order.shape[0])()
    own, before = (
        Gather(0)(rows, spread(shaped(each, (*each.shape, 1)), rows.shape))
        for each in (order, Gather(0)(order, place - 1))
    )
    return (own != before).any(1) | (place == 0)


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
    plain = dim is None and not return_inverse and not x.dtype.is_floating_point
    if plain and x.device.type == "cpu":  # it is faster to sort values than their positions
        ordered = tensor(np.sort(contents(x), axis=None), x.dtype, x.device)
        return unique_consecutive(ordered, return_counts=return_counts)
    if rows.shape[1] == 1:
        order = argsort(rows.flatten())
    else:
        columns = contents(rows).astype(dtypes.accumulator(x.dtype).numpy).T
        order = tensor(np.lexsort(columns[::-1]), dtypes.int64, x.device)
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
    return _grouped(x, dim, rows, arange(len(rows), device=x.device), return_inverse, return_counts)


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
    for bit in reversed(range(next(bits for bits in range(64) if size < 2**bits))):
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
