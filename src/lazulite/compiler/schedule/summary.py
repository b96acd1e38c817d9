"""A loop nest in plain numbers, and the choice of its vector axis."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

SHORT_STRIDE = 4  # the longest for which the emitter loads whole vectors and shuffles them


class AccessSummary(NamedTuple):
    """A load or a store. Its offset, strides and lookups are those of `nest.Address`."""

    array: int  # tells arrays apart
    storage: int  # is the same for arrays that share their memory
    span: int
    itemsize: int
    offset: int
    strides: tuple[int, ...]
    lookups: tuple[tuple[int, int, int], ...]


class NestSummary(NamedTuple):
    """The fields that `Nest` also has mean the same."""

    sizes: tuple[int, ...]
    outer: int
    serial: frozenset[int]
    limits: dict[int, tuple[int, int]]
    loads: tuple[AccessSummary, ...]
    stores: tuple[AccessSummary, ...]
    factors: tuple[AccessSummary, ...]  # a contraction's rows and columns; otherwise empty
    instructions: int
    reduces: bool
    itemsize: int  # sets the number of lanes
    partials: int
    vector_axis: int | None
    # The nest itself. Its sizes may be symbolic, and say what divides them whatever they become.
    exact: Any
    cycles: float = 0  # a routine's estimate of its time, which its loops do not show
    is_costly: bool = False  # whether it has a function with a long latency, such as exp
    in_blocks: bool = False  # whether it is a contraction with a block-quantised matrix
    is_exact: bool = False  # whether its reduction gives the same bits in any order
    has_body: bool = False  # whether it is a loop over other nests, which needs a stage to itself

    def points(self, access: AccessSummary) -> int:
        """How many elements an access touches, at most."""
        return min(access.span, math.prod(compress(self.sizes, access.strides)))

    def bytes_of(self, accesses: Iterable[AccessSummary]) -> int:
        """How many bytes some accesses touch between them, at most."""
        touched: dict[int, int] = {}
        for a in accesses:
            touched[a.array] = min(
                touched.get(a.array, 0) + self.points(a) * a.itemsize, a.span * a.itemsize
            )
        return sum(touched.values())

    def transposed_loads(self) -> tuple[int | None, tuple[int, ...]]:
        """An axis along which some gathered loads are contiguous, and those loads.

        It is faster to load a square tile along that axis, and to transpose it in registers.
        """
        lanes = self.vector_axis
        if self.reduces or self.serial or lanes is None or self.sizes[lanes] < 4:
            return None, ()
        gathered = [
            (number, load.strides)
            for number, load in enumerate(self.loads)
            if not load.lookups and not -1 <= load.strides[lanes] <= SHORT_STRIDE
        ]
        for axis, size in enumerate(self.sizes):
            transposed = tuple(number for number, strides in gathered if strides[axis] == 1)
            if transposed and size >= 4:
                return axis, transposed[:4]
        return None, ()


def choose_vector_axis(nest: NestSummary) -> int | None:
    """The innermost outer axis or the innermost summed one, whichever needs fewer gathers."""
    sizes, last = nest.sizes, len(nest.sizes) - 1
    # Lanes run in step, so the loops inside them must have the same length in every lane.
    barred = nest.serial | {counter for counter, _ in nest.limits.values()}
    outer = nest.outer - 1 if nest.outer and nest.outer - 1 not in barred else None
    if outer and not barred and 4 * sizes[outer] <= min(sizes[outer - 1], 4 * SHORT_STRIDE):
        # It is too short to fill a vector, so take the next if shuffles can serve that.
        outer -= all(0 <= a.strides[outer - 1] <= SHORT_STRIDE for a in nest.loads + nest.stores)
    if last < nest.outer:
        return outer

    def gathered(axis: int) -> int:
        return sum(nest.points(a) for a in nest.loads if a.strides[axis] not in (0, 1))

    if last in nest.serial:  # a scan
        along = last if nest.is_exact and sizes[last] >= 16 and not gathered(last) else None
        return along if outer is None or gathered(outer) else outer
    if outer is None:
        return last
    if gathered(outer) == gathered(last):
        return last if sizes[last] > sizes[outer] else outer
    return last if gathered(outer) > gathered(last) and sizes[last] >= 6 else outer
