"""Running a loop: the plan of one step, repeated in one native call over a frame for each trip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.backends.cpu import linker, linking, running
from lazulite.backends.cpu.memory import Buffer, Descriptor, arena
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
        job, body, length, backend = self.job, self.body, self.length, completion.device.backend
        given = [buffers[slot] for slot in job.sources]
        given += map(backend.store, map(np.array, scalars), job.graph.inputs[len(given) :])
        pairs = zip(self.inputs, self.wanted, strict=True)
        inputs = [_as(given[slot], wanted, backend) for slot, wanted in pairs]
        trips = np.arange(length)
        positions = trips[::-1] if body.reverse else trips

        def along(buffer: Buffer, spec: Spec) -> Any:
            return buffer.address + positions * (spec.nbytes // length)

        columns = np.empty((len(inputs) + len(self.outputs), length), np.int64)
        for i, buffer in enumerate(inputs):
            columns[i] = (
                along(buffer, self.plain[i].spec) if i in self.sequences else buffer.address
            )
        results, spares = {}, []
        for column, (i, descriptor) in zip(columns[len(inputs) :], self.outputs, strict=True):
            results[i] = result = self._new(descriptor)
            if body.stacked[i]:
                column[:] = along(result, descriptor.spec)
            else:  # two buffers take turns, and the last trip writes the result
                spares.append(self._new(descriptor))
                column[:] = spares[-1].address
                column[::-2] = result.address
            if i < body.carried:
                columns[i, 1:] = column[:-1]
        for slot, output in zip(job.results, job.graph.outputs, strict=True):
            buffers[slot] = results[output - len(job.graph.inputs)]
        self._repeat(columns.T, completion)

    def _new(self, descriptor: Descriptor) -> Any:
        return Buffer(descriptor)

    def _repeat(self, addresses: np.ndarray[Any, Any], completion: Recording) -> None:
        """Run the step on each row of addresses: those of its inputs, and then of its results."""
        running.wait()
        frames = np.zeros((len(addresses), linking.FRAME + addresses.shape[1]), np.int64)
        frames[:, linking.FRAME :] = addresses
        block, frames[:, 2] = arena.fit(self.step.arena_bytes)
        linker.repeat(self.step.table.address, frames.ctypes.data, len(frames), frames.strides[0])
        del block
        if frames[-1, 0] != FINISHED:
            raise CheckFailed
        completion.status = [FINISHED]


def _as(given: Any, wanted: Descriptor, backend: Any) -> Any:
    """A buffer in the layout that the step wants."""
    same = (given.descriptor.layout, given.descriptor.encoding) == (wanted.layout, None)
    return given if same else backend.repacked(given, wanted)
