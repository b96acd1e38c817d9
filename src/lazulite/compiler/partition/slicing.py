"""Parts: nests, cut into slices that threads can take and that fit in a core's cache."""

from __future__ import annotations

import math

from lazulite.compiler.loops.expressions import Array
from lazulite.compiler.loops.nest import Address, Nest

CACHED_BYTES = 512 << 10  # that a slice can touch and expect to find again in the second cache
_LAST_CACHE = 8 << 20  # bytes of it that a core can count on
_STREAMING = 1 / 32  # cycles a byte, to read again for each slice what all slices share
_SPILLING = 1 / 20  # cycles a byte, for a slice's own data to go to the third cache and back
_LAUNCHING = 100  # cycles
_SHORT = 1024
_FULL_TILE = 8  # rows


class Part:
    """A nest, and the one or two axes along which it is cut.

    Two axes count as one, in row-major order. A slice then either lies within one turn of the
    first, as some rows of an image do, or takes whole turns of it.
    """

    def __init__(self, nest: Nest, threads: int, vector_bytes: int) -> None:
        self.nest = nest
        self.accesses = nest.loads + nest.stores
        wide = nest.is_product and nest.fold is not None and nest.fold.dtype.endswith("64")
        self.vector = vector_bytes // (8 if wide else 4)
        self.axes = _cut(nest, threads, self.vector)
        self.extent = math.prod(nest.sizes[axis] for axis in self.axes)
        # Slices are multiples of this. A short vector goes with any rows that it belongs to.
        short = len(nest.sizes) == 1 and self.extent <= _SHORT
        self.unit = self.vector if self.axes == (nest.lanes,) and not short else 1
        self.granules = -(-self.extent // self.unit)
        self.scale = self.extent  # of a slice
        self.slices_in_a_task = 1
        self.after: dict[Part, int] = {}  # what it waits for, with the `local` of what passes

        # For each array, the most equal slices that each touch just the same share of it.
        self.local: dict[Array, int] = {}
        for access in self.accesses:
            array, most = access.array.home, self._most_local(access)
            self.local[array] = min(most, self.local.get(array, most))
        sliced = [a for a in self.accesses if any(a.steps[axis] for axis in self.axes)]
        self.sliced_bytes = nest.bytes_of(sliced)
        self.shared_bytes = nest.bytes_of(self.accesses) - self.sliced_bytes

        turns = math.prod(nest.sizes)
        if nest.lanes is not None:
            turns = turns // nest.sizes[nest.lanes] * -(-nest.sizes[nest.lanes] // self.vector)
        self.cycles = turns * (0.5 if nest.is_product else (len(nest.code) + 3 * len(sliced)) / 2)
        self.rows = math.inf  # of a product: how often it uses each element that slices share
        if self.axes and nest.turned_loads()[0] == self.axes[-1]:
            self.rows = self.extent * _FULL_TILE / self.vector
        for factor, other in (nest.factors, nest.factors[::-1]) if nest.is_product else ():
            if self.axes and not factor.steps[self.axes[0]]:
                steps = zip(nest.sizes, other.steps, factor.steps, strict=True)
                self.rows = math.prod(size for size, a, b in steps if a and not b)

    def _most_local(self, access: Address) -> int:
        sizes = self.nest.sizes
        reaches = [(size - 1) * step for size, step in zip(sizes, access.steps, strict=True)]
        reaches += [(size - 1) * step for _, step, size in access.lookups]
        most, span = 0, access.array.span
        for axis in self.axes if self.extent % self.unit == 0 else ():
            row, reaches[axis] = access.steps[axis], 0
            lowest = access.offset + sum(reach for reach in reaches if reach < 0)
            highest = access.offset + sum(reach for reach in reaches if reach > 0)
            if row * sizes[axis] != span or lowest < 0 or highest >= row:
                break
            most, span = max(most, 1) * sizes[axis] // self.unit, row
        return most

    def allows(self, scale: int) -> bool:
        inner = self.nest.sizes[self.axes[1]] if len(self.axes) > 1 else 1
        return scale % inner == 0 or inner % scale == 0

    def overhead(self, slices: int) -> float:
        """The cycles that are lost by running in this many slices."""
        working = self.sliced_bytes / slices + min(self.shared_bytes, CACHED_BYTES)
        spilled = min(max(working / CACHED_BYTES - 1, 0) / 2, 1) + 2 * min(working / _LAST_CACHE, 1)
        return (
            slices * (_LAUNCHING + _STREAMING * self.shared_bytes)
            + _SPILLING * spilled * self.sliced_bytes
            + self.cycles * max(_FULL_TILE * slices / self.rows - 1, 0)
        )

    def cut_into(self, scale: int) -> None:
        """Fix the slices. The second axis stays cut only if they are finer than the first."""
        if len(self.axes) > 1 and scale % (inner := self.nest.sizes[self.axes[1]]) == 0:
            self.axes, self.extent, scale = self.axes[:1], self.extent // inner, scale // inner
        self.scale = scale


def _cut(nest: Nest, threads: int, vector: int) -> tuple[int, ...]:
    """The outermost axis in memory that shares out evenly, and the next if it can be cut too."""
    axes = [axis for axis in range(nest.outer) if axis not in nest.serial]
    turned = nest.turned_loads()[0]  # a transposition needs whole tiles of this
    if turned is not None and len(axes) > 2 and nest.sizes[turned] < 8 * vector:
        axes.remove(turned)
    if nest.stores:
        axes.sort(key=lambda axis: -abs(nest.stores[0].steps[axis]))
    choices = axes[:]
    if nest.shares:
        axes = list(range(nest.outer, len(nest.sizes)))
        choices = axes[:1]
    elif nest.is_product and axes:
        # Every thread reads all of an operand that is not cut, so that should be the small one.
        small, large = sorted(nest.factors, key=nest.points)
        heavy = nest.points(large) * large.array.dtype.itemsize > CACHED_BYTES // 2
        if heavy and nest.points(large) > 2 * nest.points(small):
            choices.sort(key=lambda axis: not large.steps[axis])
    ragged = {*nest.limits, *(counter for counter, _ in nest.limits.values())}

    def with_next(axis: int) -> tuple[int, ...]:
        pair = tuple(axes[axes.index(axis) :][:2])
        alike = not nest.is_product or all(
            len({bool(f.steps[a]) for a in pair}) == 1 for f in nest.factors
        )
        return pair if alike and nest.lanes not in pair and ragged.isdisjoint(pair) else (axis,)

    def pieces(cut: tuple[int, ...]) -> int:
        return math.prod(-(-nest.sizes[a] // (vector if a == nest.lanes else 1)) for a in cut)

    cuts = list(map(with_next, choices))
    even = (cut for cut in cuts if shares_out(pieces(cut), threads))
    return next(even, max(cuts, key=pieces, default=()))


def shares_out(granules: int, threads: int) -> bool:
    return granules % threads == 0 or granules >= 4 * threads
