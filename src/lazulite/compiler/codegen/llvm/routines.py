"""What the emitters of routines share: loops over named axes, variables and early exits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import ir

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm.arithmetic import I1
from lazulite.compiler.codegen.llvm.builder import CodeBuilder, Integer
from lazulite.compiler.codegen.llvm.emit import Emitter, Scope
from lazulite.compiler.codegen.llvm.polynomials import I64, Register, intrinsic, lanes_of, vector_of
from lazulite.compiler.loops.nest import Instruction

Point = dict[int, Integer]  # a position along some axes; along the others it is 0


class Variable:
    """A register that can be assigned in branches and loops."""

    def __init__(self, first: Register) -> None:
        code: Any = first.code
        self.first = first
        self.slot = code.variable(first.value.type)
        self.set(first)

    def get(self) -> Register:
        return self.first.wrap(self.first.code.load(self.slot, typ=self.first.value.type))

    def set(self, value: Register | float) -> None:
        self.first.code.store(self.first.like(value).value, self.slot)


def any_lane(condition: Register) -> Register:
    bits = ir.IntType(lanes_of(condition.value.type))
    return condition.wrap(condition.code.bitcast(condition.value, bits)).ne(0)


class Table:
    """Records of integers, such as points, in an array on the stack."""

    def __init__(self, emitter: RoutineEmitter, fields: Sequence[Any], size: int) -> None:
        self.code, self.fields = emitter.code, fields
        self.array = self.code.variable(I64, size * max(len(fields), 1))

    def __getitem__(self, row: Integer) -> dict[Any, Integer]:
        return {field: self.code.load(at, typ=I64) for field, at in self._places(row)}

    def __setitem__(self, row: Integer, record: dict[Any, Integer]) -> None:
        for field, at in self._places(row):
            self.code.store(self.code.i64(record[field]), at)

    def _places(self, row: Integer) -> Iterator[tuple[Any, ir.Value]]:
        first = self.code.times(row, len(self.fields))
        for offset, field in enumerate(self.fields):
            yield field, self.code.element(self.array, self.code.plus(first, offset), "int64")


class RoutineEmitter(Emitter):
    """A subclass emits one routine, outer loops included, in `run`."""

    code: CodeBuilder

    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        call = kernel.code[-1]
        self.routine = call.detail
        self.operands = [kernel.code[slot] for slot in call.operands]

    def run(self) -> None:
        raise NotImplementedError

    def integer(self, n: Integer) -> Register:
        return Register(self.code, self.code.i64(n))

    def flag(self, value: bool) -> Register:
        return Register(self.code, I1(value))

    def as_bits(self, lanes: Register) -> Integer:
        return self.code.zext(self.code.bitcast(lanes.value, ir.IntType(self.kernel.lanes)), I64)

    def as_lanes(self, bits: Integer) -> Register:
        code, lanes = self.code, self.kernel.lanes
        return Register(
            code, code.bitcast(code.trunc(bits, ir.IntType(lanes)), vector_of(I1, lanes))
        )

    def scalar(self, operand: Instruction, point: Point) -> Register:
        """An operand that is an index or a constant."""
        if operand.op == "constant":
            return self.integer(self.number(operand.detail))
        return self.integer(self.offset(operand.detail, self._scope(point))[0])

    def place(self, operand: Instruction, point: Point) -> ir.Value:
        """The address of an operand that is a load."""
        return self.pointer(operand.detail, operand.dtype, self._scope(point), 1)

    def _scope(self, point: Point) -> Scope:
        scope = Scope()
        scope.at = dict.fromkeys(self.ranges, 0) | point
        return scope

    @contextmanager
    def each(self, axes: Sequence[int], point: Point) -> Iterator[Point]:
        """Loop over these axes."""
        with ExitStack() as loops:
            yield point | {a: loops.enter_context(self.code.loop(*self.ranges[a])) for a in axes}

    @contextmanager
    def each_vector(self, axes: Sequence[int], point: Point) -> Iterator[tuple[Point, Any]]:
        """Loop over these axes, the last of them a vector at a time. Gives the lanes' mask too."""
        with self.each(axes[:-1], point) as point, ExitStack() as loop:
            for axis in axes[-1:]:
                turns = self.code.loop(0, self.ranges[axis][1], self.kernel.lanes)
                point[axis] = loop.enter_context(turns)
            yield point, self.mask(axes, point)

    @contextmanager
    def each_bit(self, axis: int, bits: Register, point: Point) -> Iterator[Point]:
        """Loop over the points that lie i steps along an axis, for each bit i. One must be set."""
        code, left = self.code, Variable(bits)
        with code.loop(0, bits.call("ctpop").value):
            steps = intrinsic(code, "llvm.cttz.i64", I64, [left.get().value, I1(True)])
            yield point | {axis: code.plus(point[axis], steps)}
            left.set(left.get() & left.get() - 1)

    def mask(self, axes: Sequence[int], point: Point) -> ir.Value | None:
        """Which lanes of a vector along the last of these axes lie within it."""
        size, first = (self.ranges[axes[-1]][1], point[axes[-1]]) if axes else (1, 0)
        if isinstance(size, int) and size % self.kernel.lanes == 0:
            return None
        return self.code.mask(self.code.minus(size, first), self.kernel.lanes)

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        with self.code.if_then(condition.value):
            yield

    @contextmanager
    def block(self) -> Iterator[Callable[[Register], None]]:
        """Gives a function that jumps to the end of the block if its condition holds."""
        code = self.code
        end = code.append_basic_block()

        def leave_if(condition: Register) -> None:
            rest = code.append_basic_block()
            code.cbranch(condition.value, end, rest)
            code.position_at_end(rest)

        yield leave_if
        code.branch(end)
        code.position_at_end(end)
