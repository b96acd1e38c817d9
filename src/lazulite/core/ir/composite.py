"""Composites: pure functions of tensors that are recorded as one operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from lazulite.core.ir.graph import Call, Op, Spec, Static

Function = TypeVar("Function", bound=Callable[..., Any])


class Composite(Op):
    """The operation behind `@composite`."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        self.name = name or function.__name__.lstrip("_")

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        return self.recorder.trace(self, operands, static)


def composite(function: Function) -> Function:
    """Record a function as one operation, and run its body only for shapes not seen before.

    Positional arguments are operands: tensors, None, or Python numbers, which the body sees as 0-d
    tensors of a weak type. Keyword arguments are static: they must be hashable, and the body may
    branch on them. It returns a tensor or a tuple of tensors, and must not read any value.
    """
    op = Composite(function)

    @functools.wraps(function)
    def recorded(*operands: Any, **static: Any) -> Any:
        return op.recorder.record(op, operands, static)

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
