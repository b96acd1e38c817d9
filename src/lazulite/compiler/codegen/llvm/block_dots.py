"""The summed loops of a contraction with a block-quantised matrix, for one register tile.

A block's products are summed in integers. That sum is then scaled, and added to a float total.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from llvmlite import ir

from lazulite.compiler.codegen.llvm import arithmetic, dot_products
from lazulite.compiler.codegen.llvm.emit import Scope
from lazulite.compiler.codegen.llvm.polynomials import F32, Register, fma
from lazulite.compiler.loops.nest import Address, Instruction

if TYPE_CHECKING:
    from lazulite.compiler.codegen.llvm.tiled import Tiled

Cell = tuple[int, ...]

_AHEAD = 256  # words of a panel; the hardware's prefetcher stops at the end of every page


def accumulate(
    tiled: Tiled,
    product: Instruction,
    corner: Scope,
    totals: dict[Cell, ir.Value],
    mask: ir.Value | None,
) -> None:
    """Add the whole sum to each cell's total. The operands are those of `lower.blocks`."""
    code, kernel, (name, bits) = tiled.code, tiled.kernel, product.detail
    first, words, scales, input_scales, corrections, *second = product.operands
    group, block, word = range(kernel.outer, len(kernel.sizes))
    instruction, kind = dot_products.BLOCK_INSTRUCTIONS[name], ir.VectorType(F32, kernel.lanes)

    def fetched(operand: int, scope: Scope, cells: Sequence[Cell]) -> dict[Cell, Register]:
        fetch = tiled.factor(operand, scope, mask)[0]
        return {cell: Register(code, fetch(cell), signed=False) for cell in cells}

    cells, width = list(totals), instruction.sum_bits
    integers = ir.VectorType(ir.IntType(width), kernel.lanes * 32 // width)
    sums = {cell: code.variable(integers) for cell in cells}
    with code.loop(*tiled.range_of(group, corner)) as g, code.loop(0, 2) as b:
        scope = corner.inside(group, g).inside(block, b)
        for variable in sums.values():
            code.store(integers(None), variable)
        # Unrolled, LLVM would regroup these sums, and spill most of the tile to do so.
        with code.loop(0, bits) as position:
            within = scope.inside(word, position)
            loaded = fetched(words, within, cells)
            distinct = {x.value: x for x in loaded.values()}
            for part, inputs in enumerate((first, *second)):
                codes = {key: instruction.unpack(x, bits, part) for key, x in distinct.items()}
                fetch, _, row = tiled.factor(inputs, within, mask)
                for cell in sorted(cells, key=row):
                    before = code.load(sums[cell], typ=integers)
                    after = instruction.add(codes[loaded[cell].value], fetch(cell), before)
                    code.store(after, sums[cell])
            if kernel.next_columns is not None:
                _prefetch(tiled, kernel.code[words].detail, within)

        shift = Register(code, code.trunc(code.mul(b, b.type(16)), ir.IntType(32)))
        pairs = fetched(scales, scope, cells)
        spread = Register(code, arithmetic.splat(code, shift.value, kernel.lanes))
        scale = {x.value: (x >> spread << 16).as_float() for x in pairs.values()}
        factors = [tiled.factor(operand, scope, mask)[0] for operand in (input_scales, corrections)]
        for cell, total in totals.items():
            by, correction = (Register(code, fetch(cell)) for fetch in factors)
            widened = instruction.finish(code, code.load(sums[cell], typ=integers))
            whole = Register(code, widened).to("sitofp", F32)
            signed = bits == 8 and instruction.signed  # its codes have lost their offset
            value = whole * by if signed else fma(whole, by, correction)
            so_far = Register(code, code.load(total, typ=kind))
            code.store(fma(value, scale[pairs[cell].value], so_far).value, total)


def _prefetch(tiled: Tiled, at: Address, scope: Scope) -> None:
    """Ask for a later word of each panel in the tile. A bad address is harmless."""
    code, axes = tiled.code, [axis for axis in tiled.order[:-1] if at.strides[axis] != 0]
    for cell in itertools.product(*(tiled.shifts[axis] for axis in axes)):
        panel = Scope(scope)
        panel.at.update({a: code.plus(scope.at[a], i) for a, i in zip(axes, cell, strict=True)})
        code.prefetch(code.element(tiled.pointer(at, "uint32", panel, 1), _AHEAD, "uint32"))
