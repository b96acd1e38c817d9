"""Dense linear algebra on stacks of NumPy arrays, for host calls. Nothing here raises.

Where a matrix has no factorization, the result is not finite, and its `info` is the number of the
pivot that failed, counting from 1.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

Array = np.ndarray[Any, Any]

_BLOCK = 48  # up to here, a general solver is quicker than halving a triangular matrix again
_UPPER = ~np.tri(_BLOCK, k=-1, dtype=bool)


def _routine(name: str, *operands: Array) -> Array:
    """The ufunc behind a function of `np.linalg`, which itself would work in float64."""
    with np.errstate(all="ignore", invalid="raise"):  # the flag is how it reports a failure
        try:
            result: Array = getattr(_umath_linalg, name)(*operands)
        except FloatingPointError:
            raise np.linalg.LinAlgError(f"{name} failed.") from None
    return result


def _no_failures(a: Array) -> Array:
    return np.zeros(a.shape[:-2], np.int32)


def solve_triangular(a: Array, b: Array, upper: bool) -> Array:
    """NumPy has no such routine. Its `solve` does plain substitution on an upper triangle."""
    for block in (_BLOCK, 1):
        x = np.array(b, np.result_type(a, b), order="C")
        with np.errstate(all="ignore"):
            _substitute(a, x, upper, block)
        # The general solver refuses a zero pivot, and multiplies the zeros below by any NaN.
        if np.isfinite(x).all():
            break
    return x


def _substitute(a: Array, x: Array, upper: bool, block: int) -> None:
    """Solve in place, by halves, down to `block` rows."""
    size = a.shape[-1]
    if size == 1:
        x /= a
    elif size <= block:
        a, x = (a, x) if upper else (a[..., ::-1, ::-1], x[..., ::-1, :])
        x[...] = _umath_linalg.solve(np.where(_UPPER[:size, :size], a, 0), x)
    else:
        first, then = (slice(size // 2), slice(size // 2, None))[:: -1 if upper else 1]
        _substitute(a[..., first, first], x[..., first, :], upper, block)
        x[..., then, :] -= a[..., then, first] @ x[..., first, :]
        _substitute(a[..., then, then], x[..., then, :], upper, block)


def cholesky_solve(lower: Array, b: Array) -> Array:
    return solve_triangular(lower.mT, solve_triangular(lower, b, upper=False), upper=True)


def lu_factor(a: Array) -> tuple[Array, Array, Array]:
    """Both triangles in one matrix, and the row swapped into each place. NumPy has no LU."""
    *batch, rows, columns = a.shape
    lu, steps = a.reshape(math.prod(batch), rows, columns).copy(), min(rows, columns)
    pivots, each = np.zeros((len(lu), steps), np.int32), np.arange(len(lu))
    for k in range(steps):  # Crout's order: each step finishes a column and a row, by products
        lu[:, k:, k : k + 1] -= lu[:, k:, :k] @ lu[:, :k, k : k + 1]
        best = pivots[:, k] = k + np.abs(lu[:, k:, k]).argmax(1)
        lu[each, k], lu[each, best] = lu[each, best], lu[each, k]
        lu[:, k : k + 1, k + 1 :] -= lu[:, k : k + 1, :k] @ lu[:, :k, k + 1 :]
        lu[:, k + 1 :, k] /= np.where(lu[:, k, k] == 0, 1, lu[:, k, k])[:, None]
    zeros = np.pad(lu.diagonal(0, -2, -1) == 0, [(0, 0), (1, 0)])
    return lu.reshape(a.shape), pivots.reshape(*batch, steps) + 1, zeros.argmax(1).reshape(batch)


def row_order(pivots: Array, rows: int) -> Array:
    """The row of the original matrix that the swaps leave in each place."""
    flat = np.clip(pivots.reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1, 0, rows - 1)
    order, each = np.tile(np.arange(rows), (len(flat), 1)), np.arange(len(flat))
    for k, best in enumerate(flat.T):
        order[each, k], order[each, best] = order[each, best], order[each, k]
    return order.reshape(*pivots.shape[:-1], rows)


def solve(a: Array, b: Array) -> tuple[Array, Array]:
    try:
        return _routine("solve", a, b), _no_failures(a)
    except np.linalg.LinAlgError:
        lu, pivots, info = lu_factor(a.astype(np.float64))
        swapped = np.take_along_axis(b, row_order(pivots, a.shape[-1])[..., None], -2)
        half = solve_triangular(np.tril(lu, -1) + np.eye(a.shape[-1]), swapped, upper=False)
        # Another order of operations may round a zero pivot to a tiny one.
        smallest = np.abs(lu.diagonal(0, -2, -1)).argmin(-1) + 1
        info = np.where((info == 0) & (np.linalg.slogdet(a).sign == 0), smallest, info)
        return solve_triangular(lu, half, upper=True), info


def _is_positive_definite(a: Array) -> bool:
    try:
        return bool(np.isfinite(_routine("cholesky_lo", a)).all())
    except np.linalg.LinAlgError:
        return False


def cholesky(a: Array) -> tuple[Array, Array]:
    try:
        lower = _routine("cholesky_lo", a)
        if not np.isnan(lower.diagonal(0, -2, -1)).any():
            return lower, _no_failures(a)
    except np.linalg.LinAlgError:
        pass
    lower, info, size = np.full_like(a, np.nan), _no_failures(a), a.shape[-1]
    for place in np.ndindex(a.shape[:-2]):
        matrix = a[place]
        good = bisect.bisect(
            range(1, size + 1),
            False,
            key=lambda n, m=matrix: not _is_positive_definite(m[:n, :n]),  # type: ignore[misc]
        )
        lower[place][:good, :good] = _routine("cholesky_lo", matrix[:good, :good])
        info[place] = 0 if good == size else good + 1
    return np.tril(lower), info


def where_finite(factorize: Callable[..., Any], a: Array, **options: Any) -> Any:
    """The results of an iterative method, which are NaN for a matrix that would not let it end."""
    finite = np.asarray(np.isfinite(a).all((-2, -1)))
    if finite.all():
        return factorize(a, **options)
    found = factorize(np.where(finite[..., None, None], a, 0), **options)
    for part in found if isinstance(found, tuple) else (found,):
        part[~finite] = np.nan
    return found


def singular_values(a: Array) -> Array:
    return where_finite(functools.partial(_routine, "svd"), a)


def cofactors(a: Array) -> Array:
    """det(a) * inverse(a).T, which a singular matrix has too."""
    determinants = np.linalg.det(a)
    if determinants.all():
        return determinants[..., None, None] * np.linalg.inv(a).mT
    u, s, vh = where_finite(np.linalg.svd, a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return np.linalg.det(u @ vh)[..., None, None] * (u * others[..., None, :]) @ vh


def exponential(a: Array) -> Array:
    """Taylor's series for the matrix scaled to a norm below 1, and then repeated squaring."""
    a, identity = a.astype(np.float64), np.eye(a.shape[-1])
    halvings = np.frexp(np.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0))[1].clip(
        0
    )
    small = np.ldexp(a, -halvings)
    square = small @ small
    powers, fourth = [identity, small, square, square @ small], square @ square
    total = np.zeros_like(a)
    for start in (16, 12, 8, 4, 0):  # Horner's rule in the fourth power
        total = total @ fourth + sum(x / math.factorial(start + k) for k, x in enumerate(powers))
    for done in range(halvings.max(initial=0)):
        total = np.where(done < halvings, total @ total, total)
    return total
