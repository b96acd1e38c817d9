"""How a nest is spread over threads.

Threads take the slot of the outer loops, and neighbours differ in the innermost, so they touch
neighbouring memory. A *team* within one block shares each reduction. Every choice follows from
shapes, so timing never changes the order of a sum.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from lazulite.compiler.codegen.kernel import Instance, Kernel, Numbering
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Nest

BLOCK = 256  # threads
_BUSY = 1 << 16  # threads that hide the latency of memory on a large card
_WARP, _SECTOR = 32, 8  # neighbours that read as one: at best, and at least
_SHORTEST, _LONG, _LONGEST = 4, 64, 1024  # additions into one thread's accumulator


class Grid(NamedTuple):
    members: tuple[int, ...] = ()  # for each summed axis, how many of a team share it
    along: bool = False  # whether a team's threads are neighbours; or else the results' are

    @property
    def team(self) -> int:
        return math.prod(self.members)


class GridLaunch(NamedTuple):
    name: str
    instance: Instance
    grid: Grid
    blocks: int
    moved: int  # bytes of memory, if caches serve all repeated reads


def parts_for(results: int, depth: int, along: bool) -> int:
    """Into how many partial results, for a second kernel to combine, a reduction is cut."""
    team = _largest_team(results, along)
    chain = depth // team
    return max(1, min(_BUSY // (results * team), chain // _LONG), -(-chain // _LONGEST))


def launch_of(nest: Nest) -> GridLaunch:
    numbering = Numbering()
    sizes = tuple(map(numbering.number, nest.sizes))
    kernel = Kernel(sizes, *numbering.body(nest), serial=tuple(sorted(nest.serial)))
    points = math.prod(nest.sizes[axis] for axis in range(nest.outer) if axis not in nest.serial)
    grid = Grid((1,) * (len(sizes) - nest.outer))
    if grid.members and not nest.serial:
        grid = _teams(nest, points)
    blocks = -(-points * grid.team // BLOCK)
    return GridLaunch(nest.title, numbering.instance(kernel), grid, blocks, _moved(nest))


def _moved(nest: Nest) -> int:
    total = 0
    for accesses in (nest.loads, nest.stores):
        touched: Counter[MemRef] = Counter()
        for at in accesses:
            loops = zip(nest.sizes, at.strides, strict=True)
            touched[at.array] += math.prod(size for size, stride in loops if stride or at.lookups)
        total += sum(min(n, array.span) * array.dtype.itemsize for array, n in touched.items())
    return total


def _teams(nest: Nest, results: int) -> Grid:
    summed = nest.sizes[nest.outer :]
    depth, along = math.prod(summed), nest.summary().vector_axis == len(nest.sizes) - 1
    wanted = max(_BUSY // results, 2 * depth // _LONGEST, _WARP if along else 1)
    left = _power_of_two(min(wanted, depth // _SHORTEST, _largest_team(results, along)))
    members = []
    for size in reversed(summed):
        share = min(left, _power_of_two(2 * size - 1))
        while 3 * -(-size // share) * share > 4 * size:  # over a quarter of them would idle
            share //= 2
        members.append(share)
        left //= share
    return Grid(tuple(members[::-1]), along)


def _largest_team(results: int, along: bool) -> int:
    return BLOCK if along else BLOCK // _power_of_two(min(results, _SECTOR))


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)
