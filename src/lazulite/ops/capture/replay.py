"""A captured step: one operation, and where its operands come from and its results go."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat, starmap
from operator import attrgetter, is_
from typing import Any, NamedTuple

from lazulite.core import devices
from lazulite.core.autodiff.backward import has_failed
from lazulite.core.autodiff.factored import Factored
from lazulite.core.ir.graph import Call, Subgraph
from lazulite.core.job import BUFFER, WEIGHT
from lazulite.core.record import record
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import Tape, local, record_values
from lazulite.core.recording.values import Failed
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.views import View
from lazulite.core.tensors.writes import _changes, assign, base_value
from lazulite.ops.capture.actions import Action, Stale
from lazulite.ops.capture.reach import Guards, Place
from lazulite.ops.trees import mapped

_alias_of, _origin_of, _spec_of = map(attrgetter, ("_alias", "_origin", "_spec"))


class Given:
    """One of the things that differ between calls: an argument, a carried tensor or a gradient."""

    def __init__(self, position: int) -> None:
        self.position = position


class Made:
    """One of the operation's results, with or without its history."""

    def __init__(self, position: int, tracked: bool) -> None:
        self.position, self.tracked = position, tracked


class Product(NamedTuple):
    """A gradient that stays as its factors."""

    call: Call
    factors: list[Any]


class Undo:
    """Some dictionaries as they were. A transaction calls `update` to bring that back."""

    def __init__(self, dictionaries: list[dict[Any, Any]]) -> None:
        self.saved = [(each, dict(each)) for each in dictionaries]
        self.places: list[tuple[Place, Any]] = []
        self.recorded = False  # whether the step is on the tape, whose transaction then has this

    def update(self, entries: object = ()) -> None:
        for each, before in self.saved:
            each.clear()
            each.update(before)
        for place, value in self.places:
            place.set(value)


def cell_of(x: Tensor) -> Any:
    """What a write to a tensor changes: the storage that it shares, or else itself."""
    storage = x._alias and x._alias.storage
    return x if storage is None else storage


def kind_of(x: Any) -> Any:
    """What a trace assumes of a tensor that it is given anew at each call."""
    if type(x) is not Tensor:
        return None if x is None else type(x)
    origin = x._history()
    return x._spec, origin and type(origin)


def traits(tensors: list[Tensor]) -> list[Any]:
    """What a trace assumes of the tensors that it closes over. They compare by identity."""
    rules = map(getattr, map(_origin_of, tensors), repeat("rule"), repeat(None))
    return [*map(_spec_of, tensors), *rules]


