"""Reading and writing along one dimension, at the positions that a tensor gives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Gather, Scatter
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axis, resized
from lazulite.ops.creation import as_tensor, zeros
from lazulite.ops.elementwise import where
from lazulite.ops.indexing import checked, put, scattered
from lazulite.ops.limits import iinfo
from lazulite.ops.movement import broadcast_tensors
from lazulite.ops.moves import Region
from lazulite.ops.promotion import cast, common_shape, shaped, spread
from lazulite.ops.reductions import positions
from lazulite.ops.writes import in_place

__all__ = [
    "bincount", "gather", "index_add", "index_copy", "index_fill", "index_put", "index_reduce",
    "index_select", "masked_scatter", "masked_select", "scatter", "scatter_add", "scatter_reduce",
    "take", "take_along_dim",
]  # fmt: skip

_REDUCTIONS = ("sum", "mean", "prod", "amax", "amin")


def _solid(x: Tensor) -> Tensor:
    """`x` with at least one dimension."""
    return shaped(x, x.shape or (1,))


def _corner(sizes: Shape) -> Region:
    return Region((0,) * len(sizes), (1,) * len(sizes), sizes, sizes)


def _reached(name: str, x: Tensor, index: Tensor, dim: int) -> tuple[int, Region, Tensor]:
    """The axis, the part of `x` that an index can reach along it, and that index, checked."""
    dim, shape, wanted = axis(name, dim, x.shape), x.shape or (1,), index.shape or (1,)
    sizes = resized(wanted, dim, shape[dim])
    if len(wanted) != len(shape) or any(map(operator.gt, sizes, shape)):
        raise ShapeError(
            f"{name}: the index {index.shape} must have as many dimensions as the input "
            f"{x.shape}, and be no larger outside dimension {dim}."
        )
    return dim, _corner(sizes), _solid(checked(name, index, shape[dim]))


@Composite
def _gather(x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    if not index._spec.size:
        return x.new_zeros(index.shape)
    dim, region, positions = _reached("gather", x, index, dim)
    return shaped(Gather(dim)(region.of(_solid(x), ()), positions), index.shape)


@method()
def gather(x: Tensor, dim: int, index: Any, *, sparse_grad: bool = False) -> Tensor:
    """out[i, j] = x[i, index[i, j]] for `dim` 1, and so on. The gradient is always dense."""
    return record(_gather, (x, index), {"dim": operator.index(dim)})


@method()
def take_along_dim(x: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, where the two broadcast outside `dim`. Without one, both are flattened."""
    if dim is None:
        return take(x, indices.flatten())
    dim = axis("take_along_dim", dim, x.shape)
    if not x.ndim == indices.ndim > 0:
        raise ShapeError(f"take_along_dim: {x.shape} and {indices.shape} differ in dimensions.")
    shape = common_shape("take_along_dim", (resized(y.shape, dim, 1) for y in (x, indices)))
    indices = where(indices < 0, indices + x.shape[dim], indices)
    return gather(x.expand(resized(shape, dim, -1)), dim, indices.expand(resized(shape, dim, -1)))


@method()
def take(x: Tensor, index: Tensor) -> Tensor:
    """The elements at these positions of flat `x`, in the shape of `index`."""
    return x.flatten()[index.flatten()].view(index.shape)


def _same_type(name: str, x: Tensor, source: Tensor | None) -> Tensor:
    if source is None or not (source.dtype.weak or source.dtype is x.dtype):
        found = "None" if source is None else source.dtype.name
        raise DTypeError(f"{name}: cannot write {found} into {x.dtype.name}.")
    return cast(source, x.dtype)


@Composite
def _scatter(x: Tensor, index: Tensor, source: Tensor, *, dim: int, adds: bool) -> Tensor:
    name = "scatter_add" if adds else "scatter"
    return _within_index(
        name, lambda dim, *rest: scattered(dim, adds, *rest), x, index, source, dim
    )


@Composite
def _scatter_extreme(
    x: Tensor, index: Tensor, source: Tensor, *, dim: int, largest: bool
) -> Tensor:
    def combined(dim: int, *operands: Tensor) -> Tensor:
        return Scatter(dim, "maximum" if largest else "minimum")(*operands)

    return _within_index("scatter_reduce", combined, x, index, source, dim)


def _within_index(
    name: str, combined: Callable[..., Tensor], x: Tensor, index: Tensor, source: Tensor, dim: int
) -> Tensor:
    """Check a scatter's operands, and apply it to the part of `x` that the index covers."""
    if not index._spec.size:
        return x
    dim, region, index = _reached(name, x, index, dim)
    source = _same_type(name, x, source)
    if not source.ndim:
        source = spread(source, index.shape)
    if source.ndim != index.ndim or any(map(operator.gt, index.shape, source.shape)):
        raise ShapeError(f"{name}: the source {source.shape} must cover the index {index.shape}.")
    source = _corner(index.shape).of(source, ())
    part = combined(dim, region.of(_solid(x), ()), index, source)
    return shaped(region.replaced(_solid(x), part, ()), x.shape)


