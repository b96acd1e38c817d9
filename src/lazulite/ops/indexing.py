"""Reading and writing by index: `x[...]`.

Integers, slices, None and `...` select a view. Tensors, arrays and lists then pick from that view.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, Literal, overload

import numpy as np

from lazulite.core.cache import missing
from lazulite.core.devices import CPU, Device
from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Check, Gather, Permute, Scatter
from lazulite.core.ir.symbolic import range_length, slice_indices
from lazulite.core.record import Composite, record
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors import views
from lazulite.core.tensors.history import Leaf
from lazulite.core.tensors.placement import moved
from lazulite.core.tensors.tensor import Tensor, contents, from_array, method
from lazulite.core.tensors.writes import assign, base_value
from lazulite.ops.creation import arange, as_tensor, tensor
from lazulite.ops.elementwise import where
from lazulite.ops.joining import stack
from lazulite.ops.moves import Region, Sliced
from lazulite.ops.promotion import cast, common_shape, fitted, shaped, spread
from lazulite.ops.sharing import large_array, shared
from lazulite.ops.sorting import searchsorted

__all__ = ["argwhere", "nonzero"]

_BASIC = frozenset({int, slice, type(None), type(...)})
_INTEGER, _ENDS = frozenset({int}), frozenset({int, type(None)})
_PICKS = frozenset({dtypes.int64, dtypes.bool_})
_WHOLE = slice(None)
_REMEMBERED_POSITIONS = 1 << 16
_last_mask: tuple[Callable[[], object], Any] = missing, None


def checked(name: str, index: Tensor, size: int, wraps: bool = False) -> Tensor:
    """`index` as int64, checked against a dimension's size. If it `wraps`, -1 is the last."""
    if index.dtype.kind is not Kind.INTEGER:
        raise DTypeError(
            f"{name}: indices must be integers, not {index.dtype.name}.\n"
            "  fix: convert them with `.long()`."
        )
    index = cast(index, dtypes.int64)
    low = -size if wraps else 0
    message = f"{name}: index {{}} is out of range for size {size}: expected {low} to {size - 1}."
    Check(IndexError, message)((index >= low) & (index < size), index)
    return where(index < 0, index + size, index) if wraps else index


def scattered(dim: int, adds: bool, x: Tensor, index: Tensor, source: Tensor) -> Tensor:
    """`Scatter`, with its sums kept in a type that is wide enough for them."""
    if not adds:
        return Scatter(dim, "set")(x, index, source)
    wide = dtypes.int64 if x.dtype is dtypes.bool_ else dtypes.accumulator(x.dtype)
    return cast(Scatter(dim, "add")(cast(x, wide), index, cast(source, wide)), x.dtype)


@lru_cache(1024)
def _element(shape: Shape, count: int) -> Region | None:
    """What so many integers select, with 0 as an offset like any other."""
    if not 0 < count <= len(shape) or min(shape[:count]) < 2:
        return None
    rest = shape[count:]
    return Region((None,) * count + (0,) * len(rest), (1,) * len(shape), (1,) * count + rest, rest)


def _at(shape: Shape, positions: Sequence[int]) -> Sliced:
    """`_select`, for integers alone."""
    if local.tape.tracing:
        return _selection(shape, positions)
    if (region := _element(shape, len(positions))) is None:
        return _remembered(shape, *positions)
    dim = 0
    for position in positions:
        if not 0 <= position < shape[dim]:
            return _remembered(shape, *positions)
        dim += 1  # noqa: SIM113 (`enumerate` is slower)
    return Sliced(region, positions)


def _select(shape: Shape, items: Sequence[Any]) -> Sliced:
    """The map for basic items. Offsets are operands, so that `x[t]` in a loop is one program."""
    if local.tape.tracing:
        return _selection(shape, items)
    if _INTEGER.issuperset(map(type, items)):
        return _at(shape, items)
    key = []
    for item in items:
        if item.__class__ is slice:
            if item.step is not None or not _ENDS.issuperset((type(item.start), type(item.stop))):
                return _selection(shape, items)
            item = item.start, item.stop
        key.append(item)
    return _remembered(shape, *key)


