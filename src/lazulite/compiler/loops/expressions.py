"""Scalar expressions over loop axes, and how each inlined primitive becomes one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lazulite.compiler.loops.index import (
    ZERO,
    Affine,
    Index,
    Lookup,
    address,
    flattened,
    squeezed,
    unflattened,
)
from lazulite.compiler.loops.layout import Layout
from lazulite.core.ir import dtypes
from lazulite.core.ir import primitives as p
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Shape


class MemRef:
    """Memory that kernels read or write: an input, an output, or part of the arena."""

    def __init__(self, dtype: DType, span: int, layout: Layout | None = None) -> None:
        self.dtype = dtype
        self.span = span  # in elements
        self.layout = layout  # None for scratch memory, which holds no node's value
        self.unassigned = False  # whether it is a weight whose layout the lowering may still pick
        self.pinned = False  # whether a contraction has picked that layout, so that it must stay
        self.storage = self  # the array whose memory it uses: its own, or an input's

    @staticmethod
    def laid_out(dtype: DType, layout: Layout) -> MemRef:
        return MemRef(dtype, layout.span, layout)

    @property
    def nbytes(self) -> int:
        return self.span * self.dtype.itemsize


class Access:
    """An address in an array. While the layout is unassigned, it is deferred as an index."""

    def __init__(
        self, array: MemRef, at: Affine, deferred: tuple[Node, Index, Reader] | None = None
    ) -> None:
        self.array = array
        self.at = at
        self.deferred = deferred

    @staticmethod
    def of(array: MemRef, index: Index) -> Access:
        """An index into an array whose layout was made to suit it."""
        assert array.layout is not None
        at = address(array.layout.axes, index)
        assert at is not None
        return Access(array, at)

    def resolve(self, layout: Layout | None = None) -> None:
        """Compute the address. An array whose layout is unassigned takes `layout`, if given."""
        if self.deferred is not None:
            node, index, reader = self.deferred
            if self.array.unassigned and layout is not None:
                self.array.layout, self.array.span = layout, layout.span
            found = reader.locate(node, index)
            self.array, self.at, self.deferred = found.array, found.at, None


class Expr:
    """A function from `ELEMENTWISE`, or a "constant", "index", "load", "cast" or "reduce"."""

    __slots__ = ("detail", "dtype", "op", "operands")

    def __init__(self, op: str, dtype: DType, *operands: Expr, detail: Any = None) -> None:
        self.op = op
        self.dtype = dtype
        self.operands = operands
        self.detail = detail  # the number, the Affine, the Access, or the reduction's function

    def to(self, dtype: DType) -> Expr:
        return self if dtype.name == self.dtype.name else Expr("cast", dtype, self)

    def divided(self, size: int, divisor: int) -> list[Expr]:
        """The quotient and remainder of this index, once it is clamped to 0..size-1."""

        def by(op: str, x: Expr, number: int) -> Expr:
            return Expr(op, self.dtype, x, Expr("constant", self.dtype, detail=number))

        clamped = by("minimum", by("maximum", self, 0), size - 1)
        return [by(op, clamped, divisor) for op in ("floor_divide", "remainder")]


def load(array: MemRef, at: Affine) -> Expr:
    return Expr("load", array.dtype, detail=Access(array, at))


def loads_in(roots: Iterable[Expr]) -> Iterator[Access]:
    """Every load under these expressions, those that give indices included."""
    stack, seen = list(roots)[::-1], set()
    while stack:
        expr = stack.pop()
        if expr not in seen:
            seen.add(expr)
            stack += expr.operands[::-1]
            if expr.op == "load":
                yield expr.detail
            if expr.op in ("load", "index"):
                at = expr.detail.at if expr.op == "load" else expr.detail
                stack += [atom.value for atom in at.terms if isinstance(atom, Lookup)]


def resolved(*values: Expr) -> list[Access]:
    """The loads under these expressions. Arrays whose layouts were unassigned keep their own."""
    accesses = list(loads_in(values))
    for access in accesses:
        access.resolve()
    return accesses


def padded(index: Index, shape: Shape) -> list[Affine]:
    """An index for `shape`, given the positions along those of its axes whose size is not 1."""
    positions = iter(index)
    return [ZERO if size == 1 else next(positions) for size in shape]


class Reader:
    """Builds the expressions of one kernel.

    `copy(node, suits)` stores a node in a new array, in a layout for which `suits` is true.
    """

    def __init__(self, arrays: dict[Node, MemRef], copy: Callable[..., MemRef]) -> None:
        self.arrays = arrays
        self.copy = copy
        self.roots: dict[Node, Expr] = {}  # the nodes that this kernel computes at its own index
        self._known: dict[tuple[Any, ...], Expr] = {}
        self._offsets: dict[tuple[Any, ...], Affine] = {}

    def read(self, node: Node, index: Index) -> Expr:
        if node in self.roots:
            return self.roots[node]
        key = (node, *[position.key() for position in index])
        if key not in self._known:
            array = self.arrays.get(node)
            self._known[key] = (
                self._load(array, node, index) if array else self.compute(node, index)
            )
        return self._known[key]

    def compute(self, node: Node, index: Index) -> Expr:
        kind = next(kind for kind in type(node.primitive).__mro__ if kind in INLINED)
        return INLINED[kind](self, node, index, *node.inputs)

    def region(
        self, op: p.Slice | p.Write, whole: Shape, part: Shape, index: Index, *offsets: Node
    ) -> Index:
        """Turn an index into a slice into an index into the whole tensor."""
        given, found = iter(offsets), []
        for start, step, limit, size, position in zip(
            op.starts, op.steps, whole, part, index, strict=True
        ):
            found.append(position * step + Affine(constant=start or 0))
            if start is None:
                reach = step * (size - 1)
                offset, back = next(given), max(-reach, 0)  # counted from the lowest that fits
                key = (offset, back, limit - abs(reach))
                if key not in self._offsets:
                    first = self.read(offset, ()).to(dtypes.int64)
                    if back:
                        first = Expr(
                            "sub", first.dtype, first, Expr("constant", first.dtype, detail=back)
                        )
                    self._offsets[key] = Affine.of(Lookup(first, key[2])) + Affine(constant=back)
                found[-1] += self._offsets[key]
        return found

    def looked_up(self, dim: int, size: int, positions: Node, index: Index) -> Index:
        """The index, with its position along `dim` taken from a tensor."""
        lookup = Affine.of(Lookup(self.read(positions, index), size))
        return [lookup if d == dim else position for d, position in enumerate(index)]

    def locate(self, node: Node, index: Index, flat: bool = False) -> Access:
        """The address of an index, or if `flat` of a position in row-major order.

        If the node is not stored, or its layout cannot be addressed so, it is copied first.
        """

        def within(layout: Layout | None) -> Affine | None:
            assert layout is not None
            return address([sum(layout.axes, ())] if flat else layout.axes, index)

        if array := self.arrays.get(node):
            array.unassigned = False
            if (at := within(array.layout)) is not None:
                return Access(array, at)
        self.arrays[node] = self.copy(node, suits=lambda x: within(x) is not None)
        return self.locate(node, index, flat)

    def _load(self, array: MemRef, node: Node, index: Index) -> Expr:
        access = Access(array, ZERO, (node, index, self))
        if not array.unassigned or any(type(atom) is Lookup for at in index for atom in at.terms):
            access.resolve()
        return Expr("load", array.dtype, detail=access)


def _reshape(reader: Reader, node: Node, index: Index, x: Node) -> Expr:
    shape = node.spec.shape
    if squeezed(shape) == squeezed(x.spec.shape):
        kept = [position for position, size in zip(index, shape, strict=True) if size != 1]
        return reader.read(x, padded(kept, x.spec.shape))
    flat, array = flattened(index, shape), reader.arrays.get(x)
    if (array is None or array.unassigned) and (inner := unflattened(flat, x.spec.shape)):
        return reader.read(x, inner)
    return Expr("load", x.spec.dtype, detail=reader.locate(x, [flat], flat=True))


def _permute(reader: Reader, node: Any, index: Index, x: Node) -> Expr:
    return reader.read(x, [index[node.primitive.dims.index(d)] for d in range(len(index))])


def _broadcast(reader: Reader, node: Node, index: Index, x: Node) -> Expr:
    return reader.read(x, [ZERO if n == 1 else i for i, n in zip(index, x.spec.shape, strict=True)])


def _slice(reader: Reader, node: Any, index: Index, x: Node, *offsets: Node) -> Expr:
    op = node.primitive
    return reader.read(x, reader.region(op, x.spec.shape, op.shape, index, *offsets))


def _windows(reader: Reader, node: Any, index: Index, x: Node) -> Expr:
    op, rank = node.primitive, len(x.spec.shape)
    lead = rank - len(op.sizes)
    axes = zip(index[lead:rank], index[rank:], op.strides, op.dilations, strict=True)
    return reader.read(x, [*index[:lead], *(at * s + tap * d for at, tap, s, d in axes)])


def _gather(reader: Reader, node: Any, index: Index, x: Node, positions: Node) -> Expr:
    dim = node.primitive.dim
    return reader.read(x, reader.looked_up(dim, x.spec.shape[dim], positions, index))


def _elementwise(reader: Reader, node: Any, index: Index, *operands: Node) -> Expr:
    values = [reader.read(operand, index) for operand in operands]
    return Expr(node.primitive.function, node.spec.dtype, *values)


INLINED: dict[type, Callable[..., Expr]] = {
    p.Constant: lambda r, node, i: Expr("constant", node.spec.dtype, detail=node.primitive.value),
    p.Extent: lambda r, node, i: Expr("constant", node.spec.dtype, detail=node.primitive.size),
    p.Iota: lambda reader, node, index: Expr("index", dtypes.int64, detail=index[0]),
    p.StopGradient: lambda reader, node, index, x: reader.read(x, index),
    p.Barrier: lambda reader, node, index, x: reader.read(x, index),
    p.Cast: lambda reader, node, index, x: reader.read(x, index).to(node.spec.dtype),
    p.Elementwise: _elementwise,
    p.Reshape: _reshape,
    p.Permute: _permute,
    p.Broadcast: _broadcast,
    p.Slice: _slice,
    p.Windows: _windows,
    p.Gather: _gather,
}
