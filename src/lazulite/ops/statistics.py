"""Statistics of a sample: covariances, histograms, the mode, and quantiles that skip NaN."""

from __future__ import annotations

import math
from operator import index
from typing import Any, NamedTuple, overload

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import Check
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axis, numpy_names
from lazulite.ops.creation import as_tensor, linspace
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, floating, need_floating
from lazulite.ops.reductions import Indexed, positions
from lazulite.ops.sorting import searchsorted

__all__ = ["corrcoef", "cov", "histc", "histogram", "mode", "msort", "nanmedian", "nanquantile"]


@Composite
def _cov(x: Tensor, counts: Tensor | None, trust: Tensor | None, *, correction: int) -> Tensor:
    if x.ndim > 2:
        raise ShapeError(f"cov: needs a row for each variable, not shape {x.shape}.")
    x = cast(x, floating(x.dtype)).view(x.shape[0] if x.ndim == 2 else 1, *(x.shape[-1:] or (1,)))
    weights = x.new_ones(x.shape[1], dtype=dtypes.int64)
    for given in (counts, trust):
        if given is not None:
            if given.ndim > 1 or given.numel() != x.shape[1]:
                raise ShapeError(f"cov: needs {x.shape[1]} weights, not shape {given.shape}.")
            Check(ValueError, "cov: a weight is {}, but must not be negative.")(~(given < 0), given)
            weights = weights * given
    total = weights.sum()
    lost = correction if trust is None else correction * (weights * trust).sum() / total
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).mT.to(centred.dtype) / (total - lost).relu()).squeeze()