@lru_cache(4096)
def _remembered(shape: Shape, *key: Any) -> Sliced:
    return _selection(shape, [slice(*item) if type(item) is tuple else item for item in key])


def _selection(shape: Shape, items: Sequence[Any]) -> Sliced:
    spare = len(shape) - len(items) + items.count(None)
    dots = items.count(...)
    if dots > 1 or spare + dots < 0:
        problem = "more than one `...`" if dots > 1 else "too many indices"
        raise IndexError(f"index: {problem} for a tensor of shape {shape}.")
    if dots:
        at = items.index(...)
        items = (*items[:at], *(_WHOLE,) * (spare + 1), *items[at + 1 :])

    starts: list[int | None] = []
    sizes: list[int] = []
    steps, kept, offsets = [], [], []
    for item in items:
        if item is None:
            kept.append(1)
            continue
        limit = shape[len(sizes)]
        if item.__class__ is slice:
            start, stop, step = slice_indices(item, limit)
            if step < 0 and not local.tape.tracing:
                Difference.REVERSED_SLICE.refuse("use `flip`.")
            size = range_length(start, stop, step)
            kept.append(size)
            if size < 2:
                start, step = start * size, 1
        elif -limit <= item < limit:
            start, step, size = item + limit * (item < 0), 1, 1
        else:
            raise IndexError(
                f"index: {item} is out of range for dimension {len(sizes)} of shape {shape}."
            )
        if start and size != limit and not local.tape.tracing:
            starts.append(None)
            offsets.append(start)
        else:
            starts.append(start)
        steps.append(step)
        sizes.append(size)
    rest = shape[len(sizes) :]
    starts += (0,) * len(rest)
    steps += (1,) * len(rest)
    return Sliced(Region(tuple(starts), tuple(steps), (*sizes, *rest), (*kept, *rest)), offsets)


def _is_traced(x: Tensor) -> bool:
    return local.tape.tracing or base_value(x).tape.diverts


def _item(item: Any, device: Device) -> Any:
    """One part of an index, as a basic item or a tensor on the device."""
    if item.__class__ in _BASIC:
        return item
    if type(item) is Tensor and item._spec.dtype in _PICKS:
        if item._spec.shape:
            return moved(item, device)
        if item._spec.dtype is dtypes.int64 and not _is_traced(item):
            return item.item()
    if isinstance(item, (list, tuple, range)) and not len(item):
        return tensor([], dtypes.int64, device)
    if isinstance(item, np.integer):
        return int(item)
    if not isinstance(item, (Tensor, list, tuple, range, bool)) and not hasattr(item, "__array__"):
        raise IndexError(f"index: cannot index with {type(item).__name__}.")
    item = as_tensor(item, device=device)
    if item.dtype.is_floating_point:
        raise IndexError(
            f"index: needs integers or bools, not {item.dtype.name}.\n  fix: use `.long()`."
        )
    if item.dtype is dtypes.uint8:
        if not Difference.AMBIGUOUS_BYTES.holds():
            return item.bool()
        raise IndexError(
            "index: a uint8 tensor may be a mask, as in PyTorch, or hold positions.\n"
            "  fix: say which, with `.bool()` or `.long()`."
        )
    if item.ndim == 0 and item.dtype.kind is Kind.INTEGER and not _is_traced(item):
        return item.item()  # it selects a view, as a Python integer does
    return item


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item._spec.dtype.kind is Kind.BOOL


def _span(item: Any) -> int:
    """How many of a tensor's axes an item other than `...` indexes."""
    return item.ndim if _is_mask(item) else int(item is not None and item is not ...)


def _check_mask(mask: Tensor, shape: Shape, dim: int) -> None:
    if mask.shape != shape[dim : dim + mask.ndim]:
        raise IndexError(
            f"index: a mask of shape {mask.shape} does not fit shape {shape} at dimension {dim}."
        )


def _stands_for_tuple(items: list[Any]) -> bool:
    """PyTorch reads a short list as one index for each dimension, unless it holds only numbers."""
    return len(items) < 32 and not all(isinstance(item, int | np.generic) for item in items)


