"""Views: tensors that read the storage of another through an index map."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any, ClassVar, Protocol

import numpy as np

from lazulite.core import refcounts
from lazulite.core.devices import CPU, Device
from lazulite.core.errors import Diverted
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.job import WEIGHT
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import HARD_VALUES, Tape, local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import GradNode, Leaf
from lazulite.core.tensors.mirrors import Mirror
from lazulite.core.tensors.tensor import Alias, Tensor

_MOST_MOVES = 8  # a longer chain, as from `x = x[1:]` in a loop, is merged into one move
_FEW = 4096  # elements
_new = object.__new__


class Move(Protocol):
    """An index map. One that has a method `select` can be applied to a NumPy array too."""

    @property
    def shape(self) -> Shape: ...

    def read(self, base: Tensor) -> Tensor:
        """Record the part of `base` that the map selects."""

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        """Record `base` with that part replaced."""


class Storage(Alias):
    """The value that tensors share. It has no history, so `detach()` frees that."""

    __slots__ = ("bases", "mirror", "value", "version")

    def __init__(self, base: Tensor) -> None:
        self.bases = [weakref.ref(base)]  # the tensors that hold all of the value, and are no views
        self.value = base._current()
        self.version = 0
        self.mirror: Mirror | None = None  # with one, the bases hold no value: each read comes here

    @property
    def device(self) -> Device:
        return self.value.device

    @property
    def storage(self) -> Storage:
        return self

    def holders(self) -> list[Tensor]:
        return [x for ref in self.bases if (x := ref()) is not None and x._alias is self]

    def changes(self, value: Value) -> list[tuple[Any, str, Any]]:
        """The attributes to set, for this to hold another value."""
        holders = self.holders() if self.mirror is None else [self.mirror]
        bases = zip(holders, repeat("_value"), repeat(value))
        return [(self, "value", value), (self, "version", self.version + 1), *bases]

    def current(self, base: Tensor) -> Value:
        if self.mirror is not None:
            self.refresh(self.mirror)
        return self.value

    def attach(self, mirror: Mirror | None) -> None:
        """Start or stop sharing memory with an array."""
        self.mirror = mirror
        for x in self.holders():
            x._value = self.value if mirror is None else None

    def refresh(self, mirror: Mirror) -> None:
        """Take up whatever has been written to the array."""
        reachable = mirror.is_reachable()
        if (value := mirror.latest(self.value)) is not self.value:
            self.value, self.version = value, self.version + 1
        if reachable:
            mirror.expose(value, value, lambda whole: whole)
        else:
            self.attach(None)


class View(Alias):
    """Where a view's value comes from: `moves`, applied in turn to a storage.

    Its history comes from `root`, through the moves after the first `skip`. A view without a
    root, such as the result of `detach()`, has a history of its own or none.
    """

    __slots__ = ("cached", "merged", "moves", "root", "skip", "storage", "version")

    # From a storage's shape and moves to the same with one move after a start. See ops/strided.py.
    merge_moves: ClassVar[Callable[[Shape, Sequence[Move], int], tuple[Move, ...]]]

    def __init__(
        self,
        storage: Storage,
        moves: tuple[Move, ...],
        root: Tensor | None,
        skip: int,
        value: Value | None = None,
    ) -> None:
        self.storage = storage
        self.moves = moves
        self.root = root
        self.skip = skip
        self.merged = False  # whether its moves have been merged, as its own views' will then be
        self.version = storage.version
        # Weak, so that holding a view does not make a flush store a copy of its elements.
        self.cached: Callable[[], Value | None] = weakref.ref(value) if value else _nothing

    @property
    def device(self) -> Device:
        return self.storage.value.device

    def recorded(self, view: Tensor, tape: Tape) -> Value | None:
        value, storage = self.cached(), self.storage
        if self.version != storage.version or storage.mirror is not None or view._role is WEIGHT:
            return None
        if value in tape.slots:
            return value
        room = len(tape.slots) < HARD_VALUES // 2 and tape.watcher is None and not tape.tracing
        if not room or storage.value.buffer.device is not tape.device:
            return None
        return self._record()

    def _record(self) -> Value:
        value = _read(self.moves, self.storage.value)
        self.cached = weakref.ref(value)
        return value

    def is_at_hand(self) -> bool:
        """Whether NumPy could read this view, and leave no unused call on the tape."""
        storage = self.storage
        return self.cached() not in local.tape.slots and _is_at_hand(storage.value, storage)

    def read(self, view: Tensor) -> np.ndarray[Any, Any] | None:
        """NumPy picks a few elements out of a stored tensor sooner than a flush could."""
        value = self.storage.value  # held while reading, so that no flush reuses its buffer
        if view._spec.size > _FEW or not self.is_at_hand() or value is not self.storage.value:
            return None
        array = value.buffer.read()
        for move in self.moves:
            if not hasattr(move, "select"):
                return None
            array = move.select(array)
        return np.array(array, order="C")

    def current(self, view: Tensor) -> Value:
        if (mirror := self.storage.mirror) is not None:
            self.storage.refresh(mirror)
        if self.version != self.storage.version:
            self.follow(view)
        if not self.moves:
            return self.storage.value
        value = self.cached()
        if value is None or value not in local.tape.slots:
            value = self._record()
        if mirror is not None:
            mirror.expose(value, self.storage.value, partial(_read, self.moves))
        elif view._role is WEIGHT and self.root is None and not self.is_shared():
            view._value, view._alias = value, None  # as for `Parameter(lz.randn(3, 4).T)`
        return value

    def follow(self, view: Tensor) -> None:
        """Take up the root's history again, if the storage has been written since."""
        if self.version == self.storage.version:
            return
        self.cached = _nothing
        root = self.owner()
        if root is not None:
            stages = in_grad_mode(True, read_through, plain(root), self.moves[self.skip :])
            view._origin = stages[-1]._origin
        self.version = self.storage.version

    def owner(self) -> Tensor | None:
        """The root, unless that has since been given other data, or another shape."""
        shared = None if self.root is None else self.root._alias
        if (
            shared is None
            or shared.storage is not self.storage
            or len(getattr(shared, "moves", ())) != self.skip
        ):
            self.root = None
        return self.root

    def is_shared(self) -> bool:
        return refcounts.is_shared(self, "storage")

    def merge(self) -> None:
        """Replace the moves after the root by a single one that selects the same elements."""
        start = 0 if self.root is None else self.skip
        self.moves = View.merge_moves(self.storage.value.spec.shape, self.moves, start)
        self.merged = True
        self.cached = _nothing  # or a small view of a merged one would read all of that first

    def stop_following(self) -> None:
        self.root = None


