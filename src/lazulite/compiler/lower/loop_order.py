"""The order of a kernel's loops, and the layouts that follow from it.

A kernel walks memory in the order of its largest operand and stores its results in that order, so
a layout spreads from each product through all the elementwise work around it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lazulite.compiler.loops.expressions import Access
from lazulite.compiler.loops.index import Affine, Axis, Index, leaves
from lazulite.compiler.loops.layout import Layout, Piece, merged
from lazulite.core.ir.graph import Shape

CACHE_LINE = 64
_CONFLICTING = 1024  # rows a multiple of this many bytes apart compete for the same cache sets


def count(axes: Iterable[Axis]) -> int:
    return math.prod([axis.size for axis in axes])


def reach(access: Access, axes: Sequence[Axis]) -> int:
    """How many different elements an access touches as these axes advance."""
    return count(axis for axis in leaves(axes) if access.at.stride(axis))


def largest(accesses: Iterable[Access], axes: Sequence[Axis]) -> Access | None:
    """The access that moves the most bytes. Of equals, the first."""
    resolved = [access for access in accesses if access.deferred is None]
    return max(resolved, key=lambda a: (reach(a, axes), a.array.dtype.itemsize), default=None)


def ordered(axes: Sequence[Axis], guide: Access | None) -> list[Axis]:
    """The axes sorted from the longest stride in `guide` to the shortest."""
    axes = leaves(axes)
    at = Affine() if guide is None else guide.at
    order = sorted(filter(at.stride, axes), key=lambda axis: -abs(at.stride(axis)))
    innermost = order[-1] if order and order[-1] is not axes[0] else None
    for at_rank, axis in enumerate(axes):
        if not at.stride(axis):  # it follows its predecessor, unless a longer axis is innermost
            after = order.index(axes[at_rank - 1]) + 1 if at_rank else 0
            if after == len(order) and innermost is not None and innermost.size > axis.size:
                after -= order[-1] is innermost
            order.insert(after, axis)
    return order


def aligned_row(size: int, itemsize: int) -> int:
    """A row's size, padded to whole cache lines, and so that rows fall into different sets."""
    if size * itemsize <= CACHE_LINE:
        return size
    row = -(-size * itemsize // CACHE_LINE) * CACHE_LINE
    return (row + CACHE_LINE * (row % _CONFLICTING == 0)) // itemsize


def row_like(order: Sequence[Axis], guide: Access | None) -> int:
    """The padded size of the innermost axis in `guide`, or 0 if `guide` does not pad it."""
    if guide is None or len(order) < 2 or guide.at.stride(order[-1]) != 1:
        return 0
    row = guide.at.stride(order[-2])
    return row if row == aligned_row(order[-1].size, guide.array.dtype.itemsize) else 0


def packed(order: Sequence[Axis], row: int = 0) -> tuple[Affine, int]:
    """The address and span of an array with an element for each point, in this order."""
    steps, span = {}, 1
    for axis in reversed(leaves(order)):
        steps[axis] = span
        span = max(span * axis.size, row)
    return Affine(steps), span


def layout_along(order: Sequence[Axis], index: Index, shape: Shape, row: int = 0) -> Layout:
    """A layout for `shape` in which `index` walks through memory as the loops advance."""
    order = leaves(order)
    rank = {axis: at_rank for at_rank, axis in enumerate(order)}
    parts: list[tuple[float, int, int, int]] = []  # rank, dimension, significance, size
    for dim, (position, size) in enumerate(zip(index, shape, strict=True)):
        axes = sorted(position.terms, key=position.terms.__getitem__)
        steps = [count(axes[:at_rank]) for at_rank in range(len(axes) + 1)]
        if all(a in rank for a in axes) and [*map(position.stride, axes), size] == steps:
            parts += [(rank[a], dim, -position.stride(a), a.size) for a in axes]
        elif size != 1:  # only part of it is visited: keep it whole, by its finest axis
            earlier = parts[-1][0] + 0.5 if parts else -1
            at_rank = next((rank[a] for a in axes if a in rank), min(earlier, len(order) - 1.5))
            parts.append((at_rank, dim, 0, size))
    parts.sort(key=lambda part: part[0])
    if not parts or not order or parts[-1][3] != order[-1].size:
        row = 0
    pieces: list[list[tuple[int, Piece]]] = [[] for _ in shape]
    span = 1
    for _, dim, significance, size in reversed(parts):
        pieces[dim].append((significance, Piece(size, span)))
        span = max(span * size, row)
    return Layout(tuple(merged([piece for _, piece in sorted(axis)]) for axis in pieces))
