"""Values, and the tape on which each thread's pending work waits for a flush."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from sys import getrefcount
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from lazulite.core import profile, programs
from lazulite.core.cache import Cache
from lazulite.core.devices import CPU, Device, Program
from lazulite.core.errors import CheckFailed, OtherDevice
from lazulite.core.ir.graph import Call, Equation, Graph, Spec
from lazulite.core.job import Job, Recording, decode
from lazulite.core.lines import location

# Past a soft limit the tape is flushed at the next natural break, so that a loop's keys repeat.
SOFT_VALUES, HARD_VALUES = 768, 4096
SOFT_BYTES, HARD_BYTES = 32 << 20, 256 << 20  # of arrays copied in since the last flush

_REENTERED = (
    "tensors cannot be used by a signal handler or finalizer that interrupts their computation.\n"
    "  fix: set a flag in the handler, and act on it in the loop."
)


class Pending:
    """Stands in for the buffer of a value that has not been computed."""

    descriptor = device = None
    address = 0

    def explain(self) -> NoReturn:
        raise RuntimeError(_REENTERED)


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


PENDING = Pending()


class Value:
    """Immutable contents of a tensor: pending on a tape, or stored in a buffer."""

    __slots__ = ("__weakref__", "buffer", "spec", "tape")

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
            if self.tape.tracing:
                raise RuntimeError("a composite is pure: it cannot read or keep its tensors.")
            if self.tape is local.tape or not self.tape.thread.is_alive():
                self.tape.flush(awaited=True)
            else:
                self.tape.lend()
        if self.buffer.descriptor is None:
            self.buffer.explain()
        return self.buffer


undone: weakref.WeakSet[Value] = weakref.WeakSet()  # results of writes that an error reverted

known_calls: Cache[tuple[Any, ...], Call] = Cache(20_000)

_tapes: weakref.WeakSet[Tape] = weakref.WeakSet()

_buffer_of = attrgetter("buffer")
_descriptor_of = attrgetter("descriptor")


def _unheld_count() -> int:
    """The reference count that a flush sees for a value that only the tape holds."""
    places = {object(): 0}
    values = list(places)
    return next(map(getrefcount, values))


UNHELD = _unheld_count()


class Tape:
    """One thread's pending work, all for one device. Only that thread adds to it."""

    __slots__ = (
        *("__weakref__", "bytes", "device", "entries", "finished", "flushing", "grad_enabled"),
        *("lock", "places", "precision", "replaced", "scalars", "sites"),
        *("awaited", "rollbacks", "thread", "tracing"),
        *("calls", "on_gradients", "watcher"),
    )

    def __init__(self, tracing: bool = False) -> None:
        self.tracing = tracing  # whether it records the body of a composite, and never runs
        self.grad_enabled = not tracing
        self.precision: str | None = None  # that products may round their operands to
        self.device = CPU
        self.on_gradients: Any = None  # see `accumulate` in core/backward.py
        # If the last flush may yet fail, the functions to call then. See core/unchecked.py.
        self.rollbacks: list[Callable[[], None]] | None = None
        self.thread = threading.current_thread()
        self.lock = threading.RLock()
        self.flushing = self.awaited = False
        self.calls = known_calls.recent
        self.watcher: Any = None  # if set, `record` hands it whatever is not in `calls`
        self.clear()

    def clear(self) -> None:
        self.entries: list[Any] = []  # see core/work.py
        self.places: dict[Value, int] = {}
        self.scalars: list[Any] = []
        self.replaced: list[int] = []  # pairs of places: a tensor's new value, then its old one
        self.sites: dict[int, tuple[CodeType, int]] = {}  # the user's line, for each check
        self.bytes = 0
        self.finished = False

    def admit(self, value: Value, role: str) -> int:
        """Give a place to a value from outside this tape."""
        if self.tracing:
            raise RuntimeError("a composite is pure: pass every tensor that it uses as an operand.")
        if value.buffer.device is not self.device and value.stored().device is not self.device:
            raise OtherDevice
        places = self.places
        place = len(places)
        places[value] = place  # no call between these two lines, so Ctrl-C cannot part them
        self.entries += (role,)
        return place

    def use(self, device: Device) -> None:
        """Record for this device from now on. What is pending for another runs first."""
        if device is not self.device and not self.tracing:
            with self.lock:
                if self.flushing or any(isinstance(entry, Call) for entry in self.entries):
                    self.flush()
                self.clear()
                self.device = device

    def pause(self) -> None:
        """Mark a natural break in the user's program: flush here if much work is waiting."""
        if (len(self.places) > SOFT_VALUES or self.bytes > SOFT_BYTES) and not self.tracing:
            self.flush()

    def flush(self, awaited: bool = False) -> None:
        """Start computing every pending value that something besides the tape holds."""
        with self.lock:
            if self.flushing:  # the program may have overwritten its sources already
                raise RuntimeError(_REENTERED)
            try:
                self.flushing, self.awaited = True, awaited
                self._flush()
            finally:
                self.flushing = False

    def _flush(self) -> None:
        values = list(self.places)
        counts = tuple(map(getrefcount, values))
        buffers = list(map(_buffer_of, values))
        key = (
            *self.entries,
            *self.replaced,
            counts,
            *map(_descriptor_of, buffers),
            self.device.name,
        )
        results: tuple[int, ...] = ()
        self.rollbacks = None
        try:
            found = programs.by_key.recent.get(key) or self._find(key, values, buffers, counts)
            program, results = found
            if profile.active:
                profile.report(program.run_timed(buffers, self.scalars, self))
            else:
                program.run(buffers, self.scalars, self)
            self._commit(values, buffers, results)
        except BaseException as error:
            if self.finished:
                self._commit(values, buffers, results)
            elif isinstance(error, Exception):  # or every later flush would raise it again
                buffers.clear()
                failures = self._recover(error, values, [count > UNHELD for count in counts])
                self.clear()
                if failures:
                    raise failures.pop(0) from None  # a name for it here would make a cycle
            raise

    def _recover(self, error: Exception, values: list[Value], held: list[bool]) -> list[Exception]:
        """Give values to what a failed flush can still compute. Returns the user's errors."""
        causes: list[Exception] = [error] if isinstance(error, MemoryError) else []
        try:
            self.device.backend.wait()
        except Exception as earlier:  # of the flush before, which stopped this one
            causes.insert(0, earlier)
        recording = self._decode(self.entries, values)
        return causes + self._salvage(recording, values, held, *causes[:1])

    def notes(self, results: Sequence[int]) -> tuple[Any, ...]:
        """What it takes to undo this flush once it is committed."""
        values = list(self.places)
        return (
            self.entries,
            self.replaced,
            self.sites,
            [(p, weakref.ref(values[p])) for p in results],
        )

    def _find(
        self, key: Hashable, values: list[Value], buffers: list[Any], counts: tuple[int, ...]
    ) -> tuple[Program, tuple[int, ...]]:
        """The program for a key that is not a recent one, and the places that it fills."""
        found = programs.by_key.get(key, len(self.entries) + 1)
        if found is not None:
            return found
        held = [count > UNHELD for count in counts]
        job = self._work(self._decode(self.entries, values), buffers, held)
        for place in job.sources:
            values[place].stored()  # on a GPU, it may have been found to fail since it was recorded
        program = programs.choose(key, self.entries, job, self.device)
        for place, descriptor in zip(job.sources, program.descriptors, strict=True):
            if descriptor is not buffers[place].descriptor:
                buffers[place] = self.device.backend.convert(buffers[place], descriptor)
                values[place].buffer = buffers[place]
        return program, job.results

    def lend(self) -> None:
        """Compute the pending values for another thread, while this one may still be recording."""
        self.device.backend.wait()
        with self.lock:
            entries = self.entries[:]
            values = list(self.places)
            # A value whose operation is being recorded right now may not look held yet.
            # The owner's own flush computes that one, and keeps those that are stored here.
            held = [count > UNHELD for count in map(getrefcount, values)]
            buffers = list(map(_buffer_of, values))
            recording = self._decode(entries, values)
            job = self._work(recording, buffers, held)
            try:
                scalars = self.scalars[: len(job.graph.inputs) - len(job.sources)]
                self.device.backend.interpret(job).run(buffers, scalars, Tape())
            except Exception:  # the owner's flush will raise it
                self._salvage(recording, values, held)
            else:
                for place in job.results:
                    values[place].buffer = buffers[place]

    def _decode(self, entries: list[Any], values: list[Value]) -> Recording:
        return decode(entries, [value.spec for value in values])

    def _older(self, recording: Recording) -> dict[int, int]:
        """The writes of a recording. The tape may have grown since that was decoded."""
        pairs = zip(self.replaced[::2], self.replaced[1::2], strict=False)
        return {new: old for new, old in pairs if max(new, old) < len(recording.in_graph)}

    def _work(self, recording: Recording, buffers: list[Any], held: list[bool]) -> Job:
        return recording.job(
            [buffer.descriptor for buffer in buffers], held, self._older(recording)
        )

    def _commit(self, values: list[Value], buffers: list[Any], results: tuple[int, ...]) -> None:
        for place in results:
            values[place].buffer = buffers[place]
        self.clear()

    def _salvage(
        self,
        recording: Recording,
        values: list[Value],
        held: list[bool],
        skip: Exception | None = None,
    ) -> list[Exception]:
        """Run one operation at a time, after a program failed. Returns the errors, in order.

        Whatever does not depend on an error gets its value. A write that does is undone, which
        is why a bad label changes no parameter. Anything else that does is marked as failed.
        With an error to `skip` for, whatever uses a parameter counts as depending on that.
        """
        on_tape = {inner: place for place, inner in recording.in_graph.items()}
        wanted = [p for p in recording.in_graph if held[p] and values[p].buffer is PENDING]
        older = self._older(recording)
        outputs = tuple(recording.in_graph[p] for p in (*wanted, *older.values()))
        graph = recording.graph._replace(outputs=outputs)
        needed = graph.needed()

        backend = self.device.backend
        known: dict[int, Any] = {i: values[p].buffer for i, p in enumerate(recording.sources)}
        for place, scalar in zip(range(len(known), len(graph.inputs)), self.scalars, strict=False):
            known[place] = backend.store(np.array(scalar), graph.inputs[place])
        failures = []
        for equation, places in graph.placed():
            if needed.isdisjoint(places):
                continue
            buffers = [known[i] for i in equation.inputs]
            failed = next((buffer for buffer in buffers if isinstance(buffer, Failed)), None)
            if skip is not None and not recording.weights.isdisjoint(equation.inputs):
                failed = Failed(skip, self.device)
            if failed is None:
                try:
                    known.update(zip(places, self._run_alone(equation, buffers), strict=True))
                    continue
                except Exception as raised:
                    failures.append(self._located(raised, on_tape[places[0]]))
                    failed = Failed(failures[-1], self.device)
            known.update(dict.fromkeys(places, failed))
        for equation, places in graph.placed() if failures else ():
            if getattr(equation.call.op, "provisional", False):
                known.update(dict.fromkeys(places, Failed(failures[0], self.device)))

        for place in wanted:
            kept = place
            while isinstance(known[recording.in_graph[kept]], Failed) and kept in older:
                kept = older[kept]
            buffer = known[recording.in_graph[kept]]
            if kept != place and not isinstance(buffer, Failed):
                if held[kept] or skip is None:  # buffers have one owner
                    buffer = backend.store(buffer.read(), values[place].spec)
                held[kept] = True
                undone.add(values[place])
            values[place].buffer = buffer
        return failures

    def _run_alone(self, equation: Equation, buffers: list[Any]) -> list[Any]:
        sources = tuple(range(len(buffers)))
        results = tuple(range(len(buffers), len(buffers) + len(equation.call.outputs)))
        graph = Graph(equation.call.inputs, (Equation(equation.call, sources),), results)
        job = Job(graph, results[-1] + 1, sources, results, tuple(map(_descriptor_of, buffers)))
        buffers = buffers + [PENDING] * len(results)
        self.device.backend.interpret(job).run(buffers, (), Tape())
        return buffers[len(sources) :]

    def _located(self, raised: Exception, place: int) -> Exception:
        """The user's error behind a failure, with the line that recorded the operation."""
        if not isinstance(raised, CheckFailed):
            return raised.with_traceback(None)  # its frames hold every intermediate result
        error: Exception = raised.args[0]
        if place in self.sites:
            error = type(error)(f"{error}\n  at: {location(*self.sites[place])}")
        return error


class _Local(threading.local):
    def __init__(self) -> None:
        self.tape = Tape()
        _tapes.add(self.tape)


def _after_fork() -> None:
    """Only this thread lives on, so no other will finish its flush or release its lock."""
    for tape in list(_tapes):
        if tape is not local.tape and tape.flushing:
            error = RuntimeError("another thread was computing it when the process forked.")
            lost = Failed(error, tape.device)
            for value in tape.places:
                if value.buffer is PENDING:
                    value.buffer = lost
            tape.clear()
        tape.lock = threading.RLock()
    Spec._lock = threading.RLock()


local = _Local()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
