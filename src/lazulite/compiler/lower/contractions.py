"""Applies a contraction's schedule: lays out or copies its operands, and builds its reduction."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby
from typing import Any

from lazulite.compiler.encodings import DotContract
from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load
from lazulite.compiler.loops.index import Affine, Axis, leaves, unflattened
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import (
    aligned_row,
    count,
    hinted_strides,
    layout_along,
    ordered,
    packed,
)
from lazulite.compiler.lower.reductions import Reduction, in_blocks, in_parts, in_tasks
from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.contractions import (
    ContractionSummary,
    FactorSummary,
    choose_copies,
    choose_loops,
    choose_split_k,
)
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.symbolic import gcd, hint, require


class Factor:
    """One operand of a contraction, which is a load."""

    def __init__(self, expr: Expr, readers: int) -> None:
        self.expr = expr
        self.readers = readers

    @property
    def access(self) -> Access:
        access: Access = self.expr.detail
        return access

    def uses(self, axis: Axis) -> bool:
        index = self.access.deferred[1] if self.access.deferred else [self.access.at]
        return any(axis in position.terms for position in index)


class Contractions:
    """Lowers the contractions of one program, which share the copies of their operands."""

    def __init__(self, machine: Machine, nests: list[Nest]) -> None:
        self.machine = machine
        self.nests = nests
        # For each array: copies by the address that they pack, or by the stride that they make 1.
        self.packed: defaultdict[MemRef, dict[Any, MemRef]] = defaultdict(dict)
        self.transposed: defaultdict[MemRef, dict[int, tuple[MemRef, int]]] = defaultdict(dict)

    def forget(self, array: MemRef) -> None:
        """Drop the copies of an array that has been written."""
        self.packed.pop(array, None)
        self.transposed.pop(array, None)

    def lower(
        self,
        node: Node,
        factors: list[Factor],
        outer: list[Axis],
        summed: list[Axis],
        guide: Access | None,
    ) -> Reduction:
        """The sum of two factors' products. `guide` is an array that it will be combined with."""
        machine, dtype = self.machine, dtypes.accumulator(node.spec.dtype)
        outer, summed = leaves(outer), leaves(summed)

        def summary() -> ContractionSummary:
            axes, numbers = outer + summed, tuple(range(len(outer + summed)))
            return ContractionSummary(
                tuple(plain_hint(axis.size) for axis in axes),
                numbers[: len(outer)],
                numbers[len(outer) :],
                tuple(self._summary(factor, axes) for factor in factors),
                hinted_strides(guide.at, axes) if guide else None,
                dtype.itemsize,
            )

        loops, axes = choose_loops(summary(), machine), outer + summed
        across = axes[loops.vector_axis]
        if loops.panel:
            require(across.size % loops.panel == 0)
            panels, axes[loops.vector_axis] = across.split(loops.panel)
            axes.append(panels)
        vector_axis, result = axes[loops.vector_axis], [axes[i] for i in loops.result]
        outer, summed = [axes[i] for i in loops.outer], [axes[i] for i in loops.summed]
        for factor in factors:
            self._assign_layout(factor, outer + summed, vector_axis)

        # A layout that another program chose may have split some axes.
        outer, summed, vector_axis = leaves(outer), leaves(summed), leaves([vector_axis])[-1]
        position = (outer + summed).index(vector_axis)
        copies = choose_copies(summary(), position, loops.repack, machine)
        for factor, copy in zip(factors, copies, strict=True):
            if copy == "transpose" and (transposed := self._transpose(factor, vector_axis)):
                factor.expr = transposed
            elif copy != "none":
                walked = summed + outer if copy == "pad" else outer + summed
                order = _read_order(factor, walked, vector_axis)
                last = order[-1:]
                if vector_axis not in order:
                    *_, last = (list(axes) for _, axes in groupby(order, summed.__contains__))
                factor.expr = self._pack(factor, order, last, loops.repack and vector_axis in order)

        outer, summed, vector_axis = leaves(outer), leaves(summed), leaves([vector_axis])[-1]
        rows, columns = (x.expr for x in sorted(factors, key=lambda x: x.uses(vector_axis)))
        if isinstance(node.primitive, DotContract):
            product = Expr("dot", dtype, rows, columns, detail=node.primitive.instruction)
        else:
            product = Expr("mul", dtype, rows.to(dtype), columns.to(dtype))
        # If the panels lie side by side in the result, its rows are as long as all of them.
        result, pieces = leaves(result), leaves([across])
        pieces = pieces if pieces == result[-len(pieces) :] else result[-1:]
        row = self._row(result, pieces, dtype.itemsize) if vector_axis in outer else 0
        value = Expr("reduce", dtype, product, detail="add")
        whole = Reduction(value, summed, result, outer, vector_axis, row)
        match choose_split_k(summary(), (outer + summed).index(vector_axis), machine):
            case "tasks", tasks, _:
                return in_tasks(whole, tasks, self.nests)
            case "blocks", _, split:
                return in_blocks(whole, split, self.nests)
            case "parts", _, split:
                return in_parts(whole, split, "contract", self.nests)
        return whole

    def _summary(self, factor: Factor, axes: list[Axis]) -> FactorSummary:
        access, array = factor.access, factor.access.array
        return FactorSummary(
            tuple(map(factor.uses, axes)) if access.deferred else hinted_strides(access.at, axes),
            hint(array.span),
            array.dtype.itemsize,
            access.deferred is not None,
            factor.readers,
            frozenset(map(hint, self.transposed[array])),
        )

    def _row(self, order: list[Axis], last: list[Axis], itemsize: int) -> int:
        """The padded size of a row of an order's last axes; or 0 if there is only one row."""
        return aligned_row(count(last), itemsize, self.machine) if len(order) > len(last) else 0

    def _assign_layout(self, factor: Factor, loops: list[Axis], vector_axis: Axis) -> None:
        """A weight that is loaded in vectors is laid out in the order in which it is read."""
        access, layout = factor.access, None
        access.array.pinned |= access.array.unassigned
        if access.deferred is not None and factor.uses(vector_axis):
            (node, index, _), order = access.deferred, _read_order(factor, loops, vector_axis)
            row = self._row(order, order[-1:], access.array.dtype.itemsize)
            layout = layout_along(order, index, node.spec.shape, row)
        access.resolve(layout)

    def _pack(
        self, factor: Factor, order: list[Axis], row: list[Axis], in_source_order: bool
    ) -> Expr:
        """Read a copy that has an element for each point of these axes, in this order."""
        array, source = factor.access.array, factor.access.at
        at, span = packed(order, self._row(order, row, array.dtype.itemsize))
        key = (source.constant, span, *((axis.size, source.stride(axis)) for axis in order))
        copies = self.packed[array] if len(source.terms) == len(order) else {}  # has no lookups
        if key not in copies:
            copies[key] = MemRef(array.dtype, span)
            # Where nothing is transposed, reading in order matters more than writing in order.
            loops = ordered(order, factor.access) if in_source_order else order
            self.nests.append(Nest("pack", loops, [Store(Access(copies[key], at), factor.expr)]))
        return load(copies[key], at)

    def _transpose(self, factor: Factor, axis: Axis) -> Expr | None:
        """Read a copy of the array, seen as [above][axis][below], with the last two swapped."""
        array, at = factor.access.array, factor.access.at
        stride, size = at.stride(axis), axis.size
        if stride < 0 or array.span % (stride * size) != 0:
            return None
        shape = (array.span // (stride * size), size, stride)
        index = unflattened(at + Affine.of(axis) * -stride, shape)
        if index is None or index[1].terms or index[1].constant != 0:
            return None
        copies = self.transposed[array]
        if stride not in copies or copies[stride][1] != size:
            above, along, below = map(Axis, shape)
            copies[stride] = MemRef(array.dtype, array.span), size
            store = Access(copies[stride][0], packed([above, below, along])[0])
            source = load(array, packed([above, along, below])[0])
            self.nests.append(Nest("pack", [above, below, along], [Store(store, source)]))
        return load(copies[stride][0], (index[0] * stride + index[2]) * size + Affine.of(axis))


def plain_hint(size: int) -> int:
    """A hint that is no multiple of a power of two by chance, so that no schedule counts on it.

    It is rounded down, or rows would seem to overlap as windows do.
    """
    power = gcd(size, 1 << 30)
    return max(power * (hint(size) // power - 1 | 1), min(hint(size), 2))


def _read_order(factor: Factor, loops: list[Axis], vector_axis: Axis) -> list[Axis]:
    return sorted(filter(factor.uses, leaves(loops)), key=lambda axis: axis is vector_axis)
