"""Cuts nests into slices, and groups them into pipelines and stages, as a schedule says."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Nest
from lazulite.compiler.loops.row_blocks import BlockLoop
from lazulite.compiler.schedule.slicing import Grid, local_slices
from lazulite.compiler.schedule.stages import NestSlicing, PipelineSchedule
from lazulite.core.ir.symbolic import gcd, hint, minimum, require


class SlicedNest(NamedTuple):
    """A nest whose `axes`, counted as one of size `extent`, run `slice_size` at a time.

    In a grid, each of the axes has its own size of `blocks` instead, and the extent counts those.
    """

    nest: Nest
    axes: tuple[int, ...]
    extent: int
    slice_size: int
    slices_in_a_task: int
    cycles: float
    blocks: tuple[int, ...] = ()

    def _step(self, axis: int) -> int:
        if self.blocks:
            return self.blocks[self.axes.index(axis)]
        return self.slice_size if axis == self.axes[-1] else 1

    def runs(self, axis: int) -> tuple[int, int]:
        """The length of an axis' loop in the first slice, and in the last."""
        whole = run = self.nest.sizes[axis]
        if axis in self.axes:
            run = minimum(self._step(axis), whole)
        elif axis in self.nest.limits:
            whole = self.nest.limits[axis][1]
        else:
            return whole, whole
        return run, (whole - 1) % run + 1

    def common_run(self, axis: int) -> int:
        """A divisor of every length that an axis' loop takes."""
        whole = self.nest.sizes[axis]
        if axis in self.axes:
            return gcd(self._step(axis), whole)
        return gcd(whole, self.nest.limits[axis][1]) if axis in self.nest.limits else whole

    def __str__(self) -> str:
        axes = "*".join(f"i{axis}" for axis in self.axes)
        if self.blocks:
            return f"{self.nest.title}, {axes} in blocks of {'x'.join(map(str, self.blocks))}"
        sliced = self.axes and hint(self.slice_size) < hint(self.extent)
        return self.nest.title + (f", {axes} in slices of {self.slice_size}" if sliced else "")


class Pipeline(NamedTuple):
    """Nests that a worker runs one after another on each slice. A slice is `chunk` grains."""

    parts: tuple[SlicedNest, ...]
    grains: int
    chunk: int
    slices: int
    tasks: int
    cycles: float  # an estimate for the busiest worker
    private: frozenset[MemRef] = frozenset()  # arrays that every slice uses from their start


def apply_stages(
    nests: Sequence[Nest], stages: list[list[PipelineSchedule]]
) -> list[list[Pipeline]]:
    """The pipelines of each stage. This also fixes how many partial sums each split-K nest has."""
    readers = {load.array: nest for nest in nests for load in nest.loads}

    def applied(schedule: PipelineSchedule) -> Pipeline:
        if isinstance(loop := nests[schedule.nests[0].nest], BlockLoop):
            return _blocks(loop, schedule)
        if schedule.grid:
            return _grid(nests[schedule.nests[0].nest], schedule.grid, schedule.nests[0].cycles)
        pipeline = _pipeline(nests, schedule)
        for nest in (part.nest for part in pipeline.parts if part.nest.partials):
            array = nest.stores[0].array
            array.span, nest.partials = array.span // nest.partials * pipeline.tasks, pipeline.tasks
            readers[array].sizes[readers[array].outer] = pipeline.tasks  # the sum of the partials
        return pipeline

    return [list(map(applied, stage)) for stage in stages]


def _blocks(loop: BlockLoop, schedule: PipelineSchedule) -> Pipeline:
    """Each iteration is a slice."""
    (count,), run, each = loop.sizes, loop.serial_run, schedule.nests[0].cycles / len(loop.body)
    parts = tuple(SlicedNest(nest, (), count, 1, run, each) for nest in loop.body)
    return Pipeline(parts, count, 1, count, count // run, schedule.cycles, frozenset(loop.private))


def _grid(nest: Nest, grid: Grid, cycles: float) -> Pipeline:
    """Each block is a slice."""
    sizes = [nest.sizes[axis] for axis in grid.axes]
    blocks = tuple(
        -(-size // (count * grain)) * grain
        for size, count, grain in zip(sizes, grid.counts, grid.grains, strict=True)
    )
    count = math.prod(-(-size // block) for size, block in zip(sizes, blocks, strict=True))
    part = SlicedNest(nest, grid.axes, count, 1, 1, cycles, blocks)
    return Pipeline((part,), count, 1, count, count, grid.cycles)


def _pipeline(nests: Sequence[Nest], schedule: PipelineSchedule) -> Pipeline:
    def extent(slicing: NestSlicing) -> int:
        return math.prod(nests[slicing.nest].sizes[axis] for axis in slicing.axes)

    coarsest, multiple = schedule.nests[schedule.coarsest], schedule.multiple
    grains = -(-extent(coarsest) // coarsest.grain) // schedule.coarsening
    require(grains > 0)
    chunk = -(-grains // (schedule.slices * multiple)) * multiple
    if not all(slicing.whole_rows for slicing in schedule.nests):
        chunk = multiple
    slices = -(-grains // chunk)
    in_a_task = -(-slices // schedule.tasks) if schedule.tasks else 1

    parts = []
    for slicing in schedule.nests:
        nest, axes, total = nests[slicing.nest], slicing.axes, extent(slicing)
        own = -(-total // slicing.grain)
        require(own % grains == 0)
        size = chunk * slicing.grain * (own // grains)
        if len(axes) > 1:
            inner = nest.sizes[axes[1]]
            require(size % inner == 0 if slicing.whole_rows else inner % size == 0)
            if slicing.whole_rows:
                axes, total, size = axes[:1], nest.sizes[axes[0]], size // inner
        parts.append(SlicedNest(nest, axes, total, size, in_a_task, slicing.cycles))
    _require_local(parts, schedule, grains)
    return Pipeline(tuple(parts), grains, chunk, slices, -(-slices // in_a_task), schedule.cycles)


def _require_local(parts: list[SlicedNest], schedule: PipelineSchedule, grains: int) -> None:
    """An array that passes between a pipeline's nests must do so within each slice."""
    users = Counter(x for part in parts for x in {at.array.storage for at in part.nest.accesses})
    passed = {at.array.storage for part in parts for at in part.nest.stores}
    for part, slicing in zip(parts, schedule.nests, strict=True):
        for at in part.nest.accesses:
            if at.array.storage in passed and users[at.array.storage] > 1:
                most = local_slices(part.nest.sizes, slicing.axes, slicing.grain, at, at.array.span)
                require(most > 0 and most % grains == 0)
