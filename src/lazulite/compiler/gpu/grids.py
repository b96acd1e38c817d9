"""How a nest is spread over threads.

Threads take the place of the outer loops, a tile of points each, and neighbours differ in the
innermost, so they touch neighbouring memory. A *team* within one block shares each reduction.
Every choice follows from shapes, so timing never changes the order of a sum.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from lazulite.compiler.codegen.kernel import Instance, Kernel, Numbering
from lazulite.compiler.gpu.tiles import Tile, choose_tile, vector_axis
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Nest
from lazulite.core.ir.symbolic import hint, is_symbolic

BLOCK, WARP = 256, 32  # threads
_BUSY = 1 << 16  # threads that hide the latency of memory on a large card
_FEWEST = _BUSY // 4  # that a tile has to leave; each of them then has several loads under way
_SECTOR = 8  # the fewest neighbouring elements that are read as one
_SHORTEST, _LONG, _LONGEST = 4, 64, 1024  # additions into one thread's accumulator
_GROWTH = 4  # how much larger symbolic sizes may become and still have a thread for each tile


class Grid(NamedTuple):
    tile: Tile
    vectors: tuple[int | None, ...]  # for each load and then each store, its vector's axis
    members: tuple[int, ...]  # for each summed axis, how many of a team share it
    along: bool  # whether a team's threads are neighbours; or else the results' are
    # The numbers that are symbolic, and so are read from the table. If there are any, each block
    # loops until all points are done, so that one launch serves every size.
    tabled: tuple[int, ...]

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
    instance = numbering.instance(kernel)
    shared = len(sizes) > nest.outer and not nest.serial
    along = shared and nest.summary().vector_axis == len(sizes) - 1

    def spread(tile: Tile) -> tuple[int, tuple[int, ...]]:
        """The number of threads, and the members of a team."""
        outer = (axis for axis in range(nest.outer) if axis not in nest.serial)
        tiles = math.prod(max(hint(nest.sizes[axis]) // tile[axis], 1) for axis in outer)
        members = _members(nest, tile, tiles, along) if shared else (1,) * len(tile[nest.outer :])
        return tiles * math.prod(members), members

    enough = min(spread((1,) * len(sizes))[0], _FEWEST)
    tile = choose_tile(nest, lambda tile: spread(tile)[0] >= enough)
    threads, members = spread(tile)
    tabled = tuple(slot for slot, number in enumerate(instance.numbers) if is_symbolic(number))
    if tabled and threads < _GROWTH * _BUSY:
        threads *= _GROWTH
    grid = Grid(tile, tuple(vector_axis(at, tile) for at in nest.accesses), members, along, tabled)
    return GridLaunch(nest.title, instance, grid, -(-threads // BLOCK), _moved(nest))


def _moved(nest: Nest) -> int:
    total = 0
    for accesses in (nest.loads, nest.stores):
        touched: Counter[MemRef] = Counter()
        for at in accesses:
            loops = zip(map(hint, nest.sizes), map(hint, at.strides), strict=True)
            touched[at.array] += math.prod(size for size, stride in loops if stride or at.lookups)
        total += sum(min(n, hint(x.span)) * x.dtype.itemsize for x, n in touched.items())
    return total


def _members(nest: Nest, tile: Tile, tiles: int, along: bool) -> tuple[int, ...]:
    summed, extents = [max(hint(n), 1) for n in nest.sizes[nest.outer :]], tile[nest.outer :]
    depth, shortest = math.prod(summed), max(_SHORTEST, math.prod(extents))
    wanted = max(_BUSY // tiles, 2 * depth // _LONGEST, WARP if along else 1)
    largest = _largest_team(tiles, along, tile[nest.outer - 1] if nest.outer else 1)
    left = _power_of_two(min(wanted, depth // shortest, largest))
    members = []
    for size, extent in zip(reversed(summed), reversed(extents), strict=True):
        steps = -(-size // extent)
        share = min(left, _power_of_two(2 * steps - 1))
        while 3 * -(-steps // share) * share > 4 * steps:  # over a quarter of them would idle
            share //= 2
        members.append(share)
        left //= share
    return tuple(members[::-1])


def _largest_team(tiles: int, along: bool, width: int = 1) -> int:
    """Across rows, a block keeps enough neighbouring tiles of this width to fill a sector."""
    return BLOCK if along else BLOCK // _power_of_two(min(tiles, _SECTOR // width))


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)
