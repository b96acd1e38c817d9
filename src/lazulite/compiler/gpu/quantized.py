"""Products of a few rows with a quantised matrix, which read its words and store no weights."""

from __future__ import annotations

from lazulite.compiler.encodings import Typed
from lazulite.compiler.gpu.builder import GpuBuilder
from lazulite.compiler.rewrite.blocks import quantized_factor
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Contract, Iota, Permute, Reduce, Reshape, Slice, Write
from lazulite.core.ir.symbolic import hint
from lazulite.ops.quantized import BLOCK, GROUP

# With more rows, the matrix is decoded into the arena for a library. No GPU has tuned this.
_MOST_ROWS = 16


def product(builder: GpuBuilder, op: Contract, a: Node, b: Node) -> Node | None:
    """The contraction as one reduction, if it sums along the blocks of a quantised matrix."""
    found = quantized_factor(builder, op, a, b)
    if found is None:
        return None
    x, words, bits, count, order = found
    *lead, length = x.spec.shape
    rows, groups = x.spec.size // length, -(-length // GROUP)
    if hint(rows) > _MOST_ROWS:
        return None

    def view(x: Node, *shape: int) -> Node:
        return builder.make(Reshape(shape), x)

    def part(x: Node, start: int, shape: Shape) -> Node:
        return builder.make(Slice((0,) * (len(shape) - 1) + (start,), (1,) * len(shape), shape), x)

    def shifted(words: Node, step: int, fields: int, *ones: int) -> Node:
        """Along a new axis, each word shifted right to one field after another."""
        shifts = builder.combine("mul", builder.make(Iota(fields)), step)
        shifts = view(builder.cast(dtypes.uint32, shifts), fields, *ones)
        # Spread first, as a value that is spread later would be stored. A tile still shares it.
        return builder.combine("shift_right", builder.spread(words, whole), shifts)

    # The axes are x's row, the matrix's row, group, block, field and word. See `ops.quantized`.
    height, fields = words.spec.shape[0], BLOCK // bits
    whole = (rows, height, groups, 2, fields, bits)
    words = view(words, height, groups, 2 * bits + 1)
    codes = view(part(words, 0, (height, groups, 2 * bits)), height, groups, 2, 1, bits)
    codes = builder.combine("and", shifted(codes, bits, fields, 1), (1 << bits) - 1)
    codes = builder.combine("sub", builder.cast(dtypes.float32, codes), 1 << bits - 1)
    scales = view(part(words, 2 * bits, (height, groups, 1)), height, groups, 1, 1, 1)
    scales = builder.combine("shift_left", shifted(scales, 16, 2, 1, 1), 16)
    weights = builder.combine("mul", codes, builder.make(Typed("as_float", x.spec.dtype), scales))

    zeros = builder.filled(Spec((rows, groups * GROUP), x.spec.dtype), 0)
    x = builder.make(Write((0, 0), (1, 1)), zeros, view(x, rows, length))
    terms = builder.combine("mul", view(x, rows, 1, groups, 2, fields, bits), weights)
    y = view(builder.make(Reduce("add", (2, 3, 4, 5)), terms), rows, height)
    return builder.make(Permute(order), view(part(y, 0, (rows, count)), *lead, count))
