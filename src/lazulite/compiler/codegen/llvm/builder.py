"""Loops, integers and memory accesses in LLVM IR, for the emitters of kernels."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from lazulite.compiler.codegen.llvm import arithmetic
from lazulite.compiler.codegen.llvm.lines import LineBuilder, typed
from lazulite.compiler.codegen.llvm.polynomials import I32, I64, intrinsic, suffix

POINTER = ir.PointerType()
VOID = ir.VoidType()

Integer = Any  # a Python int where it is known, or else an i64 value

_constant = functools.lru_cache(maxsize=4096)(I64)


class CodeBuilder(LineBuilder):
    """An IR builder whose integer arithmetic folds Python ints."""

    def i64(self, n: Integer) -> ir.Value:
        return _constant(n) if isinstance(n, int) else n

    def plus(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int):
            a, b = b, a
        if isinstance(a, int):
            return a + b
        return a if isinstance(b, int) and b == 0 else self.add(a, self.i64(b), flags=["nsw"])

    def times(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int):
            a, b = b, a
        if isinstance(a, int):
            return a * b
        if isinstance(b, int) and b in (0, 1):
            return a if b else 0
        return self.mul(a, self.i64(b), flags=["nsw"])

    def minus(self, a: Integer, b: Integer) -> Integer:
        return self.plus(a, -b) if isinstance(b, int) else self.sub(self.i64(a), b, flags=["nsw"])

    def least(self, a: Integer, b: Integer) -> Integer:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return intrinsic(self, "llvm.smin.i64", I64, [self.i64(a), self.i64(b)])

    def most(self, a: Integer, b: Integer) -> Integer:
        return self.minus(0, self.least(self.minus(0, a), self.minus(0, b)))

    def rounded_down(self, n: Integer, power_of_two: int) -> Integer:
        return n & -power_of_two if isinstance(n, int) else self.and_(n, I64(-power_of_two))

    def variable(self, kind: ir.Type, count: int = 1) -> ir.Value:
        """A stack slot. LLVM keeps it in a register if it is only loaded and stored whole."""
        block = self.block
        self.position_at_start(self.function.entry_basic_block)
        slot = self.alloca(kind if count == 1 else ir.ArrayType(kind, count))
        slot.align, slot.type = 64, POINTER
        self.position_at_end(block)
        return slot

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, step: int = 1, runs: bool = True
    ) -> Iterator[Integer]:
        """`for i in range(start, stop, step)`. With `runs`, it is known not to be empty."""
        if isinstance(start, int) and isinstance(stop, int) and 0 < stop - start <= step:
            yield start
            return
        before, start, stop = self.block, self.i64(start), self.i64(stop)
        body, after = self.append_basic_block(), self.append_basic_block()
        if runs:
            self.branch(body)
        else:
            self.cbranch(self.icmp_signed("<", start, stop), body, after)
        self.position_at_end(body)
        i = self.phi(I64)
        i.add_incoming(start, before)
        yield i
        following = self.plus(i, step)
        i.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, stop), body, after)
        self.position_at_end(after)

    def steps(self, lanes: int, step: Integer = 1) -> ir.Value:
        """0, step, 2 * step, ... as a vector."""
        kind = ir.VectorType(I64, lanes)
        if isinstance(step, int):
            return kind([lane * step for lane in range(lanes)])
        return self.mul(kind(list(range(lanes))), arithmetic.splat(self, step, lanes))

    def mask(self, count: Integer, lanes: int) -> ir.Value | None:
        """True in the first `count` lanes, or None if that is known to be all of them."""
        if isinstance(count, int):
            bits = [int(lane < count) for lane in range(lanes)]
            return None if all(bits) else ir.VectorType(arithmetic.I1, lanes)(bits)
        bound = arithmetic.splat(self, self.trunc(self.least(count, lanes), I32), lanes)
        return self.icmp_signed("<", ir.VectorType(I32, lanes)(list(range(lanes))), bound)

    def element(self, pointer: ir.Value, offset: Integer, dtype: str) -> ir.Value:
        """The address of an element, or a vector of addresses for a vector of offsets."""
        if isinstance(offset, int) and offset == 0:
            return pointer
        kind, index = pointer.type, f"i64 {offset}" if isinstance(offset, int) else typed(offset)
        if isinstance(getattr(offset, "type", None), ir.VectorType):
            kind = ir.VectorType(POINTER, offset.type.count)
        element = arithmetic.memory_type(dtype, 1)
        return self.line(kind, f"getelementptr {element}, {typed(pointer)}, {index}")

    def read(self, at: ir.Value, dtype: str, lanes: int, mask: ir.Value | None = None) -> ir.Value:
        """Load in memory form. Masked lanes are zero, and their memory is not touched."""
        kind = arithmetic.memory_type(dtype, lanes)
        if at.type is POINTER or not isinstance(at.type, ir.VectorType):
            if mask is None or lanes == 1:
                return self.load(at, typ=kind, align=1)
            name = f"llvm.masked.load.{suffix(kind)}.p0"
        else:
            name = f"llvm.masked.gather.{suffix(kind)}.v{lanes}p0"
        return intrinsic(self, name, kind, [at, I32(1), self._or_all(mask, lanes), kind(None)])

    def write(self, at: ir.Value, value: ir.Value, mask: ir.Value | None = None) -> None:
        lanes = getattr(value.type, "count", 1)
        if isinstance(at.type, ir.VectorType):
            name = f"llvm.masked.scatter.{suffix(value.type)}.v{lanes}p0"
        elif mask is None or lanes == 1:
            self.store(value, at, align=1)
            return
        else:
            name = f"llvm.masked.store.{suffix(value.type)}.p0"
        intrinsic(self, name, VOID, [value, at, I32(1), self._or_all(mask, lanes)])

    def read_spaced(
        self, at: ir.Value, step: int, dtype: str, lanes: int, mask: ir.Value | None
    ) -> ir.Value:
        """`read` for lanes that are a few elements apart, or that run backwards."""
        if step == -1:
            order = ir.VectorType(I32, lanes)(list(range(lanes))[::-1])
            mask = mask and self.shuffle_vector(mask, mask, order)
            whole = self.read(self.element(at, 1 - lanes, dtype), dtype, lanes, mask)
            return self.shuffle_vector(whole, whole, order)
        mask = self._spread(self._or_all(mask, lanes), step)
        whole = self.read(at, dtype, mask.type.count, mask)
        wanted = ir.VectorType(I32, lanes)([lane * step for lane in range(lanes)])
        return self.shuffle_vector(whole, whole, wanted)

    def write_spaced(self, at: ir.Value, step: int, value: ir.Value, mask: ir.Value | None) -> None:
        mask = self._spread(self._or_all(mask, value.type.count), step)
        self.write(at, self._spread(value, step), mask)

    def _spread(self, vector: ir.Value, step: int) -> ir.Value:
        """The lanes, with zeros between them."""
        n = vector.type.count
        lanes = [n if i % step else i // step for i in range(n * step)]
        return self.shuffle_vector(vector, vector.type(None), ir.VectorType(I32, len(lanes))(lanes))

    def free_registers(self) -> None:
        """Call a function that does nothing, so that LLVM keeps no vector in a register past here.

        It would otherwise hold an epilogue's constants, and spill a product's accumulators.
        """
        function = self.module.globals.get("nothing")
        if function is None:
            function = ir.Function(self.module, ir.FunctionType(VOID, []), "nothing")
            function.linkage = "internal"
            function.attributes.add("noinline")
            ir.IRBuilder(function.append_basic_block()).ret_void()
        self.call(function, [])

    def prefetch(self, at: ir.Value) -> None:
        """Ask for data to be loaded into the L2 cache."""
        intrinsic(self, "llvm.prefetch.p0", VOID, [at, I32(0), I32(2), I32(1)])

    def _or_all(self, mask: ir.Value | None, lanes: int) -> ir.Value:
        return ir.VectorType(arithmetic.I1, lanes)([1] * lanes) if mask is None else mask
