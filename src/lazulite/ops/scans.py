"""Running results along a dimension, and differences between neighbours."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from operator import index
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.primitives import RunningExtreme, Scan
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axis, numpy_names, placed, resized
from lazulite.ops.creation import as_tensor, zeros_like
from lazulite.ops.elementwise import mul, where
from lazulite.ops.formulas import logaddexp
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, floating, spread, widened
from lazulite.ops.reductions import Indexed, for_totals, positions
from lazulite.ops.splitting import along, narrow
from lazulite.ops.writes import in_place

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "diff", "logcumsumexp"]


def _running(
    combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int, neutral: Any, radix: int = 8
) -> Tensor:
    """The scan of any associative function, for which a `neutral` element changes nothing.

    Each round is one pass over memory, and lets an element reach `radix` times as far back.
    """
    reach, size = 1, x.shape[dim] if x.ndim else 1
    while reach < size:
        starts = [start for start in range(0, radix * reach, reach) if start < size]
        x = cat([spread(as_tensor(neutral, x.dtype), resized(x.shape, dim, starts[-1])), x], dim)
        x = functools.reduce(combine, [narrow(x, dim, start, size) for start in starts])
        reach *= radix
    return x


@Composite
def _cumsum(x: Tensor, *, dim: int, dtype: DType | None) -> Tensor:
    dim, x = axis("cumsum", dim, x.shape), for_totals(x, dtype)
    wide = cast(x, dtypes.int64) if x.dtype is dtypes.bool_ else x
    return cast(Scan(dim)(wide), x.dtype) if x.ndim else x


@in_place
@method()
@numpy_names
def cumsum(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The sum of each element and those before it along `dim`. That of integers is int64."""
    return record(_cumsum, (x,), {"dim": index(dim), "dtype": placed(dtype, x)})


@Composite
def _cumprod(x: Tensor, *, dim: int, dtype: DType | None) -> Tensor:
    x = for_totals(x, dtype)
    return cast(_running(mul, widened(x), axis("cumprod", dim, x.shape), 1), x.dtype)


@in_place
@method()
@numpy_names
def cumprod(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The product of each element and those before it along `dim`."""
    return record(_cumprod, (x,), {"dim": index(dim), "dtype": placed(dtype, x)})


@Composite
def _logcumsumexp(x: Tensor, *, dim: int) -> Tensor:
    dim, dtype = axis("logcumsumexp", dim, x.shape), floating(x.dtype)
    return cast(_running(logaddexp, widened(cast(x, dtype)), dim, -math.inf, radix=2), dtype)


@method()
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(x))), without overflow."""
    return record(_logcumsumexp, (x,), {"dim": index(dim)})


def _best_so_far(name: str, function: str) -> Composite:
    def body(x: Tensor, *, dim: int) -> tuple[Tensor, Tensor]:
        dim = axis(name, dim, x.shape)
        if not x.ndim:
            return x, x.new_zeros((), dtype=dtypes.int64)
        best = RunningExtreme(function, dim)(x)
        leaders = where((x == best) | (x != x), positions(x, (dim,)), 0)
        return best, RunningExtreme("maximum", dim)(leaders)

    op = Composite(body, name)
    op.gradient = lambda grad, out, x, dim: zeros_like(x).scatter_add(dim, out[1], grad[0])
    return op


_cummax = _best_so_far("cummax", "maximum")
_cummin = _best_so_far("cummin", "minimum")


@method()
def cummax(x: Tensor, dim: int) -> Indexed:
    """The largest element so far along `dim`, and its last position."""
    return Indexed(*record(_cummax, (x,), {"dim": index(dim)}))


@method()
def cummin(x: Tensor, dim: int) -> Indexed:
    """The smallest element so far along `dim`, and its last position."""
    return Indexed(*record(_cummin, (x,), {"dim": index(dim)}))


@Composite
def _diff(*parts: Tensor | None, n: int, dim: int) -> Tensor:
    x = cat([part for part in parts if part is not None], dim) if n else parts[1]
    assert x is not None
    dim = axis("diff", dim, x.shape)
    for _ in range(min(n, x.shape[dim])):
        earlier, later = along(x, dim, slice(-1)), along(x, dim, slice(1, None))
        x = later ^ earlier if x.dtype is dtypes.bool_ else later - earlier
    return x


@method()
def diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """x[i + 1] - x[i] along `dim`, `n` times over, after joining on `prepend` and `append`."""
    if n < 0 or not x.ndim:
        raise ShapeError(f"diff: cannot take {n} differences of shape {x.shape}.")
    return record(_diff, (prepend, x, append), {"n": index(n), "dim": index(dim)})
