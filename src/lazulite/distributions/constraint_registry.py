"""The transform from unconstrained numbers into each constraint's set."""

from __future__ import annotations

from typing import Any

from lazulite.distributions import constraints as sets
from lazulite.distributions import transforms as maps
from lazulite.distributions.transforms import AffineTransform, ComposeTransform, Transform


def _into(c: Any, bijective: bool) -> Transform:
    if isinstance(c, sets.independent):
        base = _into(c.base_constraint, bijective)
        return maps.IndependentTransform(base, c.reinterpreted_batch_ndims)
    if isinstance(c, sets.cat):
        parts = [_into(part, bijective) for part in c.cseq]
        if isinstance(c, sets.stack):
            return maps.StackTransform(parts, c.dim)
        return maps.CatTransform(parts, c.dim, c.lengths)
    if c is sets.real:
        return maps.identity_transform
    if c is sets.positive or c is sets.nonnegative:
        return maps.ExpTransform()
    if c is sets.unit_interval:
        return maps.SigmoidTransform()
    if c is sets.simplex:
        return maps.StickBreakingTransform() if bijective else maps.SoftmaxTransform()
    if isinstance(c, sets.greater_than) and not c.is_discrete:
        return ComposeTransform([maps.ExpTransform(), AffineTransform(c.lower_bound, 1)])
    if isinstance(c, sets.less_than):
        return ComposeTransform([maps.ExpTransform(), AffineTransform(c.upper_bound, -1)])
    if isinstance(c, sets.interval) and not c.is_discrete:
        stretch = AffineTransform(c.lower_bound, c.upper_bound - c.lower_bound)
        return ComposeTransform([maps.SigmoidTransform(), stretch])
    if c is sets.lower_cholesky and not bijective:
        return maps.LowerCholeskyTransform()
    if c in (sets.positive_definite, sets.positive_semidefinite) and not bijective:
        return maps.PositiveDefiniteTransform()
    raise NotImplementedError(f"there is no such transform into {c}.")


def transform_to(constraint: sets.Constraint) -> Transform:
    """A transform into the set, as optimizing a constrained parameter needs."""
    return _into(constraint, bijective=False)


def biject_to(constraint: sets.Constraint) -> Transform:
    """A one-to-one transform into the set, which has a `log_abs_det_jacobian`."""
    return _into(constraint, bijective=True)
