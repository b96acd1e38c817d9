"""Which nests run together on each slice, into how many slices, and where workers wait.

Nests that pass data only within a slice form a *pipeline*: a worker takes a slice through all of
them while it is in cache, and waits for nobody on the way. So a softmax, or every layer of a small
network, runs a few rows at a time. A *stage* holds pipelines that do not depend on each other, and
it starts when the stage before it has finished.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.slicing import Grid, NestCosts, common_slices, is_balanced
from lazulite.compiler.schedule.summary import NestSummary
from lazulite.core.ir.symbolic import divides, gcd, hint, is_symbolic


class NestSlicing(NamedTuple):
    nest: int  # its position among the program's nests
    axes: tuple[int, ...]
    grain: int
    whole_rows: bool  # with two axes, whether slices take whole iterations of the first
    cycles: float  # an estimate for all its slices


class PipelineSchedule(NamedTuple):
    """A pipeline's grain is `coarsening` grains of the nest at `coarsest`, which has the fewest."""

    nests: tuple[NestSlicing, ...]
    coarsest: int
    coarsening: int
    slices: int  # at most, unless they divide a row: then each is `multiple` grains
    multiple: int  # the grains in a slice are rounded up to a multiple of this
    tasks: int  # at most, if each keeps a partial sum; or else 0, for a task to each slice
    cycles: float  # an estimate for the busiest worker
    grid: Grid | None = None  # which takes the place of the slices of its only nest


def choose_stages(
    nests: Sequence[NestSummary], inputs: set[int], machine: Machine
) -> list[list[PipelineSchedule]]:
    """Stages in an order in which they can run. `inputs` are the storages of the program's."""
    numbers = {NestCosts(nest, machine): number for number, nest in enumerate(nests)}
    _find_dependencies(list(numbers), inputs)
    stages: dict[object, list[PipelineSchedule]] = {}
    for section, members in enumerate(_checks_first(list(numbers), machine)):
        absence = machine.costs.caller_absence
        for pipeline in _Grouping(members, machine).pipelines():
            schedule = _choose_slices(pipeline, numbers, absence, machine)
            absence = max(absence - pipeline.cycles / max(machine.threads - 1, 1), 0)
            # Only pipelines that give each worker at most one slice can share a stage's tasks.
            alone = schedule.slices > machine.threads or 0 < schedule.tasks < schedule.slices
            alone |= bool(pipeline.nests[0].nest.has_body)
            # Tasks that keep partial sums cannot be split again, whatever the sizes become.
            alone |= schedule.tasks > 0 and is_symbolic(pipeline.grains)
            stages.setdefault(pipeline if alone else (section, pipeline.level), []).append(schedule)
    return list(stages.values())


def _find_dependencies(nests: list[NestCosts], inputs: set[int]) -> None:
    writer: dict[int, NestCosts] = {}
    readers: defaultdict[int, list[NestCosts]] = defaultdict(list)
    checks = [each for each in nests if not each.nest.stores]

    def wait(later: NestCosts, earlier: NestCosts, *local: int) -> None:
        if earlier is not later:
            later.after[earlier] = common_slices(*local, later.after.get(earlier, local[0]))

    for each in nests:
        for storage in dict.fromkeys(access.storage for access in each.nest.loads):
            readers[storage].append(each)
            if storage in writer:
                wait(each, writer[storage], each.local[storage], writer[storage].local[storage])
        for storage in dict.fromkeys(access.storage for access in each.nest.stores):
            for earlier in (*readers.pop(storage, ()), writer.get(storage, each)):
                wait(each, earlier, each.local[storage], earlier.local[storage])
            writer[storage] = each
            for check in checks if storage in inputs else ():  # a failure must leave inputs alone
                wait(each, check, 0)


