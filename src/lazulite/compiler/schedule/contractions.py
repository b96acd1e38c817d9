"""The schedule of a contraction: its vector axis, its loop order, its copies and its split.

Any axis can be the vector axis. The operand that has it is called the *columns*, and is loaded in
vectors. The other is the *rows*, whose elements are broadcast unless it has that axis too.

The schedule is chosen in three steps, because each step changes the strides that the next sees:
`choose_loops` fixes the layouts of weights, and `choose_copies` those of other operands.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.loop_order import choose_order
from lazulite.compiler.schedule.reductions import Split, choose_split
from lazulite.compiler.schedule.register_tiles import cycles_per_product

_NEVER = 100  # times slower, which on any machine rules out gathering overlapping windows


class FactorSummary(NamedTuple):
    """How a contraction reads one of its two operands."""

    strides: tuple[int, ...]  # 0 along an axis that it does not have
    span: int  # of its whole array, in elements
    itemsize: int
    unassigned: bool  # whether it can be given any layout, so that only zero strides mean anything
    readers: int  # contractions that read it in the same way, as the steps of a recurrence do
    transposed: frozenset[int]  # the strides that some existing copy has made contiguous

    def is_strided(self, axis: int) -> bool:
        return not self.unassigned and self.strides[axis] not in (0, 1)


class ContractionSummary(NamedTuple):
    """A contraction's axes, by number, and how its operands and its reader use them."""

    sizes: tuple[int, ...]
    outer: tuple[int, ...]
    summed: tuple[int, ...]
    factors: tuple[FactorSummary, ...]
    guide: tuple[int, ...] | None  # the strides of an array that the result is combined with
    itemsize: int  # of the sums

    def count(self, axes: Iterable[int]) -> int:
        return math.prod([self.sizes[axis] for axis in axes])

    def elements(self, factor: FactorSummary) -> int:
        return self.count(axis for axis, stride in enumerate(factor.strides) if stride)

    def reuse(self, factor: FactorSummary) -> int:
        """How many results each element of an operand contributes to."""
        return self.count(axis for axis in self.outer if not factor.strides[axis])

    def rows_and_columns(self, vector_axis: int) -> list[FactorSummary]:
        return sorted(self.factors, key=lambda factor: bool(factor.strides[vector_axis]))

    def overlaps(self, factor: FactorSummary, axes: Iterable[int] | None = None) -> bool:
        """Whether it reads some elements at several indices, as sliding windows do."""
        reached, axes = 0, range(len(self.sizes)) if axes is None else axes
        for stride, size in sorted((abs(factor.strides[a]), self.sizes[a]) for a in axes):
            if 0 < stride <= reached:
                return True
            reached += stride * (size - 1)
        return False

    def in_panels(self, axis: int, width: int) -> ContractionSummary:
        """With an outer axis split in two. The panels are counted by a new, last axis."""

        def split(strides: tuple[int, ...]) -> tuple[int, ...]:
            return (*strides, strides[axis] * width)

        sizes, at = list(self.sizes), self.outer.index(axis)
        sizes.append(sizes[axis] // width)
        sizes[axis] = width
        return self._replace(
            sizes=tuple(sizes),
            outer=(*self.outer[:at], len(self.sizes), *self.outer[at:]),
            factors=tuple(f._replace(strides=split(f.strides)) for f in self.factors),
            guide=self.guide and split(self.guide),
        )


class ContractionLoops(NamedTuple):
    vector_axis: int
    panel: int  # the width of the panels that the vector axis is split into, or 0
    repack: bool  # whether to copy the columns into panels, although their vectors are contiguous
    outer: tuple[int, ...]  # in loop order
    summed: tuple[int, ...]  # in loop order
    result: tuple[int, ...]  # the outer axes, in the order in which the result is stored


class SplitK(NamedTuple):
    """How the sum is split. The methods are those of `lower.reductions`."""

    method: Literal["none", "tasks", "blocks", "parts"]
    tasks: int = 0
    split: Split = Split()


Copy = Literal["none", "pack", "pad", "transpose"]


def choose_loops(c: ContractionSummary, machine: Machine) -> ContractionLoops:
    """The vector axis with the lowest estimated cost, and the loop order that suits it."""
    axis = min([*c.outer[::-1], *c.summed[::-1]], key=lambda axis: _cycles(c, axis, machine))
    across = axis in c.outer
    panel, repack = _choose_panel(c, axis, machine)
    c = c.in_panels(axis, panel) if panel else c
    rows, columns = c.rows_and_columns(axis)
    unordered = (0,) * len(c.sizes)

    # The sum walks an operand that will not be copied in its memory order. Windows come first.
    assigned = [factor for factor in (rows, columns) if not factor.unassigned]
    uncopied = [factor for factor in assigned if not factor.is_strided(axis)] or assigned
    walked = max(uncopied, key=c.overlaps, default=None)
    summed = choose_order(c.summed, c.sizes, walked.strides if walked else unordered)
    guide = c.guide if c.guide and (not across or c.guide[axis] == 1) else unordered
    result = choose_order(c.outer, c.sizes, guide)
    # The columns' axes go outside, so that a panel of them stays in cache while all rows pass.
    outer = sorted(result, key=lambda a: (not columns.strides[a], a == axis, not rows.strides[a]))
    (result if across else summed).sort(key=lambda a: a == axis)
    return ContractionLoops(axis, panel, repack, tuple(outer), tuple(summed), tuple(result))


def _cycles(c: ContractionSummary, axis: int, machine: Machine) -> float:
    """The estimated time with this vector axis, with that of the copies that it needs."""
    costs, lanes, size = machine.costs, machine.lanes(c.itemsize), c.sizes[axis]
    rows, columns = c.rows_and_columns(axis)
    vectors, in_both = -(-size // lanes), bool(rows.strides[axis])
    others = [a for a in c.outer if a != axis]
    row_axes = [a for a in others if not columns.strides[a]]
    height = c.count(row_axes)
    width = c.count(a for a in others if columns.strides[a] and not rows.strides[a])
    tile = min(height, 6), min(width * (1 if in_both else vectors), 4)
    cycles = (
        math.prod(c.sizes) // size * vectors * cycles_per_product(*tile, math.prod(tile), costs)
    )
    if rows.itemsize < columns.itemsize or (axis in c.summed and rows.itemsize != columns.itemsize):
        cycles *= costs.widening

    def repacking(elements: int, itemsize: int) -> float:
        uncached = costs.repack_uncached * min(itemsize / 4, 1)  # it waits for memory
        each = uncached if 4 * elements > machine.l2_bytes else costs.repack
        return costs.extra_kernel + elements * each

    for factor in c.factors:
        if not factor.unassigned and c.overlaps(factor):
            if _slides(c, factor, axis):  # its loads are unaligned, and so are a later pooling's
                cycles *= _NEVER if factor.is_strided(axis) else costs.sliding
            elif factor is columns and axis in c.outer and size > lanes and not in_both:
                cycles *= costs.ragged_windows if size % lanes else 1
            if factor.is_strided(axis) and factor.strides[axis] not in factor.transposed:
                cycles += repacking(factor.span, factor.itemsize)
        elif factor.is_strided(axis):
            cycles += repacking(c.elements(factor), factor.itemsize) / factor.readers
    if axis in c.summed:
        return cycles + costs.extra_kernel + costs.lane_sum * c.count(c.outer)

    # If the next kernel vectorises along another axis, it must transpose this result.
    if c.guide is not None:
        mismatched = c.guide[axis] != 1
    else:
        # It will not use the outermost axis if that takes a copy. And if the rows have just one
        # axis, long enough to fill a vector, it will prefer that to one of many column axes.
        outermost = axis == c.outer[0] and bool(others) and columns.is_strided(axis)
        rows_suit = len(row_axes) == 1 and height > lanes and width >= costs.wide_result
        mismatched = outermost or (rows_suit and not in_both)
    if mismatched:
        cycles += costs.extra_kernel + costs.transpose * c.count(c.outer)
    return cycles + costs.store * c.count(others) * vectors  # even a partly used vector costs that


def _slides(c: ContractionSummary, factor: FactorSummary, axis: int) -> bool:
    """Whether another axis moves an operand along the same dimension as this one does."""
    own = abs(factor.strides[axis])
    return any(
        own <= abs(stride) < own * c.sizes[axis] or abs(stride) < own < abs(stride) * c.sizes[other]
        for other, stride in enumerate(factor.strides)
        if other != axis
    )


def _choose_panel(c: ContractionSummary, axis: int, machine: Machine) -> tuple[int, bool]:
    """Columns that get a new layout are laid out in panels, each as wide as a register tile."""
    (rows, columns), size = c.rows_and_columns(axis), c.sizes[axis]
    if axis in c.summed or rows.strides[axis]:
        return 0, False
    others = c.count(a for a in c.outer if a != axis and columns.strides[a] and not rows.strides[a])
    vectors = 4 if machine.target.registers > 16 else 2
    if others >= 4 and size > vectors * machine.lanes(c.itemsize):  # or else it is a panel already
        vectors = 1
    widths = [n * machine.lanes(c.itemsize) for n in range(vectors, vectors // 2 - 1, -1) if n]
    width = next((width for width in widths if size % width == 0), size)
    if width == size:
        return 0, False
    if columns.unassigned or columns.is_strided(axis):
        return width, False
    # Long rows that are read a tile's width at a time waste the cache and the prefetcher.
    row, reused = 4 * size, c.reuse(columns) >= machine.costs.packing_reuse
    large = row >= machine.set_stride // 2 and c.count(c.summed) * row >= machine.nearby_bytes
    # Panels would keep a sum that is split among tasks from sharing their slices.
    wanted = large and reused and not c.overlaps(columns, c.outer) and not _choose_tasks(c, machine)
    return (width, True) if wanted else (0, False)


def choose_copies(c: ContractionSummary, axis: int, repack: bool, machine: Machine) -> list[Copy]:
    """How each operand is copied, now that both have layouts and the axes are in loop order."""

    def copy(factor: FactorSummary) -> Copy:
        if factor.strides[axis]:
            if factor.strides[axis] == 1 and not repack:
                return "none"
            # Packing overlapping windows would store each element many times.
            return "transpose" if c.overlaps(factor) else "pack"
        large = c.elements(factor) * factor.itemsize > 2 * machine.l1_bytes
        reuse = c.reuse(factor) / machine.costs.packing_reuse
        if not large or c.overlaps(factor):
            return "none"
        # A sum in short pieces restarts its loop for each, and finds each on another page.
        piece = 1
        for each in reversed(c.summed):
            piece *= c.sizes[each] if factor.strides[each] == piece else 1
        if 1 < piece <= machine.costs.short_sum and piece < c.count(c.summed):
            return "pack" if reuse >= 1 / 2 and not _choose_tasks(c, machine) else "none"
        if reuse < 2:
            return "none"
        # Elements that are a large power of two apart compete for a few sets of the cache. A tile
        # reads many lines if its sum strides, and otherwise only one at a time from each row.
        steps = [stride * factor.itemsize for stride in factor.strides if stride]
        if factor.strides[c.summed[-1]] == 1:
            rows = steps[: len(steps) - len(c.summed)]
            return "pack" if rows and rows[-1] % machine.set_stride == 0 else "none"
        if steps[-1] % (machine.set_stride // 4):
            return "none"
        # A transposed copy is the faster to read, but could not share the slices of a split sum.
        return "pad" if _choose_tasks(c, machine) else "pack"

    return list(map(copy, c.factors))


def choose_split_k(c: ContractionSummary, axis: int, machine: Machine) -> SplitK:
    """How the sum is split, now that the operands have been copied."""
    if tasks := _choose_tasks(c, machine):
        return SplitK("tasks", tasks)
    (rows, columns), lanes = c.rows_and_columns(axis), machine.lanes(c.itemsize)
    across, depth = axis in c.outer, c.count(c.summed)
    panel = depth * min(c.sizes[axis] if across else lanes, 4 * lanes) * c.itemsize
    if abs(rows.strides[c.summed[-1]]) >= 64 and rows.span * rows.itemsize > machine.l2_bytes:
        panel *= 4  # each broadcast element of the rows takes up a cache line
    blocks = 1 << (panel // machine.panel_bytes).bit_length()
    if blocks > 1 and (c.reuse(columns) >= 16 or depth > machine.costs.longest_contraction):
        position = None if across else c.summed.index(axis)
        return SplitK("blocks", 0, choose_split([c.sizes[a] for a in c.summed], blocks, position))
    # If the elementwise work that follows needs another vector axis, it gets a kernel of its own.
    return SplitK("none" if across and (c.guide is None or c.guide[axis] == 1) else "parts")


def _choose_tasks(c: ContractionSummary, machine: Machine) -> int:
    """How many tasks each keep a partial sum, or 0.

    This suits a deep sum with a small result, such as a weight's gradient. Each worker then sums
    the part of the batch that it has just computed.
    """
    costs, results, depth = machine.costs, c.count(c.outer), c.count(c.summed)
    sizes = [min(factor.span, c.elements(factor)) for factor in c.factors]
    strides = c.factors[sizes[1] > sizes[0]].strides
    outermost = max([*c.outer, *c.summed], key=lambda axis: abs(strides[axis]))
    tasks = min(machine.threads, sum(sizes) // (costs.split_k_ratio * results))
    small = results * c.itemsize <= machine.partial_bytes and tasks >= min(machine.threads, 8)
    if 2 * tasks >= machine.threads:  # its whole pipeline would leave the other workers idle
        tasks = machine.threads
    contiguous = outermost == c.summed[0] or depth > 64 * results
    return tasks if small and contiguous and depth >= costs.split_k_depth else 0
