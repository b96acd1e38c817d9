"""The normal distribution, and those of its size and of its exponential."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.combined import TransformedDistribution
from lazulite.distributions.distribution import Distribution, fused
from lazulite.distributions.transforms import ExpTransform
from lazulite.ops.approximations import LOG_ROOT_TWO_PI
from lazulite.ops.elementwise import where
from lazulite.ops.random import normal_from
from lazulite.ops.special import ndtr, ndtri

__all__ = ["HalfNormal", "LogNormal", "Normal"]


class Normal(Distribution):
    """The normal distribution of mean `loc` and standard deviation `scale`.

    >>> Normal(0.0, 1.0).log_prob(lz.tensor(1.0))
    tensor(-1.4189)
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, loc=loc, scale=scale)

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return self.loc + self.scale * normal_from(key, shape, self.loc.dtype)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._validated(value) - self.loc) / self.scale
        return -0.5 * z * z - self.scale.log() - LOG_ROOT_TWO_PI

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return ndtr((self._validated(value) - self.loc) / self.scale)

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ndtri(value)

    @fused
    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TWO_PI)


class HalfNormal(Distribution):
    """The size of a normal number of mean 0."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale: Tensor

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, scale=scale)

    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    mode = property(lambda self: self.scale.new_zeros(self.batch_shape))
    variance = property(lambda self: self.scale**2 * (1 - 2 / math.pi))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return self.scale * normal_from(key, shape, self.scale.dtype).abs()

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        z = self._validated(value) / self.scale
        return where(z < 0, -math.inf, -0.5 * z * z - (self.scale / 2).log() - LOG_ROOT_TWO_PI)

    @fused
    def cdf(self, value: Tensor) -> Tensor:
        return (self._validated(value) / (self.scale * math.sqrt(2))).erf()

    @fused
    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * value.erfinv()

    @fused
    def entropy(self) -> Tensor:
        return (self.scale / 2).log() + (0.5 + LOG_ROOT_TWO_PI)


class LogNormal(TransformedDistribution):
    """The exponential of a normal number with this `loc` and `scale`."""

    support = constraints.positive

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    loc = property(lambda self: self.base_dist.loc, doc="The mean of the logarithm.")
    scale = property(lambda self: self.base_dist.scale, doc="The deviation of the logarithm.")
    mean = property(lambda self: (self.loc + self.scale**2 / 2).exp())
    mode = property(lambda self: (self.loc - self.scale**2).exp())
    variance = property(lambda self: (self.scale**2).expm1() * self.mean**2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