def _parse(x: Tensor, index: Any) -> tuple[Sliced, dict[int, Tensor]]:
    """The view that an index selects, and the index tensor for each axis of it that has one."""
    if type(index) is list and not Difference.NESTED_INDEX.holds() and _stands_for_tuple(index):
        index = tuple(index)
    shape, items = x._spec.shape, index if isinstance(index, tuple) else (index,)
    if _BASIC.issuperset(map(type, items)):
        return _select(shape, items), {}
    items = tuple(map(_item, items, repeat(x.device)))
    if _BASIC.issuperset(map(type, items)):
        return _select(shape, items), {}
    basic: list[Any] = []
    picks: dict[int, Tensor] = {}
    dim = position = 0  # the next axis of the tensor, and of the view
    for item in items:
        if item is ...:
            span = len(shape) - sum(map(_span, items))
            dim, position = dim + span, position + span
        elif not isinstance(item, Tensor):
            dim, position = dim + (item is not None), position + (item.__class__ is not int)
        elif item._spec.dtype is not dtypes.bool_:
            picks[position], item = item, _WHOLE
            dim, position = dim + 1, position + 1
        else:
            _check_mask(item, shape, dim)
            found = (_positions(item),) if item.ndim == 1 else nonzero(item, as_tuple=True)
            picks.update(enumerate(found, position))
            dim, position = dim + item.ndim, position + len(found)
            basic += [_WHOLE] * item.ndim or [None]
            continue
        basic.append(item)
    return _select(shape, basic), picks


class _Picking:
    """Index tensors for several axes, as one index along one axis that merges those."""

    def __init__(self, shape: Shape, dims: tuple[int, ...], indices: Sequence[Tensor]) -> None:
        try:
            picked = common_shape("index", (index.shape for index in indices))
        except ShapeError as error:
            raise IndexError(str(error)) from None
        # The picked dimensions stay in place if their axes are neighbours, and else come first.
        self.dim = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        others = [d for d in range(len(shape)) if d not in dims]
        self.order = (*others[: self.dim], *dims, *others[self.dim :])
        self.permuted = tuple(shape[d] for d in self.order)
        before, after = self.permuted[: self.dim], self.permuted[self.dim + len(dims) :]
        self.merged = (*before, math.prod(shape[d] for d in dims), *after)
        self.shape = (*before, *picked, *after)

        flat, *rest = (
            checked("index", index, shape[d], wraps=True)
            for d, index in zip(dims, indices, strict=True)
        )
        for d, index in zip(dims[1:], rest, strict=True):
            flat = flat * shape[d] + index
        count = math.prod(picked)
        self.index = spread(shaped(flat, (count,) + (1,) * len(after)), (*before, count, *after))

    def merge(self, x: Tensor) -> Tensor:
        return shaped(_permuted(x, self.order), self.merged)

    def split(self, x: Tensor) -> Tensor:
        undo = tuple(map(self.order.index, range(len(self.order))))
        return _permuted(shaped(x, self.permuted), undo)


