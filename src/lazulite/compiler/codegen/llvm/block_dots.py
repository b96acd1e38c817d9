"""The summed loops of a contraction with a block-quantised matrix, for one register tile.

A block's products are summed in integers. That sum is then scaled, and added to a float total.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from llvmlite import ir

from lazulite.compiler.codegen.llvm import dot_products
from lazulite.compiler.codegen.llvm.builder import Integer
from lazulite.compiler.codegen.llvm.emit import Scope
from lazulite.compiler.codegen.llvm.polynomials import F32, I32, Register, fma
from lazulite.compiler.loops.nest import Address, Instruction

if TYPE_CHECKING:
    from lazulite.compiler.codegen.llvm.tiled import Tiled

Cell = tuple[int, ...]
Fetch = Callable[[Cell], ir.Value]
Unpack = Callable[[Register], Register]
Term = tuple[dict[Cell, Register], Fetch]

_AHEAD = 256  # words of a panel; the hardware's prefetcher stops at the end of every page


class BlockSums:
    """The integer sums of one tile. The operands are those of `lower.blocks`."""

    def __init__(self, tiled: Tiled, product: Instruction, mask: ir.Value | None) -> None:
        self.tiled, self.code, self.mask = tiled, tiled.code, mask
        (chosen, self.bits), kernel = product.detail, tiled.kernel
        self.instruction, self.run = dot_products.BLOCK_INSTRUCTIONS[chosen.name], chosen.run
        first, self.words, self.scales, *rest = product.operands
        self.input_scales, self.corrections, *others = rest
        self.inputs = [first] if self.run else [first, *others]
        self.multipliers = others[0] if self.run else -1
        self.group, self.block, self.word = range(kernel.outer, len(kernel.sizes))
        self.floats, width = ir.VectorType(F32, kernel.lanes), self.instruction.sum_bits
        self.narrow = ir.VectorType(ir.IntType(width), kernel.lanes * 32 // width)
        self.integers = ir.VectorType(I32, kernel.lanes) if self.run else self.narrow

    def add_to(self, totals: dict[Cell, ir.Value], corner: Scope) -> None:
        """Add the whole sum to each cell's total."""
        code, row = self.code, self.tiled.factor(self.inputs[0], self._first(corner), self.mask)[2]
        # By rows, so that each word of the input is broadcast once, and is soon done with.
        self.sums = {cell: code.variable(self.integers) for cell in sorted(totals, key=row)}
        with code.loop(*self.tiled.range_of(self.group, corner)) as group:
            for block in range(2):
                scope = corner.inside(self.group, group).inside(self.block, block)
                for variable in self.sums.values():
                    code.store(self.integers(None), variable)
                # Unrolled, LLVM would regroup these sums, and spill most of the tile to do so.
                with code.loop(0, self.bits // (self.run or 1)) as position:
                    (self._add_run if self.run else self._add_word)(scope, position)
                self._scale(scope, totals, second=block == 1)

    def _first(self, corner: Scope) -> Scope:
        return corner.inside(self.group, 0).inside(self.block, 0).inside(self.word, 0)

    def _fetcher(self, operand: int, scope: Scope) -> Fetch:
        """A function that loads an operand for a cell. Cells that share a value share the load."""
        fetch: Fetch = self.tiled.factor(operand, scope, self.mask)[0]
        return fetch

    def _unpacked(self, operand: int, scope: Scope, how: Unpack) -> dict[Cell, Register]:
        """A function of each cell's word of the matrix, computed once for each distinct word."""
        fetch = self._fetcher(operand, scope)
        unpack = functools.cache(lambda word: how(Register(self.code, word, signed=False)))
        return {cell: unpack(fetch(cell)) for cell in self.sums}

    def _terms(self, scope: Scope, position: Integer) -> Iterator[Term]:
        """For one word of the matrix, each cell's codes and the input that they meet."""
        scope = scope.inside(self.word, position)
        for part, inputs in enumerate(self.inputs):
            how = functools.partial(self.instruction.unpack, bits=self.bits, part=part)
            yield self._unpacked(self.words, scope, how), self._fetcher(inputs, scope)
        if self.tiled.kernel.next_columns is not None:
            _prefetch(self.tiled, self.tiled.kernel.code[self.words].detail, scope)

    def _add_word(self, scope: Scope, position: Integer) -> None:
        for codes, inputs in self._terms(scope, position):
            for cell, variable in self.sums.items():
                before = self.code.load(variable, typ=self.integers)
                self.code.store(self.instruction.add(codes[cell], inputs(cell), before), variable)

    def _add_run(self, scope: Scope, position: Integer) -> None:
        code, first = self.code, self.code.times(position, self.run)
        terms = [x for i in range(self.run) for x in self._terms(scope, code.plus(first, i))]
        multiplier = self._fetcher(self.multipliers, scope.inside(self.word, position))
        for cell, variable in self.sums.items():
            part = self.narrow(None)
            for codes, inputs in terms:
                part = self.instruction.add(codes[cell], inputs(cell), part)
            part = self.instruction.widen(code, part, multiplier(cell))
            code.store(code.add(code.load(variable, typ=self.integers), part), variable)

    def _scale(self, scope: Scope, totals: dict[Cell, ir.Value], second: bool) -> None:
        """Add a block's sums to the totals. A word holds the scales of a group's two blocks."""
        code, signed = self.code, self.bits == 8 and self.instruction.signed  # with no offset
        scales = self._unpacked(self.scales, scope, lambda x: x & -0x10000 if second else x << 16)
        factors = [self._fetcher(x, scope) for x in (self.input_scales, self.corrections)]
        for cell, variable in self.sums.items():
            by, correction = (Register(code, fetch(cell)).as_float() for fetch in factors)
            summed = code.load(variable, typ=self.integers)
            summed = summed if self.run else self.instruction.widen(code, summed)
            whole = Register(code, summed).to("sitofp", F32)
            value = whole * by if signed else fma(whole, by, correction)
            so_far = Register(code, code.load(totals[cell], typ=self.floats))
            code.store(fma(value, scales[cell].as_float(), so_far).value, totals[cell])


def _prefetch(tiled: Tiled, at: Address, scope: Scope) -> None:
    """Ask for a later word of each panel in the tile. A bad address is harmless."""
    code, axes = tiled.code, [axis for axis in tiled.order[:-1] if at.strides[axis] != 0]
    for cell in itertools.product(*(tiled.shifts[axis] for axis in axes)):
        panel = Scope(scope)
        panel.at.update({a: code.plus(scope.at[a], i) for a, i in zip(axes, cell, strict=True)})
        code.prefetch(code.element(tiled.pointer(at, "uint32", panel, 1), _AHEAD, "uint32"))
