"""Flushes that are committed before their checks have run, as on a GPU, and how to undo one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazulite.core.devices import Device
from lazulite.core.errors import CheckFailed
from lazulite.core.recording.tape import PENDING, Tape, Value


class Unchecked:
    """It holds the sources, which a program that fails leaves as they were."""

    def __init__(
        self,
        completion: Any,
        results: Sequence[int],
        buffers: list[Any],
        scalars: Sequence[Any],
        device: Device,
    ) -> None:
        self.notes = completion.notes(results)
        self.buffers, self.scalars, self.device = buffers[:], list(scalars), device
        for place in results:
            self.buffers[place] = PENDING
        self.rollbacks: list[Callable[[], None]] = []
        completion.rollbacks = self.rollbacks

    def undo(self) -> Exception:
        """Leave every value as a failed flush on the CPU does. Returns the user's error."""
        tape = Tape()
        tape.device, tape.scalars = self.device, self.scalars
        tape.entries, tape.replaced, tape.sites, results = self.notes
        values = [
            Value(buffer.descriptor and buffer.descriptor.spec, buffer, tape)
            for buffer in self.buffers
        ]
        held = [False] * len(values)
        for place, result in results:
            if (value := result()) is not None:
                values[place], held[place], value.buffer = value, True, PENDING
        failures = tape._salvage(tape._decode(tape.entries, values), values, held)
        for rollback in self.rollbacks:
            rollback()
        return failures[0] if failures else CheckFailed()
