"""Elementwise functions that are formulas in the primitive ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.primitives.elementwise import scaled
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.elementwise import atan2, binary, divided, maximum, minimum, unary, where
from lazulite.ops.limits import DIGITS, finfo
from lazulite.ops.promotion import cast, common_type, floating, strong, unified
from lazulite.ops.writes import in_place

__all__ = [
    "acos", "acosh", "addcdiv", "addcmul", "asin", "asinh", "atan", "atanh", "cosh", "deg2rad",
    "exp2", "fmax", "fmin", "fmod", "frac", "hypot", "lerp", "log10", "logaddexp", "logit",
    "nan_to_num", "nextafter", "rad2deg", "reciprocal", "rsqrt", "sinh", "square", "tan",
    "xlogy",
]  # fmt: skip

Formula = Callable[..., Tensor]

_HUGE = 1e8  # from here on, x * x + 1 is x * x even in float64


def on_floats(formula: Formula, slopes: Callable[..., Any] | None = None) -> Formula:
    """The family of a formula on floats. `slopes(out, *operands)` gives its derivatives."""

    def gradient(grad: Tensor, out: Tensor, *operands: Tensor) -> list[Tensor]:
        assert slopes is not None
        found = slopes(out, *operands)
        return [scaled(grad, slope) for slope in (found if len(operands) > 1 else [found])]

    op = Composite(formula, "formula")
    op.gradient = slopes and gradient

    def family(name: str, function: str, *operands: Tensor) -> Tensor:
        dtype = floating(common_type(*operands))
        return cast(record(op, unified(name, dtypes.accumulator(dtype), *operands)), dtype)

    return family


def _log10(x: Tensor) -> Tensor:
    if x.dtype is not dtypes.float64:  # the last rounding makes a power's logarithm whole
        return cast(cast(x, dtypes.float64).log() * (1 / math.log(10)), x.dtype)
    # The quotient is rounded twice, but that of a power of ten has to be whole.
    y = x.log() / math.log(10)
    whole = y.round()
    return where((y - whole).abs() <= whole.abs() * 2**-51, whole, y)


def _other_side(x: Tensor) -> Tensor:
    """sqrt(1 - x * x), accurate near 1."""
    return ((1 - x) * (1 + x)).sqrt()


def _cosh(x: Tensor) -> Tensor:
    root = (x.abs() * 0.5).exp()  # exp(x) overflows before its half does
    return 0.5 * root * root + 0.5 / (root * root)


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    near = (size + x * x / (1 + (1 + x * x).sqrt())).log1p()
    return where(size > _HUGE, size.log() + math.log(2), near) * x.sign()


def _acosh(x: Tensor) -> Tensor:
    near = (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()
    return where(x > _HUGE, x.log() + math.log(2), near)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    long, short = maximum(a.abs(), b.abs()), minimum(a.abs(), b.abs())
    ratio = where(long == short, 1, short / long)
    infinite = (a.abs() == math.inf) | (b.abs() == math.inf)
    return where(infinite, math.inf, long * (1 + ratio * ratio).sqrt())


def _gap(a: Tensor, b: Tensor) -> Tensor:
    """a - b, but zero for equal infinities."""
    return where((a == b) & (a.abs() == math.inf), 0, a - b)


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return maximum(a, b) + (-_gap(a, b).abs()).exp().log1p()


def _square(name: str, function: str, x: Tensor) -> Tensor:
    return x**2


rsqrt = unary("rsqrt", on_floats(lambda x: x**-0.5), "1 / sqrt(x).")
reciprocal = unary("reciprocal", on_floats(lambda x: x**-1), "1 / x.")
square = unary("square", _square, "x * x.")
frac = unary("frac", on_floats(lambda x: x - x.trunc()), "x without its whole part.")
exp2 = unary("exp2", on_floats(lambda x: 2**x), "2 to the power x.")
log10 = unary(
    "log10", on_floats(_log10, lambda y, x: 1 / (x * math.log(10))), "The logarithm to base 10."
)
deg2rad = unary("deg2rad", on_floats(lambda x: x * (math.pi / 180)), "Degrees as radians.")
rad2deg = unary("rad2deg", on_floats(lambda x: x * (180 / math.pi)), "Radians as degrees.")
tan = unary("tan", on_floats(lambda x: x.sin() / x.cos(), lambda y, x: 1 + y * y), "The tangent.")
asin = unary(
    "asin",
    on_floats(lambda x: atan2(x, _other_side(x)), lambda y, x: 1 / _other_side(x)),
    "The angle whose sine is x.",
)
acos = unary(
    "acos",
    on_floats(lambda x: atan2(_other_side(x), x), lambda y, x: -1 / _other_side(x)),
    "The angle whose cosine is x.",
)
atan = unary(
    "atan",
    on_floats(lambda x: atan2(x, 1), lambda y, x: 1 / (1 + x * x)),
    "The angle whose tangent is x.",
)
sinh = unary(
    "sinh", on_floats(lambda x: x.tanh() * _cosh(x), lambda y, x: x.cosh()), "The hyperbolic sine."
)
cosh = unary("cosh", on_floats(_cosh, lambda y, x: x.sinh()), "The hyperbolic cosine.")
asinh = unary(
    "asinh", on_floats(_asinh, lambda y, x: (x * x + 1) ** -0.5), "The inverse of `sinh`."
)
acosh = unary(
    "acosh", on_floats(_acosh, lambda y, x: (x * x - 1) ** -0.5), "The inverse of `cosh`."
)
atanh = unary(
    "atanh",
    on_floats(lambda x: 0.5 * (x.log1p() - (-x).log1p()), lambda y, x: 1 / ((1 - x) * (1 + x))),
    "The inverse of `tanh`.",
)
hypot = binary(
    "hypot",
    on_floats(_hypot, lambda y, a, b: (where(y == 0, 0, a / y), where(y == 0, 0, b / y))),
    "sqrt(x * x + other * other), without overflow.",
)
logaddexp = binary(
    "logaddexp",
    on_floats(_logaddexp, lambda y, a, b: (_gap(a, b).sigmoid(), _gap(b, a).sigmoid())),
    "log(exp(x) + exp(other)), without overflow.",
)
xlogy = binary(
    "xlogy",
    on_floats(
        lambda x, y: where((x == 0) & (y == y), 0, x * y.log()),
        lambda out, x, y: (where((x == 0) & (y <= 0), 0, y.log()), where(x == 0, 0, x / y)),
    ),
    "x * log(other), or 0 where x is 0.",
)


def _ignoring_nan(name: str, function: str, a: Tensor, b: Tensor) -> Tensor:
    a, b = unified(name, common_type(a, b), a, b)
    best = maximum(a, b) if name == "fmax" else minimum(a, b)
    return where(b != b, a, where(a != a, b, best))


fmax = binary("fmax", _ignoring_nan, "The larger of the two, or the one that is not NaN.")
fmin = binary("fmin", _ignoring_nan, "The smaller of the two, or the one that is not NaN.")


def _nextafter(name: str, function: str, a: Tensor, b: Tensor) -> Tensor:
    dtype = strong(floating(common_type(a, b)))
    a, b = unified(name, dtype, a, b)
    start, limits = cast(a.detach(), dtypes.float64), finfo(dtype)
    # A little over half a unit in the last place rounds to the neighbour, on either side of a
    # power of two. Scaling keeps that step a normal number in float64 too.
    scale = where(start.abs() < 1, 2.0**120, 1.0 + 0 * start.sign())
    half = 2.0 ** -DIGITS[dtype] * (1 + limits.eps)
    step = maximum((start * scale).abs() * half, limits.tiny * scale * limits.eps)
    moved = (start * scale + where(b > a, step, -step)) / scale
    moved = where(start.abs() == math.inf, start.sign() * limits.max, moved)
    return (
        where((a == b) | (b != b), b, cast(moved, dtype)).detach() + (a - a.detach()).nan_to_num()
    )


nextafter = binary("nextafter", _nextafter, "The number next to x, in the direction of `other`.")


@Composite
def _fmod(a: Tensor, b: Tensor) -> Tensor:
    if not common_type(a, b).is_floating_point:
        return a - a.div(b, rounding_mode="trunc") * b
    size = where(a < 0, -a, a) % b.abs()
    return where(a < 0, -size, size)


@in_place
@method()
def fmod(x: Any, other: Any) -> Tensor:
    """The remainder of x / other, with the sign of `x`."""
    return divided(_fmod, x, other)


_log_odds = on_floats(lambda x: (x / (1 - x)).log(), lambda y, x: 1 / (x * (1 - x)))


@Composite
def _logit(x: Tensor, eps: Tensor | None) -> Tensor:
    if eps is not None:
        x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    return _log_odds("logit", "logit", x)


@in_place
@method()
def logit(x: Any, eps: float | None = None) -> Tensor:
    """log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, x is kept that far from 0 and 1."""
    return record(_logit, (x, None if eps is None else float(eps)))


def _interpolated(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    # Each half counts from its own end, so that both ends are exact.
    span = end - start
    return where(weight.abs() < 0.5, start + weight * span, end - (1 - weight) * span)


_between = on_floats(_interpolated, lambda y, start, end, weight: (1 - weight, weight, end - start))
_lerp = Composite(lambda *operands: _between("lerp", "lerp", *operands), "lerp")


@in_place
@method()
def lerp(x: Any, end: Any, weight: Any) -> Tensor:
    """x + weight * (end - x)."""
    return record(_lerp, (x, end, weight))


def _added(name: str, combine: Formula) -> Composite:
    def body(x: Tensor, a: Tensor, b: Tensor, value: Tensor | None) -> Tensor:
        dtype = common_type(x, a, b)
        x, a, b = unified(name, dtypes.accumulator(dtype), x, a, b)
        term = combine(a if value is None else a * cast(value, a.dtype), b)
        if term.dtype.kind is not dtype.kind:
            raise DTypeError(f"{name}: is not defined for {dtype.name}.")
        return cast(x + term, dtype)

    return Composite(body, name)


_addcmul = _added("addcmul", lambda a, b: a * b)
_addcdiv = _added("addcdiv", lambda a, b: a / b)


@in_place
@method()
def addcmul(x: Any, tensor1: Any, tensor2: Any, *older: Any, value: Any = None) -> Tensor:
    """x + value * tensor1 * tensor2. In PyTorch's older order, `value` comes before the two."""
    if older:
        value, tensor1, tensor2 = tensor1, tensor2, *older
    return record(_addcmul, (x, tensor1, tensor2, value))


@in_place
@method()
def addcdiv(x: Any, tensor1: Any, tensor2: Any, *older: Any, value: Any = None) -> Tensor:
    """x + value * tensor1 / tensor2. In PyTorch's older order, `value` comes before the two."""
    if older:
        value, tensor1, tensor2 = tensor1, tensor2, *older
    return record(_addcdiv, (x, tensor1, tensor2, value))


@Composite
def _nan_to_num(x: Tensor, nan: Any, high: Any, low: Any) -> Tensor:
    if x.dtype.kind is not Kind.FLOAT:
        return x
    most = finfo(strong(x.dtype)).max
    finite = where(x == math.inf, most if high is None else high, x)
    finite = where(x == -math.inf, -most if low is None else low, finite)
    return where(x != x, 0 if nan is None else nan, finite)


@in_place
@method()
def nan_to_num(
    x: Any, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with NaN as 0, and each infinity as the furthest finite number; or as those given."""
    return record(_nan_to_num, (x, nan, posinf, neginf))
