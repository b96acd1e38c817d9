"""Functions that combine the elements along some dimensions, or along all."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple, overload

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Iota, Reduce, StopGradient, filled
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import Dims, axes, frozen, numpy_names, placed
from lazulite.ops.elementwise import maximum, minimum, where
from lazulite.ops.promotion import cast, floating, need_floating, shaped, widened

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "count_nonzero", "logsumexp",
    "max", "mean", "min", "nanmean", "nansum", "prod", "std", "std_mean", "sum", "var", "var_mean",
]  # fmt: skip

Axes = tuple[int, ...]


class Indexed(NamedTuple):
    """Chosen elements, and their positions along the dimension that they were chosen from."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


def _kept(shape: Shape, dims: Axes) -> Shape:
    return tuple(1 if d in dims else size for d, size in enumerate(shape))


def _count(x: Tensor, dims: Axes) -> int:
    return math.prod(x.shape[d] for d in dims)


def reduced(function: str, x: Tensor, dims: Axes) -> Tensor:
    return Reduce(function, dims)(x) if dims else x


def reduction(body: Callable[..., Any]) -> Composite:
    """A composite that takes `dim` and `keepdim`, from `body(x, axes)`, which keeps those axes."""
    name = body.__name__.lstrip("_")

    def function(x: Tensor, *, dim: Dims, keepdim: bool, **options: Any) -> Any:
        dims = axes(name, dim, x.shape)
        result = body(x, dims, **options)
        if keepdim:
            return result
        shape = tuple(size for d, size in enumerate(x.shape) if d not in dims)
        if isinstance(result, Tensor):
            return shaped(result, shape)
        return tuple(shaped(part, shape) for part in result)

    return Composite(function, name)


def reduce(op: Composite, x: Any, dim: Dims, keepdim: bool, **options: Any) -> Any:
    options["dim"], options["keepdim"] = frozen(dim), keepdim
    return record(op, (x,), options)


def for_totals(x: Tensor, dtype: DType | None) -> Tensor:
    return cast(x, dtype or (x.dtype if x.dtype.is_floating_point else dtypes.int64))


@reduction
def _sum(x: Tensor, dims: Axes, dtype: DType | None) -> Tensor:
    return reduced("add", for_totals(x, dtype), dims)


@method()
@numpy_names
def sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum. That of integers or bools is int64."""
    return reduce(_sum, x, dim, keepdim, dtype=dtype and placed(dtype, x))


@reduction
def _prod(x: Tensor, dims: Axes, dtype: DType | None) -> Tensor:
    x = for_totals(x, dtype)
    return cast(reduced("mul", widened(x), dims), x.dtype)


@method()
@numpy_names
def prod(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The product. That of integers or bools is int64."""
    return reduce(_prod, x, dim, keepdim, dtype=placed(dtype, x))


def _average(x: Tensor, dims: Axes) -> Tensor:
    return reduced("add", x, dims) / _count(x, dims)


@reduction
def _mean(x: Tensor, dims: Axes, dtype: DType | None) -> Tensor:
    x = cast(x, dtype or x.dtype)
    need_floating("mean", x.dtype)
    return cast(_average(widened(x), dims), x.dtype)


@method()
@numpy_names
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum, divided by the number of elements in it."""
    return reduce(_mean, x, dim, keepdim, dtype=dtype and placed(dtype, x))


@method()
def count_nonzero(x: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero."""
    return sum(x != 0, dim)


@method()
@numpy_names
def nansum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(where(x == x, x, False), dim, keepdim, dtype=dtype)


@method()
@numpy_names
def nanmean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    x = x.to(dtype)
    need_floating("nanmean", x.dtype)
    total = nansum(x, dim, keepdim, dtype=dtypes.accumulator(x.dtype))
    return (total / sum(x == x, dim, keepdim)).to(x.dtype)


def _variance(name: str, x: Tensor, dims: Axes, correction: float) -> Tensor:
    need_floating(name, x.dtype)
    # Two passes: the mean of squares less the square of the mean would lose every digit.
    centred = widened(x) - _average(widened(x), dims)
    freedom = _count(x, dims) - (correction if correction % 1 else int(correction))
    return reduced("add", centred * centred, dims) / builtins.max(freedom, 0)


@reduction
def _var(x: Tensor, dims: Axes, correction: float) -> Tensor:
    return cast(_variance("var", x, dims, correction), x.dtype)


@reduction
def _std(x: Tensor, dims: Axes, correction: float) -> Tensor:
    variance = _variance("std", x, dims, correction)
    return cast(where(variance == 0, 0, variance.sqrt()), x.dtype)  # so the gradient there is 0


def _dispersion(
    op: Composite, x: Tensor, dim: Any, unbiased: Any, keepdim: bool, correction: float | None
) -> Tensor:
    if isinstance(dim, bool):  # PyTorch's `x.var(False)`
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else unbiased
    elif unbiased is not None:
        raise ValueError(f"{op.name}: give `unbiased` or `correction`, not both.")
    return reduce(op, x, dim, keepdim, correction=float(correction))


