"""Dense linear algebra on stacks of NumPy arrays, for host calls. Nothing here raises.

Where a matrix has no factorization, the result is not finite, and its `info` is the number of the
pivot that failed, counting from 1.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_BLOCK = 64  # up to here, a general solver is quicker than halving a triangular matrix again


def _no_failures(a: Array) -> Array:
    return np.zeros(a.shape[:-2], np.int32)


def solve_triangular(a: Array, b: Array, upper: bool) -> Array:
    """NumPy has no such routine. Its `solve` does plain substitution on an upper triangle."""
    if not upper:
        return solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], True)[..., ::-1, :]
    size = a.shape[-1]
    if size < 2:
        return b / a if size else b
    # The general solver refuses a zero pivot, and multiplies the zeros below by any NaN.
    if size <= _BLOCK and a.diagonal(0, -2, -1).all():
        triangle = np.triu(a)
        if np.isfinite(triangle).all() and np.isfinite(b).all():
            return np.linalg.solve(triangle, b)
    cut = size // 2
    below = solve_triangular(a[..., cut:, cut:], b[..., cut:, :], True)
    left = b[..., :cut, :] - np.ascontiguousarray(a[..., :cut, cut:]) @ np.ascontiguousarray(below)
    return np.concatenate([solve_triangular(a[..., :cut, :cut], left, True), below], -2)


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
        return np.linalg.solve(a, b), _no_failures(a)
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
        return bool(np.isfinite(np.linalg.cholesky(a)).all())
    except np.linalg.LinAlgError:
        return False


def cholesky(a: Array) -> tuple[Array, Array]:
    try:
        lower = np.linalg.cholesky(a)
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
        lower[place][:good, :good] = np.linalg.cholesky(matrix[:good, :good])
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
