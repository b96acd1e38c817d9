"""The routines that check Winograd's results, and redo the doubtful ones as direct sums.

The method's rounding error is proportional to the largest term anywhere in a tile, whereas a direct
sum's is proportional to its own terms. The two are alike for ordinary data, and these checks find
where they are not. Each has a quick test that such data passes, and searches that stop early.

A *cell* is one output position of a tile, or one tap of a filter's gradient. A *term* is one of the
products in its sum. The free axis runs in the lanes. Magnitudes are compared as the integers that
their bits spell, which puts infinity and NaN above every number.
"""

# Each `with` here is a loop or a branch of the emitted code, so they read best nested.
# ruff: noqa: SIM117

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm import arithmetic, shuffles
from lazulite.compiler.codegen.llvm.builder import Integer
from lazulite.compiler.codegen.llvm.polynomials import I32, I64, Register, fma, where
from lazulite.compiler.codegen.llvm.routines import Point, RoutineEmitter, Table, Variable, any_lane
from lazulite.compiler.loops.nest import Instruction

# Ratios, as powers of two.
_QUIET = 6  # a window whose largest input is this far below its tile's is summed directly
_FAINT = 12  # a tap whose largest weight is this far below its filter's counts as masked
_CANCELLED = 6  # a filter's gradient this far below the terms of its last transform is inaccurate

# Numbers whose low bits are zero, as small integers' are, can have an exact direct sum.
_SHORT, _VERY_SHORT = 0xFF, 0xFFFFF

_INFINITY = 0x7F800000
_MOST_ACCUMULATORS = 12
_QUEUE = 256  # vectors of a filter's gradient that are summed in one pass over the terms
_CACHED = 64  # vectors whose zeros that pass remembers
_WORD = 32  # terms that share a lane, with a bit for each
_REMEMBERED = 16  # a flat region has one kind of window, and more along each padded edge


def _magnitude(x: Register) -> Register:
    return x.bits() & 0x7FFFFFFF


def _largest(*magnitudes: Register) -> Register:
    if len(magnitudes) == 1:
        return magnitudes[0]
    half = len(magnitudes) // 2
    return _largest(*magnitudes[:half]).call("smax", _largest(*magnitudes[half:]))


def _smallest(*magnitudes: Register) -> Register:
    return functools.reduce(lambda a, b: a.call("smin", b), magnitudes)


def _below(magnitude: Register, power: int) -> Register:
    """The magnitude over 2 ** power. It is zero only if the magnitude is."""
    return (magnitude - (power << 23)).call("smax", magnitude.call("smin", 1))


def _is_long(x: Register) -> Register:
    return (x.bits() & _SHORT).ne(0)


_Loop = AbstractContextManager[Point]


