"""Memory planning: which arrays can share their bytes, because they are never needed together."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Nest
from lazulite.compiler.lower.loop_order import CACHE_LINE
from lazulite.compiler.partition.stages import Pipeline


class Location(NamedTuple):
    """An array's bytes start at offset + thread * per_thread - slice * per_slice.

    An array that lives within one pipeline has room for only one slice for each thread, so its
    start moves back as the slices advance, and the same bytes stay in that thread's cache.
    """

    offset: int
    per_thread: int = 0
    per_slice: int = 0


def reuse_inputs(nests: list[Nest], pairs: Iterable[tuple[MemRef, MemRef]]) -> None:
    """Let each (output, input) pair share memory where that is safe, as for a weight's update.

    The nest that writes the output must come after every check and every other reader of the
    input. If nothing waits for that nest, it moves to the end of `nests` to make that so.
    """
    readers: defaultdict[MemRef, list[Nest]] = defaultdict(list)
    writers: defaultdict[MemRef, list[Nest]] = defaultdict(list)
    for nest in nests:
        for access in nest.loads:
            readers[access.array].append(nest)
        for access in nest.stores:
            writers[access.array].append(nest)
    pairs = [(new, old) for new, old in pairs if len(writers[new]) == 1 and not writers[old]]

    def can_move(nest: Nest) -> bool:
        """Whether nothing reads its results, and nothing later overwrites what it reads."""
        return not any(readers[access.array] for access in nest.stores) and all(
            slot[writer] <= slot[nest]
            for access in nest.loads + nest.stores
            for writer in writers[access.array]
        )

    slot = {nest: position for position, nest in enumerate(nests)}
    last = {writers[new][0] for new, _ in pairs}
    moved = {nest for nest in last if can_move(nest)}
    nests.sort(key=moved.__contains__)
    slot = {nest: position for position, nest in enumerate(nests)}
    checked = max((slot[nest] for nest in nests if not nest.stores), default=-1)
    taken = set()
    for new, old in pairs:
        (nest,) = writers[new]
        at = next(store for store in nest.stores if store.array is new)[1:]
        if (
            (new.layout, new.dtype) == (old.layout, old.dtype)
            and old not in taken
            and all(effect.mode == "set" for effect in nest.effects)
            and slot[nest] > checked
            and all(slot[reader] <= slot[nest] for reader in readers[old])
            and all(access[1:] == at for access in nest.loads if access.array is old)
        ):
            new.storage = old
            taken.add(old)


def first_fit(
    spans: dict[MemRef, list[int]], sizes: dict[MemRef, int]
) -> tuple[dict[MemRef, int], int]:
    """An offset for each array, given the first and last time it is used; and the total size."""
    offsets: dict[MemRef, int] = {}
    live: list[tuple[int, int, int]] = []  # start, stop, last use
    total = 0
    for array, (first, last) in sorted(
        spans.items(), key=lambda item: (item[1][0], -sizes[item[0]])
    ):
        live = [block for block in live if block[2] >= first]
        size, start = -(-sizes[array] // CACHE_LINE) * CACHE_LINE, 0
        for other, stop, _ in live:
            if other - start >= size:
                break
            start = max(start, stop)
        bisect.insort(live, (start, start + size, last))
        offsets[array], total = start, max(total, start + size)
    return offsets, total


def plan_arena(
    stages: Sequence[Sequence[Pipeline]], external: set[MemRef], threads: int
) -> tuple[dict[MemRef, Location], int]:
    """Where each array that is not external lies in the arena, and the arena's size."""
    spans: dict[MemRef, list[int]] = {}
    owner: dict[MemRef, Pipeline | None] = {}
    for time, stage in enumerate(stages):
        for pipeline in stage:
            for part in pipeline.parts:
                for array in (access.array.storage for access in part.accesses):
                    if array not in external:
                        spans.setdefault(array, [time, time])[1] = time
                        local = part.local[array] and part.local[array] % pipeline.grains == 0
                        private = local and owner.get(array, pipeline) is pipeline
                        owner[array] = pipeline if private else None

    locations: dict[MemRef, Location] = {}
    slices: dict[MemRef, int] = {}
    scratch = 0
    for pipeline in (pipeline for stage in stages for pipeline in stage):
        uses: dict[MemRef, list[int]] = {}
        for time, part in enumerate(pipeline.parts):
            for array in (access.array.storage for access in part.accesses):
                if owner.get(array) is pipeline:
                    uses.setdefault(array, [time, time])[1] = time
                    slices[array] = array.nbytes // pipeline.grains * pipeline.chunk
        offsets, size = first_fit(uses, slices)
        locations |= {
            array: Location(offset, 0, slices[array]) for array, offset in offsets.items()
        }
        scratch = max(scratch, size)
    locations = {array: slot._replace(per_thread=scratch) for array, slot in locations.items()}

    shared = {array: span for array, span in spans.items() if owner[array] is None}
    offsets, size = first_fit(shared, {array: array.nbytes for array in shared})
    start = scratch * threads
    locations |= {array: Location(start + offset) for array, offset in offsets.items()}
    return locations, start + size