@method()
@numpy_names
def var(
    x: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """sum((x - mean) ** 2) / (n - correction). The correction is 1, unless `unbiased` is False."""
    return _dispersion(_var, x, dim, unbiased, keepdim, correction)


@method()
@numpy_names
def std(
    x: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _dispersion(_std, x, dim, unbiased, keepdim, correction)


def _and_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def both(
        x: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        **options: Any,
    ) -> tuple[Tensor, Tensor]:
        centre = mean(x, None if isinstance(dim, bool) else dim, keepdim)
        return spread(x, dim, unbiased, keepdim, **options), centre

    both.__name__ = both.__qualname__ = f"{spread.__name__}_mean"
    both.__doc__ = f"`{spread.__name__}` and `mean`."
    return both


var_mean = _and_mean(var)
std_mean = _and_mean(std)


def _extreme(name: str, x: Tensor, dims: Axes) -> Tensor:
    if not _count(x, dims):
        raise ShapeError(f"{name}: shape {x.shape} has no elements along dimensions {dims}.")
    return reduced("maximum" if name.endswith("max") else "minimum", x, dims)


@reduction
def _amax(x: Tensor, dims: Axes) -> Tensor:
    return _extreme("amax", x, dims)


@reduction
def _amin(x: Tensor, dims: Axes) -> Tensor:
    return _extreme("amin", x, dims)


@method()
@numpy_names
def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Tied elements share the gradient."""
    return reduce(_amax, x, dim, keepdim)


@method()
@numpy_names
def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Tied elements share the gradient."""
    return reduce(_amin, x, dim, keepdim)


@method()
def aminmax(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """`amin` and `amax`."""
    return Extremes(amin(x, dim, keepdim), amax(x, dim, keepdim))


def positions(x: Tensor, dims: Axes) -> Tensor:
    """Each element's position among those that it is combined with. It broadcasts to `x`."""
    shape = tuple(size if d in dims else 1 for d, size in enumerate(x.shape))
    return shaped(Iota(_count(x, dims))(), shape)


def _located(name: str, x: Tensor, dims: Axes) -> tuple[Tensor, Tensor]:
    best = _extreme(name, x, dims)
    won = (x == best) | (x != x) if x.dtype.is_floating_point else x == best
    return best, reduced("minimum", where(won, positions(x, dims), _count(x, dims)), dims)


@reduction
def _argmax(x: Tensor, dims: Axes) -> Tensor:
    return _located("argmax", x, dims)[1]


@reduction
def _argmin(x: Tensor, dims: Axes) -> Tensor:
    return _located("argmin", x, dims)[1]


@method()
@numpy_names
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest element: along `dim`, or else in the flattened tensor."""
    return reduce(_argmax, x, dim, keepdim)


@method()
@numpy_names
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest element: along `dim`, or else in the flattened tensor."""
    return reduce(_argmin, x, dim, keepdim)


@reduction
def _max(x: Tensor, dims: Axes) -> tuple[Tensor, Tensor]:
    return _located("max", x, dims)


@reduction
def _min(x: Tensor, dims: Axes) -> tuple[Tensor, Tensor]:
    return _located("min", x, dims)


def _to_the_chosen(grad: Any, out: Any, x: Tensor, *, dim: Dims, keepdim: bool) -> Tensor:
    dims = axes("max", dim, x.shape)
    shape = _kept(x.shape, dims)
    return where(positions(x, dims) == shaped(out[1], shape), shaped(grad[0], shape), 0)


_max.gradient = _min.gradient = _to_the_chosen


@overload
def max(x: Tensor, dim: int, keepdim: bool = False) -> Indexed: ...
@overload
def max(
    x: Tensor, dim: Tensor | None = None, keepdim: bool = False, *, other: Any = None
) -> Tensor: ...
@method()
@numpy_names
def max(x: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest element; with `dim`, `(values, indices)`; with a second tensor, `maximum`."""
    if isinstance(dim, Tensor) or other is not None:
        return maximum(x, dim if other is None else other)
    return amax(x, None, keepdim) if dim is None else Indexed(*reduce(_max, x, dim, keepdim))


@overload
def min(x: Tensor, dim: int, keepdim: bool = False) -> Indexed: ...
@overload
def min(
    x: Tensor, dim: Tensor | None = None, keepdim: bool = False, *, other: Any = None
) -> Tensor: ...
@method()
@numpy_names
def min(x: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest element; with `dim`, `(values, indices)`; with a second tensor, `minimum`."""
    if isinstance(dim, Tensor) or other is not None:
        return minimum(x, dim if other is None else other)
    return amin(x, None, keepdim) if dim is None else Indexed(*reduce(_min, x, dim, keepdim))


def _truth(function: str, x: Tensor, dims: Axes, if_empty: bool) -> Tensor:
    dtype = x.dtype if x.dtype is dtypes.uint8 else dtypes.bool_  # as in PyTorch
    if not _count(x, dims):
        return filled(Spec(_kept(x.shape, dims), dtype), if_empty)
    return cast(reduced(function, cast(x, dtypes.bool_), dims), dtype)


@reduction
def _any(x: Tensor, dims: Axes) -> Tensor:
    return _truth("maximum", x, dims, if_empty=False)


@reduction
def _all(x: Tensor, dims: Axes) -> Tensor:
    return _truth("minimum", x, dims, if_empty=True)


@method()
@numpy_names
def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element is not zero."""
    return reduce(_any, x, dim, keepdim)


@method()
@numpy_names
def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduce(_all, x, dim, keepdim)


@reduction
def _logsumexp(x: Tensor, dims: Axes) -> Tensor:
    dtype = floating(x.dtype)
    if not _count(x, dims):
        return filled(Spec(_kept(x.shape, dims), dtype), -math.inf)
    x = widened(cast(x, dtype))
    peak = StopGradient()(reduced("maximum", x, dims))
    peak = where(peak.abs() == math.inf, 0, peak)
    return cast(reduced("add", (x - peak).exp(), dims).log() + peak, dtype)


def _logsumexp_gradient(
    grad: Tensor, out: Tensor, x: Tensor, *, dim: Dims, keepdim: bool
) -> Tensor:
    shape = _kept(x.shape, axes("logsumexp", dim, x.shape))
    return shaped(grad, shape) * (x - shaped(out, shape)).exp()


_logsumexp.gradient = _logsumexp_gradient


@method()
@numpy_names
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    return reduce(_logsumexp, x, dim, keepdim)
