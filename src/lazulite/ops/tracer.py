"""Tracing a user's function, which may close over tensors, into one differentiable operation.

The function runs as plain Python on placeholders. Each operation that depends on one is diverted
here, and all others run as usual. So the function may read, keep or write whatever does not depend
on its placeholders, and it may take gradients inside.
"""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lazulite.core.cache import Cache
from lazulite.core.devices import Device
from lazulite.core.errors import DeviceError, Diverted, OtherDevice
from lazulite.core.ir.graph import Call, Graph, Op, Spec, Static, Subgraph
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.job import INPUT, PENDING, Role
from lazulite.core.record import composite, gradient_of, record
from lazulite.core.recording.tape import Tape, local, record_values
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import LEAF, GradNode
from lazulite.core.tensors.tensor import Alias, Tensor
from lazulite.core.tensors.tracing import Trace
from lazulite.core.tensors.views import plain
from lazulite.core.tensors.writes import base_value, store
from lazulite.ops.complex_tensor import is_complex_data
from lazulite.ops.replaying import replay

# Where an operand's gradient goes: a slot, or ~i for the i-th history from outside, or nowhere.
Link = int | None

_depths = itertools.count()
_operations: Cache[tuple[Any, ...], Subgraph] = Cache(100_000)


class Tracer(Tape):
    """The operations that depend on some placeholders. Use it in a `with` block."""

    diverts = True

    def __init__(self, name: str, device: Device) -> None:
        super().__init__()
        self.name, self.device = name, device
        self.depth = next(_depths)  # of two tracers, the later one takes an operation on both
        self.is_open = True
        self.links: dict[int, tuple[Link, ...]] = {}  # for each call with history, by first slot
        self.homes: dict[GradNode, int] = {}
        self.sources: list[Tensor] = []  # the placeholders and the values from outside, in turn
        self.outside: list[Tensor] = []  # the tensors from outside whose history was used
        self.opaque: list[GradNode] = []  # users' own gradient rules, which no graph can hold
        self.overwritten: dict[int, tuple[weakref.ref[Tensor], Value, GradNode | None]] = {}

    def placeholder(self, spec: Spec, requires_grad: bool = False) -> Tensor:
        """A new input, which is the last of `sources` so far."""
        value, origin = Value(spec, PENDING, self), GradNode(LEAF, ()) if requires_grad else None
        slot = self.admit(value, INPUT)
        if origin is not None:
            self.homes[origin] = slot
        return Tensor(value, origin)

    def owns(self, x: Tensor) -> bool:
        """Whether a tensor depends on a placeholder."""
        return base_value(x).tape is self

    # What any tape does.

    def admit(self, value: Value, role: Role) -> int:
        if value.tape.diverts and value.tape.depth > self.depth:  # type: ignore[attr-defined]
            value.stored()
        if value.device is not self.device:
            raise OtherDevice
        self.calls.append(role)
        self.sources.append(_with_role(value, role))
        return self.slots.setdefault(value, len(self.slots))

    def use(self, device: Device) -> None:
        if device is not self.device:
            raise DeviceError(f"{self.name}: works on {self.device}, and cannot use {device} too.")

    def flush(self, awaited: bool = False) -> None:
        pass

    def compute(self, value: Value) -> NoReturn:
        if not self.is_open:
            raise RuntimeError(
                f"this tensor was made inside {self.name}, and has no value outside it.\n"
                "  fix: return it from the function."
            )
        error = Diverted(
            f"{self.name}: Python cannot read a tensor that depends on the function's inputs, as"
            " `if`, `item()`, `print` and a shape that depends on data would.\n"
            "  fix: use `lz.where`, or return the tensor and read it outside."
        )
        error.handler = self
        raise error

    # What `Diverted` hands over.

    def _as_current(self, function: Callable[..., Any], *args: Any) -> Any:
        outer = local.tape
        self.grad_enabled, self.precision = outer.grad_enabled, outer.precision
        try:
            local.tape = self
            return function(*args)
        finally:
            local.tape = outer

    def record_values(self, call: Call, operands: Sequence[Any]) -> list[Value]:
        values: list[Value] = self._as_current(record_values, call, operands)
        return values

    def record(self, op: Op, operands: Sequence[Any], static: Static) -> Any:
        if any(map(is_complex_data, operands)):
            return Alias.complex.record(op, operands, static)
        try:
            operands = [_resolved(x) for x in operands]
        except Diverted as diverted:
            return diverted.handler.record(op, operands, static)
        result = self._as_current(record, op, operands, static)
        outputs: Any = (result,) if isinstance(result, Tensor) else result
        origin = next((y._origin for y in outputs if y._origin is not None), None)
        if origin is not None and outputs[0]._value.tape is self:
            first = self.slots[outputs[0]._value]
            self.links[first] = tuple([self._link(x) for x in operands if x is not None])
            self.homes[origin.parents[0] if type(origin.rule) is int else origin] = first
        return result

    def note_write(self, target: Tensor, owner: Tensor, old: Value) -> None:
        """Remember what a tensor held, before it gets a value that cannot outlive the trace."""
        if old.tape is not self:
            storage = target._alias and target._alias.storage
            for x in [owner, *(storage.holders() if storage else ())]:
                self.overwritten[id(x)] = (weakref.ref(x), old, x._origin)

    def _link(self, x: Any) -> Link:
        origin = x._origin if isinstance(x, Tensor) else None
        if origin is None:
            return None
        if origin in self.homes:
            return self.homes[origin]
        position = origin.unhooked()
        if type(position) is int and origin.parents[0] in self.homes:
            return self.homes[origin.parents[0]] + position
        if x._value.tape is not self:
            self.homes[origin] = ~len(self.outside)
            self.outside.append(Tensor(x._value, origin))
            return self.homes[origin]
        if origin.parents:
            self.opaque.append(origin)
        return None  # it is a leaf, made for a gradient that is taken inside

    def operation(self, outputs: Sequence[Tensor]) -> tuple[Subgraph, list[Any]]:
        """What computes these outputs, and its operands, of which `sources` are the first.

        Gradients pass through it as they would have through the function, but for `opaque` rules.
        """
        outputs = [plain(y) for y in outputs]
        ends = tuple((self.slots[y._current()], self._link(y)) for y in outputs)
        tracked = any(link is not None for _, link in ends)
        links, outside = (self.links, self.outside) if tracked else ({}, [])
        specs = tuple([x._spec for x in (*self.sources, *outside)])
        key = (*self.calls, *self.operands, *links.items(), ends, specs)
        op = _operations.get(key, len(key))
        if op is None:
            graph = _differentiable(self, links, [x._spec for x in outside], ends)
            op = _operations.put(key, Subgraph(self.name, graph), len(key))
        return op, [*self.sources, *self.scalars, *outside]

    def __enter__(self) -> Tracer:
        return self

    def __exit__(self, kind: Any, *details: object) -> None:
        self.is_open, self.slots, self.sources, self.outside, self.homes = False, {}, [], [], {}
        if self._left_behind():
            gc.collect()  # a temporary may be part of a cycle
        lasting = self._left_behind()
        for x, old, origin in lasting:
            store(x, old)
            x._origin = origin
        self.overwritten = {}
        if lasting and kind is None:
            raise RuntimeError(
                f"{self.name}: the function wrote to a tensor of shape {lasting[0][0].shape} from"
                " outside it, which cannot hold a value for each input.\n"
                "  fix: pass that tensor as an argument. For batch norm, use eval() or GroupNorm."
            )

    def _left_behind(self) -> list[tuple[Tensor, Value, GradNode | None]]:
        found = ((ref(), old, origin) for ref, old, origin in self.overwritten.values())
        return [(x, old, origin) for x, old, origin in found if x is not None and self.owns(x)]


