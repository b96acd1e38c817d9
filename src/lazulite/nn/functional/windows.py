"""What convolution and pooling share: their settings, and padding. For use in composites."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from inspect import signature
from typing import Any, Concatenate, ParamSpec, TypeVar

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Slice, Windows, Write, filled
from lazulite.core.ir.symbolic import always_equal, minimum
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.promotion import cast, spread

Sizes = int | Sequence[int]  # one number for every spatial axis, or one for each
Padding = tuple[tuple[int, int], ...]  # before and after, for each spatial axis

MOST_OVERLAPS = 25  # windows over one element: each is a term of its own when they are added back
_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def by_rank(
    function: Callable[Concatenate[int, Arguments], Result], name: str = ""
) -> list[Callable[Arguments, Result]]:
    """`_conv(axes, ...)` as `conv1d`, `conv2d` and `conv3d`, with the rest of its signature."""
    forms: list[Any] = [partial(function, axes) for axes in _AXES]
    for axes, form in zip(_AXES, forms, strict=True):
        form.__signature__ = signature(form)
        update_wrapper(form, function)
        form.__name__ = form.__qualname__ = f"{name or function.__name__.lstrip('_')}{axes}d"
    return forms


def hashable(*settings: Any) -> tuple[Any, ...]:
    return tuple([tuple(x) if x.__class__ is list else x for x in settings])


def per_axis(name: str, setting: str, value: Any, axes: int, least: int = 1) -> Shape:
    """A setting as one number for each spatial axis."""
    given = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(given) not in (1, axes) or not all(hasattr(n, "__index__") for n in given):
        several = f" or {axes} of them" if axes > 1 else ""
        raise TypeError(f"{name}: {setting} is a whole number{several}, not {value!r}.")
    if min(given) < least:
        raise ValueError(f"{name}: {setting} must be at least {least}, not {value!r}.")
    return tuple(map(operator.index, given)) * (axes // len(given))


def compact(value: Any) -> Any:
    """A setting as one number, if it is the same for every axis."""
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value


def check_rank(name: str, x: Tensor, axes: int) -> None:
    if x.ndim not in (axes + 1, axes + 2):
        fix = "\n  fix: add the missing axes with x[None] or x[:, None]." if x.ndim <= axes else ""
        raise ShapeError(
            f"{name}: input {x.shape} is not (batch, channels, {_AXES[axes]}),"
            f" with or without the batch.{fix}"
        )


def spans(kernel: Shape, dilation: Shape) -> Shape:
    """How far a window reaches along each axis."""
    return tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))


def too_small(name: str, x: Tensor, window: Shape) -> ShapeError:
    return ShapeError(
        f"{name}: input {x.shape} is too small for a window of {window}.\n"
        "  fix: use a larger input, a smaller kernel, or more padding."
    )


def padded(x: Tensor, padding: Padding, value: float | Tensor = 0) -> Tensor:
    """Pad the last axes of `x`. A negative amount crops."""
    padding = ((0, 0),) * (x.ndim - len(padding)) + padding
    axes = list(zip(x.shape, padding, strict=True))
    shape = tuple(n + before + after for n, (before, after) in axes)
    kept = tuple(n + min(before, 0) + minimum(after, 0) for n, (before, after) in axes)
    ones = (1,) * x.ndim
    if isinstance(value, Tensor):
        background = spread(cast(value, x.dtype), shape)
    else:
        background = filled(Spec(shape, x.dtype), value)
    if any(n <= 0 for n in kept):  # it still depends on `x`, whose gradient is zeros
        zeros = (0,) * x.ndim
        return Write(zeros, ones)(background, Slice(zeros, ones, zeros)(x))
    if not always_equal(kept, x.shape):
        x = Slice(tuple(max(-before, 0) for before, _ in padding), ones, kept)(x)
    if always_equal(kept, shape):
        return x
    starts = tuple(max(before, 0) for before, _ in padding)
    return Write(starts, ones)(background, x)


def added_back(values: Tensor, windows: Windows, x: Tensor, padding: Padding) -> Tensor:
    """The transpose of `windows(padded(x, padding))`. Only the shape and type of `x` count."""
    total: Any = windows.gradient(values, values, padded(x, padding))[0]
    return padded(total, tuple((-before, -after) for before, after in padding))
