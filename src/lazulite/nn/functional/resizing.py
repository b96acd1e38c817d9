"""Resizing. Along one axis, each method is a sparse matrix, and the gradient is its transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Gather, Reduce
from lazulite.core.record import composite, gradient_of
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.windows import Sizes, per_axis
from lazulite.ops.creation import tensor
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped, spread, widened

__all__ = ["interpolate"]

Array = np.ndarray[Any, Any]
Rows = tuple[Array, Array]  # for each output, the inputs that it reads and their weights

_NEAREST = ("nearest", "nearest-exact")
_SMOOTH = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # and their spatial axes


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial axes of (batch, channels, *sizes), to a `size` or by a `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" and
    "bicubic". `align_corners` lines up the centres of the corner pixels, not their outer edges.
    """
    name, given = "interpolate", input.shape[2:]
    if mode not in (*_NEAREST, "area", *_SMOOTH):
        raise ValueError(f"{name}: mode is one of {(*_NEAREST, 'area', *_SMOOTH)}, not {mode!r}.")
    if not given or 0 in given or len(given) != _SMOOTH.get(mode, len(given)):
        raise ShapeError(
            f"{name}: input {input.shape} is not (batch, channels) and"
            f" {_SMOOTH.get(mode, 'some')} spatial axes, as mode {mode!r} needs."
        )
    if mode not in _SMOOTH and (align_corners is not None or antialias):
        raise ValueError(f"{name}: align_corners and antialias do not apply to mode {mode!r}.")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name}: give either size or scale_factor.")
    factors: Any = None
    if scale_factor is not None:
        factors = (
            scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(given)
        )
        if len(factors) != len(given):
            raise ShapeError(f"{name}: scale_factor {factors} does not fit input {input.shape}.")
        size = [math.floor(n * factor) for n, factor in zip(given, factors, strict=True)]
    size = per_axis(name, "size", size, len(given))
    factors = None if recompute_scale_factor or mode == "area" else factors
    return resized(name, input, size, mode, factors, bool(align_corners), antialias)


