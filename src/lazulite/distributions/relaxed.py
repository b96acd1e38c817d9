"""Smooth stand-ins for discrete distributions, which get sharper as their temperature falls."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.categorical import Classes
from lazulite.distributions.combined import TransformedDistribution
from lazulite.distributions.counts import Trials, one_of
from lazulite.distributions.transforms import ExpTransform, SigmoidTransform
from lazulite.distributions.utils import clamp_probs, softplus
from lazulite.ops.creation import as_tensor
from lazulite.ops.random import rand

__all__ = [
    "ExpRelaxedCategorical", "LogitRelaxedBernoulli", "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
]  # fmt: skip


def _uniform(like: Tensor, shape: Shape) -> Tensor:
    return clamp_probs(rand(shape, dtype=like.dtype, device=like.device))


class LogitRelaxedBernoulli(Trials):
    """The log odds of a `RelaxedBernoulli` sample."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._from_scalars(validate_args, **one_of(self, probs, logits))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = _uniform(self.logits, self._extended_shape(sample_shape)).logit()
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self.logits - self._validated(value) * self.temperature
        return as_tensor(self.temperature, gap.dtype, gap.device).log() + gap - 2 * softplus(gap)


class ExpRelaxedCategorical(Classes):
    """The logarithm of a `RelaxedOneHotCategorical` sample."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._from_weights(probs, logits, validate_args, vectors=True)

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = -(-_uniform(self.logits, self._extended_shape(sample_shape)).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores, k = self.logits - self._validated(value) * self.temperature, self._num_events
        temperature = as_tensor(self.temperature, scores.dtype, scores.device)
        return scores.log_softmax(-1).sum(-1) + math.lgamma(k) + (k - 1) * temperature.log()

    def entropy(self) -> Tensor:
        raise NotImplementedError("ExpRelaxedCategorical has no entropy.")


class Relaxed(TransformedDistribution):
    temperature = property(lambda self: self.base_dist.temperature, doc="How smooth it is.")
    probs = property(lambda self: self.base_dist.probs, doc="Those of the discrete distribution.")
    logits = property(lambda self: self.base_dist.logits, doc="Those of the discrete distribution.")


class RelaxedBernoulli(Relaxed):
    """The binary concrete distribution, on (0, 1)."""

    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(Relaxed):
    """The concrete, or Gumbel-softmax, distribution of vectors of probabilities."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
