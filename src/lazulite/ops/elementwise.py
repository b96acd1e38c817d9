"""Functions of each element alone, with broadcasting and PyTorch's type promotion."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, overload

from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType, Kind
from lazulite.core.ir.primitives import Check, Elementwise, filled
from lazulite.core.ir.primitives.elementwise import scaled
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.promotion import (
    cast,
    common_shape,
    common_type,
    floating,
    need_floating,
    spread,
    strong,
    unified,
    widened,
)
from lazulite.ops.slopes import STEEP, record_steep
from lazulite.ops.writes import in_place

__all__ = [
    "abs", "add", "atan2", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "clamp", "clamp_max", "clamp_min", "cos", "div",
    "eq", "erf", "exp", "expm1", "floor", "floor_divide", "ge", "gt", "le", "log", "log1p", "log2",
    "lt", "maximum", "minimum", "mul", "ne", "neg", "pow", "remainder", "round", "sign", "sin",
    "sqrt", "sub", "tanh", "trunc", "where",
]  # fmt: skip

OPS: dict[str, Composite] = {}  # by name, for the operators to record directly


# Each family of functions has its own rule for types. `function` is the primitive's.


def _apply(name: str, function: str, dtype: DType, *operands: Tensor) -> Tensor:
    # Half types are computed in float32, so that a Python number is not rounded to them first.
    wide = unified(name, dtypes.accumulator(dtype), *operands)
    return cast(Elementwise(function)(*wide), dtype)


def _real(name: str, function: str, *operands: Tensor) -> Tensor:
    return _apply(name, function, floating(common_type(*operands)), *operands)


def _arithmetic(name: str, function: str, *operands: Tensor) -> Tensor:
    dtype = common_type(*operands)
    if dtype.kind is Kind.BOOL:
        logic = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}
        if function not in logic:
            raise DTypeError(
                f"{name}: is not defined for bool.\n  fix: use `~` or `^`, or `.int()` first."
            )
        function = logic[function]
    return _apply(name, function, dtype, *operands)


def _quotient(name: str, function: str, a: Tensor, b: Tensor) -> Tensor:
    if common_type(a, b).kind is Kind.INTEGER and not b.dtype.weak:
        Check(ZeroDivisionError, f"{name}: integer division by zero.")(b != 0, b)
    return _arithmetic(name, function, a, b)


def _rounding(name: str, function: str, x: Tensor) -> Tensor:
    return x if x.dtype.kind is Kind.INTEGER else _arithmetic(name, function, x)


def _bitwise(name: str, function: str, *operands: Tensor) -> Tensor:
    dtype = common_type(*operands)
    if dtype.is_floating_point or (dtype.kind is Kind.BOOL and function.startswith("shift")):
        raise DTypeError(f"{name}: is not defined for {dtype.name}.")
    return _apply(name, function, dtype, *operands)


def _comparison(name: str, function: str, a: Tensor, b: Tensor) -> Tensor:
    dtype = common_type(a, b)
    if dtype.kind is Kind.INTEGER and not dtype.weak and dtypes.weak_int in (a.dtype, b.dtype):
        dtype = dtypes.int64  # or -100 would wrap around, and equal the uint8 label 156
    a, b = unified(name, dtype, a, b)
    mirrored = {"gt": "lt", "ge": "le"}.get(function)
    return Elementwise(mirrored)(b, a) if mirrored else Elementwise(function)(a, b)


def _define(name: str, family: Callable[..., Tensor], function: str | None = None) -> Composite:
    def body(*operands: Tensor) -> Tensor:
        if any(x is None for x in operands):
            raise DTypeError(f"{name}: expected a tensor or a number, not None.")
        return family(name, function or name, *operands)

    OPS[name] = Composite(body, name)
    return OPS[name]


def _published(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return in_place(method()(function))


def unary(
    name: str, family: Callable[..., Tensor], doc: str, function: str | None = None
) -> Callable[[Any], Tensor]:
    op = _define(name, family, function)
    recorded = record_steep if name in STEEP else record
    return _published(lambda x: recorded(op, (x,)), name, doc)


def binary(
    name: str, family: Callable[..., Tensor], doc: str, function: str | None = None
) -> Callable[[Any, Any], Tensor]:
    op = _define(name, family, function)
    return _published(lambda x, other: record(op, (x, other)), name, doc)


neg = unary("neg", _arithmetic, "-x.")
abs = unary("abs", _arithmetic, "|x|.")
exp = unary("exp", _real, "e to the power x.")
expm1 = unary("expm1", _real, "exp(x) - 1, accurate near zero.")
log = unary("log", _real, "The natural logarithm.")
log2 = unary("log2", _real, "The logarithm to base 2.")
log1p = unary("log1p", _real, "log(1 + x), accurate near zero.")
sqrt = unary("sqrt", _real, "The square root.")
sin = unary("sin", _real, "The sine of x radians.")
cos = unary("cos", _real, "The cosine of x radians.")
tanh = unary("tanh", _real, "The hyperbolic tangent.")
erf = unary("erf", _real, "The error function.")
floor = unary("floor", _rounding, "The largest whole number that is not above x.")
ceil = unary("ceil", _rounding, "The smallest whole number that is not below x.")
trunc = unary("trunc", _rounding, "x without its fraction.")
bitwise_not = unary("bitwise_not", _bitwise, "~x.", "not")

mul = binary("mul", _arithmetic, "x * other.")
atan2 = binary("atan2", _real, "The angle of the point (other, x).")
maximum = binary("maximum", _arithmetic, "The larger of the two, or NaN if either is.")
minimum = binary("minimum", _arithmetic, "The smaller of the two, or NaN if either is.")
bitwise_and = binary("bitwise_and", _bitwise, "x & other.", "and")
bitwise_or = binary("bitwise_or", _bitwise, "x | other.", "or")
bitwise_xor = binary("bitwise_xor", _bitwise, "x ^ other.", "xor")
bitwise_left_shift = binary("bitwise_left_shift", _bitwise, "x << other.", "shift_left")
bitwise_right_shift = binary("bitwise_right_shift", _bitwise, "x >> other.", "shift_right")
eq = binary("eq", _comparison, "x == other.")
ne = binary("ne", _comparison, "x != other.")
lt = binary("lt", _comparison, "x < other.")
le = binary("le", _comparison, "x <= other.")
gt = binary("gt", _comparison, "x > other.")
ge = binary("ge", _comparison, "x >= other.")

_add = _define("add", _arithmetic)
_sub = _define("sub", _arithmetic)
_div = _define("div", _real)
_pow = _define("pow", _arithmetic)
_round = _define("round", _rounding)
_floor_divide = _define("floor_divide", _quotient)
_remainder = _define("remainder", _quotient)


@Composite
def _round_to(x: Tensor, *, decimals: int) -> Tensor:
    need_floating("round", x.dtype)
    scale = 10.0 ** max(decimals, -decimals)  # a whole number, where 0.1 would not be exact
    y = round(widened(x) * scale) / scale if decimals > 0 else round(widened(x) / scale) * scale
    return cast(y, x.dtype)


@in_place
@method()
def round(x: Any, *, decimals: int = 0) -> Tensor:
    """The nearest whole number, or number with so many decimals; the even one in a tie."""
    return record(_round_to, (x,), {"decimals": decimals}) if decimals else record(_round, (x,))


def _with_alpha(function: str, x: Tensor, other: Tensor, alpha: Tensor) -> Tensor:
    dtype = common_type(x, other)
    if alpha.dtype.is_floating_point and not dtype.is_floating_point:
        raise DTypeError(f"{function}: alpha must be an integer for {dtype.name} operands.")
    other = _arithmetic(function, "mul", cast(other, dtypes.accumulator(dtype)), alpha)
    return cast(_arithmetic(function, function, x, other), dtype)


_add_scaled = Composite(partial(_with_alpha, "add"), "add_scaled")
_sub_scaled = Composite(partial(_with_alpha, "sub"), "sub_scaled")


@in_place
@method()
def add(x: Any, other: Any, *older: Any, alpha: Any = None) -> Tensor:
    """x + alpha * other. PyTorch's older order, `x.add(alpha, other)`, works too."""
    if older:
        alpha, other = other, *older
    return record(_add, (x, other)) if alpha is None else record(_add_scaled, (x, other, alpha))


