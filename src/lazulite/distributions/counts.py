"""Distributions of whole numbers: trials that succeed or fail, and events that arrive."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.distribution import Distribution, fused
from lazulite.distributions.utils import lazy_property, probs_to_logits, softplus
from lazulite.ops.creation import arange
from lazulite.ops.draws import binomial_from, log_gamma_from, poisson_from
from lazulite.ops.elementwise import where
from lazulite.ops.random import uniform_from
from lazulite.ops.special import xlog1py

__all__ = ["Bernoulli", "Binomial", "Geometric", "NegativeBinomial", "Poisson"]


def one_of(kind: Any, probs: Any, logits: Any) -> dict[str, Any]:
    """Whichever of the two was given, by name."""
    if (probs is None) == (logits is None):
        raise ValueError(f"{type(kind).__name__}: needs `probs` or `logits`, and not both.")
    return {"logits": logits} if probs is None else {"probs": probs}


class Weighted(Distribution):
    """A distribution that takes either `probs` or `logits`, and works out the other."""

    def _derived(self) -> tuple[str, ...]:
        return ("logits",) if "probs" in self._given else ("probs",)


class Trials(Weighted):
    """A distribution with a chance of success, given as a probability or as log odds."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return self.logits.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        """The log odds of a success."""
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> Shape:
        """The shape of `probs`."""
        return self.batch_shape

    def _log_chance(self, successes: Any, failures: Any) -> Tensor:
        """Of one sequence of trials. What does not happen counts for nothing, even if it cannot."""
        terms = ((successes, -self.logits), (failures, self.logits))
        lost = [where((count == 0) & x.isinf(), 0, count * softplus(x)) for count, x in terms]
        return -lost[0] - lost[1]


class Bernoulli(Trials):
    """1 with probability `probs`, or with log odds `logits`; and else 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._from_scalars(validate_args, **one_of(self, probs, logits))

    mean = property(lambda self: self.probs)
    mode = property(lambda x: where(x.probs == 0.5, math.nan, (x.probs > 0.5).to(x.probs.dtype)))
    variance = property(lambda self: self.probs * (1 - self.probs))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        dtype = self.probs.dtype
        return (uniform_from(key, shape, dtypes.accumulator(dtype)) < self.probs).to(dtype)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        value = self._validated(value).to(self.logits.dtype)
        return self._log_chance(value, 1 - value)

    @fused
    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(self.probs.new_tensor([0, 1]), expand)


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._from_scalars(validate_args, **one_of(self, probs, logits))

    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: self.probs.new_zeros(self.batch_shape))
    variance = property(lambda self: self.mean / self.probs)

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        drawn = uniform_from(key, shape, self.probs.dtype)
        return ((-drawn).log1p() / (-self.probs).log1p()).floor()

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return xlog1py(self._validated(value), -self.probs) + self.probs.log()

    @fused
    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs) / self.probs


def _log_choices(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of the number of orders of `a` things of one kind and `b` of another."""
    a, b = a.double(), b.double()  # the terms are far larger than their difference
    return (a + b + 1).lgamma() - (a + 1).lgamma() - (b + 1).lgamma()


class CountedTrials(Trials):
    total_count: Tensor

    def _from_count(self, total_count: Any, probs: Any, logits: Any, validate: Any) -> None:
        chance = one_of(self, probs, logits)
        first = next(iter(chance.values()))
        if isinstance(total_count, Tensor) and not total_count.dtype.is_floating_point:
            total_count = total_count.to(
                first.dtype if isinstance(first, Tensor) else dtypes.float32
            )
        self._from_scalars(validate, **chance, total_count=total_count)


class Binomial(CountedTrials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._from_count(total_count, probs, logits, validate_args)

    support = property(
        lambda self: constraints.integer_interval(0, self.total_count),
        doc="The set that samples lie in.",
    )
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda x: ((x.total_count + 1) * x.probs).floor().minimum(x.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return binomial_from(key, self.total_count.expand(shape), self.probs.expand(shape))

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._validated(value)
        chance = self._log_chance(value, failures)
        return (chance + _log_choices(value, failures)).to(chance.dtype)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -(logs.exp() * logs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.total_count
        if count.min() != count.max():
            raise NotImplementedError("Binomial: cannot list the values of several total counts.")
        values = arange(int(count.max()) + 1, dtype=count.dtype, device=count.device)
        return self._listed(values, expand)


class NegativeBinomial(CountedTrials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._from_count(total_count, probs, logits, validate_args)

    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().relu())
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return poisson_from(
            key, (log_gamma_from(key, self.total_count.expand(shape)) + self.logits).exp()
        )

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        chance = self._log_chance(self._validated(value), self.total_count)
        orders = where(value == 0, 0, _log_choices(value, self.total_count.double() - 1))
        return (chance + orders).to(chance.dtype)


class Poisson(Distribution):
    """The number of events in a time in which `rate` of them are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._from_scalars(validate_args, rate=rate)

    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return poisson_from(key, self.rate.expand(shape))

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return self._validated(value).xlogy(self.rate) - self.rate - (value + 1).lgamma()
