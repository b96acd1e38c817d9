"""Lowering for a GPU: sums that are cut for its many threads, and calls of libraries."""

from __future__ import annotations

from typing import Any

from lazulite.compiler.gpu import grids
from lazulite.compiler.gpu.builder import Further, Requested
from lazulite.compiler.gpu.matrices import multiplied
from lazulite.compiler.gpu.requests import Libraries, LibraryCall
from lazulite.compiler.gpu.rewrites import LargeProduct
from lazulite.compiler.gpu.sorting import Sorted, apply, axes_under, looked_up, segments, sort
from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load, resolved
from lazulite.compiler.loops.index import Affine, Axis, flattened, leaves
from lazulite.compiler.loops.layout import Layout, row_major
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.contractions import Factor
from lazulite.compiler.lower.fusion import FusionGroup
from lazulite.compiler.lower.loop_order import count, hinted_sizes
from lazulite.compiler.lower.lowering import Lowering, fresh
from lazulite.compiler.lower.reductions import Reduction, in_memory_order, in_parts
from lazulite.compiler.lower.sorting import sort_key
from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.reductions import choose_split
from lazulite.compiler.target import Target
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.primitives import ArgSort, Contract, Reduce, Scatter
from lazulite.core.ir.symbolic import hint

# The oldest cards that CUDA 13 supports. The driver compiles this PTX for any later one.
PTX = Target("ptx", "nvptx64-nvidia-cuda", "sm_75", "+ptx70", vector_bytes=16, registers=255)
_MACHINE = Machine(PTX, cache_line=32)  # a sector, to which rows are padded

_VECTOR = _MACHINE.lanes()
_SHORT_SCATTER = 16  # indices, which a thread walks in less time than sorting them would take