@in_place
@method()
def scatter(
    x: Tensor,
    dim: int,
    index: Any,
    src: Any = None,
    *,
    value: Any = None,
    reduce: str | None = None,
) -> Tensor:
    """`x`, with out[i, index[i, j]] = src[i, j] for `dim` 1. `src` may be a number."""
    if reduce not in (None, "add", "multiply"):
        raise ValueError(f'scatter: reduce is None, "add" or "multiply", not {reduce!r}.')
    if (src is None) == (value is None):
        raise TypeError("scatter: needs `src` or `value`, and not both.")
    source = value if src is None else src
    if reduce == "multiply":
        source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
        return scatter_reduce(x, dim, index, source, "prod")
    return record(_scatter, (x, index, source), {"dim": operator.index(dim), "adds": bool(reduce)})


@in_place
@method()
def scatter_add(x: Tensor, dim: int, index: Any, src: Any) -> Tensor:
    """`x`, with out[i, index[i, j]] += src[i, j] for `dim` 1."""
    return record(_scatter, (x, index, src), {"dim": operator.index(dim), "adds": True})


@Composite
def _scatter_product(x: Tensor, index: Tensor, src: Tensor, *, dim: int) -> Tensor:
    """`x` times all that lands on each element, for an index that is sorted along `dim`."""
    dim, index, src = axis("scatter_reduce", dim, x.shape), _solid(index), _solid(src)
    place, size = positions(index, (dim,)), index.shape[dim]
    # A running product within each run of equal indices, whose reach doubles in each round.
    reach = 1
    while reach < size:
        same_run = (place >= reach) & (index == index.roll(reach, dim))
        src = src * where(same_run, src.roll(reach, dim), True)
        reach *= 2
    is_last = (place == size - 1) | (index != index.roll(-1, dim))
    return x * scatter(x.new_ones(x.shape), dim, index, where(is_last, src, src.detach()))


@in_place
@method()
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, where all that meets in one place is combined by `reduce`.

    That is "sum", "mean", "prod", "amax" or "amin". Unless `include_self`, an element of `x` counts
    only where nothing lands.
    """
    if reduce not in _REDUCTIONS:
        raise ValueError(f"scatter_reduce: reduce is one of {_REDUCTIONS}, not {reduce!r}.")
    if reduce in ("amax", "amin"):
        largest = reduce == "amax"
        if not include_self:
            x = scatter(x, dim, index, _extremes(x.dtype)[not largest])
        static = {"dim": operator.index(dim), "largest": largest}
        return record(_scatter_extreme, (x, index, src), static)
    landed = scatter_add(x.new_zeros(x.shape, dtype=dtypes.int64), dim, index, 1)
    own = (landed == 0) | include_self
    if reduce in ("sum", "mean"):
        total = scatter_add(where(own, x, False), dim, index, src)
        if reduce == "sum":
            return total
        count = landed + own
        return total / count if x.dtype.is_floating_point else (total // count).to(x.dtype)
    src = src[tuple(map(slice, index.shape))]
    index, order = index.sort(dim)
    operands = (where(own, x, True), index, gather(src, dim, order))
    return record(_scatter_product, operands, {"dim": operator.index(dim)})


def _extremes(dtype: dtypes.DType) -> tuple[float, float]:
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return (False, True) if dtype is dtypes.bool_ else (iinfo(dtype).min, iinfo(dtype).max)


@in_place
@method()
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`index_add`, with any reduction of `scatter_reduce`."""
    dim, index = _slabs("index_reduce", x, dim, index, wraps=False)
    if _solid(source).shape != index.shape:
        raise ShapeError(f"index_reduce: the source must be {index.shape}, not {source.shape}.")
    result = scatter_reduce(
        _solid(x), dim, index, _solid(source), reduce, include_self=include_self
    )
    return shaped(result, x.shape)


def _slabs(name: str, x: Tensor, dim: int, index: Tensor, wraps: bool) -> tuple[int, Tensor]:
    """The axis, and a vector of positions along it, checked and spread over the other axes."""
    dim, shape, count = axis(name, dim, x.shape), x.shape or (1,), index._spec.size
    if index.ndim > 1:
        raise ShapeError(f"{name}: the index must be a vector, not of shape {index.shape}.")
    index = shaped(
        checked(name, index, shape[dim], wraps), (count,) + (1,) * (len(shape) - dim - 1)
    )
    return dim, spread(index, resized(shape, dim, count))


