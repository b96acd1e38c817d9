"""Products in bfloat16, on processors whose lanes can multiply and add two pairs at once.

Each operand is rounded and folded in half along a summed axis, so that a 32-bit lane holds one
element from either half. All of that is elementwise, and fuses with whatever made the operand.
"""

from __future__ import annotations

import math

from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Contract, Elementwise, Slice, Windows

_REUSE = 48  # products for each element that is packed, from which packing pays


class Pair(Elementwise):
    """Two float32 values, rounded to bfloat16, as the halves of a uint32."""

    def infer(self, *operands: Spec) -> Spec:
        return Spec(operands[0].shape, dtypes.uint32)


class PairedContract(Contract):
    """A `Contract` of pairs, which sums the products of both halves in float32."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(super().infer(a, b).shape, dtypes.float32)


def in_pairs(builder: Simplifier, op: Contract, a: Node, b: Node) -> Node | None:
    """The product in bfloat16, if that is possible and faster."""
    sizes = op.sizes(a.spec, b.spec)
    sources = [x.inputs[0] if isinstance(x.primitive, Windows) else x for x in (a, b)]
    packed = sum(x.spec.size for x in sources)
    if a.spec.dtype is not dtypes.float32 or math.prod(sizes.values()) < _REUSE * packed:
        return None

    def foldable(x: Node, letters: str) -> str:
        return (
            letters[: -2 * len(x.primitive.sizes)] if isinstance(x.primitive, Windows) else letters
        )

    summed = [c for c in foldable(a, op.left) if c in foldable(b, op.right) and c not in op.out]
    even = [c for c in summed if sizes[c] % 2 == 0 and sizes[c] > 2]  # a sum has to remain
    letter = max(even, key=sizes.__getitem__, default=None)
    if letter is None:
        return None

    def folded(x: Node, dim: int) -> Node:
        if isinstance(x.primitive, Windows):
            return builder.make(x.primitive, folded(x.inputs[0], dim))
        shape = tuple(n // 2 if d == dim else n for d, n in enumerate(x.spec.shape))
        starts = [tuple(at * (d == dim) for d in range(len(shape))) for at in (0, shape[dim])]
        halves = [builder.make(Slice(start, (1,) * len(shape), shape), x) for start in starts]
        return builder.make(Pair("pair"), *halves)

    pairs = folded(a, op.left.index(letter)), folded(b, op.right.index(letter))
    return builder.make(PairedContract(op.left, op.right, op.out), *pairs)
