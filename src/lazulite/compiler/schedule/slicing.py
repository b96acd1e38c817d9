"""Along which axes a nest is cut into slices, and what a number of slices would cost it.

A *slice* is a range of one axis, or of two that count as one in row-major order. In that case it
either lies within one iteration of the first, or takes whole iterations. Slices are multiples of
a *grain*, which is one iteration, or one vector if the sliced axis is the vector axis.

With many workers, a contraction may instead be cut into a *grid*, along its rows and its columns.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.summary import NestSummary
from lazulite.core.ir.symbolic import always_at_least, gcd, hint, is_symbolic, require

_FULL_TILE = 8  # rows, about as many as a register tile has with 16 registers or with 32


def local_slices(sizes: Sequence[int], axes: Sequence[int], grain: int, at: Any, span: int) -> int:
    """The most equal slices n such that slice i touches only the i-th n-th of an array; or 0.

    Two nests that agree on such a division can pass the array from one to the other slice by slice.
    """
    reaches = [(size - 1) * stride for size, stride in zip(sizes, at.strides, strict=True)]
    reaches += [(size - 1) * stride for _, stride, size in at.lookups]
    most = 0
    for axis in axes if math.prod(sizes[axis] for axis in axes) % grain == 0 else ():
        row, reaches[axis] = at.strides[axis], 0
        if row * sizes[axis] != span:
            break
        lowest = at.offset + sum(n for n in reaches if hint(n) < 0)
        highest = at.offset + sum(n for n in reaches if hint(n) > 0)
        # A symbolic access that only just fits may do so by chance, and the guard would soon fail.
        margins = lowest, row - 1 - highest
        if any(hint(n) < 0 or (hint(n) == 0 and not always_at_least(n, 0)) for n in margins):
            break
        require(lowest >= 0 and highest < row)
        most, span = (most or 1) * sizes[axis] // grain, row
    return most


def common_slices(*counts: int) -> int:
    """A number of slices that suits several results of `local_slices`; or 0."""
    return gcd(*counts) if all(counts) else 0


class Grid(NamedTuple):
    axes: tuple[int, int]
    counts: tuple[int, int]  # of blocks along each, at most
    grains: tuple[int, int]  # a block's size along each is a multiple of this
    cycles: float  # for one block


class NestCosts:
    """The sliced axes of one nest, and estimates of its time and memory traffic."""

    def __init__(self, nest: NestSummary, machine: Machine) -> None:
        self.nest, self.machine = nest, machine
        lanes, accesses = machine.lanes(nest.itemsize), nest.loads + nest.stores
        transposed = nest.transposed_loads()[0]
        self.axes = _choose_axes(nest, transposed, machine)
        sizes = nest.exact.sizes
        exact = math.prod(sizes[axis] for axis in self.axes)
        extent = hint(exact)
        # A short loop is sliced by elements, so that it can follow the rows of a larger nest.
        ragged = is_symbolic(exact % lanes)
        short = len(sizes) == 1 and (ragged or extent <= machine.costs.short_loop)
        self.grain = lanes if self.axes == (nest.vector_axis,) and not short else 1
        self.grains = -(-exact // self.grain)  # this and `local` may be symbolic
        self.inner = nest.sizes[self.axes[1]] if len(self.axes) > 1 else 1
        self.after: dict[NestCosts, int] = {}  # the nests that it waits for, with `local_slices`

        self.local: dict[int, int] = {}  # `local_slices`, for each storage
        for access, at in zip(accesses, nest.exact.accesses, strict=True):
            most = local_slices(sizes, self.axes, self.grain, at, at.array.span)
            self.local[access.storage] = common_slices(most, self.local.get(access.storage, most))
        sliced = [a for a in accesses if any(a.strides[axis] for axis in self.axes)]
        self.sliced_bytes = nest.bytes_of(sliced)
        self.shared_bytes = nest.bytes_of(accesses) - self.sliced_bytes

        iterations = math.prod(_in_vectors(nest, axis, lanes) for axis in range(len(nest.sizes)))
        operations = 1 if nest.factors else nest.instructions + 3 * len(sliced)
        operations *= machine.costs.block_word if nest.in_blocks else 1
        self.cycles = nest.cycles or iterations * operations * machine.costs.multiply_add
        self.rows = math.inf  # how many rows of register tiles the slices have between them
        if self.axes and transposed == self.axes[-1]:
            self.rows = extent * _FULL_TILE / lanes
        for factor, other in (nest.factors, nest.factors[::-1]) if nest.factors else ():
            if self.axes and not factor.strides[self.axes[0]]:
                strides = zip(nest.sizes, other.strides, factor.strides, strict=True)
                self.rows = math.prod(size for size, a, b in strides if a and not b)
        self.cuts = 0  # the contiguous rows of which each slice takes only a piece
        if self.axes == (nest.vector_axis,) and not nest.factors:
            self.cuts = math.prod(nest.sizes) // extent - 1
        self.grid = self._choose_grid() if nest.factors and machine.threads > 3 else None
        if self.grid:
            self.local = dict.fromkeys(self.local, 0)

    def _choose_grid(self) -> Grid | None:
        """Thin slices each read all of one operand, and waste part of each register tile.

        Blocks avoid both, but cannot join a pipeline, so they have to pay for a stage of their own.
        """
        nest, machine, costs = self.nest, self.machine, self.machine.costs
        free = [a for a in range(nest.outer) if a not in nest.serial]
        own = [
            [a for a in free if factor.strides[a] and not other.strides[a]]
            for factor, other in itertools.permutations(nest.factors)
        ]
        if not all(own) or nest.partials or nest.in_blocks:
            return None
        batched = self.axes and all(factor.strides[self.axes[0]] for factor in nest.factors)
        if batched and nest.sizes[self.axes[0]] >= machine.threads:
            return None  # each slice is a product of its own, and shares no operand
        lanes = machine.lanes(nest.itemsize)
        first, second = (max(each, key=lambda a: _in_vectors(nest, a, lanes)) for each in own)
        grain = 2 * lanes if second == nest.vector_axis else 1
        height, width = nest.sizes[first], -(-nest.sizes[second] // grain)
        rows, columns = (nest.points(factor) * factor.itemsize for factor in nest.factors)
        others = math.prod(nest.sizes[a] for a in own[0]) // height
        stored = nest.bytes_of(nest.stores)

        def grid(counts: tuple[int, int]) -> Grid:
            down, across = -(-height // counts[0]), -(-width // counts[1]) / width
            cycles = self.cycles * max(down, _FULL_TILE / others) / height * across
            cycles += costs.stream * (rows * down / height + columns * across)
            cycles += costs.launch + costs.spill * stored * down / height * across
            return Grid((first, second), counts, (1, grain), cycles)

        most = min(machine.threads // 2, width)
        grids = [grid((min(machine.threads // n, height), n)) for n in range(2, most + 1)]
        best = min(grids, key=lambda each: each.cycles, default=None)
        slices = min(machine.threads, hint(self.grains))
        sliced = (self.cycles + self.overhead(slices)) / slices
        return best if best and best.cycles + 2 * costs.handover < costs.grid * sliced else None

    def overhead(self, slices: int) -> float:
        """The cycles that are lost by running in this many slices."""
        machine, costs, cached = self.machine, self.machine.costs, self.machine.slice_bytes
        working = self.sliced_bytes / slices + min(self.shared_bytes, cached)
        past_l2 = min(max(working / cached - 1, 0) / 2, 1)
        past_l3 = min(working / machine.l3_share, 1)
        return (
            slices * (costs.launch + costs.row * self.cuts + costs.stream * self.shared_bytes)
            + costs.spill * (past_l2 + 2 * past_l3) * self.sliced_bytes
            + self.cycles * max(_FULL_TILE * slices / self.rows - 1, 0)
        )


def _in_vectors(nest: NestSummary, axis: int, lanes: int) -> int:
    return -(-nest.sizes[axis] // (lanes if axis == nest.vector_axis else 1))


def _choose_axes(nest: NestSummary, transposed: int | None, machine: Machine) -> tuple[int, ...]:
    """The outermost axis in memory that divides well among the workers, and perhaps the next."""
    lanes = machine.lanes(nest.itemsize)
    axes = [axis for axis in range(nest.outer) if axis not in nest.serial]
    if transposed is not None and len(axes) > 2 and nest.sizes[transposed] < 8 * lanes:
        axes.remove(transposed)  # a transposition needs whole tiles along it
    if nest.stores:
        axes.sort(key=lambda axis: -abs(nest.stores[0].strides[axis]))
    choices = axes[:]
    if nest.partials:
        axes = list(range(nest.outer, len(nest.sizes)))
        choices = axes[:1]
    elif nest.factors and axes:
        # Every worker reads all of an operand that is not sliced, so that should be the small one.
        small, large = sorted(nest.factors, key=nest.points)
        heavy = nest.points(large) * large.itemsize > machine.slice_bytes // 2
        if heavy and nest.points(large) > 2 * nest.points(small):
            choices.sort(key=lambda axis: not large.strides[axis])
    ragged = {*nest.limits, *(counter for counter, _ in nest.limits.values())}

    def with_next(axis: int) -> tuple[int, ...]:
        pair = tuple(axes[axes.index(axis) :][:2])
        alike = all(len({bool(factor.strides[a]) for a in pair}) == 1 for factor in nest.factors)
        fixed = not is_symbolic(nest.exact.sizes[pair[-1]])  # so that slices can divide it
        return pair if alike and fixed and {nest.vector_axis, *ragged}.isdisjoint(pair) else (axis,)

    def grains(sliced: tuple[int, ...]) -> int:
        return math.prod(_in_vectors(nest, axis, lanes) for axis in sliced)

    candidates = list(map(with_next, choices))
    balanced = (each for each in candidates if is_balanced(grains(each), machine.threads))
    return next(balanced, max(candidates, key=grains, default=()))


def is_balanced(grains: int, threads: int) -> bool:
    """Whether this many grains give each worker about the same amount of work."""
    return grains % threads == 0 or grains >= 4 * threads
