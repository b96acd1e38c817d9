"""The steps of a program, and the runs of them that are replayed as CUDA graphs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lazulite.backends.cpu import kernels
from lazulite.backends.cpu.memory import Descriptor
from lazulite.backends.cuda.driver import Driver, Queue
from lazulite.backends.cuda.gpu import Gpu
from lazulite.backends.cuda.memory import Buffer
from lazulite.compiler.gpu.grids import BLOCK, GridLaunch
from lazulite.compiler.gpu.plan import FAILED, repacking
from lazulite.compiler.gpu.requests import Routine
from lazulite.compiler.loops.expressions import MemRef

_MOST_GRAPHS = 8

Table = Sequence[int]  # the host's copy, for one run
Pointer = tuple[int, int]  # a slot of the table, and bytes to add
Queued = tuple[Queue, bool]  # and whether it is harmless to call twice


class Kernel(NamedTuple):
    """One of our own. It finds all that can change in the table, so any graph can hold it."""

    name: str
    structure: Any
    blocks: int
    pointers: list[Pointer]
    numbers: Sequence[int]  # a slot of the table stands for each that is symbolic
    queue: Any = None

    @staticmethod
    def of(gpu: Gpu, launch: GridLaunch, pointers: list[Pointer], numbers: Sequence[int]) -> Kernel:
        structure: Any = kernels.shared((launch.instance.kernel, launch.grid))  # type: ignore[arg-type]
        kernel = Kernel(launch.name, structure, launch.blocks, pointers, numbers)
        return kernel._linked(gpu, kernels.pattern_for(structure, launch.instance.constants))

    def specialised(self, gpu: Gpu, table: Table) -> Kernel:
        """With all its present numbers baked in."""
        tabled = self.structure[1].tabled
        numbers = tuple(table[n] if i in tabled else n for i, n in enumerate(self.numbers))
        return self._linked(gpu, kernels.pattern_for(self.structure, numbers, exact=True))

    def _linked(self, gpu: Gpu, pattern: kernels.Pattern) -> Kernel:
        function = gpu.function(*self.structure, pattern)
        numbers = (n for n, baked in zip(self.numbers, pattern, strict=True) if baked is None)
        arguments = (gpu.table.ptr, *itertools.chain(*self.pointers), *numbers)
        wide = tuple(map(np.int64, arguments))
        return self._replace(queue=gpu.driver.launcher(function, self.blocks, BLOCK, wide))

    def queued(self, table: Table) -> Queued:
        return self.queue, False


class Call(NamedTuple):
    """Of a library. A graph that holds it keeps its addresses and its sizes."""

    name: str
    routine: Routine
    pointers: list[Pointer]
    moves: bool  # whether an operand may lie elsewhere at the next run

    def queued(self, table: Table) -> Queued:
        """It is harmless to call twice, as a library overwrites none of its inputs."""
        return partial(self.routine.run, *(table[slot] + at for slot, at in self.pointers)), True


class Stretch:
    """Consecutive steps, with a graph for each set of addresses that their libraries are given."""

    def __init__(self, driver: Driver, steps: Sequence[Kernel | Call]) -> None:
        self.driver, self.steps = driver, steps
        calls = (step for step in steps if isinstance(step, Call))
        self.fixed = sorted({slot for call in calls for slot, _ in call.pointers})
        self.graphs: dict[tuple[int, ...], Queue | int] = {}  # or the run that first met them

    def queued(self, table: Table, run: int) -> list[Queued]:
        """The steps themselves at first, and a graph of them once an earlier run has had them."""
        key = tuple(map(table.__getitem__, self.fixed))
        if key not in self.graphs and len(self.graphs) == _MOST_GRAPHS:
            self.graphs.clear()
        graph = self.graphs.setdefault(key, run)
        if isinstance(graph, int):
            steps = [step.queued(table) for step in self.steps]
            if graph == run or len(steps) < 2:
                return steps
            graph = self.graphs[key] = self.driver.captured([queue for queue, _ in steps])
        return [(graph, False)]


def in_stretches(driver: Driver, steps: Sequence[Kernel | Call], resized: bool) -> list[Any]:
    """Stretches, and between them the number of each call that no graph can hold."""

    def is_direct(number: int) -> bool:
        return isinstance(step := steps[number], Call) and (resized or step.moves)

    parts: list[Stretch | int] = []
    for direct, group in itertools.groupby(range(len(steps)), is_direct):
        numbers = list(group)
        parts += numbers if direct else [Stretch(driver, [steps[i] for i in numbers])]
    return parts


def repacked(buffer: Buffer, descriptor: Descriptor) -> Buffer | None:
    """A copy in another layout, if one kernel can make it. No check may be outstanding."""
    source, gpu = buffer.descriptor, buffer.gpu
    arrays = [MemRef.laid_out(x.stored.dtype, x.layout) for x in (source, descriptor)]
    widens = descriptor.encoding is None and source.stored.dtype.is_floating_point
    alike = widens or source.encoding == descriptor.encoding
    launch = alike and repacking(source.stored.shape, *arrays)
    if not launch:
        return None
    copy = Buffer(gpu, descriptor)
    addresses = dict(zip(arrays, (buffer.address, copy.address), strict=True))
    # The flag is zero whenever a kernel runs, so offsets from it are plain addresses.
    pointers = [(FAILED, addresses[x] + offset) for x, offset in launch.instance.pointers]
    Kernel.of(gpu, launch, pointers, launch.instance.numbers).queue()
    return copy
