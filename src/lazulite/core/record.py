"""Recording: the one entry point through which every operation reaches the tape.

This is the hot path of every training step, so it is written flat, with few calls.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from types import MappingProxyType
from typing import Any, TypeVar, cast

import numpy as np

from lazulite.core import devices
from lazulite.core.errors import DTypeError, OtherDevice, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Call, Graph, Op, Spec
from lazulite.core.job import INPUT, SCALAR, decode
from lazulite.core.lines import users_line
from lazulite.core.recording.tape import HARD_VALUES, PENDING, Tape, Value, known_calls, local
from lazulite.core.tensors import placement
from lazulite.core.tensors.history import VJP, GradNode, released, releases
from lazulite.core.tensors.tensor import Tensor, from_array

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

NO_STATIC: Mapping[str, Any] = MappingProxyType({})
SCALAR_SPECS: dict[type, Spec] = {
    bool: Spec((), dtypes.weak_bool),
    int: Spec((), dtypes.weak_int),
    float: Spec((), dtypes.weak_float),
}

_new = object.__new__  # and then set the fields: a call of `__init__` would cost as much again


def record(op: Op, operands: Sequence[Any], static: Mapping[str, Any] = NO_STATIC) -> Any:
    """Add one operation to the tape, and return its pending result: a tensor, or a tuple of them.

    Operands are tensors, arrays, Python numbers or None. Numbers are run-time arguments, so their
    values never reach the key. `static` holds whatever the operation may branch on.
    """
    tape = local.tape
    places = tape.places
    key: list[Any] = [op, tape.precision]
    entry: list[Any] = [None]
    inputs: list[Any] = []
    parents: list[GradNode] = []
    scalars: tuple[Any, ...] = ()
    needs = 0
    for x in operands:
        if isinstance(x, Tensor):
            value = x._value
            if value is None:
                return _record_with_views(op, operands, static)
            try:
                entry.append(places[value] if value in places else tape.admit(value, x._role))
            except OtherDevice:
                return record(op, placement.gathered(op.name, operands), static)
            key.append(value.spec)
            if x._origin is not None:
                needs |= 1 << len(inputs)
                parents.append(x._origin)
            inputs.append(value)
        elif x is None:
            key.append(None)
        else:
            spec = SCALAR_SPECS.get(type(x))
            if spec is None or tape.tracing or (type(x) is int and x.bit_length() > 63):
                return record(op, [_as_operand(op, y, operands) for y in operands], static)
            entry.append(SCALAR)
            key.append(spec)
            inputs.append(x)
            scalars += (x,)
    if static:
        key += static.items()
    call = tape.calls.get(tuple(key))
    if call is None:
        if tape.watcher is not None:
            return tape.watcher(op, operands, static)
        call = _bind(tuple(key), len(operands), static)
    entry[0] = call
    if scalars and call.outputs[0].dtype.weak:  # a result of numbers alone needs a real type
        return record(op, list(map(_as_tensor, operands)), static)
    outputs = append(tape, places, entry, scalars)
    if outputs is None:
        return record(op, operands, static)

    step = None
    if needs and tape.grad_enabled and call.differentiable:
        vjp = call.vjps.get(needs) or vjp_of(call, needs)
        step = _new(GradNode)
        step.rule = vjp
        step.parents = parents
        step.saved = vjp.pick(inputs + outputs)
        step.checked = now = releases.count
        for parent in parents:
            if parent.checked < now and not parent.intact():
                step = released()
                break
    if not call.single:
        return _several(outputs, step)
    result = _new(Tensor)
    result._value = value = outputs[0]
    result._spec = value.spec
    result._origin = step
    result._alias = result.grad = None
    return result


def _several(outputs: list[Value], step: GradNode | None) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(value, output_of(step, i) if step and value.spec.dtype.is_floating_point else None)
        for i, value in enumerate(outputs)
    )


def record_values(call: Call, operands: Sequence[Any]) -> list[Value]:
    """`record` for values and numbers that are known to fit a call, and need no history."""
    tape = local.tape
    places = tape.places
    entry: list[Any] = [call]
    scalars = []
    for x in operands:
        if x in places:
            entry.append(places[x])
        elif type(x) is Value:
            try:
                entry.append(tape.admit(x, INPUT))
            except OtherDevice:
                placement.switch_to(call.op.name, operands)
                return record_values(call, operands)
        else:
            entry.append(SCALAR)
            scalars.append(x)
    return append(tape, places, entry, scalars) or record_values(call, operands)


def record_on(device: Any, op: Op, operands: Sequence[Any], static: Mapping[str, Any]) -> Tensor:
    """`record` for an operation that may have no tensor to follow. None is the default device."""
    if local.tape.tracing:
        return record(op, operands, static)
    device = devices.device(device)
    operands = [placement.moved(x, device) if isinstance(x, Tensor) else x for x in operands]
    local.tape.use(device)
    result = placement.moved(record(op, operands, static), device)
    device.check(result.dtype)
    return result


def call_for(op: Op, specs: Sequence[Spec | None], static: Mapping[str, Any]) -> Call:
    """What `record` would add to the tape for operands with these specs."""
    key = (op, None, *specs, *static.items())
    return known_calls.recent.get(key) or _bind(key, len(specs), static)


def _record_with_views(op: Op, operands: Sequence[Any], static: Mapping[str, Any]) -> Any:
    """Views record their own moves, and that may flush: so resolve them before taking places."""
    resolved = [
        Tensor(x._current(), x._origin) if isinstance(x, Tensor) and x._value is None else x
        for x in operands
    ]
    return record(op, resolved, static)


def append(
    tape: Tape, places: dict[Value, int], entry: list[Any], scalars: Sequence[Any]
) -> list[Value] | None:
    """Add a call and its operands' `places` to the tape, and return the values that it will give.

    Returns None, and adds nothing, if the tape has been used meanwhile: by a signal handler or
    finalizer, or by a flush because it is full.
    """
    call = entry[0]
    start = len(places)
    if start > HARD_VALUES and not tape.tracing and start > 2 * len(entry):
        tape.flush()
    if call.checks and not tape.tracing:
        tape.sites[start] = users_line()
    outputs = []
    for spec in call.outputs:
        value = _new(Value)
        value.spec = spec
        value.buffer = PENDING
        value.tape = tape
        outputs.append(value)
    numbered = None if call.single else zip(outputs, count(start))
    if len(places) != start or tape.places is not places:
        return None
    # Nothing is called between the changes to the tape, so Ctrl-C cannot come between them.
    if numbered is None:
        places[value] = start
    else:
        places |= numbered
    tape.scalars += scalars
    tape.entries += entry
    return outputs


def output_of(step: GradNode, position: int) -> GradNode:
    """The origin of one output of an operation that has several."""
    return released() if step.checked < 0 else GradNode(position, (step,))


def _bind(key: tuple[Any, ...], arity: int, static: Mapping[str, Any]) -> Call:
    call = known_calls.get(key)
    if call is None:
        op, precision, *specs = key[: arity + 2]
        call = known_calls.put(key, op.bind(specs, static))
        if not isinstance(op, Subgraph):  # a gradient keeps the precision of its forward pass
            call.precision = precision
    return call


def _as_operand(op: Op, x: Any, operands: Sequence[Any]) -> Any:
    if x is None or isinstance(x, Tensor):
        return x
    if isinstance(x, np.ndarray):
        return placement.accepted(x, placement.home(operands))
    if isinstance(x, np.generic):
        x = x.item()
    kind = next((kind for kind in SCALAR_SPECS if isinstance(x, kind)), None)
    if kind is None:
        raise DTypeError(f"{op.name}: expected a tensor or a number, not {type(x).__name__}.")
    if kind is int and not -(2**63) <= x < 2**63:
        raise OverflowError(f"{op.name}: {x} does not fit in 64 bits.")
    if local.tape.tracing:
        from lazulite.core.ir.primitives import Constant

        return Constant(kind(x), SCALAR_SPECS[kind].dtype)()
    if x == -(2**63) and kind is int:
        return from_array(np.array(x), dtypes.weak_int, placement.home(operands))
    return kind(x)


def _as_tensor(x: Any) -> Any:
    spec = SCALAR_SPECS.get(x.__class__)
    return x if spec is None else from_array(np.array(x), dtypes.DEFAULTS[spec.dtype.kind])


def vjp_of(call: Call, needs: int, present: tuple[bool, ...] | None = None) -> VJP:
    """The gradient of a call for the inputs in `needs`, from those of the outputs `present`."""
    from lazulite.core.autodiff.vjp import differentiate

    key = needs if present is None else (needs, present)
    if key not in call.vjps:
        call.vjps[key] = differentiate(call, needs, present)
    return call.vjps[key]


class Trace:
    """The tensors of a composite being expanded. They have specs, and never values."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self.tape = Tape(tracing=True)
        self.inputs = [Tensor(Value(spec, PENDING, self.tape)) for spec in specs]
        self.tape.places = {x._current(): place for place, x in enumerate(self.inputs)}
        self.tape.entries = [INPUT] * len(specs)

    def run(self, function: Callable[[], Result]) -> Result:
        """Record a function's operations here. Ctrl-C could skip the end of a `with` block."""
        outer = local.tape
        try:
            local.tape = self.tape
            return function()
        finally:
            local.tape = outer

    def place(self, x: Tensor) -> int:
        value = x._current()
        return self.tape.places[value] if value.tape is self.tape else self.tape.admit(value, INPUT)

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        graph = decode(self.tape.entries, [value.spec for value in self.tape.places]).graph
        return graph._replace(outputs=tuple(map(self.place, outputs)))


