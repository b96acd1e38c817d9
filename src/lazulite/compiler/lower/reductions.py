"""Reductions on their way to becoming nests, and the three ways of splitting a long one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load, resolved
from lazulite.compiler.loops.index import Affine, Axis, leaves
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import largest, ordered, packed
from lazulite.compiler.schedule.reductions import Split


class Reduction(NamedTuple):
    """An expression for a reduction's value, with the loops that a nest needs to compute it."""

    value: Expr
    summed: list[Axis]
    order: list[Axis]  # of the outer axes, in memory
    loops: list[Axis] | None = None  # a contraction's outer loops, which are in another order
    vector_axis: Axis | None = None  # a contraction's
    row: int = 0  # the padded size of the innermost axis in memory, or 0

    def nest(
        self,
        name: str,
        stores: Sequence[Store],
        first: Sequence[Axis] = (),
        serial: Sequence[Axis] = (),
    ) -> Nest:
        outer = [*first, *(self.order if self.loops is None else self.loops)]
        vector_axis = self.vector_axis and leaves([self.vector_axis])[-1]
        return Nest(name, outer, stores, self.summed, serial, vector_axis)


def in_memory_order(
    function: str, body: Expr, outer: list[Axis], summed: list[Axis]
) -> tuple[Reduction, bool]:
    """The reduction of `body`, and whether its contiguous axis is an outer one."""
    order = ordered([*outer, *summed], largest(resolved(body), [*outer, *summed]))
    kept = leaves(outer)
    whole = Reduction(
        Expr("reduce", body.dtype, body, detail=function),
        [axis for axis in order if axis not in kept],
        [axis for axis in order if axis in kept],
    )
    return whole, order[-1] in kept


def in_tasks(whole: Reduction, tasks: int, nests: list[Nest]) -> Reduction:
    """Let each of at most `tasks` tasks add its slices into a partial sum, and return the total."""
    task = Axis(max(tasks, 2))  # an axis of size 1 would get no loop
    at, span = packed(whole.order, whole.row)
    span = -(-span // 16) * 16  # so that no two tasks write to one cache line
    partial = MemRef(whole.value.dtype, task.size * span)
    nests.append(
        whole.nest("partial_contract", [Store(Access(partial, at), whole.value, "partial")])
    )
    nests[-1].partials = task.size
    total = Expr("reduce", partial.dtype, load(partial, at + Affine({task: span})), detail="add")
    return Reduction(total, [task], whole.order, row=whole.row)


def in_blocks(whole: Reduction, split: Split, nests: list[Nest]) -> Reduction:
    """Go over the whole result once for each part of the sum, and add that part to it."""
    first, summed = _split(whole, split)
    at, span = packed(whole.order, whole.row)
    result = MemRef(whole.value.dtype, span)
    store = Store(Access(result, at), whole.value, "partial")
    nests.append(whole._replace(summed=summed).nest("partial_contract", [store], first, first))
    return Reduction(load(result, at), [], whole.order, row=whole.row)


def in_parts(whole: Reduction, split: Split, name: str, nests: list[Nest]) -> Reduction:
    """Store a partial result for each part, and return the reduction that combines them."""
    first, summed = _split(whole, split)
    at, span = packed([*first, *whole.order], whole.row)
    partial = MemRef(whole.value.dtype, span)
    store = Store(Access(partial, at), whole.value)
    nests.append(whole._replace(summed=summed).nest(name, [store], first))
    total = load(partial, at)
    if leaves(first):
        total = Expr("reduce", partial.dtype, total, detail=whole.value.detail)
    return Reduction(total, first, whole.order, row=whole.row)


def _split(whole: Reduction, split: Split) -> tuple[list[Axis], list[Axis]]:
    """The summed axes, as those that count the parts and those within a part."""
    summed = leaves(whole.summed)
    first, summed = summed[: split.whole_axes], summed[split.whole_axes :]
    if split.run:
        outer, summed[0] = summed[0].split(split.run)
        first.append(outer)
    return first, summed