def _nothing() -> None:
    return None


def plain(x: Tensor) -> Tensor:
    return Tensor(x._current(), x._origin)


def read_through(base: Tensor, moves: Sequence[Move]) -> list[Tensor]:
    """The base, and the result of each move in turn."""
    stages = [base]
    for move in moves:
        stages.append(move.read(stages[-1]))
    return stages


def _read(moves: Sequence[Move], whole: Value) -> Value:
    return read_through(Tensor(whole), moves)[-1]._current()


def _is_at_hand(value: Value, storage: Any) -> bool:
    """Whether a value lies in main memory in row-major order, and nothing watches its use."""
    buffer, tape = value.buffer, local.tape
    if buffer.device is not CPU or tape.tracing or tape.watcher is not None:
        return False
    return buffer.descriptor.is_plain and getattr(storage, "mirror", None) is None


def few_at_hand(x: Tensor) -> np.ndarray[Any, Any] | None:
    """The elements of a small tensor without history, if they can be read with no flush."""
    value, alias = x._value, x._alias
    if x._spec.size > _FEW or x._history() is not None:
        return None
    if value is None:
        return alias.read(x) if alias else None
    return np.array(value.buffer.read()) if _is_at_hand(value, alias) else None


def storage_of(x: Tensor) -> Storage:
    """What a tensor shares with its views. It is made now, if there have been none."""
    if x._alias is None or x._alias.storage is None:
        x._alias = Storage(x)
    storage: Storage = x._alias.storage
    return storage


def mirror_of(x: Tensor) -> Mirror | None:
    """The array that a tensor's storage shares its memory with, if any."""
    storage = x._alias and x._alias.storage
    return storage.mirror if storage else None


