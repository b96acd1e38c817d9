"""The routines that sort each row's integer keys, and store the positions of the smallest.

An *entry* is an integer of twice a key's width, with the key above its position. No two entries are
equal, so any sort of them is a stable sort of the keys.
"""

# Each `with` here is a loop or a branch of the emitted code, so they read best nested.

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.codegen.llvm import arithmetic
from lazulite.compiler.codegen.llvm.polynomials import I64, Register
from lazulite.compiler.codegen.llvm.routines import RoutineEmitter, Variable, any_lane
from lazulite.compiler.loops.nest import Instruction

_DIGIT = 8  # bits that each pass of the radix sort orders by
_BUCKETS = 1 << _DIGIT


class _Sort(RoutineEmitter):
    def __init__(self, kernel: Kernel, numbers: Sequence[int | None]) -> None:
        super().__init__(kernel, numbers)
        self.dtype = self.operands[0].dtype
        self.key = arithmetic.memory_type(self.dtype, 1)
        self.entry = ir.IntType(2 * self.key.width)
        self.size, self.wanted = (self.scalar(operand, {}) for operand in self.operands[1:3])

    def run(self) -> None:
        result = Instruction("load", "int64", (), self.kernel.effects[0].address)
        with self.each(range(self.kernel.outer), {}) as row:
            entries, out = self.sort(self.place(self.operands[0], row)), self.place(result, row)
            with self.code.loop(0, self.wanted.value) as i:
                position = self.get(entries, i, self.entry).to("trunc", self.key).to("zext", I64)
                self.put(out, i, position)

    def sort(self, keys: ir.Value) -> ir.Value:
        """The address of the sorted entries."""
        raise NotImplementedError

    def at(self, array: ir.Value, i: Any, kind: ir.Type) -> ir.Value:
        i = i.value if isinstance(i, Register) else self.code.i64(i)
        return self.code.gep(array, [i], source_etype=kind)

    def get(self, array: ir.Value, i: Any, kind: ir.Type) -> Register:
        return Register(self.code, self.code.load(self.at(array, i, kind), typ=kind, align=1))

    def put(self, array: ir.Value, i: Any, x: Register) -> None:
        self.code.store(x.value, self.at(array, i, x.value.type), align=1)

    def key_of(self, entry: Register) -> Register:
        return (entry >> self.key.width).to("trunc", self.key)

    def entry_for(self, key: Register, position: Any) -> Register:
        low = self.integer(position).to("zext", self.entry)
        return key.to("zext", self.entry) << self.key.width | low


class InsertionSort(_Sort):
    """Keeps the best few in order. Most vectors of a long row hold nothing better than the last."""

    def sort(self, keys: ir.Value) -> ir.Value:
        code, lanes, last = self.code, self.kernel.lanes, self.wanted - 1
        best, worst = self.at(keys, self.size, self.key), Variable(Register(code, self.key(0)))
        with code.loop(0, self.size.value, lanes) as first:
            stop = code.least(code.plus(first, lanes), self.size.value)
            skips = Variable(self.flag(False))
            with self.when(
                (last < self.integer(first)) & (self.integer(first) + lanes <= self.size)
            ):
                vector = code.read(self.at(keys, first, self.key), self.dtype, lanes)
                bound = arithmetic.splat(code, worst.get().value, lanes)
                skips.set(~any_lane(Register(code, vector) < Register(code, bound)))
            with self.when(~skips.get()), code.loop(first, stop) as i:
                key, count = self.get(keys, i, self.key), self.integer(i)
                with self.when((count <= last) | (key < worst.get())):
                    end = count.call("smin", last)
                    self._insert(best, end, self.entry_for(key, i))
                    worst.set(self.key_of(self.get(best, end, self.entry)))
        return best

    def _insert(self, best: ir.Value, end: Register, entry: Register) -> None:
        """Put an entry in its place among those before `end`."""
        place = Variable(end)
        with self.block() as leave_if, self.code.loop(0, end.value, runs=False):
            before = self.get(best, place.get() - 1, self.entry)
            leave_if(before < entry)
            self.put(best, place.get(), before)
            place.set(place.get() - 1)
        self.put(best, place.get(), entry)


class RadixSort(_Sort):
    """Fills a buffer with the keys that can still be among the best, and sorts it whenever it is
    full. For a whole sort, the buffer holds the row."""

    def sort(self, keys: ir.Value) -> ir.Value:
        code, room = self.code, self.scalar(self.operands[3], {})
        first = self.at(keys, self.size, self.key)
        planes = first, self.at(first, room, self.entry)
        self.source, self.target = (Variable(Register(code, plane)) for plane in planes)
        length, position = Variable(self.integer(0)), Variable(self.integer(0))
        worst = Variable(Register(code, self.key((1 << self.key.width - 1) - 1)))
        with self.block() as finish_if, code.loop(0, self.size.value):
            with self.block() as stop_if, code.loop(position.get().value, self.size.value) as i:
                key = self.get(keys, i, self.key)
                position.set(self.integer(i) + 1)
                with self.when(key <= worst.get()):
                    self.put(self.source.get().value, length.get(), self.entry_for(key, i))
                    length.set(length.get() + 1)
                    stop_if(length.get().eq(room))
            self._sort_buffer(length.get())
            finish_if(position.get().eq(self.size))
            length.set(self.wanted)
            worst.set(self.key_of(self.get(self.source.get().value, self.wanted - 1, self.entry)))
        return self.source.get().value

    def _sort_buffer(self, length: Register) -> None:
        """Order by the lowest digit first, and skip each digit that all keys share."""
        code, digits = self.code, self.key.width // _DIGIT
        counts = code.variable(I64, digits * _BUCKETS)
        with code.loop(0, digits * _BUCKETS) as i:
            self.put(counts, i, self.integer(0))
        with code.loop(0, length.value) as i:
            entry = self.get(self.source.get().value, i, self.entry)
            for digit in map(self.integer, range(digits)):
                self._count(counts, self._bucket(entry, digit))
        with code.loop(0, digits) as turn:
            digit, before, after = self.integer(turn), self.source.get(), self.target.get()
            shared = self._bucket(self.get(before.value, 0, self.entry), digit)
            with self.when(self.get(counts, shared, I64) < length):
                total = Variable(self.integer(0))
                with code.loop(0, _BUCKETS) as i:
                    bucket = digit * _BUCKETS + self.integer(i)
                    count = self.get(counts, bucket, I64)
                    self.put(counts, bucket, total.get())
                    total.set(total.get() + count)
                with code.loop(0, length.value) as i:
                    entry = self.get(before.value, i, self.entry)
                    self.put(after.value, self._count(counts, self._bucket(entry, digit)), entry)
                self.source.set(after)
                self.target.set(before)

    def _bucket(self, entry: Register, digit: Register) -> Register:
        key = (self.key_of(entry) ^ -(1 << self.key.width - 1)).to("zext", I64)  # now unsigned
        return digit * _BUCKETS + (key >> digit * _DIGIT & _BUCKETS - 1)

    def _count(self, counts: ir.Value, bucket: Register) -> Register:
        """Add one to a bucket's count, and give what it was."""
        count = self.get(counts, bucket, I64)
        self.put(counts, bucket, count + 1)
        return count
