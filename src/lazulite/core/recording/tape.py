"""The tape, on which each thread's pending work waits for a flush.

Only its own thread adds to a tape, but a signal handler or another thread may flush it at any
moment. CPython switches to either only at a call or a loop, so every change is made without one.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from operator import attrgetter
from typing import Any

from lazulite.core import devices, profile, programs, refcounts
from lazulite.core.cache import Cache
from lazulite.core.compiling import is_compiling
from lazulite.core.devices import CPU, Device
from lazulite.core.errors import DeviceError, Diverted, OtherDevice
from lazulite.core.ir.composite import Composite
from lazulite.core.ir.generic import Family
from lazulite.core.ir.graph import Call, Op, Spec, Static, Subgraph
from lazulite.core.ir.symbolic import hint
from lazulite.core.job import (
    INPUT,
    PENDING,
    SCALAR,
    UNCHANGED,
    WEIGHT,
    Decoded,
    Role,
    decode,
)
from lazulite.core.lines import users_line
from lazulite.core.recording.flush import Flush, stored_specs
from lazulite.core.recording.transaction import Transaction
from lazulite.core.recording.values import Failed, Value

# Past a soft limit, the tape is flushed when a loop comes round, so that the loop's keys repeat.
SOFT_VALUES, HARD_VALUES = 128, 4096
SOFT_BYTES = 32 << 20  # of all its values
BLOCK_BYTES = 4 << 20  # that a block must read, for a flush to cost little beside it
HARD_BYTES = 256 << 20  # of the arrays that were copied in since the last flush

known_calls: Cache[tuple[Any, ...], Any] = Cache(20_000)

_tapes: list[weakref.ref[Tape]] = []
_NO_CHANGES = Transaction()
_buffer_of, _descriptor_of = attrgetter("buffer"), attrgetter("descriptor")
_new = object.__new__  # and then set the fields: a call of `__init__` would cost as much again


class Tape:
    """One thread's pending work, all for one device. `Recording` describes its lists."""

    __slots__ = (
        *("__weakref__", "calls", "copied", "device", "error", "first", "flushing", "grad_enabled"),
        *("in_module", "known", "lock", "measured", "on_gradients", "operands", "overwrites"),
        *("precision", "replaced", "runner", "scalars", "sites", "slots", "started", "thread"),
        *("tracing", "transaction", "watcher"),
    )

    diverts = False  # whether it takes over the operations on its values. See ops/tracer.py

    def __init__(self, tracing: bool = False) -> None:
        self.tracing = tracing  # whether it records the body of a composite, and never runs
        self.grad_enabled = not tracing
        self.precision: str | None = None  # that matrix multiplications may round to
        self.device = CPU
        self.in_module = False  # whether a module's call is under way
        self.on_gradients: Any = None  # see `accumulate` in autodiff/backward.py
        self.known = known_calls.recent
        self.watcher: Any = None  # if set, `record` hands it whatever is not in `known`
        self.thread = threading.current_thread()
        self.lock = threading.RLock()
        self.runner = programs.run
        self.transaction = Transaction()
        self.started: Flush | None = None  # a flush that is under way, or that Ctrl-C has stopped
        self.flushing = False
        self.error: Exception | None = None  # that another thread met while it flushed this tape
        self.slots: dict[Value, int] = {}
        self.calls: list[Any] = []
        self.operands: list[int] = []
        self.scalars: list[Any] = []
        self.replaced: list[int] = []
        self.sites: dict[int, Any] = {}
        self.first: object = None  # the first landmark that was passed since the last flush
        self.measured = (0, 0)  # how many values have been measured, and their bytes
        self.copied = 0
        self.overwrites = False  # whether a write to part of a large stored tensor is pending

    def admit(self, value: Value, role: Role) -> int:
        """Give a slot to a value from outside this tape."""
        if self.tracing:
            raise RuntimeError("a composite is pure: pass every tensor that it uses as an operand.")
        if value.buffer.device is not self.device and value.stored().device is not self.device:
            raise OtherDevice
        if role is WEIGHT and self.grad_enabled:
            self.transaction.training = True
        slots = self.slots
        slot = len(slots)
        if slots is self.slots:  # or else it has been flushed, and `append` will refuse the call
            slots[value] = slot
            self.calls += (role,)
        return slot

    def append(
        self, slots: dict[Value, int], call: Call, operands: list[int], scalars: Sequence[Any]
    ) -> list[Value] | None:
        """Add a call whose operands were looked up in `slots`, and return its pending values.

        Returns None, and adds nothing, if the tape has changed meanwhile.
        """
        start = len(slots)
        if start > HARD_VALUES and not self.tracing and start > 2 * len(operands):
            self.flush()
        if call.checks and not self.tracing:
            if self.overwrites:  # nothing is written in place ahead of a check in the same flush
                self.flush()
                return None
            self.sites[start] = users_line()
        outputs = []
        for spec in call.outputs:
            value = _new(Value)
            value.spec = spec
            value.buffer = PENDING
            value.tape = self
            value.call = call
            outputs.append(value)
        numbered = None if call.single else zip(outputs, count(start))
        if len(slots) != start or self.slots is not slots:
            return None
        if numbered is None:
            slots[value] = start
        else:
            slots |= numbered
        self.scalars += scalars
        self.operands += operands
        self.calls += (call,)
        return outputs

    def use(self, device: Device) -> None:
        """Record for this device from now on. What is pending for another runs first."""
        if device is not self.device and not self.tracing:
            with self.lock:
                if self.calls or self.started:
                    self.flush()
                self.device = device

    def passing(self, landmark: object) -> None:
        """Mark a point in the user's program, such as a module's call.

        When the first one comes round again, the program is in a loop, and a full tape is flushed.
        """
        if self.first is None:
            self.first = landmark
        elif self.first == landmark and not self.tracing:
            step, (done, size) = self.transaction, self.measured
            if step.training and not step.differentiated:
                return  # its history would keep the results anyway
            values = list(islice(self.slots, done, None))
            self.measured = done + len(values), size + sum([x.spec.nbytes for x in values])
            del values
            if self.measured[0] > SOFT_VALUES or self.measured[1] > SOFT_BYTES:
                self.flush()
                self.first = landmark

    def in_turn(self, blocks: Iterable[Any]) -> Iterator[Any]:
        """The blocks of a model, with a flush after each large one that repeats the one before.

        Such flushes have one key, so a deep model is planned in the time of a few of its blocks.
        """
        before, is_large = None, False
        for block in blocks:
            calls, start = self.calls, len(self.calls)
            yield block
            made = [call for call in calls[start:] if type(call) is Call]
            if made != before:
                sizes = [hint(spec.nbytes) for call in made for spec in call.inputs]
                before, is_large = made, sum(sizes) > BLOCK_BYTES
            elif is_large:
                self.flush()

    def compute(self, value: Value) -> None:
        """Give one of this tape's pending values its buffer. Any thread may ask."""
        if self.tracing:
            raise RuntimeError("a composite is pure: it cannot read or keep its tensors.")
        with self.lock:
            if value.buffer is PENDING:
                if not self.run_short():
                    self.flush(awaited=True)
                self.transaction.read = True

    def run_short(self) -> bool:
        """The short path, for an operation or two that are read at once. Says whether it served.

        It takes only a program that has run before, makes one result and overwrites nothing. So
        there is nothing to undo, and the tape can stay as it is until that result is whole.
        """
        slots, calls, step = self.slots, self.calls, self.transaction
        if len(slots) > programs.SHORT_VALUES or self.replaced or self.started or self.error:
            return False
        if step.closing or step.differentiated or step.originals or step.restores:
            return False
        if self.device is not CPU or self.runner is not programs.run or profile.active:
            return False
        if self is not local.tape:  # its own thread could change it meanwhile in too many ways
            return False
        recorded, scalars = calls[:], self.scalars[:]
        counts = tuple(map(refcounts.count, slots))
        values, buffers = [*slots], [*map(_buffer_of, slots)]
        key = (counts, *recorded, *self.operands, *map(_descriptor_of, buffers))
        found: Any = programs.by_key.recent.get(key) or programs.by_key.get(key)
        result = found and found[0].run_short(buffers, scalars)
        if not result or self.calls is not calls or calls != recorded or self.replaced:
            return False
        values[found[1][0]].buffer = result
        self.slots, self.calls, self.operands = {}, [], []
        self.scalars, self.sites = [], {}
        self.first, self.measured, self.copied = None, (0, 0), 0
        slots.clear()
        return True

    def flush(self, awaited: bool = False) -> None:
        """Start computing every pending value that something besides the tape holds."""
        with self.lock:
            outer, interrupted = self.flushing, self.started
            try:
                if interrupted is not None:
                    if outer:
                        interrupted.settle()
                    else:
                        self._run(interrupted, awaited)
                self._run(self._seal(), awaited)
            finally:
                self.flushing = outer
                if outer:
                    self.started = interrupted
            if self.error is not None and self.thread is threading.current_thread():
                errors, self.error = [self.error], None
                raise errors.pop() from None  # a name for it here would make a cycle

    def _seal(self) -> Flush:
        """Move all that is pending into a flush, which leaves the tape free for more."""
        flush, step = _new(Flush), self.transaction
        following = step
        if step.closing or not step.training:
            if step.originals or step.updates or step.restores:
                following = Transaction()
            else:  # it has nothing to undo, so it can serve the next step too
                step.closing = step.training = step.differentiated = False
                step = _NO_CHANGES
        flush.status, flush.device, flush.transaction = [UNCHANGED], self.device, step
        slots, self.slots = self.slots, {}
        flush.values = [*slots]
        flush.calls, self.calls = self.calls, []
        flush.operands, self.operands = self.operands, []
        flush.scalars, self.scalars = self.scalars, []
        flush.replaced, self.replaced = self.replaced, []
        flush.sites, self.sites = self.sites, {}
        self.first, self.measured, self.copied = None, (0, 0), 0
        self.started, self.transaction, self.overwrites = flush, following, False
        if step.originals and following is not step:
            step.release(slots)
        slots.clear()  # a caller may still hold it, and the values would look held
        return flush

    def _run(self, flush: Flush, awaited: bool) -> None:
        # A signal handler must not wait for a kernel, or a lock, that its own thread is busy with.
        runner = programs.run_interpreted if self.flushing and is_compiling() else self.runner
        self.flushing = True
        errors = flush.run(runner, awaited)
        self.started = None
        if errors:
            self.error = self.error or errors.pop(0)

    def decoded(self) -> Decoded:
        """What is pending, as a graph."""
        return decode(self.calls, self.operands, stored_specs(self.calls, list(self.slots)))


