"""Running a loop: the plan of one step, repeated in one native call over a frame for each trip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.backends.cpu import linker, linking, running
from lazulite.backends.cpu.memory import Buffer, Descriptor, arena, stored
from lazulite.core.errors import CheckFailed
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.loop import Body
from lazulite.core.job import FINISHED, Job, Recording


class Looped:
    """A job of one loop. `step` is its step's program, with a result for each of `made`.

    A trip reads its slices and writes its results in place in the stacks, so nothing is copied.
    """

    name = "(loop)"

    def __init__(self, job: Job, step: Any, made: Sequence[int]) -> None:
        ((call, self.inputs),) = job.graph.equations
        self.body: Body = call.static["body"]
        self.job, self.descriptors, self.step = job, job.descriptors, step
        self.length = self.body.length(call.operands)
        end = self.body.carried + self.body.sequences
        self.sequences = range(self.body.carried, sum(x is not None for x in call.operands[:end]))
        self.plain = [Descriptor(spec) for spec in call.inputs]
        self.wanted = [*self.plain[: self.sequences.stop], *step.descriptors[self.sequences.stop :]]
        self.outputs = [(i, Descriptor(call.outputs[i])) for i in made]

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        running.wait()
        job, body, length = self.job, self.body, self.length
        given = [*(buffers[slot] for slot in job.sources), *scalars]
        inputs = [
            _as(given[slot], each) for slot, each in zip(self.inputs, self.wanted, strict=True)
        ]
        trips = np.arange(length)
        positions = trips[::-1] if body.reverse else trips

        def along(buffer: Buffer, spec: Spec) -> Any:
            return buffer.address + positions * (spec.nbytes // length)

        frames = np.zeros((length, linking.FRAME + len(inputs) + len(self.outputs)), np.int64)
        block, frames[:, 2] = arena.fit(self.step.arena_bytes)
        columns = frames[:, linking.FRAME :].T
        for i, buffer in enumerate(inputs):
            columns[i] = (
                along(buffer, self.plain[i].spec) if i in self.sequences else buffer.address
            )
        results, spares = {}, []
        for column, (i, descriptor) in zip(columns[len(inputs) :], self.outputs, strict=True):
            results[i] = result = Buffer(descriptor)
            if body.stacked[i]:
                column[:] = along(result, descriptor.spec)
            else:  # two buffers take turns, and the last trip writes the result
                spares.append(Buffer(descriptor))
                column[:] = spares[-1].address
                column[::-2] = result.address
            if i < body.carried:
                columns[i, 1:] = column[:-1]
        linker.repeat(self.step.table.address, frames.ctypes.data, length, frames.strides[0])
        del block
        if frames[-1, 0] != FINISHED:
            raise CheckFailed
        for slot, output in zip(job.results, job.graph.outputs, strict=True):
            buffers[slot] = results[output - len(job.graph.inputs)]
        completion.status = [FINISHED]


def _as(given: Any, wanted: Descriptor) -> Buffer:
    """A buffer or a number, in the layout that the step wants."""
    if not isinstance(given, Buffer):
        return stored(np.array(given), wanted)
    same = (given.descriptor.layout, given.descriptor.encoding) == (wanted.layout, None)
    return given if same else stored(given.read(), wanted)
