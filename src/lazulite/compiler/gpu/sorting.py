"""`ArgSort` as a bitonic network of elementwise steps, in which every element has a thread."""

from __future__ import annotations

from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import ArgSort, Broadcast, Gather, Iota, Reshape, Slice


def bitonic_sort(builder: Simplifier, op: ArgSort, x: Node) -> Node:
    """Only the positions move. Those past the end pad the row to a power of two, and come last."""
    make, apply = builder.make, builder.apply
    *lead, size = x.spec.shape
    levels, last = next(n for n in range(64) if size <= 1 << n), len(lead)
    shape = (*lead, 1 << levels)

    def number(value: int) -> Node:
        return builder.filled(Spec(shape, dtypes.int64), value)

    def precedes(i: Node, j: Node) -> Node:
        a, b = (make(Gather(last), x, each) for each in ((j, i) if op.descending else (i, j)))
        a_number, b_number = apply("eq", a, a), apply("eq", b, b)
        less = apply("where", b_number, apply("lt", a, b), a_number)
        more = apply("where", a_number, apply("lt", b, a), b_number)
        real = apply("lt", apply("maximum", i, j), number(size))
        return apply("where", apply("and", real, apply("or", less, more)), less, apply("lt", i, j))

    place = make(Broadcast(shape), make(Reshape((1,) * last + shape[-1:]), make(Iota(shape[-1]))))
    order = place
    for level in range(1, levels + 1):
        # The first step of each merge compares mirror images, so that every run ends up ascending.
        for flipped in ((1 << level) - 1, *(1 << bit for bit in reversed(range(level - 1)))):
            partner = apply("xor", place, number(flipped))
            other = make(Gather(last), order, partner)
            keeps = apply("eq", precedes(order, other), apply("lt", place, partner))
            order = apply("where", keeps, order, other)
    return make(Slice((0,) * len(shape), (1,) * len(shape), (*lead, op.size)), order)