class _Local(threading.local):
    def __init__(self) -> None:
        self.tape = Tape()
        _tapes[:] = [*(ref for ref in _tapes if ref()), weakref.ref(self.tape)]


def flush() -> None:
    """Start this thread's pending work, without waiting for it."""
    local.tape.flush()


def wait() -> None:
    """Run this thread's pending work, and wait for every device."""
    tape = local.tape
    with tape.lock:
        if not tape.run_short():
            tape.flush(awaited=True)
    devices.wait()


def call_for(
    op: Op, specs: Sequence[Spec | None], static: Static, precision: str | None = None
) -> Call:
    """What `record` would add to the tape for operands with these specs."""
    key = (op, precision, *specs, *static.items())
    call: Call | None = known_calls.recent.get(key) or known_calls.get(key)
    if call is None:
        if isinstance(op, Composite) and not local.tape.tracing:  # a trace needs every body
            call = op.from_template(specs, static, precision)
        call = call or op.bind(specs, static)
        if not isinstance(op, Subgraph):  # a gradient keeps the precision of its forward pass
            call.precision = precision
        known_calls.put(key, call)
    return call


def family_of(signature: tuple[Any, ...]) -> Family[Any]:
    """The one object that stands for a signature."""
    key = (Family, signature)
    family: Any = known_calls.recent.get(key) or known_calls.get(key)
    return family or known_calls.put(key, Family())


