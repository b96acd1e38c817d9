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
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm import arithmetic, shuffles
from lazulite.compiler.codegen.llvm.polynomials import I64, Register, fma, where
from lazulite.compiler.codegen.llvm.routines import Point, RoutineEmitter, Variable, any_lane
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


class _Guard(RoutineEmitter):
    """result[cell, free] = sum(source[cell + term] * other[term, free])."""

    # A result that is 2 ** doubtful times smaller than its neighbours may be mostly their rounding
    # error, unless the magnitudes of its own terms add up to within 2 ** ample of them.
    doubtful: int
    ample: int

    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.result, self.source, self.other, self.transformed = self.operands[:4]
        self.groups, self.rows, self.cells, self.free, *roles = self.routine.roles
        self.runs, self.run_terms, self.points = roles  # a run of terms is summed in registers
        self.terms = self.search_order = self.runs + self.run_terms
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

    def is_output(self, point: Point) -> Register:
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

    def is_inaccurate(
        self, point: Point, mask: Any, results: list[Register], peak: Register
    ) -> Register:
        """Whether a cell is small beside `peak`, and not because its own terms cancel."""
        limit = _below(peak, self.doubtful)
        with self.search() as (found_if, found):
            found_if(peak > _INFINITY - 1)
            with self.when(any_lane(_smallest(*results) < limit)):
                with self.each(self.cells, point) as cell:
                    doubtful = _magnitude(self.vector(self.result, cell, mask)) < limit
                    with self.when(any_lane(doubtful) & self.is_output(cell)):
                        needed = where(doubtful, _below(peak, self.ample), 0).as_float()
                        found_if(self._falls_short(cell, mask, needed))
        return found.get()

    def _falls_short(self, cell: Point, mask: Any, needed: Register) -> Register:
        """Whether a sample of a cell's terms has less magnitude than is needed, in any lane."""
        count = functools.reduce(self.code.times, (self.ranges[a][1] for a in self.terms), 1)
        total, left = Variable(self.zeros("float32")), Variable((self.integer(count) >> 5) + 1024)
        with self.search() as (found_if, enough):
            with self.block() as give_up_if, self.each(self.search_order, cell) as term:
                x, y = self.repeated(self.source, term), self.vector(self.other, term, mask)
                total.set(fma(abs(x), abs(y), total.get()))
                found_if(~any_lane(total.get() < needed))
                left.set(left.get() - 1)
                give_up_if(left.get().eq(0))
        return ~enough.get()

    def clear(self, point: Point, mask: Any) -> None:
        with self.each(self.cells, point) as cell:
            self.code.write(self.place(self.result, cell), self.zeros("float32").value, mask)

    def add_run(self, run: Point, mask: Any) -> None:
        """Every cell adds its terms in the same order, so equal windows give equal results."""
        code, (height, *rest) = self.code, self.shape
        most = max(_MOST_ACCUMULATORS // math.prod(rest), 1)
        rows = next(n for n in range(most, 0, -1) if height % n == 0)
        with code.loop(0, height, rows) as first:
            cells = self.every(self.cells, (rows, *rest), {})
            for cell in cells:
                cell[self.cells[0]] = code.plus(first, cell[self.cells[0]])
            sums = [Variable(self.zeros("float32")) for _ in cells]
            with self.each(self.run_terms, run) as term:
                y = self.vector(self.other, term, mask)
                for cell, each in zip(cells, sums, strict=True):
                    each.set(fma(self.repeated(self.source, term | cell), y, each.get()))
            for cell, each in zip(cells, sums, strict=True):
                total = self.vector(self.result, run | cell, mask) + each.get()
                code.write(self.place(self.result, run | cell), total.value, mask)


class FilterGuard(_Guard):
    """For a filter's gradient, whose rows are the filter's summed axis.

    Sparse operands often give a tap no terms at all. Summing one vector again reads all of both
    operands, so the vectors wait in a queue and share that pass.
    """

    doubtful, ample = 9, 6

    def run(self) -> None:
        code, axes = self.code, [*self.rows, *self.groups, *self.free]
        queue, length = code.variable(I64, _QUEUE * max(len(axes), 1)), Variable(self.integer(0))

        def entry(number: Any, field: int) -> Any:
            return code.element(queue, code.plus(code.times(number, len(axes)), field), "int64")

        with self.each([*self.rows, *self.groups], {}) as row:
            with self.each_vector(self.free, row) as (point, mask):
                with self.when(self._needs_direct_sum(point, mask)):
                    self.clear(point, mask)
                    for field, axis in enumerate(axes):
                        code.store(code.i64(point[axis]), entry(length.get().value, field))
                    length.set(length.get() + 1)
                waiting = length.get()
                with self.when(waiting.eq(_QUEUE) | (waiting > 0) & self._is_last(point)):
                    with self.each(self.runs, {}) as run, code.loop(0, waiting.value) as number:
                        for field, axis in enumerate(axes):
                            run[axis] = code.load(entry(number, field), typ=I64)
                        self.add_run(run, self.mask(self.free, run))
                    length.set(0)

    def _is_last(self, point: Point) -> Register:
        last = self.flag(True)
        for axis, position in point.items():
            step = self.kernel.lanes if axis in self.free[-1:] else 1
            last &= self.integer(self.ranges[axis][1]) <= self.integer(position) + step
        return last

    def _needs_direct_sum(self, point: Point, mask: Any) -> Register:
        results, transformed = self.cell_magnitudes(point, mask), self.probed(point, mask)
        largest = _largest(*results)
        with self.search() as (found_if, found):
            found_if(largest < _below(transformed, _CANCELLED))
            found_if(self.is_inaccurate(point, mask, results, _largest(largest, transformed)))
            with self.when(any_lane(transformed > 0)):
                found_if(self._is_short(point, mask))
        return found.get()

    def _is_short(self, point: Point, mask: Any) -> Register:
        with self.search() as (found_if, long), self.each(self.terms, point) as term:
            x, y = self.repeated(self.source, term), self.vector(self.other, term, mask)
            found_if(_is_long(x) | _is_long(y))
        return ~long.get()


class TileGuard(_Guard):
    """For a convolution or its input's gradient, whose rows are tiles."""

    doubtful, ample = 11, 3

    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.window = self.routine.settings[2]
        self.taps, self.summed = self.terms[: len(self.window)], self.terms[len(self.window) :]
        self.search_order = (*self.summed, *self.taps)  # the first taps may all be padding

    def is_output(self, point: Point) -> Register:
        distances = [self.scalar(operand, point) for operand in self.operands[4:]]
        return functools.reduce(Register.__or__, distances) > -1

    def run(self) -> None:
        with self.each(self.groups, {}) as group:
            special, short = self._survey_filter(group)
            with self.each(self.rows, group) as tile:
                peak = self._peak(tile)
                with self.when(any_lane(peak > 0)):  # or else every result is 0 already
                    with self.search() as (found_if, redo_tile):
                        found_if(special)
                        self._check_windows(tile, _below(peak, _QUIET), short, found_if)
                    with self.each_vector(self.free, tile) as (point, mask):
                        with self.search() as (found_if, redo):
                            found_if(redo_tile.get())
                            results = self.cell_magnitudes(point, mask)
                            largest = _largest(*results, self.probed(point, mask))
                            found_if(self.is_inaccurate(point, mask, results, largest))
                        with self.when(redo.get()):
                            self.clear(point, mask)
                            with self.each(self.runs, point) as run:
                                self.add_run(run, mask)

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

        def larger(a: Any, b: Any) -> Any:
            return _largest(Register(code, a), Register(code, b)).value

        total = shuffles.reduce_lanes(code, peak.get().value, larger)
        return Register(code, arithmetic.splat(code, total, self.kernel.lanes))

    def _check_windows(
        self, tile: Point, loud: Register, short: Register, found_if: Callable[[Register], None]
    ) -> None:
        """Look for a window that is quiet, that could be summed exactly, or that equals a
        neighbour. A block of windows shares one position, which usually rules all of that out."""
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

            def has(test: Callable[[Point, Any], Register]) -> Register:
                with self.search() as (stop_if, found):
                    with self.each_vector(self.summed, window) as (point, mask):
                        with self.each(self.taps, point) as position:
                            stop_if(test(position, mask))
                return found.get()

            found_if(
                ~has(lambda at, mask: ~(_magnitude(self.vector(self.source, at, mask)) < loud))
            )
            with self.when(short):
                found_if(~has(lambda at, mask: _is_long(self.vector(self.source, at, mask))))
            steps = [loops.enter_context(code.loop(-1, 2)) for _ in self.cells]
            moves = functools.reduce(Register.__or__, map(self.integer, steps)).ne(0)
            with self.when(moves & self.is_output(self._moved(window, steps))):
                found_if(~has(lambda at, mask: self._differs(at, steps, mask)))

    def _is_ordinary(self, position: Point, loud: Register, short: Register) -> Register:
        """Whether a position is loud, unlike those around it, and long if the weights are short."""
        with self.search() as (found_if, ordinary):
            with self.each_vector(self.summed, position) as (point, mask):
                x = self.vector(self.source, point, mask)
                around = filter(any, itertools.product((-1, 0, 1), repeat=len(self.cells)))
                tests = [any_lane(self._differs(point, steps, mask)) for steps in around]
                tests += [any_lane(~(_magnitude(x) < loud)), any_lane(_is_long(x)) | ~short]
                found_if(functools.reduce(Register.__and__, tests))
        return ordinary.get()

    def _moved(self, point: Point, steps: Sequence[Any]) -> Point:
        pairs = zip(self.cells, steps, strict=True)
        return point | {axis: self.code.plus(point[axis], step) for axis, step in pairs}

    def _differs(self, position: Point, steps: Sequence[Any], mask: Any) -> Register:
        neighbour = self._moved(position, steps)
        return self.vector(self.source, position, mask).ne(
            self.vector(self.source, neighbour, mask)
        )
