"""Tracing a step: every tensor that the function can reach holds a placeholder while it runs.

Afterwards they get their values back, and what the function did to them is written into a `Replay`.
A trace that changed Python's state in any other way serves the call that made it, and no other.
"""

from __future__ import annotations

import random
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lazulite.core import devices
from lazulite.core.autodiff.backward import has_failed
from lazulite.core.autodiff.factored import Factored
from lazulite.core.errors import Diverted
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import SCALAR_SPECS, Op, Spec, Static, Subgraph
from lazulite.core.job import INPUT, PENDING, WEIGHT, Role
from lazulite.core.recording.tape import local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import RELEASED, Hooked, Leaf, behind
from lazulite.core.tensors.tensor import Tensor, from_array
from lazulite.core.tensors.views import View, mirror_of, plain
from lazulite.core.tensors.writes import base_value, store
from lazulite.ops.capture.actions import Action, current
from lazulite.ops.capture.reach import PLAIN, Guards, Place, Reach, random_state
from lazulite.ops.capture.replay import Given, Made, Product, Replay, Undo, cell_of, kind_of, traits
from lazulite.ops.generators import GOLDEN, Generator, current_generator, next_key
from lazulite.ops.promotion import cast
from lazulite.ops.tracer import Tracer
from lazulite.ops.trees import leaves, mapped

_GRADIENTS = re.compile(r"^grad$|^clip_grad")
_SMALL_ARRAY = 16 << 10  # bytes; such an array is compared at each call, however it is used


class Untraceable(Exception):
    """The function has not run, and must do so as plain Python. The argument says why."""


class _Held(NamedTuple):
    """A tensor that the function closes over, as it was."""

    x: Tensor
    spec: Spec
    own: Value | None
    alias: Any
    origin: Any
    grad: Tensor | None


