"""Lowering: from fusion groups to loop nests over arrays with layouts."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.compiler.encodings import BlockContract, RoundBlocks, Widen
from lazulite.compiler.loops.expressions import (
    Access,
    Expr,
    MemRef,
    Reader,
    loads_in,
    padded,
    resolved,
)
from lazulite.compiler.loops.index import Affine, Axis, Index, address, leaves
from lazulite.compiler.loops.layout import Layout, in_order, row_major
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.loops.transforms import Guard, Transform, transformed
from lazulite.compiler.lower.blocks import block_reduction, rounding_nest
from lazulite.compiler.lower.contractions import Contractions, Factor
from lazulite.compiler.lower.fusion import FusionGroup, extent
from lazulite.compiler.lower.guards import guard_nest
from lazulite.compiler.lower.loop_order import (
    count,
    covers,
    hinted_sizes,
    largest,
    layout_along,
    ordered,
    row_like,
)
from lazulite.compiler.lower.reductions import Reduction, in_memory_order, in_parts
from lazulite.compiler.lower.row_blocks import BlockLowering
from lazulite.compiler.lower.sorting import sorting_nests
from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.row_blocks import Blocked, BlockResult
from lazulite.compiler.rewrite.simplify import constant_of
from lazulite.compiler.schedule.reductions import choose_reduction
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import (
    ArgSort,
    Check,
    Contract,
    Gather,
    Reduce,
    RunningExtreme,
    Scan,
    Scatter,
    Windows,
    Write,
)
from lazulite.core.ir.primitives.movement import Movement
from lazulite.core.ir.symbolic import hint, is_symbolic


def fresh(shape: Shape) -> tuple[list[Axis], list[Affine]]:
    axes = [Axis(size) for size in shape]
    return axes, [Affine.of(axis) for axis in axes]


class Lowering:
    def __init__(
        self,
        machine: Machine,
        arrays: dict[Node, MemRef],
        keeps_layout_of: dict[Node, MemRef],
        untouchable: set[Node],
    ) -> None:
        """`arrays` holds the inputs. An `untouchable` node's array is never written in place.

        A node in `keeps_layout_of` is stored in that array's layout, as a weight's new value is.
        """
        self.machine = machine
        self.arrays = arrays
        self.inputs = set(arrays.values())
        self.keeps_layout_of = keeps_layout_of
        self.untouchable = untouchable
        self.results: dict[Node, MemRef] = {}  # as first stored; `arrays` may hold a later copy
        self.transposed: dict[tuple[Node, int], MemRef] = {}
        self.blocks: dict[Node, list[MemRef]] = {}  # the results of each `Blocked`
        self.nests: list[Nest] = []
        self.contractions = Contractions(machine, self.nests)
        self.dying: set[Node] = set()  # those that the current group may overwrite

    def lower(self, graph: PrimitiveGraph, groups: list[FusionGroup]) -> None:
        contractions = [node for node in graph.nodes if isinstance(node.primitive, Contract)]
        self.readers = Counter((node.primitive, x) for node in contractions for x in node.inputs)
        self.covered = _covered_fills(graph.nodes, self.untouchable)
        last_read = {node: group for group in groups for node in group.reads}
        checks = [i for i, g in enumerate(groups) if isinstance(g.roots[0].primitive, Check)]
        self._lay_out_tables(graph, contractions)
        for position, group in enumerate(groups):
            self.dying = {node for node in group.reads if last_read[node] is group}
            self.dying -= self.untouchable
            if checks and position < checks[-1]:  # a failed check must find every input as it was
                self.dying = {x for x in self.dying if self.arrays[x] not in self.inputs}
            self._group(group)

    def result(self, node: Node, like: MemRef | None) -> MemRef:
        """The array of one of the graph's outputs, in the layout of another if that is given."""
        array = self.results[node]
        return (
            array if like is None or array.layout == like.layout else self._copy(node, like.layout)
        )

    def _lay_out_tables(self, graph: PrimitiveGraph, contractions: list[Node]) -> None:
        """Let a contraction pick the layout of a constant table that is looked up before it.

        A language model's embedding is often its last layer's weight too. A lookup can read any
        layout, but would keep the table as it is. So the contraction is lowered ahead, for that
        choice alone.
        """

        def stored(x: Node) -> Node:
            return x.inputs[0] if isinstance(x.primitive, Widen) else x

        tables = {stored(x.inputs[0]) for x in graph.nodes if isinstance(x.primitive, Gather)}
        tables = {x for x in tables if x in self.arrays and self.arrays[x].unassigned}
        tables = {x for x in tables if self.arrays[x] not in self.keeps_layout_of.values()}
        for node in contractions if tables else ():
            other, table = node.inputs[0], stored(node.inputs[-1])
            if type(node.primitive) is Contract and table in tables and stored(other) is not table:
                plain = MemRef.laid_out(other.spec.dtype, row_major(other.spec.shape))
                ahead = Lowering(self.machine, {other: plain, table: self.arrays[table]}, {}, set())
                ahead.readers, (axes, index) = self.readers, fresh(node.spec.shape)
                ahead._reduction_root(ahead._reader(), node, axes, index, None)

    def _reader(self) -> Reader:
        return Reader(self.arrays, self._copy)

    def _copy(
        self, node: Node, layout: Layout | None = None, suits: Callable[[Layout], bool] = bool
    ) -> MemRef:
        """Store a node in a new array, and in `layout` if that is given.

        Otherwise its axes keep their order in memory if that `suits`, or else it is row-major.
        """
        shape = node.spec.shape
        axes, index = fresh(shape)
        if layout is not None:
            address(layout.axes, index)  # its panels split the axes before anything else can
        value = self._reader().read(node, index)
        order = ordered(axes, largest(resolved(value), axes))
        if layout is None:
            finest = [max(map(order.index, leaves([axis])), default=-1) for axis in axes]
            layout = in_order(shape, sorted(range(len(shape)), key=finest.__getitem__))
            layout = layout if suits(layout) else row_major(shape)
        store = Access.of(MemRef.laid_out(node.spec.dtype, layout), index)
        self.nests.append(Nest("copy", ordered(axes, store), [Store(store, value)]))
        return store.array

    def _inlined_under(self, node: Node) -> set[Node]:
        """A node, and all that it reads down to the stored nodes."""
        found, stack = {node}, [node]
        while stack:
            if (each := stack.pop()) not in self.arrays:
                stack += set(each.inputs) - found
                found.update(each.inputs)
        return found

    def _group(self, group: FusionGroup) -> None:
        first = group.roots[0]
        if 0 in extent(first):
            for root in group.stored:
                self._finish(root, MemRef.laid_out(root.spec.dtype, row_major(root.spec.shape)))
            return
        if type(first.primitive) in _UNFUSED:
            _UNFUSED[type(first.primitive)](self, first, *first.inputs)
            return
        writes = [root for root in group.roots if isinstance(root.primitive, Write)]
        if group.roots == writes:
            for write in writes:
                self._detach_small_update(*write.inputs[:2])
        axes, index = fresh(extent(first))
        reader = self._reader()
        regions = {root: self._region(reader, root, index) for root in writes}
        fixed = self._fixed_stores(reader, group, index, regions)

        # The reduction's schedule depends on the work around it, so it gets a placeholder first.
        reducer = group.reductions[0] if group.reductions else None
        placeholder = Expr("cast", first.spec.dtype if reducer is None else reducer.spec.dtype)
        values: dict[Node, Expr] = {}
        for root in group.roots:
            if root is reducer:
                values[root] = placeholder
            elif root in regions:
                values[root] = reader.read(root.inputs[1], padded(index, root.inputs[1].spec.shape))
            else:
                values[root] = reader.compute(root, padded(index, root.spec.shape))
            if root not in regions:
                reader.roots[root] = values[root]
        accesses = list(loads_in(values.values()))
        guide = largest([*fixed.values(), *accesses], axes)

        if reducer is None:
            if guide is None or not covers(guide, axes):
                for access in accesses:  # nothing else sets an order, so weights keep their layouts
                    access.resolve()
                guide = largest([*fixed.values(), *accesses], axes)
            order = ordered(axes, guide)
            whole = Reduction(placeholder, [], order, row=row_like(order, guide, self.machine))
        else:
            if guide is not None and not covers(guide, axes):
                guide = None
            whole = self._reduction_root(
                reader, reducer, axes, padded(index, reducer.spec.shape), guide
            )
            placeholder.operands = (whole.value,)
            if whole.vector_axis is None and guide is not None and guide in fixed.values():
                whole = whole._replace(order=ordered(axes, guide))

        def natural(node: Node, at: Index) -> Layout:
            # The next program can only follow the layout of a symbolic size if it has no gaps.
            leaving = node in self.untouchable and is_symbolic(node.spec.size)
            return layout_along(whole.order, at, node.spec.shape, 0 if leaving else whole.row)

        for access in accesses:
            if access.deferred is not None:
                node, at, _ = access.deferred
                entire = hint(node.spec.size) == hint(count(axes))
                updated = entire and access.array in self.keeps_layout_of.values()
                access.resolve(natural(node, at) if updated else None)
        accesses = list(loads_in(values.values()))

        stores: dict[Node, Access] = {}
        for root in group.stored:
            at = regions[root] if root in regions else padded(index, root.spec.shape)
            store = fixed.get(root)
            if root in regions:
                taken = [other.array for other in stores.values()]
                store = self._write_target(root, at, store, accesses, taken, natural(root, at))
            elif store is None:
                store = Access.of(MemRef.laid_out(root.spec.dtype, natural(root, at)), at)
            stores[root] = store
        if group.roots == [reducer] and whole.value.op == "load" and not fixed:
            done, store = whole.value.detail, stores[first]
            if (done.at.key(), done.array.dtype) == (store.at.key(), store.array.dtype):
                done.array.layout, done.array.span = store.array.layout, store.array.span
                self._finish(first, done.array)  # the contraction has already stored it in that way
                return
        effects = [Store(store, values[root]) for root, store in stores.items()]
        self.nests.append(whole.nest(_name(group, whole), effects))
        for root, store in stores.items():
            self._finish(root, store.array)

    def _finish(self, root: Node, array: MemRef) -> None:
        self.arrays[root] = self.results[root] = array
        self.contractions.forget(array)

    def _reduction_root(
        self, reader: Reader, reducer: Node, axes: list[Axis], index: Index, guide: Access | None
    ) -> Reduction:
        op = reducer.primitive
        if isinstance(op, Reduce):
            (x,) = reducer.inputs
            summed, inner = fresh(
                tuple(n if d in op.dims else 1 for d, n in enumerate(x.spec.shape))
            )
            body = reader.read(x, [a + b for a, b in zip(index, inner, strict=True)])
            return self._reduction(op, body.to(dtypes.accumulator(body.dtype)), axes, summed)
        if isinstance(op, BlockContract):
            return block_reduction(reader, reducer, axes, index)
        assert isinstance(op, Contract)
        sizes = op.sizes(*reducer.specs)
        letters = [letter for letter in op.left if letter not in op.out]
        summed, inner = fresh(tuple(sizes[letter] for letter in letters))
        at = dict(zip([*op.out, *letters], [*index, *inner], strict=True))
        factors = []
        for node, names in zip(reducer.inputs, (op.left, op.right), strict=True):
            source = node  # an operand has to be a view of an array
            while source not in self.arrays and isinstance(source.primitive, Movement | Widen):
                source = source.inputs[0]
            if source not in self.arrays:
                self.arrays[node] = self._copy(node)
            factor = reader.read(node, [at[letter] for letter in names])
            factor = factor.operands[0] if factor.op == "cast" else factor
            factors.append(Factor(factor, self.readers[op, node]))
        return self._contraction(reducer, factors, axes, summed, guide)

    def _reduction(self, op: Reduce, body: Expr, axes: list[Axis], summed: list[Axis]) -> Reduction:
        """This and `_contraction` apply the CPU's schedules. A GPU's lowering replaces them."""
        whole, across = in_memory_order(op.function, body, axes, summed)
        results, sizes = hint(count(whole.order)), hinted_sizes(whole.summed)
        split = choose_reduction(results, sizes, across, self.machine)
        return in_parts(whole, split, "partial_" + op.function, self.nests) if split else whole

    def _contraction(
        self,
        reducer: Node,
        factors: list[Factor],
        axes: list[Axis],
        summed: list[Axis],
        guide: Access | None,
    ) -> Reduction:
        return self.contractions.lower(reducer, factors, axes, summed, guide)

    def _region(self, reader: Reader, write: Any, index: Index) -> Index:
        base, part, *offsets = write.inputs
        shape = part.spec.shape
        return reader.region(
            write.primitive, base.spec.shape, shape, padded(index, shape), *offsets
        )

    def _fixed_stores(
        self, reader: Reader, group: FusionGroup, index: Index, regions: dict[Node, Index]
    ) -> dict[Node, Access]:
        """The stores whose layout is already decided, and which so set the order of the loops."""
        fixed = {}
        for root in group.stored:
            if root in regions:
                if root.inputs[0] in self.arrays:
                    fixed[root] = reader.locate(root.inputs[0], regions[root])
            elif root in self.keeps_layout_of and not self.keeps_layout_of[root].unassigned:
                layout = self.keeps_layout_of[root].layout
                assert layout is not None
                if (at := address(layout.axes, padded(index, root.spec.shape))) is not None:
                    fixed[root] = Access(MemRef.laid_out(root.spec.dtype, layout), at)
        return fixed

    def _write_target(
        self,
        write: Node,
        region: Index,
        into: Access | None,
        accesses: list[Access],
        taken: list[MemRef],
        natural: Layout,
    ) -> Access:
        """Where a write goes: into its base if nothing needs that any more, or else into a copy."""
        base = write.inputs[0]
        if into is not None:
            clash = any(a.array is into.array and a.at.key() != into.at.key() for a in accesses)
            if base in self.dying and not clash and into.array not in taken:
                return into
            return Access(self._copy(base, into.array.layout), into.at)
        array = MemRef.laid_out(base.spec.dtype, natural)
        if write not in self.covered and not self._fill_margins(write, array):
            array = self._fill(base, array)
        return Access.of(array, region)

    def _fill_margins(self, write: Any, array: MemRef) -> bool:
        """Fill only what padding adds, if that is a small part of a large array."""
        (base, part, *offsets), op = write.inputs, write.primitive
        number, shape, inside = constant_of(base), base.spec.shape, part.spec.shape
        large = hint(array.nbytes) >= self.machine.l2_bytes // 4
        thin = large and 3 * hint(part.spec.size) > 2 * hint(base.spec.size)
        assert array.layout is not None
        whole = all(
            n == m or len(p) == 1 for n, m, p in zip(shape, inside, array.layout.axes, strict=True)
        )
        fixed = not any(is_symbolic(n - m) for n, m in zip(shape, inside, strict=True))
        if number is None or offsets or set(op.steps) != {1} or not (thin and whole and fixed):
            return False
        for dim, (before, size) in enumerate(zip(op.starts, inside, strict=True)):
            after = shape[dim] - before - size
            # Margins of equal width are one loop of two iterations.
            margins = (
                [(0, before, 2)] if before == after else [(0, before, 1), (before + size, after, 1)]
            )
            for start, width, iterations in margins:
                if width:
                    axes, index = fresh((*shape[:dim], width, *shape[dim + 1 :], iterations))
                    index[dim] += index.pop() * (before + size) + Affine(constant=start)
                    store = Access.of(array, index)
                    value = Expr("constant", array.dtype, detail=number)
                    self.nests.append(Nest("fill", ordered(axes, store), [Store(store, value)]))
        return True

    def _fill(self, base: Node, array: MemRef) -> MemRef:
        number = constant_of(base)
        if number is None:
            return self._copy(base, array.layout)
        return self._fill_with(number, array)

    def _fill_with(self, number: Any, array: MemRef) -> MemRef:
        axes, (at,) = fresh((array.span,))
        value = Expr("constant", array.dtype, detail=number)
        self.nests.append(Nest("fill", axes, [Store(Access(array, at), value)]))
        return array

    def _detach_small_update(self, base: Node, part: Node) -> None:
        """For `x[rows] += 1`, store the new rows first, or else all of `x` would be copied."""
        small = 2 * hint(part.spec.size) < hint(base.spec.size) and part not in self.arrays
        if small and base in self.dying and base in self._inlined_under(part):
            self.arrays[part] = self._copy(part)

    def _scatter(self, node: Any, base: Node, positions: Node, source: Node) -> None:
        self._detach_small_update(base, source)
        dim, reader = node.primitive.dim, self._reader()
        axes, index = fresh(positions.spec.shape)
        value = reader.read(source, index)
        at = reader.looked_up(dim, base.spec.shape[dim], positions, index)
        accesses = resolved(value, reader.read(positions, index))
        store = self._scatter_target(reader, base, at, accesses)
        serial = leaves([axes[dim]])
        order = [axis for axis in ordered(axes, store) if axis not in serial]
        # The serial loop goes just outside the innermost, if that one is contiguous.
        position = len(order) - bool(order and hint(store.at.stride(order[-1])) == 1)
        order[position:position] = serial
        effect = Store(store, value, node.primitive.function)
        self.nests.append(Nest("scatter", order, [effect], serial=serial))
        self._finish(node, store.array)

    def _scatter_target(
        self, reader: Reader, base: Node, at: Index, accesses: list[Access]
    ) -> Access:
        """Where a scatter goes: into its base if nothing needs that any more, or into a copy."""
        if base in self.arrays:
            store = reader.locate(base, at)
            if base not in self.dying or any(a.array is store.array for a in accesses):
                store.array = self._copy(base, store.array.layout)
        else:
            array = MemRef.laid_out(base.spec.dtype, row_major(base.spec.shape))
            store = Access.of(self._fill(base, array), at)
        return store

    def _scan(self, node: Any, x: Node) -> None:
        axes, index = fresh(x.spec.shape)
        value = self._reader().read(x, index)
        order = ordered(axes, largest(resolved(value), axes))
        array = MemRef.laid_out(x.spec.dtype, layout_along(order, index, x.spec.shape))
        function = getattr(node.primitive, "function", "add")
        rounds = function == "add" and value.dtype.is_floating_point
        wide = dtypes.float64 if rounds else value.dtype
        running = Expr("reduce", wide, value.to(wide), detail=function)
        store = Store(Access.of(array, index), running.to(array.dtype), "running")
        serial = leaves([axes[node.primitive.dim]])
        outer = [axis for axis in leaves(order) if axis not in serial]
        self.nests.append(Nest("scan", outer, [store], serial, serial))
        self._finish(node, array)

    def _sort(self, node: Node, x: Node) -> None:
        self.nests += sorting_nests(node, self._reader(), self.machine.costs)
        self._finish(node, self.nests[-1].stores[0].array)

    def _round(self, node: Node, x: Node) -> None:
        self.nests.append(rounding_nest(node, self._reader()))
        self._finish(node, self.nests[-1].stores[0].array)

    def _transform(self, node: Any, x: Node) -> None:
        op, shape = node.primitive, node.spec.shape
        kept, vector_dim = len(x.spec.shape) - len(op.matrices), op.order[-1]
        cells = list(itertools.product(*map(range, x.spec.shape[kept:])))

        def cell_of(reader: Reader, index: Index, cell: tuple[int, ...]) -> Expr:
            return reader.read(x, [*index, *(Affine(constant=i) for i in cell)])

        # One cell shows the layout that a weight should get, and whether vectors are contiguous.
        axes, index = fresh(x.spec.shape[:kept])
        accesses = list(loads_in([cell_of(self._reader(), index, cells[0])]))
        for access in accesses:
            if access.deferred is not None:
                weight, at, _ = access.deferred
                order = [axes[dim] for dim in op.order if dim < kept]
                access.array.pinned |= access.array.unassigned
                access.resolve(layout_along(order, at, weight.spec.shape))
        reader, vector = self._reader(), leaves([axes[vector_dim]])[-1:]
        if any(hint(a.at.stride(axis)) not in (0, 1) for a in accesses for axis in vector):
            source = x.inputs[0] if isinstance(x.primitive, Windows) else x
            reader = Reader(self.arrays | {source: self._with_last(source, vector_dim)}, self._copy)

        axes, index = fresh(x.spec.shape[:kept])
        order = [axes[dim] for dim in op.order if dim < kept]
        read = {cell: cell_of(reader, index, cell) for cell in cells}
        steps: list[Expr] = []
        results = transformed(op.matrices, read, steps)
        array = MemRef.laid_out(node.spec.dtype, op.layout(shape, self.machine))
        stores = [
            Store(Access.of(array, op.placed(index, cell)), result)
            for cell, result in results.items()
        ]
        self.nests.append(Nest("transform", order, stores, steps=steps))
        self._finish(node, array)

    def _with_last(self, node: Node, last: int) -> MemRef:
        """A copy of a node in which one axis is contiguous."""
        if (node, last) not in self.transposed:
            dims = sorted(range(len(node.spec.shape)), key=lambda dim: dim == last)
            self.transposed[node, last] = self._copy(node, in_order(node.spec.shape, dims))
        return self.transposed[node, last]

    def _guard(self, node: Node, *operands: Node) -> None:
        self.nests.append(guard_nest(node, self._reader(), self.machine.costs, self._with_last))
        self._finish(node, self.nests[-1].stores[0].array)

    def _blocked(self, node: Any, *operands: Node) -> None:
        region = node.primitive.region
        lowering = BlockLowering(region, self._reader, self.machine)
        loop = lowering.lower()
        self.blocks[node] = [lowering.results[x] for x in region.body.outputs]
        for array in lowering.sums:
            self._fill_with(0, array)
        self.nests.append(loop)
        self._finish(node, self.blocks[node][0])

    def _block_result(self, node: Any, blocked: Node) -> None:
        self._finish(node, self.blocks[blocked][node.primitive.number])

    def _check(self, node: Node, valid: Node, values: Node) -> None:
        axes, index = fresh(valid.spec.shape)
        value = self._reader().read(valid, index)
        order = ordered(axes, largest(resolved(value), axes))
        self.nests.append(Nest("check", order, [Store(None, value, "check")]))


