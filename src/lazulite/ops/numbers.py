"""Elementwise functions of how a number is made up: its sign, its exponent and its divisors."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.elementwise import binary, maximum, sub, unary, where
from lazulite.ops.formulas import on_floats
from lazulite.ops.promotion import cast, common_type, floating, strong, unified

__all__ = [
    "copysign", "float_power", "gcd", "heaviside", "lcm", "ldexp", "logaddexp2", "positive", "rsub",
    "signbit",
]  # fmt: skip


def _signbit(name: str, function: str, x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.dtype.is_floating_point else x < 0


def _heaviside(name: str, function: str, x: Tensor, values: Tensor) -> Tensor:
    x, values = unified(name, common_type(x, values), x, values)
    return StopGradient()(where(x == 0, values, cast(x > 0, x.dtype)))


def _gcd(name: str, function: str, a: Tensor, b: Tensor) -> Tensor:
    dtype = common_type(a, b)
    if dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"{name}: needs integers, not {dtype.name}.")
    a, b = (x.abs() for x in unified(name, dtypes.int64, a, b))
    # Euclid's algorithm. With the remainder of least size, each round gains 1.27 bits or more.
    for _ in range(math.ceil(8 * dtype.itemsize / 1.27) + 1):
        left = a % maximum(b, 1)
        a, b = where(b == 0, a, b), left.minimum(b - left)
    return cast(a, dtype)


def _lcm(name: str, function: str, a: Tensor, b: Tensor) -> Tensor:
    return (a // maximum(_gcd(name, function, a, b), 1) * b).abs()


def _ldexp(name: str, function: str, x: Tensor, exponent: Tensor) -> Tensor:
    dtype = floating(common_type(x, exponent))
    return cast(cast(x, dtypes.float64) * 2 ** cast(exponent, dtypes.float64), strong(dtype))


def _logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return (a * math.log(2)).logaddexp(b * math.log(2)) / math.log(2)


signbit = unary("signbit", _signbit, "Whether x is negative, or is -0.0.")
copysign = binary(
    "copysign",
    on_floats(
        lambda x, sign: where(signbit(sign), -x.abs(), x.abs()),
        lambda y, x, sign: (x.sign() * y.sign(), sign.new_zeros(sign.shape)),
    ),
    "The size of x with the sign of `other`.",
)
heaviside = binary("heaviside", _heaviside, "0 below zero, 1 above it, and `other` at zero.")
gcd = binary("gcd", _gcd, "The greatest common divisor.")
lcm = binary("lcm", _lcm, "The least common multiple.")
ldexp = binary("ldexp", _ldexp, "x * 2 ** other.")
logaddexp2 = binary("logaddexp2", on_floats(_logaddexp2), "log2(2 ** x + 2 ** other).")


def _in_double(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    return x.cdouble() if x.dtype.is_complex else x.double()


@method()
def float_power(x: Any, exponent: Any) -> Tensor:
    """x ** exponent, in float64."""
    return _in_double(x) ** _in_double(exponent)


@method()
def positive(x: Tensor) -> Tensor:
    """`x` itself."""
    return x


def rsub(x: Any, other: Any, *, alpha: Any = None) -> Tensor:
    """other - alpha * x."""
    return sub(other, x, alpha=alpha)