class Capture(Tracer):
    def __init__(self, roots: Sequence[Any], arguments: list[Any]) -> None:
        self.roots, self.arguments = roots, arguments
        self.reach = reach = Reach(roots)
        if reach.iterators:
            raise RuntimeError(
                f"capture: the function uses the iterator `{reach.iterators[0]}`, which would give"
                " it only one item.\n  fix: take the item outside, and pass it as an argument."
            )
        self.unshaped = [x for x in reach.tensors if x._value is None and x._alias is None]
        found: list[Any] = [
            x for x in reach.tensors if x._value is not None or x._alias is not None
        ]
        found += [x._alias.root for x in found if isinstance(x._alias, View)]
        tensors = list({id(x): x for x in found if x is not None}.values())
        given = [x for x in arguments if isinstance(x, Tensor)]
        if any(map(mirror_of, tensors)):
            raise Untraceable("a tensor that it closes over shares its memory with an array")
        if any(base_value(x).tape.diverts for x in tensors):
            raise Untraceable("a transform is tracing a tensor that it closes over")
        homes = [x.device for x in (*given, *tensors)]
        elsewhere = (device for device in homes if device is not devices.CPU)
        super().__init__("capture", next(elsewhere, homes[0] if homes else devices.default))

        self.held: list[_Held] = []
        self.refs: dict[int, Any] = {}  # by a tensor's id, what a step calls it
        self.cells: dict[int, tuple[Tensor, Value, Value]] = {}  # a holder, old and placeholder
        self.inputs: dict[Value, Any] = {}  # what each placeholder stands for
        self.leaves: dict[Value, Any] = {}  # and its history
        self.stand_ins: list[tuple[Tensor, Value]] = []  # for the given things, in turn
        self.older: list[Tensor] = []  # tensors whose history began before the call
        self.cleared: set[int] = set()
        self.actions: list[Action] = []
        self.draws: list[Callable[[], int]] = []
        self.numbers: list[tuple[Any, Tensor]] = []
        self.keys: dict[int, Tensor] = {}
        self.default = current_generator()
        self.counters = {g: g.words() for g in (self.default, *reach.generators)}
        self.seeded = dict(self.counters)
        self.differentiated = False
        self.tied = False  # whether two tensors with histories of their own share a storage
        self.grads: dict[int, Tensor] = {}  # stand-ins, by the ids of their leaves
        self.tensors = sorted(tensors, key=lambda x: (x._value is None, x._origin is None))
        self.undo = Undo(reach.undone)

    # Placeholders.

    def _value(self, spec: Spec, source: Any, origin: Any = None) -> Value:
        """A placeholder that gets a slot only if it is used."""
        value = Value(spec, PENDING, self)
        self.inputs[value], self.leaves[value] = source, origin
        return value

    def admit(self, value: Value, role: Role) -> int:
        slot = super().admit(value, role)
        if (origin := self.leaves.get(value)) is not None:
            self.homes[origin] = slot
        return slot

    def _stand_in(self, x: Any) -> Any:
        """For an argument or a gradient."""
        spec = x._spec if isinstance(x, Tensor) else SCALAR_SPECS[type(x)]
        if isinstance(x, Tensor) and x.device is not self.device:
            raise Untraceable("its tensors are on several devices")
        y = Tensor(value := self._value(spec, None))
        self.inputs[value] = y
        if isinstance(x, Tensor) and x._history() is not None:
            y._origin = self.leaves[value] = Leaf(weakref.ref(y))
            self.older.append(y)
        self.stand_ins.append((y, value))
        return y

    def adopt(self, x: Tensor) -> None:
        """Count a tensor among those that the function closes over."""
        if id(x) in self.refs:
            return
        self.refs[id(x)] = x
        if isinstance(x._alias, Factored):
            x._current()
        old, origin = base_value(x), x._history()
        self.held.append(_Held(x, x._spec, x._value, x._alias, origin, x.grad))
        if origin is not None and not isinstance(origin, Leaf):
            x._origin = Leaf(weakref.ref(x))
            self.older.append(x)
        if old.device is not self.device:  # it can only be copied over, as a constant
            self.reach.probe(lambda x, _: weakref.ref(base_value(x)), x, None, "a tensor")
        elif old.tape is self:
            self.tied |= x._origin is not None and x._value is not None
        else:
            value = self._value(old.spec, x, None if x._value is None else x._origin)
            self.cells[id(x)] = x, old, value
            store(x, value)

    def run(self, function: Callable[[list[Any]], Any]) -> Any:
        """Call the function on stand-ins for the arguments."""
        for x in self.tensors:
            if x._origin is not None and isinstance(x._origin.rule, Hooked):
                self.reach.probe(lambda hooks, _: [*hooks], x._origin.rule.hooks, None, "a hook")
        arguments = list(map(self._stand_in, self.arguments))
        for x in self.tensors:
            self.adopt(x)
        for held in self.held:
            held.x.grad = None
            if held.grad is not None and not has_failed(held.grad):
                held.x.grad = self.grads[id(held.x)] = self._stand_in(held.grad)
        streams = [(random, "random"), (np.random, "np.random"), *self.reach.streams]
        before = [random_state(stream) for stream, _ in streams]
        tape = local.tape
        try:
            current.capture, tape.on_gradients = self, self._note_gradients
            result = function(arguments)
        finally:
            current.capture = tape.on_gradients = None
        for (stream, name), state in zip(streams, before, strict=True):
            if random_state(stream) != state:
                raise RuntimeError(
                    f"capture: the function draws from `{name}`, so every call would get the same"
                    " numbers.\n  fix: use `lz.rand` and its kin, or pass the draws as arguments."
                )
        return result

    # What the library tells a trace.

    def fresh(self, numbers: Sequence[Any], action: Action) -> list[Any]:
        """Placeholders for numbers that an action gives anew at each call. None stays None."""
        self.actions.append(action)
        found: list[Any] = [None if x is None else self._number(x) for x in numbers]
        self.numbers += [(x, y) for x, y in zip(numbers, found, strict=True) if x is not None]
        return found

    def _number(self, x: Any) -> Tensor:
        y = Tensor(value := self._value(SCALAR_SPECS[type(x)], None))
        self.inputs[value] = y
        return y

    def key(self, key: int, generator: Generator) -> Any:
        """A random key. One from a copy of a generator, as in a checkpoint, may be a repeat."""
        if generator in self.counters:
            seed, counter = self.counters[generator]
            self.counters[generator] = seed, (counter + GOLDEN) % 2**64
            if key not in self.keys:
                self.draws.append(
                    partial(next_key, None if generator is self.default else generator)
                )
                self.keys[key] = self._number(key)
        return self.keys.get(key, key)

    def note_cleared(self, tensors: Iterable[Tensor]) -> None:
        """These gradients are about to be forgotten. If that comes first, they never matter."""
        if not self.differentiated and not self.actions:
            self.cleared.update(map(id, tensors))

    def _note_gradients(self, grads: dict[Any, Tensor], create_graph: bool) -> None:
        self.differentiated = True

    def require_reached(self, x: Any) -> None:
        if id(x) not in self.reach.seen:
            raise _unreached(f"a {type(x).__name__}")

    def record(self, op: Op, operands: Sequence[Any], static: Static) -> Any:
        if all(x.dtype.weak for x in operands if isinstance(x, Tensor)) and not static:
            # Arithmetic on number arguments keeps the range and the digits of Python's.
            operands = [
                from_array(np.array(x), SCALAR_SPECS[type(x)].dtype, self.device)
                if type(x) in SCALAR_SPECS
                else x
                for x in operands
            ]
        return super().record(op, operands, static)

    def compute(self, value: Value) -> NoReturn:
        if not self.is_open:
            super().compute(value)
        error = Diverted(
            "capture: Python cannot read a tensor or a number argument inside a captured function,"
            " as `if`, `item()`, `print`, `range` and a shape that depends on data would.\n"
            "  fix: use `lz.where`, or return the tensor and read it outside. Bind a number that"
            " is a size or a setting with `functools.partial`."
        )
        error.handler = self
        raise error

    # After the function.

    def finish(self, result: Any) -> tuple[Replay, list[Any], str | None]:
        """The step, the things that this call gives it, and why it cannot serve again, if so."""
        self._refuse_lost_effects(result)
        step = Replay()
        self.outputs: list[Tensor] = []
        self.named: list[Tensor] = []
        carried = self._carried()
        given = [*self.arguments, *(place.value for place in carried)]
        holders = [y for y, _ in self.stand_ins[: len(self.arguments)]] + given[
            len(self.arguments) :
        ]
        step.carried = [(place, (place.value._spec, None)) for place in carried]
        step.grads, step.new_grads = [], []
        graded = [h for h in self.held if isinstance(h.origin, Leaf) or h.grad is not None]
        used = {id(y) for y, value in self.stand_ins if value in self.slots}
        # A forward pass alone does not look at the gradients of the parameters that it uses.
        names = self.reach.code.attributes | self.reach.code.globals
        looks = self.differentiated or self.reach.undone or any(map(_GRADIENTS.search, names))
        unseen = {id(x) for x, _, value in self.cells.values() if value in self.slots and not looks}
        unseen |= self.cleared
        for held in graded:
            before = self.grads.get(id(held.x))
            if id(held.x) not in unseen or id(before) in used:
                given.append(None if before is None else held.grad)
                holders.append(before)
                step.grads.append((held.x, kind_of(given[-1])))
        numbers = [*self.numbers, *self.keys.items()]
        given += [number for number, _ in numbers]
        holders += [y for _, y in numbers]
        self.refs |= {id(y): Given(i) for i, y in enumerate(holders) if y is not None}

        rebound = {(id(place.holder), place.key) for place in carried}
        places = [p for p in self.reach.places if (id(p.holder), p.key) not in rebound]
        step.guards = Guards(places, self.reach.sized, self.reach.probes)
        fault = self._fault(step.guards)
        written = [
            (x, value)
            for x, value in [*((x, value) for x, _, value in self.cells.values()), *self.stand_ins]
            if base_value(x) is not value and id(x) in self.refs
        ]
        kept = self._kept() if fault else []
        self.refs |= {id(x): x for x in kept}
        self._refuse_unreached_writes(result)
        for _, value in written:
            self._slot(value)  # an error has to find the old value among the sources
        step.writes = [(self.refs[id(x)], self._written(x)) for x, _ in written]
        step.writes += [(x, self._written(x)) for x in kept]
        for held in self.held:
            if held.x.grad is not self.grads.get(id(held.x)) or id(held.x) in self.cleared:
                step.new_grads.append((held.x, self._gradient(held.x.grad)))
        step.rebinds = [(place, self._result(place.now())) for place in carried]
        step.result = mapped(self._result, result)
        if any(made.tracked for _, made in step.writes):
            fault = fault or "it gives history to a tensor that it closes over"

        trained = [x for x, _ in written] + kept
        step.trains = any(x._role is WEIGHT and x._origin is not None for x in trained)
        step.trains |= bool(self.numbers)
        step.differentiates, step.device = self.differentiated, self.device
        step.actions, step.draws, step.undone = self.actions, self.draws, self.reach.undone
        self._make_operation(step, once=fault is not None)
        dynamic = {id(place.value) for place in carried}
        step.tensors = [held.x for held in self.held if id(held.x) not in dynamic]
        self.rebound, self.kept = carried, kept
        step.generators = self.reach.generators
        # Between the steps of one native call, nothing is checked and nothing is handed to Python.
        changing = set(map(id, step.undone))
        step.repeats = not (
            carried
            or step.grads
            or result is not None
            or any(isinstance(x, Given) for x, _ in step.writes)
            or any(id(p.holder) in changing and p.key != "params" for p in places)
            or any(probe.name == "state" for probe in self.reach.probes)
        )
        return step, given, fault

    def _refuse_unreached_writes(self, result: Any) -> None:
        """A write to a tensor that outlives the call can be repeated only if that is reached."""
        written = [x for x, _, _ in self._left_behind() if id(x) not in self.refs]
        if any(x._role is not INPUT for x in written):
            raise _unreached("a parameter or a buffer")
        if written:
            known = Reach([*self.roots, result]).tensors
            known += [x.grad for x in known if x.grad is not None]
            if not set(map(id, map(cell_of, known))).issuperset(map(id, map(cell_of, written))):
                raise _unreached("a tensor")

    def _refuse_lost_effects(self, result: Any) -> None:
        if any(x.grad is not None for x in self.older):
            raise RuntimeError(
                "capture: backward() has reached history from before the call.\n"
                "  fix: detach() what is carried between steps, or compute it inside the function."
            )
        stand_ins = [_Held(y, value.spec, value, None, None, None) for y, value in self.stand_ins]
        if any(map(_has_moved, [*self.held, *stand_ins])):
            raise RuntimeError(
                "capture: the function gives a tensor from outside another storage or shape, as"
                " `x.data = y` does.\n  fix: write it in place, with `x.copy_(y)`."
            )
        for x in leaves(result):
            if not isinstance(x, (*PLAIN, Tensor)) and self._traced(
                Reach([x, getattr(x, "__dict__", None)]).tensors
            ):
                raise TypeError(
                    f"capture: cannot return tensors inside a {type(x).__name__}.\n"
                    "  fix: return them in a tuple, a list or a dict."
                )

    def _traced(self, tensors: Iterable[Any]) -> list[Tensor]:
        shaped = (x for x in tensors if isinstance(x, Tensor) and (x._value or x._alias))
        return list(filter(self.owns, shaped))

    def _carried(self) -> list[Place]:
        """The places, such as `self.state`, whose tensor the function replaces with a like one."""
        places = [p for p in self.reach.places if type(p.value) is Tensor]
        counts = Counter(id(p.value) for p in places)
        counts.update(id(cell_of(h.x)) for h in self.held if cell_of(h.x) is not h.x)
        origins = {id(held.x): held.origin for held in self.held}
        return [
            p
            for p in places
            if type(new := p.now()) is Tensor
            and new is not p.value
            and id(p.value) in self.cells
            and new._spec is p.value._spec is self.cells[id(p.value)][1].spec
            and origins[id(p.value)] is None
            and not (isinstance(p.value._alias, View) and p.value._alias.moves)
            and counts[id(p.value)] == 1 == counts[id(cell_of(p.value))]
            and not _has_history(new)
        ]

    def _fault(self, guards: Guards) -> str | None:
        if name := guards.broken():
            return f"it changes `{name}`"
        if any(x._value is not None for x in self.unshaped):
            return "it gives a parameter its shape"
        if self._traced(Reach(self.reach.logs).tensors):
            return "it appends a tensor to a list"
        if any(generator.words() != words for generator, words in self.counters.items()):
            return "it seeds a generator, or makes parameters"
        older = set(map(id, self.older))
        for x, _, _, _, origin, _ in self.held:
            if id(x) not in older and isinstance(x._origin, Leaf) != isinstance(origin, Leaf):
                return "it changes a tensor's `requires_grad`"
        return None

    def _kept(self) -> list[Tensor]:
        """New tensors that the function has left in its state, and that have no value yet."""
        found = Reach(self.roots).tensors
        found += [x.grad for x in found if id(x) not in self.refs and x.grad is not None]
        kept = [
            x for x in {id(x): x for x in self._traced(found)}.values() if id(x) not in self.refs
        ]
        for x in kept:
            if x._value is None or base_value(x) in self.inputs:
                x._value, x._alias = x._current(), None
        return kept

    def _slot(self, value: Value) -> None:
        if value not in self.slots:
            self.admit(value, INPUT)

    def _output(self, x: Tensor, tracked: bool) -> Made:
        y = plain(x)
        if y.dtype.weak:
            y = cast(y, dtypes.DEFAULTS[y.dtype.kind])
        self._slot(y._current())
        self.outputs.append(y if tracked else Tensor(y._current()))
        return Made(len(self.outputs) - 1, tracked)

    def _written(self, x: Tensor) -> Made:
        tracked = x._value is not None and not isinstance(x._origin, Leaf) and _has_history(x)
        return self._output(Tensor(base_value(x), x._origin), tracked)

    def _result(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.dtype.is_complex:
            raise TypeError("capture: cannot return a complex tensor: return `lz.view_as_real(x)`.")
        if id(x) not in self.refs:
            self.refs[id(x)] = self._output(x, _has_history(x))
            self.named.append(x)  # so that no other tensor gets its id
        return self.refs[id(x)]

    def _gradient(self, grad: Tensor | None) -> Any:
        if grad is None or not isinstance(grad._alias, Factored):
            return self._result(grad)
        factors = grad._alias.factors
        made = [self._output(Tensor(x), False) if isinstance(x, Value) else x for x in factors]
        return Product(grad._alias.call, made)

    def _make_operation(self, step: Replay, once: bool) -> None:
        step.tracked = any(y._origin is not None for y in self.outputs)
        if step.tracked and self.opaque:
            raise RuntimeError(
                "capture: a result's history passes through an autograd.Function or a hook, whose"
                " Python would not run.\n  fix: call backward() inside, or detach() the result."
            )
        if step.tracked and self.tied:
            raise Untraceable("two of its parameters share a storage")
        if not self.outputs:  # it may still have checks to make
            self._output(from_array(np.zeros(()), dtypes.float32, self.device), False)
        op, operands = self.operation(self.outputs)
        step.op = _provisional(op) if step.trains else op
        step.operands, step.filled, step.viewed = operands, [], []
        for position, x in enumerate(self.sources):
            source = self.inputs.get(x._current())
            if source is None:
                if not once and (x._role is not INPUT or self.outside):
                    raise _unreached("a parameter or a buffer")
            elif isinstance(place := self.refs[id(source)], Given):
                step.filled.append((position, place.position))
                operands[position] = None
            elif source._value is None:
                step.viewed.append((position, source))
            else:
                operands[position] = source
        step.weights = [i for i, x in enumerate(operands) if getattr(x, "_role", None) is WEIGHT]
        sizes = {x.numel() for x in self.sources if x._current() not in self.inputs}
        for array, name in self.reach.arrays:
            if array.nbytes <= _SMALL_ARRAY or array.size in sizes:
                self.reach.probe(np.ndarray.tobytes, array, "C", name)

    def restore(self, step: Replay) -> None:
        """Give every tensor its value back, so that the step can make the changes."""
        self._restore_tensors(keeps_leaves=True)
        for place in self.rebound:
            place.set(place.value)
        for x in self.kept:
            x._origin = x._origin if isinstance(x._origin, Leaf) else None
        step.traits, step.devices = traits(step.tensors), [x.device for x in step.tensors]
        step.note_sharing()

    def abandon(self) -> None:
        """Leave no sign of a call that has failed."""
        current.capture = local.tape.on_gradients = None
        self._restore_tensors(keeps_leaves=False)
        for x in self.unshaped:
            x.grad = None
        for place in self.reach.places:
            if place.now() is not place.value and self._traced(leaves(place.now())):
                place.set(place.value)
        for generator, words in self.seeded.items():
            generator._restart(*words)
        try:
            local.tape.flush()  # or an optimizer's new state would be committed later
        finally:
            self.undo.update()

    def _restore_tensors(self, keeps_leaves: bool) -> None:
        for held in self.held:
            if _has_moved(held):
                held.x._spec, held.x._value, held.x._alias = held.spec, held.own, held.alias
        for x, old, origin in self._left_behind():
            store(x, old)
            x._origin = origin if isinstance(origin, Leaf) else None
        for x, old, _ in self.cells.values():
            store(x, old)
        older = set(map(id, self.older))
        for held in self.held:
            x = held.x
            toggled = x._origin is None or isinstance(x._origin, Leaf)
            if id(x) in older or not (toggled and keeps_leaves):
                x._origin = held.origin
            x.grad = held.grad
        self.overwritten = {}
        self.__exit__(None)
        self.diverts = False

    def release(self) -> None:
        """Hold nothing, so that the step is free to overwrite the old values."""
        for name in ("held", "cells", "inputs", "leaves", "refs", "reach", "undo", "outputs"):
            delattr(self, name)
        del self.roots, self.arguments, self.tensors, self.named, self.grads, self.rebound


@lru_cache(64)
def _provisional(op: Subgraph) -> Subgraph:
    """The same operation, with writes that any error in its flush undoes."""
    twin = Subgraph(op.name, op.call.body)  # type: ignore[arg-type]
    twin.provisional = True
    return twin


def _has_moved(held: _Held) -> bool:
    """Whether a tensor has been given another storage, rather than been written."""
    x = held.x
    if x._spec is not held.spec:
        return True
    if x._alias is held.alias:
        return False
    if held.alias is not None and held.alias.storage is not None:
        return x._alias is not None or not isinstance(held.alias, View)
    return x._alias is not None and (x._value is None or x._alias.storage.bases[0]() is not x)


def _has_history(x: Tensor) -> bool:
    """Whether a backward pass could still start from a tensor."""
    origin = x._history()
    return origin is not None and all(node.rule is not RELEASED for node in behind([origin]))


def _unreached(what: str) -> RuntimeError:
    return RuntimeError(
        f"capture: the function uses {what} that it makes itself, or finds in a way that cannot be"
        " followed.\n  fix: make it outside, and pass its owner as an argument."
    )
