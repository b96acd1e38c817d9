"""The tile of points that one thread computes.

Along a contiguous axis, a tile turns four accesses into one vector access. Along an axis that an
operand of a reduction ignores, it lets one load serve several results. A tile divides its loops
exactly, so there are no masks.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lazulite.compiler.loops.nest import Address, Nest
from lazulite.core.ir.symbolic import divides, hint

Tile = tuple[int, ...]  # its extent along each axis of a nest

_EXTENTS = (4, 2)  # four float32s are the widest access that PTX has
_MOST_RESULTS, _MOST_POINTS, _MOST_INSTRUCTIONS = 16, 64, 1024
_GAIN = 0.8  # the part of the accesses that may be left, if one more axis is to be tiled


def choose_tile(nest: Nest, has_threads: Callable[[Tile], bool]) -> Tile:
    """Tile one axis after another, while that saves accesses and leaves enough threads."""
    tile = (1,) * len(nest.sizes)
    if nest.serial:
        return tile
    depends, extents = _dependencies(nest), _extents(nest)
    while extents:
        larger = {axis: (*tile[:axis], n, *tile[axis + 1 :]) for axis, n in extents.items()}
        costs = {
            axis: _accesses(nest, each, depends)
            for axis, each in larger.items()
            if _fits(nest, each, depends) and has_threads(each)
        }
        best = min(reversed(costs), key=costs.__getitem__, default=None)
        if best is None or costs[best] >= _GAIN * _accesses(nest, tile, depends):
            break
        tile = larger[best]
        del extents[best]
    return tile


def vector_axis(at: Address, tile: Tile) -> int | None:
    """The axis along which a tile's accesses are one vector, which has to be aligned to its size.

    The array's size counts too, as a loop's step is given one slice after another of a stack.
    """
    for axis, (stride, extent) in enumerate(zip(at.strides, tile, strict=True)):
        if extent > 1 and stride == 1:
            others = (*at.strides[:axis], *at.strides[axis + 1 :], *(n for _, n, _ in at.lookups))
            if all(divides(extent, n) for n in (at.offset, at.array.span, *others)):
                return axis
    return None


def _dependencies(nest: Nest) -> list[set[int]]:
    """The axes on which each instruction depends."""
    found: list[set[int]] = []
    for op, _, operands, detail in nest.code:
        if isinstance(detail, Address):
            found.append(_axes_of(detail, found))
        elif op == "reduce":
            found.append(set(range(nest.outer)))
        else:
            found.append(set[int]().union(*map(found.__getitem__, operands)))
    return found


def _axes_of(at: Address, depends: list[set[int]]) -> set[int]:
    own = {axis for axis, stride in enumerate(at.strides) if stride != 0}
    return own.union(*(depends[value] for value, _, _ in at.lookups))


def _extents(nest: Nest) -> dict[int, int]:
    """The largest extent for each axis that can be tiled. A looked-up address is one per tile."""
    depends = _dependencies(nest)
    barred = {counter for counter, _ in nest.limits.values()}
    barred.update(*(depends[value] for at in nest.accesses for value, _, _ in at.lookups))
    if nest.effects[0].mode == "count":
        barred.update(depends[nest.effects[0].value], range(nest.outer, len(nest.sizes)))
    extents = {}
    for axis, size in enumerate(nest.sizes):
        lengths = (size, *nest.limits.get(axis, ())[1:])
        exact = [n for n in _EXTENTS if all(divides(n, length) for length in lengths)]
        if exact and axis not in barred:
            extents[axis] = exact[0]
    return extents


def _fits(nest: Nest, tile: Tile, depends: list[set[int]]) -> bool:
    """Whether the registers, and the time to compile, allow a tile."""
    instructions = sum(math.prod(tile[axis] for axis in axes) for axes in depends)
    small = math.prod(tile[: nest.outer]) <= _MOST_RESULTS and math.prod(tile) <= _MOST_POINTS
    return small and instructions <= _MOST_INSTRUCTIONS


def _accesses(nest: Nest, tile: Tile, depends: list[set[int]]) -> float:
    """An estimate of the memory requests for each result."""
    total, outer = 0.0, nest.outer
    for at in nest.accesses:
        axes, vector = _axes_of(at, depends), vector_axis(at, tile)
        summed = max(axes, default=-1) >= outer
        count = float(math.prod(map(hint, nest.sizes[outer:])) if summed else bool(axes))
        for axis, extent in enumerate(tile):
            if axis == vector or (summed and axis not in axes):
                count /= extent
            elif axis in (outer - 1, len(tile) - 1) and hint(at.strides[axis]) in (1, -1):
                count *= min(extent, 2)  # neighbouring threads no longer touch neighbouring bytes
        total += count
    return total
