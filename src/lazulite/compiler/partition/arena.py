"""Memory planning: which arrays can share their bytes, because they are never needed together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Nest
from lazulite.compiler.machine import Machine
from lazulite.compiler.partition.stages import Pipeline
from lazulite.compiler.schedule.packing import choose_packing
from lazulite.core.ir.symbolic import hint, maximum


class Location(NamedTuple):
    """An array's bytes start at offset + worker * per_worker - slice * per_slice.

    An array that lives within one pipeline has room for only one slice for each worker, so its
    start moves back as the slices advance, and the same bytes stay in that worker's cache.
    """

    offset: int
    per_worker: int = 0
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
            for access in nest.accesses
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


def pack(
    lifetimes: dict[MemRef, list[int]], sizes: dict[MemRef, int], alignment: int
) -> tuple[dict[MemRef, int], int]:
    """An offset for each array, given the first and last time it is used; and the total size."""
    arrays = list(lifetimes)
    rounded = [-(-sizes[array] // alignment) * alignment for array in arrays]
    offsets: dict[MemRef, int] = {}
    ends: dict[int, int] = {}
    covered: set[int] = set()
    for number, below in choose_packing([*lifetimes.values()], [*map(hint, rounded)]).items():
        offsets[arrays[number]] = start = maximum(0, *(ends[other] for other in below))
        ends[number] = start + rounded[number]
        covered.update(below)
    return offsets, maximum(0, *(end for number, end in ends.items() if number not in covered))


def plan_arena(
    stages: Sequence[Sequence[Pipeline]], external: set[MemRef], machine: Machine
) -> tuple[dict[MemRef, Location], int]:
    """Where each array that is not external lies in the arena, and the arena's size."""
    pipelines = [(time, pipeline) for time, stage in enumerate(stages) for pipeline in stage]
    lifetimes: dict[MemRef, list[int]] = {}  # in stages
    within: list[dict[MemRef, list[int]]] = []  # in the nests of each pipeline
    for time, pipeline in pipelines:
        within.append({})
        for position, part in enumerate(pipeline.parts):
            for array in (access.array.storage for access in part.nest.accesses):
                if array not in external:
                    lifetimes.setdefault(array, [time, time])[1] = time
                    within[-1].setdefault(array, [position, position])[1] = position
    users = Counter(array for uses in within for array in uses)

    private: dict[MemRef, tuple[int, int]] = {}  # offset, and bytes in a slice
    scratch = 0
    for (_, pipeline), uses in zip(pipelines, within, strict=True):
        uses = {x: use for x, use in uses.items() if users[x] == 1 and use[0] < use[1]}
        sizes = {array: array.nbytes // pipeline.grains * pipeline.chunk for array in uses}
        offsets, size = pack(
            uses, sizes | {x: x.nbytes for x in pipeline.private}, machine.cache_line
        )
        sizes |= dict.fromkeys(pipeline.private, 0)
        private |= {array: (offset, sizes[array]) for array, offset in offsets.items()}
        scratch = maximum(scratch, size)

    shared = {array: lifetime for array, lifetime in lifetimes.items() if array not in private}
    offsets, size = pack(shared, {array: array.nbytes for array in shared}, machine.cache_line)
    start = scratch * machine.threads
    locations = {array: Location(offset, scratch, n) for array, (offset, n) in private.items()}
    return locations | {x: Location(start + offset) for x, offset in offsets.items()}, start + size
