"""The lowering of a `Blocked` region to the nests that compute one block of its rows.

A block's own arrays have its rows innermost, and the rows run in the lanes. So reductions along a
row need no shuffles, the operands that have columns are read wherever they lie, and the loops over
the columns can stop at the diagonal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.compiler.loops.expressions import (
    Access,
    Expr,
    MemRef,
    Reader,
    load,
    padded,
    resolved,
)
from lazulite.compiler.loops.index import Affine, Axis, Index, Lookup, leaves
from lazulite.compiler.loops.layout import in_order, row_major
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.loops.row_blocks import BlockLoop, BlockNest
from lazulite.compiler.lower.fusion import FusionGroup, fuse
from lazulite.compiler.lower.loop_order import packed
from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.row_blocks import COLUMN, ROW, Labels, Region
from lazulite.compiler.schedule.row_blocks import LEAST_COLUMNS
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.primitives import Reduce
from lazulite.core.ir.symbolic import hint, require


def _integer(op: str, *operands: Expr | int) -> Expr:
    return Expr(op, dtypes.int64, *map(_number, operands))


def _number(n: Expr | int) -> Expr:
    return n if isinstance(n, Expr) else Expr("constant", dtypes.int64, detail=n)


class _Reader(Reader):
    """Reads a block's own arrays too. They leave out the part of an index that picks the block."""

    def __init__(self, outer: Reader, private: dict[Node, MemRef]) -> None:
        super().__init__(outer.arrays, outer.copy)
        self.private = private

    def read(self, node: Node, index: Index) -> Expr:
        if node in self.private and node not in self.roots:
            return Expr("load", node.spec.dtype, detail=_within(self.private[node], index))
        return super().read(node, index)


def _within(array: MemRef, index: Index) -> Access:
    axes = [{a: n for a, n in at.terms.items() if type(a) is not Lookup} for at in index]
    return Access.of(array, list(map(Affine, axes)))


