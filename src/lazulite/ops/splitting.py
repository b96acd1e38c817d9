"""Views of parts of a tensor along one dimension."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache
from operator import index
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.recording.tape import local
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axis, integers, numpy_names, resized
from lazulite.ops.moves import Region, Sliced

__all__ = ["chunk", "narrow", "select", "split", "tensor_split", "unbind"]

# So few parts are taken for the fields of one result, such as a layer's gates, and their offsets
# are compiled in. More are taken for batches, whose offsets must not each make a new program.
_FEW = 8


def _dimension(name: str, dim: int, shape: Shape) -> int:
    if not shape:
        raise ShapeError(f"{name}: a 0-d tensor has no dimension to take parts of.")
    return axis(name, dim, shape)


def along(x: Tensor, dim: int, item: Any) -> Tensor:
    """`x[:, :, item]`, with `dim` colons."""
    return x[(*(slice(None),) * dim, item)]


@method()
def select(x: Tensor, dim: int, index: int) -> Tensor:
    """The view at one position along `dim`, without that dimension."""
    return along(x, _dimension("select", dim, x.shape), index.__index__())


@method()
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """The view of `length` positions along `dim`, from `start` on."""
    dim, (start, length) = _dimension("narrow", dim, x.shape), integers((start, length))
    first = start + x.shape[dim] if start < 0 else start
    if not 0 <= first <= first + length <= x.shape[dim]:
        raise IndexError(
            f"narrow: {length} positions from {start} do not fit dimension {dim} of {x.shape}."
        )
    return along(x, dim, slice(first, first + length))


@method()
@numpy_names
def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """The view at each position along `dim`."""
    dim = _dimension("unbind", dim, x.shape)
    return tuple(along(x, dim, i) for i in range(x.shape[dim]))


@lru_cache(1024)
def _fields(shape: Shape, dim: int, *cuts: int) -> list[Sliced]:
    spans = [range(shape[dim])[a:b] for a, b in itertools.pairwise([0, *cuts, shape[dim]])]
    zeros, ones = (0,) * len(shape), (1,) * len(shape)
    parts = [(resized(zeros, dim, s.start if s else 0), resized(shape, dim, len(s))) for s in spans]
    return [Sliced(Region(starts, ones, sizes, sizes), ()) for starts, sizes in parts]


def _cut(x: Tensor, dim: int, cuts: Sequence[int]) -> tuple[Tensor, ...]:
    if len(cuts) < _FEW and not local.tape.tracing:
        return tuple([views.view(x, move) for move in _fields(x._spec.shape, dim, *cuts)])
    parts = itertools.starmap(slice, itertools.pairwise([0, *cuts, x.shape[dim]]))
    return tuple(along(x, dim, part) for part in parts)


@method("split_with_sizes")
@numpy_names
def split(
    x: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None
) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size, but for a smaller last one; or of each size in a list."""
    dim = _dimension("split", dim, x.shape)
    sizes = split_size_or_sections if split_size is None else split_size
    total = x.shape[dim]
    if not isinstance(sizes, (tuple, list)):
        if index(sizes) < min(total, 1):
            raise ShapeError(f"split: the size must be positive, not {sizes}.")
        return _cut(x, dim, range(sizes, total, sizes or 1))
    sizes = integers((sizes,))
    if sum(sizes) != total or not sizes or any(size < 0 for size in sizes):
        raise ShapeError(f"split: sizes {sizes} do not add up to dimension {dim} of {x.shape}.")
    return _cut(x, dim, list(itertools.accumulate(sizes[:-1])))


@method()
@numpy_names
def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`, of one size but for a smaller last one."""
    dim = _dimension("chunk", dim, x.shape)
    if index(chunks) < 1:
        raise ShapeError(f"chunk: needs one or more chunks, not {chunks}.")
    size = -(-x.shape[dim] // chunks)
    return _cut(x, dim, range(size, x.shape[dim], size) if size else [0] * (chunks - 1))


@method()
def tensor_split(x: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`: so many, whose sizes differ by at most one; or cut at each position."""
    dim, cuts = _dimension("tensor_split", dim, x.shape), indices_or_sections
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if isinstance(cuts, (tuple, list)):
        return _cut(x, dim, list(map(index, cuts)))
    if index(cuts) < 1:
        raise ShapeError(f"tensor_split: needs one or more sections, not {cuts}.")
    size, extra = divmod(x.shape[dim], cuts)
    return _cut(x, dim, [i * size + min(i, extra) for i in range(1, cuts)])
