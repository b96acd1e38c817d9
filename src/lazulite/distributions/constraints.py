"""The sets that parameters and samples lie in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazulite import linalg
from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.joining import cat as concatenated
from lazulite.ops.joining import stack as stacked

__all__ = [
    "Constraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property",
    "greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval",
    "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular", "multinomial",
    "nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite",
    "positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square",
    "stack", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of values, each of which takes up the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError

    def __repr__(self) -> str:
        """Its name, and any bounds. Showing a tensor's value would run the pending work."""
        shown = (f"{k}={'...' if isinstance(x, Tensor) else x}" for k, x in vars(self).items())
        return f"{type(self).__name__.lstrip('_')}({', '.join(shown)})"


class _Named(Constraint):
    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        discrete: bool = False,
    ) -> None:
        self.name, self.test, self.event_dim, self.is_discrete = name, test, event_dim, discrete

    def check(self, value: Tensor) -> Tensor:
        return self.test(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


class _Dependent(Constraint):
    """A set that depends on other parameters, and so cannot be checked alone."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **attributes: Any) -> _Dependent:
        return _Dependent(**attributes)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked.")


class dependent_property(property, _Dependent):
    """A property that gives a constraint, and is a `dependent` one when read from the class."""

    def __init__(self, function: Any = None, **attributes: Any) -> None:
        property.__init__(self, function)
        _Dependent.__init__(self, **attributes)

    def __call__(self, function: Any) -> dependent_property:  # type: ignore[override]
        return dependent_property(function, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Any) -> bool:
    """Whether a constraint cannot be checked alone."""
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """Another constraint, which must hold throughout so many more dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        """Whether all of each event is in the base set."""
        if value.ndim < self.event_dim:
            raise ShapeError(f"needs {self.event_dim} or more dimensions, not shape {value.shape}.")
        valid, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return valid.all(tuple(range(-count, 0))) if count else valid

    def __repr__(self) -> str:
        return f"independent({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class greater_than(Constraint):
    """The numbers above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    """The numbers from a bound upwards."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _IntegerFrom(greater_than_eq):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & super().check(value)


class less_than(Constraint):
    """The numbers below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """The numbers between two bounds, and both bounds."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """An `interval` without its upper bound."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    """The whole numbers of an `interval`."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        inside = super().check(value)
        return inside & (value % 1 == 0) if value.dtype.is_floating_point else inside


class multinomial(Constraint):
    """Vectors of counts whose sum is at most a bound."""

    is_discrete = True
    event_dim = 1

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class cat(Constraint):
    """A constraint for each of several lengths along a dimension."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Any = None) -> None:
        self.cseq, self.dim, self.lengths = list(cseq), dim, list(lengths or [1] * len(cseq))
        self.is_discrete = any(c.is_discrete for c in cseq)
        self.event_dim = max(c.event_dim for c in cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return concatenated([c.check(part) for c, part in parts], self.dim)


class stack(cat):
    """A constraint for each position along a dimension."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        super().__init__(cseq, dim)
        self.event_dim += self.event_dim + dim < 0

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        return stacked([c.check(part) for c, part in parts], self.dim)


_MATRIX = (-2, -1)


def _is_square(x: Tensor) -> Tensor:
    return (x == x).any(_MATRIX) & (x.shape[-1] == x.shape[-2])


def _is_symmetric(x: Tensor) -> Tensor:
    return x.isclose(x.mT, atol=1e-6).all(_MATRIX) if x.shape[-1] == x.shape[-2] else _is_square(x)


def _is_lower(x: Tensor) -> Tensor:
    return (x.tril() == x).all(_MATRIX)


def _is_cholesky(x: Tensor) -> Tensor:
    return _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _has_unit_rows(x: Tensor) -> Tensor:
    return ((x.norm(dim=-1) - 1).abs() <= 1.2e-6 * x.shape[-1]).all(-1)


dependent = _Dependent()
real = _Named("real", lambda x: x == x)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
nonnegative_integer = _IntegerFrom(0)
positive_integer = _IntegerFrom(1)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), discrete=True)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, discrete=True)
simplex = _Named("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), 1)
square = _Named("square", _is_square, 2)
symmetric = _Named("symmetric", _is_symmetric, 2)
lower_triangular = _Named("lower_triangular", _is_lower, 2)
lower_cholesky = _Named("lower_cholesky", _is_cholesky, 2)
corr_cholesky = _Named("corr_cholesky", lambda x: _is_cholesky(x) & _has_unit_rows(x), 2)
positive_semidefinite = _Named(
    "positive_semidefinite", lambda x: _is_symmetric(x) & (linalg.eigvalsh(x) >= 0).all(-1), 2
)
positive_definite = _Named(
    "positive_definite", lambda x: _is_symmetric(x) & (linalg.cholesky_ex(x).info == 0), 2
)
