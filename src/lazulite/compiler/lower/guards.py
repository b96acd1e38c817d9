"""The lowering of `Guard`, which runs in place on the result of Winograd's method."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazulite.compiler.loops.expressions import Expr, MemRef, Reader, resolved
from lazulite.compiler.loops.index import ZERO, Affine, Axis, leaves
from lazulite.compiler.loops.routines import RoutineNest
from lazulite.compiler.loops.transforms import Guard
from lazulite.compiler.machine import Costs
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.symbolic import hint


def guard_nest(
    node: Node, reader: Reader, costs: Costs, with_last: Callable[[Node, int], MemRef]
) -> RoutineNest:
    """`with_last` gives a copy of a node in which one axis is contiguous."""
    op: Any = node.primitive
    while not isinstance(found := _attempt(op, node, reader, costs), RoutineNest):
        reader = Reader(reader.arrays | {found[0]: with_last(*found)}, reader.copy)
    return found


def _attempt(op: Guard, node: Node, reader: Reader, costs: Costs) -> RoutineNest | tuple[Node, int]:
    """The nest; or else an operand that needs a copy, and the axis to make contiguous in it."""
    result, source, other, transformed = node.inputs
    rank = len(op.tiles)
    axes = {
        letter: Axis(size)
        for letters, x in ((op.source, source), (op.other, other))
        for letter, size in zip(letters, x.spec.shape, strict=False)
    }
    summed, free = axes[op.summed], axes[op.free]
    groups = [axes[c] for c in op.source if c in op.other and c in op.result]
    batch = [axes[c] for c in op.source if axes[c] not in (summed, *groups)]
    taps = [Axis(size) for size in op.taps]
    outputs = zip(op.outputs, op.tiles, strict=True)
    tiles = [Axis(1 if op.of_filter else -(-n // m)) for n, m in outputs]
    within = [Axis(size) for size in (op.outputs if op.of_filter else op.tiles)]
    positions = [
        Affine.of(tile) * m + Affine.of(cell)
        for tile, m, cell in zip(tiles, op.tiles, within, strict=True)
    ]
    points = [Axis(size) for size in transformed.spec.shape[-rank:]]
    at_points = points if op.of_filter else [*tiles, *points]
    at_taps = list(map(Affine.of, taps))

    reads = [
        (result, op.result, at_taps if op.of_filter else positions, op.free),
        (source, op.source, [p + t for p, t in zip(positions, at_taps, strict=True)], op.summed),
        (other, op.other, positions if op.of_filter else at_taps, op.free),
        (transformed, op.result, list(map(Affine.of, at_points)), op.free),
    ]
    operands = []
    for x, letters, last, contiguous in reads:
        load = reader.read(x, [*(Affine.of(axes[c]) for c in letters), *last])
        resolved(load)
        at = load.detail.at if load.op == "load" else ZERO
        if (
            load.op != "load"
            or any(at.stride(axis) != 1 for axis in leaves([axes[contiguous]])[-1:])
            or any(type(atom) is not Axis for atom in at.terms)
            or any(axis.parts for axis in (*taps, *(() if op.of_filter else within)))
        ):
            return x, letters.index(contiguous)
        operands.append(load)

    if op.of_filter:
        name, rows, cells, terms = "guard_filter", [summed], taps, [*batch, *within]
        settings: tuple[Any, ...] = (op.taps, op.probes)
        cycles = 2 * result.spec.size
    else:
        name, rows, cells, terms = "guard_tiles", [*batch, *tiles], within, [*taps, summed]
        settings = (op.tiles, op.probes, op.taps)
        cycles = result.spec.size + source.spec.size * math.prod(op.taps) // 4
        # How far each cell is from the first output and from the last, which tiles may overhang.
        for position, size in zip(positions, op.outputs, strict=True):
            for distance in (position, Affine(constant=size - 1) + position * -1):
                operands.append(Expr("index", dtypes.int64, detail=distance))
    return RoutineNest(
        name,
        [*rows, *groups],
        [*cells, free, *terms, *points],
        operands,
        [operands[0].detail],
        [groups, rows, cells, [free], terms, points],
        settings,
        costs.guard * hint(cycles),
    )
