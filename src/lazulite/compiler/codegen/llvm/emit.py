"""LLVM IR for a kernel's loops and expressions."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from lazulite.compiler.codegen.kernel import Kernel, Number
from lazulite.compiler.codegen.llvm import arithmetic, shuffles
from lazulite.compiler.codegen.llvm.builder import POINTER, CodeBuilder, Integer
from lazulite.compiler.codegen.llvm.polynomials import F64, I32, I64, lanes_of
from lazulite.compiler.loops.nest import Address, Effect, Instruction
from lazulite.compiler.schedule.summary import SHORT_STRIDE

Range = tuple[Integer, Integer]


class Scope:
    """What is known inside some loops. Values that depend on the vector axis are vectors."""

    def __init__(self, outer: Scope | None = None) -> None:
        self.at: dict[int, Integer] = dict(outer.at) if outer else {}
        self.values: dict[int, ir.Value] = dict(outer.values) if outer else {}
        self.width: int = outer.width if outer else 1
        self.mask: ir.Value | None = outer.mask if outer else None
        self.reducing: bool = outer.reducing if outer else False

    def inside(self, axis: int, position: Integer) -> Scope:
        scope = Scope(self)
        scope.at[axis] = position
        return scope


class Emitter:
    """Emits `i32 kernel(ptr pointers, ptr numbers, i64 start, i64 stop)`, which returns 0 or 1."""

    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        """A number that is None is read at run time."""
        self.kernel = kernel
        self.module = ir.Module()
        addresses = [i.detail for i in kernel.code if i.op == "load"]
        addresses += [effect.address for effect in kernel.effects if effect.address]
        arrays = {address.array for address in addresses}.union((kernel.panel or ())[1:])
        self._open(numbers, sorted(arrays))
        code = self.code
        self.failed = code.variable(arithmetic.I1)
        code.store(arithmetic.I1(0), self.failed)
        # Instructions that a tile computes ahead, each with the function that fetches its value.
        self.provided: dict[int, Callable[[Scope], ir.Value]] = {}
        self.axes: list[frozenset[int]] = []
        self._find_axes()
        # A result that is ready after the last load is stored at once, which frees its register.
        last = max((i for i, x in enumerate(kernel.code) if x.op in ("load", "reduce")), default=0)
        self.early: dict[int, list[Effect]] = {}
        for effect in kernel.effects if kernel.tile is None else ():
            inside = len(self.axes[effect.value]) == kernel.outer and effect.value > last
            if effect.mode == "set" and inside and effect.address and not effect.address.lookups:
                self.early.setdefault(effect.value, []).append(effect)

    def _open(self, numbers: Sequence[int | None], arrays: list[int]) -> None:
        """Begin the function, and find its numbers, its pointers and the range of each loop."""
        kernel = self.kernel
        function = ir.Function(
            self.module, ir.FunctionType(I32, [POINTER, POINTER, I64, I64]), "kernel"
        )
        function.attributes.add("nounwind")
        self.code = code = CodeBuilder(function.append_basic_block())
        code.converts_halves = kernel.lanes >= 8  # every processor with vectors this wide has F16C
        pointers, given, start, stop = function.args

        def argument(base: ir.Value, slot: int, kind: ir.Type) -> ir.Value:
            return code.load(code.element(base, slot, "int64"), typ=kind)

        self.numbers = [argument(given, i, I64) if n is None else n for i, n in enumerate(numbers)]
        self.pointers = {n: argument(pointers, n, POINTER) for n in arrays}
        self.ranges: dict[int, Range] = {a: (0, self.number(n)) for a, n in enumerate(kernel.sizes)}
        self.start = start
        self._slice(start, stop)

    def _slice(self, start: ir.Value, stop: ir.Value) -> None:
        """Narrow the loops to one slice, and point at its task's split-K partial result."""
        code, kernel = self.code, self.kernel
        self.within_task: Integer = 0
        if kernel.partial is not None:
            period, size = (code.i64(self.number(n)) for n in kernel.partial)
            ((address, value, _),) = kernel.effects
            assert address is not None
            offset = code.mul(code.udiv(start, period), size)
            pointer = self.pointers[address.array]
            self.pointers[address.array] = code.element(pointer, offset, kernel.code[value].dtype)
            self.within_task = code.urem(start, period)
        if kernel.blocks:
            for axis, each in zip(kernel.sliced, kernel.blocks, strict=True):
                size, block = self.ranges[axis][1], code.i64(self.number(each))
                count = code.udiv(code.plus(code.minus(size, 1), block), block)
                first, start = code.mul(code.urem(start, count), block), code.udiv(start, count)
                self.ranges[axis] = first, code.least(code.plus(first, block), size)
            return
        if len(kernel.sliced) == 2:
            inner = code.i64(self.ranges[kernel.sliced[1]][1])
            iteration, first = code.udiv(start, inner), code.urem(start, inner)
            self.ranges[kernel.sliced[0]] = iteration, code.plus(iteration, 1)
            start, stop = first, code.plus(first, code.minus(stop, start))
        if kernel.sliced:
            self.ranges[kernel.sliced[-1]] = start, stop

    def _find_axes(self) -> None:
        """The axes that each instruction depends on, which say how far it can be hoisted."""
        kernel = self.kernel
        outer = frozenset(range(kernel.outer))
        for slot, (op, _, operands, detail) in enumerate(kernel.code):
            axes = frozenset[int]().union(*(self.axes[operand] for operand in operands))
            if isinstance(detail, Address):
                axes = self.axes_of(detail)
            self.axes.append(outer if op == "reduce" or slot in kernel.transposed else axes)

    def axes_of(self, at: Address) -> frozenset[int]:
        own = frozenset(axis for axis, stride in enumerate(at.strides) if stride != 0)
        return own.union(*(self.axes[value] for value, _, _ in at.lookups))

    def finish(self) -> str:
        self.code.ret(self.code.zext(self.code.load(self.failed, typ=arithmetic.I1), I32))
        return str(self.module)

    def number(self, n: Number | int) -> Integer:
        return self.numbers[n.slot] if isinstance(n, Number) else n

    def range_of(self, axis: int, scope: Scope) -> Range:
        start, stop = self.ranges[axis]
        for inner, counter, total in self.kernel.limits:
            if inner == axis:
                left = self.code.minus(self.number(total), self.code.times(scope.at[counter], stop))
                stop = self.code.least(stop, left)
        return start, stop

    def loops(self, axes: Sequence[int], scope: Scope, body: Callable[[Scope], None]) -> None:
        """Emit `body` inside these loops, computing each value as far out as it can be."""
        self.hoist(scope)
        if not axes:
            body(scope)
            return
        axis, size = axes[0], self.kernel.sizes[axes[0]]

        def inner(within: Scope) -> None:
            self.loops(axes[1:], within, body)

        if axis == self.kernel.vector_axis:
            self.lanes_loop(scope, self.kernel.width, inner)
        elif isinstance(size, int) and size:
            for position in range(size):
                inner(scope.inside(axis, position))
        else:
            with self.code.loop(*self.range_of(axis, scope)) as position:
                inner(scope.inside(axis, position))

    def lanes_loop(self, scope: Scope, width: int, body: Callable[[Scope], None]) -> None:
        """Loop over the vector axis `width` lanes at a time, then over a masked remainder."""
        code, kernel, axis = self.code, self.kernel, self.kernel.vector_axis
        assert axis is not None
        start, stop = self.range_of(axis, scope)
        whole, rest = kernel.tails
        if kernel.tile is not None and axis < kernel.outer:
            whole = not rest  # one masked version of a tile's epilogue is enough
        middle = start if not whole else stop
        if whole and rest:
            middle = code.plus(start, code.rounded_down(code.minus(stop, start), width))
        if whole:
            with code.loop(start, middle, width, runs=not rest) as position:
                within = scope.inside(axis, position)
                within.width = width
                body(within)
        if rest:
            with code.loop(middle, stop, kernel.lanes, runs=not whole) as position:
                within = scope.inside(axis, position)
                within.width = kernel.lanes
                within.mask = code.mask(code.minus(stop, position), kernel.lanes)
                body(within)

    def hoist(self, scope: Scope) -> None:
        for slot, axes in enumerate(self.axes):
            if slot not in scope.values and axes <= scope.at.keys():
                instruction = self.kernel.code[slot]
                # Inside a reduction, whatever needs its result has to wait.
                ready = instruction.op == "reduce" or all(
                    i in scope.values for i in _needs(instruction)
                )
                if ready and not (instruction.op == "reduce" and scope.reducing):
                    scope.values[slot] = self.evaluate(slot, instruction, scope)
                    for effect in self.early.get(slot, ()):
                        self._store(effect, scope)
                    for axis, start, stop in self.kernel.bounds:
                        if slot in (start, stop) and {start, stop} <= scope.values.keys():
                            self.narrow(axis, (scope.values[start], scope.values[stop]))

    def narrow(self, axis: int, bounds: Range) -> None:
        self.ranges[axis] = bounds

    def operand(self, slot: int, scope: Scope, lanes: int) -> ir.Value:
        value = scope.values[slot]
        return value if lanes_of(value.type) == lanes else arithmetic.splat(self.code, value, lanes)

    def evaluate(self, slot: int, instruction: Instruction, scope: Scope) -> ir.Value:
        code, (op, dtype, operands, detail) = self.code, instruction
        lanes = scope.width if self.kernel.vector_axis in self.axes[slot] else 1
        if slot in self.provided:
            return self.provided[slot](scope)
        if op == "constant":
            return self._constant(dtype, self.number(detail))
        if op == "slice":
            return self.start
        if op == "index":
            first, spread = self.offset(detail, scope)
            return self._offsets(first, spread, lanes) if lanes > 1 else code.i64(first)
        if op == "load":
            return self.load(detail, dtype, scope, lanes)
        if op == "reduce":
            return self._reduce(instruction, scope, lanes)
        values = [self.operand(operand, scope, lanes) for operand in operands]
        source = self.kernel.code[operands[-1]].dtype
        if op == "cast":
            return arithmetic.cast(code, values[0], source, dtype)
        return arithmetic.apply(code, op, source, *values)

    def _constant(self, dtype: str, bits: Integer) -> ir.Value:
        floating = "float" in dtype
        if isinstance(bits, int):
            value = struct.unpack("d", struct.pack("q", bits))[0] if floating else bits
            return arithmetic.constant(dtype, 1, value)
        if floating:
            return arithmetic.cast(self.code, self.code.bitcast(bits, F64), "float64", dtype)
        return arithmetic.cast(self.code, bits, "int64", dtype)

    def offset(self, at: Address, scope: Scope) -> tuple[Integer, Any]:
        """The first lane's offset, and the step from lane to lane or a vector to add to it."""
        code, lanes = self.code, self.kernel.vector_axis
        first = self.number(at.offset)
        for axis, stride in enumerate(at.strides):
            if stride != 0:
                first = code.plus(first, code.times(scope.at[axis], self.number(stride)))
        spread = 0 if lanes is None else self.number(at.strides[lanes])
        for slot, stride, size in at.lookups:
            count = lanes_of(scope.values[slot].type)

            def constant(n: Integer, count: int = count) -> ir.Value:
                return arithmetic.splat(code, code.i64(n), count)

            last = constant(code.minus(self.number(size), 1))
            index = arithmetic.apply(code, "maximum", "int64", scope.values[slot], constant(0))
            index = arithmetic.apply(code, "minimum", "int64", index, last)
            index = code.mul(index, constant(self.number(stride)))
            if count == 1:
                first = code.plus(first, index)
            else:
                spread = code.add(self._offsets(0, spread, count), index)
        return first, spread

    def _offsets(self, first: Integer, spread: Any, lanes: int) -> ir.Value:
        if isinstance(spread, int) or not isinstance(spread.type, ir.VectorType):
            spread = self.code.steps(lanes, spread)
        if isinstance(first, int) and first == 0:
            return spread
        return self.code.add(arithmetic.splat(self.code, self.code.i64(first), lanes), spread)

    def pointer(self, at: Address, dtype: str, scope: Scope, lanes: int) -> ir.Value:
        """The address of the first lane if the lanes are contiguous, or else that of each."""
        first, spread = self.offset(at, scope)
        pointer = self.code.element(self.pointers[at.array], first, dtype)
        if lanes == 1 or (isinstance(spread, int) and spread == 1):
            return pointer
        return self.code.element(pointer, self._offsets(0, spread, lanes), dtype)

    def load(self, at: Address, dtype: str, scope: Scope, lanes: int) -> ir.Value:
        if stride := self._short_step(at, lanes, reverses=True):
            first = self.pointer(at, dtype, scope, 1)
            value = self.code.read_spaced(first, stride, dtype, lanes, scope.mask)
        else:
            value = self.code.read(self._touched(at, dtype, scope, lanes), dtype, lanes, scope.mask)
        return arithmetic.from_memory(self.code, dtype, value)

    def _short_step(self, at: Address, lanes: int, reverses: bool = False) -> int:
        """The step from lane to lane, if whole vectors and a shuffle beat a gather; or else 0."""
        if lanes == 1 or self.kernel.vector_axis is None or at.lookups:
            return 0
        stride = self.number(at.strides[self.kernel.vector_axis])
        short = isinstance(stride, int) and (
            1 < stride <= SHORT_STRIDE or (reverses and stride == -1)
        )
        return stride if short else 0

    def _touched(self, at: Address, dtype: str, scope: Scope, lanes: int) -> ir.Value:
        """`pointer`, which also prefetches the next row if the schedule asks for that."""
        pointer, kernel = self.pointer(at, dtype, scope, lanes), self.kernel
        if kernel.tile is None and kernel.vector_axis and at in kernel.prefetched:
            ahead = self.number(at.strides[kernel.vector_axis - 1])
            self.code.prefetch(self.code.element(pointer, ahead, dtype))
        return pointer

    def _reduce(self, instruction: Instruction, scope: Scope, lanes: int) -> ir.Value:
        code, kernel, (_, dtype, (body,), function) = self.code, self.kernel, instruction
        across = kernel.vector_axis is not None and kernel.vector_axis >= kernel.outer
        scans = across and kernel.vector_axis in kernel.serial
        identity = identity_of(function, dtype)
        totals = {}  # by width: the main loop and the masked remainder have one each
        for width in dict.fromkeys((kernel.width, kernel.lanes) if across else (lanes,)):
            totals[width] = code.variable(arithmetic.register_type(dtype, width))
            code.store(arithmetic.constant(dtype, width, identity), totals[width])

        def combine(a: ir.Value, b: ir.Value) -> ir.Value:
            return arithmetic.apply(code, function, dtype, a, b)

        def total(width: int) -> ir.Value:
            return code.load(totals[width], typ=arithmetic.register_type(dtype, width))

        def iteration(within: Scope) -> None:
            width = within.width if across else lanes
            value = self.operand(body, within, width)
            if across and within.mask is not None:
                value = code.select(within.mask, value, arithmetic.constant(dtype, width, identity))
            if scans:
                value = combine(total(width), shuffles.scan_lanes(code, value, combine))
                code.store(shuffles.last_lane(code, value), totals[width])
            else:
                value = combine(total(width), value)
                code.store(value, totals[width])
            for effect in kernel.effects:
                if effect.mode == "running":
                    stored = kernel.code[effect.value].dtype
                    self._write(
                        effect.address, arithmetic.cast(code, value, dtype, stored), stored, within
                    )

        inner = Scope(scope)
        inner.reducing = True
        self.loops(range(kernel.outer, len(kernel.sizes)), inner, iteration)
        if not across:
            return total(lanes)
        first, *others = [shuffles.reduce_lanes(code, total(width), combine) for width in totals]
        return combine(first, others[0]) if others else first

    def effects(self, scope: Scope) -> None:
        """Every load has been made by now, so a store may overwrite what the kernel reads."""
        for effect in self.kernel.effects:
            if effect.mode == "check":
                self._check(effect, scope)
            elif effect.mode != "running" and effect not in self.early.get(effect.value, ()):
                self._store(effect, scope)

    def _store(self, effect: Effect, scope: Scope) -> None:
        assert effect.address is not None
        dtype = self.kernel.code[effect.value].dtype
        value = self.operand(effect.value, scope, scope.width)
        if effect.mode != "set":
            before = self.load(effect.address, dtype, scope, scope.width)
            partial = effect.mode == "partial"
            function = "add" if partial else effect.mode
            total = arithmetic.apply(self.code, function, dtype, before, value)
            value = self.code.select(self._begins(scope), value, total) if partial else total
        self._write(effect.address, value, dtype, scope)

    def _begins(self, scope: Scope) -> ir.Value:
        """Whether this is the first visit to a partial sum, which must overwrite it."""
        iterations = functools.reduce(
            self.code.plus, map(scope.at.get, self.kernel.serial), self.within_task
        )
        return self.code.icmp_signed("==", self.code.i64(iterations), I64(0))

    def _write(self, at: Any, value: ir.Value, dtype: str, scope: Scope) -> None:
        lanes, value = lanes_of(value.type), arithmetic.to_memory(self.code, dtype, value)
        if stride := self._short_step(at, lanes):
            self.code.write_spaced(self.pointer(at, dtype, scope, 1), stride, value, scope.mask)
        else:
            self.code.write(self._touched(at, dtype, scope, lanes), value, scope.mask)

    def _check(self, effect: Effect, scope: Scope) -> None:
        code = self.code
        bad = code.not_(self.operand(effect.value, scope, scope.width))
        if scope.mask is not None:
            bad = code.and_(bad, scope.mask)
        bits = ir.IntType(scope.width)
        bad = code.icmp_unsigned("!=", code.bitcast(bad, bits), bits(0))
        code.store(code.or_(code.load(self.failed, typ=arithmetic.I1), bad), self.failed)


def _needs(instruction: Instruction) -> list[int]:
    lookups = instruction.detail.lookups if isinstance(instruction.detail, Address) else ()
    return [*instruction.operands, *(value for value, _, _ in lookups)]


def identity_of(function: str, dtype: str) -> float:
    if function in ("add", "mul"):
        return function == "mul"
    if dtype == "bool":
        return function == "minimum"
    if "float" in dtype:
        return math.inf if function == "minimum" else -math.inf
    return np.iinfo(dtype).max if function == "minimum" else np.iinfo(dtype).min
