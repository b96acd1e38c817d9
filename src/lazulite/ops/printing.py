"""Tensors as text, laid out as PyTorch does."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.autodiff.vjp import VJP
from lazulite.core.ir import dtypes
from lazulite.core.tensors.history import RELEASED, Custom, GradNode
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.limits import get_default_dtype

__all__ = ["set_printoptions"]

_PREFIX = "tensor("
_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
_options = SimpleNamespace(**_PROFILES["default"], sci_mode=None)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. One with over `threshold` elements shows only its edges."""
    given = zip(_PROFILES["default"], (precision, threshold, edgeitems, linewidth), strict=True)
    vars(_options).update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    vars(_options).update((name, value) for name, value in given if value is not None)


def _shown(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    edge = _options.edgeitems
    if array.size > _options.threshold:
        for dim, size in enumerate(array.shape):
            if size > 2 * edge:
                array = array.take(np.r_[:edge, -edge:0], dim)
    return array.ravel()


def _float_style(numbers: np.ndarray[Any, Any]) -> Callable[[Any], str]:
    """One notation for all: whole numbers, four decimals, or scientific if the range is wide."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    wide = sizes.size and (
        sizes.max() / 1000 > sizes.min() or sizes.max() > 1e8 or sizes.min() < 1e-4
    )
    if wide if _options.sci_mode is None else _options.sci_mode:
        return f"{{:.{_options.precision}e}}".format
    return ("{:#.0f}" if (sizes == np.ceil(sizes)).all() else f"{{:.{_options.precision}f}}").format


def _contents(x: Tensor) -> str:
    array = np.array(x, np.float64 if x.dtype.is_floating_point else None)
    numbers = _shown(array)
    style: Callable[[Any], str] = str
    if x.dtype.is_floating_point:
        style = _float_style(numbers)
        numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    width = max((len(style(number)) for number in numbers), default=1)
    return np.array2string(
        array,
        max_line_width=_options.linewidth,
        separator=", ",
        prefix=_PREFIX,
        formatter={"all": lambda number: style(number).rjust(width)},
        threshold=_options.threshold,
        edgeitems=_options.edgeitems,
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


Tensor.grad_fn = property(_grad_fn)  # type: ignore[assignment, method-assign]


@method()
def __repr__(x: Tensor) -> str:
    if x._current().tape.tracing:
        return f"{_PREFIX}{x._spec})"  # inside a composite there are no values
    empty = not x._spec.size
    parts = ["[]" if empty else _contents(x)]
    if x.device is not devices.default:
        parts.append(f"device={x.device.name!r}")
    if empty and x.ndim != 1:
        parts.append(f"size={tuple(x.shape)}")
    if x.dtype not in ((get_default_dtype(),) if empty else dtypes.DEFAULTS.values()):
        parts.append(f"dtype={x.dtype}")
    if x.requires_grad:
        parts.append("requires_grad=True" if x.is_leaf else f"grad_fn={x.grad_fn}")
    return f"{_PREFIX}{', '.join(parts)})"


@method()
def __format__(x: Tensor, spec: str) -> str:
    return object.__format__(x, spec) if x.ndim else format(x.item(), spec)
