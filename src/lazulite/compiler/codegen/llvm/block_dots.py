"""The summed loops of a contraction with a block-quantised matrix, for one register tile.

A block's products are summed in integers. That sum is then scaled, and added to a float total.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from lazulite.compiler.codegen.llvm import dot_products
from lazulite.compiler.codegen.llvm.builder import Integer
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
    code, kernel, (chosen, bits) = tiled.code, tiled.kernel, product.detail
    first, words, scales, input_scales, corrections, *others = product.operands
    group, block, word = range(kernel.outer, len(kernel.sizes))
    instruction, run = dot_products.BLOCK_INSTRUCTIONS[chosen.name], chosen.run

    def fetched(operand: int, scope: Scope, cells: Sequence[Cell]) -> dict[Cell, Register]:
        fetch = tiled.factor(operand, scope, mask)[0]
        return {cell: Register(code, fetch(cell), signed=False) for cell in cells}

    def terms(scope: Scope) -> Iterator[tuple[dict[Cell, Register], Any]]:
        """For one word of the matrix, each cell's codes and the input that they meet."""
        loaded = fetched(words, scope, cells)
        distinct = {x.value: x for x in loaded.values()}
        for part, inputs in enumerate([first] if run else [first, *others]):
            codes = {key: instruction.unpack(x, bits, part) for key, x in distinct.items()}
            fetch = tiled.factor(inputs, scope, mask)[0]
            yield {cell: codes[loaded[cell].value] for cell in cells}, fetch
        if kernel.next_columns is not None:
            _prefetch(tiled, kernel.code[words].detail, scope)

    def add_word(scope: Scope, position: Integer) -> None:
        for codes, fetch in terms(scope.inside(word, position)):
            for cell, variable in sums.items():
                before = code.load(variable, typ=narrow)
                code.store(instruction.add(codes[cell], fetch(cell), before), variable)

    def add_run(scope: Scope, position: Integer) -> None:
        places = (scope.inside(word, code.plus(code.times(position, run), i)) for i in range(run))
        products = [term for place in places for term in terms(place)]
        multiplier = tiled.factor(others[0], scope.inside(word, position), mask)[0]
        for cell, variable in sums.items():
            part = narrow(None)
            for codes, fetch in products:
                part = instruction.add(codes[cell], fetch(cell), part)
            part = instruction.widen(code, part, multiplier(cell))
            code.store(code.add(code.load(variable, typ=wide), part), variable)

    # By rows, so that each word of the input is broadcast once, and is soon done with.
    strides = kernel.code[first].detail.strides
    cells = sorted(totals, key=lambda x: [n for n, a in zip(x, tiled.order) if strides[a] != 0])  # noqa: B905
    width, floats = instruction.sum_bits, ir.VectorType(F32, kernel.lanes)
    narrow, wide = (ir.VectorType(ir.IntType(n), kernel.lanes * 32 // n) for n in (width, 32))
    integers = wide if run else narrow
    sums = {cell: code.variable(integers) for cell in cells}

    def add_block(scope: Scope, second: bool) -> None:
        for variable in sums.values():
            code.store(integers(None), variable)
        # Unrolled, LLVM would regroup these sums, and spill most of the tile to do so.
        with code.loop(0, bits // (run or 1)) as position:
            (add_run if run else add_word)(scope, position)
        pairs = fetched(scales, scope, cells)
        scale = {x.value: (x & -0x10000 if second else x << 16).as_float() for x in pairs.values()}
        factors = [tiled.factor(operand, scope, mask)[0] for operand in (input_scales, corrections)]
        for cell, variable in sums.items():
            by, correction = (Register(code, fetch(cell)).as_float() for fetch in factors)
            summed = code.load(variable, typ=integers)
            summed = summed if run else instruction.widen(code, summed)
            whole = Register(code, summed).to("sitofp", F32)
            signed = bits == 8 and instruction.signed  # its codes have lost their offset
            value = whole * by if signed else fma(whole, by, correction)
            so_far = Register(code, code.load(totals[cell], typ=floats))
            code.store(fma(value, scale[pairs[cell].value], so_far).value, totals[cell])

    with code.loop(*tiled.range_of(group, corner)) as g:
        for b in range(2):
            add_block(corner.inside(group, g).inside(block, b), second=b == 1)


def _prefetch(tiled: Tiled, at: Address, scope: Scope) -> None:
    """Ask for a later word of each panel in the tile. A bad address is harmless."""
    code, axes = tiled.code, [axis for axis in tiled.order[:-1] if at.strides[axis] != 0]
    for cell in itertools.product(*(tiled.shifts[axis] for axis in axes)):
        panel = Scope(scope)
        panel.at.update({a: code.plus(scope.at[a], i) for a, i in zip(axes, cell, strict=True)})
        code.prefetch(code.element(tiled.pointer(at, "uint32", panel, 1), _AHEAD, "uint32"))
