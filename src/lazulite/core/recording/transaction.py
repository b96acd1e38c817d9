"""The transaction around a training step: all that it takes for an error to lose nothing.

A step lasts from one update of the parameters to the next, and may take several flushes. When one
of them fails:

1. Its calls run again one at a time, so whatever does not depend on the error gets its value.
2. Each write that does depend on it is undone, and so is an optimizer's update in any case.
3. Every buffer, such as a batch norm's statistics, returns to what it was before the step.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core import programs
from lazulite.core.errors import CheckFailed
from lazulite.core.job import PENDING, decode
from lazulite.core.lines import location
from lazulite.core.recording.values import Failed, Value

if TYPE_CHECKING:
    from lazulite.core.recording.flush import Flush

Entries = Sequence[tuple[Any, Any]]
Update = tuple[MutableMapping[Any, Any], Entries]  # Python state, such as an optimizer's


class Transaction:
    """What one thread's current step has changed. Whatever changes state registers it here."""

    __slots__ = (
        "closing",
        "differentiated",
        "originals",
        "read",
        "restores",
        "training",
        "updates",
    )

    def __init__(self) -> None:
        self.originals: dict[Value, Value | int] = {}  # for each buffer's latest value, its first
        self.restores: list[Update] = []  # made already, and reverted if the step fails
        self.updates: list[Update] = []  # made once the step has succeeded
        self.training = False  # whether a parameter has been used with history on
        self.differentiated = False  # whether `backward()` has been called
        self.read = False  # whether a value has been read since the last write to a buffer
        self.closing = False  # whether a trained parameter has been written, which ends the step

    def protect(self, new: Value, old: Value) -> None:
        """Note a write to a buffer."""
        self._begin_write()
        self.originals[new] = self.originals.pop(old, old)

    def restore_on_error(self, mapping: MutableMapping[Any, Any], key: Any) -> None:
        """Note that an entry, such as a module's buffer, is about to be replaced."""
        self._begin_write()
        if not any(known is mapping and key == entries[0][0] for known, entries in self.restores):
            self.restores.append((mapping, [(key, mapping.get(key))]))

    def _begin_write(self) -> None:
        # The step before is over, or else the pass before was no part of a training step.
        if self.closing or (self.read and not self.differentiated):
            self.originals, self.restores, self.closing, self.differentiated = {}, [], False, False
        self.read = False

    def release(self, slots: dict[Value, int]) -> None:
        """Name stored originals by their slots, so that the step's last flush may overwrite them.

        A program that fails has changed no source, so they can still be found there.
        """
        for new, old in self.originals.items():
            if isinstance(old, Value) and old in slots and old.buffer is not PENDING:
                self.originals[new] = slots[old]

    def commit(self) -> None:
        for mapping, entries in self.updates:
            mapping.update(entries)

    def roll_back(self, values: Sequence[Value]) -> None:
        if not self.training:  # there is no step, so only what depends on the error is undone
            self.originals, self.restores = {}, []
        for new, old in self.originals.items():
            _revert(new, (values[old] if isinstance(old, int) else old).buffer)
        for mapping, entries in reversed(self.restores):
            mapping.update(entries)
            for key in [key for key, entry in entries if entry is None]:
                del mapping[key]
        self.forget()

    def forget(self) -> None:
        self.originals, self.restores, self.updates = {}, [], []


def _revert(value: Value, buffer: Any, copies: bool = True) -> None:
    if buffer.descriptor is not None:
        value.buffer = buffer.device.backend.store(buffer.read(), value.spec) if copies else buffer
        value.undone = True


def recover(flush: Flush, error: Exception) -> list[Exception]:
    """Leave every value of a flush that raised with a buffer or a failure. Returns the errors."""
    causes: list[Exception] = [error] if isinstance(error, MemoryError) else []
    try:
        flush.device.backend.wait()
    except Exception as earlier:  # of the flush before, which stopped this one
        causes.insert(0, earlier)
    try:
        errors = causes + _salvage(flush, flush.values, flush.held(), *causes[:1])
        if errors:
            flush.transaction.roll_back(flush.values)
    except Exception as refusal:  # the device cannot even store a value, so nothing can be saved
        for value in flush.values:
            if value.buffer is PENDING:
                value.buffer = Failed(refusal, flush.device)
        flush.transaction.forget()
        return [*causes, refusal]
    flush.transaction.commit()
    return errors


