"""A flush: the calls that a tape has given up, on their way from pending to committed.

Python may run a signal handler between any two calls. One that raises, as for Ctrl-C, leaves the
flush committed or untouched, to be run later. One that reads a tensor gets it from `settle`.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from lazulite.core import programs, refcounts
from lazulite.core.ir.graph import Spec
from lazulite.core.job import FINISHED, RUNNING, UNCHANGED, Recording, Role
from lazulite.core.recording import transaction
from lazulite.core.recording.values import Value

_buffer_of = attrgetter("buffer")


def stored_specs(calls: list[Any], values: list[Value]) -> list[Spec]:
    """The spec of each value that came from outside a tape."""
    slot, specs = 0, []
    for call in calls:
        if isinstance(call, Role):
            specs.append(values[slot].spec)
        slot += 1 if isinstance(call, Role) else len(call.outputs)
    return specs


class Flush(Recording):
    __slots__ = ("sites", "transaction", "values")

    values: list[Value]  # for each slot; empty once it is over
    sites: dict[int, Any]  # the user's line, by the first slot of each call that may raise
    transaction: transaction.Transaction

    def run(self, runner: Callable[[Recording], None], awaited: bool) -> list[Exception]:
        """Start computing every value that something else holds. Returns the user's errors."""
        values = self.values
        if not values or self.status[0] == FINISHED:
            self.commit()
            return []
        self.counts = tuple(map(refcounts.count, values))
        self.buffers = list(map(_buffer_of, values))
        self.awaited = awaited
        try:
            runner(self)
        except Exception as error:
            if self.status[0] == FINISHED:
                raise
            self.buffers = []
            errors = transaction.recover(self, error)
            self.values = []
            if not errors:
                raise
            return errors
        finally:
            if self.status[0] == FINISHED:
                self.commit()
        return []

    def commit(self) -> None:
        values = self.values
        if values:
            buffers = self.buffers
            for slot in self.results:
                values[slot].buffer = buffers[slot]
        self.transaction.commit()
        self.values = []

    def settle(self) -> None:
        """Give the values their buffers, for a signal handler that has interrupted `run`."""
        if self.status[0] == RUNNING:
            raise RuntimeError(
                "a signal handler cannot use tensors while their work is being sent to a GPU.\n"
                "  fix: set a flag in the handler, and act on it in the loop."
            )
        if self.status[0] == FINISHED:
            self.commit()
        elif self.values:  # the interpreter changes no source, so `run` can still go on
            twin = Flush()
            for name in ("calls", "operands", "scalars", "replaced", "sites", "transaction"):
                setattr(twin, name, getattr(self, name))
            twin.values, twin.device, twin.status = self.values, self.device, [UNCHANGED]
            twin.run(programs.run_interpreted, awaited=True)

    def specs(self) -> list[Spec]:
        return stored_specs(self.calls, self.values)

    def repack(self, slot: int, descriptor: Any) -> None:
        super().repack(slot, descriptor)
        self.values[slot].buffer = self.buffers[slot]

    def unchecked(self) -> Any:
        return transaction.undoer(self)