def with_gaps(operands: Sequence[Spec | None], inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """The inputs in their operands' positions, with None for each operand that is absent."""
    present = iter(inputs)
    return [None if spec is None else next(present) for spec in operands]


class Composite:
    """A pure function of tensors that is recorded as one operation."""

    provisional = False  # whether any error in the same flush undoes the writes of its results

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        self.name = name or function.__name__.lstrip("_")
        self.gradient: Callable[..., Any] | None = None

    def bind(self, operands: Sequence[Spec | None], static: Mapping[str, Any]) -> Call:
        trace = Trace(list(filter(None, operands)))
        try:
            result = trace.run(lambda: self.function(*with_gaps(operands, trace.inputs), **static))
        except (ShapeError, DTypeError) as error:
            raise error.with_traceback(None) from None  # its frames are the library's own
        single = isinstance(result, Tensor)
        body = trace.graph([result] if single else result).pruned()
        outputs = result._spec if single else tuple(x._spec for x in result)
        checks = any(equation.call.checks for equation in body.equations)
        return Call(self, operands, dict(static), outputs, body, checks)


class Subgraph:
    """A graph that is recorded as one operation, with a tuple of results."""

    gradient = None

    def __init__(self, name: str, graph: Graph) -> None:
        self.name = name
        specs = graph.specs()
        outputs = tuple(specs[place] for place in graph.outputs)
        checks = any(equation.call.checks for equation in graph.equations)
        self.call = Call(self, graph.inputs, NO_STATIC, outputs, graph, checks)

    def bind(self, operands: Sequence[Spec | None], static: Mapping[str, Any]) -> Call:
        assert tuple(operands) == self.call.operands
        return self.call


def composite(function: Function) -> Function:
    """Record a function as one operation, and run its body only for shapes not seen before.

    Positional arguments are operands: tensors, None, or Python numbers, which the body sees as 0-d
    tensors of a weak type. Keyword arguments are static: they must be hashable, and the body may
    branch on them. It returns a tensor or a tuple of tensors, and must not read any value.
    """
    op = Composite(function)

    @functools.wraps(function)
    def recorded(*operands: Any, **static: Any) -> Any:
        return record(op, operands, static)

    recorded.op = op  # type: ignore[attr-defined]
    return cast(Function, recorded)


def gradient_of(recorded: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a composite its own rule, `rule(grad, out, *operands, **static)`.

    It returns a gradient or None for each operand, from the first on. With several outputs, `grad`
    and `out` are tuples. History keeps only the operands and outputs that the rule uses.
    """

    def attach(rule: Function) -> Function:
        recorded.op.gradient = rule  # type: ignore[attr-defined]
        return rule

    return attach
