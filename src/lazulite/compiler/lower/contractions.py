"""Sums of products: which axis goes in the lanes, and which operand is repacked to allow it.

One rough cost model chooses among the output's columns (a dense layer; channels last), the batch
(few channels), an axis of both operands (depthwise) and a summed axis (few outputs).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite.compiler.codegen.register_tiles import cycles_per_product
from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load
from lazulite.compiler.loops.index import ZERO, Affine, Axis, NotAffine, leaves
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import aligned_row, count, layout_along, ordered, packed
from lazulite.compiler.lower.reductions import Reduction, in_blocks, in_parts, in_shares
from lazulite.compiler.target import Target
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType

# In cycles an element.
_REPACKING, _REPACKING_FAR = 0.5, 2.5  # within the second cache, and beyond it
_FOLDING_LANES = 3.0
_MISMATCH = 0.7  # of a result whose layout is not the one that its kernel's other arrays have

_PANEL_BYTES = 320 << 10  # of the operand in the lanes, to stay in cache while the rows pass
_LONGEST_CHAIN = 16_384  # additions into one accumulator
_MANY_PIXELS = 64  # of a result, besides those in the lanes
_WORTH_PACKING = 128  # uses of each element
_LARGE_BYTES = 1 << 20  # of an operand, from which its strides matter to the cache
_FAR_BYTES = 2048  # between its rows
# A deep sum with a small result is cut along its depth, where its operands were cut when made.
_SHARE_BYTES, _DEEP, _WORTH_SHARING = 1280 << 10, 128, 2


def _repacking(elements: int) -> float:
    return 500 + elements * (_REPACKING_FAR if 4 * elements > _LARGE_BYTES else _REPACKING)


class Factor:
    """One operand of a product: a load."""

    def __init__(self, expr: Expr, uses: int) -> None:
        self.expr = expr
        self.shared_by = uses  # products that read it alike, as the steps of a recurrence do
        self.scattered = False  # whether to copy it, even though its lanes are contiguous

    @property
    def access(self) -> Access:
        access: Access = self.expr.detail
        return access

    def uses(self, axis: Axis) -> bool:
        access = self.expr.detail
        if access.deferred is None:
            return axis in access.at.terms
        return any(axis in position.terms for position in access.deferred[1])

    def needs_copy(self, lanes: Axis) -> bool:
        return self.access.deferred is None and self.access.at.stride(lanes) not in (0, 1)

    def overlaps(self, axes: Sequence[Axis]) -> bool:
        """Whether it reads elements more than once, as the windows of a convolution do."""
        reached = 0
        for axis in sorted(filter(self.uses, axes), key=lambda a: abs(self.access.at.stride(a))):
            step = abs(self.access.at.stride(axis))
            if step <= reached:
                return True
            reached += step * (axis.size - 1)
        return False


class Products:
    """Schedules the products of one program. They share their transposed copies."""

    def __init__(self, target: Target, threads: int, nests: list[Nest]) -> None:
        self.threads = threads
        self.target = target
        self.nests = nests
        self.copies: dict[tuple[Any, ...], tuple[MemRef, int]] = {}

    def forget(self, array: MemRef) -> None:
        """Drop the copies of an array that is about to be written."""
        self.copies = {key: copy for key, copy in self.copies.items() if key[0] is not array}

    def schedule(
        self,
        factors: list[Factor],
        dtype: DType,
        outer: list[Axis],
        summed: list[Axis],
        guide: Access | None,
    ) -> Reduction:
        """The sum of two factors' products. `guide` is an array that it will be combined with."""
        vector = min(self.target.vector_bytes // dtype.itemsize, 16)
        outer, summed = leaves(outer), leaves(summed)
        lanes = min(
            [*outer[::-1], *summed[::-1]],
            key=lambda axis: self._cost(axis, factors, outer, summed, guide, vector),
        )
        rows, columns = sorted(factors, key=lambda factor: factor.uses(lanes))
        across = lanes in outer
        if across and not rows.uses(lanes):
            lanes = self._panel(lanes, rows, columns, outer, count(summed), vector)
        outer = leaves(outer)

        known = [factor for factor in (rows, columns) if factor.access.deferred is None]
        steady = [factor for factor in known if not factor.needs_copy(lanes)] or known
        walked = max(steady, key=lambda factor: factor.overlaps([*outer, *summed]), default=None)
        summed = ordered(summed, walked.access if walked else None)
        order = ordered(
            outer, guide if guide and (not across or guide.at.stride(lanes) == 1) else None
        )
        loops = sorted(order, key=lambda axis: (not columns.uses(axis), not rows.uses(axis)))
        for axes in (order,) if across else (summed,):
            axes.sort(key=lambda axis: axis is lanes)
        if across:
            loops.sort(key=lambda axis: (not columns.uses(axis), axis is lanes))

        for factor in factors:
            self._arrange(factor, [*loops, *summed], lanes)
        if across and self._is_scattered(rows, loops, summed):
            self._pack(
                rows, [axis for axis in (*loops, *summed) if rows.uses(axis)], count(summed[-1:])
            )
        if rows.expr.dtype is dtypes.uint32 and dtype.is_floating_point:
            product = Expr("multiply_pairs", dtype, rows.expr, columns.expr)
        else:
            product = Expr("mul", dtype, *(factor.expr.to(dtype) for factor in (rows, columns)))
        row = aligned_row(lanes.size, dtype.itemsize) if across and len(order) > 1 else 0
        whole = Reduction(
            Expr("reduce", dtype, product, detail="add"), summed, order, loops, lanes, row
        )

        depth = count(summed)
        if shares := self._shares(factors, leaves(outer), leaves(summed), dtype.itemsize):
            return in_shares(whole, shares, self.nests)
        strided = abs(rows.access.at.stride(summed[-1])) >= 64
        strided &= rows.access.array.nbytes > _LARGE_BYTES
        blocks = (
            (4 if strided else 1)
            * depth
            * min(lanes.size if across else vector, 4 * vector)
            * dtype.itemsize
        )
        blocks = 1 << (blocks // _PANEL_BYTES).bit_length()
        reused = count(axis for axis in outer if not columns.uses(axis)) >= 16
        if blocks > 1 and (reused or depth > _LONGEST_CHAIN):
            return in_blocks(whole, blocks, self.nests)
        if not across or (guide is not None and guide.at.stride(lanes) != 1):
            return in_parts(whole, 1, "contract", self.nests)  # the rest wants other lanes
        return whole

    def _shares(
        self, factors: list[Factor], outer: list[Axis], summed: list[Axis], itemsize: int
    ) -> int:
        """How many tasks should each sum their own slices, as for a weight's gradient; or 0."""
        axes, result = [*outer, *summed], count(outer)
        sizes = [min(f.access.array.span, count(filter(f.uses, axes))) for f in factors]
        at = factors[sizes[1] > sizes[0]].access.at
        outermost = max(axes, key=lambda axis: abs(at.stride(axis)))
        shares = min(self.threads, sum(sizes) // (_WORTH_SHARING * result))
        small = result * itemsize <= _SHARE_BYTES and shares >= min(self.threads, 8)
        follows = outermost is summed[0] or count(summed) > 64 * result
        return shares if small and follows and count(summed) >= _DEEP else 0

    def _cost(
        self,
        lanes: Axis,
        factors: list[Factor],
        outer: list[Axis],
        summed: list[Axis],
        guide: Access | None,
        vector: int,
    ) -> float:
        """Estimated cycles with this axis in the lanes."""
        axes = [*outer, *summed]
        rows, columns = sorted(factors, key=lambda factor: factor.uses(lanes))
        vectors = -(-lanes.size // vector)
        others = [axis for axis in outer if axis is not lanes]
        height = count(axis for axis in others if not columns.uses(axis))
        width = count(axis for axis in others if columns.uses(axis) and not rows.uses(axis))
        shared = rows.uses(lanes)
        each = cycles_per_product(min(height, 6), min(width * (1 if shared else vectors), 4))
        cost = count(axes) // lanes.size * vectors * each
        for factor in factors:
            if factor.access.deferred is None and factor.overlaps(axes):
                if self._is_window(factor, lanes, axes):
                    # Its loads are unaligned, and pooling cannot read such a result in vectors.
                    cost *= 100 if factor.needs_copy(lanes) else 2.5
                elif factor is columns and lanes in outer and lanes.size > vector and not shared:
                    cost *= 1.7 if lanes.size % vector else 1  # it cannot be cut into blocks
                if factor.needs_copy(lanes) and self._copy_key(factor, lanes) not in self.copies:
                    cost += _repacking(factor.access.array.span)
            elif factor.needs_copy(lanes):
                cost += _repacking(count(filter(factor.uses, axes))) / factor.shared_by
        if lanes in summed:
            return cost + 500 + _FOLDING_LANES * count(outer)
        # Nothing else has the batch in its lanes, if that takes a copy.
        transposed = lanes is outer[0] and others and columns.needs_copy(lanes)
        # Nor pixels, if there are channels enough to fill them.
        channels = sum(not columns.uses(axis) for axis in others) == 1 and height > vector
        transposed = transposed or (channels and not shared and width >= _MANY_PIXELS)
        if transposed if guide is None else guide.at.stride(lanes) != 1:
            cost += 500 + _MISMATCH * count(outer)
        # A result is stored, and then read, a vector at a time however few lanes are used.
        return cost + 2 * count(others) * vectors

    def _is_window(self, factor: Factor, lanes: Axis, axes: list[Axis]) -> bool:
        """Whether another axis moves the factor along the same dimension as `lanes` does."""
        at = factor.access.at
        step = abs(at.stride(lanes))
        return any(
            step <= abs(at.stride(a)) < step * lanes.size for a in axes if a is not lanes
        ) or (any(abs(at.stride(a)) < step < abs(at.stride(a)) * a.size for a in axes))

    def _panel(
        self, lanes: Axis, rows: Factor, columns: Factor, outer: list[Axis], depth: int, vector: int
    ) -> Axis:
        """Cut the lanes into panels of one tile's width, if the columns are to be laid out anew."""
        others = count(a for a in outer if a is not lanes and columns.uses(a) and not rows.uses(a))
        widest = 1 if others >= 4 else 4 if self.target.registers > 16 else 2
        widths = [n * vector for n in range(widest, widest // 2 - 1, -1) if n]
        width = next((width for width in widths if lanes.size % width == 0), lanes.size)
        anew = columns.access.deferred or columns.needs_copy(lanes)
        if not anew and not columns.overlaps(outer):
            # Rows that lie far apart waste the cache and the prefetcher, which a copy cures.
            reuse = count(axis for axis in outer if not columns.uses(axis))
            row = 4 * lanes.size
            anew = reuse >= _WORTH_PACKING and row >= _FAR_BYTES and depth * row >= _LARGE_BYTES
            columns.scattered = bool(anew) and width < lanes.size
        return lanes.split(width)[1] if anew and width < lanes.size else lanes

    def _is_scattered(self, rows: Factor, loops: list[Axis], summed: list[Axis]) -> bool:
        """Whether the broadcast factor is read a page apart at each turn, and is read often."""
        reuse = count(axis for axis in leaves(loops) if not rows.uses(axis))
        step = rows.access.at.stride(summed[-1]) * rows.access.array.dtype.itemsize
        apart = step % _FAR_BYTES == 0 and step * summed[-1].size >= _LARGE_BYTES
        return apart and reuse >= 2 * _WORTH_PACKING and not rows.overlaps([*loops, *summed])

    def _arrange(self, factor: Factor, loops: list[Axis], lanes: Axis) -> None:
        """Make a factor contiguous along the lanes, and lay it out in the order that it is read."""
        access = factor.access
        access.array.pinned |= access.array.unassigned
        if not factor.uses(lanes):
            access.resolve()
            return
        loops = leaves(loops)
        order = sorted(filter(factor.uses, loops), key=lambda axis: axis is lanes)
        if access.deferred is not None:
            node, index = access.deferred
            row = aligned_row(lanes.size, access.array.dtype.itemsize) if len(order) > 1 else 0
            access.resolve(layout_along(order, index, node.spec.shape, row))
        if lanes.parts or (access.at.stride(lanes) == 1 and not factor.scattered):
            return
        if factor.overlaps(leaves(loops)):
            try:
                factor.expr = self._transposed(factor, lanes, loops)
                return
            except NotAffine:
                pass
        self._pack(factor, order, lanes.size)

    def _pack(self, factor: Factor, order: list[Axis], innermost: int) -> None:
        dtype = factor.access.array.dtype
        at, span = packed(order, aligned_row(innermost, dtype.itemsize) if len(order) > 1 else 0)
        source = factor.access.at
        key = (factor.access.array, source.constant, *((a.size, source.stride(a)) for a in order))
        if key in self.copies and len(source.terms) == len(order):
            factor.expr = load(self.copies[key][0], at)
            return
        copy = MemRef(dtype, span)
        self.copies[key if len(source.terms) == len(order) else (copy,)] = copy, 0
        # Where no transposition is needed, reading in order matters more than writing in order.
        loops = ordered(order, factor.access) if factor.scattered else order
        self.nests.append(Nest("pack", loops, [Store(Access(copy, at), factor.expr)]))
        factor.expr = load(copy, at)

    def _copy_key(self, factor: Factor, lanes: Axis) -> tuple[Any, ...]:
        return factor.access.array, factor.access.at.stride(lanes)

    def _transposed(self, factor: Factor, lanes: Axis, loops: list[Axis]) -> Expr:
        """Read a copy of the array, seen as [above][lanes][below], with the last two swapped."""
        array, at = factor.access.array, factor.access.at
        step = at.stride(lanes)
        if step < 0 or array.span % (step * lanes.size):
            raise NotAffine
        rest = at + Affine.of(lanes) * -step
        above, below = divmod(rest, step * lanes.size)
        if divmod(below, step)[0].key() != ZERO.key():
            raise NotAffine
        key = self._copy_key(factor, lanes)
        if key not in self.copies or self.copies[key][1] != lanes.size:
            axes = Axis(array.span // (step * lanes.size)), Axis(step), Axis(lanes.size)
            copy = MemRef(array.dtype, array.span)
            source = load(array, packed([axes[0], axes[2], axes[1]])[0])
            self.nests.append(Nest("pack", axes, [Store(Access(copy, packed(axes)[0]), source)]))
            self.copies[key] = copy, lanes.size
        return load(self.copies[key][0], (above * step + below) * lanes.size + Affine.of(lanes))
