"""Sharing nests out among threads.

SlicedNests that pass data only within a slice form a *pipeline*: a worker takes a slice through all
of them while it is in cache, and waits for nobody on the way. So a softmax, or every layer of a
small network, runs a few rows at a time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Nest
from lazulite.compiler.partition.slicing import CACHED_BYTES, SlicedNest, shares_out

_WORTH_A_THREAD = 3_000  # cycles; handing work over and reading it back costs about as much
_ABSENCE, _SHORT_TASK = 250_000, 20_000  # cycles; the caller is recording its next step
_SLICE_BYTES = 24 << 20  # written by a slice, all of which may be needed at the same time
_SHARE_OF_CHECKS = 1 / 8  # of a program, that is worth running out of turn
_LONGEST_SUM = 8192  # terms of a product in one slice, if slices add up their results


class Pipeline:
    """Parts that run slice by slice. Bundles of one level do not depend on each other."""

    def __init__(self, part: SlicedNest) -> None:
        self.parts = [part]
        self.grains = part.grains
        self.cycles = part.cycles
        self.written = part.nest.bytes_of(part.nest.stores)
        self.wanted = min(part.grains, -(-part.sliced_bytes // CACHED_BYTES))  # by the cache
        self.level = 0
        self.chunk = self.grains  # grains in a slice
        self.slices = self.tasks = 1

    def share_out(self, threads: int, absent: float) -> None:
        """Choose the slices. One of the threads may be `absent` for this many cycles."""
        threads = max(1, min(threads, int(self.cycles // _WORTH_A_THREAD)))
        adding = [part.nest for part in self.parts if part.nest.partials]
        depth = max((math.prod(nest.sizes[nest.outer :]) for nest in adding), default=0)
        if adding:
            threads = min(threads, *(nest.partials for nest in adding))
        cost = self._cost(threads, absent if threads > 1 and not adding else 0)
        self.chunk = min(self._chunks(threads, depth // _LONGEST_SUM), key=cost)
        self.slices = -(-self.grains // self.chunk)
        together = -(-self.slices // threads) if adding else 1
        self.tasks = -(-self.slices // together)
        for part in self.parts:
            part.cut_into(self._scale(part, self.chunk))
            part.slices_in_a_task = together
        for nest in adding:
            nest.share_among(self.tasks)

    def _scale(self, part: SlicedNest, chunk: int) -> int:
        return chunk * part.unit * (part.grains // self.grains)

    def _chunks(self, threads: int, least: int) -> list[int]:
        """Sizes of slice that are worth a look, for about `least` slices or more."""
        found, slices = set(), threads * max(1, least // threads)
        while True:
            rough = -(-self.grains // slices)
            # Equal slices are best, as a short last one wastes part of each tile.
            below = range(rough, max(rough // 2, rough - 64), -1)
            found |= {rough, next((n for n in below if self.grains % n == 0), rough)}
            slices *= 2
            if rough == 1 or slices > 4 * max(self.wanted, threads):
                break
        paired = [part for part in self.parts if len(part.axes) > 1]

        def allowed(chunk: int) -> bool:
            return all(part.allows(self._scale(part, chunk)) for part in paired)

        def nearest(chunk: int) -> list[int]:
            ways = (range(chunk, 0, -1), range(chunk, self.grains + 1))
            return [n for way in ways for n in [next(filter(allowed, way), 0)] if n]

        return sorted({n for chunk in found for n in nearest(chunk)}, reverse=True)

    def _cost(self, threads: int, absent: float) -> Callable[[int], float]:
        def cost(chunk: int) -> float:
            slices = -(-self.grains // chunk)
            share = min(chunk / self.grains, 1)
            cycles = self.cycles + sum(part.overhead(slices) for part in self.parts)
            # A thread that comes late finds every task begun, unless they are short.
            idle = min(max(share * cycles - _SHORT_TASK, 0), absent)
            return min(-(-slices // threads) * share, 1) * cycles + idle

        return cost


class _Pipeliner:
    def __init__(self, parts: list[SlicedNest], threads: int) -> None:
        self.threads = threads
        self.of = {part: Pipeline(part) for part in parts}

    def place(
        self, part: SlicedNest, links: dict[SlicedNest, int], level: int, otherwise: int
    ) -> None:
        """Join the linked parts of this level if that is possible, or else take the other level."""
        nearest = {other: local for other, local in links.items() if self.of[other].level == level}
        self.of[part].level = level
        pipelines = list(dict.fromkeys(self.of[each] for each in (*nearest, part)))
        if nearest and not (all(nearest.values()) and self._join(pipelines, *nearest.values())):
            self.of[part].level = otherwise

    def defer(self, part: SlicedNest, users: dict[SlicedNest, int], level: int) -> None:
        """Move a part next to its users, if it writes more than it reads."""
        nest, earlier = part.nest, self.of[part]
        grows = nest.bytes_of(nest.stores) > nest.bytes_of(nest.loads) * (1 + nest.is_contraction)
        if grows and level > earlier.level:
            self.of[part] = Pipeline(part)
            self.place(part, users, level, level - 1)
            if self.of[part].level == earlier.level:
                self.of[part] = earlier
            else:
                earlier.parts.remove(part)
                earlier.cycles -= part.cycles

    def _join(self, pipelines: list[Pipeline], *local: int) -> bool:
        """Make these one pipeline, unless that would leave it too few slices, or too large."""
        grains = math.gcd(*local, *(pipeline.grains for pipeline in pipelines))
        cycles = sum(pipeline.cycles for pipeline in pipelines)
        written = sum(pipeline.written for pipeline in pipelines)
        wanted = max(pipeline.wanted for pipeline in pipelines)
        slices = max(self.threads, min(wanted, grains))
        balanced = shares_out(grains, self.threads) or cycles < 2 * _WORTH_A_THREAD
        unchanged = all(b.grains == grains or b.cycles * 8 < cycles for b in pipelines)
        if (
            not ((balanced and 3 * grains >= wanted) or unchanged)
            or written > _SLICE_BYTES * slices
        ):
            return False
        whole, *others = sorted(pipelines, key=lambda pipeline: -len(pipeline.parts))
        whole.grains, whole.cycles, whole.written = grains, cycles, written
        whole.wanted = min(wanted, grains)
        for other in others:
            whole.parts += other.parts
            self.of.update(dict.fromkeys(other.parts, whole))
        return True


def _find_dependencies(parts: list[SlicedNest], inputs: set[MemRef]) -> None:
    writer: dict[MemRef, SlicedNest] = {}
    readers: defaultdict[MemRef, list[SlicedNest]] = defaultdict(list)
    checks = [part for part in parts if not part.nest.stores]

    def wait(part: SlicedNest, earlier: SlicedNest, *local: int) -> None:
        if earlier is not part:
            local += (part.after.get(earlier, local[0]),)
            part.after[earlier] = math.gcd(*local) if all(local) else 0

    for part in parts:
        for array in dict.fromkeys(access.array.storage for access in part.nest.loads):
            readers[array].append(part)
            if array in writer:
                wait(part, writer[array], part.local[array], writer[array].local[array])
        for array in dict.fromkeys(access.array.storage for access in part.nest.stores):
            for earlier in (*readers.pop(array, ()), writer.get(array, part)):
                wait(part, earlier, part.local[array], earlier.local[array])
            writer[array] = part
            for check in checks if array in inputs else ():
                wait(part, check, 0)


def stages(
    nests: Sequence[Nest], inputs: set[MemRef], threads: int, vector_bytes: int
) -> list[list[Pipeline]]:
    """Stages in an order that they can run in. The pipelines of one need no wait between them."""
    parts = [SlicedNest(nest, threads, vector_bytes) for nest in nests]
    _find_dependencies(parts, inputs)
    found: dict[object, list[Pipeline]] = {}
    for number, group in enumerate(_checks_first(parts)):
        for each in _pipelines(group, threads):
            alone = each.slices > min(threads, each.tasks)
            found.setdefault(each if alone else (number, each.level), []).append(each)
    return list(found.values())


def _checks_first(parts: list[SlicedNest]) -> list[list[SlicedNest]]:
    """Set apart the checks of inputs, such as labels: the caller has to stay until they pass."""
    behind: dict[SlicedNest, float] = {}  # the cycles that it takes to get there, or more
    for part in parts:
        behind[part] = part.cycles + sum(map(behind.__getitem__, part.after))
    cheap = sum(part.cycles for part in parts) * _SHARE_OF_CHECKS
    first: set[SlicedNest] = set()
    for part in reversed(parts):
        if part in first or (not part.nest.stores and behind[part] < cheap):
            first |= {part, *part.after}
    for part in parts:
        if part not in first:
            part.after = {other: local for other, local in part.after.items() if other not in first}
    return [[part for part in parts if (part in first) == early] for early in (True, False)]


def _pipelines(parts: list[SlicedNest], threads: int) -> list[Pipeline]:
    """Bundles in an order that they can run in, each with its parts in order."""
    users: defaultdict[SlicedNest, dict[SlicedNest, int]] = defaultdict(dict)
    for part in parts:
        for earlier, local in part.after.items():
            users[earlier][part] = local

    # Parts run as early as they can, but for those that only prepare inputs, or that spread data
    # out: early, their results would just take room, and leave the cache.
    lazy: set[SlicedNest] = set()
    pipeliner = _Pipeliner(parts, threads)
    for part in parts:
        if users[part] and lazy.issuperset(part.after) and not part.nest.is_contraction:
            lazy.add(part)
        else:
            links = {other: local for other, local in part.after.items() if other not in lazy}
            level = max((pipeliner.of[other].level for other in links), default=0)
            pipeliner.place(part, links, level, level + 1)
    for part in filter(users.get, reversed(parts)):
        level = min(pipeliner.of[user].level for user in users[part])
        if part in lazy:
            pipeliner.place(part, users[part], level, level - 1)
        else:
            pipeliner.defer(part, users[part], level)

    order = {part: slot for slot, part in enumerate(parts)}
    pipelines = sorted(dict.fromkeys(pipeliner.of.values()), key=lambda b: b.level)
    absent: float = _ABSENCE
    for each in pipelines:
        each.parts.sort(key=order.__getitem__)
        each.share_out(threads, absent)
        absent = max(absent - each.cycles / max(threads - 1, 1), 0)
    return pipelines
