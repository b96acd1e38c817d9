"""Linear algebra under PyTorch's names. NumPy's LAPACK does the work, within the step's program."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops import factorizations as core
from lazulite.ops import products
from lazulite.ops.arguments import Dims, integers, numpy_names
from lazulite.ops.complex_tensor import ComplexTensor
from lazulite.ops.factorizations import LinAlgError, need_matrices
from lazulite.ops.joining import cat
from lazulite.ops.keywords import add_common_keywords
from lazulite.ops.limits import finfo
from lazulite.ops.matrices import (
    PLU,
    det,
    lu_unpack,
    matrix_exp,
    matrix_power,
    need_system,
    pivoted,
    slogdet,
    solve_triangular,
)
from lazulite.ops.matrices import inverse as inv
from lazulite.ops.norms import matrix_norm, vector_norm
from lazulite.ops.products import matmul
from lazulite.ops.promotion import common_shape

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh",
    "eigvals", "eigvalsh", "inv", "inv_ex", "lstsq", "lu", "lu_factor", "lu_factor_ex", "lu_solve",
    "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm",
    "pinv", "qr", "slogdet", "solve", "solve_ex", "solve_triangular", "svd", "svdvals", "tensorinv",
    "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip


def _results(name: str, fields: str) -> Any:
    """The type of a function's named results."""
    return NamedTuple(name, [(field, Tensor) for field in fields.split()])


Cholesky = _results("Cholesky", "L info")
Inverse = _results("Inverse", "inverse info")
Solution = _results("Solution", "result info")
LeastSquares = _results("LeastSquares", "solution residuals rank singular_values")
Eigenpairs = _results("Eigenpairs", "eigenvalues eigenvectors")
SVD = _results("SVD", "U S Vh")
QR = _results("QR", "Q R")
LU = _results("LU", "LU pivots")
CheckedLU = _results("CheckedLU", "LU pivots info")


