"""A compiled program: one small copy that fills the table, and the replay of CUDA graphs."""

from __future__ import annotations

import copy
import ctypes
import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lazulite.backends.cpu.memory import Symbolic
from lazulite.backends.cpu.program import SCALAR_FORMATS, bound
from lazulite.backends.cuda.gpu import TABLE_SLOTS, Gpu
from lazulite.backends.cuda.memory import Buffer
from lazulite.backends.cuda.steps import Call, Kernel, Pointer, Queued, Table, in_stretches
from lazulite.compiler.gpu.grids import GridLaunch
from lazulite.compiler.gpu.plan import FAILED, REPORT, GpuPlan, plan
from lazulite.compiler.gpu.requests import LibraryCall
from lazulite.compiler.loops.expressions import MemRef
from lazulite.core.errors import CheckFailed
from lazulite.core.ir.symbolic import hint, is_symbolic
from lazulite.core.job import FINISHED, RUNNING, UNCHANGED, Job, Recording

# After the slots that kernels know, the table holds its own address, the arena's, the libraries'
# workspace's, and one for each source and each result with a buffer of its own. Then come the
# Python numbers, and last the sizes and addresses that follow from symbolic sizes.
_TABLE, _ARENA, _WORKSPACE, _BUFFERS = range(REPORT + 1, REPORT + 5)

_HOT = 64  # runs, after which a program is specialised to its sizes

Steps = Callable[[Table], Iterable[Queued]]


class _Slots:
    """Gives each array, and each symbolic number, its place in the table."""

    def __init__(self, planned: GpuPlan, sources: int) -> None:
        inputs = set(planned.inputs)
        stored = planned.inputs[:sources] + [x for x in planned.outputs if x.storage not in inputs]
        self.bases = {array: (_ARENA, offset) for array, offset in planned.arena.items()}
        self.bases |= {array: (slot, 0) for slot, array in enumerate(stored, _BUFFERS)}
        for slot, array in enumerate(planned.inputs[sources:], _BUFFERS + len(stored)):
            self.bases[array] = _TABLE, 8 * slot
        self.plain = _BUFFERS + len(stored) + len(planned.inputs) - sources
        self.sums: dict[Pointer, int] = {}  # of an earlier slot and a symbolic size

    def _sum(self, slot: int, size: int) -> int:
        return self.sums.setdefault((slot, size), self.plain + len(self.sums))

    def number(self, number: int) -> int:
        return self._sum(FAILED, number) if is_symbolic(number) else number

    def pointer(self, array: MemRef, offset: int) -> Pointer:
        slot, start = self.bases[array.storage]
        at = start + offset
        return (self._sum(slot, at), 0) if is_symbolic(at) else (slot, at)

    def step(self, gpu: Gpu, step: GridLaunch | LibraryCall) -> Kernel | Call:
        if isinstance(step, LibraryCall):
            pointers = [*itertools.starmap(self.pointer, step.offsets), (_WORKSPACE, 0)]
            return Call(step.title, step.routine, pointers, step.moves)
        pointers = list(itertools.starmap(self.pointer, step.instance.pointers))
        return Kernel.of(gpu, step, pointers, list(map(self.number, step.instance.numbers)))


