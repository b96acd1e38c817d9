"""Moving tensors between devices, and choosing the device for an operation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lazulite.core import devices
from lazulite.core.devices import CPU, Device
from lazulite.core.ir import dtypes
from lazulite.core.recording.tape import local, switch_to
from lazulite.core.tensors.history import Custom, GradNode, released
from lazulite.core.tensors.tensor import Tensor, from_array


def moved(x: Tensor, device: Device) -> Tensor:
    """`x` if it is on the device, and else a copy there, whose gradient is moved back."""
    source, tape = x.device, local.tape
    if source is device or tape.tracing:
        return x
    value = x._current()  # held while reading, so that no flush reuses its buffer
    result = from_array(value.stored().read(), x.dtype, device)

    def to(node: GradNode, grads: Sequence[Any]) -> list[Tensor]:
        return [moved(grads[0], source)]

    if x._origin is not None and tape.grad_enabled:
        rule = Custom(to, outputs=1, saves=False)
        result._origin = GradNode(rule, (x._origin,)) if x._origin.intact() else released()
    return result


def accepted(array: Any, device: Device) -> Tensor:
    """An array that was passed in place of a tensor, as one."""
    return from_array(array, device.nearest(dtypes.as_dtype(array.dtype)), device)


def _follows(x: Tensor) -> bool:
    """Whether a tensor joins the other operands on their device, as it does in PyTorch."""
    return not x.ndim and x.device is CPU


def home(operands: Iterable[Any], otherwise: Device | None = None) -> Device:
    """Where arrays and lists go that are used with these operands: to the tensors among them."""
    found = otherwise or devices.default
    for x in operands:
        if isinstance(x, Tensor):
            if not _follows(x):
                return x.device
            found = CPU
    return found


def gathered(name: str, operands: Sequence[Any]) -> list[Any]:
    """The operands on one device, with the tape ready to record there."""
    device = home(operands)
    operands = [moved(x, device) if isinstance(x, Tensor) and _follows(x) else x for x in operands]
    switch_to(name, [(x._spec, x.device) for x in operands if isinstance(x, Tensor)])
    return operands
