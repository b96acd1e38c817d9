"""Running one program many times in a native call, each run on the results of the one before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lazulite.backends.cpu import linker, linking, running
from lazulite.backends.cpu.memory import Buffer, arena
from lazulite.backends.cpu.program import Compiled
from lazulite.core.errors import CheckFailed
from lazulite.core.job import FINISHED, Recording

_CALL_CYCLES = 2e8  # of one native call, which Ctrl-C has to wait for
_LONG_CYCLES = 4e6  # a longer run hides its Python anyway, as the caller leaves it to the workers


class Repetition:
    """The runs of a recording's program. `most` says how many one call may take, if several."""

    def __init__(self, program: Any, work: Recording) -> None:
        self.program, self.work, self.older = program, work, work.older()
        self.frames: Any = np.zeros((1, 1))
        self.most = 1
        if type(program) is Compiled and program.cycles < _LONG_CYCLES and self._is_steady():
            self.most = int(_CALL_CYCLES // (program.cycles + 20_000))
            if program.runs_until_hot > 0:  # the run that specialises its kernels is a single one
                self.most = min(self.most, program.runs_until_hot - 1)

    def _is_steady(self) -> bool:
        """Whether every result can take the place of the source that it replaces."""
        program, older, buffers = self.program, self.older, self.work.buffers
        fresh = zip(program.fresh_slots, program.fresh, strict=True)
        return all(older.get(slot) == source for slot, source in program.reused) and all(
            slot in older and buffers[older[slot]].descriptor is descriptor
            for slot, descriptor in fresh
        )

    @property
    def done(self) -> int:
        """How many runs have finished. The first that fails is the last."""
        return int((self.frames[:, 0] == FINISHED).sum())

    def run(self, count: int, numbers: Mapping[int, Sequence[Any]]) -> None:
        """Run the program `count` times. The results are those of the last run that finished.

        `numbers` has each run's value for the Python numbers that change, by their negative index
        among all of those. Only a failure of the first run raises.
        """
        program, work, buffers = self.program, self.work, self.work.buffers
        running.wait()
        for slot, source in program.reused:
            buffers[slot] = buffers[source]
        spares = {}
        for slot, descriptor in zip(program.fresh_slots, program.fresh, strict=True):
            buffers[slot], spares[slot] = Buffer(descriptor), Buffer(descriptor)

        first = np.zeros(linking.FRAME + len(program.slots) + len(work.scalars), np.int64)
        block, arena_at = arena.fit(program.arena_bytes)
        addresses = [buffers[slot].address for slot in program.slots]
        program.pack(first, 0, 0, 0, arena_at, *addresses, *work.scalars)
        frames, trips = np.tile(first, (count, 1)), np.arange(count)
        frames[:, 1] = frames.ctypes.data + trips * first.nbytes
        columns = dict(zip(program.slots, frames.T[linking.FRAME :], strict=False))
        for slot, spare in spares.items():  # two buffers take turns, and the last run has the first
            columns[slot][:] = spare.address
            columns[slot][::-2] = buffers[slot].address
            columns[self.older[slot]][1:] = columns[slot][:-1]
        for position, values in numbers.items():
            kind = np.float64 if type(values[0]) is float else np.int64
            frames.view(kind)[:, position] = values

        table, self.frames, work.status = program.table, frames, frames[0]
        try:
            linker.repeat(table.address, frames.ctypes.data, count, first.nbytes)
        finally:
            if (count - (done := self.done)) % 2:
                for slot, spare in spares.items():
                    buffers[slot] = spare
            program.runs[0] += done
            program.runs_until_hot -= done
        del block
        if not done:
            raise CheckFailed
