"""Invertible maps, with the determinants that carry a density through them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazulite import linalg
from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor
from lazulite.distributions import constraints
from lazulite.distributions.utils import softplus, sum_rightmost
from lazulite.ops.creation import arange
from lazulite.ops.joining import cat, stack
from lazulite.ops.limits import finfo
from lazulite.ops.promotion import common_shape

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StackTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call`, `_inverse` and a determinant.

    With `cache_size=1` it remembers its last pair, so the inverse of its last result is exact.
    """

    bijective = False
    domain: Any
    codomain: Any
    _cache_size = 0
    _last: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size is 0 or 1, not {cache_size}.")
        self._cache_size = cache_size
        super().__init__()

    @property
    def event_dim(self) -> int:
        """How many dimensions it takes together, if that is the same on both sides."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: differs between `domain` and `codomain`, so ask those.")
        return int(self.domain.event_dim)

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 for an increasing map of numbers, and -1 for a decreasing one."""
        raise NotImplementedError(f"{type(self).__name__} has no sign.")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """A copy with another `cache_size`."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache_size=cache_size, _last=(None, None))
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._last[0]:
            self._last = (x, self._call(x))
        return self._last[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._last[1]:
            self._last = (self._inverse(y), y)
        return self._last[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log|det(dy / dx)|, where `y` is the transform of `x`."""
        raise NotImplementedError(f"{type(self).__name__} has no determinant.")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the input for a result of this shape."""
        return shape

    def _settings(self) -> list[Any] | None:
        """What two of a class must share to be equal; or None if only one object is."""
        if not type(self).__module__.startswith(__name__):
            return None
        return [x for name, x in vars(self).items() if name not in ("_cache_size", "_last")]

    def __eq__(self, other: object) -> bool:
        if self is other or type(other) is not type(self) or (ours := self._settings()) is None:
            return self is other
        pairs = zip(ours, other._settings() or (), strict=True)
        return all(_same(*pair) for pair in pairs)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, constraints.Constraint):
        return True  # it follows from the other settings
    equal = a is b or a == b
    return bool(equal.all() if isinstance(equal, Tensor) else equal)


class _Inverse(Transform):
    def __init__(self, original: Transform) -> None:
        self._original = original

    domain = property(lambda self: self._original.codomain)
    codomain = property(lambda self: self._original.domain)
    bijective: Any = property(lambda self: self._original.bijective)
    sign = property(lambda self: self._original.sign)
    inv = property(lambda self: self._original)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._original.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._original.forward_shape(shape)


def _grouped(constraint: Any, event_dim: int) -> Any:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(Transform):
    """Several transforms, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else list(parts)

    def _event_dims(self) -> list[int]:
        """How many dimensions are taken together before each part, and after the last."""
        dims = [0]
        for part in self.parts:
            short = max(part.domain.event_dim - dims[-1], 0)
            dims = [d + short for d in dims]
            dims.append(dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return dims

    @property
    def domain(self) -> Any:
        """The set that it maps from."""
        first = self.parts[0].domain if self.parts else constraints.real
        return _grouped(first, self._event_dims()[0])

    @property
    def codomain(self) -> Any:
        """The set that it maps to."""
        last = self.parts[-1].codomain if self.parts else constraints.real
        return _grouped(last, self._event_dims()[-1])

    bijective: Any = property(lambda x: all(p.bijective for p in x.parts), doc="Whether it is.")
    sign = property(lambda self: math.prod(part.sign for part in self.parts))
    inv = property(lambda self: ComposeTransform([part.inv for part in reversed(self.parts)]))

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = []
        for i, (part, dims) in enumerate(zip(self.parts, self._event_dims(), strict=False), 1):
            before, x = x, y if i == len(self.parts) else part(x)
            term = part.log_abs_det_jacobian(before, x)
            terms.append(sum_rightmost(term, dims - part.domain.event_dim))
        return sum(terms[1:], terms[0]) if terms else x.new_zeros(x.shape)

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Another transform, whose determinant is taken over so many more dimensions."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            base_transform,
            reinterpreted_batch_ndims,
        )
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)
        self.bijective = base_transform.bijective

    sign = property(lambda self: self.base_transform.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return sum_rightmost(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


def _with_ending(shape: Shape, old: Shape, new: Shape) -> Shape:
    cut = len(shape) - len(old)
    if cut < 0 or tuple(shape[cut:]) != old:
        raise ShapeError(f"ReshapeTransform: shape {shape} must end in {old}.")
    return (*shape[:cut], *new)


class ReshapeTransform(Transform):
    """Another shape for the last dimensions."""

    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = tuple(in_shape), tuple(out_shape)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ShapeError(f"ReshapeTransform: {in_shape} and {out_shape} differ in size.")
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_with_ending(x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_ending(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_ending(shape, self.out_shape, self.in_shape)


class Increasing(Transform):
    domain: Any = constraints.real
    bijective = True
    sign = 1


class ExpTransform(Increasing):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _open_unit(x: Tensor) -> Tensor:
    limits = finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(Increasing):
    """y = sigmoid(x), kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _open_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _open_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(x) - softplus(-x)


class SoftplusTransform(Increasing):
    """y = log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(-x)


class TanhTransform(Increasing):
    """y = tanh(x). Give it `cache_size=1`, as the inverse is infinite where y rounds to 1."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) - 2 * x.logaddexp(-x)


class CumulativeDistributionTransform(Increasing):
    """y = distribution.cdf(x)."""

    codomain = constraints.unit_interval

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


def _broadcast(shape: Shape, *parameters: Any) -> Shape:
    return common_shape("transform", (shape, *(getattr(x, "shape", ()) for x in parameters)))


def _sign(x: Any) -> Any:
    return x.sign() if isinstance(x, Tensor) else (x > 0) - (x < 0)


class AffineTransform(Transform):
    """y = loc + scale * x. Its determinant is taken over the last `event_dim` dimensions."""

    bijective = True

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim
        self.domain = self.codomain = _grouped(constraints.real, event_dim)

    sign = property(lambda self: _sign(self.scale))

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_rightmost((x.new_ones(x.shape) * self.scale).abs().log(), self._event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return _broadcast(shape, self.loc, self.scale)

    inverse_shape = forward_shape


class PowerTransform(Transform):
    """y = x ** exponent."""

    domain = codomain = constraints.positive
    bijective = True

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent

    sign = property(lambda self: _sign(self.exponent))

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

    def forward_shape(self, shape: Shape) -> Shape:
        return _broadcast(shape, self.exponent)

    inverse_shape = forward_shape


class AbsTransform(Transform):
    """y = |x|."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """y = softmax(x), which is not one-to-one."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From k numbers to k + 1 probabilities: each number says what share of the rest to take."""

    domain, codomain = constraints.real_vector, constraints.simplex
    bijective = True

    def _offsets(self, x: Tensor) -> Tensor:
        """What makes zeros give equal shares."""
        return arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _call(self, x: Tensor) -> Tensor:
        shares, one = _open_unit((x - self._offsets(x)).sigmoid()), x.new_ones(*x.shape[:-1], 1)
        return cat([shares, one], -1) * cat([one, (1 - shares).cumprod(-1)], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1).clamp(min=finfo(y.dtype).tiny)
        return y[..., :-1].log() - left.log() + self._offsets(left)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() - softplus(x - self._offsets(x))).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class LowerCholeskyTransform(Transform):
    """From a matrix to its lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """`LowerCholeskyTransform`, times its transpose."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = super()._call(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(linalg.cholesky(y))


class CatTransform(Transform):
    """A transform for each of several lengths along a dimension."""

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Any = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim, self.lengths = list(tseq), dim, list(lengths or [1] * len(tseq))
        self.bijective = all(part.bijective for part in tseq)
        self.domain = constraints.cat([part.domain for part in tseq], dim, self.lengths)
        self.codomain = constraints.cat([part.codomain for part in tseq], dim, self.lengths)

    def _parts(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _joined(self, parts: list[Tensor], dim: int) -> Tensor:
        return cat(parts, dim)

    def _call(self, x: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._parts(x), strict=True)
        return self._joined([each(part) for each, part in pairs], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._parts(y), strict=True)
        return self._joined([each.inv(part) for each, part in pairs], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        dims, dim = max(each.event_dim for each in self.transforms), self.dim % x.ndim
        terms = [
            sum_rightmost(each.log_abs_det_jacobian(a, b), dims - each.event_dim)
            for each, a, b in zip(self.transforms, self._parts(x), self._parts(y), strict=True)
        ]
        return self._joined(terms, dim) if dim < x.ndim - dims else sum(terms[1:], terms[0])


class StackTransform(CatTransform):
    """A transform for each position along a dimension."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, None, cache_size)
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)

    def _parts(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def _joined(self, parts: list[Tensor], dim: int) -> Tensor:
        return stack(parts, dim)
