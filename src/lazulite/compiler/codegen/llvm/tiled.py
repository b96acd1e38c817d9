"""Kernels that work a tile at a time: contractions and transpositions.

A tile is computed in registers and put on the stack. The kernel's expressions then run over it in
ordinary loops, so their code appears once, however large the tile is.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from llvmlite import ir

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm import arithmetic, block_dots, dot_products, lookahead, shuffles
from lazulite.compiler.codegen.llvm.builder import Integer
from lazulite.compiler.codegen.llvm.emit import Emitter, Range, Scope
from lazulite.compiler.codegen.llvm.guards import FilterGuard, TileGuard
from lazulite.compiler.codegen.llvm.polynomials import Register
from lazulite.compiler.codegen.llvm.rounding import Rounding
from lazulite.compiler.codegen.llvm.routines import Variable, any_lane
from lazulite.compiler.codegen.llvm.sorting import InsertionSort, RadixSort
from lazulite.compiler.loops.nest import Address, Instruction

_ROUTINES = {
    "guard_tiles": TileGuard,
    "guard_filter": FilterGuard,
    "insertion_sort": InsertionSort,
    "radix_sort": RadixSort,
    "round": Rounding,
}


def emit(kernel: Kernel, numbers: Sequence[int | None]) -> str:
    """The IR of a kernel. Each number is baked in, or read at run time if it is None."""
    emitter: Emitter
    if kernel.code[-1].op == "routine":
        emitter = _ROUTINES[kernel.code[-1].detail.name](kernel, numbers)
        emitter.run()
    elif kernel.tile is None:
        emitter = Emitter(kernel, numbers)
        emitter.loops(range(kernel.outer), Scope(), emitter.effects)
    else:
        emitter = Tiled(kernel, numbers)
        emitter.tiles(0, Scope(), {})
    return emitter.finish()


class Tiled(Emitter):
    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.counts = dict(kernel.tile or ())
        self.in_lanes = kernel.vector_axis in self.counts  # or else the vector axis is summed
        # The tile on the stack is row-major, with the lanes last.
        self.order = sorted(self.counts, key=lambda axis: axis == kernel.vector_axis)
        self.spans = {a: self.counts[a] * self._unit(a) for a in self.order}
        self.whole = dict(self.ranges)
        self.gap: Any = None  # between the cells along axis 0, if the kernel is `in_streams`

    def narrow(self, axis: int, bounds: Range) -> None:
        self.ranges[axis] = self.whole[axis] = bounds

    def _unit(self, axis: int) -> int:
        return self.kernel.lanes if axis == self.kernel.vector_axis else 1

    def tiles(self, axis: int, scope: Scope, firsts: dict[int, Integer]) -> None:
        """Loop over the outer axes from this one on, in steps of a tile."""
        if self.kernel.panel and axis == self.kernel.panel[0]:
            self._pack(scope, firsts)
        if axis == self.kernel.outer:
            self._tile(scope, firsts)
            return
        self.hoist(scope)
        (start, stop), step = self.whole[axis], self.spans.get(axis, 1)
        if self.kernel.in_streams and axis == 0:
            length = self.code.i64(self.code.plus(self.code.minus(stop, start), step - 1))
            self.gap = self.code.udiv(length, self.code.i64(step))
            stop, step = self.code.plus(start, self.gap), 1
        with self.code.loop(start, stop, step) as position:
            if axis in self.counts:
                self.tiles(axis + 1, scope, firsts | {axis: position})
            else:
                self.tiles(axis + 1, scope.inside(axis, position), firsts)

    def _tile(self, scope: Scope, firsts: dict[int, Integer]) -> None:
        code = self.code
        if self.kernel.transposed:
            for slot in self.kernel.transposed:
                self._transpose(slot, scope, firsts)
        else:
            self._contraction(scope, firsts)
        for axis, first in firsts.items():
            self.ranges[axis] = (
                first,
                code.least(code.plus(first, self.spans[axis]), self.whole[axis][1]),
            )
        if self.gap is None:
            self.loops(self.order, scope, self._epilogue)
            return
        with code.loop(code.i64(firsts[0]), self.whole[0][1], self.gap) as position:
            self.loops(self.order[1:], scope.inside(0, position), self._epilogue)

    def _epilogue(self, scope: Scope) -> None:
        """Before AVX-512, a masked store can take ten times as long, so whole vectors avoid it."""
        if scope.mask is None or isinstance(scope.mask, ir.Constant) or self.kernel.lanes > 8:
            self.effects(scope)
            return
        unmasked = Scope(scope)
        unmasked.mask = None
        with self.code.if_else(any_lane(~Register(self.code, scope.mask)).value) as branches:
            for branch, within in zip(branches, (scope, unmasked), strict=True):
                with branch:
                    self.effects(within)

    def _provide(self, slot: int, values: Sequence[ir.Value], origins: dict[int, Integer]) -> None:
        """Put a tile's values on the stack, from where the loops over it will fetch them."""
        code, dtype = self.code, self.kernel.code[slot].dtype
        each = getattr(values[0].type, "count", 1)
        if self.in_lanes and self.kernel.tails[1]:  # the last vector may start within the tile's
            values = [*values, values[0].type(None)]
        stack = code.variable(arithmetic.memory_type(dtype, 1), max(2, each * len(values)))
        for position, value in enumerate(values):
            code.write(code.element(stack, position * each, dtype), value)

        def fetch(scope: Scope) -> ir.Value:
            offset = 0
            for axis in self.order:
                within = code.minus(scope.at[axis], origins[axis])
                within = code.udiv(within, self.gap) if self.gap and axis == 0 else within
                offset = code.plus(code.times(offset, self.spans[axis]), within)
            value = code.read(code.element(stack, offset, dtype), dtype, scope.width)
            return arithmetic.from_memory(code, dtype, value)

        self.provided[slot] = fetch

    def _transpose(self, slot: int, scope: Scope, firsts: dict[int, Integer]) -> None:
        code, kernel, (_, dtype, _, at) = self.code, self.kernel, self.kernel.code[slot]
        across, lanes = self.order
        mask = self._mask(across, firsts[across], kernel.lanes)
        last = code.minus(code.minus(self.whole[lanes][1], 1), firsts[lanes])
        corner = scope.inside(across, firsts[across]).inside(lanes, firsts[lanes])
        first, stride = self.pointer(at, dtype, corner, 1), self.number(at.strides[lanes])
        rows = []
        for lane in range(kernel.lanes):  # lanes past the end read the last one again
            row = code.least(lane, last) if kernel.tails[1] else lane
            pointer = code.element(first, code.times(row, stride), dtype)
            rows.append(code.read(pointer, dtype, kernel.lanes, mask))
        self._provide(slot, shuffles.transpose(code, rows), firsts)

    def _mask(self, axis: int, first: Integer, lanes: int) -> ir.Value | None:
        start, stop = self.whole[axis]
        if isinstance(start, int) and isinstance(stop, int) and stop % lanes == 0:
            return None
        return self.code.mask(self.code.minus(stop, first), lanes)

    def _corner(self, scope: Scope, firsts: dict[int, Integer]) -> tuple[Scope, ir.Value | None]:
        """A contraction's first cell, and the mask of its last vector. This also sets `shifts`.

        A tile that would overhang is moved back, and the loops over it skip what is done. So its
        loads need no mask, unless the vector loop may be shorter than the tile.
        """
        code, kernel, vector = self.code, self.kernel, self.kernel.lanes
        corner = Scope(scope)
        corner.reducing = True
        self.hoist(corner)  # with no outer loop, nothing has computed the operands' offsets yet
        for axis, first in firsts.items():
            start, stop = self.whole[axis]
            unit = self._unit(axis) if axis in kernel.short else 1
            end = code.rounded_down(code.plus(stop, unit - 1), unit)
            fits = isinstance(start, int) and isinstance(end, int) and end % self.spans[axis] == 0
            fits = fits or self.spans[axis] == unit
            corner.at[axis] = (
                first if fits else code.least(first, code.minus(end, self.spans[axis]))
            )
        # If a loop is shorter than the tile, the cells before its start read the first instead.
        # That may be up to a vector past the end of an array, so buffers have room to spare.
        self.shifts = {
            axis: [position * self._unit(axis) for position in range(count)]
            for axis, count in self.counts.items()
        }
        for axis in filter(firsts.__contains__, kernel.short):
            before = code.minus(self.whole[axis][0], corner.at[axis])
            self.shifts[axis][:-1] = [code.most(shift, before) for shift in self.shifts[axis][:-1]]
        if self.gap:  # a cell past the end reads the last one again
            corner.at[0], room = firsts[0], code.minus(code.minus(self.whole[0][1], 1), firsts[0])
            self.shifts[0] = [
                code.least(code.times(self.gap, i), room) for i in range(self.counts[0])
            ]
        last_mask = None
        if kernel.vector_axis in kernel.short and kernel.tails[1]:
            lanes = self.order[-1]
            last_mask = self._mask(
                lanes, code.plus(corner.at[lanes], self.spans[lanes] - vector), vector
            )
        return corner, last_mask

    def _pack(self, scope: Scope, firsts: dict[int, Integer]) -> None:
        """Copy the columns of the tiles to come to the panel, in the order of their use."""
        code, kernel = self.code, self.kernel
        reduction = next(x for x in kernel.code if x.op == "reduce")
        columns = kernel.code[reduction.operands[0]].operands[1]
        (corner, mask), places = self._corner(scope, firsts), self._panel(columns)

        def iteration(within: Scope) -> None:
            fetch = self.factor(columns, within, mask)[0]
            for cell, place in places().items():
                code.write(place, fetch(cell))

        self._summed(kernel.outer, corner, iteration)

    def _panel(self, slot: int) -> Callable[[], dict[tuple[int, ...], ir.Value]]:
        """A function that gives the places of the next iteration's vectors, by cell."""
        assert self.kernel.panel is not None
        code, (loop, pointer), dtype = self.code, self.kernel.panel, self.kernel.code[slot].dtype
        cells = list(
            itertools.product(*(range(self.counts[a] if a < loop else 1) for a in self.order))
        )
        cursor = Variable(Register(code, self.pointers[pointer]))

        def places() -> dict[tuple[int, ...], ir.Value]:
            first = cursor.get().value
            *found, end = (
                code.element(first, i * self.kernel.lanes, dtype) for i in range(len(cells) + 1)
            )
            cursor.set(Register(code, end))
            return dict(zip(cells, found, strict=True))

        return places

    def _contraction(self, scope: Scope, firsts: dict[int, Integer]) -> None:
        code, kernel, vector = self.code, self.kernel, self.kernel.lanes
        slot, reduction = next((i, x) for i, x in enumerate(kernel.code) if x.op == "reduce")
        kind = arithmetic.register_type(reduction.dtype, vector)

        corner, last_mask = self._corner(scope, firsts)
        cells = list(itertools.product(*(range(self.counts[axis]) for axis in self.order)))
        for at in kernel.prefetched:
            self._prefetch_tile(at, corner)
        if len(kernel.code) > slot + 2 or kernel.tails[1]:  # more than a cast, or a mask
            code.free_registers()
        totals = [code.variable(kind) for _ in cells]
        for total in totals:
            code.store(arithmetic.constant(reduction.dtype, vector, 0), total)

        multiply_add = functools.partial(arithmetic.multiply_add, code, reduction.dtype)
        if (product := kernel.code[reduction.operands[0]]).op == "dot":
            multiply_add = functools.partial(dot_products.INSTRUCTIONS[product.detail], code)

        rows, columns = product.operands[:2]
        places = self._panel(columns) if kernel.panel else None
        paired, look_ahead = self._reads_pairs(rows, columns), None
        if kernel.looks_ahead:
            _, dtype, _, at = self._load_of(columns)
            look_ahead = lookahead.pacer(self, at, dtype, corner, firsts)

        def iteration(within: Scope) -> None:
            if look_ahead:
                look_ahead()
            factors = [
                self.factor(rows, within, last_mask),
                self.factor(columns, within, last_mask, places and places(), paired),
            ]
            if kernel.next_rows is not None:
                self._prefetch(kernel.next_rows, rows, within)
            if kernel.next_columns is not None:
                self._prefetch_columns(kernel.next_columns, columns, within)
            # The factor with fewer loads is held in registers, while the other streams past it.
            streamed = max(factors, key=lambda factor: factor[1])[2]
            for cell, total in sorted(
                zip(cells, totals, strict=True), key=lambda x: streamed(x[0])
            ):
                a, b = (fetch(cell) for fetch, _, _ in factors)
                code.store(multiply_add(a, b, code.load(total, typ=kind)), total)

        if product.op == "block_dot":
            sums = block_dots.BlockSums(self, product, last_mask)
            sums.add_to(dict(zip(cells, totals, strict=True)), corner)
        else:
            self._summed(kernel.outer, corner, iteration)
        results = [code.load(total, typ=kind) for total in totals]
        for i in range(0, len(results), 2) if paired else ():
            results[i : i + 2] = shuffles.interleave(code, *results[i : i + 2])
        if not self.in_lanes:

            def add(a: ir.Value, b: ir.Value) -> ir.Value:
                return arithmetic.apply(code, "add", reduction.dtype, a, b)

            groups = [results[i : i + vector] for i in range(0, len(results), vector)]
            results = [shuffles.reduce_many(code, group, add) for group in groups]
        results = [arithmetic.to_memory(code, reduction.dtype, result) for result in results]
        self._provide(slot, results, corner.at)

    def _reads_pairs(self, rows: int, columns: int) -> bool:
        """Whether two neighbouring vectors of the tile hold its even and its odd columns.

        A word of two bfloat16 columns then widens with one shift and one mask. Widening each vector
        in order takes twice the instructions, on the units that also multiply.
        """
        kernel, axis = self.kernel, self.kernel.vector_axis
        _, dtype, _, at = self._load_of(columns)
        if axis not in self.counts or self.counts[axis] % 2 or axis in kernel.short or kernel.panel:
            return False
        widens = dtype == "bfloat16" and kernel.code[columns].dtype == "float32"
        return widens and at.strides[axis] == 1 and self._load_of(rows).detail.strides[axis] == 0

    def _prefetch(self, axis: int, slot: int, scope: Scope) -> None:
        """Each iteration prefetches part of a row of the next tile. A bad address is harmless."""
        code, count = self.code, self.counts[axis]
        _, dtype, _, at = self._load_of(slot)
        iteration = code.i64(scope.at[len(self.kernel.sizes) - 1])
        row = code.plus(code.and_(iteration, code.i64((1 << (count - 1).bit_length()) - 1)), count)
        ahead = 32 if at.strides[axis] == 1 else code.times(row, self.number(at.strides[axis]))
        code.prefetch(code.element(self.pointer(at, dtype, scope, 1), ahead, dtype))

    def _prefetch_columns(self, axis: int, slot: int, scope: Scope) -> None:
        """Prefetch what the same iteration of the next tile along this axis will load."""
        code, (_, dtype, _, at) = self.code, self._load_of(slot)
        ahead = code.times(self.number(at.strides[axis]), self.spans.get(axis, 1))
        self._prefetch_row(code.element(self.pointer(at, dtype, scope, 1), ahead, dtype), dtype)

    def _prefetch_row(self, first: ir.Value, dtype: str) -> None:
        for offset in range(0, self.spans[self.order[-1]], 16):
            self.code.prefetch(self.code.element(first, offset, dtype))

    def _prefetch_tile(self, at: Address, corner: Scope) -> None:
        code, accesses = (
            self.code,
            [(x.detail, x.dtype) for x in self.kernel.code if x.op == "load"],
        )
        accesses += [(e.address, self.kernel.code[e.value].dtype) for e in self.kernel.effects]
        dtype = next(dtype for other, dtype in accesses if other.array == at.array)
        scope = Scope(corner)
        with ExitStack() as loops:
            for axis in self.order[:-1]:
                iteration = loops.enter_context(code.loop(0, self.counts[axis]))
                scope.at[axis] = code.plus(corner.at[axis], iteration)
            self._prefetch_row(self.pointer(at, dtype, scope, 1), dtype)

    def _load_of(self, slot: int) -> Instruction:
        found = self.kernel.code[slot]
        return self.kernel.code[found.operands[0]] if found.op == "cast" else found

    def _summed(self, axis: int, scope: Scope, body: Callable[[Scope], None]) -> None:
        if axis == len(self.kernel.sizes):
            body(scope)
        elif axis == self.kernel.vector_axis:
            self.lanes_loop(scope, self.kernel.lanes, lambda s: self._summed(axis + 1, s, body))
        elif isinstance(size := self.kernel.sizes[axis], int) and size:
            for position in range(size):
                self.code.barrier()  # or overlapping windows would share loads, and spill sums
                self._summed(axis + 1, scope.inside(axis, position), body)
        else:
            with self.code.loop(*self.range_of(axis, scope)) as position:
                self._summed(axis + 1, scope.inside(axis, position), body)

    def factor(
        self,
        slot: int,
        scope: Scope,
        last_mask: ir.Value | None,
        packed: Any = None,
        paired: bool = False,
    ) -> tuple[Any, int, Any]:
        """For one operand of a contraction: a function that loads it for a cell of the tile, the
        number of distinct loads, and a function from a cell to the key of its load.

        `packed` has the places of its vectors in the panel, if it is to be read from there.
        `paired` is explained in `_reads_pairs`.
        """
        code, kernel = self.code, self.kernel
        wanted = kernel.code[slot]
        _, dtype, _, at = self._load_of(slot)
        used = [i for i, axis in enumerate(self.order) if at.strides[axis] != 0]
        first, spread = self.offset(at, scope)
        origin = code.element(self.pointers[at.array], first, dtype)
        lanes = (
            1 if kernel.vector_axis is None or at.strides[kernel.vector_axis] == 0 else kernel.lanes
        )
        loaded: dict[tuple[int, ...], ir.Value] = {}

        def which(cell: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(cell[i] for i in used)

        def fetch(cell: tuple[int, ...]) -> ir.Value:
            if which(cell) not in loaded and packed:
                place = next(x for other, x in packed.items() if which(other) == which(cell))
                loaded[which(cell)] = code.read(place, wanted.dtype, lanes)
            elif which(cell) not in loaded:
                offset = 0
                for i in used:
                    stride = self.number(at.strides[self.order[i]])
                    offset = code.plus(
                        offset, code.times(stride, self.shifts[self.order[i]][cell[i]])
                    )
                pointer = code.element(origin, offset, dtype)
                if paired:
                    first = code.element(pointer, cell[-1] % 2 * -lanes, dtype)
                    words = Register(code, code.read(first, "uint32", lanes))
                    for half, bits in enumerate((words << 16, words & -0x10000)):
                        vector = cell[-1] // 2 * 2 + half
                        loaded[which((*cell[:-1], vector))] = bits.as_float().value
                    return loaded[which(cell)]
                if lanes > 1 and at.strides[kernel.vector_axis] != 1:
                    pointer = code.element(pointer, code.steps(lanes, spread), dtype)
                is_last = self.in_lanes and cell[-1] == self.counts[self.order[-1]] - 1
                value = code.read(pointer, dtype, lanes, last_mask if is_last else scope.mask)
                value = arithmetic.cast(
                    code, arithmetic.from_memory(code, dtype, value), dtype, wanted.dtype
                )
                if lanes == 1:
                    value = arithmetic.splat(code, value, kernel.lanes)
                    if scope.mask is not None:
                        value = code.select(scope.mask, value, value.type(None))
                loaded[which(cell)] = value
            return loaded[which(cell)]

        return fetch, math.prod(self.counts[self.order[i]] for i in used), which
