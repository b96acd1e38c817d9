"""Joining several tensors into one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Slice, Write, filled
from lazulite.core.record import Composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import axis, numpy_names, resized
from lazulite.ops.movement import atleast_1d, atleast_2d, atleast_3d
from lazulite.ops.promotion import cast, shaped, strong

__all__ = ["cat", "column_stack", "concat", "concatenate", "dstack", "hstack", "stack", "vstack"]

Layout = tuple[int, list[Shape]]  # the axis to join along, and the shape that each part takes

_WIDEST, _SMALL_BYTES = 16, 64 << 10


def _cat_layout(parts: Sequence[Tensor], dim: int) -> Layout:
    # As in PyTorch, shape (0,) joins with anything, so that a loop can start from `tensor([])`.
    first = next((x.shape for x in parts if x.shape != (0,)), (0,))
    if not first:
        raise ShapeError("cat: 0-d tensors have no dimension to join along.\n  fix: use `stack`.")
    dim = axis("cat", dim, first)
    empty = resized(first, dim, 0)
    shapes = [empty if x.shape == (0,) else x.shape for x in parts]
    for shape in shapes:
        if len(shape) != len(first) or resized(shape, dim, 0) != empty:
            raise ShapeError(f"cat: shapes {first} and {shape} may differ only in dimension {dim}.")
    return dim, shapes


def _stack_layout(parts: Sequence[Tensor], dim: int) -> Layout:
    first = parts[0].shape
    for x in parts:
        if x.shape != first:
            raise ShapeError(f"stack: needs equal shapes, not {first} and {x.shape}.")
    dim = axis("stack", dim, first, extra=1)
    return dim, [(*first[:dim], 1, *first[dim:])] * len(parts)


def _corners(dim: int, shapes: list[Shape]) -> list[Shape]:
    ends = itertools.accumulate((shape[dim] for shape in shapes[:-1]), initial=0)
    return [resized((0,) * len(shapes[0]), dim, start) for start in ends]


def _joining(name: str, layout: Any) -> Composite:
    def join(*parts: Tensor, dim: int) -> Tensor:
        if not parts or any(x is None for x in parts):
            raise DTypeError(f"{name}: needs one or more tensors, and none that is None.")
        dim, shapes = layout(parts, dim)
        dtype = functools.reduce(dtypes.promote_types, (strong(x.dtype) for x in parts))
        out = filled(Spec(resized(shapes[0], dim, sum(shape[dim] for shape in shapes)), dtype), 0)
        for x, shape, corner in zip(parts, shapes, _corners(dim, shapes), strict=True):
            if x._spec.size:
                out = Write(corner, (1,) * out.ndim)(out, shaped(cast(x, dtype), shape))
        return out

    def gradient(grad: Tensor, out: Tensor, *parts: Tensor, dim: int) -> list[Tensor]:
        dim, shapes = layout(parts, dim)
        return [
            cast(shaped(Slice(corner, (1,) * grad.ndim, shape)(grad), x.shape), x.dtype)
            for x, shape, corner in zip(parts, shapes, _corners(dim, shapes), strict=True)
        ]

    op = Composite(join, name)
    op.gradient = gradient
    return op


_cat = implements(Operator.CAT)(_joining("cat", _cat_layout))
_stack = implements(Operator.STACK)(_joining("stack", _stack_layout))


def _joined(op: Composite, parts: tuple[Any, ...], static: dict[str, int]) -> Tensor:
    """Many small parts are joined in groups, so that a new number of them needs no new call."""
    if len(parts) > _WIDEST and getattr(parts[0], "nbytes", 0) <= _SMALL_BYTES:
        specs: set[Any] = {x._spec if isinstance(x, Tensor) else None for x in parts}
        if None not in specs and len({spec.signature for spec in specs}) == 1:
            # Sizes of 0 and 1 are never symbolic, so each arrangement of them in a group needs its
            # own plan. A pair has few arrangements.
            kinds = {tuple(min(size, 2) for size in spec.shape) for spec in specs}
            width = _WIDEST if len(kinds) == 1 else 2
            starts = range(0, len(parts), width)
            groups = tuple(op(*parts[start : start + width], **static) for start in starts)
            return _joined(_cat, groups, static)
    result: Tensor = op(*parts, **static)
    return result


@numpy_names
def cat(tensors: Iterable[Tensor], dim: int = 0) -> Tensor:
    """The tensors end to end along `dim`: (2, 3) and (4, 3) give (6, 3)."""
    return _joined(_cat, tuple(tensors), {"dim": index(dim)})


@numpy_names
def stack(tensors: Iterable[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape along a new dimension: two of (4, 3) give (2, 4, 3)."""
    return _joined(_stack, tuple(tensors), {"dim": index(dim)})


concat = concatenate = cat


def hstack(tensors: Iterable[Tensor]) -> Tensor:
    """`cat` along the second dimension, or for vectors, along their only one."""
    parts = list(map(atleast_1d, tensors))
    return cat(parts, 1 if parts and parts[0].ndim > 1 else 0)


def vstack(tensors: Iterable[Tensor]) -> Tensor:
    """`cat` along the first dimension, with each vector as a row."""
    return cat(map(atleast_2d, tensors))


def dstack(tensors: Iterable[Tensor]) -> Tensor:
    """`cat` along the third dimension, which is added where it is missing."""
    return cat(map(atleast_3d, tensors), 2)


def column_stack(tensors: Iterable[Tensor]) -> Tensor:
    """`cat` along the second dimension, with each vector as a column."""
    return cat((x if x.ndim > 1 else x.view(x.numel(), 1) for x in tensors), 1)
