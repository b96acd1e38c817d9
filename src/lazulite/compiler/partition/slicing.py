"""Parts: nests, cut into slices that threads can take and that fit in a core's cache."""

from __future__ import annotations

import math

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Address, Nest

CACHED_BYTES = 512 << 10  # that a slice can touch and expect to find again in the second cache
_LAST_CACHE = 8 << 20  # bytes of it that a core can count on
_STREAMING = 1 / 32  # cycles a byte, to read again for each slice what all slices share
_SPILLING = 1 / 20  # cycles a byte, for a slice's own data to go to the third cache and back
_LAUNCHING = 100  # cycles
_SHORT = 1024
_FULL_TILE = 8  # rows


class SlicedNest:
    """A nest, and the one or two axes along which it is cut.

    Two axes count as one, in row-major order. A slice then either lies within one turn of the
    first, as some rows of an image do, or takes whole turns of it.
    """

    def __init__(self, nest: Nest, threads: int, vector_bytes: int) -> None:
        self.nest = nest
        self.accesses = nest.loads + nest.stores
        wide = (
            nest.is_contraction
            and nest.reduction is not None
            and nest.reduction.dtype.endswith("64")
        )
        self.lanes = vector_bytes // (8 if wide else 4)
        self.axes = _cut(nest, threads, self.lanes)
        self.extent = math.prod(nest.sizes[axis] for axis in self.axes)
        # Slices are multiples of this. A short vector goes with any rows that it belongs to.
        short = len(nest.sizes) == 1 and self.extent <= _SHORT
        self.unit = self.lanes if self.axes == (nest.vector_axis,) and not short else 1
        self.grains = -(-self.extent // self.unit)
        self.slice_size = self.extent  # of a slice
        self.slices_in_a_task = 1
        self.after: dict[SlicedNest, int] = {}  # what it waits for, with the `local` of what passes

        # For each array, the most equal slices that each touch just the same share of it.
        self.local: dict[MemRef, int] = {}
        for access in self.accesses:
            array, most = access.array.storage, self._most_local(access)
            self.local[array] = min(most, self.local.get(array, most))
        sliced = [a for a in self.accesses if any(a.strides[axis] for axis in self.axes)]
        self.sliced_bytes = nest.bytes_of(sliced)
        self.shared_bytes = nest.bytes_of(self.accesses) - self.sliced_bytes

        iterations = math.prod(nest.sizes)
        if nest.vector_axis is not None:
            iterations = (
                iterations
                // nest.sizes[nest.vector_axis]
                * -(-nest.sizes[nest.vector_axis] // self.lanes)
            )
        self.cycles = iterations * (
            0.5 if nest.is_contraction else (len(nest.code) + 3 * len(sliced)) / 2
        )
        self.rows = math.inf  # of a product: how often it uses each element that slices share
        if self.axes and nest.transposed_loads()[0] == self.axes[-1]:
            self.rows = self.extent * _FULL_TILE / self.lanes
        for factor, other in (nest.factors, nest.factors[::-1]) if nest.is_contraction else ():
            if self.axes and not factor.strides[self.axes[0]]:
                steps = zip(nest.sizes, other.strides, factor.strides, strict=True)
                self.rows = math.prod(size for size, a, b in steps if a and not b)

    def _most_local(self, access: Address) -> int:
        sizes = self.nest.sizes
        reaches = [(size - 1) * step for size, step in zip(sizes, access.strides, strict=True)]
        reaches += [(size - 1) * step for _, step, size in access.lookups]
        most, span = 0, access.array.span
        for axis in self.axes if self.extent % self.unit == 0 else ():
            row, reaches[axis] = access.strides[axis], 0
            lowest = access.offset + sum(reach for reach in reaches if reach < 0)
            highest = access.offset + sum(reach for reach in reaches if reach > 0)
            if row * sizes[axis] != span or lowest < 0 or highest >= row:
                break
            most, span = max(most, 1) * sizes[axis] // self.unit, row
        return most

    def allows(self, slice_size: int) -> bool:
        inner = self.nest.sizes[self.axes[1]] if len(self.axes) > 1 else 1
        return slice_size % inner == 0 or inner % slice_size == 0

    def overhead(self, slices: int) -> float:
        """The cycles that are lost by running in this many slices."""
        working = self.sliced_bytes / slices + min(self.shared_bytes, CACHED_BYTES)
        spilled = min(max(working / CACHED_BYTES - 1, 0) / 2, 1) + 2 * min(working / _LAST_CACHE, 1)
        return (
            slices * (_LAUNCHING + _STREAMING * self.shared_bytes)
            + _SPILLING * spilled * self.sliced_bytes
            + self.cycles * max(_FULL_TILE * slices / self.rows - 1, 0)
        )

    def cut_into(self, slice_size: int) -> None:
        """Fix the slices. The second axis stays cut only if they are finer than the first."""
        if len(self.axes) > 1 and slice_size % (inner := self.nest.sizes[self.axes[1]]) == 0:
            self.axes, self.extent, slice_size = (
                self.axes[:1],
                self.extent // inner,
                slice_size // inner,
            )
        self.slice_size = slice_size


def _cut(nest: Nest, threads: int, vector: int) -> tuple[int, ...]:
    """The outermost axis in memory that shares out evenly, and the next if it can be cut too."""
    axes = [axis for axis in range(nest.outer) if axis not in nest.serial]
    transposed = nest.transposed_loads()[0]  # a transposition needs whole tiles of this
    if transposed is not None and len(axes) > 2 and nest.sizes[transposed] < 8 * vector:
        axes.remove(transposed)
    if nest.stores:
        axes.sort(key=lambda axis: -abs(nest.stores[0].strides[axis]))
    choices = axes[:]
    if nest.partials:
        axes = list(range(nest.outer, len(nest.sizes)))
        choices = axes[:1]
    elif nest.is_contraction and axes:
        # Every thread reads all of an operand that is not cut, so that should be the small one.
        small, large = sorted(nest.factors, key=nest.points)
        heavy = nest.points(large) * large.array.dtype.itemsize > CACHED_BYTES // 2
        if heavy and nest.points(large) > 2 * nest.points(small):
            choices.sort(key=lambda axis: not large.strides[axis])
    ragged = {*nest.limits, *(counter for counter, _ in nest.limits.values())}

    def with_next(axis: int) -> tuple[int, ...]:
        pair = tuple(axes[axes.index(axis) :][:2])
        alike = not nest.is_contraction or all(
            len({bool(f.strides[a]) for a in pair}) == 1 for f in nest.factors
        )
        return (
            pair if alike and nest.vector_axis not in pair and ragged.isdisjoint(pair) else (axis,)
        )

    def pieces(cut: tuple[int, ...]) -> int:
        return math.prod(-(-nest.sizes[a] // (vector if a == nest.vector_axis else 1)) for a in cut)

    cuts = list(map(with_next, choices))
    even = (cut for cut in cuts if shares_out(pieces(cut), threads))
    return next(even, max(cuts, key=pieces, default=()))


def shares_out(grains: int, threads: int) -> bool:
    return grains % threads == 0 or grains >= 4 * threads
