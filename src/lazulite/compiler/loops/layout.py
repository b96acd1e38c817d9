"""Layouts: where in its buffer each element of a tensor lies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import NamedTuple

from lazulite.core.ir.graph import Shape
from lazulite.core.ir.symbolic import hint, require


class Piece(NamedTuple):
    size: int
    stride: int  # in elements


class Layout(NamedTuple):
    """For each axis, the pieces that its index splits into, most significant first.

    Most axes are one piece, and an axis of size 1 is none. Weights packed in panels of 64 columns
    have two for the columns: which panel, and where in it. Strides may leave gaps.
    """

    axes: tuple[tuple[Piece, ...], ...]

    @property
    def span(self) -> int:
        """How many elements the buffer must hold."""
        pieces = [piece for axis in self.axes for piece in axis]
        if any(piece.size == 0 for piece in pieces):
            return 0
        return max((piece.size * piece.stride for piece in pieces), key=hint, default=1)


def row_major(shape: Shape) -> Layout:
    """NumPy's C order."""
    return in_order(shape, range(len(shape)))


def in_order(shape: Shape, dims: Sequence[int], row: int = 0, spaced: int | None = None) -> Layout:
    """A layout with the axes `dims` outermost first, and the last padded to `row` elements.

    The stride of the axis `spaced` is padded so that its elements fall into different cache sets.
    """
    axes: list[tuple[Piece, ...]] = [()] * len(shape)
    stride = 1
    for dim in reversed(dims):
        if dim == spaced and hint(stride) % 32 == 0:
            stride += 16
        if shape[dim] != 1:
            axes[dim] = (Piece(shape[dim], stride),)
        stride = padded_span(stride * shape[dim], row)
    return Layout(tuple(axes))


def padded_span(span: int, row: int) -> int:
    """The room for some innermost axes: `row` if they fill over half of it, or else their span."""
    if not hint(span) <= hint(row) < 2 * hint(span):
        return span
    require(row >= span)
    return row


def merged(pieces: Sequence[Piece]) -> tuple[Piece, ...]:
    """The same positions in the same order, with contiguous neighbours joined."""
    joined: list[Piece] = []
    for piece in pieces:
        if joined and joined[-1].stride == piece.size * piece.stride:
            joined[-1] = Piece(joined[-1].size * piece.size, piece.stride)
        elif piece.size != 1:
            joined.append(piece)
    return tuple(joined)


def checked(axes: Sequence[Sequence[Sequence[int]]], shape: Shape) -> Layout:
    """A layout from untrusted numbers. Raises if elements overlap, or if the gaps are huge."""
    layout = Layout(tuple(tuple(Piece(*map(index, piece)) for piece in axis) for axis in axes))
    sound, end = shape == tuple(math.prod(p.size for p in axis) for axis in layout.axes), 1
    for size, stride in sorted((p for axis in layout.axes for p in axis), key=lambda p: p.stride):
        sound, end = sound and size > 1 and stride >= end, size * stride
    if not sound or end > 64 * math.prod(shape):
        raise ValueError(f"a layout does not fit the shape {shape}")
    return layout
