"""Tests of elements, logic on their truth, and masks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.elementwise import binary, unary, where
from lazulite.ops.promotion import cast, common_type, floating, unified
from lazulite.ops.writes import in_place

__all__ = [
    "allclose", "equal", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf",
    "logical_and", "logical_not", "logical_or", "logical_xor", "masked_fill",
]  # fmt: skip


def _test(formula: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda name, function, x: formula(cast(x, floating(x.dtype)))


def _logic(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda name, function, *operands: formula(*unified(name, dtypes.bool_, *operands))


isnan = unary("isnan", _test(lambda x: x != x), "Whether x is NaN.")
isinf = unary("isinf", _test(lambda x: x.abs() == math.inf), "Whether x is infinite.")
isposinf = unary("isposinf", _test(lambda x: x == math.inf), "Whether x is +infinity.")
isneginf = unary("isneginf", _test(lambda x: x == -math.inf), "Whether x is -infinity.")
isfinite = unary("isfinite", _test(lambda x: x.abs() < math.inf), "Whether x is a real number.")

logical_not = unary("logical_not", _logic(lambda a: ~a), "Whether x is zero.")
logical_and = binary("logical_and", _logic(lambda a, b: a & b), "Whether neither is zero.")
logical_or = binary("logical_or", _logic(lambda a, b: a | b), "Whether either is not zero.")
logical_xor = binary("logical_xor", _logic(lambda a, b: a ^ b), "Whether just one is zero.")


@Composite
def _isclose(a: Tensor, b: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    same = (a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b
    a, b = unified("isclose", floating(common_type(a, b)), a, b)
    error = (a - b).abs()
    return same | (isfinite(error) & (error <= atol + rtol * b.abs()))


@method()
def isclose(
    x: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether |x - other| <= atol + rtol * |other|, for each element."""
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"isclose: rtol and atol must not be negative, but are {rtol} and {atol}.")
    return record(_isclose, (x, other, float(rtol), float(atol)), {"equal_nan": equal_nan})


@method()
def allclose(
    x: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(x, other, rtol, atol, equal_nan).all())


@method()
def equal(x: Tensor, other: Tensor) -> bool:
    """Whether the two have the same shape and the same elements."""
    return x.shape == other.shape and bool(x.eq(other).all())


@Composite
def _masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    if mask is None or mask.dtype.kind is not dtypes.Kind.BOOL:
        raise DTypeError("masked_fill: the mask must be bool.\n  fix: write `mask == 0`, say.")
    if value is None or value.ndim:
        raise DTypeError("masked_fill: needs a number or a 0-d tensor.\n  fix: use `lz.where`.")
    return where(mask, cast(value, x.dtype), x)


@in_place
@method()
def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """`x`, with `value` wherever `mask` is true."""
    return record(_masked_fill, (x, mask, value))