class _Guard(RoutineEmitter):
    """result[cell, free] = sum(source[cell + term] * other[term, free])."""

    # A result that is 2 ** doubtful times smaller than its neighbours may be mostly their rounding
    # error, unless the magnitudes of its own terms add up to within 2 ** ample of them.
    doubtful: int
    ample: int

    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.result, self.source, self.other, self.transformed = self.operands[:4]
        self.groups, self.rows, self.cells, self.free, self.terms, self.points = self.routine.roles
        self.search_order = self.terms
        self.shape, self.probes = self.routine.settings[:2]  # the first is that of the cells

    def vector(self, operand: Instruction, point: Point, mask: Any) -> Register:
        at = self.place(operand, point)
        return Register(self.code, self.code.read(at, "float32", self.kernel.lanes, mask))

    def repeated(self, operand: Instruction, point: Point) -> Register:
        value = self.code.read(self.place(operand, point), "float32", 1)
        return Register(self.code, arithmetic.splat(self.code, value, self.kernel.lanes))

    def zeros(self, dtype: str = "int32") -> Register:
        return Register(self.code, arithmetic.constant(dtype, self.kernel.lanes, 0))

    def every(self, axes: Sequence[int], shape: Sequence[int], point: Point) -> list[Point]:
        """The points of an unrolled loop."""
        positions = itertools.product(*map(range, shape))
        return [point | dict(zip(axes, each, strict=True)) for each in positions]

    def is_kept(self, cell: Point) -> Register:
        """Whether the method's result for this cell would be used."""
        return self.flag(True)

    @contextmanager
    def search(self) -> Iterator[tuple[Callable[[Register], None], Variable]]:
        """Gives a function that ends the block if any lane is true, and whether that happened."""
        found = Variable(self.flag(True))
        with self.block() as leave_if:
            yield (lambda lanes: leave_if(any_lane(lanes))), found
            found.set(False)

    def cell_magnitudes(self, point: Point, mask: Any) -> list[Register]:
        cells = self.every(self.cells, self.shape, point)
        return [_magnitude(self.vector(self.result, cell, mask)) for cell in cells]

    def probed(self, point: Point, mask: Any) -> Register:
        """The largest of some values that the last transform mixed. This shows a large term that
        has spread its error but is part of no cell."""
        found = [
            self.vector(self.transformed, point | dict(zip(self.points, at, strict=True)), mask)
            * gain
            for at, gain in self.probes
        ]
        return _largest(*map(_magnitude, found))

    def inaccurate(
        self, point: Point, mask: Any, results: list[Register], peak: Register
    ) -> Register:
        """The lanes in which a cell is small beside `peak`, and not because its terms cancel."""
        limit, found = _below(peak, self.doubtful), Variable(peak > _INFINITY - 1)
        with self.when(any_lane(_smallest(*results) < limit)), self.each(self.cells, point) as cell:
            doubtful = (_magnitude(self.vector(self.result, cell, mask)) < limit) & ~found.get()
            with self.when(any_lane(doubtful) & self.is_kept(cell)):
                needed = where(doubtful, _below(peak, self.ample), 0).as_float()
                found.set(found.get() | self._falls_short(cell, mask, needed))
        return found.get()

    def _falls_short(self, cell: Point, mask: Any, needed: Register) -> Register:
        """The lanes in which a sample of a cell's terms has less magnitude than is needed."""
        count = functools.reduce(self.code.times, (self.ranges[a][1] for a in self.terms), 1)
        total, left = Variable(self.zeros("float32")), Variable((self.integer(count) >> 5) + 1024)
        with self.block() as leave_if, self.each(self.search_order, cell) as term:
            x, y = self.repeated(self.source, term), self.vector(self.other, term, mask)
            total.set(fma(abs(x), abs(y), total.get()))
            left.set(left.get() - 1)
            leave_if(~any_lane(total.get() < needed) | left.get().eq(0))
        return total.get() < needed

    def clear(self, point: Point, mask: Any, lanes: Register) -> None:
        with self.each(self.cells, point) as cell:
            kept = where(lanes, 0, self.vector(self.result, cell, mask))
            self.code.write(self.place(self.result, cell), kept.value, mask)

    def add(self, point: Point, mask: Any, lanes: Register, terms: Callable[[], _Loop]) -> None:
        """Add some terms to these lanes of every cell. The cells all add theirs in the same order,
        so equal windows give equal results."""
        code, (height, *rest) = self.code, self.shape
        most = max(_MOST_ACCUMULATORS // math.prod(rest), 1)
        rows = next(n for n in range(most, 0, -1) if height % n == 0)
        with code.loop(0, height, rows) as first:
            cells = self.every(self.cells, (rows, *rest), {})
            for cell in cells:
                cell[self.cells[0]] = code.plus(first, cell[self.cells[0]])
            sums = [Variable(self.zeros("float32")) for _ in cells]
            with terms() as term:
                y = self.vector(self.other, term, mask)
                for cell, each in zip(cells, sums, strict=True):
                    each.set(fma(self.repeated(self.source, term | cell), y, each.get()))
            for cell, each in zip(cells, sums, strict=True):
                total = self.vector(self.result, point | cell, mask) + where(lanes, each.get(), 0)
                code.write(self.place(self.result, point | cell), total.value, mask)

    def across_lanes(self, x: Register, combine: Callable[..., Register]) -> Register:
        total = shuffles.reduce_lanes(
            self.code, x.value, lambda a, b: combine(x.wrap(a), x.wrap(b)).value
        )
        return x.wrap(total)


class FilterGuard(_Guard):
    """For a filter's gradient, whose rows are the filter's summed axis.

    Summing one vector again reads all of both operands, so the vectors wait in a queue and share
    that pass. The usual cause is a channel that is seldom active, which leaves a tap few terms or
    none. So the pass takes a *run* of terms at a time, and visits only those that are not zero.
    """

    doubtful, ample = 9, 6

    def run(self) -> None:
        axes = [*self.rows, *self.groups, *self.free]
        queue, length = Table(self, axes, _QUEUE), Variable(self.integer(0))
        # For each vector that waits: the lanes to sum, and whether even zeros count, beside a NaN.
        notes = Table(self, ["lanes", "dense"], _QUEUE)
        with self.each([*self.rows, *self.groups], {}) as row:
            with self.each_vector(self.free, row) as (point, mask):
                lanes, dense = self._needs_direct_sum(point, mask)
                with self.when(any_lane(lanes)):
                    self.clear(point, mask, lanes)
                    queue[length.get().value] = point
                    notes[length.get().value] = {"lanes": self.as_bits(lanes), "dense": dense.value}
                    length.set(length.get() + 1)
                waiting = length.get()
                with self.when(waiting.eq(_QUEUE) | (waiting > 0) & self._is_last(point)):
                    self._sum_directly(queue, notes, waiting)
                    length.set(0)

    def _is_last(self, point: Point) -> Register:
        last = self.flag(True)
        for axis, position in point.items():
            step = self.kernel.lanes if axis in self.free[-1:] else 1
            last &= self.integer(self.ranges[axis][1]) <= self.integer(position) + step
        return last

    def _needs_direct_sum(self, point: Point, mask: Any) -> tuple[Register, Register]:
        """The lanes that do; and an integer of all ones if any is not finite, or else 0."""
        results, transformed = self.cell_magnitudes(point, mask), self.probed(point, mask)
        largest = _largest(*results)
        peak = _largest(largest, transformed)
        found = Variable(self.inaccurate(point, mask, results, peak))
        with self.when(any_lane(transformed > 0)):
            cancelled = largest < _below(transformed, _CANCELLED)
            short = where(self._is_short(point, mask), peak > 0, 0)
            found.set(found.get() | cancelled | short)
        return found.get(), any_lane(peak > _INFINITY - 1).to("sext", I64)

    def _is_short(self, point: Point, mask: Any) -> Register:
        with self.search() as (found_if, long), self.each(self.terms, point) as term:
            x, y = self.repeated(self.source, term), self.vector(self.other, term, mask)
            found_if(_is_long(x) | _is_long(y))
        return ~long.get()

    def _sum_directly(self, queue: Table, notes: Table, waiting: Register) -> None:
        code, lanes = self.code, self.kernel.lanes
        along = self.terms[-1] if self.terms else -1
        size = self.ranges.get(along, (0, 1))[1]
        # The vectors share their searches for zeros. The cache is keyed by position, since in a
        # view that is broadcast or overlaps itself, one address starts runs of different lengths.
        keys = Table(self, [*self.groups, *self.rows, *self.free, *self.terms], _CACHED + 1)
        found = code.variable(I32, lanes * (_CACHED + 1))
        with code.loop(0, _CACHED + 1) as slot:
            keys[slot] = dict.fromkeys(keys.fields, -1)

        def nonzero(operand: Instruction, points: list[Point], mask: Any, slot: Integer) -> Any:
            """Where a vector lies whose lanes have bit i set if term i is not 0 at some point."""
            at = code.element(found, code.times(slot, lanes), "int32")
            unused = self.free if operand is self.source else self.rows
            key = {axis: 0 if axis in unused else points[0][axis] for axis in keys.fields}
            changed = (self.integer(x).ne(self.integer(key[a])) for a, x in keys[slot].items())
            with self.when(functools.reduce(operator.or_, changed, self.flag(not key))):
                keys[slot], bits = key, Variable(self.zeros())
                with code.loop(0, count) as i:
                    term = {along: code.minus(code.plus(first, count), code.plus(i, 1))}
                    values = [self.vector(operand, each | term, mask).bits() for each in points]
                    either = functools.reduce(operator.or_, values) << 1  # without the sign
                    bits.set((bits.get() << 1) - either.ne(0).to("sext", I32))
                code.write(at, bits.get().value)
            return at

        with self.each(self.terms[:-1], {}) as run, code.loop(0, size, _WORD) as first:
            count = code.least(code.minus(size, first), _WORD)
            with code.loop(0, waiting.value) as number:
                point, note = run | queue[number] | {along: first}, notes[number]
                mask, wanted = self.mask(self.free, point), self.as_lanes(note["lanes"])
                row, column = (point[axes[-1]] if axes else 0 for axes in (self.rows, self.free))
                start = {axis: code.rounded_down(row, lanes) for axis in self.rows[-1:]}
                window = self.every(self.cells, self.shape, point | start)
                at = nonzero(self.source, window, self.mask(self.rows, start), _CACHED)
                at = code.element(at, (self.integer(row) & lanes - 1).value, "int32")
                terms = Register(code, code.read(at, "int32", 1))
                slot = self.integer(column) >> lanes.bit_length() - 1 & _CACHED - 1
                at = nonzero(self.other, [point], mask, slot.value)
                others = where(wanted, Register(code, code.read(at, "int32", lanes)), 0)
                terms = (terms & self.across_lanes(others, operator.or_)).to("zext", I64)
                terms |= (self.integer(1) << self.integer(count)) - 1 & self.integer(note["dense"])
                with self.when(terms.ne(0)):
                    self.add(point, mask, wanted, lambda: self.each_bit(along, terms, point))


class TileGuard(_Guard):
    """For a convolution or its input's gradient, whose rows are tiles.

    Windows that are quiet or tied are summed one by one. In a flat region they are all equal, so
    the last few are remembered, and their results copied. Any other doubt redoes the whole tile.
    """

    doubtful, ample = 11, 3

    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.window = self.routine.settings[2]
        self.taps, self.summed = self.terms[: len(self.window)], self.terms[len(self.window) :]
        self.search_order = (*self.summed, *self.taps)  # the first taps may all be padding
        self.single = Variable(self.integer(0))  # a bit for each cell that is summed by itself

    def is_output(self, point: Point) -> Register:
        distances = [self.scalar(operand, point) for operand in self.operands[4:]]
        return functools.reduce(operator.or_, distances) > -1

    def is_kept(self, cell: Point) -> Register:
        return self.is_output(cell) & (self.single.get() & self._bit(cell)).eq(0)

    def _bit(self, cell: Point) -> Register:
        number = self.integer(0)
        for axis, size in zip(self.cells, self.shape, strict=True):
            number = number * size + self.integer(cell[axis])
        return self.integer(1) << number

    def run(self) -> None:
        remembered = Table(self, [*self.rows, *self.cells], _REMEMBERED)
        with self.each(self.groups, {}) as group:
            special, short = self._survey_filter(group)
            count = Variable(self.integer(0))
            with self.each(self.rows, group) as tile:
                peak, whole = self._peak(tile), Variable(special)
                with self.when(any_lane(peak > 0)):  # or else every result is 0 already
                    self.single.set(0)
                    with self.when(~special):
                        self._check_windows(tile, _below(peak, _QUIET), short, whole)
                    with self.when(self.single.get().ne((1 << math.prod(self.shape)) - 1)):
                        self._check_results(tile, whole.get())
                    with self.when(self.single.get().ne(0)), self.each(self.cells, tile) as cell:
                        with self.when((self.single.get() & self._bit(cell)).ne(0)):
                            self._redo_window(cell, remembered, count)

    def _check_results(self, tile: Point, whole: Register) -> None:
        with self.each_vector(self.free, tile) as (point, mask):
            with self.search() as (found_if, redo):
                found_if(whole)
                results = self.cell_magnitudes(point, mask)
                largest = _largest(*results, self.probed(point, mask))
                found_if(self.inaccurate(point, mask, results, largest))
            with self.when(redo.get()):
                lanes = ~self.zeros("bool")
                self.clear(point, mask, lanes)
                with self.each(self.taps[:1], point) as run:
                    self.add(point, mask, lanes, lambda: self.each(self.terms[1:], run))

    def _redo_window(self, cell: Point, remembered: Table, count: Variable) -> None:
        code = self.code
        with self.block() as leave_if:
            with code.loop(0, code.least(count.get().value, _REMEMBERED), runs=False) as age:
                slot = count.get() - 1 - self.integer(age) & _REMEMBERED - 1
                earlier = cell | remembered[slot.value]
                with self.when(self._are_equal(cell, earlier)):
                    with self.each_vector(self.free, {}) as (point, mask):
                        known = self.vector(self.result, earlier | point, mask)
                        code.write(self.place(self.result, cell | point), known.value, mask)
                    leave_if(self.flag(True))
            remembered[(count.get() & _REMEMBERED - 1).value] = cell
            count.set(count.get() + 1)
            with self.each_vector(self.free, cell) as (point, mask):
                taps = self.every(self.taps[-1:], self.window[-1:], {})
                sums = [Variable(self.zeros("float32")) for _ in taps]
                with self.each([*self.taps[:-1], *self.summed], point) as term:
                    for tap, each in zip(taps, sums, strict=True):
                        y = self.vector(self.other, term | tap, mask)
                        each.set(fma(self.repeated(self.source, term | tap), y, each.get()))
                total = functools.reduce(operator.add, (each.get() for each in sums))
                code.write(self.place(self.result, point), total.value, mask)

    def _are_equal(self, window: Point, other: Point) -> Register:
        with self.search() as (found_if, differ), self.each_vector(self.summed, {}) as (part, mask):
            pairs = [
                [self.vector(self.source, at | tap, mask) for at in (window, other)]
                for tap in self.every(self.taps, self.window, part)
            ]
            found_if(functools.reduce(operator.or_, (a.ne(b) for a, b in pairs)))
        return ~differ.get()

    def _survey_filter(self, group: Point) -> tuple[Register, Register]:
        """Whether some lane masks a tap or has only weights such as 1 and -2, so that no tile
        may use the method; and whether some lane seems to have only short weights."""
        special, short = Variable(self.flag(False)), Variable(self.flag(False))
        with self.each_vector(self.free, group) as (point, mask):
            taps = self.every(self.taps, self.window, {})
            peaks, bits = [Variable(self.zeros()) for _ in taps], Variable(self.zeros())
            unusual = Variable(self.zeros("bool"))
            with self.block() as leave_if, self.each(self.summed, point) as along:
                for tap, peak in zip(taps, peaks, strict=True):
                    weights = _magnitude(self.vector(self.other, along | tap, mask))
                    peak.set(_largest(peak.get(), weights))
                    bits.set(bits.get() | weights)
                so_far = [peak.get() for peak in peaks]
                masked = _smallest(*so_far) < _below(_largest(*so_far), _FAINT)
                found = masked | (bits.get() & _VERY_SHORT).eq(0)
                unusual.set(found if mask is None else found & found.wrap(mask))
                leave_if(~any_lane(unusual.get()))
            alive = bits.get().ne(0)
            special.set(special.get() | any_lane(alive & unusual.get()))
            short.set(short.get() | any_lane(alive & ~_is_long(bits.get())))
        return special.get(), short.get()

    def _peak(self, tile: Point) -> Register:
        """The largest magnitude among a tile's inputs, in every lane."""
        code, peak = self.code, Variable(self.zeros())
        *height, width = [m + r - 1 for m, r in zip(self.shape, self.window, strict=True)]
        with ExitStack() as loops:
            row = {
                axis: loops.enter_context(code.loop(0, size))
                for axis, size in zip(self.cells, height, strict=False)
            }
            point, mask = loops.enter_context(self.each_vector(self.summed, tile | row))
            line = self.every(self.cells[-1:], [width], point)
            found = [_magnitude(self.vector(self.source, at, mask)) for at in line]
            peak.set(_largest(peak.get(), _largest(*found)))
        total = self.across_lanes(peak.get(), _largest)
        return Register(code, arithmetic.splat(code, total.value, self.kernel.lanes))

    def _check_windows(self, tile: Point, loud: Register, short: Register, whole: Variable) -> None:
        """Look for windows that are quiet, that equal a neighbour, or that could be summed exactly.
        A block of windows shares one position, which usually rules all of that out."""
        code = self.code
        with ExitStack() as loops:
            blocks = {}
            for axis, m, r in zip(self.cells, self.shape, self.window, strict=True):
                first = loops.enter_context(code.loop(0, m, r))
                blocks[axis] = first, code.least(code.plus(first, r), m)
            shared = tile | {axis: code.minus(stop, 1) for axis, (_, stop) in blocks.items()}
            loops.enter_context(self.when(~self._is_ordinary(shared, loud, short)))
            window = tile | {a: loops.enter_context(code.loop(*blocks[a])) for a in blocks}
            loops.enter_context(self.when(self.is_output(window)))

            def has(test: Callable[[Register], Register]) -> Register:
                with self.search() as (stop_if, found):
                    with self.each_vector(self.summed, window) as (point, mask):
                        with self.each(self.taps, point) as position:
                            stop_if(test(self.vector(self.source, position, mask)))
                return found.get()

            with self.search() as (found_if, single):
                found_if(~has(lambda x: ~(_magnitude(x) < loud)))
                with ExitStack() as around:
                    steps = [around.enter_context(code.loop(-1, 2)) for _ in self.cells]
                    moves = functools.reduce(operator.or_, map(self.integer, steps)).ne(0)
                    neighbour = self._moved(window, steps)
                    with self.when(moves & self.is_output(neighbour)):
                        found_if(self._are_equal(window, neighbour))
                with self.when(short):
                    whole.set(whole.get() | ~has(_is_long))
            self.single.set(self.single.get() | where(single.get(), self._bit(window), 0))

    def _is_ordinary(self, position: Point, loud: Register, short: Register) -> Register:
        """Whether a position is loud, unlike those around it, and long if the weights are short."""
        with self.search() as (found_if, ordinary):
            with self.each_vector(self.summed, position) as (point, mask):
                x = self.vector(self.source, point, mask)
                around = filter(any, itertools.product((-1, 0, 1), repeat=len(self.cells)))
                others = [self.vector(self.source, self._moved(point, by), mask) for by in around]
                tests = [any_lane(x.ne(other)) for other in others]
                tests += [any_lane(~(_magnitude(x) < loud)), any_lane(_is_long(x)) | ~short]
                found_if(functools.reduce(operator.and_, tests))
        return ordinary.get()

    def _moved(self, point: Point, steps: Sequence[Any]) -> Point:
        pairs = zip(self.cells, steps, strict=True)
        return point | {axis: self.code.plus(point[axis], step) for axis, step in pairs}
