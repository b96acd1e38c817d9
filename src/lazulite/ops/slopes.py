"""PyTorch's gradient for functions whose slope can be infinite or NaN, for `lazulite run`.

lazulite keeps a zero gradient zero there, and its own formulas rely on that. PyTorch multiplies,
and gets NaN. So only the calls that a program makes itself, outside any composite, do that too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from lazulite.core.ir.graph import NO_STATIC
from lazulite.core.ir.primitives import filled
from lazulite.core.record import Composite, record
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.promotion import cast, spread

STEEP = frozenset({
    "acos", "acosh", "asin", "atanh", "cosh", "exp", "exp2", "expm1", "log", "log10", "log1p",
    "log2", "reciprocal", "rsqrt", "sinh", "sqrt",
})  # fmt: skip


def record_steep(
    op: Composite, operands: Sequence[Any], static: Mapping[str, Any] = NO_STATIC
) -> Tensor:
    """`record` for an elementwise function that may have such a slope."""
    unguarded = not Difference.ZERO_GRADIENTS.holds() and local.tape.grad_enabled
    result: Tensor = record(_unguarded(op) if unguarded else op, operands, static)
    return result


# Between these two, a function is sent a gradient of one, which no guard stops, and so gives its
# slope. The real gradient goes round it through the second copy, and the two are multiplied.
_fork = Composite(lambda x: (x, x), "fork")
_fork.gradient = lambda grads, outs, x: grads[0] * grads[1]
_join = Composite(lambda y, *copies: y, "join")
_join.gradient = lambda grad, out, y, *copies: (filled(grad, 1), *[grad] * len(copies))


@cache
def _unguarded(op: Composite) -> Composite:
    def body(*operands: Tensor, **static: Any) -> Tensor:
        y: Tensor = record(op, operands, static)
        forks = {
            i: record(_fork, (spread(cast(x, y.dtype), y.shape),))
            for i, x in enumerate(operands)
            if x.dtype.is_floating_point and not x.dtype.weak
        }
        if not forks or not y.dtype.is_floating_point:
            return y
        y = record(op, [forks[i][0] if i in forks else x for i, x in enumerate(operands)], static)
        joined: Tensor = record(_join, (y, *(copy for _, copy in forks.values())))
        return joined

    return Composite(body, op.name)
