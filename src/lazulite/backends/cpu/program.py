"""A compiled program: one native call that runs all of a flush, over one arena."""

from __future__ import annotations

import ctypes
import struct
import threading
import time
from collections.abc import Sequence
from typing import Any

from lazulite.backends.cpu import kernels, pool, running
from lazulite.backends.cpu.driver import FINISHED
from lazulite.backends.cpu.memory import Block, Buffer, Descriptor, new_block
from lazulite.backends.cpu.table import Launch, Pointer, Stage, Table
from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.machine import Machine
from lazulite.compiler.plan import Plan, plan
from lazulite.core.errors import CheckFailed
from lazulite.core.job import Job, Recording

# A frame holds the status, the frame's and the arena's addresses, an address for each source
# and each result with a buffer of its own, and then the Python numbers themselves.
_FRAME, _ARENA, _BUFFERS = 1, 2, 3
SCALAR_FORMATS = {"float64": "d", "int64": "q", "bool": "?7x"}

_HOT_CYCLES = 1e9  # of running, after which a program's kernels are specialised to its sizes
_SPARE_BYTES = 1 << 20  # of results, to allocate while the last program is still running
_KEPT_ARENA = 64 << 20  # a larger one is given back when programs stop needing it


class _Arena(threading.local):
    """The memory for temporaries, which all the programs of one thread share."""

    def __init__(self) -> None:
        self.state: tuple[Block | None, int, int] = (None, 0, -1)  # with its address and size
        self.small_runs = 0

    def fit(self, size: int) -> tuple[Block | None, int, int]:
        room = self.state[2]
        self.small_runs = self.small_runs + 1 if room > max(_KEPT_ARENA, 4 * size) else 0
        if room < size or self.small_runs > 1000:
            running.wait()
            self.state = (None, 0, -1)
            block = new_block(size + size // 8)
            self.state = (block, block[1], size + size // 8)
        return self.state


_arena = _Arena()


def bound(
    job: Job, inputs: Sequence[MemRef], outputs: Sequence[MemRef]
) -> tuple[tuple[Descriptor, ...], list[tuple[int, int]], list[tuple[int, Descriptor]]]:
    """The sources' descriptors, the results that reuse a source's buffer, and the other results."""
    given: Sequence[Any] = job.descriptors
    descriptors = tuple(
        descriptor
        if array.layout == descriptor.layout and not array.pinned
        else Descriptor(descriptor.spec, array.layout, True, descriptor.encoding)
        for descriptor, array in zip(given, inputs, strict=False)
    )
    source_of = {array: i for i, array in enumerate(inputs)}
    replaced, specs = dict(job.replaces), job.graph.specs()
    reused: list[tuple[int, int]] = []
    fresh: list[tuple[int, Descriptor]] = []
    for output, (place, array) in enumerate(zip(job.results, outputs, strict=True)):
        if array.storage in source_of:
            reused.append((place, job.sources[source_of[array.storage]]))
        else:
            pinned = output in replaced and descriptors[replaced[output]].pinned
            fresh.append(
                (place, Descriptor(specs[job.graph.outputs[output]], array.layout, pinned))
            )
    return descriptors, reused, fresh


class Compiled:
    """Runs one `Work`. It keeps only what a run needs, as a process may hold thousands."""

    def __init__(self, job: Job, machine: Machine) -> None:
        given: Sequence[Any] = job.descriptors
        self.threads = machine.threads
        planned = plan(job, given, machine)
        self.descriptors, self.reused, self.fresh = bound(job, planned.inputs, planned.outputs)

        scalars = job.graph.inputs[len(job.sources) :]
        formats = "".join(SCALAR_FORMATS[spec.dtype.name] for spec in scalars)
        self.places = (*job.sources, *(place for place, _ in self.fresh))
        self.pack = struct.Struct(f"={_BUFFERS + len(self.places)}q{formats}").pack_into
        self.new_frame = ctypes.c_int64 * (_BUFFERS + len(self.places) + len(scalars))
        self.fresh_bytes = sum(descriptor.size for _, descriptor in self.fresh)
        self.arena_bytes = planned.arena_bytes
        self.target = machine.target
        self.native, self.join = pool.runner()

        steps = [step for stage in planned.stages for step in stage]
        self.names = [step.part.nest.title for step in steps]
        self.kernels = [kernels.shared(step.instance.kernel) for step in steps]
        self.stages = _stages(planned, len(job.sources))
        self.checked = planned.checked
        unchecked = [step for stage in planned.stages[self.checked :] for step in stage]
        self.leaves = sum(step.part.cycles for step in unchecked) > machine.costs.detach
        patterns = self._link(exact=False)
        cycles = sum(step.part.cycles for step in steps) + 20_000
        self.runs_until_hot = (
            int(_HOT_CYCLES // cycles) + 8 if any(None in p for p in patterns) else -1
        )

    def _link(self, exact: bool) -> list[kernels.Pattern]:
        launches = [launch for stage in self.stages for launch in stage.launches]
        wanted: list[tuple[Kernel, kernels.Pattern]] = [
            (kernel, kernels.pattern_for(kernel, launch.numbers, exact))
            for kernel, launch in zip(self.kernels, launches, strict=True)
        ]
        functions = iter(kernels.load(wanted, self.target))
        self.stages = [
            stage._replace(
                launches=tuple(x._replace(function=next(functions)) for x in stage.launches)
            )
            for stage in self.stages
        ]
        self.table = Table(self.stages[: self.checked], self.threads, self.stages[self.checked :])
        return [pattern for _, pattern in wanted]

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        self.runs_until_hot -= 1
        if self.runs_until_hot == 0:
            self._link(exact=True)
        if self.fresh_bytes > _SPARE_BYTES:
            running.wait()  # for the memory that the last program holds
        for place, source in self.reused:
            buffers[place] = buffers[source]
        for place, descriptor in self.fresh:
            buffers[place] = Buffer(descriptor)
        block, arena_at, room = _arena.state
        if not self.arena_bytes <= room <= _KEPT_ARENA:
            del block  # or both the old arena and the new would be held
            block, arena_at, _ = _arena.fit(self.arena_bytes)
        frame = self.new_frame()
        frame_at = ctypes.addressof(frame)
        addresses = [buffers[place].address for place in self.places]
        self.pack(frame, 0, 0, frame_at, arena_at, *addresses, *scalars)

        table = self.table  # held, in case another thread replaces it meanwhile
        leaves = self.leaves and not completion.awaited
        earlier = running.held.copy()
        completion.status = frame  # so that it is right at the moment when the native call returns
        try:
            if leaves:  # for a signal handler that runs at that moment
                running.held[frame_at] = holding = self.join, (buffers, table, frame, block)
            self.native(table.address, frame_at, leaves)
        finally:  # again, in case a handler has waited before the call
            if leaves:
                running.held[frame_at] = holding
        for key in earlier:
            running.held.pop(key, None)
        if frame[0] != FINISHED:
            raise CheckFailed

    def run_timed(
        self, buffers: list[Any], scalars: Sequence[Any], completion: Recording
    ) -> list[tuple[str, float]]:
        """Run on one thread, a kernel at a time. Returns the seconds that each took."""
        running.wait()
        seconds = [0.0] * len(self.names)

        def native(table: int, frame_at: int, leave: bool) -> None:
            status, first = ctypes.c_int64.from_address(frame_at), 0
            for stage in self.stages:
                for task in range(stage.slices):
                    for place, launch in enumerate(stage.launches, first):
                        status.value, taken = _time(launch, task, frame_at)
                        seconds[place] += taken
                        if status.value:
                            return
                first += len(stage.launches)
            status.value = FINISHED

        timed = object.__new__(Compiled)
        vars(timed).update(vars(self), native=native, runs_until_hot=-1)
        timed.run(buffers, scalars, completion)
        return list(zip(self.names, seconds, strict=True))


_Kernel = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 2)


def _time(launch: Launch, task: int, frame_at: int) -> tuple[int, float]:
    """Call a kernel as the driver would. Returns twice its status, and the seconds it took."""
    start, stop = task * launch.slice_size, min((task + 1) * launch.slice_size, launch.extent)
    if start >= stop:
        return 0, 0.0
    bases = [ctypes.c_int64.from_address(frame_at + 8 * p.slot).value for p in launch.pointers]
    addresses = [
        b + p.offset - task * p.per_slice for b, p in zip(bases, launch.pointers, strict=True)
    ]
    arguments = [struct.pack(f"{len(words)}q", *words) for words in (addresses, launch.numbers)]
    function = _Kernel(launch.function)
    began = time.perf_counter()
    failed = function(*arguments, start, stop)
    return 2 * failed, time.perf_counter() - began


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
            slices=max(step.pipeline.slices for step in stage),
            slices_per_task=max(step.part.slices_in_a_task for step in stage),
        )
        for stage in planned.stages
    ]
