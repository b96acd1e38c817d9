"""Formulas for the special functions, for use in composites. They carry no gradient rule.

There are no tables of coefficients. Each function is an asymptotic series, a quadrature, or a
Chebyshev interpolant that is fitted to a slower exact formula when it is first traced.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import Iota
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.elementwise import where
from lazulite.ops.limits import finfo
from lazulite.ops.promotion import cast

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
_SHIFT = 10  # from here on, a series in those numbers is exact to float64


def polynomial(coefficients: Sequence[float], x: Tensor) -> Any:
    """The sum of coefficients[k] * x ** k."""
    return functools.reduce(lambda total, c: total * x + float(c), coefficients[::-1])  # type: ignore[arg-type, return-value]


def _sin_pi(x: Tensor) -> Tensor:
    """sin(pi * x) up to its sign, with exact zeros."""
    return (math.pi * (x - x.round())).sin()


def is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == x.floor())


def log_gamma(x: Tensor) -> Tensor:
    """Stirling's series, after the reflection and recurrence formulas have made x large."""
    y = where(x < 0, 1 - x, x)
    small = y < _SHIFT
    rising = math.prod((y + k for k in range(1, _SHIFT)), start=y)
    z = where(small, y + _SHIFT, y)
    series = (z - 0.5) * z.log() - z + LOG_ROOT_TWO_PI + polynomial(_STIRLING, 1 / (z * z)) / z
    value = where((y == 1) | (y == 2), 0, series - where(small, rising, 1).log())
    value = where(x < 0, math.log(math.pi) - _sin_pi(x).abs().log() - value, value)
    return where(x.abs() == math.inf, math.inf, value)


def hurwitz_zeta(s: Any, q: Tensor) -> Tensor:
    """The sum of (q + k) ** -s: its first terms, and the Euler-Maclaurin formula for the rest."""
    z = q + _SHIFT
    term = s / z / 2
    tail = z / (s - 1) + 0.5
    for k, b in enumerate(_BERNOULLI, 1):
        tail = tail + b * term
        term = term * ((s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2))) / (z * z)
    rest = where(z == math.inf, 0, tail * z**-s)
    return sum(((q + k) ** -s for k in reversed(range(_SHIFT))), rest)


def _cot_derivative(order: int) -> list[float]:
    """That derivative of cot, as a polynomial in cot."""
    found = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        found = found.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    return list(found.coef)


def poly_gamma(x: Tensor, order: int) -> Tensor:
    """Derivative `order + 1` of `log_gamma`."""
    y = where(x < 0, 1 - x, x)
    if order:
        value = hurwitz_zeta(order + 1, y) * float((-1) ** (order + 1) * math.factorial(order))
    else:
        z = y + _SHIFT
        terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
        value = z.log() - 0.5 / z - polynomial(terms, 1 / (z * z))
        value = value - sum(1 / (y + k) for k in reversed(range(_SHIFT)))
    cot = (math.pi * (x - x.round())).cos() / _sin_pi(x)
    reflected = (-1) ** order * value - math.pi ** (order + 1) * polynomial(
        _cot_derivative(order), cot
    )
    at_pole = (-1) ** (order + 1) * math.inf if order else math.nan
    return where(x < 0, where(is_pole(x), at_pole, reflected), value)


@functools.cache
def _interpolant(exact: Callable[[float], float], degree: int) -> list[float]:
    return list(np.polynomial.chebyshev.chebinterpolate(np.vectorize(exact), degree))


def _in_pairs(terms: list[Any], x: Tensor) -> Any:
    """`polynomial` by Estrin's scheme, in which few of the products wait for each other."""
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _interpolated(exact: Callable[[float], float], degree: int, t: Tensor) -> Tensor:
    """A function that is smooth on [-1, 1], as a polynomial or by Clenshaw's recurrence."""
    negligible = finfo(t.dtype).eps / 64
    series = np.polynomial.chebyshev.chebtrim(_interpolant(exact, degree), negligible)
    powers = np.polynomial.chebyshev.cheb2poly(series)
    if np.abs(powers).sum() < 2 * np.abs(series).sum():  # so the powers of t do not cancel
        return _in_pairs(list(map(float, powers)), t)
    first, *others = map(float, series)
    twice = 2 * t
    current: Any = 0.0
    later: Any = 0.0
    for coefficient in reversed(others):
        current, later = twice * current + (coefficient - later), current
    return t * current + (first - later)


def _exact_log_gamma(t: float) -> float:
    """log_gamma on [1, 3], with its two zeros divided out."""
    return math.lgamma(t + 2) / (t * (t + 1))


def single_log_gamma(x: Tensor) -> Tensor:
    """`log_gamma` in float32, which has no digits to spare for the recurrence."""
    y = x.abs()
    logarithm, below = y.log(), y < 1
    t, lower = where(below, y - 1, y - 2), where(below, y, y - 1)
    small = t * lower * _interpolated(_exact_log_gamma, 19, t) - where(below, logarithm, 0)
    step = 1 / y
    series = polynomial(_STIRLING[:5], step * step) * step + (LOG_ROOT_TWO_PI - 0.5)
    value = where(y < 3, small, (y - 0.5) * (logarithm - 1) + series)
    reflected = -(_sin_pi(x).abs() / math.pi).log() - (logarithm + value)
    return where(is_pole(x), math.inf, where(x < 0, reflected, value))


_KNEE = 4.0  # t = 1 - 2 * knee / (x + knee) maps the half line to [-1, 1], and this point to 0


def _from_half_line(x: Tensor) -> Tensor:
    return 1 - 2 * _KNEE / (x + _KNEE)


def _to_half_line(t: float) -> float:
    return _KNEE * (1 + t) / (1 - t)


