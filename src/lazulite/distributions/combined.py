"""Distributions made from others: regrouped, transformed or mixed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from lazulite.core.errors import ShapeError
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.categorical import Categorical
from lazulite.distributions.distribution import Distribution
from lazulite.distributions.transforms import ComposeTransform, Transform
from lazulite.distributions.utils import sum_rightmost
from lazulite.ops.promotion import common_shape

__all__ = ["Independent", "MixtureSameFamily", "TransformedDistribution"]


class Independent(Distribution):
    """Another distribution, whose last few batch dimensions count as part of its events.

    >>> Independent(lz.distributions.Normal(lz.zeros(4, 3), 1.0), 1).entropy().shape[0]
    4
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ShapeError(f"Independent: batch shape {tuple(batch)} lacks {count} dimensions.")
        self.base_dist: Any = base_distribution
        self.reinterpreted_batch_ndims = count
        self.has_rsample = base_distribution.has_rsample
        self.has_enumerate_support = base_distribution.has_enumerate_support and not count
        cut = len(batch) - count
        super().__init__(batch[:cut], batch[cut:] + base_distribution.event_shape, validate_args)

    support = property(
        lambda x: constraints.independent(x.base_dist.support, x.reinterpreted_batch_ndims),
        doc="The set that samples lie in.",
    )
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = self._resized(batch_shape, _instance)
        own = self.event_shape[: self.reinterpreted_batch_ndims]
        new.base_dist = self.base_dist.expand((*batch_shape, *own))
        return new

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        source: Any = super() if self.reinterpreted_batch_ndims else self.base_dist
        return source.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The distribution of another's samples, after a transform or a list of them."""

    def __init__(
        self, base_distribution: Distribution, transforms: Any, validate_args: bool | None = None
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(part, Transform) for part in self.transforms):
            raise ValueError("TransformedDistribution: needs a Transform, or a list of them.")
        whole, base = ComposeTransform(self.transforms), base_distribution
        given, taken = base.batch_shape + base.event_shape, whole.domain.event_dim
        if len(given) < taken:
            raise ShapeError(f"the transforms need {taken} dimensions, but samples have {given}.")
        shape = whole.forward_shape(given)
        needed = whole.inverse_shape(shape)  # a transform's own parameters may broadcast it
        if tuple(needed) != tuple(given):
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        if taken > len(base.event_shape):
            base = Independent(base, taken - len(base.event_shape))
        self.base_dist: Any = base
        cut = len(shape) - (len(base.event_shape) + whole.codomain.event_dim - taken)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample, doc="Whether it has one.")

    @constraints.dependent_property
    def support(self) -> Any:
        """The set that samples lie in."""
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        extra = len(self.event_shape) - last.event_dim
        return constraints.independent(last, extra) if extra > 0 else last

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new = self._resized(batch_shape, _instance)
        shape = ComposeTransform(self.transforms).inverse_shape((*batch_shape, *self.event_shape))
        new.base_dist = self.base_dist.expand(shape[: len(shape) - len(self.base_dist.event_shape)])
        return new

    def _forward(self, x: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(x)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, dims, terms = self._validated(value), len(self.event_shape), []
        for part in reversed(self.transforms):
            x = part.inv(y)
            dims += part.domain.event_dim - part.codomain.event_dim
            terms.append(
                sum_rightmost(part.log_abs_det_jacobian(x, y), dims - part.domain.event_dim)
            )
            y = x
        total = sum_rightmost(self.base_dist.log_prob(y), dims - len(self.base_dist.event_shape))
        for term in terms:
            total = total - term
        return total

    def _oriented(self, share: Tensor) -> Tensor:
        """The share below a point, from that below the point that it is mapped to or from."""
        sign = ComposeTransform(self.transforms).sign
        return share if isinstance(sign, int) and sign == 1 else sign * (share - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))


class MixtureSameFamily(Distribution):
    """A mixture, whose `Categorical` chooses along the last batch dimension of its components."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical):
            raise ValueError("MixtureSameFamily: the mixture distribution must be a Categorical.")
        if mixture.param_shape[-1:] != components.batch_shape[-1:]:
            raise ShapeError(
                f"MixtureSameFamily: weights of shape {mixture.param_shape} do not fit components "
                f"of batch shape {tuple(components.batch_shape)}."
            )
        batch = common_shape(
            "MixtureSameFamily", (mixture.batch_shape, components.batch_shape[:-1])
        )
        self.mixture_distribution, self.component_distribution = mixture, components
        self._dim = -1 - len(components.event_shape)  # of the components, in one of their samples
        super().__init__(batch, components.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        new, components = self._resized(batch_shape, _instance), self.component_distribution
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        new.component_distribution = components.expand((*batch_shape, components.batch_shape[-1]))
        return new

    def _for_events(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape, *(1,) * len(self.event_shape))

    def _average(self, x: Tensor) -> Tensor:
        return (self._for_events(self.mixture_distribution.probs) * x).sum(self._dim)

    support = property(lambda x: x.component_distribution.support, doc="That of the components.")
    mean = property(lambda self: self._average(self.component_distribution.mean))

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._dim)) ** 2)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        whole = self.expand(self.batch_shape)  # so that each member of the batch has its own draw
        chosen = self._for_events(whole.mixture_distribution.sample(sample_shape).unsqueeze(-1))
        every = whole.component_distribution.sample(sample_shape)
        return every.take_along_dim(chosen, self._dim).squeeze(self._dim)

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixture_distribution}, {self.component_distribution})"