@method()
def cov(x: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    """The covariances of the rows. `fweights` repeats columns, and `aweights` weighs them."""
    return record(_cov, (x, fweights, aweights), {"correction": index(correction)})


@method()
def corrcoef(x: Tensor) -> Tensor:
    """Pearson's correlation of each row with each other."""
    covariances = cov(x)
    if not covariances.ndim:
        return covariances / covariances
    spread = covariances.diagonal().sqrt()
    return (covariances / spread.unsqueeze(1) / spread).clamp(-1, 1)


def _own_range(name: str, x: Tensor) -> tuple[Tensor, Tensor]:
    if not x.numel():
        return x.new_zeros(()), x.new_ones(())
    Check(ValueError, f"{name}: cannot find a range that holds {{}}.")(x.isfinite(), x)
    return x.min(), x.max()


@Composite
def _histc(x: Tensor, low: Tensor | None, high: Tensor | None, *, size: int) -> Tensor:
    dtype, x = x.dtype, cast(x, floating(x.dtype)).detach().flatten()
    if low is None or high is None:
        low, high = _own_range("histc", x)
        low, high = low - cast(low == high, x.dtype), high + cast(low == high, x.dtype)
    places = cast((x - low) * size / (high - low), dtypes.int64).clamp(0, size - 1)
    inside = cast((x >= low) & (x <= high), dtypes.int64)
    return cast(inside.new_zeros(size).scatter_add(0, places, inside), dtype)


@method()
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`. If those are equal, the data gives the range."""
    if index(bins) < 1 or not -math.inf < min <= max < math.inf:
        raise ValueError(f"histc: cannot cut the range from {min} to {max} into {bins} bins.")
    ends = (None, None) if min == max else (float(min), float(max))
    return record(_histc, (x, *ends), {"size": index(bins)})


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


@method()
def histogram(
    x: Tensor,
    bins: Any = 100,
    *,
    range: Any = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """`(hist, bin_edges)`, for a number of equal bins or for a vector of their edges."""
    need_floating("histogram", x.dtype)
    x = x.detach().flatten()
    if isinstance(bins, Tensor):
        edges = bins.detach().to(x.dtype, copy=True)
    else:
        ends = _own_range("histogram", x) if range is None else range
        low, high = (as_tensor(end, x.dtype, x.device) for end in ends)
        margin = (low == high) * 0.5
        edges = linspace(low - margin, high + margin, bins + 1, dtype=x.dtype, device=x.device)
    if edges.ndim != 1 or len(edges) < 2:
        raise ShapeError(f"histogram: needs a vector of two or more edges, not {edges.shape}.")
    places = (searchsorted(edges, x, right=True) - 1).clamp(0, len(edges) - 2)
    weights = x.new_ones(x.shape) if weight is None else weight.detach().reshape(x.shape)
    weights = where((x >= edges[0]) & (x <= edges[-1]), weights.to(dtypes.float64), 0)
    hist = weights.new_zeros(len(edges) - 1).scatter_add(0, places, weights).to(x.dtype)
    return Histogram(hist / hist.sum() / edges.diff() if density else hist, edges)


@method()
def msort(x: Tensor) -> Tensor:
    """The elements in order along the first dimension."""
    return x.sort(0).values


def _chosen(name: str, x: Tensor, dim: int, keepdim: bool, rank: Any) -> Indexed:
    """The element whose place in sorted order is `rank(sorted values, dim)`."""
    dim, rows = axis(name, dim, x.shape), x if x.ndim else x.view(1)
    if not rows.shape[dim]:
        raise ShapeError(f"{name}: shape {x.shape} has no elements along dimension {dim}.")
    ordered, order = rows.detach().sort(dim)
    found = order.gather(dim, rank(ordered, dim))
    pair = (rows.gather(dim, found), found)
    return Indexed(*(part if keepdim and x.ndim else part.squeeze(dim) for part in pair))


def _end_of_longest_run(ordered: Tensor, dim: int) -> Tensor:
    place = positions(ordered, (dim,))
    starts = where(ordered != ordered.roll(1, dim), place, 0).cummax(dim).values
    return (place - starts).argmax(dim, keepdim=True)


@method()
@numpy_names
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Indexed:
    """The commonest element along `dim`, or the smallest of several, and its last position."""
    return _chosen("mode", x, dim, keepdim, _end_of_longest_run)


def _middle_number(ordered: Tensor, dim: int) -> Tensor:
    return ((ordered == ordered).sum(dim, keepdim=True) - 1).clamp(min=0) // 2


@overload
def nanmedian(x: Tensor, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> Indexed: ...
@method()
@numpy_names
def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    if dim is not None:
        return _chosen("nanmedian", x, dim, keepdim, _middle_number)
    value = _chosen("nanmedian", x.detach().flatten(), 0, False, _middle_number).values
    lowest = -math.inf if x.dtype.is_floating_point else value
    return where((x == value) | (value != value), x, lowest).amax()  # so that ties share


@method()
@numpy_names
def nanquantile(
    x: Tensor,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    need_floating("nanquantile", x.dtype)
    shares = as_tensor(q, x.dtype, x.device)
    rows = x.flatten() if dim is None or not x.ndim else x.movedim(dim, 0)
    if shares.ndim > 1 or not len(rows):
        raise ShapeError(f"nanquantile: cannot take quantiles {shares.shape} of shape {x.shape}.")
    Check(ValueError, "nanquantile: q is {}, not in [0, 1].")((shares >= 0) & (shares <= 1), shares)
    last = ((rows == rows).sum(0) - 1).clamp(min=0)
    rank = shares.view(-1, *(1,) * last.ndim) * last
    roundings = {"lower": rank.floor, "higher": rank.ceil, "nearest": rank.round}
    if interpolation in roundings:
        rank = roundings[interpolation]()
    elif interpolation not in ("linear", "midpoint"):
        raise ValueError(f"nanquantile: there is no interpolation {interpolation!r}.")
    ordered = rows.sort(0).values
    low, high = (ordered.gather(0, end.long()) for end in (rank.floor(), rank.ceil()))
    found = low.lerp(high, 0.5 if interpolation == "midpoint" else rank - rank.floor())
    found = low if interpolation in roundings else found
    return found.view(shares.shape + x.sum(dim, keepdim).shape)
