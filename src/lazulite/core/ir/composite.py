"""Composites: pure functions of tensors that are recorded as one operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from lazulite.core.ir.generic import Sizes
from lazulite.core.ir.graph import SIZED, Call, Graph, Op, Spec, Static, with_sizes
from lazulite.core.ir.symbolic import SymInt, expect_users_code
from lazulite.core.lines import is_ours

Function = TypeVar("Function", bound=Callable[..., Any])


def opened(call: Call) -> tuple[Graph | None, Sizes]:
    """For a template, the body and its sizes, if every flush will have to open calls like this."""
    if not call.opaque or getattr(call.op, "opaque", False):
        return None, ()
    body: Any = call.body
    return body, body.split()[1]


class Composite(Op):
    """The operation behind `@composite`."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        self.name = name or function.__name__.lstrip("_")
        if hasattr(function, "__code__") and not is_ours(function.__code__):
            expect_users_code()

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        return self.recorder.trace(self, operands, static)

    def body(self, call: Call) -> Graph | None:
        return self.bind(call.operands, call.static).body

    def from_template(
        self, operands: Sequence[Spec | None], static: Static, precision: str | None
    ) -> Call | None:
        """`bind` without a trace: the guards and the shapes of one at symbolic sizes serve."""
        split = family, sizes = self.split(operands, static, precision)

        def trace(symbols: list[int]) -> tuple[Any, Any]:
            given = iter(symbols)
            specs = with_sizes(tuple(operands), given)
            fixed = {k: with_sizes(x, given) if k in SIZED else x for k, x in static.items()}
            call = self.bind(specs, fixed)
            types = [spec.dtype for spec in call.outputs]
            body, inner = opened(call)
            return (types, call.single, call.traits, body), ([x.shape for x in call.outputs], inner)

        found = SymInt not in map(type, sizes) and family.template(sizes, trace)
        if not found:
            return None
        (types, single, traits, body), (shapes, inner) = found
        outputs = Spec(shapes[0], types[0]) if single else tuple(map(Spec, shapes, types))
        return Call(
            self, operands, dict(static), outputs, body and body.resized(iter(inner)), traits, split
        )


def composite(function: Function) -> Function:
    """Record a function as one operation, and run its body only to learn its structure.

    Positional arguments are operands: tensors, None, or Python numbers, which the body sees as 0-d
    tensors of a weak type. Keyword arguments are static: they must be hashable, and the body may
    branch on them. It returns a tensor or a tuple of tensors, and must not read any value.

    Once its sizes have changed, the body runs with symbolic ones, and that serves all later sizes.
    The integers in a keyword that is named `shape`, `size`, `sizes` or `spec` count as sizes too.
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
