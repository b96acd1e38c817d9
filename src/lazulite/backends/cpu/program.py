"""A compiled program: one native call that runs all of a flush, over one arena."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from lazulite.backends.cpu import kernels, pool, running, timing
from lazulite.backends.cpu.driver import FINISHED
from lazulite.backends.cpu.memory import Buffer, Symbolic, arena, described
from lazulite.backends.cpu.table import Launch, Pointer, Stage, Table
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.machine import Machine
from lazulite.compiler.plan import Plan, plan
from lazulite.core import debugging
from lazulite.core.errors import CheckFailed
from lazulite.core.ir.symbolic import hint, maximum
from lazulite.core.job import Job, Recording

# A frame holds the status, the frame's and the arena's addresses, an address for each source
# and each result with a buffer of its own, and then the Python numbers themselves.
_FRAME, _ARENA, _BUFFERS = 1, 2, 3
SCALAR_FORMATS = {"float64": "d", "int64": "q", "bool": "?7x"}

# After running so long, a program has so many kernels specialised to its sizes. Each later round
# waits four times as long, and takes twice as many. The bits stay the same.
_HOT_CYCLES, _HOT_KERNELS = 1e9, 16
_SHORT_CYCLES = 1e5  # of a program that is too short to be worth specialising
_address_of = attrgetter("address")
_SPARE_BYTES = 1 << 20  # of results, to allocate while the last program is still running


def bound(
    job: Job, inputs: Sequence[MemRef], outputs: Sequence[MemRef]
) -> tuple[Sequence[Any], list[tuple[int, int]], list[tuple[int, Any]]]:
    """The sources' descriptors, the results that reuse a source's buffer, and the other results."""
    given: Sequence[Any] = job.descriptors
    descriptors = tuple(
        descriptor
        if array.layout == descriptor.layout and not array.pinned
        else described(descriptor.spec, array.layout, True, descriptor.encoding)
        for descriptor, array in zip(given, inputs, strict=False)
    )
    source_of = {array: i for i, array in enumerate(inputs)}
    replaced, specs = dict(job.replaces), job.graph.specs()
    reused: list[tuple[int, int]] = []
    fresh: list[tuple[int, Any]] = []
    for output, (place, array) in enumerate(zip(job.results, outputs, strict=True)):
        if array.storage in source_of:
            reused.append((place, job.sources[source_of[array.storage]]))
        else:
            pinned = output in replaced and descriptors[replaced[output]].pinned
            fresh.append((place, described(specs[job.graph.outputs[output]], array.layout, pinned)))
    return descriptors, reused, fresh


class Compiled:
    """Runs one job. It keeps only what a run needs, as a process may hold thousands.

    If the job's sizes are symbolic, `at` gives the program for the values of its `expressions`.
    """

    def __init__(self, job: Job, machine: Machine) -> None:
        given: Sequence[Any] = job.descriptors
        planned = plan(job, given, machine)
        debugging.show(2, planned.listings)
        debugging.show(3, lambda: {"LLVM IR": planned.llvm_ir()})
        self.descriptors, self.reused, fresh = bound(job, planned.inputs, planned.outputs)
        self.fresh_slots, self.fresh = [slot for slot, _ in fresh], [each for _, each in fresh]

        scalars = job.graph.inputs[len(job.sources) :]
        formats = "".join(SCALAR_FORMATS[spec.dtype.name] for spec in scalars)
        self.slots = (*job.sources, *self.fresh_slots)
        self.pack = struct.Struct(f"={_BUFFERS + len(self.slots)}q{formats}").pack_into
        self.new_frame = ctypes.c_int64 * (_BUFFERS + len(self.slots) + len(scalars))
        self.target = machine.target
        self.native, self.join = pool.runner()

        calls = [call for stage in planned.stages for call in stage]
        self.names = [call.part.nest.title for call in calls]
        self.kernels = [kernels.shared(call.instance.kernel) for call in calls]
        self.cycles = sum(call.part.cycles for call in calls)
        unchecked = [call for stage in planned.stages[planned.checked :] for call in stage]
        self.detaches = sum(call.part.cycles for call in unchecked) > machine.costs.detach
        stages = _stages(planned, len(job.sources))
        table = Table(stages[: planned.checked], machine.threads, stages[planned.checked :])
        pairs = zip(self.kernels, calls, strict=True)
        patterns = [kernels.pattern_for(kernel, x.instance.constants) for kernel, x in pairs]
        self._table: Any = None
        self._finish: Any = self._started(table, dict(enumerate(patterns)))
        self.runs = [0]  # of this plan, at any sizes
        general = (i for i, pattern in enumerate(patterns) if None in pattern)
        self.general = sorted(general, key=lambda i: -calls[i].part.cycles)
        self.runs_until_hot = self.hot_runs = int(_HOT_CYCLES // (self.cycles + 20_000)) + 8
        self.hot_kernels, self.runs_before = _HOT_KERNELS, 0

        every = [*self.descriptors, *self.fresh]
        self.changing = [(i, x) for i, x in enumerate(every) if isinstance(x, Symbolic)]
        self.positions = table.positions
        self.expressions = (
            table.symbolic,
            planned.arena_bytes,
            [x.sizes() for _, x in self.changing],
        )
        self.arena_bytes = hint(planned.arena_bytes)
        self.is_short = len(fresh) == 1 and not self.reused and self.cycles < _SHORT_CYCLES
        self.large = sum(hint(x.layout.span) for x in self.fresh) * 4 > _SPARE_BYTES

    @property
    def table(self) -> Table:
        """What the driver reads. Its kernels compile on other threads until it is first needed."""
        if (finish := self._finish) is not None:
            self._table, self._finish = finish(), None
        table: Table = self._table
        return table

    def at(self, values: Any) -> Compiled:
        table, program = self.table, object.__new__(Compiled)
        program.__dict__ = vars(self).copy()
        words, program.arena_bytes, sizes = values
        program.runs_before = self.runs[0]
        program._table = table.filled(self.positions, words)
        every = [*self.descriptors, *self.fresh]
        for (position, symbolic), each in zip(self.changing, sizes):  # noqa: B905 (a slow keyword)
            every[position] = symbolic.at(each)
        program.descriptors = every[: len(self.descriptors)]
        program.fresh = every[len(self.descriptors) :]
        return program

    def _started(self, table: Table, patterns: dict[int, kernels.Pattern]) -> Callable[[], Table]:
        """A function that gives a table with the address of new code for some of its kernels."""
        addresses = kernels.start([(self.kernels[i], x) for i, x in patterns.items()], self.target)
        launches = [table.launches[i] for i in patterns]
        return lambda: table.filled(launches, addresses())

    def _specialise(self) -> None:
        """Bake the sizes into the costliest of the kernels that still read them at run time."""
        since, self.runs_before = self.runs[0] - self.runs_before, self.runs[0]
        if since > 4 * self.hot_runs:  # these sizes are only some of many
            self.runs_until_hot = self.hot_runs
            return
        table, chosen = self.table, self.general[: self.hot_kernels]
        numbers = {i: table.launch(table.launches[i]).numbers for i in chosen}
        exact = {i: kernels.pattern_for(self.kernels[i], x, exact=True) for i, x in numbers.items()}
        self._table, self.general = self._started(table, exact)(), self.general[len(chosen) :]
        self.hot_runs, self.hot_kernels = 4 * self.hot_runs, 2 * self.hot_kernels
        self.runs_until_hot = self.hot_runs

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        self.runs[0] += 1
        self.runs_until_hot -= 1
        if self.runs_until_hot == 0 and self.general:
            self._specialise()
        if self.large:
            running.wait()  # for the memory that the last program holds
        for slot, source in self.reused:
            buffers[slot] = buffers[source]
        for slot, descriptor in zip(self.fresh_slots, self.fresh):  # noqa: B905 (a slow keyword)
            buffers[slot] = Buffer(descriptor)
        block, arena_at = arena.fit(self.arena_bytes)
        frame = self.new_frame()
        frame_at = ctypes.addressof(frame)
        addresses = [buffers[slot].address for slot in self.slots]
        self.pack(frame, 0, 0, frame_at, arena_at, *addresses, *scalars)

        table = self._table or self.table  # held, in case another thread replaces it meanwhile
        detaches = self.detaches and not completion.awaited
        earlier = running.held.copy()
        completion.status = frame  # so that it is right at the moment when the native call returns
        try:
            if detaches:  # for a signal handler that runs at that moment
                running.held[frame_at] = holding = self.join, (buffers, table, frame, block)
            self.native(table.address, frame_at, detaches)
        finally:  # again, in case a handler has waited before the call
            if detaches:
                running.held[frame_at] = holding
        for key in earlier:
            running.held.pop(key, None)
        if frame[0] != FINISHED:
            raise CheckFailed

    def run_short(self, buffers: list[Any], scalars: Sequence[Any]) -> Buffer | None:
        """For a program that `is_short`: its result, or None if a check fails."""
        self.runs[0] += 1
        result, frame = Buffer(self.fresh[0]), self.new_frame()
        block, arena_at = arena.fit(self.arena_bytes) if self.arena_bytes else (None, 0)
        frame_at, sources = ctypes.addressof(frame), filter(None, map(_address_of, buffers))
        self.pack(frame, 0, 0, frame_at, arena_at, *sources, result.address, *scalars)
        table = self._table or self.table
        self.native(table.address, frame_at, False)
        del block
        return result if frame[0] == FINISHED else None

    def run_timed(
        self, buffers: list[Any], scalars: Sequence[Any], completion: Recording
    ) -> list[tuple[str, float]]:
        """Run on one thread, a kernel at a time. Returns the seconds that each took."""
        running.wait()
        seconds: list[float] = []

        def native(table: int, frame_at: int, detaches: bool) -> None:
            seconds[:] = timing.run_timed(self.table, frame_at)

        timed = object.__new__(Compiled)
        vars(timed).update(vars(self), native=native, runs_until_hot=-1)
        timed.run(buffers, scalars, completion)
        return list(zip(self.names, seconds, strict=True))


def _stages(planned: Plan, sources: int) -> list[Stage]:
    """The driver's description of a plan, without the kernels' addresses."""
    inputs = set(planned.inputs)
    stored = [*planned.inputs[:sources], *(x for x in planned.outputs if x.storage not in inputs)]
    slots = {array: Pointer(slot) for slot, array in enumerate(stored, _BUFFERS)}
    for slot, array in enumerate(planned.inputs[sources:], _BUFFERS + len(stored)):
        slots[array] = Pointer(_FRAME, 8 * slot)
    slots |= {array: Pointer(_ARENA, *location) for array, location in planned.arena.items()}

    def pointer(array: MemRef, offset: int) -> Pointer:
        base = slots[array.storage]
        return base._replace(offset=base.offset + offset)

    return [
        Stage(
            tuple(
                Launch(
                    0,
                    tuple(pointer(*p) for p in x.pointers),
                    x.numbers,
                    part.slice_size,
                    part.extent,
                )
                for _, part, _, x in stage
            ),
            slices=maximum(*(step.pipeline.slices for step in stage)),
            slices_per_task=maximum(*(step.part.slices_in_a_task for step in stage)),
        )
        for stage in planned.stages
    ]