@Composite
def _index_select(x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    dim, index = _slabs("index_select", x, dim, index, wraps=False)
    picked = Gather(dim)(_solid(x), index)
    return picked if x.ndim or index.shape != (1,) else shaped(picked, ())


@method()
def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    """A copy of `x[:, index]` for `dim` 1, where `index` is a vector."""
    return record(_index_select, (x, index), {"dim": operator.index(dim)})


@Composite
def _index_write(
    x: Tensor, index: Tensor, source: Tensor, alpha: Tensor | None, *, dim: int, adds: bool
) -> Tensor:
    name = "index_add" if adds else "index_copy"
    dim, index = _slabs(name, x, dim, index, wraps=False)
    source = _solid(_same_type(name, x, source))
    if source.shape != index.shape:
        raise ShapeError(f"{name}: the source must have shape {index.shape}, not {source.shape}.")
    source = source if alpha is None else source * cast(alpha, x.dtype)
    return shaped(scattered(dim, adds, _solid(x), index, source), x.shape)


@in_place
@method()
def index_add(x: Tensor, dim: int, index: Any, source: Any, *, alpha: Any = None) -> Tensor:
    """`x`, with out[:, index[j]] += alpha * source[:, j] for `dim` 1. Repeats add up."""
    static = {"dim": operator.index(dim), "adds": True}
    return record(_index_write, (x, index, source, alpha), static)


@in_place
@method()
def index_copy(x: Tensor, dim: int, index: Any, source: Any) -> Tensor:
    """`x`, with out[:, index[j]] = source[:, j] for `dim` 1."""
    static = {"dim": operator.index(dim), "adds": False}
    return record(_index_write, (x, index, source, None), static)


@Composite
def _index_fill(x: Tensor, index: Tensor, value: Tensor, *, dim: int) -> Tensor:
    # Through a mask, so that a position named twice counts once in the gradient of `value`.
    dim, shape = axis("index_fill", dim, x.shape), x.shape or (1,)
    marks = x.new_zeros(shape[dim], dtype=dtypes.bool_)
    _, index = _slabs("index_fill", marks, 0, index, wraps=True)
    marks = scattered(0, False, marks, index, index.new_ones(index.shape, dtype=dtypes.bool_))
    return x.masked_fill(
        shaped(marks, resized((1,) * len(shape), dim, shape[dim])[: x.ndim]), value
    )


@in_place
@method()
def index_fill(x: Tensor, dim: int, index: Any, value: Any) -> Tensor:
    """`x`, with out[:, index] = value for `dim` 1."""
    return record(_index_fill, (x, index, value), {"dim": operator.index(dim)})


@in_place
@method()
def index_put(x: Tensor, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Tensor:
    """`x`, with out[indices] = values. If it is to `accumulate`, they are added, repeats too."""
    return put(x, tuple(indices), values, accumulate)


def _masking(name: str, x: Tensor, mask: Any) -> tuple[Tensor, ...]:
    mask = as_tensor(mask, device=x.device)
    if mask.dtype is not dtypes.bool_:
        raise DTypeError(f"{name}: the mask must be bool, not {mask.dtype.name}.")
    return broadcast_tensors(x, mask)


@method()
def masked_select(x: Tensor, mask: Any) -> Tensor:
    """A vector of the elements where `mask` is true. Its size depends on data, so this flushes."""
    x, mask = _masking("masked_select", x, mask)
    return x.flatten()[mask.flatten()]


@in_place
@method()
def masked_scatter(x: Tensor, mask: Any, source: Tensor) -> Tensor:
    """`x`, with the elements of `source` in turn wherever `mask` is true."""
    x, mask = _masking("masked_scatter", x, mask)
    (places,) = mask.flatten().nonzero(as_tuple=True)
    if len(places) > source.numel():
        raise ShapeError(f"masked_scatter: {source.numel()} elements cannot fill {len(places)}.")
    return index_copy(x.flatten(), 0, places, source.flatten()[: len(places)]).view(x.shape)


@method()
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, ... occurs in a vector, or the sum of its `weights`. It flushes."""
    if x.ndim != 1 or minlength < 0 or (weights is not None and weights.shape != x.shape):
        raise ShapeError("bincount: needs a vector, a weight for each element, and minlength >= 0.")
    if x.dtype.kind is not dtypes.Kind.INTEGER:
        raise DTypeError(f"bincount: needs integers, not {x.dtype.name}.")
    size = max(x.max().item() + 1 if len(x) else 0, minlength)
    if weights is None:
        return scatter_add(zeros(size, dtype=dtypes.int64, device=x.device), 0, x, 1)
    weights = weights if weights.dtype is dtypes.float32 else weights.double()
    return scatter_add(weights.new_zeros(size), 0, x, weights)
