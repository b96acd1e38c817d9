"""The linear algebra that PyTorch has as tensor methods. `lazulite.linalg` has the rest."""

from __future__ import annotations

import math
from operator import index
from typing import Any, NamedTuple

from lazulite.core.errors import ShapeError
from lazulite.core.ir.dtypes import accumulator
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops import factorizations as core
from lazulite.ops.elementwise import where
from lazulite.ops.factorizations import identity_like, need_matrices, substituted
from lazulite.ops.random import randn

__all__ = [
    "cholesky_inverse", "cholesky_solve", "det", "inverse", "logdet", "lu", "lu_unpack",
    "matrix_exp", "matrix_power", "pca_lowrank", "pinverse", "slogdet", "svd", "svd_lowrank",
    "triangular_solve",
]  # fmt: skip


def need_system(name: str, a: Tensor, b: Tensor, left: bool = True, **options: bool) -> None:
    need_matrices(name, a, b, square=True, **options)
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"{name}: matrices of shape {a.shape} do not fit a right side {b.shape}.")


@method()
def inverse(x: Tensor) -> Tensor:
    """The inverse of each matrix. A singular one raises `linalg.LinAlgError`."""
    need_matrices("linalg.inv", x, square=True, takes_complex=True)
    if x.dtype.is_complex:
        found = core.complex_solved(x, identity_like(x).expand(x.shape), name="linalg.inv")
    else:
        found = core.inverted(x, name="linalg.inv")
    return core.promptly(found[0], "linalg.inv")


@method()
def pinverse(x: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse, without the singular values under `rcond` times the largest."""
    need_matrices("pinverse", x)
    return core.pseudo_inverse(x, 0.0, rcond)  # type: ignore[arg-type]


@method()
def det(x: Tensor) -> Tensor:
    """The determinant of each matrix."""
    need_matrices("det", x, square=True)
    return core.determinant(x)


class SignedLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@method()
def slogdet(x: Tensor) -> SignedLog:
    """`(sign, logabsdet)`: the determinant's sign, and the logarithm of its size."""
    need_matrices("slogdet", x, square=True)
    sign, size = core.log_determinant(x)
    return SignedLog(sign.detach(), size)


@method()
def logdet(x: Tensor) -> Tensor:
    """The logarithm of the determinant, or NaN where that is negative."""
    sign, size = slogdet(x)
    return where(sign < 0, math.nan, size)


@method()
def matrix_exp(x: Tensor) -> Tensor:
    """The sum of x ** k / k!, with powers of the whole matrix."""
    need_matrices("matrix_exp", wide := x.to(accumulator(x.dtype)), square=True)
    return core.exponential(wide).to(x.dtype)


@method()
def matrix_power(x: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"matrix_power: needs square matrices, not shape {x.shape}.")
    if index(n) < 1:
        return matrix_power(inverse(x), -n) if n else identity_like(x).expand(x.shape).clone()
    result = x.clone()
    for bit in f"{n:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


@method()
def cholesky_solve(x: Tensor, L: Tensor, upper: bool = False) -> Tensor:
    """inverse(A) @ x, from the Cholesky factor of A."""
    need_system("cholesky_solve", L, x)
    return core.cholesky_solved(L.mT if upper else L, x)


@method()
def cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `x`."""
    need_matrices("cholesky_inverse", x, square=True)
    return cholesky_solve(identity_like(x), x, upper)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The X of A @ X = B, or unless `left`, of X @ A = B. Only one triangle of `A` is read."""
    need_system("solve_triangular", A, B, left)
    if unitriangular:
        A = (A.triu(1) if upper else A.tril(-1)) + identity_like(A)
    return substituted(A, B, upper, left)


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@method()
def triangular_solve(
    x: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    """The older form of `linalg.solve_triangular`, which returns a copy of `A` as well."""
    matrix = A.mT if transpose else A
    found = solve_triangular(matrix, x, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolution(found, A.expand(*found.shape[:-2], -1, -1).clone())


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> PLU:
    """`(P, L, U)`, from the results of `linalg.lu_factor`. What is not asked for is empty."""
    need_matrices("lu_unpack", LU_data)
    if LU_pivots.shape != (*LU_data.shape[:-2], min(LU_data.shape[-2:])):
        raise ShapeError(f"lu_unpack: pivots {LU_pivots.shape} do not fit shape {LU_data.shape}.")
    permutation, *triangles = core.lu_parts(LU_data, LU_pivots)
    parts = zip(
        (permutation.detach(), *triangles), (unpack_pivots, *[unpack_data] * 2), strict=True
    )
    return PLU(*(part if wanted else part.new_zeros(0) for part, wanted in parts))


def pivoted(x: Tensor, pivot: bool, name: str | None) -> tuple[Tensor, ...]:
    need_matrices("lu_factor", x)
    if not pivot:
        raise ValueError("lu_factor: always pivots, so pivot=False is not supported.")
    return core.promptly(core.lu_factors(x, name=name), name)


@method()
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The older form of `linalg.lu_factor`, or with `get_infos`, of `linalg.lu_factor_ex`."""
    return pivoted(x, pivot, None)[: 2 + get_infos]


class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@method()
def svd(x: Tensor, some: bool = True, compute_uv: bool = True) -> USV:
    """The older form of `linalg.svd`: it returns V rather than Vh, and is reduced by default."""
    need_matrices("svd", x)
    if not compute_uv:
        u, v = (x.new_zeros(*x.shape[:-2], size, size) for size in x.shape[-2:])
        return USV(u, core.singular_values(x), v)
    u, s, vh = core.singular_triples(x, full=not some)
    return USV(u, s, vh.mT)


def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Any = None) -> USV:
    """The `q` leading singular triples of A - M, roughly, from a random projection."""
    need_matrices("svd_lowrank", A)
    A, q = A if M is None else A - M, 6 if q is None else q
    basis = randn(A.shape[-1], q, dtype=A.dtype, device=A.device)
    for matrix in (A, *(A.mT, A) * (2 if niter is None else niter)):
        basis = core.qr_factors(matrix @ basis, complete=False)[0]
    u, s, v = svd(basis.mT @ A)
    return USV(basis @ u, s, v)


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> USV:
    """`svd_lowrank` of rows less their mean. The columns of V are the principal directions."""
    q = min(6, *A.shape[-2:]) if q is None else q
    if not 0 <= q <= min(A.shape[-2:]):
        raise ShapeError(f"pca_lowrank: shape {A.shape} does not have {q} components.")
    return svd_lowrank(A, q, niter, A.mean(-2, keepdim=True) if center else None)
