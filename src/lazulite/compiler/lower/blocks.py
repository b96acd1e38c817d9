"""The loops of a contraction with a block-quantised matrix."""

from __future__ import annotations

from typing import Any

from lazulite.compiler.loops.expressions import Expr, Reader, resolved
from lazulite.compiler.loops.index import ZERO, Affine, Axis, Index, leaves
from lazulite.compiler.lower.reductions import Reduction
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node


def block_reduction(reader: Reader, node: Node, outer: list[Axis], index: Index) -> Reduction:
    """The sum runs over the groups, the two blocks of each, and the words of a block's codes.

    The matrix was stored in panels, so its layout leaves no loop order to choose.
    """
    op: Any = node.primitive
    (codes, scales, corrections, words), (*rows, column) = node.inputs, index
    summed = [Axis(codes.spec.shape[-3]), Axis(2), Axis(op.bits)]
    group, block, word = map(Affine.of, summed)
    first = group * (2 * op.bits + 1)
    # Each word of the matrix meets one word of the input, or two if its codes are the narrower.
    inputs = [
        reader.read(codes, [*rows, group, block, word + Affine(constant=start)])
        for start in range(0, op.instruction.input_bits, op.bits)
    ]
    operands = [
        inputs[0],
        reader.read(words, [column, first + block * op.bits + word]),
        reader.read(words, [column, first + Affine(constant=2 * op.bits)]),
        *(reader.read(x, [*rows, group, block, ZERO]) for x in (scales, corrections)),
        *inputs[1:],
    ]
    resolved(*operands)
    product = Expr("block_dot", dtypes.float32, *operands, detail=(op.instruction.name, op.bits))
    *panels, lanes = leaves(outer[-1:])
    value = Expr("reduce", dtypes.float32, product, detail="add")
    return Reduction(value, summed, leaves(outer), [*panels, *outer[:-1], lanes], lanes)
