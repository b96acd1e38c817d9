"""The order in memory of arrays that are live at the same time."""

import bisect
from collections.abc import Sequence


def choose_packing(
    lifetimes: Sequence[Sequence[int]], sizes: Sequence[int]
) -> dict[int, list[int]]:
    """For each array, those that it must lie above, by first fit. Lower arrays come first.

    A lifetime is the first and the last time of use. Any two arrays that are live together are
    ordered, directly or through others, so the packing is sound whatever their sizes become.
    """
    below: dict[int, list[int]] = {}
    starts: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []  # start, stop, array
    for array in sorted(range(len(sizes)), key=lambda i: (lifetimes[i][0], -sizes[i])):
        live = [block for block in live if lifetimes[block[2]][1] >= lifetimes[array][0]]
        size, start, below[array] = max(sizes[array], 1), 0, []
        for begin, stop, other in live:
            if begin - start >= size:
                below[other].append(array)
                break
            start, below[array] = stop, [other]
        starts[array] = start
        bisect.insort(live, (start, start + size, array))
    return {array: below[array] for array in sorted(starts, key=starts.__getitem__)}