class GridLowering(Lowering):
    def __init__(self, libraries: Libraries, *arguments: Any) -> None:
        super().__init__(_MACHINE, *arguments)
        self.libraries = libraries
        self.answers: dict[Node, list[MemRef]] = {}

    def lower(self, graph: PrimitiveGraph, groups: list[FusionGroup]) -> None:
        """What a library reads is made in the layout that it wants, rather than copied to it."""
        for node in graph.nodes:
            if isinstance(node.primitive, Requested):
                for x, operand in zip(node.inputs, node.primitive.request.inputs, strict=True):
                    model = MemRef.laid_out(operand.dtype, operand.layout)
                    if x not in self.arrays:
                        self.keeps_layout_of.setdefault(x, model)
                    elif (weight := self.arrays[x]).unassigned:
                        weight.layout, weight.span = model.layout, model.span
                        weight.unassigned = False
        super().lower(graph, groups)

    def _lay_out_tables(self, graph: PrimitiveGraph, contractions: list[Node]) -> None:
        """A GPU reads a table as it is."""

    def _group(self, group: FusionGroup) -> None:
        root = group.roots[0]
        op = root.primitive
        if isinstance(op, Requested):
            routine = self.libraries(op.request)
            assert routine is not None
            given = zip(root.inputs, op.request.inputs, strict=True)
            inputs = [(self._laid_out(x, operand.layout), 0) for x, operand in given]
            outputs = [MemRef.laid_out(out.dtype, out.layout) for out in op.request.outputs]
            self.nests.append(LibraryCall(op.request, routine, inputs, outputs))
            self.answers[root] = outputs
            self._finish(root, outputs[0])
        elif isinstance(op, Further):
            self._finish(root, self.answers[root.inputs[0]][op.position])
        elif isinstance(op, ArgSort):
            self._merge_sort(root, *root.inputs)
        elif isinstance(op, Scatter) and root.inputs[1].spec.shape[op.dim] > _SHORT_SCATTER:
            self._scatter_by_segments(root, *root.inputs)
        else:
            before = len(self.nests)
            super()._group(group)
            if any(isinstance(reducer.primitive, Contract) for reducer in group.reductions):
                for nest in self.nests[before:]:
                    nest.name = nest.name.replace("reduce_add", "contract")

    def _merge_sort(self, node: Any, x: Node) -> None:
        axes, index = fresh(x.spec.shape)
        long = x.spec.dtype.itemsize == 8 or x.spec.dtype is dtypes.uint32
        value, dtype = self._reader().read(x, index), dtypes.int64 if long else dtypes.int32
        order = sort(sort_key(value, dtype, node.primitive.descending), axes, self.nests).positions
        order.layout = row_major(x.spec.shape)
        self._finish(node, order)

    def _scatter_by_segments(self, node: Any, base: Node, positions: Node, source: Node) -> None:
        """Sort the indices, so that each element of the result has one writer and one order."""
        self._detach_small_update(base, source)
        dim, function, shape = node.primitive.dim, node.primitive.function, positions.spec.shape
        limit = base.spec.shape[dim]
        ordered, dims = self._sorted_indices(positions, dim, limit)
        runs = segments(ordered, limit, self.nests)

        axes, index = fresh((*shape[:dim], runs.size, *shape[dim + 1 :]))
        row = flattened([index[d] for d in dims], tuple(shape[d] for d in dims))
        key, start, length = (load(x, row * runs.size + index[dim]) for x in runs[:3])
        # A run's true length is read from memory. Its mean length chooses the team.
        member = Axis(max(hint(ordered.size) // hint(runs.size), 2))
        if function != "set":
            slot = looked_up(start, ordered.size) + Affine.of(member)
        else:
            slot = looked_up(apply("sub", apply("add", start, length), 1), ordered.size)
        origin = looked_up(load(ordered.positions, row * ordered.size + slot), ordered.size)
        reader = self._reader()
        value = reader.read(source, [*index[:dim], origin, *index[dim + 1 :]])
        at = [*index[:dim], looked_up(key, limit), *index[dim + 1 :]]
        target = self._scatter_target(reader, base, at, resolved(value))
        stores, summed = [Store(None, length, "count"), Store(target, value)], []
        if function != "set":
            wide = dtypes.accumulator(value.dtype)
            total = Expr("reduce", wide, value.to(wide), detail=function)
            total = apply(function, load(target.array, target.at).to(wide), total)
            stores[1], summed = Store(target, total.to(value.dtype)), [member]
        self.nests.append(Nest("scatter", axes, stores, summed))
        self._finish(node, target.array)

    def _sorted_indices(self, positions: Node, dim: int, limit: int) -> tuple[Sorted, list[int]]:
        """Sorted rows along `dim`, and the other axes on which the indices really depend."""
        axes, index = fresh(positions.spec.shape)
        value = self._reader().read(positions, index)
        used = axes_under(value)
        dims = [d for d, axis in enumerate(axes) if d != dim and used.intersection(leaves([axis]))]
        key = apply("minimum", apply("maximum", value, 0), limit - 1)
        key = key.to(dtypes.int32 if limit < 2**31 else dtypes.int64)
        return sort(key, [axes[d] for d in (*dims, dim)], self.nests), dims

    def _laid_out(self, node: Node, layout: Layout) -> MemRef:
        array = self.arrays.get(node)
        if array is None or array.layout != layout:
            array = self.arrays[node] = self._copy(node, layout)
        return array

    def _reduction(self, op: Reduce, body: Expr, axes: list[Axis], summed: list[Axis]) -> Reduction:
        return self._reduce(op.function, body, axes, summed)

    def _contraction(
        self,
        reducer: Node,
        factors: list[Factor],
        axes: list[Axis],
        summed: list[Axis],
        guide: Access | None,
    ) -> Reduction:
        op, loads = reducer.primitive, [factor.expr for factor in factors]
        for factor in factors:
            factor.access.resolve()
        if isinstance(op, LargeProduct):
            context = self.machine, self.libraries, self.nests
            whole = multiplied(loads, axes, summed, guide, op.tf32, *context)
            if whole is not None:
                return whole
        dtype = dtypes.accumulator(reducer.spec.dtype)
        return self._reduce("add", Expr("mul", dtype, *(x.to(dtype) for x in loads)), axes, summed)

    def _reduce(
        self, function: str, body: Expr, outer: list[Axis], summed: list[Axis]
    ) -> Reduction:
        """One kernel, or two if there are too few results to keep the device busy."""
        whole, across = in_memory_order(function, body, outer, summed)
        parts = grids.parts_for(hint(count(whole.order)), hint(count(summed)), along=not across)
        if parts == 1:
            return whole
        split = choose_split(hinted_sizes(whole.summed), parts)
        if split.run > _VECTOR**2:  # so that each part starts on a vector
            split = split._replace(run=-(-split.run // _VECTOR) * _VECTOR)
        return in_parts(whole, split, "partial_" + function, self.nests)
