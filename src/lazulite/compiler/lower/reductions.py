"""Reductions, and the cutting of long sums into partial ones.

Partial sums keep rounding errors small, give every thread work, and keep a product's operands in
cache. How a sum is cut depends on shapes and the number of threads, but never on timing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load, loads_in
from lazulite.compiler.loops.index import Affine, Axis, leaves
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import count, largest, ordered, packed

_LONGEST_CHAIN = 256  # additions into one accumulator
_ACCUMULATORS = 64  # when the summed axis is in the lanes
_WORTH_A_THREAD = 16_384  # elements


class Reduction(NamedTuple):
    """A reduction on its way to becoming a nest."""

    value: Expr
    summed: list[Axis]
    order: list[Axis]  # of the outer axes, in memory
    loops: list[Axis] | None = None  # a product's outer loops, which differ from that
    vector_axis: Axis | None = None  # a product's
    row: int = 0

    def nest(
        self,
        name: str,
        stores: Sequence[Store],
        first: Sequence[Axis] = (),
        serial: Sequence[Axis] = (),
    ) -> Nest:
        outer = [*first, *(self.order if self.loops is None else self.loops)]
        lanes = self.vector_axis and leaves([self.vector_axis])[-1]
        return Nest(name, outer, stores, self.summed, serial, lanes)


def in_memory_order(
    function: str, body: Expr, outer: list[Axis], summed: list[Axis]
) -> tuple[Reduction, bool]:
    """The reduction of `body`, and whether its contiguous axis is an outer one."""
    accesses = list(loads_in([body]))
    for access in accesses:
        access.resolve()
    order = ordered([*outer, *summed], largest(accesses, [*outer, *summed]))
    kept = leaves(outer)
    whole = Reduction(
        Expr("reduce", body.dtype, body, detail=function),
        [axis for axis in order if axis not in kept],
        [axis for axis in order if axis in kept],
    )
    return whole, order[-1] in kept


def reduction(
    function: str, body: Expr, outer: list[Axis], summed: list[Axis], nests: list[Nest]
) -> Reduction:
    """The reduction of `body`, which may first add a nest of partial results to `nests`."""
    whole, across = in_memory_order(function, body, outer, summed)
    chain = count(whole.summed) // (1 if across else _ACCUMULATORS)
    parts = chain // max(_LONGEST_CHAIN // 2, math.isqrt(chain)) if chain > _LONGEST_CHAIN else 1
    if count(whole.order) // (_ACCUMULATORS if across else 1) < 8:
        elements = count(whole.order + whole.summed)
        parts = max(parts, min(16, elements // _WORTH_A_THREAD, chain // 8))
    return in_parts(whole, parts, "partial_" + function, nests) if parts > 1 else whole


def in_shares(whole: Reduction, shares: int, nests: list[Nest]) -> Reduction:
    """Let each of at most `shares` tasks add up its own slices of a sum, and return the total."""
    task = Axis(max(shares, 2))  # an axis of size 1 would get no loop
    at, span = packed(whole.order, whole.row)
    span = -(-span // 16) * 16  # so that no two tasks write to one cache line
    partial = MemRef(whole.value.dtype, task.size * span)
    nests.append(
        whole.nest("partial_contract", [Store(Access(partial, at), whole.value, "partial")])
    )
    partial.finisher = nests[-1]  # until another nest reads it
    nests[-1].partials = task.size
    total = Expr("reduce", partial.dtype, load(partial, at + Affine({task: span})), detail="add")
    return Reduction(total, [task], whole.order, row=whole.row)


def in_blocks(whole: Reduction, blocks: int, nests: list[Nest]) -> Reduction:
    """Go over the whole result about `blocks` times, each time adding a block of the sum to it."""
    first, summed = _split(whole, blocks)
    at, span = packed(whole.order, whole.row)
    result = MemRef(whole.value.dtype, span)
    store = Store(Access(result, at), whole.value, "partial")
    nests.append(whole._replace(summed=summed).nest("partial_contract", [store], first, first))
    return Reduction(load(result, at), [], whole.order, row=whole.row)


def in_parts(whole: Reduction, parts: int, name: str, nests: list[Nest]) -> Reduction:
    """Store about `parts` partial results, and return the sum that finishes the job."""
    first, summed = _split(whole, parts)
    at, span = packed([*first, *whole.order], whole.row)
    partial = MemRef(whole.value.dtype, span)
    store = Store(Access(partial, at), whole.value)
    nests.append(whole._replace(summed=summed).nest(name, [store], first))
    total = load(partial, at)
    if leaves(first):
        total = Expr("reduce", partial.dtype, total, detail=whole.value.detail)
    return Reduction(total, first, whole.order, row=whole.row)


def _split(whole: Reduction, parts: int) -> tuple[list[Axis], list[Axis]]:
    """The summed axes, as those that count about `parts` parts and those within a part."""
    summed, first = leaves(whole.summed), []
    while parts > 1:
        axis = summed[0]
        if axis.size <= parts and len(summed) > 1 and axis is not whole.vector_axis:
            first.append(summed.pop(0))
            parts //= 2 * axis.size  # a second axis only if this one falls well short
            continue
        # Equal runs let the partial sums follow the rows that made their operands.
        even = next((n for n in range(parts, parts // 2, -1) if axis.size % n == 0), parts)
        run = -(-axis.size // even)
        if run > 1 or len(summed) > 1:
            outer, summed[0] = axis.split(run)
            first.append(outer)
        break
    return first, summed
