"""A compiled program: one small copy that fills the table, and one replay of a CUDA graph."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from lazulite.backends.cpu import kernels
from lazulite.backends.cpu.memory import Descriptor
from lazulite.backends.cpu.program import SCALAR_FORMATS, bound
from lazulite.backends.cuda.driver import Queue
from lazulite.backends.cuda.gpu import TABLE_SLOTS, Gpu
from lazulite.backends.cuda.memory import Buffer
from lazulite.compiler.gpu.grids import BLOCK, GridLaunch
from lazulite.compiler.gpu.plan import FAILED, REPORT, plan, repacking
from lazulite.compiler.gpu.requests import Routine
from lazulite.compiler.loops.expressions import MemRef
from lazulite.core.errors import CheckFailed
from lazulite.core.job import FINISHED, RUNNING, UNCHANGED, Job, Recording

# After the slots that kernels know, the table holds its own address, the arena's, an address for
# each of the tape's places, and then the Python numbers themselves.
_TABLE, _ARENA, _PLACES = range(REPORT + 1, REPORT + 4)

_HOT = 64  # runs, after which a program's kernels are specialised to its sizes
_MOST_GRAPHS = 8

_address_of = attrgetter("address")

Pointer = tuple[int, int]  # a slot of the table, and bytes to add
Queued = tuple[Queue, bool]  # and whether it is harmless to call twice


class _Kernel:
    def __init__(self, gpu: Gpu, launch: GridLaunch, pointers: list[Pointer]) -> None:
        self.gpu, self.name, self.blocks = gpu, launch.name, launch.blocks
        self.structure: Any = kernels.shared((launch.instance.kernel, launch.grid))  # type: ignore[arg-type]
        self.numbers, self.pointers = launch.instance.numbers, pointers
        self.link(exact=False)

    def link(self, exact: bool) -> None:
        pattern = kernels.pattern_for(self.structure, self.numbers, exact)
        function = self.gpu.function(*self.structure, pattern)
        numbers = (n for n, baked in zip(self.numbers, pattern, strict=True) if baked is None)
        arguments = (self.gpu.table.ptr, *itertools.chain(*self.pointers), *numbers)
        wide = tuple(map(np.int64, arguments))
        self.queue = self.gpu.driver.launcher(function, self.blocks, BLOCK, wide)

    def queued(self, table: Any) -> Queued:
        return self.queue, False


def repacked(buffer: Buffer, descriptor: Descriptor) -> Buffer | None:
    """A copy in another layout, if one kernel can make it. No check may be outstanding."""
    source, gpu = buffer.descriptor, buffer.gpu
    arrays = [MemRef.laid_out(x.stored.dtype, x.layout) for x in (source, descriptor)]
    launch = source.encoding == descriptor.encoding and repacking(source.stored.shape, *arrays)
    if not launch:
        return None
    copy = Buffer(gpu, descriptor)
    addresses = dict(zip(arrays, (buffer.address, copy.address), strict=True))
    # The flag is zero whenever a kernel runs, so offsets from it are plain addresses.
    pointers = [(FAILED, addresses[x] + offset) for x, offset in launch.instance.pointers]
    _Kernel(gpu, launch, pointers).queue()
    return copy


class _Call:
    def __init__(self, name: str, routine: Routine, pointers: list[Pointer]) -> None:
        self.name, self.routine, self.pointers = name, routine, pointers

    def queued(self, table: Any) -> Queued:
        """A library writes only to the arena."""
        return partial(self.routine.run, *(table[slot] + at for slot, at in self.pointers)), True


class Compiled:
    def __init__(self, job: Job, gpu: Gpu) -> None:
        self.gpu = gpu
        given: Sequence[Any] = job.descriptors
        planned = plan(job, given, gpu.routine)
        self.descriptors, self.reused, self.fresh = bound(job, planned.inputs, planned.outputs)
        self.checks, self.arena_bytes = planned.checks, planned.arena_bytes

        first = _PLACES + job.slots  # of the numbers
        scalars = job.graph.inputs[len(job.sources) :]
        if first + len(scalars) > TABLE_SLOTS:
            raise RuntimeError(f"one operation on a GPU has at most {TABLE_SLOTS:,} operands.")
        formats = "".join(SCALAR_FORMATS[spec.dtype.name] for spec in scalars)
        self.format = struct.Struct(f"={first}q{formats}")
        self.table = (ctypes.c_int64 * (first + len(scalars)))()

        bases = {array: (_ARENA, offset) for array, offset in planned.arena.items()}
        places = [(_PLACES + place, 0) for place in (*job.results, *job.sources)]
        places += [(_TABLE, 8 * (first + i)) for i in range(len(scalars))]
        bases.update(zip(planned.outputs + planned.inputs, places, strict=True))

        def pointers(arrays: Sequence[tuple[MemRef, int]]) -> list[Pointer]:
            return [(bases[x.storage][0], bases[x.storage][1] + offset) for x, offset in arrays]

        self.steps = [
            _Kernel(gpu, step, pointers(step.instance.pointers))
            if isinstance(step, GridLaunch)
            else _Call(step.title, step.routine, pointers(step.offsets))
            for step in planned.steps
        ]
        # A graph holds the addresses that libraries were given: in the arena, and of weights.
        calls = [step for step in self.steps if isinstance(step, _Call)]
        self.fixed = sorted({slot for call in calls for slot, _ in call.pointers})
        self.graphs: dict[tuple[int, ...], Queue | None] = {}
        self.launches = 0

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        self._run(buffers, scalars, completion, self._as_graph)

    def run_timed(
        self, buffers: list[Any], scalars: Sequence[Any], completion: Recording
    ) -> list[tuple[str, float]]:
        """Run without a graph, and with an event between each step and the next."""
        driver, marks = self.gpu.driver, []
        mark = (lambda: marks.append(driver.mark(timed=True)), True)

        def marked() -> list[Queued]:
            return [mark, *(each for step in self._one_by_one() for each in (step, mark))]

        self._run(buffers, scalars, completion, marked)
        with driver.lock, driver.selected:
            driver.stream.synchronize()
            laps = itertools.starmap(driver.seconds_between, itertools.pairwise(marks))
            return [(step.name, lap) for step, lap in zip(self.steps, laps, strict=False)]

    def _run(
        self,
        buffers: list[Any],
        scalars: Sequence[Any],
        completion: Recording,
        steps: Callable[[], list[Queued]],
    ) -> None:
        gpu, table = self.gpu, self.table
        with gpu.driver.lock, gpu.driver.selected:
            for place, source in self.reused:
                buffers[place] = buffers[source]
            for place, descriptor in self.fresh:
                buffers[place] = Buffer(gpu, descriptor)
            head = (0, gpu.report_address(), gpu.table.ptr, gpu.arena_of(self.arena_bytes))
            self.format.pack_into(table, 0, *head, *map(_address_of, buffers), *scalars)
            start, size = 8 * REPORT, self.format.size  # the flag before that stays as it is
            gpu.driver.copy(gpu.table.ptr + start, ctypes.addressof(table) + start, size - start)
            unchecked = completion.unchecked() if self.checks else None
            waiting = steps()[::-1]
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

    def _one_by_one(self) -> list[Queued]:
        return [step.queued(self.table) for step in self.steps]

    def _as_graph(self) -> list[Queued]:
        """The steps themselves at first, and a graph of them once their addresses recur."""
        self.launches += 1
        if self.launches == _HOT:
            self.graphs.clear()
            for step in self.steps:
                if isinstance(step, _Kernel):
                    step.link(exact=True)
        key = tuple(map(self.table.__getitem__, self.fixed))
        if key not in self.graphs or len(self.steps) < 2:
            if len(self.graphs) == _MOST_GRAPHS:
                self.graphs.clear()
            self.graphs[key] = None
            return self._one_by_one()
        graph = self.graphs[key] or self.gpu.driver.captured([f for f, _ in self._one_by_one()])
        self.graphs[key] = graph
        return [(graph, False)]


def _queue(waiting: list[Queued]) -> None:
    """Queue steps from the last to the first. If interrupted, it can be called again."""
    while waiting:
        queue, repeatable = waiting[-1]
        if not repeatable:
            del waiting[-1]
        queue()
        if repeatable:
            del waiting[-1]
