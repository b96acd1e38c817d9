"""Register tiles: how many iterations of each loop a contraction unrolls into accumulators."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from lazulite.compiler.machine import Costs

Tile = tuple[tuple[int, int], ...]  # axes, each with a count; of vectors, for the vector axis


class TileAxis(NamedTuple):
    """An outer axis that a tile could span."""

    axis: int
    runs: tuple[int, ...]  # the lengths that its loop takes; in vectors, for the vector axis
    in_rows: bool
    in_columns: bool
    is_vector: bool
    conflicts: bool  # whether neighbours along it compete for one set of the cache


def cycles_per_product(rows: int, columns: int, size: int, costs: Costs) -> float:
    """A tile of `size` accumulators is limited by arithmetic, by loads, or by their latency."""
    return max(costs.multiply_add, costs.load * (rows + columns) / size, costs.latency / size)


@functools.lru_cache(maxsize=1024)
def best_tile(axes: tuple[TileAxis, ...], registers: int, both: bool, costs: Costs) -> Tile:
    """The fastest tile. With `both`, the rows are loaded as vectors too."""

    def counts(axis: TileAxis) -> list[tuple[TileAxis, int, float]]:
        """Each count worth trying, with its waste: a tile that overhangs repeats some work."""
        longest = max(axis.runs) if axis.is_vector else min(axis.runs)  # a mask serves a short run
        wastes = {
            n: sum(-(-run // n) * n for run in axis.runs) / sum(axis.runs)
            for n in range(2, min(longest, 8 if axis.conflicts else 14) + 1)
        }
        return [(axis, n, w) for n, w in wastes.items() if w <= min(wastes.values()) * 1.2]

    options = list(map(counts, axes[-6:]))
    row = next((min(a.runs) for a in axes if a.is_vector and min(a.runs) <= 4), 1)
    best: Tile = ()
    lowest = float(costs.latency)
    for spanned in (1, 2, 3):
        if spanned == 3 and lowest < 1.12 * costs.multiply_add:
            break
        for chosen in itertools.combinations(options, spanned):
            for tile in itertools.product(*chosen):
                size = math.prod(n for _, n, _ in tile)
                if size > registers * 13 // 16:  # with more, LLVM's scheduler spills
                    continue
                rows = math.prod(n for a, n, _ in tile if a.in_rows)
                columns = math.prod(n for a, n, _ in tile if a.in_columns)
                held = 1 if size in (rows, columns) else min(rows, columns)
                if size + held + 1 > registers:
                    continue
                # Of tiles that reach the peak, prefer those with fewer loads, of vectors above all.
                loads = (0.2 if both else 0.08) * rows + 0.2 * columns + 0.3
                cost = cycles_per_product(rows, columns, size, costs)
                cost += loads / size + 0.003 * spanned
                # Part of a short row of vectors is a strided access, which the caches serve badly.
                wide = next((n for a, n, _ in tile if a.is_vector), 1)
                cost *= 1 if wide >= row else 1.5 if both else 1.03
                cost *= math.prod(waste for _, _, waste in tile)
                if cost < lowest:
                    best, lowest = tuple((a.axis, n) for a, n, _ in tile), cost
    return best
