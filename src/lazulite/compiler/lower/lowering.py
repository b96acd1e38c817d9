"""From groups of primitives to loop nests over arrays with layouts."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.compiler.loops.expressions import (
    Access,
    Expr,
    MemRef,
    NeedsPlainCopy,
    Reader,
    address_in,
    loads_in,
    padded,
)
from lazulite.compiler.loops.index import Affine, Axis, Index, NotAffine, address, leaves
from lazulite.compiler.loops.layout import Layout, in_order, row_major
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.loops.transforms import Transform, transformed
from lazulite.compiler.lower.contractions import Factor, Products
from lazulite.compiler.lower.fusion import FusionGroup, extent, fuse
from lazulite.compiler.lower.loop_order import (
    count,
    largest,
    layout_along,
    ordered,
    reach,
    row_like,
)
from lazulite.compiler.lower.reductions import Reduction, reduction
from lazulite.compiler.rewrite.simplify import constant_of
from lazulite.compiler.target import Target
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Check, Contract, Reduce, Scan, Scatter, Windows, Write

_LARGE_FILL = 256 << 10  # bytes


def fresh(shape: Shape) -> tuple[list[Axis], list[Affine]]:
    axes = [Axis(size) for size in shape]
    return axes, [Affine.of(axis) for axis in axes]


class Lowering:
    def __init__(
        self,
        target: Target,
        threads: int,
        arrays: dict[Node, MemRef],
        keeps_layout_of: dict[Node, MemRef],
        untouchable: set[Node],
    ) -> None:
        """`arrays` holds the inputs. An `untouchable` node's array is never written in place."""
        self.arrays = arrays
        self.inputs = set(arrays.values())
        self.keeps_layout_of = keeps_layout_of
        self.untouchable = untouchable
        self.results: dict[Node, MemRef] = {}  # as first stored; `arrays` may hold a plain copy
        self.originals: dict[Node, MemRef | None] = {}  # of the terms that have such a copy
        self.nests: list[Nest] = []
        self.products = Products(target, threads, self.nests)
        self.dying: set[Node] = set()
        self.covered: set[Node] = set()

    def lower(self, graph: PrimitiveGraph) -> None:
        groups = fuse(graph)
        products = [node for node in graph.nodes if isinstance(node.primitive, Contract)]
        self.products_of = Counter((node.primitive, x) for node in products for x in node.inputs)
        last_read = {node: group for group in groups for node in group.reads}
        checks = [i for i, g in enumerate(groups) if isinstance(g.roots[0].primitive, Check)]
        self.covered = _covered_fills(graph.nodes, self.untouchable)
        for slot, group in enumerate(groups):
            self.dying = {node for node in group.reads if last_read[node] is group}
            self.dying -= self.untouchable
            if checks and slot < checks[-1]:  # a failed check must find every input as it was
                self.dying = {t for t in self.dying if self.arrays[t] not in self.inputs}
            self._retrying(lambda: self._group(group))  # noqa: B023 (called at once)

    def _retrying(self, attempt: Callable[[], Any]) -> Any:
        while True:
            try:
                return attempt()
            except NeedsPlainCopy as needed:
                node = needed.node
            array, plain = self.arrays.get(node), row_major(node.spec.shape)
            if array is not None and array.unassigned:
                array.unassigned = False
            elif node not in self.originals:  # first try to keep the order of its axes
                self.originals[node] = array
                self.arrays[node] = self._copy(node)
            else:
                assert array is not None and array.layout != plain, node
                del self.arrays[node]
                if (original := self.originals[node]) is not None:
                    self.arrays[node] = original
                self.arrays[node] = self._copy(node, plain)

    def _copy(self, node: Node, layout: Layout | None = None) -> MemRef:
        """Store a node in a new array: in this layout, or else with whole axes in their order."""
        shape = node.spec.shape

        def attempt() -> MemRef:
            axes, index = fresh(shape)
            if layout is not None:
                address(layout, index)  # its blocks split the axes before anything else can
            value = Reader(self.arrays).read(node, index)
            order = ordered(axes, largest(_resolved(value), axes))
            finest = [max(map(order.index, leaves([axis])), default=-1) for axis in axes]
            chosen = layout or in_order(shape, sorted(range(len(shape)), key=finest.__getitem__))
            store = Access(MemRef.laid_out(node.spec.dtype, chosen), address(chosen, index))
            self.nests.append(Nest("copy", ordered(axes, store), [Store(store, value)]))
            return store.array

        array: MemRef = self._retrying(attempt)
        return array

    def _group(self, group: FusionGroup) -> None:
        first = group.roots[0]
        if 0 in extent(first):
            for root in group.stored:
                self._finish(root, MemRef.laid_out(root.spec.dtype, row_major(root.spec.shape)))
            return
        if type(first.primitive) in _UNFUSED:
            _UNFUSED[type(first.primitive)](self, first, *first.inputs)
            return
        axes, index = fresh(extent(first))
        reader = Reader(self.arrays)
        writes = [root for root in group.roots if isinstance(root.primitive, Write)]
        regions = {root: self._region(reader, root, index) for root in writes}
        fixed = self._fixed_stores(group, index, regions)

        # The reducer's expression comes last, as its schedule depends on what surrounds it.
        reducer = group.reductions[0] if group.reductions else None
        slot = Expr("cast", first.spec.dtype if reducer is None else reducer.spec.dtype)
        values: dict[Node, Expr] = {}
        for root in group.roots:
            if root is reducer:
                values[root] = slot
            elif root in regions:
                values[root] = reader.read(root.inputs[1], padded(index, root.inputs[1].spec.shape))
            else:
                values[root] = reader.compute(root, padded(index, root.spec.shape))
            if root not in regions:
                reader.roots[root] = values[root]
        accesses = list(loads_in(values.values()))
        guide = largest([*fixed.values(), *accesses], axes)

        if reducer is None:
            if guide is None or reach(guide, axes) < count(axes):
                for access in accesses:  # nothing else sets an order, so free inputs keep theirs
                    access.resolve()
                guide = largest([*fixed.values(), *accesses], axes)
            order = ordered(axes, guide)
            whole = Reduction(slot, [], order, row=row_like(order, guide))
        else:
            if guide is not None and reach(guide, axes) < count(axes):
                guide = None
            whole = self._reduction_root(
                reader, reducer, axes, padded(index, reducer.spec.shape), guide
            )
            slot.operands = (whole.value,)
            if whole.vector_axis is None and guide is not None and guide in fixed.values():
                whole = whole._replace(order=ordered(axes, guide))

        def natural(node: Node, at: Index) -> Layout:
            return layout_along(whole.order, at, node.spec.shape, whole.row)

        for access in accesses:
            if access.deferred is not None:
                node, at = access.deferred
                entire = (
                    node.spec.size == count(axes) and access.array in self.keeps_layout_of.values()
                )
                access.resolve(natural(node, at) if entire else None)
        accesses = list(loads_in(values.values()))

        stores: dict[Node, Access] = {}
        for root in group.stored:
            at = regions[root] if root in regions else padded(index, root.spec.shape)
            store = fixed.get(root)
            if root in regions:
                taken = [other.array for other in stores.values()]
                store = self._write_target(root, at, store, accesses, taken, natural(root, at))
            elif store is None:
                array = MemRef.laid_out(root.spec.dtype, natural(root, at))
                store = Access(array, address_in(array, root, at))
            stores[root] = store
        if group.roots == [reducer] and whole.value.op == "load" and not fixed:
            done, store = whole.value.detail, stores[first]
            if (done.at.key(), done.array.dtype) == (store.at.key(), store.array.dtype):
                done.array.layout, done.array.span = store.array.layout, store.array.span
                self._finish(first, done.array)  # the product has stored it just so already
                return
        effects = [Store(store, values[root]) for root, store in stores.items()]
        self.nests.append(whole.nest(_name(group, whole), effects))
        for root, store in stores.items():
            self._finish(root, store.array)

    def _finish(self, root: Node, array: MemRef) -> None:
        self.arrays[root] = self.results[root] = array
        self.products.forget(array)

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
        assert isinstance(op, Contract)
        sizes = op.sizes(*reducer.specs)
        letters = [letter for letter in op.left if letter not in op.out]
        summed, inner = fresh(tuple(sizes[letter] for letter in letters))
        at = dict(zip([*op.out, *letters], [*index, *inner], strict=True))
        factors = []
        for node, names in zip(reducer.inputs, (op.left, op.right), strict=True):
            factor = reader.read(node, [at[letter] for letter in names])
            if factor.op == "cast" and factor.operands[0].dtype is dtypes.bfloat16:
                factor = factor.operands[0]
            if factor.op != "load":
                raise NeedsPlainCopy(node)
            factors.append(Factor(factor, self.products_of[op, node]))
        return self._product(reducer, factors, axes, summed, guide)

    def _reduction(self, op: Reduce, body: Expr, axes: list[Axis], summed: list[Axis]) -> Reduction:
        """This and `_product` are the CPU's schedules, which a GPU's lowering replaces."""
        return reduction(op.function, body, axes, summed, self.nests)

    def _product(
        self,
        reducer: Node,
        factors: list[Factor],
        axes: list[Axis],
        summed: list[Axis],
        guide: Access | None,
    ) -> Reduction:
        dtype = dtypes.accumulator(reducer.spec.dtype)
        return self.products.schedule(factors, dtype, axes, summed, guide)

    def _region(self, reader: Reader, write: Any, index: Index) -> Index:
        base, part, *offsets = write.inputs
        shape = part.spec.shape
        return reader.region(
            write.primitive, base.spec.shape, shape, padded(index, shape), *offsets
        )

    def _fixed_stores(
        self, group: FusionGroup, index: Index, regions: dict[Node, Index]
    ) -> dict[Node, Access]:
        """The stores whose layout is already decided, and which so set the order of the loops."""
        fixed = {}
        for root in group.stored:
            if root in regions:
                base = self.arrays.get(root.inputs[0])
                if base is not None:
                    base.unassigned = False
                    fixed[root] = Access(base, address_in(base, root.inputs[0], regions[root]))
            elif root in self.keeps_layout_of and not self.keeps_layout_of[root].unassigned:
                layout = self.keeps_layout_of[root].layout
                assert layout is not None
                try:
                    at = address(layout, padded(index, root.spec.shape))
                except NotAffine:
                    continue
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
        return Access(array, address_in(array, write, region))

    def _fill_margins(self, write: Any, array: MemRef) -> bool:
        """Fill only what padding adds, if that is a small part of a large array."""
        (base, part, *offsets), op = write.inputs, write.primitive
        number, shape, inside = constant_of(base), base.spec.shape, part.spec.shape
        thin = array.nbytes >= _LARGE_FILL and 3 * part.spec.size > 2 * base.spec.size
        assert array.layout is not None
        whole = all(
            n == m or len(p) == 1 for n, m, p in zip(shape, inside, array.layout.axes, strict=True)
        )
        if number is None or offsets or set(op.steps) != {1} or not (thin and whole):
            return False
        for dim, (before, size) in enumerate(zip(op.starts, inside, strict=True)):
            after = shape[dim] - before - size
            # Margins of equal width are one loop of two turns.
            margins = (
                [(0, before, 2)] if before == after else [(0, before, 1), (before + size, after, 1)]
            )
            for start, width, iterations in margins:
                if width:
                    axes, index = fresh((*shape[:dim], width, *shape[dim + 1 :], iterations))
                    index[dim] += index.pop() * (before + size) + Affine(constant=start)
                    store = Access(array, address(array.layout, index))
                    value = Expr("constant", array.dtype, detail=number)
                    self.nests.append(Nest("fill", ordered(axes, store), [Store(store, value)]))
        return True

    def _fill(self, base: Node, array: MemRef) -> MemRef:
        number = constant_of(base)
        if number is None:
            return self._copy(base, array.layout)
        axes, (at,) = fresh((array.span,))
        value = Expr("constant", array.dtype, detail=number)
        self.nests.append(Nest("fill", axes, [Store(Access(array, at), value)]))
        return array

    def _scatter(self, node: Any, base: Node, positions: Node, source: Node) -> None:
        dim, reader = node.primitive.dim, Reader(self.arrays)
        axes, index = fresh(positions.spec.shape)
        value = reader.read(source, index)
        at = reader.looked_up(dim, base.spec.shape[dim], positions, index)
        accesses = _resolved(value, reader.read(positions, index))
        array = self.arrays.get(base)
        inlined = source not in self.arrays and source.spec.size < base.spec.size
        if inlined and base in self.dying and any(a.array is array for a in loads_in([value])):
            raise NeedsPlainCopy(source)  # for `x[rows] += 1`, copy the rows rather than all of x
        if array is None:
            array = self._fill(base, MemRef.laid_out(base.spec.dtype, row_major(base.spec.shape)))
        array.unassigned = False
        store = Access(array, address_in(array, base, at))
        if base in self.arrays and (
            base not in self.dying or any(a.array is array for a in accesses)
        ):
            store.array = self._copy(base, array.layout)
        serial = leaves([axes[dim]])
        order = [axis for axis in ordered(axes, store) if axis not in serial]
        # The serial loop goes just outside the lanes, unless that would put them far apart.
        slot = len(order) - bool(order and store.at.stride(order[-1]) == 1)
        order[slot:slot] = serial
        effect = Store(store, value, "add" if node.primitive.adds else "set")
        self.nests.append(Nest("scatter", order, [effect], serial=serial))
        self._finish(node, store.array)

    def _scan(self, node: Any, x: Node) -> None:
        axes, index = fresh(x.spec.shape)
        value = Reader(self.arrays).read(x, index)
        order = ordered(axes, largest(_resolved(value), axes))
        array = MemRef.laid_out(x.spec.dtype, layout_along(order, index, x.spec.shape))
        wide = dtypes.float64 if value.dtype.is_floating_point else value.dtype
        running = Expr("reduce", wide, value.to(wide), detail="add")
        store = Store(
            Access(array, address_in(array, node, index)), running.to(array.dtype), "running"
        )
        serial = leaves([axes[node.primitive.dim]])
        outer = [axis for axis in leaves(order) if axis not in serial]
        self.nests.append(Nest("scan", outer, [store], serial, serial))
        self._finish(node, array)

    def _transform(self, node: Any, x: Node) -> None:
        op, shape = node.primitive, node.spec.shape
        kept, lanes = len(x.spec.shape) - len(op.matrices), op.order[-1]
        source = x.inputs[0] if isinstance(x.primitive, Windows) else x
        arrays = self.arrays

        for last_try in (False, True):
            axes, index = fresh(x.spec.shape[:kept])
            order = [axes[dim] for dim in op.order if dim < kept]
            reader = Reader(arrays)
            cells = itertools.product(*map(range, x.spec.shape[kept:]))
            read = {c: reader.read(x, [*index, *(Affine(constant=i) for i in c)]) for c in cells}
            accesses = list(loads_in(read.values()))
            for access in accesses:
                free = access.deferred
                access.array.pinned |= access.array.unassigned
                access.resolve(free and layout_along(order, free[1], free[0].spec.shape))
            if last_try or all(
                a.at.stride(axis) in (0, 1) for a in accesses for axis in leaves([axes[lanes]])[-1:]
            ):
                break
            dims = sorted(range(len(source.spec.shape)), key=lambda dim: dim == lanes)
            arrays = arrays | {source: self._copy(source, in_order(source.spec.shape, dims))}

        steps: list[Expr] = []
        results = transformed(op.matrices, read, steps)
        array = MemRef.laid_out(node.spec.dtype, op.layout(shape))
        stores = [
            Store(Access(array, address_in(array, node, op.placed(index, cell))), result)
            for cell, result in results.items()
        ]
        self.nests.append(Nest("transform", order, stores, steps=steps))
        self._finish(node, array)

    def _check(self, node: Node, valid: Node, values: Node) -> None:
        axes, index = fresh(valid.spec.shape)
        value = Reader(self.arrays).read(valid, index)
        order = ordered(axes, largest(_resolved(value), axes))
        self.nests.append(Nest("check", order, [Store(None, value, "check")]))


_UNFUSED: dict[type, Callable[..., None]] = {
    Scatter: Lowering._scatter,
    Scan: Lowering._scan,
    Check: Lowering._check,
    Transform: Lowering._transform,
}


def _resolved(*values: Expr) -> list[Access]:
    accesses = list(loads_in(values))
    for access in accesses:
        access.resolve()
    return accesses


def _name(group: FusionGroup, whole: Reduction) -> str:
    names = [root.primitive.name for root in group.roots]
    if group.reductions:
        op: Any = group.reductions[0].primitive
        folded = getattr(op, "function", "add" if whole.vector_axis is None else "contract")
        names[names.index(op.name)] = folded if whole.vector_axis else f"reduce_{folded}"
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
