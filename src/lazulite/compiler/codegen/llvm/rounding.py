"""The routine that rounds the input of a quantised layer to 8-bit codes, as `rewrite.blocks` says.

A block is four vectors of eight floats. Vector i becomes byte i of the eight words of codes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from llvmlite import ir

from lazulite.compiler.codegen.llvm import shuffles
from lazulite.compiler.codegen.llvm.polynomials import F32, I32, Register, fma
from lazulite.compiler.codegen.llvm.routines import RoutineEmitter
from lazulite.compiler.encodings import Record
from lazulite.compiler.loops.nest import Instruction

_WORDS = 8
_SMALLEST = 1e-30  # of a block's largest step, so that the reciprocal of any step is finite
# Rounding may raise a run's sum, to at most 128. Up to four equal inputs divide this one exactly.
_RUN_SUM = 120
_MULTIPLIER = 60 * _RUN_SUM  # of a block's largest run; from 8,224 its sum could overflow 32 bits


class Rounding(RoutineEmitter):
    def run(self) -> None:
        code, result = self.code, Instruction("load", "int32", (), self.kernel.effects[0].address)
        with self.each(range(self.kernel.outer), {}) as block:
            first = self.place(self.operands[0], block)
            places = (code.element(first, i * _WORDS, "float32") for i in range(4))
            parts = [Register(code, code.read(place, "float32", _WORDS)) for place in places]
            self._write_record(parts, self.place(result, block))

    def _write_record(self, parts: list[Register], at: ir.Value) -> None:
        code, (run, offset) = self.code, self.routine.settings
        record = Record.of(run)
        if run:
            steps = [_step_of_runs(parts[i], parts[i + 1], run) for i in (0, 2)]
            scale = _largest(steps) * (1 / _MULTIPLIER)
            inverse = scale.like(1) / scale
            multipliers = [_multiplier(step, inverse) for step in steps]
            inverses = [inverse / m.to("sitofp", F32) for m in multipliers]
            codes = [_nearest(part, inverses[i // 2]) for i, part in enumerate(parts)]
            total = (codes[0] + codes[1]) * multipliers[0] + (codes[2] + codes[3]) * multipliers[1]
            code.write(at, shuffles.every(code, (multipliers[0] | multipliers[1] << 16).value, run))
        else:
            scale = _largest(list(map(abs, parts))) * (1 / 127)
            inverse = scale.like(1) / scale
            codes = [_nearest(part, inverse) for part in parts]
            total = functools.reduce(operator.add, codes)
        words = functools.reduce(operator.or_, ((x & 0xFF) << 8 * i for i, x in enumerate(codes)))
        code.write(code.element(at, record.codes, "int32"), words.value)
        correction = _across(total, operator.add, _WORDS).to("sitofp", F32) * -offset * scale
        for place, x in ((record.scale, scale), (record.correction, correction)):
            code.write(code.element(at, place, "int32"), code.extract_element(x.value, I32(0)))


def _step_of_runs(a: Register, b: Register, run: int) -> Register:
    """For each run, the step at which its positive or its negative codes add up to `_RUN_SUM`."""
    a, b = (x * (0.5 / _RUN_SUM) for x in (a, b))
    return _across(abs(a) + abs(b), operator.add, run) + abs(_across(a + b, operator.add, run))


def _multiplier(step: Register, inverse: Register) -> Register:
    """A step in units of the block's scale, rounded up unless it is all but a whole number."""
    return _nearest(fma(step, inverse, 0.49), 1).call("smax", 1)


def _largest(magnitudes: list[Register]) -> Register:
    """In every lane. As integers, magnitudes keep their order, and a NaN is the largest."""

    def larger(a: Register, b: Register) -> Register:
        return a.call("umax", b)

    floor = magnitudes[0].like(_SMALLEST)
    largest = functools.reduce(larger, (x.bits() for x in (*magnitudes, floor)))
    return _across(largest, larger, _WORDS).as_float()


def _nearest(x: Register, by: Register | float) -> Register:
    """Adding 1.5 * 2^23 rounds a product to an integer, and leaves that in the low bits."""
    return fma(x, by, 1.5 * 2**23).bits() - 0x4B400000


def _across(x: Register, combine: Callable[[Register, Register], Register], run: int) -> Register:
    def combined(a: ir.Value, b: ir.Value) -> ir.Value:
        return combine(x.wrap(a), x.wrap(b)).value

    return x.wrap(shuffles.reduce_runs(x.code, x.value, combined, run))
