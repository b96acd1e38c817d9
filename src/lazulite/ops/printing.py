"""Tensors as text, laid out as PyTorch does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.ir import dtypes
from lazulite.core.tensors.history import RELEASED, VJP, Custom, GradNode
from lazulite.core.tensors.tensor import Tensor, method

_PREFIX = "tensor("
_THRESHOLD = 1000  # a tensor with more elements shows only its edges
_EDGE = 3
_WIDTH = 80


def _shown(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if array.size > _THRESHOLD:
        for dim, size in enumerate(array.shape):
            if size > 2 * _EDGE:
                array = array.take(np.r_[:_EDGE, -_EDGE:0], dim)
    return array.ravel()


def _float_style(numbers: np.ndarray[Any, Any]) -> Callable[[Any], str]:
    """One notation for all: whole numbers, four decimals, or scientific if the range is wide."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    if sizes.size and (sizes.max() / 1000 > sizes.min() or sizes.max() > 1e8 or sizes.min() < 1e-4):
        return "{:.4e}".format
    return ("{:#.0f}" if (sizes == np.ceil(sizes)).all() else "{:.4f}").format


def _contents(x: Tensor) -> str:
    array = x.numpy().astype(np.float64) if x.dtype.is_floating_point else x.numpy()
    numbers = _shown(array)
    style: Callable[[Any], str] = str
    if x.dtype.is_floating_point:
        style = _float_style(numbers)
        numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    width = max((len(style(number)) for number in numbers), default=1)
    return np.array2string(
        array,
        max_line_width=_WIDTH,
        separator=", ",
        prefix=_PREFIX,
        formatter={"all": lambda number: style(number).rjust(width)},
        threshold=_THRESHOLD,
        edgeitems=_EDGE,
    )


def _operation(step: GradNode) -> str:
    rule = step.unhooked()
    if isinstance(rule, int):
        return _operation(step.parents[0])
    if isinstance(rule, Custom):
        return getattr(rule.backward, "__name__", "")
    name = rule.call.op.name if isinstance(rule, VJP) else "released" * (rule is RELEASED)
    return name.title().replace("_", "")


def _grad_fn(x: Tensor) -> str | None:
    """The name of the last step in the history of `x`, or None for a leaf."""
    return None if x.is_leaf or x._origin is None else f"<{_operation(x._origin)}Backward>"


Tensor.grad_fn = property(_grad_fn)  # type: ignore[attr-defined]


@method()
def __repr__(x: Tensor) -> str:
    if x._current().tape.tracing:
        return f"{_PREFIX}{x._spec})"  # inside a composite there are no values
    empty = not x._spec.size
    parts = ["[]" if empty else _contents(x)]
    if x.device is not devices.default:
        parts.append(f"device={x.device.name!r}")
    if empty and x.ndim != 1:
        parts.append(f"size={x.shape}")
    if x.dtype not in ((dtypes.float32,) if empty else dtypes.DEFAULTS.values()):
        parts.append(f"dtype={x.dtype}")
    if x.requires_grad:
        parts.append("requires_grad=True" if x.is_leaf else f"grad_fn={x.grad_fn}")
    return f"{_PREFIX}{', '.join(parts)})"


@method()
def __format__(x: Tensor, spec: str) -> str:
    return object.__format__(x, spec) if x.ndim else format(x.item(), spec)
