"""Register tiles: how many iterations of each loop a product unrolls into accumulators."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

_LATENCY = 4  # cycles of a multiply-add; two start in each cycle, and so do two loads


class Candidate(NamedTuple):
    """An outer axis that a tile could span."""

    axis: int
    runs: tuple[int, ...]  # the lengths that its loop takes; in vectors, for the lanes
    in_rows: bool
    in_columns: bool
    is_lanes: bool
    far: bool  # whether neighbours lie so far apart that they compete for a cache set


def cycles_per_product(rows: int, columns: int) -> float:
    """For each multiply-add of a tile, which waits on arithmetic, loads or its accumulators."""
    return max(0.5, 0.55 * (rows + columns) / (rows * columns), _LATENCY / (rows * columns))


@functools.lru_cache(maxsize=1024)
def best_tile(
    candidates: tuple[Candidate, ...], registers: int, both: bool
) -> tuple[tuple[int, int], ...]:
    """The (axis, count) pairs of the fastest tile. A last tile that overhangs is moved back.

    With `both`, the rows are loaded as vectors too.
    """

    def counts(candidate: Candidate) -> list[tuple[int, float]]:
        """Each count worth trying, with the work that it does for each unit that is needed."""
        found, total = [], sum(candidate.runs)
        for n in range(2, min(*candidate.runs, 8 if candidate.far else 14) + 1):
            found.append((n, sum(-(-run // n) * n for run in candidate.runs) / total))
        least = min((waste for _, waste in found), default=1)
        return [(n, waste) for n, waste in found if waste <= least * 1.2]

    options = [[(c, n, waste) for n, waste in counts(c)] for c in candidates[-6:]]
    row = next((min(c.runs) for c in candidates if c.is_lanes and min(c.runs) <= 4), 1)
    best: tuple[tuple[int, int], ...] = ()
    lowest = float(_LATENCY)
    for spanned in (1, 2, 3):
        if spanned == 3 and lowest < 0.56:
            break
        for axes in itertools.combinations(options, spanned):
            for tile in itertools.product(*axes):
                size = math.prod(n for _, n, _ in tile)
                if size > registers * 13 // 16:  # with more, LLVM's scheduler spills
                    continue
                rows = math.prod(n for c, n, _ in tile if c.in_rows)
                columns = math.prod(n for c, n, _ in tile if c.in_columns)
                held = 1 if size in (rows, columns) else min(rows, columns)
                if size + held + 1 > registers:
                    continue
                cost = max(0.5, 0.55 * (rows + columns) / size, _LATENCY / size)
                # Fewer loads leave more slack, and whole vectors come from further away.
                cost += (
                    (0.2 if both else 0.08) * rows + 0.2 * columns + 0.3
                ) / size + 0.003 * spanned
                # Part of a short row of vectors is a strided access, which the caches serve badly.
                wide = next((n for c, n, _ in tile if c.is_lanes), 1)
                cost *= 1 if wide >= row else 1.5 if both else 1.03
                cost *= math.prod(waste for _, _, waste in tile)
                if cost < lowest:
                    best, lowest = tuple((c.axis, n) for c, n, _ in tile), cost
    return best
