"""Recording: the one entry point through which every operation reaches the tape.

This is the hot path of every training step, so it is written flat, with few calls.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lazulite.core import devices
from lazulite.core.arrays import unwrapped
from lazulite.core.autodiff.vjp import vjp_of
from lazulite.core.errors import Diverted, DTypeError, OtherDevice
from lazulite.core.ir import dtypes
from lazulite.core.ir.composite import Composite, composite, gradient_of
from lazulite.core.ir.graph import NO_STATIC, SCALAR_SPECS, Op, Recorder, Static
from lazulite.core.ir.primitives import Constant, Extent
from lazulite.core.ir.symbolic import is_symbolic
from lazulite.core.job import PENDING, SCALAR
from lazulite.core.recording.tape import HARD_VALUES, call_for, family_of, local
from lazulite.core.recording.values import Value
from lazulite.core.tensors import placement
from lazulite.core.tensors.history import GradNode, output_of, released, releases
from lazulite.core.tensors.tensor import Alias, Tensor, from_array
from lazulite.core.tensors.tracing import trace

__all__ = [
    "Composite",
    "call_for",
    "composite",
    "family_of",
    "gradient_of",
    "record",
    "record_on",
    "trace",
]

_new = object.__new__  # and then set the fields: a call of `__init__` would cost as much again


def record(op: Op, operands: Sequence[Any], static: Static = NO_STATIC) -> Any:
    """Add one operation to the tape, and return its pending result: a tensor, or a tuple of them.

    Operands are tensors, arrays, Python numbers or None. Numbers are run-time arguments, so their
    values never reach the key. `static` holds whatever the operation may branch on.
    """
    tape = local.tape
    slots = tape.slots
    key: list[Any] = [op, tape.precision]
    read: list[int] = []
    inputs: list[Any] = []
    parents: list[GradNode] = []
    scalars: tuple[Any, ...] = ()
    needs = 0
    for x in operands:
        if isinstance(x, Tensor):
            value = x._value or (x._alias.recorded(x, tape) if x._alias else None)
            if value is None:
                return _record_with_views(op, operands, static)
            try:
                read.append(slots[value] if value in slots else tape.admit(value, x._role))
            except OtherDevice:
                return record(op, placement.gathered(op.name, operands), static)
            except Diverted as diverted:
                return diverted.handler.record(op, operands, static)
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
                return record(op, _as_operands(op, operands), static)
            read.append(SCALAR)
            key.append(spec)
            inputs.append(x)
            scalars += (x,)
    call = tape.known.get((*key, *static.items()) if static else tuple(key))
    if call is None:
        if tape.watcher is not None:
            return tape.watcher(op, operands, static)
        call = call_for(op, key[2 : len(operands) + 2], static, tape.precision)
    if scalars and call.outputs[0].dtype.weak:  # a result of numbers alone needs a real type
        return record(op, list(map(_as_tensor, operands)), static)

    value = _new(Value)
    start = len(slots)
    if call.simple and start <= HARD_VALUES and tape.slots is slots:  # `append`, in its usual case
        value.spec = call.simple
        value.buffer = PENDING
        value.tape = tape
        value.call = call
        slots[value] = start
        tape.operands += read
        tape.calls += (call,)
        if scalars:
            tape.scalars += scalars
        outputs: Any = [value]
    elif (outputs := tape.append(slots, call, read, scalars)) is None:
        return record(op, operands, static)

    node = None
    if needs and tape.grad_enabled and call.differentiable:
        vjp = call.vjps.get(needs) or vjp_of(call, needs)
        node = _new(GradNode)
        node.rule = vjp
        node.parents = parents
        node.saved = vjp.pick(inputs + outputs)
        node.checked = now = releases.count
        for parent in parents:
            if parent.checked < now and not parent.intact():
                node = released()
                break
    if not call.single:
        return _several(outputs, node)
    result = _new(Tensor)
    result._value = value = outputs[0]
    result._spec = value.spec
    result._origin = node
    result._alias = result.grad = None
    return result


def _several(outputs: list[Value], node: GradNode | None) -> tuple[Tensor, ...]:
    if node is None:
        return tuple(map(Tensor, outputs))
    results = []
    for position, value in enumerate(outputs):
        origin = output_of(node, position) if value.spec.dtype.is_floating_point else None
        results.append(Tensor(value, origin))
    return tuple(results)


def record_on(device: Any, op: Op, operands: Sequence[Any], static: Static) -> Tensor:
    """`record` for an operation that may have no tensor to follow. None is the default device."""
    if getattr(static.get("dtype"), "is_complex", False):
        return Alias.complex.create(device, op, operands, static)
    if local.tape.tracing:
        return record(op, operands, static)
    device = devices.device(device)
    if operands:
        operands = [placement.moved(x, device) if isinstance(x, Tensor) else x for x in operands]
    local.tape.use(device)
    result = placement.moved(record(op, operands, static), device)
    device.check(result._spec.dtype)
    return result


def _record_with_views(op: Op, operands: Sequence[Any], static: Static) -> Any:
    """Views record their own moves, and that may flush: so resolve them before taking slots."""
    try:
        resolved = [
            Tensor(x._current(), x._origin) if isinstance(x, Tensor) and x._value is None else x
            for x in operands
        ]
    except Diverted as diverted:
        return diverted.handler.record(op, operands, static)
    return record(op, resolved, static)


def _as_operands(op: Op, operands: Sequence[Any]) -> list[Any]:
    return [_as_operand(op, x, operands) for x in operands]  # inside `record`, it would make cells


def _as_operand(op: Op, x: Any, operands: Sequence[Any]) -> Any:
    if x is None or isinstance(x, Tensor):
        return x
    if isinstance(x := unwrapped(x), complex | np.ndarray | np.generic) and np.iscomplexobj(x):
        return Alias.complex.operand(x, placement.home(operands))
    if isinstance(x, np.ndarray):
        return placement.accepted(x, placement.home(operands))
    if is_symbolic(x):
        return Extent(x)()
    if isinstance(x, np.generic):
        x = x.item()
    kind = next((kind for kind in SCALAR_SPECS if isinstance(x, kind)), None)
    if kind is None:
        raise DTypeError(f"{op.name}: expected a tensor or a number, not {type(x).__name__}.")
    if kind is int and not -(2**63) <= x < 2**63:
        raise OverflowError(f"{op.name}: {x} does not fit in 64 bits.")
    if local.tape.tracing:
        return Constant(kind(x), SCALAR_SPECS[kind].dtype)()
    if x == -(2**63) and kind is int:
        return from_array(np.array(x), dtypes.weak_int, placement.home(operands))
    return kind(x)


def _as_tensor(x: Any) -> Any:
    spec = SCALAR_SPECS.get(x.__class__)
    return x if spec is None else from_array(np.array(x), dtypes.DEFAULTS[spec.dtype.kind])


Op.recorder = cast(Recorder, sys.modules[__name__])