def _resolved(x: Any) -> Any:
    return plain(x) if isinstance(x, Tensor) and x._value is None else x


def _with_role(value: Value, role: Any) -> Tensor:
    x = Tensor(value)
    if role is not INPUT:
        x._role = role
    return x


@composite
def _grafted(value: Tensor, history: Tensor) -> Tensor:
    """`value`, whose gradient goes to `history`."""
    return value


@gradient_of(_grafted)
def _grafted_gradient(grad: Tensor, *others: Tensor) -> tuple[None, Tensor]:
    return None, grad


def _differentiable(
    tracer: Tracer,
    links: dict[int, tuple[Link, ...]],
    outside: list[Spec],
    ends: Sequence[tuple[int, Link]],
) -> Graph:
    """The graph of the values, with the paths that history took written into it."""
    graph, _, _, in_graph = tracer.decoded()
    on_tape = {inner: slot for slot, inner in in_graph.items()}
    trace = Trace([*graph.inputs, *outside])
    known, histories = trace.inputs[: len(graph.inputs)], trace.inputs[len(graph.inputs) :]

    def linked(slot: int, link: Link) -> Tensor:
        x = known[slot]
        if link is None:
            return StopGradient()(x) if x.dtype.is_floating_point else x
        history = histories[~link] if link < 0 else known[in_graph[link]]
        return x if history is x else _grafted(x, history)

    def run() -> list[Tensor]:
        for (call, slots), own in graph.numbered():
            found = links.get(on_tape[own[0]])
            operands = map(linked, slots, found) if found else map(known.__getitem__, slots)
            known.extend(replay(call, list(operands)))
        return [linked(in_graph[slot], link) for slot, link in ends]

    return trace.graph(trace.run(run)).pruned()