def moves_of(x: Tensor) -> tuple[tuple[int, ...], tuple[Move, ...]]:
    """The shape of a tensor's base, and the moves that lead from there to the tensor."""
    alias = x._alias
    return (
        (alias.storage.value.spec.shape, alias.moves) if isinstance(alias, View) else (x.shape, ())
    )


def as_view(result: Tensor, x: Tensor, moves: tuple[Move, ...], follows: bool = True) -> Tensor:
    """Turn `result`, just recorded as `moves` applied to `x`, into a view of `x`."""
    tape = local.tape
    if tape.tracing and result._current().tape.tracing:
        return result  # a composite is pure, so there is no write to share
    if x._origin is not None and not tape.grad_enabled:
        follows = False
    alias, value = x._alias, result._value
    if type(alias) is View:
        root, skip = (x, len(alias.moves)) if alias.root is None else (alias.root, alias.skip)
        shared = View(alias.storage, alias.moves + moves, root if follows else None, skip, value)
        if alias.merged or len(shared.moves) > _MOST_MOVES:
            shared.merge()
    else:
        x._alias = alias = alias if type(alias) is Storage else Storage(x)
        shared = View(alias, moves, x if follows else None, 0, value)
    result._alias = shared
    result._value = None
    return result


def view(x: Tensor, move: Move) -> Tensor:
    """The view of `x` through an index map."""
    try:
        return as_view(move.read(x), x, (move,))
    except Diverted as diverted:
        return diverted.handler.view(x, move)


def unrecorded(x: Tensor, move: Move) -> Tensor:
    """`view`, for an element or a row, which may only be read or written.

    If `x` is stored and has no history, nothing is recorded until the view is an operand.
    """
    value, alias = x._value, x._alias
    if value is not None:
        at_hand = x._origin is None and _is_at_hand(value, alias)
    else:
        at_hand = type(alias) is View and alias.is_at_hand() and x._history() is None
    if not at_hand:
        return view(x, move)
    result = _new(Tensor)
    result._spec = Spec(move.shape, x._spec.dtype)
    result._value = result._origin = result.grad = None
    return as_view(result, x, (move,))


def detached(x: Tensor) -> Tensor:
    """A view of all of `x`, without its history."""
    if local.tape.tracing and x._current().tape.tracing:
        return StopGradient()(x)
    return as_view(Tensor(x._current()), x, (), follows=False)


def has_views(x: Tensor) -> bool:
    """Whether a tensor is a view, or shares its storage with any other."""
    return isinstance(x._alias, View) or (x._alias is not None and refcounts.is_shared(x, "_alias"))


def rebind(target: Tensor, source: Tensor) -> None:
    """Give `target` the value of `source`, of any spec, and part it from its views."""
    origin: GradNode | None = target._origin
    value = source._current()
    target._spec, target._value, target._alias = value.spec, value, None
    target._origin = origin if isinstance(origin, Leaf) else None


def share(target: Tensor, source: Tensor) -> None:
    """Let `target` use the storage of `source` from now on: each sees the other's writes."""
    value, alias = source._current(), source._alias
    if isinstance(alias, View) and alias.moves:
        shared = View(alias.storage, alias.moves, None, 0)
        target._spec, target._value, target._alias = value.spec, None, shared
        return
    if alias is None:
        source._alias = alias = Storage(source)
    storage = alias.storage
    if target._alias is not storage:
        storage.bases = [*map(weakref.ref, storage.holders()), weakref.ref(target)]
        target._spec, target._value, target._alias = value.spec, value, storage
        storage.attach(storage.mirror)


def apart(tensors: list[Tensor]) -> list[list[Tensor]]:
    """The tensors in as few groups as it takes for no two in a group to share a storage."""
    if not any(map(_alias_of, tensors)):
        return [tensors]
    storages = list(map(_storage_of, filter(None, map(_alias_of, tensors))))
    if len(set(storages)) == len(storages):
        return [tensors]
    groups: list[dict[Any, Tensor]] = []
    for x in tensors:
        key = id(x) if x._alias is None else x._alias.storage
        if all(key in group for group in groups):
            groups.append({})
        next(group for group in groups if key not in group)[key] = x
    return [list(group.values()) for group in groups]


_alias_of, _storage_of = attrgetter("_alias"), attrgetter("storage")
