"""Normal distributions of vectors."""

from __future__ import annotations

from typing import Any

from lazulite import linalg
from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.distribution import Distribution, fused, require
from lazulite.distributions.utils import lazy_property
from lazulite.ops.approximations import LOG_ROOT_TWO_PI
from lazulite.ops.creation import eye
from lazulite.ops.promotion import common_shape
from lazulite.ops.random import normal_from

__all__ = ["LowRankMultivariateNormal", "MultivariateNormal"]


def _identity(like: Tensor) -> Tensor:
    return eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector.unsqueeze(-1)).squeeze(-1)


def whitened_square(lower: Tensor, vector: Tensor) -> Tensor:
    """|inverse(lower) @ vector| ** 2."""
    solved = linalg.solve_triangular(lower, vector.unsqueeze(-1), upper=False)
    return (solved * solved).sum((-2, -1))


def _log_diagonal(lower: Tensor) -> Tensor:
    return lower.diagonal(0, -2, -1).log().sum(-1)


class Gaussian(Distribution):
    """What follows from a mean, a way to measure distances from it, and a determinant."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor

    mean = mode = property(lambda self: self.loc)

    def _from_factors(self, loc: Tensor, batches: list[Shape], validate_args: Any) -> None:
        batch = common_shape(type(self).__name__, (loc.shape[:-1], *batches))
        self.loc = loc if loc.shape[:-1] == batch else loc.expand(*batch, -1)
        Distribution.__init__(self, batch, loc.shape[-1:], validate_args)

    def _batched(self, x: Tensor, dims: int = 2) -> Tensor:
        return x.expand(*self.batch_shape, *x.shape[x.ndim - dims :])

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        new = self._resized(batch_shape, _instance)  # the factors keep their own, smaller batch
        new.loc = self.loc.expand(*batch_shape, -1)
        return new

    def _mahalanobis(self, difference: Tensor) -> Tensor:
        raise NotImplementedError

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    @fused
    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis(self._validated(value) - self.loc)
        return -distance / 2 - self._half_log_det() - self.event_shape[0] * LOG_ROOT_TWO_PI

    @fused
    def entropy(self) -> Tensor:
        each = self._half_log_det() + self.event_shape[0] * (0.5 + LOG_ROOT_TWO_PI)
        return self._batched(each, 0)


class MultivariateNormal(Gaussian):
    """The normal distribution of mean `loc`, given its covariance, precision or Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _given = ("loc", "_unbroadcasted_scale_tril")

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal: needs just one of covariance_matrix, precision_matrix and "
                "scale_tril."
            )
        (matrix,) = given
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ShapeError(f"MultivariateNormal: loc {loc.shape} does not fit {matrix.shape}.")
        if self._validate_args if validate_args is None else validate_args:
            allowed = constraints.symmetric if scale_tril is None else constraints.lower_cholesky
            require(allowed, matrix, "MultivariateNormal: the matrix")
        if covariance_matrix is not None:
            matrix = linalg.cholesky(matrix)
        elif precision_matrix is not None:
            # Factorised from its last corner, it is the product of an upper and a lower matrix.
            inverse = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = linalg.solve_triangular(inverse, _identity(matrix), upper=False)
        self._unbroadcasted_scale_tril = matrix
        self._from_factors(loc, [matrix.shape[:-2]], validate_args)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._batched(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each element with each other."""
        return self._batched(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self._batched(self._unbroadcasted_scale_tril.cholesky_inverse())

    variance = property(lambda self: self._batched((self._unbroadcasted_scale_tril**2).sum(-1), 1))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        noise = normal_from(key, shape, self.loc.dtype)
        return self.loc + _times(self._unbroadcasted_scale_tril, noise)

    def _mahalanobis(self, difference: Tensor) -> Tensor:
        return whitened_square(self._unbroadcasted_scale_tril, difference)

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._unbroadcasted_scale_tril)


class LowRankMultivariateNormal(Gaussian):
    """The normal distribution of covariance cov_factor @ cov_factor.T + diag(cov_diag)."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _given = ("loc", "cov_factor", "cov_diag")

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if not loc.ndim or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ShapeError(
                f"LowRankMultivariateNormal: needs shapes (n,), (n, rank) and (n,), not "
                f"{loc.shape}, {cov_factor.shape} and {cov_diag.shape}."
            )
        self.cov_factor, self.cov_diag = cov_factor, cov_diag
        self._from_factors(loc, [cov_factor.shape[:-2], cov_diag.shape[:-1]], validate_args)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each element with each other."""
        return self._batched(self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed())

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return linalg.cholesky(self.covariance_matrix)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self.scale_tril.cholesky_inverse()

    variance = property(lambda x: x._batched((x.cov_factor**2).sum(-1) + x.cov_diag, 1))

    @fused
    def _draw(self, key: Any, *, shape: Shape) -> Tensor:
        size, rank = self.cov_factor.shape[-2:]
        noise = normal_from(key, (*shape[:-1], size + rank), self.loc.dtype)
        own, shared = noise[..., :size], noise[..., size:]
        return self.loc + self.cov_diag.sqrt() * own + _times(self.cov_factor, shared)

    def _capacitance(self) -> Tensor:
        """The Cholesky factor of the small matrix in Woodbury's identity."""
        factor = self.cov_factor
        return linalg.cholesky(_identity(factor) + factor.mT @ (factor / self.cov_diag[..., None]))

    def _mahalanobis(self, difference: Tensor) -> Tensor:
        scaled = difference / self.cov_diag
        explained = whitened_square(self._capacitance(), _times(self.cov_factor.mT, scaled))
        return (difference * scaled).sum(-1) - explained

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._capacitance()) + self.cov_diag.log().sum(-1) / 2
