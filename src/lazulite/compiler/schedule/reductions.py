"""Into how many partial results a long reduction is split.

Partial results keep rounding errors small, and give every worker something to do. The split
depends on shapes and on the machine's description, but never on timing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lazulite.compiler.machine import Machine

_ACCUMULATORS = 64  # four of the widest vectors, so that a sum is split alike at any width


class Split(NamedTuple):
    """Which summed axes count the parts. The default leaves a reduction in one part."""

    whole_axes: int = 0  # this many of the outermost
    run: int = 0  # and the next, divided into runs of this length; or 0


def choose_reduction(
    results: int, summed: Sequence[int], across: bool, machine: Machine
) -> Split | None:
    """The split of a reduction, if it needs one. `across` says that lanes hold separate results."""
    depth, longest = math.prod(summed), machine.costs.longest_chain
    chain = depth // (1 if across else _ACCUMULATORS)
    parts = chain // max(longest // 2, math.isqrt(chain)) if chain > longest else 1
    if results // (_ACCUMULATORS if across else 1) < 8:  # too few to share among the workers
        parts = max(parts, min(16, results * depth // machine.costs.reduction_task, chain // 8))
    return choose_split(summed, parts) if parts > 1 else None


def choose_split(summed: Sequence[int], parts: int, vector_axis: int | None = None) -> Split:
    """A split of summed axes of these sizes into about `parts` parts."""
    for axis, size in enumerate(summed):
        last = axis == len(summed) - 1
        if parts <= 1:
            break
        if size <= parts and not last and axis != vector_axis:
            parts //= 2 * size  # take a second axis only if this one falls well short
            continue
        # With equal runs, each part can share a slice with the kernel that made its operands.
        even = next((n for n in range(parts, parts // 2, -1) if size % n == 0), parts)
        run = -(-size // even)
        return Split(axis, run if run > 1 or not last else 0)
    return Split(axis)
