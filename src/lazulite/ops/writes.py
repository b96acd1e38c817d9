"""Writing into a tensor: copies, fills, and the in-place form of any function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.record import Composite, record, record_on
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Function, Tensor, method
from lazulite.core.tensors.writes import assign
from lazulite.ops.promotion import cast, fitted


@Composite
def _copy(old: Tensor | None, source: Tensor | None, *, spec: Spec, name: str) -> Tensor:
    return filled(spec, 0) if source is None else fitted(name, source, spec.shape, spec.dtype)


def _overwrite(name: str, x: Tensor, source: Any) -> Tensor:
    # The old value is an operand only to keep `x` in its history. Otherwise it is left unread, so
    # that a tensor which an error left without a value can be written.
    old = x if local.tape.grad_enabled and x.requires_grad else None
    return assign(x, record_on(x.device, _copy, (old, source), {"spec": x._spec, "name": name}))


@method()
def copy_(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    """Write `source` into `x`, broadcast to its shape and converted to its type."""
    if source is None:
        raise DTypeError("copy_: expected a tensor or a number, not None.")
    return _overwrite("copy_", x, source)


@method()
def fill_(x: Tensor, value: Any) -> Tensor:
    """Set every element of `x` to a number, or to the value of a 0-d tensor."""
    if value is None or getattr(value, "ndim", 0) > 0:
        raise DTypeError("fill_: needs a number or a 0-d tensor.\n  fix: use `copy_`.")
    return _overwrite("fill_", x, value)


@method()
def zero_(x: Tensor) -> Tensor:
    """Set every element of `x` to zero."""
    return _overwrite("zero_", x, None)


@Composite
def _narrowed(result: Tensor, *, spec: Spec, name: str) -> Tensor:
    fix = "  fix: make a new tensor, rather than work in place."
    if result.shape != spec.shape:
        raise ShapeError(
            f"{name}: a result of shape {result.shape} does not fit in shape {spec.shape}.\n{fix}"
        )
    if result.dtype.kind > spec.dtype.kind:
        raise DTypeError(
            f"{name}: a {result.dtype.name} result does not fit in {spec.dtype.name}.\n{fix}"
        )
    return cast(result, spec.dtype)


def writing(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """The form of `function` that writes its result into its first argument."""

    def write(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(x, *args, **kwargs)
        if result._spec is not x._spec:
            result = record(_narrowed, (result,), {"spec": x._spec, "name": name})
        return assign(x, result)

    write.__name__ = write.__qualname__ = name
    write.__doc__ = f"`{name.strip('_')}`, in place."
    write.__wrapped__ = function  # type: ignore[attr-defined]  # for its signature
    return write


def in_place(function: Function) -> Function:
    """Give `Tensor` the in-place form of a function: `add_` for `add`."""
    method()(writing(function, function.__name__ + "_"))
    return function