class Replay:
    """What a trace has left. `Capture.finish` fills it in."""

    op: Subgraph
    device: Any
    operands: list[Any]
    filled: list[tuple[int, int]]  # an operand's position, and its place among the given things
    viewed: list[tuple[int, Tensor]]  # operands that are the bases of these views
    weights: list[int]  # the operands that are parameters
    tracked: bool  # whether any result has history
    trains: bool  # whether it writes a trained parameter, and so is a transaction of its own
    differentiates: bool
    repeats: bool  # whether one native call may take it many times

    guards: Guards
    objects: list[Any]  # the arguments that count by their identity
    tensors: list[Tensor]  # that it closes over
    traits: list[Any]
    devices: list[Any]
    carried: list[tuple[Place, Any]]  # places that get a new tensor at each call, and its kind
    grads: list[tuple[Tensor, Any]]  # leaves whose earlier gradient matters, and its kind
    actions: list[Action]
    draws: list[Callable[[], int]]
    undone: list[dict[Any, Any]]
    generators: list[Any]

    writes: list[tuple[Any, Made]]
    new_grads: list[tuple[Tensor, Any]]
    rebinds: list[tuple[Place, Any]]
    result: Any

    def note_sharing(self) -> None:
        self.aliases = list(map(_alias_of, self.tensors))
        self.sharing = self._sharing()
        self.cells = set(map(id, map(cell_of, self.tensors)))
        self.written = {id(cell_of(x)) for x, _ in self.writes if isinstance(x, Tensor)}
        self.written_given = [x.position for x, _ in self.writes if isinstance(x, Given)]

    def _sharing(self) -> list[Any]:
        first: dict[int, int] = {}
        return [
            (first.setdefault(id(cell_of(x)), i), x._alias if x._value is None else None)
            for i, x in enumerate(self.tensors)
        ]

    def gather(self, arguments: list[Any]) -> list[Any]:
        """The given things, but for fresh numbers. It raises `Stale` unless every guard holds."""
        if name := self.guards.broken():
            raise Stale(f"`{name}` has changed")
        tensors = self.tensors
        if not all(map(is_, traits(tensors), self.traits)):
            raise Stale("a tensor's shape, type, hooks or `requires_grad` has changed")
        if not all(map(is_, map(_alias_of, tensors), self.aliases)):
            if self._sharing() != self.sharing:
                raise Stale("tensors have begun or ceased to share a storage")
            self.note_sharing()
        if len(devices.opened) > 1 and [x.device for x in tensors] != self.devices:
            raise Stale("a tensor has moved to another device")
        given = arguments[:]
        for place, kind in self.carried:
            given.append(x := place.now())
            if kind_of(x) != kind:
                raise Stale(f"`{place.name}` has changed")
        for leaf, kind in self.grads:
            x = leaf.grad
            given.append(x := None if x is None or (Failed.count and has_failed(x)) else x)
            if kind_of(x) != kind:
                raise Stale("a gradient has been set or cleared")
        return given

    def is_aliased(self, given: list[Any]) -> bool:
        """Whether a write would be seen through a tensor that the trace took to be apart."""
        cells = [id(cell_of(x)) if isinstance(x, Tensor) else None for x in given]
        if not self.written.isdisjoint(cells):
            return True
        return any(cells[i] in self.cells or cells.count(cells[i]) > 1 for i in self.written_given)

    def numbers(self) -> list[Any]:
        """Run the actions for one step. Keys come last, as nothing can be stale by then."""
        numbers: list[Any] = []
        for action in self.actions:
            action.begin()
            numbers += action.advance()
            action.end()
        return numbers + [draw() for draw in self.draws]

    def record(self, given: list[Any], undo: Undo) -> Any:
        """Record the step, make its changes and return its result."""
        operands = self.operands[:]
        for position, source in self.filled:
            operands[position] = given[source]
        for position, view in self.viewed:
            operands[position] = Tensor(base_value(view))
        tape = local.tape
        if tape.device is not self.device:
            tape.use(self.device)
        with tape.lock:  # another thread's flush must find the results unwritten, or written
            results = self._results(tape, operands, given)
            changes, to_views = self._writes(tape, results)
            changes += [(leaf, "grad", results.get(x)) for leaf, x in self.new_grads]
            step = tape.transaction
            if undo.saved or self.rebinds:
                changes.append((step, "restores", [*step.restores, (undo, [(undo, undo)])]))
            if self.trains:
                changes += ((step, "closing", True), (step, "training", True))
            if self.differentiates:
                changes += ((step, "differentiated", True), (step, "training", True))
            for place, x in self.rebinds:
                undo.places.append((place, place.now()))
                place.set(results.get(x))
            changes.append((undo, "recorded", True))
            any(starmap(setattr, changes))  # one call, which no signal handler can split
        for view, x in to_views:
            in_grad_mode(False, assign, view, x)
        return mapped(results.get, self.result)

    def _results(self, tape: Tape, operands: list[Any], given: list[Any]) -> _Results:
        if self.tracked:
            made = in_grad_mode(True, record, self.op, operands)
            return _Results([y._value for y in made], [y._origin for y in made], given)
        values = [(x._value or x._current()) if isinstance(x, Tensor) else x for x in operands]
        for position in self.weights:
            if values[position] not in tape.slots:
                tape.admit(values[position], WEIGHT)
        return _Results(record_values(self.op.call, values), [], given)

    def _writes(self, tape: Tape, results: _Results) -> tuple[list[Any], list[Any]]:
        """The attributes to set, and the writes to arguments that are views."""
        changes: list[Any] = []
        slots, values, to_views = tape.slots, results.values, []
        for target, result in self.writes:
            new = values[result.position]
            if type(target) is Given:
                target = results.given[target.position]
                if isinstance(target._alias, View):
                    to_views.append((target, Tensor(new)))
                    continue
            old = target._value or base_value(target)
            if new not in slots:
                new.stored()  # a signal handler has flushed it, and it must not have failed
            elif old in slots:
                tape.replaced += (slots[new], slots[old])
                if not self.trains and target._role is BUFFER:
                    tape.transaction.protect(new, old)
            if target._alias is None:
                changes.append((target, "_value", new))
            else:
                changes += _changes(target, new)
            if result.tracked:
                changes.append((target, "_origin", results.origins[result.position]))
        return changes, to_views


class _Results:
    """What one call was given, and what it has made."""

    def __init__(self, values: list[Any], origins: list[Any], given: list[Any]) -> None:
        self.values, self.origins, self.given = values, origins, given
        self.tensors: dict[Made, Tensor] = {}

    def get(self, x: Any) -> Any:
        if type(x) is Made:
            if x not in self.tensors:
                origin = self.origins[x.position] if x.tracked else None
                self.tensors[x] = Tensor(self.values[x.position], origin)
            return self.tensors[x]
        if type(x) is Given:
            return self.given[x.position]
        if type(x) is Product:
            factors = [self.values[y.position] if type(y) is Made else y for y in x.factors]
            return Factored(x.call, factors).tensor()
        return x
