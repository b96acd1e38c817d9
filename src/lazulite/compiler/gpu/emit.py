"""LLVM IR for one thread of a grid. Expressions and addresses are emitted as on the CPU.

A kernel takes a table's address, a slot of the table and an offset for each of its arrays, and the
numbers that are not baked in, or their slots. So a launch stays the same when the table changes.

Each instruction is emitted once for each point of the thread's tile on which it depends.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from llvmlite import ir

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm import arithmetic
from lazulite.compiler.codegen.llvm.builder import POINTER, VOID, CodeBuilder, Integer
from lazulite.compiler.codegen.llvm.emit import Emitter, Scope, identity_of
from lazulite.compiler.codegen.llvm.polynomials import (
    I32,
    I64,
    Register,
    intrinsic,
    lanes_of,
    width_of,
)
from lazulite.compiler.gpu import doubles
from lazulite.compiler.gpu.grids import BLOCK, WARP, Grid
from lazulite.compiler.gpu.plan import FAILED, REPORT
from lazulite.compiler.loops.nest import Address, Effect, Instruction

_GLOBAL, _SHARED = ir.PointerType(addrspace=1), ir.PointerType(addrspace=3)
_WIDEST = 16  # bytes of one access

Point = tuple[int, ...]  # within a tile
Values = dict[Point, ir.Value]  # of an instruction, at 0 along each axis that it ignores


def emit(kernel: Kernel, grid: Grid, numbers: Sequence[int | None]) -> str:
    """The IR of a kernel. Each number is baked in, or is a parameter if it is None."""
    thread = Thread(kernel, grid, numbers)
    thread.run()
    thread.code.ret_void()
    return str(thread.module)


def _alignment(kind: ir.Type) -> int:
    return min(width_of(kind) // 8 * lanes_of(kind), _WIDEST)


class _Code(CodeBuilder):
    """Accesses are aligned, or NVPTX would make them in pieces."""

    def read(self, at: ir.Value, dtype: str, lanes: int, mask: ir.Value | None = None) -> ir.Value:
        kind = arithmetic.memory_type(dtype, lanes)
        return self.load(at, typ=kind, align=_alignment(kind))

    def write(self, at: ir.Value, value: ir.Value, mask: ir.Value | None = None) -> None:
        self.store(value, at, align=_alignment(value.type))

    def frem(self, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        return doubles.fmod(self, lhs, rhs)

    def register(self, name: str) -> ir.Value:
        return self.zext(intrinsic(self, f"llvm.nvvm.read.ptx.sreg.{name}.x", I32, []), I64)

    def barrier(self) -> None:
        intrinsic(self, "llvm.nvvm.barrier.cta.sync.aligned.all", VOID, [I32(0)])

    def shuffled(self, values: Sequence[ir.Value], distance: int) -> list[ir.Value]:
        """The values of the warp's thread whose number differs in one bit. All must call this."""
        words = [word for value in values for word in self._words(value)]
        name, everyone, last = "llvm.nvvm.shfl.sync.bfly.i32", I32(-1), I32(WARP - 1)
        found = [intrinsic(self, name, I32, [everyone, x, I32(distance), last]) for x in words]
        if len(words) > len(values):
            wide = [self.zext(word, I64) for word in found]
            pairs = zip(wide[::2], wide[1::2], strict=True)
            found = [self.or_(low, self.shl(high, I64(32))) for low, high in pairs]
        kind = values[0].type
        return [self.bitcast(self.trunc(x, ir.IntType(width_of(kind))), kind) for x in found]

    def _words(self, value: ir.Value) -> list[ir.Value]:
        bits = self.bitcast(value, ir.IntType(width_of(value.type)))
        if bits.type != I64:
            return [self.zext(bits, I32)]
        return [self.trunc(bits, I32), self.trunc(self.lshr(bits, I64(32)), I32)]

    def divided(self, n: Integer, by: Integer) -> tuple[Integer, Integer]:
        if isinstance(n, int) and isinstance(by, int):
            return divmod(n, by)
        return self.udiv(self.i64(n), self.i64(by)), self.urem(self.i64(n), self.i64(by))

    def is_(self, a: Integer, relation: str, b: Integer) -> ir.Value:
        return self.icmp_unsigned(relation, self.i64(a), self.i64(b))