class Compiled:
    """Runs one job. If its sizes are symbolic, `at` gives the program for given `expressions`.

    Those programs share their graphs, in which kernels read the sizes from the table. Libraries
    cannot, so they are called between the graphs until one set of sizes has stayed in use.
    """

    def __init__(self, job: Job, gpu: Gpu) -> None:
        self.gpu = gpu
        given: Sequence[Any] = job.descriptors
        planned = plan(job, given, gpu.routine)
        self.descriptors, self.reused, fresh = bound(job, planned.inputs, planned.outputs)
        self.fresh_slots, self.fresh = [slot for slot, _ in fresh], [each for _, each in fresh]
        self.slots, self.checks = (*job.sources, *self.fresh_slots), planned.checks

        slots = _Slots(planned, len(job.sources))
        self.steps = [slots.step(gpu, step) for step in planned.steps]
        if slots.plain + len(slots.sums) > TABLE_SLOTS:
            raise RuntimeError(f"one operation on a GPU has at most {TABLE_SLOTS:,} operands.")
        scalars = job.graph.inputs[len(job.sources) :]
        formats = "".join(SCALAR_FORMATS[spec.dtype.name] for spec in scalars)
        self.pack = struct.Struct(f"={_BUFFERS + len(self.slots)}q{formats}").pack_into
        self.new_table = ctypes.c_int64 * (slots.plain + len(slots.sums))
        self.bases = np.array([slot for slot, _ in slots.sums], np.intp)

        every = [*self.descriptors, *self.fresh]
        self.changing = [(i, x) for i, x in enumerate(every) if isinstance(x, Symbolic)]
        calls = {i: x.request for i, x in enumerate(planned.steps) if isinstance(x, LibraryCall)}
        self.requests = calls if slots.sums or self.changing else {}
        self.expressions = (
            [size for _, size in slots.sums],
            planned.arena_bytes,
            [x.sizes() for _, x in self.changing],
            [request.sizes() for request in self.requests.values()],
        )
        self.parts = in_stretches(gpu.driver, self.steps, resized=bool(self.requests))
        self.all_runs = [0]  # at any sizes
        self._begin([hint(size) for _, size in slots.sums], hint(planned.arena_bytes))

    def _begin(self, sizes: Sequence[int], arena_bytes: int) -> None:
        self.sizes, self.arena_bytes = np.array(sizes, np.int64), arena_bytes
        calls = (step for step in self.steps if isinstance(step, Call))
        self.workspace_bytes = max((call.routine.workspace_bytes for call in calls), default=0)
        self.hot_at, self.runs_until_hot = self.all_runs[0] + 4 * _HOT, _HOT

    def at(self, values: Any) -> Compiled | None:
        """None means that a library declines these sizes."""
        sizes, arena_bytes, shapes, requested = values
        program, gpu = copy.copy(self), self.gpu
        program.steps = steps = list[Any](self.steps)
        with gpu.driver.lock, gpu.driver.selected:
            for (number, request), each in zip(self.requests.items(), requested, strict=True):
                if (routine := gpu.routine(request.resized(each))) is None:
                    return None
                steps[number] = steps[number]._replace(routine=routine)
        every = [*self.descriptors, *self.fresh]
        for (position, symbolic), each in zip(self.changing, shapes, strict=True):
            every[position] = symbolic.at(each)
        program.descriptors = every[: len(self.descriptors)]
        program.fresh = every[len(self.descriptors) :]
        program._begin(sizes, arena_bytes)
        return program

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        self._run(buffers, scalars, completion, self._in_graphs)

    def run_timed(
        self, buffers: list[Any], scalars: Sequence[Any], completion: Recording
    ) -> list[tuple[str, float]]:
        """Run without a graph, and with an event between each step and the next."""
        driver, marks = self.gpu.driver, []
        mark = (lambda: marks.append(driver.mark(timed=True)), True)

        def marked(table: Table) -> list[Queued]:
            return [mark, *(each for step in self.steps for each in (step.queued(table), mark))]

        self._run(buffers, scalars, completion, marked)
        with driver.lock, driver.selected:
            driver.stream.synchronize()
            laps = itertools.starmap(driver.seconds_between, itertools.pairwise(marks))
            return [(step.name, lap) for step, lap in zip(self.steps, laps, strict=False)]

    def repeat(self, trips: Iterable[Sequence[int]], completion: Recording) -> None:
        """Run once on each list of addresses, all as one program."""
        with self.gpu.driver.lock, self.gpu.driver.selected:
            self._launch(trips, (), completion, self._in_graphs)

    def _run(
        self, buffers: list[Any], scalars: Sequence[Any], completion: Recording, steps: Steps
    ) -> None:
        with self.gpu.driver.lock, self.gpu.driver.selected:
            for slot, source in self.reused:
                buffers[slot] = buffers[source]
            for slot, descriptor in zip(self.fresh_slots, self.fresh, strict=True):
                buffers[slot] = Buffer(self.gpu, descriptor)
            self._launch([[buffers[i].address for i in self.slots]], scalars, completion, steps)

    def _launch(
        self,
        trips: Iterable[Sequence[int]],
        scalars: Sequence[Any],
        completion: Recording,
        steps: Steps,
    ) -> None:
        gpu = self.gpu
        arena = gpu.arena_of(self.arena_bytes + self.workspace_bytes)
        head = (0, gpu.report_address(), gpu.table.ptr, arena, arena + self.arena_bytes)
        tables = [self._table(*head, *addresses, *scalars) for addresses in trips]
        self.all_runs[0] += 1
        self.runs_until_hot -= 1
        if self.runs_until_hot == 0:
            self._specialise(tables[0])
        waiting: list[Queued] = []
        for table in tables:
            waiting += [(partial(self._send, table), True), *steps(table)]
        waiting.reverse()
        unchecked = completion.unchecked() if self.checks else None
        try:
            completion.status = [RUNNING]
            _queue(waiting)
            gpu.commit(completion, unchecked)
        except (CheckFailed, *gpu.driver.errors):
            completion.status = [UNCHANGED]
            raise
        except BaseException:  # such as Ctrl-C: half a program would update half the weights
            if completion.status[0] != FINISHED:
                _queue(waiting)
                gpu.commit(completion, unchecked)
            raise

    def _table(self, *plain: Any) -> Any:
        table: Any = self.new_table()
        self.pack(table, 0, *plain)
        if len(self.bases):
            words = np.frombuffer(table, np.int64)
            words[len(plain) :] = words[self.bases] + self.sizes
        return table

    def _send(self, table: Any) -> None:
        start = 8 * REPORT  # the flag before that stays as it is
        size = ctypes.sizeof(table) - start
        self.gpu.driver.copy(self.gpu.table.ptr + start, ctypes.addressof(table) + start, size)

    def _specialise(self, table: Table) -> None:
        """Bake the sizes into the kernels, and let graphs hold the libraries' calls too."""
        if self.all_runs[0] > self.hot_at:  # these sizes are only some of many
            self.hot_at, self.runs_until_hot = self.all_runs[0] + 4 * _HOT, _HOT
            return
        steps = [x.specialised(self.gpu, table) if isinstance(x, Kernel) else x for x in self.steps]
        self.steps, self.parts = steps, in_stretches(self.gpu.driver, steps, resized=False)

    def _in_graphs(self, table: Table) -> Iterable[Queued]:
        for part in self.parts:
            if isinstance(part, int):
                yield self.steps[part].queued(table)
            else:
                yield from part.queued(table, self.all_runs[0])


def _queue(waiting: list[Queued]) -> None:
    """Queue steps from the last to the first. If interrupted, it can be called again."""
    while waiting:
        queue, repeatable = waiting[-1]
        if not repeatable:
            del waiting[-1]
        queue()
        if repeatable:
            del waiting[-1]
