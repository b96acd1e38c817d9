"""LLVM IR for one thread of a grid. Expressions, addresses and stores are emitted as on the CPU.

A kernel takes a table's address, a slot of the table and an offset for each of its arrays, and the
numbers that are not baked in. So a launch stays the same when the table changes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm import arithmetic
from lazulite.compiler.codegen.llvm.builder import POINTER, VOID, CodeBuilder, Integer
from lazulite.compiler.codegen.llvm.emit import Emitter, Scope, identity_of
from lazulite.compiler.codegen.llvm.polynomials import I32, I64, Register, intrinsic, width_of
from lazulite.compiler.gpu import doubles
from lazulite.compiler.gpu.grids import BLOCK, Grid
from lazulite.compiler.gpu.plan import FAILED, REPORT
from lazulite.compiler.loops.nest import Effect, Instruction

_GLOBAL, _SHARED = ir.PointerType(addrspace=1), ir.PointerType(addrspace=3)
_FAN = 8  # partial results that a thread combines between two barriers


def emit(kernel: Kernel, grid: Grid, numbers: Sequence[int | None]) -> str:
    """The IR of a kernel. Each number is baked in, or is a parameter if it is None."""
    thread = Thread(kernel, grid, numbers)
    thread.run()
    thread.code.ret_void()
    return str(thread.module)


class _Code(CodeBuilder):
    """Accesses are aligned, or NVPTX would make them in pieces."""

    def read(self, at: ir.Value, dtype: str, lanes: int, mask: ir.Value | None = None) -> ir.Value:
        kind = arithmetic.memory_type(dtype, lanes)
        return self.load(at, typ=kind, align=width_of(kind) // 8)

    def write(self, at: ir.Value, value: ir.Value, mask: ir.Value | None = None) -> None:
        self.store(value, at, align=width_of(value.type) // 8)

    def frem(self, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        return doubles.fmod(self, lhs, rhs)

    def register(self, name: str) -> ir.Value:
        return self.zext(intrinsic(self, f"llvm.nvvm.read.ptx.sreg.{name}.x", I32, []), I64)

    def barrier(self) -> None:
        intrinsic(self, "llvm.nvvm.barrier.cta.sync.aligned.all", VOID, [I32(0)])

    def divided(self, n: ir.Value, by: Integer) -> tuple[ir.Value, ir.Value]:
        return self.udiv(n, self.i64(by)), self.urem(n, self.i64(by))

    def is_(self, a: Integer, relation: str, b: Integer) -> ir.Value:
        return self.icmp_unsigned(relation, self.i64(a), self.i64(b))


class Thread(Emitter):
    code: _Code

    def __init__(self, kernel: Kernel, grid: Grid, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.grid = grid
        self.early = {}  # only one member of a team stores
        self.strides: dict[
            int, tuple[Integer, int]
        ] = {}  # this thread's first iteration, and its step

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
        self.ranges = {axis: (0, self.number(n)) for axis, n in enumerate(self.kernel.sizes)}

    def _address_at(self, slot: Integer) -> ir.Value:
        address = self.code.load(self.code.element(self.table, slot, "int64"), typ=_GLOBAL, align=8)
        return self.code.addrspacecast(address, POINTER)

    def run(self) -> None:
        code, kernel, grid = self.code, self.kernel, self.grid
        failed = code.read(code.element(self.table, FAILED, "int64"), "int64", 1)
        with code.if_then(code.is_(failed, "!=", 0)):
            code.ret_void()

        self.thread, results = code.register("tid"), BLOCK // grid.team
        if grid.along:
            point, self.member = code.divided(self.thread, grid.team)
        else:
            self.member, point = code.divided(self.thread, results)
        point = code.plus(code.times(code.register("ctaid"), results), point)
        axes = [axis for axis in range(kernel.outer) if axis not in kernel.serial]
        total = functools.reduce(code.times, (self.ranges[a][1] for a in axes), 1)
        stores = code.and_(code.is_(point, "<", total), code.is_(self.member, "==", 0))

        # A thread past the end repeats the last point, as every thread must reach each barrier.
        scope, rest = Scope(), code.least(point, code.minus(total, 1))
        for axis in reversed(axes):
            rest, scope.at[axis] = code.divided(rest, self.ranges[axis][1])
        if kernel.effects[0].mode == "count":
            stores = code.and_(stores, self._count(kernel.effects[0], scope))
        rest = self.member
        for axis, members in reversed(list(enumerate(grid.members, kernel.outer))):
            rest, first = code.divided(rest, members)
            self.strides[axis] = first, members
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
        first, step = self.strides.get(axes[0], (0, 1))
        with self.code.loop(first, self.range_of(axes[0], scope)[1], step, runs=False) as position:
            self.loops(axes[1:], scope.inside(axes[0], position), body)

    def evaluate(self, slot: int, instruction: Instruction, scope: Scope) -> ir.Value:
        op, dtype, operands, _ = instruction
        if dtype == "float64" and op in doubles.FUNCTIONS:
            return doubles.FUNCTIONS[op](
                *(Register(self.code, scope.values[x]) for x in operands)
            ).value
        return super().evaluate(slot, instruction, scope)

    def _reduce(self, instruction: Instruction, scope: Scope, lanes: int) -> ir.Value:
        """This thread's partial result of a reduction."""
        code, kernel, (_, dtype, (body,), function) = self.code, self.kernel, instruction
        kind = arithmetic.register_type(dtype, 1)
        total = code.variable(kind)
        code.store(arithmetic.constant(dtype, 1, identity_of(function, dtype)), total)

        def iteration(within: Scope) -> None:
            value = code.load(total, typ=kind)
            if (function, kernel.code[body].op) == ("add", "mul"):
                a, b = (within.values[x] for x in kernel.code[body].operands)
                value = arithmetic.multiply_add(code, dtype, a, b, value)
            else:
                value = arithmetic.apply(code, function, dtype, value, within.values[body])
            code.store(value, total)
            for at, result, mode in kernel.effects:
                if mode == "running":
                    stored = kernel.code[result].dtype
                    self._write(at, arithmetic.cast(code, value, dtype, stored), stored, within)

        inner = Scope(scope)
        inner.reducing = True
        self.loops(range(kernel.outer, len(kernel.sizes)), inner, iteration)
        return code.load(total, typ=kind)

    def _of_team(self, reduction: Instruction, value: ir.Value) -> ir.Value:
        """Combine the members' partial results through shared memory, always in the same tree."""
        code, dtype, left = self.code, reduction.dtype, self.grid.team
        apart = 1 if self.grid.along else BLOCK // left
        leader = code.minus(self.thread, code.times(self.member, apart))
        while left > 1:
            # Each round has its own memory, so no barrier is needed before it is written.
            kind = ir.ArrayType(arithmetic.memory_type(dtype, 1), BLOCK)
            memory = ir.GlobalVariable(self.module, kind, f"shared{left}", addrspace=3)
            memory.linkage, memory.align, memory.type = "internal", 8, _SHARED
            shared = code.addrspacecast(memory, POINTER)
            code.write(
                code.element(shared, self.thread, dtype), arithmetic.to_memory(code, dtype, value)
            )
            code.barrier()
            fan = min(left, _FAN)
            left //= fan
            first = code.plus(leader, code.times(code.divided(self.member, left)[1], apart))
            places = (
                code.element(shared, code.plus(first, i * left * apart), dtype) for i in range(fan)
            )
            partials = (
                arithmetic.from_memory(code, dtype, code.read(at, dtype, 1)) for at in places
            )
            value = functools.reduce(
                functools.partial(arithmetic.apply, code, reduction.detail, dtype), partials
            )
        return value

    def _store(self, effect: Effect, scope: Scope) -> None:
        if effect.mode != "count":
            super()._store(effect, scope)

    def _count(self, effect: Effect, scope: Scope) -> ir.Value:
        """Set the reduction's trip count from the data. Returns whether it is above zero."""
        scope.reducing = True  # which keeps the reduction itself for later
        self.hoist(scope)
        scope.reducing = False
        self.ranges[self.kernel.outer] = 0, scope.values[effect.value]
        return self.code.is_(scope.values[effect.value], "!=", 0)

    def _check(self, effect: Effect, scope: Scope) -> None:
        """A failure stops every later kernel, and is told to the host in its own memory."""
        code = self.code
        with code.if_then(code.not_(scope.values[effect.value])):
            code.write(code.element(self.table, FAILED, "int64"), I64(1))
            code.write(self._address_at(REPORT), I64(1))
