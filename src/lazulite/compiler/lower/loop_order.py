"""The order of a kernel's loops, and the layouts that follow from it.

A kernel walks memory in the order of its largest operand and stores its results in that order, so
a layout spreads from each contraction through all the elementwise work around it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lazulite.compiler.loops.expressions import Access
from lazulite.compiler.loops.index import Affine, Axis, Index, leaves
from lazulite.compiler.loops.layout import Layout, Piece, merged, padded_span
from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.loop_order import choose_order, choose_padding
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.symbolic import hint, is_symbolic


def count(axes: Iterable[Axis]) -> int:
    return math.prod([axis.size for axis in axes])


def hinted_sizes(axes: Iterable[Axis]) -> tuple[int, ...]:
    return tuple([hint(axis.size) for axis in axes])


def hinted_strides(at: Affine, axes: Iterable[Axis]) -> tuple[int, ...]:
    terms = at.terms
    return tuple([hint(terms.get(axis, 0)) for axis in axes])


def covers(access: Access, axes: Sequence[Axis]) -> bool:
    """Whether an access moves along every one of these axes."""
    return all(axis in access.at.terms for axis in leaves(axes))


def largest(accesses: Iterable[Access], axes: Sequence[Axis]) -> Access | None:
    """The access that touches the most elements; of equals, the widest, and then the first."""
    axes = leaves(axes)

    def size(access: Access) -> tuple[int, int]:
        moved = hinted_sizes(filter(access.at.terms.__contains__, axes))
        return math.prod(moved), access.array.dtype.itemsize

    return max((access for access in accesses if access.deferred is None), key=size, default=None)


def ordered(axes: Sequence[Axis], guide: Access | None) -> list[Axis]:
    """The axes in the order in which they lie in memory, in the array that `guide` accesses."""
    axes = leaves(axes)
    strides = hinted_strides(Affine() if guide is None else guide.at, axes)
    return [axes[i] for i in choose_order(range(len(axes)), hinted_sizes(axes), strides)]


def aligned_row(size: int, itemsize: int, machine: Machine) -> int:
    """A row's size, padded so that a contraction loads it well."""
    multiple, extra = choose_padding(hint(size), itemsize, machine)
    if is_symbolic(size) and hint(size) >= 8 * multiple > 8:  # an odd count of lines, at any size
        return (size + multiple - 1) // (2 * multiple) * 2 * multiple + multiple
    return -(-size // multiple) * multiple + extra


def row_like(order: Sequence[Axis], guide: Access | None, machine: Machine) -> int:
    """The padded size of the innermost axis if `guide` pads it, or else 0."""
    if guide is None or len(order) < 2:
        return 0
    row = aligned_row(order[-1].size, guide.array.dtype.itemsize, machine)
    return row if hinted_strides(guide.at, order[-2:]) == (hint(row), 1) else 0


def packed(order: Sequence[Axis], row: int = 0) -> tuple[Affine, int]:
    """The address and span of an array with an element for each point, in this order."""
    steps, span = {}, 1
    for axis in reversed(leaves(order)):
        steps[axis] = span
        span = padded_span(span * axis.size, row)
    return Affine(steps), span


def layout_along(order: Sequence[Axis], index: Index, shape: Shape, row: int = 0) -> Layout:
    """A layout for `shape` in which `index` walks through memory as the loops advance."""
    order = leaves(order)
    rank = {axis: number for number, axis in enumerate(order)}
    parts: list[tuple[float, int, int, int]] = []  # rank, dimension, significance, size
    for dim, (position, size) in enumerate(zip(index, shape, strict=True)):
        axes = sorted(position.terms, key=lambda axis: hint(position.terms[axis]))
        steps = [count(axes[:n]) for n in range(len(axes) + 1)]
        if all(a in rank for a in axes) and [*map(position.stride, axes), size] == steps:
            parts += [(rank[a], dim, -hint(position.stride(a)), a.size) for a in axes]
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
        span = padded_span(span * size, row)
    return Layout(
        tuple(merged([piece for _, piece in sorted(axis, key=lambda x: x[0])]) for axis in pieces)
    )
