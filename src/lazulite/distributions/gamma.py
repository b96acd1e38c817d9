"""The gamma distribution, and those that are made from its samples."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.distribution import Distribution, fused
from lazulite.ops.draws import log_gamma_from
from lazulite.ops.elementwise import where
from lazulite.ops.joining import stack
from lazulite.ops.limits import finfo
from lazulite.ops.random import normal_from
from lazulite.ops.special import xlog1py

__all__ = ["Beta", "Chi2", "Dirichlet", "FisherSnedecor", "Gamma", "InverseGamma", "StudentT"]


def _within(x: Tensor, below_one: bool = False) -> Tensor:
    """A sample kept off the edge of its support, where the density may not be finite."""
    limits = finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps / 2 if below_one else limits.max)


def _log_gammas(key: Any, shape: Shape, *concentrations: Tensor) -> tuple[Tensor, ...]:
    return log_gamma_from(key, stack([c.expand(shape) for c in concentrations])).unbind()


def log_beta(a: Tensor, b: Any) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class Gamma(Distribution):
    """Above 0, x ** (concentration - 1) * exp(-rate * x), normalised."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, concentration=concentration, rate=rate)

    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: (self.concentration - 1).relu() / self.rate)
    variance = property(lambda self: self.concentration / self.rate**2)

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return _within(log_gamma_from(key, self.concentration.expand(shape)).exp() / self.rate)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        a, rate = self.concentration, self.rate
        return a * rate.log() + (a - 1).xlogy(self._validated(value)) - rate * value - a.lgamma()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._validated(value))

    @fused
    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    df = property(lambda self: 2 * self.concentration, doc="The degrees of freedom.")


class InverseGamma(Distribution):
    """The reciprocal of a `Gamma` number."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, concentration=concentration, rate=rate)

    mean = property(lambda self: self.rate / (self.concentration - 1).relu())
    mode = property(lambda self: self.rate / (self.concentration + 1))
    variance = property(lambda self: self.mean**2 / (self.concentration - 2).relu())

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return _within(self.rate / log_gamma_from(key, self.concentration.expand(shape)).exp())

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        a, x = self.concentration, self.rate / self._validated(value)
        return a * x.log() - x - value.log() - a.lgamma()

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igammac(self.rate / self._validated(value))

    @fused
    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()


class Beta(Distribution):
    """On [0, 1], x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1), normalised."""

    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self._from_scalars(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    def _as_dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), False)

    mean = property(lambda self: self.concentration1 / (self.concentration1 + self.concentration0))
    mode = property(lambda self: self._as_dirichlet().mode[..., 0])
    variance = property(lambda self: self._as_dirichlet().variance[..., 0])

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        one, zero = _log_gammas(key, shape, self.concentration1, self.concentration0)
        return _within((one - zero).sigmoid(), below_one=True)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (a - 1).xlogy(self._validated(value)) + xlog1py(b - 1, -value) - log_beta(a, b)

    @fused
    def entropy(self) -> Tensor:
        return self._as_dirichlet().entropy()


class Dirichlet(Distribution):
    """On vectors of probabilities, prod(x ** (concentration - 1)), normalised."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _given = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ShapeError("Dirichlet: the concentration must have a dimension.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    mean = property(lambda self: self.concentration / self.concentration.sum(-1, keepdim=True))
    variance = property(lambda x: x.mean * (1 - x.mean) / (x.concentration.sum(-1, True) + 1))

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).relu()
        first = excess.new_ones(excess.shape).cumsum(-1) == 1
        corners = (self.concentration < 1).all(-1, keepdim=True)
        return where(corners, first, excess / excess.sum(-1, keepdim=True))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        logs = log_gamma_from(key, self.concentration.expand(shape))
        return _within(logs.softmax(-1), below_one=True)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        powers = (self.concentration - 1).xlogy(self._validated(value))
        return powers.sum(-1) - self._log_normalizer()

    @fused
    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, moved by `loc` and stretched by `scale`."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self._from_scalars(validate_args, df=df, loc=loc, scale=scale)

    mean = property(lambda self: where(self.df > 1, self.loc, math.nan))
    mode = property(lambda self: self.loc)
    variance = property(lambda x: where(x.df > 1, x.scale**2 * x.df / (x.df - 2).relu(), math.nan))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        half = self.df.expand(shape) / 2
        spread = ((half.log() - log_gamma_from(key, half)) / 2).exp()
        return self.loc + self.scale * spread * normal_from(key, shape, half.dtype)

    def _log_normalizer(self) -> Tensor:
        half = self.df / 2
        return (
            (self.scale * (math.pi * self.df).sqrt()).log() + half.lgamma() - (half + 0.5).lgamma()
        )

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._validated(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_normalizer()

    @fused
    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_normalizer()


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two `Chi2` numbers, each over its degrees of freedom."""

    arg_constraints = dict.fromkeys(("df1", "df2"), constraints.positive)
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, df1=df1, df2=df2)

    mean = property(lambda self: where(self.df2 > 2, self.df2 / (self.df2 - 2), math.nan))
    mode = property(lambda x: where(x.df1 > 2, (1 - 2 / x.df1) * x.df2 / (x.df2 + 2), math.nan))

    @property
    def variance(self) -> Tensor:
        ratio = 2 * (self.df1 + self.df2 - 2) / (self.df1 * (self.df2 - 4))
        return where(self.df2 > 4, ratio * self.mean**2, math.nan)

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        above, below = _log_gammas(key, shape, self.df1 / 2, self.df2 / 2)
        return _within((above - below).exp() * self.df2 / self.df1)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, self._validated(value) * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)
