"""Special functions: those of the gamma, normal and Bessel families. Most work in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from operator import index
from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import Iota
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops import approximations
from lazulite.ops.approximations import LOG_ROOT_TWO_PI, hurwitz_zeta, scaled_bessel, scaled_tail
from lazulite.ops.elementwise import binary, unary, where
from lazulite.ops.formulas import Formula, on_floats
from lazulite.ops.promotion import cast, floating
from lazulite.ops.writes import in_place

__all__ = [
    "digamma", "erfc", "erfinv", "i0", "igamma", "igammac", "lgamma", "mvlgamma", "polygamma",
    "sinc",
]  # fmt: skip

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at zero
_ROOT_HALF = math.sqrt(0.5)


def _doubled(formula: Formula) -> Formula:
    def rounded(*operands: Tensor) -> Tensor:
        return cast(formula(*(cast(x, dtypes.float64) for x in operands)), operands[0].dtype)

    return rounded


def _special(formula: Formula, slopes: Callable[..., Any]) -> Formula:
    return on_floats(_doubled(formula), slopes)


def _op(name: str, family: Formula) -> Composite:
    return Composite(functools.partial(family, name, name), name)


def _function(name: str, formula: Formula, slopes: Callable[..., Any], doc: str) -> Any:
    """A function of one tensor that, as in PyTorch, is not also a method."""
    op = _op(name, _special(formula, slopes))

    def function(x: Any) -> Tensor:
        return record(op, (x,))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


@functools.cache
def _polygamma(order: int) -> Composite:
    family = _special(
        lambda x: approximations.poly_gamma(x, order), lambda y, x: polygamma(order + 1, x)
    )
    return _op("polygamma", family)


def polygamma(n: int, x: Any) -> Tensor:
    """The `n`th derivative of `digamma`."""
    if index(n) < 0:
        raise ValueError(f"polygamma: the order must not be negative, but is {n}.")
    return record(_polygamma(index(n)), (x,))


def _polygamma_method(x: Tensor, n: int) -> Tensor:
    """The nth derivative of `digamma` at x."""
    return polygamma(n, x)


_polygamma_method.__name__ = "polygamma"
in_place(method()(_polygamma_method))


def _lgamma(x: Tensor) -> Tensor:
    wide = x.dtype is dtypes.float64
    return approximations.log_gamma(x) if wide else approximations.single_log_gamma(x)


digamma = unary("digamma", lambda name, _, x: polygamma(0, x), "The derivative of `lgamma`.")
lgamma = unary(
    "lgamma",
    on_floats(_lgamma, lambda y, x: digamma(x)),
    "The logarithm of the size of the gamma function.",
)


@Composite
def _mvlgamma(x: Tensor, *, p: int) -> Tensor:
    dtype = floating(x.dtype)
    shifted = cast(x, dtypes.float64).unsqueeze(-1) - cast(Iota(p)(), dtypes.float64) / 2
    return cast(lgamma(shifted).sum(-1) + p * (p - 1) / 4 * math.log(math.pi), dtype)


@in_place
@method()
def mvlgamma(x: Any, p: int) -> Tensor:
    """The logarithm of the gamma function in `p` dimensions."""
    if index(p) < 1:
        raise ValueError(f"mvlgamma: p must be at least 1, not {p}.")
    return record(_mvlgamma, (x,), {"p": index(p)})


def _gamma_weight(a: Tensor, x: Tensor) -> Tensor:
    """x times the density of the gamma distribution."""
    return (a * x.log() - x - lgamma(a)).exp()


def _gamma_tail(wants_upper: bool) -> Formula:
    sign = -1 if wants_upper else 1

    def formula(a: Tensor, x: Tensor) -> Tensor:
        upper, ratio, _ = approximations.incomplete_gamma(a, x)
        tail = (ratio * _gamma_weight(a, x)).clamp(max=1)
        none, whole = (x == 0) | (a == math.inf), (x == math.inf) | (a == 0)
        value = where(upper == wants_upper, tail, 1 - tail)
        value = where(none | whole, cast(none == wants_upper, x.dtype), value)
        return where((a >= 0) & (x >= 0) & ~(none & whole), value, math.nan)

    def slopes(out: Tensor, a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        density = ((a - 1).xlogy(x) - x - lgamma(a)).exp()
        return -sign * density * gamma_draw_slope(a, x), sign * density

    return _special(formula, slopes)


@_doubled
def gamma_draw_slope(a: Tensor, x: Tensor) -> Tensor:
    """How fast the quantile x of a gamma distribution moves with its concentration `a`."""
    upper, _, slope = approximations.incomplete_gamma(a, x)
    return where(x == 0, 0, x * where(upper, slope, -slope))


igamma = binary(
    "igamma", _gamma_tail(False), "The regularized lower incomplete gamma function of (x, other)."
)
igammac = binary("igammac", _gamma_tail(True), "1 - `igamma`, accurate where it is small.")


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    # For a negative q, the terms below zero are the difference of two such sums, mirrored.
    below = q < 0
    start = where(below, q - q.floor(), q)
    mirrored = hurwitz_zeta(s, where(below, 1 - start, 1)) - hurwitz_zeta(s, where(below, 1 - q, 1))
    value = hurwitz_zeta(s, start) + where(s % 2 == 0, mirrored, -mirrored)
    value = where((s < 1) | (below & (s % 1 != 0)), math.nan, value)
    return where((s == 1) | ((s > 1) & approximations.is_pole(q)), math.inf, value)


def _erfc(x: Tensor) -> Tensor:
    tail = (-x * x).exp() * scaled_tail(x.abs())
    return where(x < 0, 2 - tail, tail)


def _erfcx(x: Tensor) -> Tensor:
    tail = scaled_tail(x.abs())
    return where(x < 0, 2 * (x * x).exp() - tail, tail)


def _log_ndtr(x: Tensor) -> Tensor:
    half = scaled_tail(x.abs() * _ROOT_HALF) / 2
    return where(x < 0, half.log() - x * x / 2, (-half * (-x * x / 2).exp()).log1p())


erfc = unary(
    "erfc",
    _special(_erfc, lambda y, x: -_ERF_SLOPE * (-x * x).exp()),
    "1 - erf(x), accurate where it is small.",
)
erfinv = unary(
    "erfinv",
    on_floats(
        lambda y: approximations.inverse_erf(y, -((1 - y) * (1 + y)).log()),
        lambda x, y: (x * x).exp() / _ERF_SLOPE,
    ),
    "The inverse of `erf`.",
)
erfcx = _function(
    "erfcx", _erfcx, lambda y, x: 2 * x * y - _ERF_SLOPE, "exp(x * x) * erfc(x), without overflow."
)
ndtr = _function(
    "ndtr",
    lambda x: _erfc(-x * _ROOT_HALF) / 2,
    lambda y, x: (-x * x / 2 - LOG_ROOT_TWO_PI).exp(),
    "The probability that a standard normal number is below x.",
)
log_ndtr = _function(
    "log_ndtr",
    _log_ndtr,
    lambda y, x: _ERF_SLOPE * _ROOT_HALF / erfcx(-x * _ROOT_HALF),
    "log(ndtr(x)), accurate in both tails.",
)
ndtri = _function(
    "ndtri",
    lambda p: approximations.inverse_erf(2 * p - 1, -(4 * p * (1 - p)).log()) / _ROOT_HALF,
    lambda x, p: (x * x / 2 + LOG_ROOT_TWO_PI).exp(),
    "The inverse of `ndtr`.",
)


def _bessel(order: int) -> Formula:
    def formula(x: Tensor) -> Tensor:
        root = (x.abs() / 2).exp()  # exp(x) overflows before the product does
        return where(
            x.abs() == math.inf, x if order else x.abs(), root * scaled_bessel(x, order) * root
        )

    return formula


def _over_x(y: Tensor, x: Tensor) -> Tensor:
    """I1(x) / x, which is a half at zero."""
    return where(x == 0, 0.5, y / x)


i0 = unary(
    "i0",
    _special(_bessel(0), lambda y, x: i1(x)),
    "The modified Bessel function of the first kind, of order 0.",
)
i1: Callable[[Any], Tensor] = _function(
    "i1",
    _bessel(1),
    lambda y, x: i0(x) - _over_x(y, x),
    "The modified Bessel function of the first kind, of order 1.",
)
i0e = _function(
    "i0e", lambda x: scaled_bessel(x, 0), lambda y, x: i1e(x) - x.sign() * y, "exp(-|x|) * i0(x)."
)
i1e: Callable[[Any], Tensor] = _function(
    "i1e",
    lambda x: scaled_bessel(x, 1),
    lambda y, x: i0e(x) - x.sign() * y - _over_x(y, x),
    "exp(-|x|) * i1(x).",
)


def _sinc(x: Tensor) -> Tensor:
    angle = math.pi * x
    # Near zero the series has every digit, and every derivative that is likely to be asked for.
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)]
    near = angle.abs() < 0.1
    series = approximations.polynomial(terms, where(near, angle, 0) ** 2)
    return where(near, series, angle.sin() / angle)


sinc = unary("sinc", on_floats(_doubled(_sinc)), "sin(pi * x) / (pi * x), or 1 at zero.")
entr = _function(
    "entr",
    lambda x: where(x < 0, -math.inf, -x.xlogy(x)),
    lambda y, x: -1 - x.log(),
    "-x * log(x): 0 at zero, and -infinity below it.",
)

_xlog1py = _op(
    "xlog1py",
    on_floats(
        lambda x, y: where((x == 0) & (y == y), 0, x * y.log1p()),
        lambda z, x, y: (where((x == 0) & (y <= -1), 0, y.log1p()), where(x == 0, 0, x / (1 + y))),
    ),
)
_hurwitz = _op("zeta", on_floats(_doubled(_zeta)))


def xlog1py(x: Any, other: Any) -> Tensor:
    """x * log(1 + other), or 0 where x is 0."""
    return record(_xlog1py, (x, other))


def zeta(x: Any, other: Any) -> Tensor:
    """The Hurwitz zeta function: the sum of (other + k) ** -x, for k from 0."""
    return record(_hurwitz, (x, other))
