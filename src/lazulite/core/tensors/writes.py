"""Writes. Values never change, so a write gives a tensor, and all that share with it, a new one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any

from lazulite.core.errors import Diverted
from lazulite.core.ir.graph import SCALAR_SPECS, Op, Static
from lazulite.core.ir.primitives import Write
from lazulite.core.job import BUFFER, INPUT, PENDING, WEIGHT
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import Tape, call_for, local, record_values
from lazulite.core.recording.transaction import Update
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import Leaf
from lazulite.core.tensors.placement import moved
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.views import Move, View, mirror_of, plain, read_through, share

_LARGE = 1 << 18  # bytes, whose copying costs more than a flush
_spec_of = attrgetter("spec")


def assign(target: Tensor, result: Tensor) -> Tensor:
    """Write `result`, which has the same spec and was just recorded, into `target`.

    Outside `no_grad` the target takes the result's history too. If the result turns out to depend
    on a bad index, the flush undoes the write.
    """
    assert result._spec is target._spec
    tape = local.tape
    try:
        new, old = plain(result), target._value or target._current()
    except Diverted as diverted:
        return diverted.handler.assign(target, result)
    alias = target._alias
    if old not in tape.slots or new._value not in tape.slots:
        new = moved(new, old.device)
    root = alias.owner() if isinstance(alias, View) else None
    owner = target if root is None else root
    if tape.grad_enabled and isinstance(owner._origin, Leaf):
        raise RuntimeError(
            "a leaf that requires a gradient cannot be written in place.\n"
            "  fix: write it inside `with lz.no_grad():`."
        )

    value, origin = new._current(), new._origin
    if isinstance(alias, View):
        old = alias.storage.value
        if owner is not target:
            new = _written(plain(owner), alias.moves[alias.skip :], new)
            origin = new._origin
        rest = alias.moves if owner is target else alias.moves[: alias.skip]
        value = new._current()
        value = _written(Tensor(old), rest, Tensor(value))._current() if rest else value
    if origin is not None and (mirror := mirror_of(target)) is not None and mirror.partial:
        raise RuntimeError(
            "lazulite lacks gradients through a write to an indexed part of a large NumPy array.\n"
            "  fix: write `x[i] = y`, or `clone()` the tensor first."
        )
    if value.tape.diverts:
        value.tape.note_write(target, owner, old)  # type: ignore[attr-defined]
    elif not tape.tracing:
        _register(tape, target, value, old)
    store(target, value)
    if tape.grad_enabled:
        owner._origin = origin
    return target


def _written(base: Tensor, moves: Sequence[Move], part: Tensor) -> Tensor:
    if len(moves) == 1:
        return moves[0].write(base, part)
    for move, whole in zip(moves[::-1], read_through(base, moves[:-1])[::-1], strict=False):
        part = move.write(whole, part)
    return part


def _register(tape: Tape, target: Tensor, new: Value, old: Value) -> None:
    """Tell the tape and the step's transaction of a write, so that an error can undo it."""
    slots = tape.slots
    slot, before = slots.get(new), slots.get(old)
    if slot is not None and new.buffer is PENDING:
        if before is None and old.buffer.descriptor is not None:
            before = tape.admit(old, INPUT)
        if before is not None and before != slot and tape.slots is slots:
            tape.replaced += (slot, before)
            if old.buffer is not PENDING and old.spec.nbytes > _LARGE and not new.call.checks:
                tape.overwrites |= Write in new.call.primitives
    if tape.slots is not slots or slot is None:
        new.stored()  # it has been flushed meanwhile, and must not have failed
    storage = target._alias and target._alias.storage
    for holder in storage.holders() if storage else (target,):
        if holder._role is BUFFER and tape.in_module:
            tape.transaction.protect(new, old)
        elif holder._role is WEIGHT and holder._origin is not None:
            tape.transaction.closing = True


def _changes(target: Tensor, value: Value) -> list[tuple[Any, str, Any]]:
    storage = target._alias and target._alias.storage
    return (
        storage.changes(value) if storage else [(target, "_value", value), (target, "_alias", None)]
    )


def store(target: Tensor, value: Value) -> None:
    """Give a value to the whole of a tensor's storage, with no record of the write."""
    any(starmap(setattr, _changes(target, value)))  # one call, which no signal handler can split


def base_value(x: Tensor) -> Value:
    """The value that a write to `x` would replace."""
    return x._alias.storage.value if isinstance(x._alias, View) else x._current()


def set_data(target: Tensor, source: Tensor) -> None:
    """`target.data = source`. If the two are alike, it is also a write, which an error undoes."""
    old, new = target._current(), source._current()
    alike = new is not old and new.spec is old.spec and new.device is old.device
    if alike and not old.tape.diverts:
        _register(local.tape, target, new, old)
    if not isinstance(target._origin, Leaf) and new.spec is not old.spec:
        target._origin = None
    share(target, source)


def mark_as_buffer(x: Tensor) -> None:
    """Let a failed step restore this tensor, if a module wrote to it during that step."""
    if x._role is INPUT:
        x._role = BUFFER


def assign_all(
    op: Op,
    targets: Sequence[Tensor],
    others: Sequence[Any],
    static: Static,
    state: Update | None = None,
) -> None:
    """Record `op(*targets, *others)`, and write its results into the targets, without history.

    This is `assign` for many tensors at once: Ctrl-C cannot leave some written and others not.
    The others are tensors, floats, ints or None. An optimizer gives the changes to its `state` too,
    which are made if the step succeeds.
    """
    olds = [x._value or x._current() for x in targets]
    operands, specs = olds[:], list(map(_spec_of, olds))
    for x in others:
        if isinstance(x, Tensor):
            operands.append(x._value or (x._alias.peek(x) if x._alias else x._current()))
            specs.append(x._spec)
        elif x is None:
            specs.append(None)
        else:
            operands.append(x)
            specs.append(SCALAR_SPECS[type(x)])
    with local.tape.lock:  # another thread's flush must find the results unwritten, or written
        news = record_values(call_for(op, specs, static), operands)
        try:
            _write_all(op, targets, olds, news, state)
        except BaseException:
            _write_all(op, targets, olds, news, state)
            raise


def _write_all(
    op: Op, targets: Sequence[Tensor], olds: list[Value], news: list[Value], state: Update | None
) -> None:
    tape = local.tape
    slots, replaced, step = tape.slots, tape.replaced, tape.transaction
    changes: list[tuple[Any, str, Any]] = []
    diverts = news and news[0].tape.diverts
    for target, old, new in zip(targets, olds, news):  # noqa: B905 (a slow keyword)
        if target._value is not old or diverts:
            if target._value is not new:
                in_grad_mode(False, assign, target, Tensor(new))
            continue
        try:
            replaced += (slots[new], slots[old])
        except KeyError:
            new.stored()  # a signal handler has flushed it, and it must not have failed
        if target._alias is None:
            changes.append((target, "_value", new))
        else:
            changes += _changes(target, new)
        if state is None and (op.provisional or (target._role is BUFFER and tape.in_module)):
            step.protect(new, old)
    if state is not None:
        step = tape.transaction
        changes += ((step, "closing", True), (step, "updates", [*step.updates, state]))
    any(starmap(setattr, changes))
