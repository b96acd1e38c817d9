"""Random numbers that need rejection sampling. NumPy draws them, in a host call with a key."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Check, host_call
from lazulite.core.record import composite, gradient_of
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.generators import Generator, next_key
from lazulite.ops.promotion import cast, common_type, need_floating, unified
from lazulite.ops.special import gamma_draw_slope

__all__ = ["binomial", "poisson"]

Array = np.ndarray[Any, Any]

_MOST = 1e18  # NumPy counts in int64


def _poisson(key: Array, rate: Array) -> tuple[Array]:
    countable = (rate >= 0) & (rate < _MOST)
    drawn = np.random.default_rng(int(key)).poisson(np.where(countable, rate, 0))
    return (np.where(countable, drawn, rate),)


def _binomial(key: Array, count: Array, p: Array) -> tuple[Array]:
    valid = (count >= 0) & (count < _MOST) & (p == p)
    trials, p = np.where(valid, count, 0).astype(np.int64), np.where(valid, p, 0).clip(0, 1)
    return (np.where(valid, np.random.default_rng(int(key)).binomial(trials, p), np.nan),)


def _log_gamma(key: Array, a: Array) -> tuple[Array]:
    """Gamma(a) is Gamma(a + 1) * U ** (1 / a). As a logarithm, that cannot underflow."""
    random, a = np.random.default_rng(int(key)), np.where(a >= 0, a, np.nan)
    return (np.log(random.standard_gamma(a + 1)) - random.standard_exponential(a.shape) / a,)


def _drawn(function: Any, key: Tensor, *parameters: Tensor) -> Tensor:
    wide = [cast(x.detach(), dtypes.float64) for x in parameters]
    (drawn,) = host_call(function, (Spec(wide[0].shape, dtypes.float64),), key, *wide)
    return cast(drawn, parameters[0].dtype)


@composite
def poisson_from(key: Any, rate: Tensor) -> Tensor:
    need_floating("poisson", rate.dtype)
    Check(ValueError, "poisson: a rate is {}, but must not be negative.")(rate >= 0, rate)
    return _drawn(_poisson, key, rate)


@composite
def binomial_from(key: Any, count: Tensor, p: Tensor) -> Tensor:
    need_floating("binomial", common_type(count, p))
    return _drawn(_binomial, key, *unified("binomial", common_type(count, p), count, p))


@composite
def log_gamma_from(key: Any, concentration: Tensor) -> Tensor:
    """The logarithms of gamma numbers. In the gradient, each keeps its quantile."""
    return _drawn(_log_gamma, key, concentration)


@gradient_of(log_gamma_from)
def _log_gamma_gradient(grad: Tensor, out: Tensor, key: Any, a: Tensor) -> tuple[None, Tensor]:
    # Far below 1, a quantile is a power of its share, so the slope is linear in the logarithm.
    wide, logarithm = cast(a, dtypes.float64), cast(out, dtypes.float64)
    floored = logarithm.clamp(min=-100)
    slope = gamma_draw_slope(wide, floored.exp()) / floored.exp() + (floored - logarithm) / wide
    return None, grad * cast(slope, a.dtype)


def poisson(x: Tensor, generator: Generator | None = None) -> Tensor:
    """Numbers drawn from Poisson distributions with these rates."""
    return poisson_from(next_key(generator), x.detach())


def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The numbers of successes in `count` trials, each of probability `prob`."""
    return binomial_from(next_key(generator), count.detach(), prob.detach())
