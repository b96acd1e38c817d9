"""The index maps that views are made of, and the strides that PyTorch would give each view.

No tensor here has strides. They only decide when `reshape` and `contiguous` make a copy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Permute, Slice, Write
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.views import mirror_of, moves_of
from lazulite.ops.promotion import fitted, shaped, spread

Strides = tuple[int, ...]


def dense_strides(shape: Shape) -> Strides:
    return tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))


def restrided(shape: Shape, strides: Strides, new: Shape) -> Strides | None:
    """Strides that read the same elements in a new shape, if there are any."""
    if 0 in shape:
        return dense_strides(new)
    runs: list[list[int]] = []  # [size, stride] of each evenly spaced run of axes
    for size, stride in zip(shape, strides, strict=True):
        if size != 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    result = []
    left, stride = 1, 1
    for size in reversed(new):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        left, stride = left // size, stride * size
    return tuple(result[::-1])


@Composite
def _reshape(x: Tensor, *, shape: Shape) -> Tensor:
    return shaped(x, shape)


class Reshaped:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.static = {"shape": shape}

    def read(self, base: Tensor) -> Tensor:
        return record(_reshape, (base,), self.static)

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        return record(_reshape, (part,), {"shape": base.shape})

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return restrided(shape, strides, self.shape) or dense_strides(self.shape)


@Composite
def _permute(x: Tensor, *, dims: tuple[int, ...]) -> Tensor:
    return x if dims == tuple(range(x.ndim)) else Permute(dims)(x)


class Permuted:
    def __init__(self, shape: Shape, dims: Sequence[int]) -> None:
        self.shape = tuple(shape[d] for d in dims)
        self.dims = tuple(dims)
        self.static = {"dims": self.dims}

    def read(self, base: Tensor) -> Tensor:
        return record(_permute, (base,), self.static)

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        return record(_permute, (part,), {"dims": tuple(map(self.dims.index, range(base.ndim)))})

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return tuple(strides[d] for d in self.dims)


@Composite
def _expand(x: Tensor, *, shape: Shape) -> Tensor:
    return spread(x, shape)


class Expanded(Reshaped):
    def read(self, base: Tensor) -> Tensor:
        return record(_expand, (base,), self.static)

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        if not part._spec.size:
            return base
        if part._spec.size != base._spec.size:
            raise RuntimeError(
                f"cannot write through a view expanded from {base.shape} to {self.shape}: "
                "its elements share places.\n  fix: `clone()` it first."
            )
        return super().write(base, part)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        own = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
        return (0,) * (len(self.shape) - len(shape)) + tuple(own)


class Region(NamedTuple):
    """What basic indexing selects. Each start that is None is an operand, given at run time."""

    starts: tuple[int | None, ...]
    steps: tuple[int, ...]
    sizes: Shape
    shape: Shape  # the sizes, less the axes that integers removed, plus those that None added

    def covers(self, x: Tensor) -> bool:
        return self.sizes == x.shape and set(self.steps) <= {1}

    def of(self, x: Tensor, offsets: Sequence[Tensor]) -> Tensor:
        if not self.covers(x):
            x = Slice(self.starts, self.steps, self.sizes)(x, *offsets)
        return shaped(x, self.shape)

    def replaced(self, x: Tensor, part: Tensor, offsets: Sequence[Tensor]) -> Tensor:
        part = shaped(fitted("setitem", part, self.shape, x.dtype), self.sizes)
        return part if self.covers(x) else Write(self.starts, self.steps)(x, part, *offsets)


@Composite
def _slice(x: Tensor, *offsets: Tensor, region: Region) -> Tensor:
    return region.of(x, offsets)


@Composite
def _write(x: Tensor, part: Tensor, *offsets: Tensor, region: Region) -> Tensor:
    return region.replaced(x, part, offsets)


class Sliced:
    """A region at given offsets. Two are equal if they differ only in those, as strides do."""

    __slots__ = ("offsets", "region", "static")

    def __init__(self, region: Region, offsets: Sequence[int]) -> None:
        self.region = region
        self.offsets = offsets
        self.static = {"region": region}

    def __hash__(self) -> int:
        return hash(self.region)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sliced) and self.region == other.region

    @property
    def shape(self) -> Shape:
        return self.region.shape

    def read(self, base: Tensor) -> Tensor:
        return record(_slice, (base, *self.offsets), self.static)

    def select(self, array: Any) -> Any:
        if len(self.offsets) == array.ndim and not self.region.shape:
            return array[(*self.offsets, ...)]
        (starts, steps, sizes, shape), offsets = self.region, iter(self.offsets)
        index = []
        for start, step, size in zip(starts, steps, sizes):  # noqa: B905 (a slow keyword)
            start = next(offsets) if start is None else start
            stop = start + size * step
            index.append(slice(start, stop if stop >= 0 else None, step))
        return array[(*index, ...)].reshape(shape)

    def write(self, base: Tensor, part: Any) -> Tensor:
        return record(_write, (base, part, *self.offsets), self.static)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        stepped = tuple(a * b for a, b in zip(strides, self.region.steps, strict=True))
        return Reshaped(self.shape).strides(self.region.sizes, stepped)


@lru_cache(4096)
def _strides_in(new: Shape, shape: Shape, moves: tuple[Any, ...], strides: Any) -> Strides | None:
    strides = strides or dense_strides(shape)
    for move in moves:
        shape, strides = move.shape, move.strides(shape, strides)
    return restrided(shape, strides, new)


def base_strides(x: Tensor) -> Strides | None:
    """The strides of a tensor's base, if that is in the memory of an array that is not dense."""
    mirror = mirror_of(x)
    if mirror is None or mirror.array.flags.c_contiguous:
        return None
    return tuple(step // mirror.array.itemsize for step in mirror.array.strides)


def _strides_of(x: Tensor, new: Shape) -> Strides | None:
    path: Any = moves_of(x)
    return _strides_in(new, *path, base_strides(x))


def can_view(x: Tensor, shape: Shape) -> bool:
    """Whether PyTorch could give `x` this shape without a copy."""
    return x._value is not None or _strides_of(x, shape) is not None


def is_dense(x: Tensor) -> bool:
    """Whether PyTorch would call `x` contiguous."""
    return x._value is not None or _strides_of(x, (x._spec.size,)) == (1,)