def _exact_erfcx(t: float) -> float:
    """(x + knee) * erfcx(x), which has a limit at infinity."""
    x = _to_half_line(t)
    if x < 3:
        return (x + _KNEE) * math.exp(x * x) * math.erfc(x)
    fraction = functools.reduce(lambda rest, k: x + k / 2 / rest, range(200, 0, -1), x)
    return (x + _KNEE) / (math.sqrt(math.pi) * fraction)


def scaled_tail(x: Tensor) -> Tensor:
    """exp(x * x) * erfc(x), for x >= 0."""
    return where(x == 0, 1, _interpolated(_exact_erfcx, 24, _from_half_line(x)) / (x + _KNEE))


def _exact_bessel(order: int, t: float) -> float:
    """exp(-x) * I(x), divided by what it does at zero and at infinity."""
    x = _to_half_line(t)
    if x < 25:
        terms = (
            (x / 2) ** (2 * k + order) / (math.factorial(k) * math.factorial(k + order))
            for k in range(60)
        )
        scaled = math.exp(-x) * math.fsum(terms)
    else:
        ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * x) for k in range(1, 40)]
        scaled = (1 + math.fsum(np.cumprod(ratios))) / math.sqrt(2 * math.pi * x)
    return scaled * math.sqrt(x + _KNEE) * (1 + _KNEE / x) ** order


_EXACT_BESSEL = [functools.partial(_exact_bessel, order) for order in (0, 1)]


def scaled_bessel(x: Tensor, order: int) -> Tensor:
    """exp(-|x|) times the modified Bessel function of the first kind, of order 0 or 1."""
    size = x.abs()
    value = _interpolated(_EXACT_BESSEL[order], 56, _from_half_line(size)) / (size + _KNEE).sqrt()
    return value * x.sign() / (1 + _KNEE / size) if order else where(x == 0, 1, value)


# The inverse of erf is smooth in u = (w + offset) ** -0.5, where w = -log(1 - y * y).
_OFFSET = 8.0
_U_HIGH = _OFFSET**-0.5
# The finite range of w ends where float32's 1 - y runs out, or float64's probabilities do.
_U_LOW = {dtypes.float32: (17 + _OFFSET) ** -0.5, dtypes.float64: (745 + _OFFSET) ** -0.5}


def _exact_erfinv(low: float, t: float) -> float:
    from statistics import NormalDist  # slow to import

    u = low + (t + 1) / 2 * (_U_HIGH - low)
    w = u**-2 - _OFFSET
    y = math.sqrt(-math.expm1(-w))
    x = -NormalDist().inv_cdf(math.exp(-min(w, 700)) / (2 + 2 * y)) / math.sqrt(2)
    for _ in range(5):  # Newton's method, where erf or the tail's logarithm has every digit
        if y < 0.5:
            x -= (math.erf(x) - y) * math.sqrt(math.pi) / 2 * math.exp(x * x)
        else:
            scaled = _exact_erfcx((x - _KNEE) / (x + _KNEE)) / (x + _KNEE)
            x += (math.log(scaled * (1 + y)) - x * x + w) * scaled * math.sqrt(math.pi) / 2
    return x * u / y


_EXACT_ERFINV = {dtype: functools.partial(_exact_erfinv, low) for dtype, low in _U_LOW.items()}


def inverse_erf(y: Tensor, w: Tensor) -> Tensor:
    """erfinv(y), given w = -log(1 - y * y), which keeps the digits that y loses in the tails."""
    root, low = (w + _OFFSET).sqrt(), _U_LOW[y.dtype]
    t = (1 / root - low) * (2 / (_U_HIGH - low)) - 1
    return y * where(w == math.inf, w, root * _interpolated(_EXACT_ERFINV[y.dtype], 50, t))


_SERIES_BELOW, _TERMS = 4.0, 32
_NODES, _REACH, _DECAY = 96, 3.1, 37.0


def incomplete_gamma(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A tail of the gamma distribution, over x times its density; and its slope in `a`, likewise.

    The first result says where that tail is the upper one. For small x it is a power series.
    Elsewhere it is the integral over t = x * exp(+-s) away from the mean, by tanh-sinh quadrature.
    """
    upper = (x >= a) & (x >= _SERIES_BELOW)
    base = x.log() - poly_gamma(a, 0)
    shape, point = a.unsqueeze(-1), x.unsqueeze(-1)

    factors = shape + cast(Iota(_TERMS)(), dtypes.float64)
    terms = (point / factors).log().cumsum(-1).exp() / point
    series, series_moment = terms.sum(-1), -(terms * (1 / factors).cumsum(-1)).sum(-1)

    # By `span`, a bound on the integrand has fallen to exp(-decay).
    gap = (x - a).abs()
    above = 2 * _DECAY / (gap + (gap * gap + 2 * _DECAY * x).sqrt())
    above = above.minimum(((_DECAY + a * above) / x).log1p())
    linear = 2 * gap - _DECAY
    below = 4 * _DECAY / (linear + (linear * linear + 8 * _DECAY * a).sqrt())
    span = where(upper, above, -below)
    step = 2 * _REACH / (_NODES - 1)
    t = cast(Iota(_NODES)(), dtypes.float64) * step - _REACH
    position = (math.pi * t.sinh()).sigmoid()
    weight = step * math.pi * t.cosh() * position * (1 - position)
    s = span.unsqueeze(-1) * position
    heights = weight * (shape * s - point * s.expm1()).exp()
    integral, moment = heights.sum(-1) * span.abs(), (heights * s).sum(-1) * span.abs()

    small = x < _SERIES_BELOW
    tail = where(small, series, integral)
    return upper, tail, tail * base + where(small, series_moment, moment)