def record_values(call: Call, operands: Sequence[Any]) -> list[Value]:
    """`record` for values and numbers that are known to fit a call, and need no history."""
    tape = local.tape
    slots = tape.slots
    inputs = []
    scalars = []
    for x in operands:
        if x in slots:
            inputs.append(slots[x])
        elif type(x) is not Value:
            inputs.append(SCALAR)
            scalars.append(x)
        else:
            try:
                inputs.append(tape.admit(x, INPUT))
            except OtherDevice:
                switch_to(call.op.name, [(x.spec, x.device) for x in operands if type(x) is Value])
                return record_values(call, operands)
            except Diverted as diverted:
                return diverted.handler.record_values(call, operands)
    return tape.append(slots, call, inputs, scalars) or record_values(call, operands)


def switch_to(name: str, operands: Iterable[tuple[Spec, Device]]) -> None:
    """Make the tape record on the device of these operands, or raise if they are on several."""
    found = {device: spec for spec, device in reversed(list(operands))}
    if len(found) > 1:
        places = " and ".join(sorted(f"{spec} on {device}" for device, spec in found.items()))
        raise DeviceError(
            f"{name}: the operands are on different devices: {places}.\n"
            "  fix: move the model and its input to one device with `.to(device)`."
        ) from None
    local.tape.use(*found)


def _after_fork() -> None:
    """Only this thread lives on, so no other will finish its flush or release its lock."""
    for tape in filter(None, [ref() for ref in _tapes]):
        if tape is not local.tape and tape.flushing and tape.started is not None:
            error = RuntimeError("another thread was computing it when the process forked.")
            for value in tape.started.values:
                if value.buffer is PENDING:
                    value.buffer = Failed(error, tape.device)
            tape.started, tape.flushing = None, False
        tape.lock = threading.RLock()


local = _Local()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
