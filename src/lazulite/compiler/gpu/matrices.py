"""Any sum of products as a batch of matrix products, copying an operand only if it must be."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lazulite.compiler.gpu.requests import ALIGNMENT, Libraries, LibraryCall, Operand, Request
from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load
from lazulite.compiler.loops.index import Affine, Axis, Lookup, leaves
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import aligned_row, count, largest, ordered, packed
from lazulite.compiler.lower.reductions import Reduction
from lazulite.compiler.machine import Machine
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.symbolic import divides, hint

Groups = Sequence[list[Axis]]  # the axes that make up the batch, the rows and the columns

# Tensor cores read 16 bytes at a time, so their fast kernels need rows that are aligned to that.
# A misaligned matrix is copied if it meets so many rows or columns. No GPU has tuned this.
_PACKING_REUSE = 64


def multiplied(
    factors: Sequence[Expr],
    outer: list[Axis],
    summed: list[Axis],
    guide: Access | None,
    tf32: bool,
    machine: Machine,
    libraries: Libraries,
    nests: list[Nest],
) -> Reduction | None:
    """The product of two loads, laid out like `guide` if it can be; or None if it is declined."""
    outer = ordered(outer, guide)
    a, b = sorted(factors, key=lambda factor: bool(outer and factor.detail.at.stride(outer[-1])))
    in_a, in_b = a.detail.at.stride, b.detail.at.stride
    bigger = largest([a.detail, b.detail], [*outer, *summed])
    batch = ordered([axis for axis in outer if in_a(axis) and in_b(axis)], bigger)
    rows = ordered([axis for axis in outer if not in_b(axis)], a.detail)
    columns = ordered([axis for axis in outer if in_b(axis) and not in_a(axis)], b.detail)
    depth = ordered(summed, bigger)

    dtype = dtypes.promote_types(a.dtype, b.dtype)
    copies: list[Nest] = []
    cores = machine if tf32 or dtype.itemsize == 2 else None
    left, left_at = _matrices(a, (batch, rows, depth), columns, dtype, cores, copies)
    right, right_at = _matrices(b, (batch, depth, columns), rows, dtype, cores, copies)
    wide, order = dtypes.accumulator(dtype), [*batch, *rows, *columns]
    at, span, row = _packed((batch, rows, columns), wide, cores)
    out = Operand.dense(tuple(map(count, (batch, rows, columns))), range(3), wide, row)
    request = Request("matmul", (left, right), (out,), tf32)
    routine = libraries(request)
    if routine is None:
        return None
    result = MemRef(wide, span)
    nests += [*copies, LibraryCall(request, routine, [left_at, right_at], [result])]
    return Reduction(load(result, at), [], order, row=row if len(columns) == 1 else 0)


def _packed(groups: Groups, dtype: DType, cores: Machine | None) -> tuple[Affine, int, int]:
    """The address and span of dense matrices, and their padded row's size, or 0 for no padding."""
    at, size = packed(groups[2])
    padded = groups[1] and groups[2] and not divides(ALIGNMENT, size * dtype.itemsize)
    row = aligned_row(size, dtype.itemsize, cores) if cores and padded else 0
    lines, count = packed([*groups[0], *groups[1]])
    return lines * (row or size) + at, count * (row or size), row


def _matrices(
    factor: Expr,
    groups: Groups,
    meets: list[Axis],
    dtype: DType,
    cores: Machine | None,
    copies: list[Nest],
) -> tuple[Operand, tuple[MemRef, int]]:
    """A load as matrices, and where they start. `cores` is given if tensor cores may be used."""
    access = factor.detail
    operand = _in_place(access, groups) if factor.dtype is dtype else None
    if operand and cores and hint(count(meets)) >= _PACKING_REUSE and not _is_aligned(operand):
        operand = None
    if operand is None:
        # The copy keeps the shortest step of the original, so that both sides are coalesced.
        finest = ordered([*groups[1], *groups[2]], access)[-1:]
        order = (0, 2, 1) if finest and finest[0] in groups[1] else (0, 1, 2)
        at, span, row = _packed([groups[slot] for slot in order], dtype, cores)
        operand = Operand.dense(tuple(map(count, groups)), order, dtype, row)
        axes = [axis for slot in order for axis in groups[slot]]
        access = Access(MemRef(dtype, span), at)
        copies.append(Nest("pack", axes, [Store(access, factor.to(dtype))]))
    return operand, (access.array, access.at.constant)


def _is_aligned(x: Operand) -> bool:
    apart = [step for size, step in zip(x.shape, x.strides, strict=True) if size != 1 and step != 1]
    return all(divides(ALIGNMENT, step * x.dtype.itemsize) for step in apart)


def _in_place(access: Access, groups: Groups) -> Operand | None:
    at, dtype = access.at, access.array.dtype
    if any(isinstance(atom, Lookup) or step < 0 for atom, step in at.terms.items()):
        return None
    pairs = (pair for group in groups for pair in itertools.pairwise(leaves(group)))
    if not divides(ALIGNMENT, at.constant * dtype.itemsize) or any(
        at.stride(outer) != at.stride(inner) * inner.size for outer, inner in pairs
    ):
        return None
    _, rows, columns = shape = tuple(map(count, groups))
    apart, down, across = (at.stride(group[-1]) if group else 0 for group in groups)
    if columns == 1 or across == 1:  # one stride is 1, and the other passes over a whole line
        down, across = columns if rows == 1 else down, 1
        return Operand(shape, (apart, down, across), dtype) if down >= columns else None
    fits = (rows == 1 or down == 1) and across >= rows
    return Operand(shape, (apart, 1, across), dtype) if fits else None
