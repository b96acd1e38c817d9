"""Contractions in bfloat16, for a dot-product instruction that takes a pair in each lane.

Each operand is rounded and folded in half along a summed axis, so that a 32-bit lane holds one
element from either half. All of that is elementwise, and fuses with whatever made the operand.
"""

from __future__ import annotations

import math

from lazulite.compiler.encodings import DotContract, Typed
from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Contract, Elementwise, Slice, Windows
from lazulite.core.ir.symbolic import hint


class Pair(Elementwise):
    """Two float32 values, rounded to bfloat16, as the halves of a uint32."""

    def infer(self, *operands: Spec) -> Spec:
        return Spec(operands[0].shape, dtypes.uint32)


def in_pairs(builder: Simplifier, op: Contract, a: Node, b: Node, machine: Machine) -> Node | None:
    """The contraction in bfloat16, if the machine can do that and it is faster."""
    sizes, instruction = op.sizes(a.spec, b.spec), machine.target.dot_product("bfloat16")
    sources = [x.inputs[0] if isinstance(x.primitive, Windows) else x for x in (a, b)]
    packed = sum(hint(x.spec.size) for x in sources)
    pays = math.prod(map(hint, sizes.values())) >= machine.costs.dot_reuse * packed
    if instruction is None or a.spec.dtype is not dtypes.float32 or not pays:
        return None

    def foldable(x: Node, letters: str) -> str:
        return (
            letters[: -2 * len(x.primitive.sizes)] if isinstance(x.primitive, Windows) else letters
        )

    summed = [c for c in foldable(a, op.left) if c in foldable(b, op.right) and c not in op.out]
    even = [c for c in summed if sizes[c] % 2 == 0 and sizes[c] > 2]  # a sum has to remain
    letter = max(even, key=lambda c: hint(sizes[c]), default=None)
    if letter is None:
        return None

    def folded(x: Node, dim: int) -> Node:
        if isinstance(x.primitive, Windows):
            return builder.make(x.primitive, folded(x.inputs[0], dim))
        shape = tuple(n // 2 if d == dim else n for d, n in enumerate(x.spec.shape))
        starts = [tuple(at * (d == dim) for d in range(len(shape))) for at in (0, shape[dim])]
        halves = [builder.make(Slice(start, (1,) * len(shape), shape), x) for start in starts]
        return builder.make(Typed("pair", dtypes.uint32), *halves)

    pairs = folded(a, op.left.index(letter)), folded(b, op.right.index(letter))
    return builder.make(DotContract(op.left, op.right, op.out, instruction.name), *pairs)