def _checks_first(nests: list[NestCosts], machine: Machine) -> list[list[NestCosts]]:
    """The cheap checks with what they need, and the rest. The caller must stay for every check."""
    behind: dict[NestCosts, float] = {}  # an upper bound on the cycles before a nest has finished
    for each in nests:
        behind[each] = each.cycles + sum(map(behind.__getitem__, each.after))
    cheap = sum(each.cycles for each in nests) * machine.costs.early_checks
    first: set[NestCosts] = set()
    for each in reversed(nests):
        if each in first or (not each.nest.stores and behind[each] < cheap):
            first |= {each, *each.after}
    for each in nests:
        if each not in first:
            each.after = {other: local for other, local in each.after.items() if other not in first}
    return [[each for each in nests if (each in first) == early] for early in (True, False)]


class _Candidate:
    """A pipeline that may still grow. Those of one level do not depend on each other."""

    def __init__(self, first: NestCosts) -> None:
        self.nests, self.grains, self.cycles, self.level = [first], first.grains, first.cycles, 0
        self.written = first.nest.bytes_of(first.nest.stores)
        # The number of slices at which each would fit in the cache.
        self.wanted = min(hint(first.grains), -(-first.sliced_bytes // first.machine.slice_bytes))


class _Grouping:
    """A greedy search that joins each nest to the pipelines that it reads from or writes for."""

    def __init__(self, nests: list[NestCosts], machine: Machine) -> None:
        self.machine = machine
        self.of = {each: _Candidate(each) for each in nests}

    def pipelines(self) -> list[_Candidate]:
        users: defaultdict[NestCosts, dict[NestCosts, int]] = defaultdict(dict)
        for each in self.of:
            for earlier, local in each.after.items():
                users[earlier][each] = local
        # Nests run as early as they can. The exceptions are those that only prepare inputs, and
        # those that write more than they read: their results would wait, and leave the cache.
        lazy: set[NestCosts] = set()
        for each in self.of:
            if users[each] and lazy.issuperset(each.after) and not each.nest.factors:
                lazy.add(each)
            else:
                links = {other: local for other, local in each.after.items() if other not in lazy}
                level = max((self.of[other].level for other in links), default=0)
                self._add(each, links, level, level + 1)
        for each in filter(users.get, reversed(self.of)):
            level = min(self.of[user].level for user in users[each])
            if each in lazy:
                self._add(each, users[each], level, level - 1)
            else:
                self._defer(each, users[each], level)
        return sorted(dict.fromkeys(self.of.values()), key=lambda pipeline: pipeline.level)

    def _add(self, nest: NestCosts, links: dict[NestCosts, int], level: int, other: int) -> None:
        """Join the linked nests at this level if that is possible, or else take the other level."""
        nearest = {each: local for each, local in links.items() if self.of[each].level == level}
        self.of[nest].level = level
        pipelines = list(dict.fromkeys(self.of[each] for each in (*nearest, nest)))
        if nearest and not (all(nearest.values()) and self._join(pipelines, *nearest.values())):
            self.of[nest].level = other

    def _defer(self, each: NestCosts, users: dict[NestCosts, int], level: int) -> None:
        """Move a nest next to its users, if it writes more than it reads."""
        nest, earlier = each.nest, self.of[each]
        grows = nest.bytes_of(nest.stores) > nest.bytes_of(nest.loads) * (2 if nest.factors else 1)
        if grows and level > earlier.level:
            self.of[each] = _Candidate(each)
            self._add(each, users, level, level - 1)
            if self.of[each].level == earlier.level:
                self.of[each] = earlier
            else:
                earlier.nests.remove(each)
                earlier.cycles -= each.cycles

    def _join(self, pipelines: list[_Candidate], *local: int) -> bool:
        """Make these one pipeline, unless its slices would then be too few or too large."""
        threads, costs = self.machine.threads, self.machine.costs
        exact = common_slices(*local, *(each.grains for each in pipelines))
        grains = hint(exact)
        cycles = sum(each.cycles for each in pipelines)
        written = sum(each.written for each in pipelines)
        wanted = max(each.wanted for each in pipelines)
        balanced = is_balanced(grains, threads) or cycles < 2 * costs.handover
        unchanged = all(each.grains == exact or each.cycles * 8 < cycles for each in pipelines)
        # All that a slice writes may be live at once, and each worker needs room for it.
        fits = written <= 3 * self.machine.l3_share * max(threads, min(wanted, grains))
        # A slice that is somewhat too large for L2 still beats a trip through main memory.
        near = 3 * grains * self.machine.nearby_bytes >= wanted * self.machine.l2_bytes
        if not (fits and (unchanged or (balanced and near))):
            return False
        whole, *others = sorted(pipelines, key=lambda each: -len(each.nests))
        whole.grains, whole.cycles, whole.written = exact, cycles, written
        whole.wanted = min(wanted, grains)
        for other in others:
            whole.nests += other.nests
            self.of.update(dict.fromkeys(other.nests, whole))
        return True


def _choose_slices(
    pipeline: _Candidate, numbers: dict[NestCosts, int], absence: float, machine: Machine
) -> PipelineSchedule:
    """The cheapest size of slice. The caller may join the workers `absence` cycles late."""
    nests, grains = sorted(pipeline.nests, key=numbers.__getitem__), hint(pipeline.grains)
    if grid := nests[0].grid:
        only = NestSlicing(numbers[nests[0]], grid.axes, 1, True, nests[0].cycles)
        return PipelineSchedule((only,), 0, 1, math.prod(grid.counts), 1, 0, grid.cycles, grid)
    summing = [each.nest for each in nests if each.nest.partials]
    worthwhile = int(pipeline.cycles // machine.costs.handover)
    threads = max(1, min(machine.threads, worthwhile, *(nest.partials for nest in summing)))
    absence = absence if threads > 1 and not summing else 0
    paired = [each for each in nests if len(each.axes) > 1]

    def slice_size(each: NestCosts, chunk: int) -> int:
        return chunk * each.grain * (each.grains // pipeline.grains)

    def allowed(chunk: int) -> bool:
        sizes = ((slice_size(each, chunk), each.inner) for each in paired)
        return all(divides(inner, size) or divides(size, inner) for size, inner in sizes)

    def cycles(chunk: int, absence: float = absence) -> float:
        slices, part = -(-grains // chunk), min(chunk / grains, 1)
        total = pipeline.cycles + sum(each.overhead(slices) for each in nests)
        # A worker that starts late finds every task taken, unless tasks are short.
        idle = min(max(part * total - machine.costs.short_task, 0), absence)
        return min(-(-slices // threads) * part, 1) * total + idle

    depth = max((math.prod(nest.sizes[nest.outer :]) for nest in summing), default=0)
    fewest = threads * max(1, depth // machine.costs.longest_partial // threads)
    chunks = {
        next(filter(allowed, way), 0)
        for chunk in _chunks(grains, fewest, 4 * max(pipeline.wanted, threads))
        for way in (
            range(chunk, 0, -1),
            range(chunk, chunk + grains * math.prod({n.inner for n in paired})),
        )
    }
    chunk = min(sorted(chunks - {0}, reverse=True), key=cycles)
    slices = -(-grains // chunk)
    coarsest = min(nests, key=lambda each: hint(each.grains))
    rows = [divides(each.inner, slice_size(each, chunk)) for each in nests]
    multiple = chunk if paired else 1
    if all(rows) and is_symbolic(pipeline.grains):  # then slices can grow and shrink with it
        multiple = math.lcm(*(n.inner // gcd(n.inner, slice_size(n, 1)) for n in nests))
    return PipelineSchedule(
        tuple(
            NestSlicing(numbers[each], each.axes, each.grain, whole, each.cycles)
            for each, whole in zip(nests, rows, strict=True)
        ),
        nests.index(coarsest),
        coarsest.grains // pipeline.grains,
        slices,
        multiple,
        tasks=threads if summing else 0,
        cycles=cycles(chunk, 0),
    )


def _chunks(grains: int, slices: int, most: int) -> set[int]:
    """The grains in a slice for about this many slices, for twice as many, and so on."""
    found = set()
    while True:
        rough = -(-grains // slices)
        # Equal slices are best, as a short last one wastes part of each register tile.
        below = range(rough, max(rough // 2, rough - 64), -1)
        found |= {rough, next((n for n in below if grains % n == 0), rough)}
        slices *= 2
        if rough == 1 or slices > most:
            return found