def _salvage(
    flush: Flush, values: list[Value], held: list[bool], skip: Exception | None = None
) -> list[Exception]:
    """Run one call at a time, and undo the writes that fail. Returns the errors, in order.

    With an error to `skip` for, whatever uses a parameter counts as depending on that.
    """
    device, older = flush.device, flush.older()
    graph, sources, weights, in_graph = decode(flush.calls, flush.operands, flush.specs())
    on_tape = {inner: slot for slot, inner in in_graph.items()}
    wanted = [slot for slot in in_graph if held[slot] and values[slot].buffer is PENDING]
    graph = graph._replace(outputs=tuple(in_graph[slot] for slot in (*wanted, *older.values())))
    needed = graph.needed()

    known: dict[int, Any] = {i: values[slot].buffer for i, slot in enumerate(sources)}
    for slot, scalar in enumerate(flush.scalars, len(sources)):
        known[slot] = device.backend.store(np.array(scalar), graph.inputs[slot])
    errors: list[Exception] = []
    for (call, inputs), slots in graph.numbered():
        if needed.isdisjoint(slots):
            continue
        buffers = [known[i] for i in inputs]
        failed = next((buffer for buffer in buffers if isinstance(buffer, Failed)), None)
        if skip is not None and (call.op.provisional or not weights.isdisjoint(inputs)):
            failed = Failed(skip, device)
        if failed is None:
            try:
                known.update(zip(slots, programs.interpret(call, buffers, device), strict=True))
                continue
            except Exception as raised:
                errors.append(_located(raised, flush.sites.get(on_tape[slots[0]])))
                failed = Failed(errors[-1], device)
        known.update(dict.fromkeys(slots, failed))
    for (call, _), slots in graph.numbered() if errors else ():
        if call.op.provisional:
            known.update(dict.fromkeys(slots, Failed(errors[0], device)))

    for slot in wanted:
        values[slot].buffer, kept = known[in_graph[slot]], slot
        while isinstance(known[in_graph[kept]], Failed) and kept in older:
            kept = older[kept]
        if kept != slot:  # a buffer has one owner, but there may be no memory for a copy
            _revert(values[slot], known[in_graph[kept]], copies=held[kept] or skip is None)
            held[kept] = True
    return errors


def _located(raised: Exception, site: Any) -> Exception:
    """The user's error behind a failure, with the line that recorded the operation."""
    if not isinstance(raised, CheckFailed):
        return raised.with_traceback(None)  # its frames hold every intermediate result
    error: Exception = raised.args[0]
    return error if site is None else type(error)(f"{error}\n  at: {location(*site)}")


def undoer(flush: Flush) -> Callable[[], Exception]:
    """A function that undoes a flush which was committed before its checks ran, as on a GPU.

    It holds the sources, which a program that fails leaves as they were, and returns the error.
    """
    step, undo = flush.transaction, Transaction()
    sources = [value.buffer for value in flush.values]
    specs, tape = [value.spec for value in flush.values], flush.values[0].tape
    results = [(slot, weakref.ref(flush.values[slot])) for slot in flush.results]
    originals = [(weakref.ref(new), old) for new, old in step.originals.items()]
    before = [(state, [(key, state.get(key)) for key, _ in new]) for state, new in step.updates]
    undo.restores, undo.training = step.restores + before, step.training or bool(before)

    def run() -> Exception:
        values = [Value(spec, buffer, tape) for spec, buffer in zip(specs, sources, strict=True)]
        held = [False] * len(values)
        for slot, result in results:
            if (value := result()) is not None:
                values[slot], held[slot], value.buffer = value, True, PENDING
        flush.values = values
        errors = _salvage(flush, values, held)
        undo.originals = {new: old for ref, old in originals if (new := ref()) is not None}
        if (stopped := tape.started) is not None and stopped.transaction.restores:
            stopped.transaction.restores[:0] = undo.restores  # or it would undo only its own step
        undo.roll_back(values)
        flush.values = []
        return errors[0] if errors else CheckFailed()

    return run
