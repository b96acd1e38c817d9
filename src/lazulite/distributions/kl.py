"""The Kullback-Leibler divergence, for each pair of distributions that has a formula."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from lazulite import linalg
from lazulite.core.errors import ShapeError
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Function, Tensor
from lazulite.distributions.categorical import Categorical, OneHotCategorical
from lazulite.distributions.combined import Independent, TransformedDistribution
from lazulite.distributions.counts import Bernoulli, Binomial, Geometric, Poisson
from lazulite.distributions.distribution import Distribution
from lazulite.distributions.gamma import Beta, Dirichlet, Gamma, InverseGamma
from lazulite.distributions.invertible import (
    Cauchy,
    Exponential,
    Gumbel,
    HalfCauchy,
    Laplace,
    Pareto,
    Uniform,
)
from lazulite.distributions.multivariate_normal import Gaussian, LowRankMultivariateNormal
from lazulite.distributions.normal import HalfNormal, Normal
from lazulite.distributions.utils import softplus, sum_rightmost
from lazulite.ops.approximations import LOG_ROOT_TWO_PI
from lazulite.ops.elementwise import where

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Function], Function]:
    """Decorate `rule(p, q)`, to be `kl_divergence` for these classes and their subclasses."""

    def register(rule: Function) -> Function:
        _RULES[type_p, type_q] = rule
        _rule_for.cache_clear()
        return rule

    return register


@functools.cache
def _rule_for(type_p: Any, type_q: Any) -> Callable[[Any, Any], Tensor]:
    for pair in ((a, b) for a in type_p.__mro__ for b in type_q.__mro__):
        if pair in _RULES:
            return _RULES[pair]
    raise NotImplementedError(
        f"kl_divergence: has no formula for {type_p.__name__} and {type_q.__name__}.\n"
        "  fix: add one with `register_kl`, or average p.log_prob(x) - q.log_prob(x) over samples."
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of p.log_prob(x) - q.log_prob(x) under `p`, for each member of the batch.

    >>> kl_divergence(Normal(1.0, 1.0), Normal(0.0, 1.0))
    tensor(0.5000)
    """
    return _rule_for(*map(type, (p, q)))(p, q)


@composite
def _between_normals(p_loc: Tensor, p_scale: Tensor, q_loc: Tensor, q_scale: Tensor) -> Tensor:
    ratio, shift = p_scale / q_scale, (p_loc - q_loc) / q_scale
    return (ratio * ratio + shift * shift - 1) / 2 - ratio.log()


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    return _between_normals(p.loc, p.scale, q.loc, q.scale)


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _between_normals(0.0, p.scale, 0.0, q.scale)  # type: ignore[arg-type]


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_a_normal(p: Distribution, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance)
    return spread + q.scale.log() + LOG_ROOT_TWO_PI - p.entropy()


@composite
def _outcome(p: Tensor, q: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's term. It is infinite if only `q` rules it out."""
    gap = where((p == 0) | (q == 0), 0, log_p - log_q)
    return where((q == 0) & (p != 0), math.inf, p * gap)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _classes(p: Categorical, q: Categorical) -> Tensor:
    return _outcome(p.probs, q.probs, p.logits, q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Any, q: Any) -> Tensor:
    success = _outcome(p.probs, q.probs, softplus(-q.logits), softplus(-p.logits))
    return success + _outcome(1 - p.probs, 1 - q.probs, softplus(q.logits), softplus(p.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: has no formula where q has more trials than p.")
    return where(p.total_count > q.total_count, math.inf, p.total_count * _trials(p, q))


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate / q.rate) - p.rate + q.rate


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    linear = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return linear + q._log_normalizer() - p._log_normalizer()


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._as_dirichlet(), q._as_dirichlet())


@register_kl(Gamma, Gamma)
@register_kl(InverseGamma, InverseGamma)
@register_kl(Gamma, Exponential)
@register_kl(Exponential, Gamma)
@register_kl(Exponential, Exponential)
def _gammas(p: Any, q: Any) -> Tensor:
    a, b = (x.rate.new_ones(()) if isinstance(x, Exponential) else x.concentration for x in (p, q))
    ratio = q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - ratio.log() - 1


@register_kl(Normal, Laplace)
def _normal_and_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    mean_distance = p.scale * math.sqrt(2) * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())
    return mean_distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log()


@register_kl(HalfCauchy, HalfCauchy)
def _half_cauchys(p: HalfCauchy, q: HalfCauchy) -> Tensor:
    return ((p.scale + q.scale) ** 2 / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    tail = ((q.loc - p.loc) / q.scale + (1 + p.scale / q.scale).lgamma()).exp()
    return (p.mean - q.loc) / q.scale + tail + q.scale.log() - p.entropy()


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> Tensor:
    ratio = q.alpha / p.alpha
    finite = q.alpha * (p.scale / q.scale).log() - ratio.log() + ratio - 1
    return where(p.scale < q.scale, math.inf, finite)


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


@register_kl(Beta, Uniform)
def _beta_and_uniform(p: Beta, q: Uniform) -> Tensor:
    return where((q.low > 0) | (q.high < 1), math.inf, q.entropy() - p.entropy())


def _columns(p: Any) -> Tensor:
    """A matrix whose product with its transpose is the covariance, but for any diagonal part."""
    return p.cov_factor if isinstance(p, LowRankMultivariateNormal) else p._unbroadcasted_scale_tril


def _precision_diagonal(q: Any) -> Tensor:
    if not isinstance(q, LowRankMultivariateNormal):
        return q.precision_matrix.diagonal(0, -2, -1)
    scaled = (q.cov_factor / q.cov_diag.unsqueeze(-1)).mT
    explained = linalg.solve_triangular(q._capacitance(), scaled, upper=False)
    return 1 / q.cov_diag - (explained * explained).sum(-2)


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Any, q: Any) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"kl_divergence: events of {p.event_shape} and {q.event_shape} differ.")
    difference, columns = p.loc - q.loc, _columns(p)
    columns = columns.reshape((1,) * (difference.ndim + 1 - columns.ndim) + columns.shape)
    trace = q._mahalanobis(columns.movedim(-1, 0)).sum(0)
    if isinstance(p, LowRankMultivariateNormal):
        trace = trace + (p.cov_diag * _precision_diagonal(q)).sum(-1)
    squares = trace + q._mahalanobis(difference) - p.event_shape[0]
    return squares / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two must regroup as many dimensions.")
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the two must have the same transforms.")
    return kl_divergence(p.base_dist, q.base_dist)
