"""PyTorch's gradient for functions whose slope can be infinite or NaN, for `lazulite run`.

lazulite keeps a zero gradient zero there, and its own formulas rely on that. PyTorch multiplies,
and gets NaN. So only the calls that a program makes itself, outside any composite, do that too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from lazulite.core.ir.graph import NO_STATIC
from lazulite.core.ir.primitives import filled
from lazulite.core.record import Composite, record
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.promotion import cast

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


# A second copy of the function runs between these two. It is sent a gradient of one wherever the
# real gradient is zero, and so gives its slope there. That adds NaN if it is not finite, or else 0.
_before = Composite(lambda x: x, "before")
_before.gradient = lambda slope, out, x: filled(x, 0).masked_fill(~slope.isfinite(), math.nan)
_after = Composite(lambda y, copy: y, "after")
_after.gradient = lambda grad, out, y, copy: (grad, cast(grad == 0, grad.dtype))


@cache
def _unguarded(op: Composite) -> Composite:
    def body(*operands: Tensor, **static: Any) -> Tensor:
        copies = [x if x.dtype.weak else record(_before, (x,)) for x in operands]
        y: Tensor = record(_after, (record(op, operands, static), record(op, copies, static)))
        return y

    return Composite(body, op.name)