class Thread(Emitter):
    """Its scopes hold the first point of a tile, and `Values`."""

    code: _Code

    def __init__(self, kernel: Kernel, grid: Grid, numbers: Sequence[int | None]) -> None:
        self.grid = grid
        super().__init__(kernel, numbers)
        self.early = {}  # only one member of a team stores
        self.firsts: dict[int, Integer] = {}  # this thread's first iteration of each summed loop
        accesses = [x.detail for x in kernel.code if x.op == "load"]
        accesses += [effect.address for effect in kernel.effects if effect.address]
        self.vectors: dict[Address, int | None] = dict(zip(accesses, grid.vectors, strict=True))

    def _open(self, numbers: Sequence[int | None], arrays: list[int]) -> None:
        parameters = [_GLOBAL] + [I64] * (2 * len(arrays) + numbers.count(None))
        function = ir.Function(self.module, ir.FunctionType(VOID, parameters), "kernel")
        function.calling_convention = "ptx_kernel"
        self.code = code = _Code(function.append_basic_block())
        given = iter(function.args)
        self.table = code.addrspacecast(next(given), POINTER)
        self.pointers = {
            n: code.element(self._address_at(next(given)), next(given), "uint8") for n in arrays
        }
        self.numbers = [next(given) if n is None else n for n in numbers]
        for slot in self.grid.tabled:
            if numbers[slot] is None:
                self.numbers[slot] = self._word_at(self.numbers[slot])
        self.ranges = {axis: (0, self.number(n)) for axis, n in enumerate(self.kernel.sizes)}

    def _word_at(self, slot: Integer) -> ir.Value:
        return self.code.read(self.code.element(self.table, slot, "int64"), "int64", 1)

    def _address_at(self, slot: Integer) -> ir.Value:
        address = self.code.load(self.code.element(self.table, slot, "int64"), typ=_GLOBAL, align=8)
        return self.code.addrspacecast(address, POINTER)

    def run(self) -> None:
        code, kernel, grid = self.code, self.kernel, self.grid
        with code.if_then(code.is_(self._word_at(FAILED), "!=", 0)):
            code.ret_void()

        self.thread, results = code.register("tid"), BLOCK // grid.team
        if grid.along:
            own, self.member = code.divided(self.thread, grid.team)
        else:
            self.member, own = code.divided(self.thread, results)
        rest = self.member
        for axis, members in reversed(list(enumerate(grid.members, kernel.outer))):
            rest, first = code.divided(rest, members)
            self.firsts[axis] = code.times(first, grid.tile[axis])
        counts = {
            axis: code.divided(self.ranges[axis][1], grid.tile[axis])[0]
            for axis in range(kernel.outer)
            if axis not in kernel.serial
        }
        total = functools.reduce(code.times, counts.values(), 1)
        start = code.times(code.register("ctaid"), results)
        if not grid.tabled:
            self._tile(code.plus(start, own), total, counts)
            return
        step = code.times(code.register("nctaid"), results)
        with code.loop(start, total, step, runs=False) as start:
            self._tile(code.plus(start, own), total, counts)
            if "shared" in self.module.globals:  # before it is written again
                code.barrier()

    def _tile(self, number: ir.Value, total: Integer, counts: dict[int, Integer]) -> None:
        """Compute one of `total` tiles, of which there are `counts` along the axes."""
        code, kernel, grid = self.code, self.kernel, self.grid
        stores = code.and_(code.is_(number, "<", total), code.is_(self.member, "==", 0))
        # A thread past the end repeats the last tile, as every thread must reach each barrier.
        scope, rest = Scope(), code.least(number, code.minus(total, 1))
        for position, (axis, count) in reversed(list(enumerate(counts.items()))):
            rest, first = code.divided(rest, count) if position else (0, rest)
            scope.at[axis] = code.times(first, grid.tile[axis])
        if kernel.effects[0].mode == "count":
            stores = code.and_(stores, self._count(kernel.effects[0], scope))
        for slot, instruction in enumerate(kernel.code):
            if instruction.op == "reduce" and grid.team > 1:
                scope.values[slot] = self._of_team(instruction, self._reduce(instruction, scope, 1))
        with code.if_then(stores):
            self.loops([a for a in kernel.serial if a < kernel.outer], scope, self.effects)

    def loops(self, axes: Sequence[int], scope: Scope, body: Callable[[Scope], None]) -> None:
        self.hoist(scope)
        if not axes:
            body(scope)
            return
        axis, grid = axes[0], self.grid
        step = (
            grid.tile[axis] * grid.members[axis - self.kernel.outer] if axis in self.firsts else 1
        )
        first, stop = self.firsts.get(axis, 0), self.range_of(axis, scope)[1]
        with self.code.loop(first, stop, step, runs=False) as position:
            self.loops(axes[1:], scope.inside(axis, position), body)

    def _points(self, axes: Collection[int]) -> list[Point]:
        extents = (n if axis in axes else 1 for axis, n in enumerate(self.grid.tile))
        return list(itertools.product(*map(range, extents)))

    def _value(self, slot: int, scope: Scope, point: Point) -> ir.Value:
        axes = self.axes[slot]
        return scope.values[slot][tuple([i * (axis in axes) for axis, i in enumerate(point)])]

    def _scalar(self, scope: Scope, point: Point, slots: Iterable[int], at: Any = None) -> Scope:
        """One point of the tile, as a scope with these values and what an address needs."""
        scalar = Scope()
        if isinstance(at, Address):
            slots = (*slots, *(slot for slot, _, _ in at.lookups))
            scalar.at = {a: self.code.plus(first, point[a]) for a, first in scope.at.items()}
        scalar.values = {slot: self._value(slot, scope, point) for slot in slots}
        return scalar

    def _lanes(self, at: Address, axes: Collection[int]) -> list[list[Point]]:
        """An access's points along some axes, grouped by the vectors that hold them."""
        axis = self.vectors[at]
        if axis is None:
            return [[point] for point in self._points(axes)]
        lanes = range(self.grid.tile[axis])
        firsts = self._points(set(axes) - {axis})
        return [[(*first[:axis], i, *first[axis + 1 :]) for i in lanes] for first in firsts]

    def evaluate(self, slot: int, instruction: Instruction, scope: Scope) -> Values:
        op, dtype, operands, detail = instruction
        if op == "reduce":
            return self._reduce(instruction, scope, 1)
        if op == "load":
            return self._loaded(detail, dtype, scope)
        values = {}
        for point in self._points(self.axes[slot]):
            scalar = self._scalar(scope, point, operands, detail)
            if dtype == "float64" and op in doubles.FUNCTIONS:
                given = (Register(self.code, scalar.values[x]) for x in operands)
                values[point] = doubles.FUNCTIONS[op](*given).value
            else:
                values[point] = super().evaluate(slot, instruction, scalar)
        return values

    def _loaded(self, at: Address, dtype: str, scope: Scope) -> Values:
        code, values = self.code, {}
        for points in self._lanes(at, self.axes_of(at)):
            pointer = self.pointer(at, dtype, self._scalar(scope, points[0], (), at), 1)
            vector = code.read(pointer, dtype, len(points))
            for lane, point in enumerate(points):
                value = code.extract_element(vector, I32(lane)) if len(points) > 1 else vector
                values[point] = arithmetic.from_memory(code, dtype, value)
        return values

    def _reduce(self, instruction: Instruction, scope: Scope, lanes: int) -> Values:
        """This thread's partial results of a reduction."""
        code, kernel, (_, dtype, (body,), function) = self.code, self.kernel, instruction
        kind, outer = arithmetic.register_type(dtype, 1), kernel.outer
        totals = {point: code.variable(kind) for point in self._points(range(outer))}
        for total in totals.values():
            code.store(arithmetic.constant(dtype, 1, identity_of(function, dtype)), total)
        summed = range(outer, len(kernel.sizes))

        def combined(value: ir.Value, within: Scope, point: Point) -> ir.Value:
            if (function, kernel.code[body].op) == ("add", "mul"):
                a, b = (self._value(x, within, point) for x in kernel.code[body].operands)
                return arithmetic.multiply_add(code, dtype, a, b, value)
            return arithmetic.apply(code, function, dtype, value, self._value(body, within, point))

        def iteration(within: Scope) -> None:
            for point, total in totals.items():
                value = code.load(total, typ=kind)
                for term in self._points(summed):
                    value = combined(value, within, point[:outer] + term[outer:])
                code.store(value, total)
                for at, result, mode in kernel.effects:
                    if mode == "running":
                        stored = kernel.code[result].dtype
                        running = arithmetic.cast(code, value, dtype, stored)
                        self._write(at, running, stored, self._scalar(within, point, (), at))

        inner = Scope(scope)
        inner.reducing = True
        self.loops(summed, inner, iteration)
        return {point: code.load(total, typ=kind) for point, total in totals.items()}

    def _of_team(self, reduction: Instruction, partials: Values) -> Values:
        """Combine the members' results in a fixed tree: by shuffles, and then across warps."""
        code, dtype, team = self.code, reduction.dtype, self.grid.team
        combine = functools.partial(arithmetic.apply, code, reduction.detail, dtype)
        values, apart = list(partials.values()), 1 if self.grid.along else BLOCK // team
        end = apart * team
        while apart < min(end, WARP):
            values = list(map(combine, values, code.shuffled(values, apart)))
            apart *= 2
        if apart < end:
            kind = ir.ArrayType(arithmetic.memory_type(dtype, 1), BLOCK * len(values))
            memory = ir.GlobalVariable(self.module, kind, "shared", addrspace=3)
            memory.linkage, memory.align, memory.type = "internal", 8, _SHARED
            shared = code.addrspacecast(memory, POINTER)
            for row, value in enumerate(values):
                at = code.element(shared, code.plus(self.thread, row * BLOCK), dtype)
                code.write(at, arithmetic.to_memory(code, dtype, value))
            code.barrier()
            first = code.element(shared, code.and_(self.thread, I64(~(end - apart))), dtype)
            for row in range(len(values)):
                places = (code.element(first, row * BLOCK + i, dtype) for i in range(0, end, apart))
                found = (code.read(at, dtype, 1) for at in places)
                values[row] = functools.reduce(
                    combine, (arithmetic.from_memory(code, dtype, x) for x in found)
                )
        return dict(zip(partials, values, strict=True))

    def _store(self, effect: Effect, scope: Scope) -> None:
        code, (at, slot, mode) = self.code, effect
        if at is None:  # a count
            return
        dtype = self.kernel.code[slot].dtype
        for points in self._lanes(at, range(self.kernel.outer)):
            first = self._scalar(scope, points[0], [slot], at)
            if len(points) == 1:
                super()._store(effect, first)
                continue
            assert mode == "set"
            vector = arithmetic.memory_type(dtype, len(points))(ir.Undefined)
            for lane, point in enumerate(points):
                value = arithmetic.to_memory(code, dtype, self._value(slot, scope, point))
                vector = code.insert_element(vector, value, I32(lane))
            code.write(self.pointer(at, dtype, first, 1), vector)

    def _count(self, effect: Effect, scope: Scope) -> ir.Value:
        """Set the reduction's trip count from the data. Returns whether it is above zero."""
        scope.reducing = True  # which keeps the reduction itself for later
        self.hoist(scope)
        scope.reducing = False
        (count,) = scope.values[effect.value].values()
        self.ranges[self.kernel.outer] = 0, count
        return self.code.is_(count, "!=", 0)

    def _check(self, effect: Effect, scope: Scope) -> None:
        """A failure stops every later kernel, and is told to the host in its own memory."""
        code = self.code
        passed = functools.reduce(code.and_, scope.values[effect.value].values())
        with code.if_then(code.not_(passed)):
            code.write(code.element(self.table, FAILED, "int64"), I64(1))
            code.write(self._address_at(REPORT), I64(1))
