"""Random tensors whose distributions are given by other tensors, or are not uniform or normal."""

from __future__ import annotations

import math
from operator import index
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Check
from lazulite.core.record import Composite, record, record_on
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.core.tensors.writes import assign
from lazulite.ops.creation import empty, options_like
from lazulite.ops.generators import Generator, next_key
from lazulite.ops.limits import DIGITS, iinfo
from lazulite.ops.promotion import cast, common_shape, common_type, fitted, need_floating
from lazulite.ops.random import normal_from, randint, uniform_from
from lazulite.ops.sorting import searchsorted

__all__ = ["bernoulli", "multinomial", "normal", "randint_like"]


def _require(valid: Tensor, values: Tensor, message: str) -> None:
    Check(ValueError, message)(cast(valid, dtypes.bool_), values)


@Composite
def _bernoulli(key: Tensor, p: Tensor, *, spec: Spec) -> Tensor:
    _require((p >= 0) & (p <= 1), p, "bernoulli: {} is not a probability.")
    wide = dtypes.float64 if p.dtype is dtypes.float64 else dtypes.float32
    drawn = uniform_from(key, spec.shape, wide) < fitted("bernoulli", p, spec.shape, wide)
    return cast(drawn, spec.dtype)


@method()
def bernoulli(x: Tensor, p: Any = None, *, generator: Generator | None = None) -> Tensor:
    """1 with the probability in `x`, or with `p`, and else 0; in the shape and type of `x`."""
    p = x if p is None else p
    p = p.detach() if isinstance(p, Tensor) else p
    return record_on(x.device, _bernoulli, (next_key(generator), p), {"spec": x._spec})


@method()
def bernoulli_(x: Tensor, p: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with ones, each with probability `p`, and zeros."""
    return assign(x, bernoulli(x, p, generator=generator))


def _waiting_times(key: Tensor, spec: Spec) -> Tensor:
    """Exponential numbers of mean 1. None is zero, so they can be divided by."""
    wide = dtypes.accumulator(spec.dtype)
    return -(-uniform_from(key, spec.shape, wide).clamp(min=2**-60)).log1p()


@Composite
def _exponential(key: Tensor, rate: Tensor, *, spec: Spec) -> Tensor:
    need_floating("exponential_", spec.dtype)
    return cast(_waiting_times(key, spec) / rate, spec.dtype)


@method()
def exponential_(x: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with numbers drawn from the exponential distribution of mean 1 / lambd."""
    if not lambd > 0:
        raise ValueError(f"exponential_: the rate must be positive, not {lambd}.")
    operands = (next_key(generator), float(lambd))
    return assign(x, record_on(x.device, _exponential, operands, {"spec": x._spec}))


@method()
def cauchy_(
    x: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with numbers drawn from a Cauchy distribution."""
    return (
        x.uniform_(-math.pi / 2, math.pi / 2, generator=generator).tan_().mul_(sigma).add_(median)
    )


@method()
def log_normal_(
    x: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with numbers whose logarithms are drawn from a normal distribution."""
    return x.normal_(mean, std, generator=generator).exp_()


@method()
def geometric_(x: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill `x` with counts of the trials up to a first success, each of probability `p`."""
    if not 0 < p < 1:
        raise ValueError(f"geometric_: p must be between 0 and 1, not {p}.")
    times = empty(x.shape, device=x.device).exponential_(-math.log1p(-p), generator=generator)
    return x.copy_(times.ceil())


def randint_like(x: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint`, with the shape and type of `x`."""
    return randint(low, high, x.shape, **options_like(x, **options))


def _exact_integers(dtype: dtypes.DType) -> int:
    """How many integers a type holds from zero up, short of what `randint` cannot draw."""
    if dtype.is_floating_point:
        return 2 ** DIGITS[dtype] + 1
    return 2 if dtype is dtypes.bool_ else min(iinfo(dtype).max + 1, 2**63 - 1)


@method()
def random_(
    x: Tensor, low: int | None = None, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill `x` with integers drawn uniformly from [low, to), from [0, low), or from 0 up."""
    if low is None and to is None:
        low = _exact_integers(x.dtype)
    return assign(x, randint_like(x, low or 0, to, generator=generator))


@Composite
def _normal(key: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    dtype = common_type(mean, std)
    need_floating("normal", dtype)
    _require(std >= 0, std, "normal: std must not be negative, but is {}.")
    return normal_from(key, common_shape("normal", (mean.shape, std.shape)), dtype) * std + mean


def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Any = None,
    *,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Normal numbers, for tensors of means or deviations; or for two numbers, in a given `size`.

    No gradient flows to either. `mean + std * lz.randn_like(mean)` has one.
    """
    if isinstance(mean, Tensor) or isinstance(std, Tensor):
        if size is not None or options:
            raise TypeError("normal: the size and type come from the tensors, and cannot be given.")
        mean, std = (x.detach() if isinstance(x, Tensor) else x for x in (mean, std))
        return record(_normal, (next_key(generator), mean, std))
    if size is None:
        raise TypeError("normal: needs a shape, as in `normal(0, 1, (3,))`.")
    required = options.pop("requires_grad", False)
    return empty(size, **options).normal_(mean, std, generator=generator).requires_grad_(required)


def _check_weights(weights: Tensor, needed: int) -> None:
    need_floating("multinomial", weights.dtype)
    if weights.ndim not in (1, 2) or weights.shape[-1] < needed:
        raise ShapeError(
            f"multinomial: needs one or more rows of at least {needed} weights, "
            f"not shape {weights.shape}."
        )
    valid = (weights >= 0) & (weights < math.inf)
    _require(valid, weights, "multinomial: a weight is {}, but must be finite and not negative.")
    positive = (weights > 0).sum(-1)
    message = f"multinomial: needs {needed} or more positive weights in a row, but one has {{}}."
    _require(positive >= needed, positive, message)


@Composite
def _multinomial(key: Tensor, weights: Tensor, *, size: int) -> Tensor:
    _check_weights(weights, 1)
    ends = weights.cumsum(-1, dtype=dtypes.float64)
    drawn = uniform_from(key, (*weights.shape[:-1], size), dtypes.float64) * ends[..., -1:]
    return searchsorted(ends, drawn, right=True)


@Composite
def _race(key: Tensor, weights: Tensor, *, size: int) -> Tensor:
    """Speeds whose order is that of drawing without replacement."""
    _check_weights(weights, size)
    times = _waiting_times(key, Spec(weights.shape, dtypes.float64))
    return cast(weights, dtypes.float64) / times


@method()
def multinomial(
    x: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Positions drawn from weights: (n,) gives (num_samples,), and (b, n) gives a row for each."""
    count = index(num_samples)
    if count < 1:
        raise ValueError(f"multinomial: needs one or more samples, not {count}.")
    operands = (next_key(generator), x.detach())
    if replacement or count == 1:
        return record(_multinomial, operands, {"size": count})
    return record(_race, operands, {"size": count}).topk(count).indices