def resized(
    name: str,
    x: Tensor,
    size: Shape,
    mode: str,
    factors: Sequence[float] | None = None,
    corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """`x` with its last axes of the given size. `factors` overrides the ratios of the sizes."""
    if mode not in _NEAREST:
        check_floating(name, x)
    given = x.shape[-len(size) :]
    if mode == "area" and not any(old % new for old, new in zip(given, size, strict=True)):
        return _block_means(x, size=size)
    factors = factors or [new / old for old, new in zip(given, size, strict=True)]
    axes = list(zip(given, size, factors, strict=True))
    if mode.endswith("linear") and not antialias:  # as in PyTorch, whatever the factor
        axes = [(old, new, 1 if old == new else factor) for old, new, factor in axes]
    copied = {"nearest": (1, 2), "bicubic": (1,)}.get(mode, ())  # by some of PyTorch's kernels
    if len(axes) > 1 and any(new == n * old and f != n for old, new, f in axes for n in copied):
        Difference.EXACT_RESIZING.refuse("give `size`, or recompute_scale_factor=True.")
    if all(f == 1 or (mode in _NEAREST and f == new // old) for old, new, f in axes):
        return _repeated(x, size=size)
    wide = dtypes.accumulator(x.dtype) if x.dtype.is_floating_point else dtypes.float32
    for dim, (old, new, factor) in enumerate(axes, x.ndim - len(size)):
        if factor != 1:
            matrix = _matrix(mode, old, new, factor, corners, antialias, wide, x.device)
            x = _resample(x, *matrix, dim=dim)
    return x


def _paired(x: Tensor, size: Shape, second: Sequence[int]) -> Shape:
    """The shape of `x` with each of its last axes as two: one of `size`, and one of `second`."""
    return (*x.shape[: -len(size)], *(n for pair in zip(size, second, strict=True) for n in pair))


@implements(Operator.BLOCK_MEANS)
@composite
def _block_means(x: Tensor, *, size: Shape) -> Tensor:
    lead = x.shape[: -len(size)]
    block = [old // new for old, new in zip(x.shape[len(lead) :], size, strict=True)]
    blocks = shaped(widened(x), _paired(x, size, block))
    total = Reduce("add", tuple(range(len(lead) + 1, blocks.ndim, 2)))(blocks)
    return cast(shaped(total, lead + size) / math.prod(block), x.dtype)


@composite
def _repeated(x: Tensor, *, size: Shape) -> Tensor:
    lead, given = x.shape[: -len(size)], x.shape[-len(size) :]
    times = [new // old for old, new in zip(given, size, strict=True)]
    single = shaped(x, _paired(x, given, [1] * len(size)))
    return shaped(spread(single, _paired(x, given, times)), lead + size)


def selected(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entries of `x` along `dim` at a vector of positions, which are known to be valid."""
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    return Gather(dim)(x, spread(_upright(index, x, dim), shape))


def _upright(vector: Tensor, x: Tensor, dim: int) -> Tensor:
    return shaped(vector, vector.shape + (1,) * (x.ndim - dim - 1))


@composite
def _resample(x: Tensor, index: Tensor, weight: Tensor, *transposed: Tensor, dim: int) -> Tensor:
    """out[i] = sum(weight[i] * x[index[i]]) along `dim`."""
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    if not x.dtype.is_floating_point:
        return selected(x, dim, index[:, 0])
    taps = shaped(selected(widened(x), dim, index.flatten()), before + index.shape + after)
    weight = _upright(weight, x, dim)
    terms = where(weight != 0, taps * weight, 0)  # short rows are filled with zero weights
    total = Reduce("add", (dim + 1,))(terms)
    return cast(shaped(total, (*before, index.shape[0], *after)), x.dtype)


@gradient_of(_resample)
def _by_the_transpose(grad: Tensor, out: Tensor, x: Tensor, *matrix: Tensor, dim: int) -> Tensor:
    return _resample(grad, *matrix[2:], *matrix[:2], dim=dim)


@lru_cache(256)
def _matrix(
    mode: str,
    old: int,
    new: int,
    factor: float,
    corners: bool,
    antialias: bool,
    dtype: DType,
    device: Any,
) -> tuple[Tensor, ...]:
    """The indices and weights of the rows, and then of the columns."""
    step = (old - 1) / max(new - 1, 1) * (new > 1) if corners else 1 / factor
    if mode == "area":
        rows = _areas(old, new)
    elif mode in _NEAREST:
        rows = _nearest(old, new, step, 0.5 * (mode == "nearest-exact"))
    else:
        rows = _smooth(old, new, step, mode == "bicubic", corners, antialias)
    rows = np.clip(rows[0], 0, old - 1), rows[1]
    types = (dtypes.int64, dtype) * 2
    tables = (*rows, *_transposed(*rows, old))
    return tuple(tensor(table, kind, device) for table, kind in zip(tables, types, strict=True))


def _areas(old: int, new: int) -> Rows:
    edges = np.arange(new + 1)[:, None] * old
    start, end = edges[:-1] // new, -(-edges[1:] // new)
    index = start + np.arange((end - start).max())
    return index, (index < end) / (end - start)


def _nearest(old: int, new: int, step: float, shift: float) -> Rows:
    # In float32, to fall on the same side of a boundary as PyTorch does.
    index = ((np.arange(new, dtype=np.float32) + shift) * np.float32(step)).astype(np.int64)
    return index[:, None], np.ones((new, 1))


def _smooth(old: int, new: int, step: float, cubic: bool, corners: bool, antialias: bool) -> Rows:
    shift = 0.0 if corners and not antialias else 0.5
    centre = (np.arange(new)[:, None] + shift) * step - shift
    width = max(step, 1.0) if antialias else 1.0  # shrinking widens the filter
    reach = math.ceil((2 if cubic else 1) * width)
    index = np.floor(centre).astype(np.int64) + np.arange(1 - reach, reach + 1)
    d = np.abs(index - centre) / width
    weight = np.maximum(1 - d, 0)
    if cubic:  # Keys' cubic convolution
        a = -0.5 if antialias else -0.75
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2
        weight = np.select([d < 1, d < 2], [near, far])
    if antialias:  # the filter is cut at the edges, where otherwise the edges repeat
        weight *= (index >= 0) & (index < old)
        weight /= weight.sum(1, keepdims=True)
    return index, weight


def _transposed(index: Array, weight: Array, size: int) -> Rows:
    outputs, taps = np.nonzero(weight)
    order = np.argsort(index[outputs, taps], kind="stable")
    outputs, taps = outputs[order], taps[order]
    inputs = index[outputs, taps]
    slots = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
    rows = np.zeros((size, slots.max() + 1), np.int64), np.zeros((size, slots.max() + 1))
    rows[0][inputs, slots], rows[1][inputs, slots] = outputs, weight[outputs, taps]
    return rows