@numpy_names
def norm(
    x: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. Without `ord`, the 2-norm."""
    if ord is None:
        return vector_norm(x, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(x.ndim)) if dim is None else integers((dim,))
    if len(dims) not in (1, 2):
        raise ShapeError(f"norm: with `ord`, needs one or two dimensions of shape {x.shape}.")
    function = vector_norm if len(dims) == 1 and not isinstance(ord, str) else matrix_norm
    return function(x, ord, dims, keepdim, dtype=dtype)


def cross(x: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `dim`."""
    return products.cross(x, other, dim)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot product of the vectors along `dim`."""
    return (x.conj() * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`lz.diagonal`, of the last two dimensions by default."""
    return A.diagonal(offset, dim1, dim2)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to N - 1 of each element, along a new last dimension."""
    x = x if x.ndim else x.view(1)
    count = x.shape[-1] if N is None else N
    if count < 2:
        raise ShapeError(f"vander: needs two or more powers, not {count}.")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return cat([powers.new_ones(*x.shape, 1), powers], -1)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the order that takes least work. The ends may be vectors."""
    if len(tensors) < 2 or any(x.ndim != 2 for x in tensors[1:-1]):
        raise ShapeError(
            f"multi_dot: needs two or more matrices, not {[x.shape for x in tensors]}."
        )
    sizes = [math.prod(tensors[0].shape[:-1]), *(len(x) for x in tensors[1:])]
    sizes.append(math.prod(tensors[-1].shape[1:]))

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        """The least cost of one run of the factors, and where to cut the run for that."""
        costs = (
            (
                best(start, cut)[0] + best(cut, stop)[0] + sizes[start] * sizes[cut] * sizes[stop],
                cut,
            )
            for cut in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        cut = best(start, stop)[1]
        return tensors[start] if cut == start else product(start, cut) @ product(cut, stop)

    return product(0, len(tensors))


def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    """`(inverse, info)`, where `info` is not zero for a singular matrix."""
    need_matrices("linalg.inv_ex", A, square=True)
    name = "linalg.inv_ex" if check_errors else None
    return Inverse(*core.promptly(core.inverted(A, name=name), name))


def _solve(name: str | None, a: Tensor, b: Tensor, left: bool) -> Any:
    vectors = left and (b.ndim == 1 or b.shape == a.shape[:-1])
    b = b.unsqueeze(-1) if vectors else b
    need_system("linalg.solve", a, b, left, takes_complex=True)
    solver = functools.partial(core.complex_solved if a.is_complex() else core.solved, name=name)
    x, info = core.sharing_matrices(solver, *((a, b) if left else (a.mT, b.mT)))
    return core.promptly(Solution(x.squeeze(-1) if vectors else x if left else x.mT, info), name)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of A @ X = B, or unless `left`, of X @ A = B. A singular `A` raises `LinAlgError`.

    >>> solve(lz.tensor([[2.0, 0.0], [1.0, 1.0]]), lz.tensor([4.0, 5.0]))
    tensor([2., 3.])
    """
    return _solve("linalg.solve", A, B, left).result


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """`(result, info)`, where `info` is not zero for a singular matrix."""
    return _solve("linalg.solve_ex" if check_errors else None, A, B, left)


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of `A` as a matrix, whose rows are its first `ind` dimensions."""
    rows, columns = A.shape[:ind], A.shape[ind:]
    return inv(A.reshape(math.prod(rows), math.prod(columns))).reshape(*columns, *rows)


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The X of tensordot(A, X, X.ndim) = B, once any `dims` of `A` have moved to its end."""
    A = A.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else A
    shape = A.shape[B.ndim :]
    return solve(A.reshape(B.numel(), math.prod(shape)), B.flatten()).reshape(shape)


def _cholesky(name: str | None, a: Tensor, upper: bool) -> Any:
    need_matrices("linalg.cholesky", a, square=True)
    lower, info = core.promptly(core.cholesky_factor(a.mT if upper else a, name=name), name)
    return Cholesky(lower.mT if upper else lower, info)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L of A = L @ L.T, or `LinAlgError` if `A` is not positive definite."""
    return _cholesky("linalg.cholesky", A, upper).L


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    """`(L, info)`, where `info` is the order of the first leading minor that is not positive."""
    return _cholesky("linalg.cholesky_ex" if check_errors else None, A, upper)


def _lower_half(name: str, a: Tensor, side: str) -> Tensor:
    need_matrices(name, a, square=True)
    if side.upper() not in ("L", "U"):
        raise ValueError(f'{name}: UPLO is "L" or "U", not {side!r}.')
    return a if side.upper() == "L" else a.mT


def eigh(A: Tensor, UPLO: str = "L") -> Any:
    """`(eigenvalues, eigenvectors)` of a symmetric matrix: in rising order, and as columns."""
    return Eigenpairs(*core.eigenpairs(_lower_half("linalg.eigh", A, UPLO)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return core.eigenvalues(_lower_half("linalg.eigvalsh", A, UPLO))


def eig(A: Tensor) -> Any:
    """`(eigenvalues, eigenvectors)` of any real matrix. Both are complex, and in no order."""
    need_matrices("linalg.eig", A, square=True)
    return Eigenpairs(*map(ComplexTensor, core.general_eigenpairs(A)))


def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    return eig(A).eigenvalues


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    """`(U, S, Vh)`, where A = U @ diag(S) @ Vh and `S` is in falling order."""
    need_matrices("linalg.svd", A)
    return core.promptly(SVD(*core.singular_triples(A, full=bool(full_matrices))), "linalg.svd")


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The `S` of `svd`."""
    need_matrices("linalg.svdvals", A)
    return core.promptly(core.singular_values(A), "linalg.svdvals")


def qr(A: Tensor, mode: str = "reduced") -> Any:
    """`(Q, R)`: orthonormal columns and an upper triangle. `mode` may be "complete" or "r"."""
    need_matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'linalg.qr: mode is "reduced", "complete" or "r", not {mode!r}.')
    q, r = core.qr_factors(A, complete=mode == "complete")
    return QR(A.new_zeros(0) if mode == "r" else q, r)


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    """`(LU, pivots, info)`, where `info` is not zero for a singular matrix."""
    return CheckedLU(*pivoted(A, pivot, "linalg.lu_factor" if check_errors else None))


def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    """`(LU, pivots)`: both triangles in one matrix, and the row swaps, counted from 1."""
    return LU(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """`(P, L, U)`: a permutation, a lower triangle with a unit diagonal, and an upper one."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve` from the results of `lu_factor`; with `adjoint`, for the transposed matrix."""
    need_system("linalg.lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mT, adjoint=not adjoint).mT
    swaps, lower, upper = lu_unpack(LU, pivots)
    if adjoint:
        return swaps @ core.substituted(lower.mT, core.substituted(upper.mT, B, False), True)
    return core.substituted(upper, core.substituted(lower, swaps.mT @ B, False), True)


def _tolerances(a: Tensor, atol: Any, rtol: Any) -> tuple[Any, Any]:
    for given in (atol, rtol):
        shape = getattr(given, "shape", ())
        if common_shape("the tolerance", (shape, a.shape[:-2])) != a.shape[:-2]:
            raise ShapeError(f"linalg: tolerances of shape {shape} do not fit matrices {a.shape}.")
    if rtol is None:
        rtol = finfo(a.dtype).eps * max(a.shape[-2:]) * (True if atol is None else atol <= 0)
    return 0.0 if atol is None else atol, rtol


def _mirrored(a: Tensor) -> Tensor:
    """The symmetric matrix with this lower triangle, whose gradient is that of any matrix."""
    return a + (a.tril() + a.tril(-1).mT - a).detach()


def pinv(
    A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """The pseudo-inverse. Singular values up to max(atol, rtol * largest) count as zero."""
    need_matrices("linalg.pinv", A, square=hermitian)
    limits = _tolerances(A, atol, rtol if rcond is None else rcond)
    return core.pseudo_inverse(_mirrored(A) if hermitian else A, *limits)


def matrix_rank(
    A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """How many singular values are over max(atol, rtol * largest)."""
    need_matrices("linalg.matrix_rank", A, square=hermitian)
    sizes = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    limits = _tolerances(A, atol, rtol) if tol is None else (tol, 0.0)
    return core.significant(sizes, *limits).sum(-1)


def lstsq(A: Tensor, B: Tensor, rcond: Any = None, *, driver: str | None = None) -> Any:
    """`(solution, residuals, rank, singular_values)`, for the least X that minimises |A @ X - B|.

    Every `driver` uses the SVD. As in PyTorch, the choice says which other results are not empty.
    """
    driver = driver or "gelsy"
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"linalg.lstsq: there is no driver {driver!r}.")
    need_matrices("linalg.lstsq", A, B)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    B = B.unsqueeze(-1) if vectors else B
    if B.shape[-2] != A.shape[-2]:
        raise ShapeError(f"linalg.lstsq: shapes {A.shape} and {B.shape} differ in their rows.")
    x = pinv(A, rcond) @ B
    residuals, rank, sizes = A.new_zeros(0), A.new_zeros(0, dtype=dtypes.int64), A.new_zeros(0)
    spread = A.detach().expand(*x.shape[:-2], -1, -1)
    if driver != "gels":
        rank = matrix_rank(spread, rtol=rcond)
    if driver in ("gelsd", "gelss"):
        sizes = svdvals(spread)
    if driver != "gelsy" and A.shape[-2] > A.shape[-1] and (rank == A.shape[-1]).all():
        residuals = ((A @ x - B) ** 2).sum(-2)
    return LeastSquares(x.squeeze(-1) if vectors else x, residuals, rank, sizes)


def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number: the `matrix_norm` of `A` times that of its inverse."""
    need_matrices("linalg.cond", A)
    if not A.numel():
        return A.new_zeros(A.shape[:-2])
    if p is None or p in (2, -2):
        sizes = svdvals(A)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse, info = inv_ex(A)
    ratio = matrix_norm(A, p) * matrix_norm(inverse.masked_fill((info > 0)[..., None, None], 1), p)
    return ratio.masked_fill(info > 0, math.inf)


add_common_keywords(globals())