def _permuted(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return x if order == tuple(range(x.ndim)) else Permute(order)(x)


@Composite
def _index(x: Tensor, *operands: Tensor, region: Region, dims: tuple[int, ...]) -> Tensor:
    picking = _Picking(region.shape, dims, operands[: len(dims)])
    source = picking.merge(region.of(x, operands[len(dims) :]))
    return shaped(Gather(picking.dim)(source, picking.index), picking.shape)


@Composite
def _rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, whose call holds no region and so is quicker to find."""
    index = checked("index", index, x.shape[0], wraps=True)
    return shaped(Gather(0)(x, _across(x, index)), index.shape + x.shape[1:])


@Composite
def _masked(x: Tensor, positions: Tensor, *, axes: int) -> Tensor:
    """`x[mask]`, from the positions in the flattened mask, which need no check."""
    rows = _merged(x, axes)
    return Gather(0)(rows, _across(rows, positions))


@Composite
def _masked_put(x: Tensor, value: Tensor, positions: Tensor, *, axes: int, adds: bool) -> Tensor:
    rows = _merged(x, axes)
    index = _across(rows, positions)
    value = fitted("setitem", value, index.shape, x.dtype)
    return shaped(scattered(0, adds, rows, index, value), x.shape)


def _merged(x: Tensor, axes: int) -> Tensor:
    return shaped(x, (math.prod(x.shape[:axes]), *x.shape[axes:]))


def _across(x: Tensor, index: Tensor) -> Tensor:
    """An index of the rows of `x`, flattened and repeated for each element of a row."""
    count, rest = math.prod(index.shape), x.shape[1:]
    return spread(shaped(index, (count,) + (1,) * len(rest)), (count, *rest))


def _where_true(x: Tensor, mask: Tensor) -> Tensor:
    """`x[mask]`. The mask has to be read, and NumPy can then select from a small `x` as well."""
    chosen = mask._current()
    if chosen.device is CPU:
        buffer = chosen.stored()
        if (array := views.few_at_hand(x)) is not None:
            return from_array(array[buffer.read()], x.dtype, CPU)
    return record(_masked, (x, _positions(mask)), {"axes": mask.ndim})


def _positions(mask: Tensor) -> Tensor:
    """Where a flattened mask is true. A mask often selects from several tensors in a row."""
    global _last_mask
    value, (known, positions) = mask._current(), _last_mask
    if known() is not value or hasattr(value, "undone"):  # a failed step changes its contents
        if mask._spec.size > getattr(value.device.backend, "host_bytes", math.inf):
            return _nonzero_on_device(mask.flatten(), True)[0]
        places = value.stored().read().ravel().nonzero()[0]
        positions = from_array(places, dtypes.int64, value.device)
        if len(places) <= _REMEMBERED_POSITIONS:
            _last_mask = weakref.ref(value), positions
    return positions


@Composite
def _index_put(
    x: Tensor, value: Tensor, *operands: Tensor, region: Region, dims: Shape, adds: bool
) -> Tensor:
    picking, offsets = _Picking(region.shape, dims, operands[: len(dims)]), operands[len(dims) :]
    value = shaped(fitted("setitem", value, picking.shape, x.dtype), picking.index.shape)
    part = scattered(picking.dim, adds, picking.merge(region.of(x, offsets)), picking.index, value)
    return region.replaced(x, picking.split(part), offsets)


@Composite
def _mask_put(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    _check_mask(mask, x.shape, 0)
    return where(shaped(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), cast(value, x.dtype), x)


def _in_numpy(x: Tensor, index: Any) -> tuple[Any, Any] | None:
    """The array that holds a large shared tensor, and the index for it, if NumPy reads it alike."""
    array = None if x._value is not None else large_array(x)
    if array is None:
        return None
    first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
    if not _BASIC.issuperset(map(type, rest)) or (type(first) is list and _stands_for_tuple(first)):
        return None
    first = _item(first, x.device)
    if isinstance(first, Tensor):
        return None if int in map(type, rest) else (array, (np.array(first), *rest))
    return array, (first, *rest) if ... in (first, *rest) else (first, *rest, ...)


@method()
def __getitem__(x: Tensor, index: Any) -> Tensor:
    if x._value is None and (found := _in_numpy(x, index)):
        array, index = found
        return (
            tensor(array[index], device=x.device)
            if type(index[0]) is np.ndarray
            else shared(array[index], True)
        )
    shape, kind = x._spec.shape, index.__class__
    if kind is int:
        return views.unrecorded(x, _at(shape, (index,)))
    if kind is tuple and _INTEGER.issuperset(map(type, index)):
        return views.unrecorded(x, _at(shape, index))
    if kind in _BASIC:
        return views.view(x, _select(shape, (index,)))
    if kind is Tensor and index._spec.shape and index._spec.dtype in _PICKS and shape:
        if index._spec.dtype is dtypes.int64:
            return record(_rows, (x, moved(index, x.device)))
        _check_mask(index, shape, 0)
        return _where_true(x, moved(index, x.device))
    if kind is tuple and _BASIC.issuperset(map(type, index)):
        return views.view(x, _select(shape, index))
    move, picks = _parse(x, index)
    if not picks:
        return (views.view if move.shape else views.unrecorded)(x, move)
    static = {"region": move.region, "dims": tuple(picks)}
    return record(_index, (x, *picks.values(), *move.offsets), static)


def put(x: Tensor, index: Any, value: Any, adds: bool = False) -> Tensor:
    """A copy of `x`, with `value` written or added at `index`."""
    if isinstance(value, Tensor):
        value = moved(value, x.device)
    elif not isinstance(value, (int, float)):
        value = tensor(value, x.dtype, x.device)
    if _is_mask(index) and not getattr(value, "ndim", 0) and not adds:
        return record(_mask_put, (x, moved(index, x.device), value))  # with no need to read it
    if _is_mask(index) and index.ndim:
        _check_mask(index, x.shape, 0)
        positions = _positions(moved(index, x.device))
        return record(_masked_put, (x, value, positions), {"axes": index.ndim, "adds": adds})
    move, picks = _parse(x, index)
    if not picks:
        return move.write(x, move.read(x) + value if adds else value)
    static = {"region": move.region, "dims": tuple(picks), "adds": adds}
    return record(_index_put, (x, value, *picks.values(), *move.offsets), static)


@method()
def __setitem__(x: Tensor, index: Any, value: Any) -> None:
    found = x._value is None and _in_numpy(x, index)
    if found and not getattr(value, "requires_grad", False):
        found[0][found[1]] = np.array(value)
        return
    if type(index) is tuple and Tensor in map(type, index):
        index = tuple(map(_item, index, repeat(x.device)))
    if not _is_view_at(value, x, index):
        assign(x, put(x, index, value))


def _is_view_at(value: Any, x: Tensor, index: Any) -> bool:
    """Whether a value is `x[index]` itself, which `x[index] += 1` writes back."""
    view = value._alias if isinstance(value, Tensor) else None
    if not isinstance(view, views.View) or view.owner() is not x or isinstance(x._origin, Leaf):
        return False
    items, moves = index if isinstance(index, tuple) else (index,), view.moves[view.skip :]
    if len(moves) != 1 or not _BASIC.issuperset(map(type, items)):
        return False
    if items and items == getattr(moves[0], "offsets", None):  # only `_at` gives such a tuple
        return True
    move = _select(x._spec.shape, items)
    return move == moves[0] and [*move.offsets] == [*moves[0].offsets]  # type: ignore[attr-defined]


@overload
def nonzero(x: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(x: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@overload
def nonzero(x: Tensor, *, as_tuple: bool) -> Any: ...
@method()
def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the elements that are not zero: a row for each, or a tensor for each axis.

    The result's shape depends on the data, so this runs the pending work.
    """
    shape = x.shape or (1,) * as_tuple
    mask = x if x.dtype is dtypes.bool_ else x != 0
    if x.numel() > getattr(x.device.backend, "host_bytes", math.inf):
        return _nonzero_on_device(mask, as_tuple)
    places = np.flatnonzero(contents(mask))
    if as_tuple and len(shape) == 1:
        return (from_array(places, dtypes.int64, x.device),)
    found = np.empty((len(places), len(shape)), np.int64, "F" if as_tuple else "C")
    for dim in reversed(range(1, len(shape))):
        before = places // max(shape[dim], 1)  # several times faster than `divmod` or `argwhere`
        places -= before * shape[dim]
        found[:, dim], places = places, before
    found[:, :1] = places[:, None]
    if as_tuple:
        return tuple(from_array(column, dtypes.int64, x.device) for column in found.T)
    return from_array(found, dtypes.int64, x.device)


def _nonzero_on_device(mask: Tensor, as_tuple: bool) -> Any:
    """Only the count goes to the host. The kth position is where the running count passes k."""
    counts = mask.flatten().cumsum(0)
    places = searchsorted(counts, arange(int(counts[-1]), device=mask.device), right=True)
    columns = [places // math.prod(mask.shape[d + 1 :]) % n for d, n in enumerate(mask.shape)]
    return tuple(columns) if as_tuple else stack(columns, 1)


@method()
def argwhere(x: Tensor) -> Tensor:
    """`nonzero`: a row for each position."""
    return nonzero(x)
