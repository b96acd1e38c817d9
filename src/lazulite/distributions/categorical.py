"""Choices among several classes: as a number, as a one-hot vector, and counted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.counts import Binomial, Weighted, one_of
from lazulite.distributions.distribution import Distribution, fused, require
from lazulite.distributions.utils import lazy_property, probs_to_logits
from lazulite.ops.creation import arange, eye
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import common_shape
from lazulite.ops.random import uniform_from
from lazulite.ops.sorting import searchsorted

__all__ = ["Categorical", "Multinomial", "OneHotCategorical", "OneHotCategoricalStraightThrough"]


@composite
def _normalized(x: Tensor, *, name: str, kind: str, validates: bool) -> Tensor:
    if not x.ndim:
        raise ShapeError(f"{kind}: {name} must have a dimension for the classes.")
    x = x / x.sum(-1, keepdim=True) if name == "probs" else (x * 1.0).log_softmax(-1)
    if validates:
        allowed = constraints.unit_interval if name == "probs" else constraints.real
        require(allowed, x, f"{kind}: {name}, once normalised,")
    return x


class Classes(Weighted):
    """A distribution with a weight for each class, along the last dimension of its parameter."""

    def _from_weights(self, probs: Any, logits: Any, validate_args: Any, vectors: bool) -> None:
        ((name, weights),) = one_of(self, probs, logits).items()
        validates = self._validate_args if validate_args is None else validate_args
        weights = _normalized(weights, name=name, kind=type(self).__name__, validates=validates)
        setattr(self, name, weights)
        self._given = (name,)
        Distribution.__init__(self, weights.shape[:-1], weights.shape[-1:] * vectors, False)
        self._validate_args = validates

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}

    def _check_arguments(self) -> tuple[Tensor, ...]:
        return ()  # the weights come from their check

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of each class."""
        return self.logits.softmax(-1)

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of the probability of each class."""
        return probs_to_logits(self.probs)

    @property
    def _param(self) -> Tensor:
        return vars(self)[self._given[0]]

    @property
    def param_shape(self) -> Shape:
        """The shape of `probs`."""
        return self._param.shape

    @property
    def _num_events(self) -> int:
        return self._param.shape[-1]

    def _choose(self, key: Any, shape: Shape) -> Tensor:
        """A class for each element of a shape that ends in the batch's."""
        batch = tuple(self._batch_shape)
        ends = self.probs.cumsum(-1, dtype=dtypes.float64)
        count = math.prod(shape[: len(shape) - len(batch)])
        drawn = uniform_from(key, (*batch, count), dtypes.float64) * ends[..., -1:]
        return searchsorted(ends, drawn, right=True).movedim(-1, 0).reshape(shape)

    def _one_hot(self, classes: Tensor) -> Tensor:
        every = arange(self._num_events, device=classes.device)
        return (classes.unsqueeze(-1) == every).to(self._param.dtype)

    def _log_prob_of(self, classes: Tensor) -> Tensor:
        shape = common_shape("log_prob", (classes.shape, self._batch_shape))
        logits = self.logits.expand(*shape, self._num_events)
        return logits.gather(-1, classes.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    @fused
    def entropy(self) -> Tensor:
        return -(where(self.logits == -math.inf, 0, self.logits) * self.probs).sum(-1)


class Categorical(Classes):
    """One of 0, ..., k - 1, by the weights `probs` or by their logarithms `logits`.

    >>> Categorical(lz.tensor([1.0, 3.0])).log_prob(lz.tensor(1)).exp()
    tensor(0.7500)
    """

    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._from_weights(probs, logits, validate_args, vectors=False)

    support = property(
        lambda self: constraints.integer_interval(0, self._num_events - 1),
        doc="The set that samples lie in.",
    )
    mean = variance = property(lambda self: self._param.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self._param.argmax(-1))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return self._choose(key, shape)

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_of(self._validated(value))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(arange(self._num_events, device=self._param.device), expand)


class OneHotCategorical(Classes):
    """`Categorical`, with each class as a vector of zeros and a one."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._from_weights(probs, logits, validate_args, vectors=True)

    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._one_hot(self._param.argmax(-1)))
    variance = property(lambda self: self.probs * (1 - self.probs))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        return self._one_hot(self._choose(key, shape[:-1]))

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_of(self._validated(value).argmax(-1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        x = self._param
        return self._listed(eye(self._num_events, dtype=x.dtype, device=x.device), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, with an `rsample` whose gradient is that of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(sample_shape).detach() + (self.probs - self.probs.detach())


class Multinomial(Classes):
    """How often each class is chosen, in `total_count` choices."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one integer.")
        self.total_count = total_count
        self._from_weights(probs, logits, validate_args, vectors=True)

    support = property(
        lambda self: constraints.multinomial(self.total_count), doc="The set that samples lie in."
    )
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        chosen = self._choices(key, shape=(self.total_count, *shape[:-1])).movedim(0, -1)
        return chosen.new_zeros(shape).scatter_add(-1, chosen, 1).to(self._param.dtype)

    @fused
    def _choices(self, key: Any, *, shape: Shape) -> Tensor:
        return self._choose(key, shape)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._validated(value).to(self._param.dtype)
        chance = (where((value == 0) & self.logits.isinf(), 0, self.logits) * value).sum(-1)
        return (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1) + chance

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        orders = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * super().entropy() - math.lgamma(self.total_count + 1) + orders
