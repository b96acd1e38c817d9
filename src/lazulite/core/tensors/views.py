"""Views and writes. A view is a base and an index map; a write gives the base a new value."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Protocol

from lazulite.core.autodiff.factored import Factored
from lazulite.core.devices import Device
from lazulite.core.ir.graph import Op
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.job import INPUT
from lazulite.core.record import SCALAR_SPECS, call_for, record_values
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import Tape, Value, local
from lazulite.core.tensors.history import GradNode, Leaf
from lazulite.core.tensors.placement import moved
from lazulite.core.tensors.tensor import Tensor

_MOST_MOVES = 8  # a longer chain, as from `x = x[1:]` in a loop, is merged into one move


class Move(Protocol):
    """An index map."""

    def read(self, base: Tensor) -> Tensor:
        """Record the part of `base` that the map selects."""

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        """Record `base` with that part replaced."""


class Storage:
    """The value that a base shares with its views. It has no history, so `detach()` frees that."""

    __slots__ = ("base", "value", "version")

    def __init__(self, base: Tensor) -> None:
        self.base = weakref.ref(base)
        self.value = base._current()
        self.version = 0

    def set(self, value: Value) -> None:
        base = self.base()
        self.value = value
        self.version += 1
        if base is not None and base._alias is self:
            base._value = value

    def current(self, base: Tensor) -> Value:
        return self.value

    def follow(self, base: Tensor) -> None:
        pass

    def stop_following(self) -> None:
        pass


class View:
    """Where a view's value comes from: `moves`, applied in turn to a storage.

    Its history comes from `root`, through the moves after the first `skip`. A view without a
    root, such as the result of `detach()`, has a history of its own or none.
    """

    __slots__ = ("cached", "merged", "moves", "root", "skip", "storage", "version")

    def __init__(
        self, storage: Storage, moves: tuple[Move, ...], root: Tensor | None, skip: int
    ) -> None:
        self.storage = storage
        self.moves = moves
        self.root = root
        self.skip = skip
        self.merged = False  # whether its moves have been merged, as its own views' will then be
        self.version = storage.version
        # Weak, so that holding a view does not make a flush store a copy of its elements.
        self.cached: Callable[[], Value | None] = _nothing

    @property
    def device(self) -> Device:
        return self.storage.value.device

    def current(self, view: Tensor) -> Value:
        if self.version != self.storage.version:
            self.follow(view)
        if not self.moves:
            return self.storage.value
        value = self.cached()
        if value not in local.tape.places:
            value = _read(Tensor(self.storage.value), self.moves)[-1]._current()
            self.cached = weakref.ref(value)
        assert value is not None
        return value

    def follow(self, view: Tensor) -> None:
        """Take up the root's history again, if the storage has been written since."""
        if self.version == self.storage.version:
            return
        self.cached = _nothing
        root = self.owner()
        if root is not None:
            stages = in_grad_mode(True, _read, _plain(root), self.moves[self.skip :])
            view._origin = stages[-1]._origin
        self.version = self.storage.version

    def owner(self) -> Tensor | None:
        """The root, unless that has been given other data and so has left the storage."""
        shared = None if self.root is None else self.root._alias
        if (shared.storage if isinstance(shared, View) else shared) is not self.storage:
            self.root = None
        return self.root

    def merge(self) -> None:
        """Replace the moves after the root by a single one that selects the same elements."""
        from lazulite.ops.strided import merged

        start = 0 if self.root is None else self.skip
        self.moves = merged(self.storage.value.spec.shape, self.moves, start)
        self.merged = True
        self.cached = _nothing  # or a small view of a merged one would read all of that first

    def stop_following(self) -> None:
        self.root = None


def _nothing() -> None:
    return None


def _plain(x: Tensor) -> Tensor:
    return Tensor(x._current(), x._origin)


def _read(base: Tensor, moves: Sequence[Move]) -> list[Tensor]:
    """The base, and the result of each move in turn."""
    stages = [base]
    for move in moves:
        stages.append(move.read(stages[-1]))
    return stages


def _written(base: Tensor, moves: Sequence[Move], part: Tensor) -> Tensor:
    for move, whole in zip(moves[::-1], _read(base, moves[:-1])[::-1], strict=False):
        part = move.write(whole, part)
    return part


def moves_of(x: Tensor) -> tuple[tuple[int, ...], tuple[Move, ...]]:
    """The shape of a tensor's base, and the moves that lead from there to the tensor."""
    alias = x._alias
    return (
        (alias.storage.value.spec.shape, alias.moves) if isinstance(alias, View) else (x.shape, ())
    )


