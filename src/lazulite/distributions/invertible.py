"""Distributions that are sampled by putting a uniform number through their inverse `cdf`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.distribution import Distribution, fused
from lazulite.ops.elementwise import where
from lazulite.ops.limits import finfo
from lazulite.ops.random import uniform_from
from lazulite.ops.special import xlog1py

__all__ = [
    "Cauchy", "Exponential", "Gumbel", "HalfCauchy", "Kumaraswamy", "Laplace", "Pareto", "Uniform",
    "Weibull",
]  # fmt: skip

_EULER = float(np.euler_gamma)


class Invertible(Distribution):
    has_rsample = True

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        dtype = getattr(self, self._given[0]).dtype
        least = finfo(dtype).eps / 2  # the inverse may be infinite at zero
        return self.icdf(uniform_from(key, shape, dtype).clamp(min=least))


class Uniform(Invertible):
    """The uniform distribution on [low, high)."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, low=low, high=high)

    arg_constraints: Any = property(
        lambda self: {"low": constraints.less_than(self.high), "high": constraints.real},
        doc="The set that each parameter must lie in.",
    )
    support = property(
        lambda self: constraints.interval(self.low, self.high), doc="The set that samples lie in."
    )
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self.high * math.nan)
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self._validated(value) >= self.low) & (value < self.high)
        return inside.to(self.low.dtype).log() - (self.high - self.low).log()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return ((self._validated(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    @fused
    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Invertible):
    """The time until an event that happens at a constant `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, rate=rate)

    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: self.rate.new_zeros(self.batch_shape))
    variance = property(lambda self: self.rate**-2)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._validated(value)

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._validated(value)).expm1()

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    @fused
    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class LocationScale(Invertible):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, loc=loc, scale=scale)

    mode = property(lambda self: self.loc)

    def _standard(self, value: Tensor) -> Tensor:
        return (self._validated(value) - self.loc) / self.scale


class Laplace(LocationScale):
    """The distribution whose density is exp(-|x - loc| / scale) / (2 * scale)."""

    mean = property(lambda self: self.loc)
    variance = property(lambda self: 2 * self.scale**2)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return where(z < 0, z.exp() / 2, 1 - (-z).exp() / 2)

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * where(value < 0.5, (2 * value).log(), -(2 - 2 * value).log())

    @fused
    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(LocationScale):
    """The distribution of median `loc` whose quartiles are `scale` away. It has no mean."""

    mean = property(lambda self: self.loc.new_full(self.batch_shape, math.nan))
    variance = property(lambda self: self.loc.new_full(self.batch_shape, math.inf))

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return -(self._standard(value) ** 2).log1p() - (math.pi * self.scale).log()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return self._standard(value).atan() / math.pi + 0.5

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    @fused
    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(LocationScale):
    """The limit of the maximum of many samples: its `cdf` is exp(-exp((loc - x) / scale))."""

    mean = property(lambda self: self.loc + self.scale * _EULER)
    variance = property(lambda self: (math.pi * self.scale) ** 2 / 6)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return -z - (-z).exp() - self.scale.log()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standard(value)).exp()).exp()

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    @fused
    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + _EULER)


class HalfCauchy(Invertible):
    """The size of a Cauchy number of median 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, scale=scale)

    mean = variance = property(lambda self: self.scale.new_full(self.batch_shape, math.inf))
    mode = property(lambda self: self.scale.new_zeros(self.batch_shape))

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        z = self._validated(value) / self.scale
        return where(z < 0, -math.inf, -(z * z).log1p() - (math.pi / 2 * self.scale).log())

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return (self._validated(value) / self.scale).atan() * (2 / math.pi)

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (math.pi / 2 * value).tan()

    @fused
    def entropy(self) -> Tensor:
        return (2 * math.pi * self.scale).log()


class Weibull(Invertible):
    """The distribution whose `cdf` is 1 - exp(-(x / scale) ** concentration)."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, scale=scale, concentration=concentration)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    mean = property(lambda self: self._moment(1))
    mode = property(lambda x: x.scale * (1 - 1 / x.concentration) ** (1 / x.concentration))
    variance = property(lambda self: self._moment(2) - self._moment(1) ** 2)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        z, k = self._validated(value) / self.scale, self.concentration
        return (k / self.scale).log() + (k - 1).xlogy(z) - z**k

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return -(-((self._validated(value) / self.scale) ** self.concentration)).expm1()

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    @fused
    def entropy(self) -> Tensor:
        return _EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Pareto(Invertible):
    """The power law whose `cdf` is 1 - (scale / x) ** alpha."""

    arg_constraints = {"scale": constraints.positive, "alpha": constraints.positive}
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, scale=scale, alpha=alpha)

    support = property(
        lambda self: constraints.greater_than_eq(self.scale), doc="The set that samples lie in."
    )
    mean = property(lambda self: self.alpha * self.scale / (self.alpha - 1).relu())
    mode = property(lambda self: self.scale)
    variance = property(lambda self: self.mean**2 / (self.alpha * (self.alpha - 2).relu()))

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return (self.alpha / self._validated(value)).log() + self.alpha * (self.scale / value).log()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return 1 - (self.scale / self._validated(value)) ** self.alpha

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (1 - value) ** (-1 / self.alpha)

    @fused
    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Kumaraswamy(Invertible):
    """A kin of `Beta`, whose `cdf` is 1 - (1 - x ** concentration1) ** concentration0."""

    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self._from_scalars(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    def _moment(self, n: int) -> Tensor:
        power, b = 1 + n / self.concentration1, self.concentration0
        return b * (power.lgamma() + b.lgamma() - (power + b).lgamma()).exp()

    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self._moment(1) ** 2)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a * b).log() + (a - 1).xlogy(self._validated(value)) + xlog1py(b - 1, -(value**a))

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return -xlog1py(
            self.concentration0, -(self._validated(value) ** self.concentration1)
        ).expm1()

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return (-((-value).log1p() / self.concentration0).expm1()) ** (1 / self.concentration1)

    @fused
    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + _EULER) - (a * b).log()