@in_place
@method()
def sub(x: Any, other: Any, *older: Any, alpha: Any = None) -> Tensor:
    """x - alpha * other. PyTorch's older order, `x.sub(alpha, other)`, works too."""
    if older:
        alpha, other = other, *older
    return record(_sub, (x, other)) if alpha is None else record(_sub_scaled, (x, other, alpha))


def divided(op: Composite, x: Any, other: Any) -> Tensor:
    """Record a division with a whole result. A divisor that is a tensor is checked as it runs."""
    result: Tensor = record(op, (x, other))
    if isinstance(other, int) and other == 0 and not result.dtype.is_floating_point:
        raise ZeroDivisionError(f"{op.name}: integer division by zero.")
    return result


@in_place
@method()
def floor_divide(x: Any, other: Any) -> Tensor:
    """x // other."""
    return divided(_floor_divide, x, other)


@in_place
@method()
def remainder(x: Any, other: Any) -> Tensor:
    """x % other, which has the sign of `other`."""
    return divided(_remainder, x, other)


@Composite
def _trunc_divide(a: Tensor, b: Tensor) -> Tensor:
    if common_type(a, b).is_floating_point:
        return trunc(a / b)
    below = a // b
    return below + ((below < 0) & (below * b != a))


@in_place
@method()
def div(x: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    """x / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
    if rounding_mode is None:
        return record_steep(_div, (x, other))
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f'div: rounding_mode is None, "floor" or "trunc", not {rounding_mode!r}.')
    return divided(_floor_divide if rounding_mode == "floor" else _trunc_divide, x, other)


# Powers that cost a few multiplications or a square root, where the general one needs exp and log.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: sqrt,
    -0.5: lambda x: 1 / sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@Composite
def _power(x: Tensor, *, exponent: float, kind: type) -> Tensor:
    dtype = dtypes.int64 if x.dtype.kind is Kind.BOOL else x.dtype
    dtype = floating(dtype) if kind is float else dtype
    if exponent < 0 and not dtype.is_floating_point:
        raise DTypeError("pow: integers have no negative powers.\n  fix: convert with `.float()`.")
    return cast(_POWERS[exponent](widened(cast(x, dtype))), dtype)


def _power_gradient(grad: Tensor, out: Tensor, x: Tensor, *, exponent: float, kind: type) -> Tensor:
    if exponent == 1:
        return grad
    if exponent == 0.5:
        return scaled(grad, 0.5 / out)
    return scaled(grad, exponent * (out / x if exponent < 0 else _POWERS[exponent - 1](x)))


_power.gradient = _power_gradient


@in_place
@method()
def pow(x: Any, exponent: Any) -> Tensor:
    """x ** exponent."""
    kind = exponent.__class__  # in the key as well, because 2 == 2.0
    if (kind is int or kind is float) and exponent in _POWERS:
        return record_steep(_power, (x,), {"exponent": exponent, "kind": kind})
    return record_steep(_pow, (x, exponent))


def _sign(name: str, function: str, x: Tensor) -> Tensor:
    if x.dtype.kind is Kind.BOOL:
        return x
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


sign = unary("sign", _sign, "1 where x is positive, -1 where it is negative, and 0 elsewhere.")
OPS["sign"].gradient = lambda grad, out, x: filled(x, 0)


@Composite
def _where(condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
    if condition.dtype.kind is not Kind.BOOL:
        raise DTypeError(
            f"where: the condition must be bool, not {condition.dtype.name}.\n"
            "  fix: compare it, as in `condition != 0`."
        )
    dtype = common_type(x, other)
    dtype = dtype if condition.dtype.weak else strong(dtype)
    shape = common_shape("where", (condition.shape, x.shape, other.shape))
    choices = [spread(cast(choice, dtype), shape) for choice in (x, other)]
    return Elementwise("where")(spread(cast(condition, dtypes.bool_), shape), *choices)


@overload
def where(condition: Any) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Any, x: Any, other: Any) -> Tensor: ...
def where(condition: Any, x: Any = None, other: Any = None) -> Any:
    """`x` where the condition holds, and `other` elsewhere. Alone, the positions where it holds."""
    if x is None and other is None and isinstance(condition, Tensor):
        return condition.nonzero(as_tuple=True)
    if condition is None or x is None or other is None:
        raise DTypeError("where: expected a tensor or a number, not None.")
    return record(_where, (condition, x, other))


def _where_method(x: Tensor, condition: Any, other: Any) -> Tensor:
    """`x` where the condition holds, and `other` elsewhere."""
    return where(condition, x, other)


_where_method.__name__ = _where_method.__qualname__ = "where"
method()(_where_method)


@Composite
def _clamp(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    given = [operand for operand in (x, low, high) if operand is not None]
    if len(given) == 1:
        raise ValueError("clamp: needs min, max or both.")
    common_shape("clamp", (operand.shape for operand in given))
    dtype = common_type(*given)
    x = cast(x, dtype)
    y = x if low is None else maximum(x, cast(low, dtype))
    y = y if high is None else minimum(y, cast(high, dtype))
    # As in PyTorch, an `x` on a bound shares its gradient with a tensor, but has none at a number.
    for bound in given[1:]:
        if bound.dtype.weak and dtype.is_floating_point:
            y = where(x == bound, y.detach(), y)
    return y


@in_place
@method()
def clamp(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """`x`, raised to `min` and then lowered to `max`. Either may be left out."""
    return record(_clamp, (x, min, max))


@in_place
@method()
def clamp_min(x: Any, min: Any) -> Tensor:
    """`x`, raised to `min`."""
    return clamp(x, min=min)


@in_place
@method()
def clamp_max(x: Any, max: Any) -> Tensor:
    """`x`, lowered to `max`."""
    return clamp(x, max=max)