def as_view(result: Tensor, x: Tensor, moves: tuple[Move, ...], follows: bool = True) -> Tensor:
    """Turn `result`, just recorded as `moves` applied to `x`, into a view of `x`."""
    tape = local.tape
    if tape.tracing:
        return result  # a composite is pure, so there is no write to share
    if x._origin is not None and not tape.grad_enabled:
        follows = False
    alias = x._alias
    if isinstance(alias, View):
        root, skip = (x, len(alias.moves)) if alias.root is None else (alias.root, alias.skip)
        shared = View(alias.storage, alias.moves + moves, root if follows else None, skip)
        shared.cached = weakref.ref(result._current())
        if alias.merged or len(shared.moves) > _MOST_MOVES:
            shared.merge()
    else:
        x._alias = alias = alias if isinstance(alias, Storage) else Storage(x)
        shared = View(alias, moves, x if follows else None, 0)
        shared.cached = weakref.ref(result._current())
    result._alias = shared
    result._value = None
    return result


def view(x: Tensor, move: Move) -> Tensor:
    """The view of `x` through an index map."""
    return as_view(move.read(x), x, (move,))


def detached(x: Tensor) -> Tensor:
    """A view of all of `x`, without its history."""
    if local.tape.tracing:
        return StopGradient()(x)
    return as_view(Tensor(x._current()), x, (), follows=False)


def assign(target: Tensor, result: Tensor) -> Tensor:
    """Write `result`, which has the same spec and was just recorded, into `target`.

    Outside `no_grad` the target takes the result's history too. If the result turns out to depend
    on a bad index, the flush undoes the write.
    """
    assert result._spec is target._spec
    tape = local.tape
    new, old = _plain(result), target._current()
    alias = target._alias
    if old not in tape.places or new._value not in tape.places:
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
            new = _written(_plain(owner), alias.moves[alias.skip :], new)
            origin = new._origin
        rest = alias.moves if owner is target else alias.moves[: alias.skip]
        value = _written(Tensor(old), rest, Tensor(new._current()))._current()
    _note_replacement(tape, value, old)
    _store(target, value)
    if tape.grad_enabled:
        owner._origin = origin
    return target


def _note_replacement(tape: Tape, new: Value, old: Value) -> None:
    places = tape.places
    place = places.get(new)
    if place is None or tape.tracing or new.buffer.descriptor is not None:
        return
    before = places.get(old)
    if before is None and old.buffer.descriptor is not None:
        before = tape.admit(old, INPUT)
    if before is not None and before != place and tape.places is places:
        tape.replaced += (place, before)


def _store(target: Tensor, value: Value) -> None:
    alias = target._alias
    if isinstance(alias, View):
        alias.storage.set(value)
    elif isinstance(alias, Storage):
        alias.set(value)
    else:
        target._value, target._alias = value, None


def rebind(target: Tensor, source: Tensor) -> None:
    """Give `target` the value of `source`, of any spec, and part it from its views."""
    origin: GradNode | None = target._origin
    value = source._current()
    target._spec, target._value, target._alias = value.spec, value, None
    target._origin = origin if isinstance(origin, Leaf) else None


def update(
    op: Op, targets: Sequence[Tensor], others: Sequence[Any], static: Mapping[str, Any]
) -> None:
    """Record `op(*targets, *others)`, and write its results into the targets, without history.

    This is `assign` for many tensors at once, as an optimizer needs: Ctrl-C cannot leave some
    written and others not. The others are tensors, floats, ints or None.
    """
    olds = [x._value or x._current() for x in targets]
    operands, specs = olds[:], list(map(_spec_of, olds))
    for x in others:
        if isinstance(x, Tensor):
            operands.append(x._value or _in_passing(x))
            specs.append(x._spec)
        elif x is None:
            specs.append(None)
        else:
            operands.append(x)
            specs.append(SCALAR_SPECS[type(x)])
    news = record_values(call_for(op, specs, static), operands)
    try:
        _write_all(targets, olds, news)
    except BaseException:
        _write_all(targets, olds, news)
        raise


_spec_of = attrgetter("spec")


def _in_passing(x: Tensor) -> Value:
    """The value, which `x` does not keep."""
    alias = x._alias
    return alias.product() if isinstance(alias, Factored) else x._current()


def _write_all(targets: Sequence[Tensor], olds: list[Value], news: list[Value]) -> None:
    tape = local.tape
    places, replaced = tape.places, tape.replaced
    for target, old, new in zip(targets, olds, news):  # noqa: B905 (a slow keyword)
        if target._value is old and new in places and old in places:
            replaced += (places[new], places[old])
            if target._alias is None:
                target._value = new
            else:
                _store(target, new)
        elif target._value is not new:
            in_grad_mode(False, assign, target, Tensor(new))