class _Loops:
    """The axes of one nest."""

    def __init__(self, block: BlockLowering) -> None:
        self.block = block
        self.rows = Axis(block.schedule.rows)
        self.columns = Axis(block.region.sizes[COLUMN])
        self.bounds = {self.columns: (_number(0), block.visible)} if block.visible else {}
        self.at = block.origin | {COLUMN: Affine.of(self.columns)}
        self.at[ROW] += Affine.of(self.rows)
        self.runs: list[Axis] = []

    def split_columns(self) -> None:
        """Sum the columns a run at a time, which keeps operands in cache and rounding small."""
        size, run = self.columns.size, self.block.schedule.run
        if hint(size) > run:
            counter, self.columns = Axis(-(-size // run)), Axis(run)
            self.runs, visible = [counter], self.block.visible or _number(size)
            self.at[COLUMN] = Affine.of(counter) * run + Affine.of(self.columns)
            left = _integer(
                "sub", visible, Expr("index", dtypes.int64, detail=Affine({counter: run}))
            )
            count = _integer("floor_divide", _integer("add", visible, run - 1), run)
            self.bounds = {
                counter: (_number(0), count),
                self.columns: (_number(0), _integer("minimum", left, run)),
            }

    def only_own_rows(self) -> None:
        """Leave out the rows that belong to the next block or to the one before."""
        self.bounds[self.rows] = self.block.own_rows

    def index(self, labels: Labels, shape: Sequence[int]) -> tuple[list[Axis], list[Affine]]:
        """New axes for those that have no label, and the index."""
        axes = [Axis(1 if label else size) for label, size in zip(labels, shape, strict=True)]
        pairs = zip(labels, axes, strict=True)
        return axes, [self.at[label] if label else Affine.of(axis) for label, axis in pairs]


class BlockLowering:
    def __init__(self, region: Region, reader: Callable[[], Reader], machine: Machine) -> None:
        """`reader` makes a reader of the surrounding graph."""
        self.region, self.schedule, self.machine = region, region.schedule, machine
        self.outer_reader = reader
        self.arrays: dict[Node, MemRef] = {}
        self.private: set[MemRef] = set()
        self.nests: list[Nest] = []
        self.results: dict[Node, MemRef] = {}
        self.sums: list[MemRef] = []  # the results that blocks add to, which must start at zero
        self._count_blocks()

    def _count_blocks(self) -> None:
        """Number the blocks so that those which add to one partial sum are consecutive."""
        sizes, size, parts = self.region.sizes, self.schedule.rows, self.schedule.parts
        rows, turns = sizes[ROW], -(-sizes[ROW] // (size * parts))
        require(rows >= max(size, turns * parts) and sizes[COLUMN] >= LEAST_COLUMNS)
        separate = sorted(sizes.keys() - {ROW, COLUMN, *self.region.summed})
        counts = {c: sizes[c] for c in separate} | {"part": parts}
        counts |= {c: sizes[c] for c in self.region.summed} | {"turn": turns}
        self.iterations = math.prod(counts.values())
        sums = any(ROW not in self.region.labels[node] for node in self.region.body.outputs)
        self.serial_run = turns * math.prod(sizes[c] for c in self.region.summed) if sums else 1

        left, at = Expr("slice", dtypes.int64), {}
        for label, count in reversed(counts.items()):
            left, at[label] = (_integer(op, left, count) for op in ("floor_divide", "remainder"))
        # Parts take turns, so that each has as many short rows of a triangle as long ones.
        block = _integer("add", _integer("mul", at.pop("turn"), parts), at["part"])
        start, stop = (
            _integer("floor_divide", _integer("mul", each, rows), turns * parts)
            for each in (block, _integer("add", block, 1))
        )
        # A block always computes `size` rows, so the last ones start early.
        first = _integer("minimum", start, rows - size)
        self.own_rows = _integer("sub", start, first), _integer("sub", stop, first)
        self.origin = {label: Affine.of(Lookup(at[label], counts[label])) for label in at}
        self.origin[ROW] = Affine({Lookup(first, rows): 1})
        self.visible = None
        if self.region.diagonal is not None:
            reach = _integer("maximum", _integer("add", stop, self.region.diagonal), LEAST_COLUMNS)
            self.visible = _integer("minimum", reach, sizes[COLUMN])

    def lower(self) -> BlockLoop:
        groups = fuse(self.region.body, self.machine)
        last_read = {node: group for group in groups for node in group.reads}
        for group in groups:
            if group.roots[0] in self.region.labels:
                dying = [x for x in group.reads - group.indirect if last_read[x] is group]
                self._group(group, [x for x in self.arrays if x in dying])
        for node in self.region.body.outputs:
            if node not in self.results:
                self._copy_out(node)
        return BlockLoop(self.nests, self.private, self.iterations, self.serial_run)

    def _reader(self) -> _Reader:
        return _Reader(self.outer_reader(), self.arrays)

    def _new_array(self, node: Node) -> MemRef:
        labels = self.region.labels[node]
        shape = tuple(
            self.schedule.rows if label == ROW else size if label in (COLUMN, None) else 1
            for label, size in zip(labels, node.spec.shape, strict=True)
        )
        order = sorted(range(len(shape)), key=lambda dim: labels[dim] == ROW)
        array = MemRef.laid_out(node.spec.dtype, in_order(shape, order, self.schedule.row))
        self.private.add(array)
        return array

    def _emit(
        self,
        name: str,
        loops: _Loops,
        outer: list[Axis],
        stores: list[Store],
        summed: Sequence[Axis] = (),
        lanes: Sequence[Axis] | None = None,
    ) -> None:
        resolved(*(store.value for store in stores))
        outer, lanes = loops.runs + outer, [loops.rows] if lanes is None else lanes
        self.nests.append(BlockNest(name, outer, stores, summed, loops.runs, lanes, loops.bounds))

    def _group(self, group: FusionGroup, dying: list[Node]) -> None:
        roots = group.roots
        reducer = group.reductions[0] if group.reductions else None
        if reducer is not None and not {ROW, COLUMN} <= {*self.region.labels[reducer]}:
            self._sum(reducer)
            roots, reducer = [root for root in roots if root is not reducer], None
        if not roots:
            return
        loops, reader, first = _Loops(self), self._reader(), roots[0]
        labels = self.region.labels[first]
        own, index = loops.index(labels, first.spec.shape)
        kept = [at for at, size in zip(index, first.spec.shape, strict=True) if size != 1]
        summed: list[Axis] = []
        for root in roots:
            at = padded(kept, root.spec.shape)
            if root is reducer:
                reader.roots[root], summed = self._contraction(root, loops, at, [loops.rows])
            else:
                reader.roots[root] = reader.compute(root, at)
        stores = []
        for root in (root for root in roots if root in group.stored):
            # Overwriting what nothing else will read halves the part of the cache that is used.
            spare = [x for x in dying if x.spec is root.spec and x not in self.region.body.outputs]
            spare = [x for x in spare if self.region.labels[x] == self.region.labels[root]]
            if spare:
                dying.remove(spare[0])
            array = self.arrays[root] = self.arrays[spare[0]] if spare else self._new_array(root)
            stores.append(Store(_within(array, padded(kept, root.spec.shape)), reader.roots[root]))
        outer = [*own, *[loops.columns] * (COLUMN in labels), loops.rows]
        name = "+".join(dict.fromkeys(root.primitive.name for root in roots))
        self._emit(name, loops, outer, stores, summed)

    def _sum(self, node: Node) -> None:
        """A reduction or a contraction over the columns, or a contraction over the rows."""
        loops, labels, op = _Loops(self), self.region.labels[node], node.primitive
        if ROW not in labels:
            own, index = loops.index(labels, node.spec.shape)
            value, summed = self._contraction(node, loops, index, leaves(own))
            shape = (self.schedule.parts, *node.spec.shape)[self.schedule.parts == 1 :]
            array = self.results[node] = MemRef.laid_out(node.spec.dtype, row_major(shape))
            into = Access.of(array, [self.origin["part"], *index][self.schedule.parts == 1 :])
            self.sums.append(array)
            loops.only_own_rows()
            outer = [loops.columns, *own]
            self._emit("contract", loops, outer, [Store(into, value, "add")], summed, own)
            return
        if getattr(op, "function", "add") == "add":
            loops.split_columns()
        own, index = loops.index(labels, node.spec.shape)
        if isinstance(op, Reduce):
            (x,) = node.inputs
            at = loops.index(self.region.labels[x], x.spec.shape)[1]
            body = self._reader().read(x, at)
            value = Expr(
                "reduce",
                dtypes.accumulator(body.dtype),
                body.to(dtypes.accumulator(body.dtype)),
                detail=op.function,
            )
            name, summed = f"reduce_{op.function}", [loops.columns]
        else:
            name, (value, summed) = "contract", self._contraction(node, loops, index, [loops.rows])
        array = self.arrays[node] = self._new_array(node)
        store = Store(
            _within(array, index), value.to(array.dtype), "partial" if loops.runs else "set"
        )
        self._emit(name, loops, [loops.rows, *own], [store], summed)

    def _contraction(
        self, node: Node, loops: _Loops, index: Index, lanes: list[Axis]
    ) -> tuple[Expr, list[Axis]]:
        """The sum, and the axes that it runs over. `lanes` ends with the vector axis."""
        op: Any = node.primitive
        at, summed = dict(zip(op.out, index, strict=True)), []
        operands = list(zip(node.inputs, (op.left, op.right), strict=True))
        labels = {
            letter: label
            for x, letters in operands
            for letter, label in zip(letters, self.region.labels.get(x, ()), strict=False)
        }
        for letter, size in op.sizes(*node.specs).items():
            if letter not in at:
                label = labels.get(letter)
                axis = {ROW: loops.rows, COLUMN: loops.columns}.get(label or "") or Axis(
                    1 if label else size
                )
                at[letter] = loops.at[label] if label else Affine.of(axis)
                summed.append(axis)
        factors = []
        for x, letters in operands:
            within = [at[letter] for letter in letters]
            axes = [a for position in within for a in position.terms if isinstance(a, Axis)]
            factors.append((self._factor(x, within, axes, loops, lanes[-1]), lanes[-1] in axes))
        rows, columns = (factor for factor, _ in sorted(factors, key=lambda pair: pair[1]))
        product = Expr("mul", node.spec.dtype, rows, columns)
        return Expr("reduce", node.spec.dtype, product, detail="add"), summed

    def _factor(self, x: Node, index: Index, axes: list[Axis], loops: _Loops, lanes: Axis) -> Expr:
        """A load of an operand. What lies in the lanes is packed, once for each block."""
        reader = self._reader()
        value = reader.read(x, index)
        accesses = resolved(value)
        if value.op == "load" and accesses[0].array in self.private:
            if lanes not in axes or accesses[0].at.stride(lanes) == 1:
                return value
        elif loops.rows not in axes:
            # Columns that lie far apart would compete for a few sets of the cache.
            width = math.prod(hint(a.size) for a in axes if a not in (loops.columns, *loops.runs))
            if value.op != "load" or hint(value.detail.at.stride(loops.columns)) > 2 * width:
                reader.arrays[x] = reader.copy(x, row_major(x.spec.shape))
                return self._reader().read(x, index)
            return value
        order = sorted(leaves(axes), key=lambda axis: axis in leaves([lanes]))
        at, span = packed(order)
        array = MemRef(x.spec.dtype, span)
        self.private.add(array)
        stores = [Store(Access(array, at), value)]
        self.nests.append(BlockNest("pack", order, stores, (), (), [lanes], loops.bounds))
        return load(array, at)

    def _copy_out(self, node: Node) -> None:
        loops = _Loops(self)
        loops.only_own_rows()
        own, index = loops.index(self.region.labels[node], node.spec.shape)
        array = self.results[node] = MemRef.laid_out(node.spec.dtype, row_major(node.spec.shape))
        store = Store(Access.of(array, index), self._reader().read(node, index))
        self._emit("copy", loops, [loops.rows, *own], [store], lanes=own)
