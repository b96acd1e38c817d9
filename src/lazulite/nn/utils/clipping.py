"""Gradient clipping. Each kind is one operation on all the gradients, and reads no value."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

from lazulite.core.record import Composite, composite
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign, assign_all
from lazulite.nn.module import Module
from lazulite.ops.complex_tensor import as_real
from lazulite.ops.creation import zeros
from lazulite.ops.elementwise import maximum
from lazulite.ops.promotion import cast, widened

Parameters = Module | Tensor | Iterable[Tensor]


@no_grad
def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that, as one vector, they have at most this norm. Return its old one.

    `error_if_nonfinite` reads the norm, and so runs the pending work. `foreach` changes nothing.
    """
    if not (float(norm_type) > 0 and max_norm >= 0):
        raise ValueError(
            f"clip_grad_norm_: needs norm_type above 0 and max_norm of 0 or more,"
            f" not {norm_type} and {max_norm}."
        )
    grads = _gradients(parameters)
    if not grads:
        return zeros(())
    grads = list(map(as_real, grads)) if float(norm_type) == 2 else grads
    norm, *clipped = _clip_norm(float(max_norm), *grads, power=float(norm_type))
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"clip_grad_norm_: the norm of the gradients is {norm.item()}.")
    for grad, new in zip(grads, clipped, strict=True):
        assign(grad, new)
    return norm


@no_grad
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of some tensors, taken as one vector."""
    if not float(norm_type) > 0:
        raise ValueError(f"get_total_norm: norm_type is above 0, not {norm_type}.")
    parts = [x for x in ([tensors] if isinstance(tensors, Tensor) else tensors) if x.numel()]
    norm = _total_norm(*parts, power=float(norm_type)) if parts else zeros(())
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"get_total_norm: the norm is {norm.item()}.")
    return norm


@no_grad
def clip_grads_with_norm_(
    parameters: Parameters, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for gradients whose norm is already known."""
    if grads := _gradients(parameters):
        assign_all(_scale_down, grads, [float(max_norm), total_norm], {})


def clip_grad_value_(
    parameters: Parameters, clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of the gradients to ±clip_value. `foreach` changes nothing."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: clip_value is 0 or more, not {clip_value}.")
    if grads := _gradients(parameters):
        assign_all(_clip_value, grads, [float(clip_value)], {})


def _gradients(parameters: Parameters) -> list[Tensor]:
    if isinstance(parameters, Module):
        parameters = parameters.parameters()
    params = [parameters] if isinstance(parameters, Tensor) else parameters
    return [param.grad for param in params if param.grad is not None and param.grad.numel()]


@composite
def _total_norm(*tensors: Tensor, power: float) -> Tensor:
    wide = [widened(x) for x in tensors]
    if power == math.inf:
        return functools.reduce(maximum, [x.abs().max() for x in wide])
    sums = [(x * x if power == 2 else x.abs() ** power).sum() for x in wide]
    return sum(sums[1:], sums[0]) ** (1 / power)


@Composite
def _scale_down(*operands: Tensor) -> tuple[Tensor, ...]:
    *grads, most, norm = operands
    factor = (most / (norm + 1e-6)).clamp(max=1)
    return tuple(cast(widened(grad) * factor, grad.dtype) for grad in grads)


@composite
def _clip_norm(most: Any, *grads: Tensor, power: float) -> tuple[Tensor, ...]:
    norm = _total_norm(*grads, power=power)
    return norm, *_scale_down.function(*grads, most, norm)


@Composite
def _clip_value(*operands: Tensor) -> tuple[Tensor, ...]:
    *grads, most = operands
    return tuple(grad.clamp(-most, most) for grad in grads)
