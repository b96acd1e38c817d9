"""Values: the immutable contents of tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from lazulite.core.devices import Device
from lazulite.core.ir.graph import Call, Spec
from lazulite.core.job import PENDING, Pending

if TYPE_CHECKING:
    from lazulite.core.recording.tape import Tape


class Failed(Pending):
    """Stands in for the buffer of a value whose computation raised."""

    count = 0  # how many have been made, so that hot paths need look for one only when it moves

    def __init__(self, error: Exception, home: Device) -> None:
        Failed.count += 1
        self.home = home
        self.kind = IndexError if isinstance(error, IndexError) else RuntimeError
        self.message = str(error)

    def explain(self) -> NoReturn:
        raise self.kind(f"this tensor has no value, because of an earlier error: {self.message}")


class Value:
    """Pending on a tape, stored in a buffer, or failed."""

    __slots__ = ("__weakref__", "buffer", "call", "spec", "tape", "undone")

    call: Call  # set only if a call has computed it
    undone: bool  # set only if it is the result of a write that an error reverted

    def __init__(self, spec: Spec, buffer: Any, tape: Tape) -> None:
        self.spec = spec
        self.buffer = buffer
        self.tape = tape

    @property
    def device(self) -> Device:
        pending_on = self.tape.device  # first, as another thread's tape may flush and move on
        buffer = self.buffer
        return pending_on if buffer is PENDING else buffer.device or buffer.home

    def stored(self) -> Any:
        """The buffer, after whatever work it takes to fill it."""
        if self.buffer is PENDING:
            self.tape.compute(self)
        buffer = self.buffer
        if buffer.descriptor is None:
            buffer.explain()
        return buffer
