"""Contractions with a block-quantised matrix, for integer dot-product instructions.

The other operand is quantised too, in the same blocks. Codes are unsigned, so with an offset z:

    sum(x * w) = w_scale * (x_scale * sum(x_code * w_code) - z * x_scale * sum(x_code))

The last term does not depend on the weights, and is computed along with the input's codes.

x86 without VNNI sums products in 16 bits, which 8-bit codes on both sides would overflow. So there
each *run* of a few inputs is scaled until neither its positive codes nor its negative ones add up
to more than 128. Its scale is the block's times an integer, the *multiplier*, which the instruction
that widens the sum applies at no cost. An outlier then coarsens only its own run.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lazulite.compiler.encodings import BlockContract, Dequantize, RoundBlocks
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.compiler.target import Target
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Contract, Permute, Reshape, Slice, Write
from lazulite.ops.quantized import BLOCK, GROUP


class QuantizedFactor(NamedTuple):
    """A contraction, as `x` times the transpose of a quantised matrix."""

    x: Node  # with the summed axis last
    words: Node
    bits: int
    height: int  # of the matrix, whose words may have more rows
    order: Shape  # the permutation that turns this product into the contraction's result


def quantized_factor(builder: Simplifier, op: Contract, a: Node, b: Node) -> QuantizedFactor | None:
    """The parts of a contraction that sums along the blocks of a quantised matrix, if it does."""
    for x, rows, weight, columns in ((a, op.left, b, op.right), (b, op.right, a, op.left)):
        if isinstance(weight.primitive, Permute):
            weight, columns = weight.inputs[0], columns[::-1]
        found = _words(builder, weight)
        if found is None or columns[0] in rows or columns[1] in op.out:
            continue
        others = rows.replace(columns[1], "")
        x = builder.make(Permute(tuple(map(rows.index, others + columns[1]))), x)
        order = tuple(map((others + columns[0]).index, op.out))
        return QuantizedFactor(x, *found, weight.spec.shape[0], order)
    return None


def in_blocks(builder: Simplifier, op: Contract, a: Node, b: Node, target: Target) -> Node | None:
    """The contraction in integers, if it sums along the blocks of a quantised matrix."""
    if (found := quantized_factor(builder, op, a, b)) is None:
        return None
    x, words, bits, count, order = found
    instruction = target.dot_product(f"int{bits}")
    if instruction is None or x.spec.shape[-1] <= GROUP or count == 1:  # a kernel needs both loops
        return None
    records = _rounded(builder, x, RoundBlocks(instruction.run, 1 << bits - 1))
    y = builder.make(BlockContract(op.left, op.right, op.out, instruction, bits), records, words)
    return builder.make(Permute(order), _part(builder, y, 0, count))


def _words(builder: Simplifier, weight: Node) -> tuple[Node, int] | None:
    """The words and the bits of a quantised matrix, or of some of its rows."""
    op = weight.primitive
    if isinstance(op, Dequantize):
        return op.words, op.bits
    if isinstance(op, Slice) and isinstance(whole := weight.inputs[0].primitive, Dequantize):
        count, length = op.shape
        if op.steps == (1, 1) and op.starts[1] == 0 and length == weight.inputs[0].spec.shape[1]:
            rows = Slice(op.starts, op.steps, (count, whole.words.spec.shape[1]))
            return builder.make(rows, whole.words, *weight.inputs[1:]), whole.bits
    return None


def _part(builder: Simplifier, x: Node, start: int, size: int) -> Node:
    """A range of the last axis."""
    lead = x.spec.shape[:-1]
    return builder.make(Slice((*[0] * len(lead), start), (1,) * (len(lead) + 1), (*lead, size)), x)


def _rounded(builder: Simplifier, x: Node, op: RoundBlocks) -> Node:
    """The records of x, which is first padded with zeros to whole groups."""
    lead, groups = x.spec.shape[:-1], -(-x.spec.shape[-1] // GROUP)
    zeros = builder.filled(Spec((*lead, groups * GROUP), dtypes.float32), 0)
    x = builder.make(Write((0,) * (len(lead) + 1), (1,) * (len(lead) + 1)), zeros, x)
    records = builder.make(op, builder.make(Reshape((math.prod(lead), 2 * groups, BLOCK)), x))
    return builder.make(Reshape((*lead, groups, 2, records.spec.shape[-1])), records)
