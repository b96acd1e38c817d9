"""The loops of a contraction with a block-quantised matrix."""

from __future__ import annotations

from typing import Any

from lazulite.compiler.encodings import Record
from lazulite.compiler.loops.expressions import Access, Expr, MemRef, Reader, resolved
from lazulite.compiler.loops.index import ZERO, Affine, Axis, Index, Lookup, leaves
from lazulite.compiler.loops.layout import row_major
from lazulite.compiler.loops.routines import RoutineNest
from lazulite.compiler.lower.reductions import Reduction
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.symbolic import hint

_ROUNDING = 40  # cycles for a block


def rounding_nest(node: Node, reader: Reader) -> RoutineNest:
    """The routine that makes an input's records. It reads each block as contiguous vectors."""
    op: Any = node.primitive
    (x,), out = node.inputs, MemRef.laid_out(node.spec.dtype, row_major(node.spec.shape))

    def read() -> tuple[list[Axis], Expr]:
        axes = list(map(Axis, x.spec.shape))
        value = reader.read(x, list(map(Affine.of, axes)))
        resolved(value)
        return axes, value

    (*outer, element), value = read()
    if not _is_contiguous(value, element):
        reader.arrays[x] = reader.copy(x, row_major(x.spec.shape))
        reader = Reader(reader.arrays, reader.copy)
        (*outer, element), value = read()
    word = Axis(node.spec.shape[-1])
    store = Access.of(out, list(map(Affine.of, [*outer, word])))
    cycles = _ROUNDING * hint(x.spec.size) // element.size
    settings = op.run, op.offset
    return RoutineNest("round", outer, [element, word], [value], [store], [], settings, cycles)


def _is_contiguous(value: Expr, axis: Axis) -> bool:
    """Whether it is a load of neighbours along this axis, from an address with no lookup."""
    if value.op != "load" or leaves([axis]) != [axis]:
        return False
    at = value.detail.at
    return at.stride(axis) == 1 and not any(isinstance(atom, Lookup) for atom in at.terms)


def block_reduction(reader: Reader, node: Node, outer: list[Axis], index: Index) -> Reduction:
    """The sum runs over the groups, the two blocks of each, and the words of a block's codes.

    The matrix was stored in panels, so its layout leaves no loop order to choose.
    """
    op: Any = node.primitive
    (records, words), (*rows, column), record = node.inputs, index, Record.of(op.instruction.run)
    summed = [Axis(records.spec.shape[-3]), Axis(2), Axis(op.bits)]
    group, block, word = map(Affine.of, summed)
    first = group * (2 * op.bits + 1)

    def field(start: int, position: Affine = ZERO) -> Expr:
        return reader.read(records, [*rows, group, block, position + Affine(constant=start)])

    operands = [
        field(record.codes, word),
        reader.read(words, [column, first + block * op.bits + word]),
        reader.read(words, [column, first + Affine(constant=2 * op.bits)]),
        field(record.scale),
        field(record.correction),
    ]
    if op.bits == 4:  # each word of the matrix meets two of the input
        operands.append(field(record.codes + op.bits, word))
    elif op.instruction.run:  # the multipliers, for which the kernel counts runs along this axis
        operands.append(field(0, word))
    resolved(*operands)
    product = Expr("block_dot", dtypes.float32, *operands, detail=(op.instruction, op.bits))
    *panels, lanes = leaves(outer[-1:])
    value = Expr("reduce", dtypes.float32, product, detail="add")
    return Reduction(value, summed, leaves(outer), [*panels, *outer[:-1], lanes], lanes)