_UNFUSED: dict[type, Callable[..., None]] = {
    Scatter: Lowering._scatter,
    Scan: Lowering._scan,
    RunningExtreme: Lowering._scan,
    ArgSort: Lowering._sort,
    RoundBlocks: Lowering._round,
    Check: Lowering._check,
    Transform: Lowering._transform,
    Guard: Lowering._guard,
    Blocked: Lowering._blocked,
    BlockResult: Lowering._block_result,
}


def _name(group: FusionGroup, whole: Reduction) -> str:
    names = [root.primitive.name for root in group.roots]
    if group.reductions:
        op: Any = group.reductions[0].primitive
        function = getattr(op, "function", "add" if whole.vector_axis is None else "contract")
        names[names.index(op.name)] = function if whole.vector_axis else f"reduce_{function}"
    return "+".join(dict.fromkeys(names))


def _covered_fills(nodes: Sequence[Node], outputs: set[Node]) -> set[Node]:
    """The first writes of concatenations, whose base is covered and so needs no filling."""
    readers = Counter(operand for node in nodes for operand in node.inputs)
    covered = set()
    chains: dict[Node, tuple[Node, int, int]] = {}  # first write, axis, how far along it
    for write in nodes:
        op = write.primitive
        if not isinstance(op, Write) or set(op.steps) != {1}:
            continue
        base, whole, part = write.inputs[0], write.spec.shape, write.inputs[1].spec.shape
        cut, *others = [d for d, size in enumerate(whole) if part[d] != size]
        private = base in chains and readers[base] == 1 and base not in outputs
        first, axis, reached = chains[base] if private else (write, cut, 0)
        if not others and axis == cut and op.starts[cut] == reached:
            chains[write] = first, axis, reached + part[cut]
            if reached + part[cut] == whole[cut]:
                covered.add(first)
    return covered
