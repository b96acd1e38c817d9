"""Solvers and factorizations as composites: each is a host call, and a rule for its gradient.

The rules are written in these same operations, so they can be differentiated in turn. Operands are
stacks of float32 or float64 matrices, which the public functions have checked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Check, host_call
from lazulite.core.record import composite, gradient_of
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor, sync
from lazulite.ops import lapack
from lazulite.ops.complex_tensor import ComplexTensor, as_real
from lazulite.ops.creation import eye
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.promotion import common_shape

Pair = tuple[Tensor, Tensor]
Results = TypeVar("Results")


class LinAlgError(RuntimeError):
    """A matrix has no such factorization. It is raised when the pending work runs."""


def need_matrices(
    name: str, a: Tensor, *others: Tensor, square: bool = False, takes_complex: bool = False
) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise ShapeError(f"{name}: needs {'square ' * square}matrices, not shape {a.shape}.")
    if a.dtype.is_complex and not takes_complex:
        raise DTypeError(f"{name}: lazulite lacks this for complex tensors.")
    if as_real(a).dtype not in (dtypes.float32, dtypes.float64) or any(
        b.dtype is not a.dtype for b in others
    ):
        found = " and ".join(x.dtype.name for x in (a, *others))
        raise DTypeError(f"{name}: needs float32 or float64 throughout, not {found}.")


def identity_like(a: Tensor, size: int | None = None) -> Tensor:
    return eye(a.shape[-1] if size is None else size, dtype=a.dtype, device=a.device)


def _on_host(function: Callable[..., Any], outputs: Any, *operands: Tensor, **options: Any) -> Any:
    """`outputs` are specs, or shapes for results of the first operand's type."""
    specs = [x if isinstance(x, Spec) else Spec(x, operands[0].dtype) for x in outputs]
    found = host_call(_for_stacks(function), specs, *operands, **options)
    return found[0] if len(specs) == 1 else found


@functools.cache  # so that equal calls are seen to be equal
def _for_stacks(function: Callable[..., Any]) -> Callable[..., Any]:
    marked: Any = functools.partial(function)
    marked.__name__, marked.takes_stacks = function.__name__, True
    return marked


def _info(a: Tensor) -> Spec:
    return Spec(a.shape[:-2], dtypes.int32)


def _refuse(name: str | None, info: Tensor, problem: str) -> None:
    if name is not None:
        Check(LinAlgError, f"{name}: {problem}.")(info == 0, info)


def promptly(results: Results, name: str | None) -> Results:
    """PyTorch's programs catch a failure at its call, to add jitter or to use `pinv` instead."""
    if name is not None and not Difference.DEFERRED_FAILURES.holds() and not local.tape.tracing:
        sync()
    return results


def _over(top: Tensor, bottom: Tensor) -> Tensor:
    """A quotient that is zero for 0 / 0: equal values matter only if their vectors are used."""
    return top / where((top == 0) & (bottom == 0), 1, bottom)


def sharing_matrices(solver: Callable[[Tensor, Tensor], Pair], a: Tensor, b: Tensor) -> Pair:
    """Solve for batches that broadcast. Right sides that share a matrix become its columns."""
    batch: Shape = common_shape("solve", (a.shape[:-2], b.shape[:-2]))
    if a.shape[:-2] == batch:
        return solver(a, b.expand(*batch, *b.shape[-2:]))
    own = (1,) * (len(batch) + 2 - a.ndim) + a.shape[:-2]
    shared = [d for d, size in enumerate(batch) if own[d] != size]
    ends = list(range(-len(shared), 0))
    b = b.expand(*batch, *b.shape[-2:]).movedim(shared, ends)
    kept = b.ndim - len(shared) - 2
    x, info = solver(a.reshape(*b.shape[:kept], *a.shape[-2:]), b.flatten(kept + 1))
    return x.reshape(b.shape).movedim(ends, shared), info.reshape(a.shape[:-2])


@composite
def solved(a: Tensor, b: Tensor, *, name: str | None) -> Pair:
    """The x of a @ x = b, and `info`. With a `name` for the message, a singular `a` raises."""
    x, info = _on_host(lapack.solve, (b.shape, _info(a)), a, b)
    _refuse(name, info, "the matrix is singular: element {} of its factor's diagonal is zero")
    return x, info


@gradient_of(solved)
def _solved_gradient(grad: Any, out: Any, a: Tensor, b: Tensor, *, name: Any) -> Pair:
    for_b = solved(a.mT, grad[0], name=None)[0]
    return -for_b @ out[0].mT, for_b


def complex_solved(a: Tensor, b: Tensor, *, name: str | None) -> Pair:
    """`solved` for complex matrices, as a real system of twice the size."""
    system = cat([cat([a.real, -a.imag], -1), cat([a.imag, a.real], -1)], -2)
    x, info = solved(system, cat([b.real, b.imag], -2), name=name)
    return ComplexTensor(x.unflatten(-2, (2, a.shape[-1])).movedim(-3, -1)), info


@composite
def inverted(a: Tensor, *, name: str | None) -> Pair:
    return solved(a, identity_like(a).expand(a.shape), name=name)


@gradient_of(inverted)
def _inverted_gradient(grad: Any, out: Any, a: Tensor, *, name: Any) -> Tensor:
    return -out[0].mT @ grad[0] @ out[0].mT


@composite
def _substituted(a: Tensor, b: Tensor, *, upper: bool) -> Tensor:
    return _on_host(lapack.solve_triangular, (b.shape,), a, b, upper=upper)


@gradient_of(_substituted)
def _substituted_gradient(grad: Tensor, x: Tensor, a: Tensor, b: Tensor, *, upper: bool) -> Pair:
    for_b = _substituted(a.mT, grad, upper=not upper)
    for_a = -for_b @ x.mT
    return for_a.triu() if upper else for_a.tril(), for_b


def substituted(a: Tensor, b: Tensor, upper: bool, left: bool = True) -> Tensor:
    """inverse(a) @ b, or else b @ inverse(a), where only one triangle of `a` is read."""
    if not left:
        return substituted(a.mT, b.mT, not upper).mT

    def solver(a: Tensor, b: Tensor) -> Pair:
        return _substituted(a, b, upper=upper), a.new_zeros(a.shape[:-2])

    return sharing_matrices(solver, a, b)[0]


@composite
def cholesky_factor(a: Tensor, *, name: str | None) -> Pair:
    lower, info = _on_host(lapack.cholesky, (a.shape, _info(a)), a)
    _refuse(name, info, "the matrix is not positive definite, from its leading minor of order {}")
    return lower, info


@gradient_of(cholesky_factor)
def _cholesky_gradient(grad: Any, out: Any, a: Tensor, *, name: Any) -> Tensor:
    lower = out[0]
    middle = (lower.mT @ grad[0]).tril()
    middle = (middle + middle.tril(-1).mT) / 2
    return substituted(lower, substituted(lower.mT, middle, True), False, left=False)


@composite
def cholesky_solved(lower: Tensor, b: Tensor) -> Tensor:
    def solver(lower: Tensor, b: Tensor) -> Pair:
        return _on_host(lapack.cholesky_solve, (b.shape,), lower, b), b.new_zeros(b.shape[:-2])

    return sharing_matrices(solver, lower, b)[0]


@gradient_of(cholesky_solved)
def _cholesky_solved_gradient(grad: Tensor, x: Tensor, lower: Tensor, b: Tensor) -> Pair:
    """As in PyTorch, it is that of solving with lower @ lower.T, so it is not triangular."""
    for_b = cholesky_solved(lower, grad)
    for_lower = -(for_b @ x.mT + x @ for_b.mT) @ lower
    return for_lower.sum_to_size(lower.shape), for_b.sum_to_size(b.shape)


@composite
def determinant(a: Tensor) -> Tensor:
    return _on_host(np.linalg.det, (a.shape[:-2],), a)


@composite
def _cofactors(a: Tensor) -> Tensor:
    return _on_host(lapack.cofactors, (a.shape,), a)


def _each(x: Tensor) -> Tensor:
    """A number for each matrix, in a shape that broadcasts with them."""
    return x[..., None, None]


@gradient_of(determinant)
def _determinant_gradient(grad: Tensor, out: Tensor, a: Tensor) -> Tensor:
    return _each(grad) * _cofactors(a)


@gradient_of(_cofactors)
def _cofactors_gradient(grad: Tensor, out: Tensor, a: Tensor) -> Tensor:
    along = (grad * out).sum((-2, -1), keepdim=True)
    return (along * out - out @ grad.mT @ out) / _each(determinant(a))


@composite
def log_determinant(a: Tensor) -> Pair:
    return _on_host(np.linalg.slogdet, (a.shape[:-2],) * 2, a)


@gradient_of(log_determinant)
def _log_determinant_gradient(grad: Any, out: Any, a: Tensor) -> Tensor:
    return _each(grad[1]) * inverted(a, name=None)[0].mT


def _eigh(a: Any, vectors: bool) -> Any:
    return lapack.where_finite(np.linalg.eigh if vectors else np.linalg.eigvalsh, a)


@composite
def eigenpairs(a: Tensor) -> Pair:
    """Of the symmetric matrix whose lower triangle `a` has."""
    return _on_host(_eigh, (a.shape[:-1], a.shape), a, vectors=True)


@composite
def eigenvalues(a: Tensor) -> Tensor:
    return _on_host(_eigh, (a.shape[:-1],), a, vectors=False)


def _gaps(values: Tensor) -> Tensor:
    return values.unsqueeze(-2) - values.unsqueeze(-1)


@gradient_of(eigenpairs)
def _eigenpairs_gradient(grad: Any, out: Any, a: Tensor) -> Tensor:
    values, vectors = out
    turn = vectors.mT @ grad[1]
    middle = _over((turn - turn.mT) / 2, _gaps(values)) + grad[0].diag_embed()
    return vectors @ middle @ vectors.mT


@gradient_of(eigenvalues)
def _eigenvalues_gradient(grad: Tensor, out: Tensor, a: Tensor) -> Tensor:
    vectors = eigenpairs(a)[1]
    return (vectors * grad.unsqueeze(-2)) @ vectors.mT


def _eig(a: Any) -> Any:
    return tuple(np.stack([z.real, z.imag], -1) for z in lapack.where_finite(np.linalg.eig, a))


@composite
def general_eigenpairs(a: Tensor) -> Pair:
    """The parts of the eigenvalues and of the unit eigenvectors."""
    return _on_host(_eig, ((*a.shape[:-1], 2), (*a.shape, 2)), a)


@gradient_of(general_eigenpairs)
def _general_eigenpairs_gradient(grad: Any, out: Any, a: Tensor) -> Tensor:
    """For a loss that does not depend on the vectors' phases, which are arbitrary."""
    values, vectors, for_values, for_vectors = map(ComplexTensor, (*out, *grad))
    turn = vectors.mH @ for_vectors
    turn = turn - vectors.mH @ (vectors * turn.diagonal(0, -2, -1).real.unsqueeze(-2))
    middle = _over(where(identity_like(a) == 1, 0, turn), _gaps(values).conj())
    right = (middle + for_values.diag_embed()) @ vectors.mH
    return complex_solved(vectors.mH, right, name=None)[0].real


def _svd(a: Any, **options: Any) -> Any:
    return lapack.where_finite(np.linalg.svd, a, **options)


def _need_finite(a: Tensor) -> None:
    Check(LinAlgError, "linalg.svd: needs finite numbers, but the matrix has {}.")(a.isfinite(), a)


@composite
def singular_triples(a: Tensor, *, full: bool) -> tuple[Tensor, Tensor, Tensor]:
    *batch, m, n = a.shape
    k = min(m, n)
    shapes = ((*batch, m, m if full else k), (*batch, k), (*batch, n if full else k, n))
    _need_finite(a)
    return _on_host(_svd, shapes, a, full_matrices=full)


@composite
def singular_values(a: Tensor) -> Tensor:
    _need_finite(a)
    return _on_host(lapack.singular_values, ((*a.shape[:-2], min(a.shape[-2:])),), a)


@gradient_of(singular_triples)
def _singular_triples_gradient(grad: Any, out: Any, a: Tensor, *, full: bool) -> Tensor:
    s, k = out[1].unsqueeze(-2), out[1].shape[-1]
    u, for_u = out[0][..., :k], grad[0][..., :k]  # any further vectors are arbitrary
    v, for_v = out[2].mT[..., :k], grad[2].mT[..., :k]
    left, right = u.mT @ for_u, v.mT @ for_v
    mixed = (left - left.mT) * s + s.mT * (right - right.mT)
    middle = _over(mixed, _gaps(out[1]) * (s + s.mT)) + grad[1].diag_embed()
    result = u @ middle @ v.mT
    if a.shape[-2] > k:
        result = result + _over(for_u - u @ left, s) @ v.mT
    if a.shape[-1] > k:
        result = result + u @ _over(for_v - v @ right, s).mT
    return result


@gradient_of(singular_values)
def _singular_values_gradient(grad: Tensor, out: Tensor, a: Tensor) -> Tensor:
    u, _, vh = singular_triples(a, full=False)
    return (u * grad.unsqueeze(-2)) @ vh


@composite
def pseudo_inverse(a: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    u, s, vh = singular_triples(a, full=False)
    return vh.mT @ (where(significant(s, atol, rtol), 1 / s, 0).unsqueeze(-1) * u.mT)


def significant(sizes: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values count as not zero."""
    largest = sizes.amax(-1) if sizes.shape[-1] else sizes.sum(-1)
    return sizes > (largest * rtol).maximum(atol).unsqueeze(-1)


@gradient_of(pseudo_inverse)
def _pseudo_inverse_gradient(grad: Tensor, p: Tensor, a: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Golub and Pereyra's, for changes that keep the rank. It needs no distinct singular values."""
    if a.shape[-2] > a.shape[-1]:  # so that no product is larger than `a`
        return _pseudo_inverse_gradient(grad.mT, p.mT, a.mT, atol, rtol).mT
    inner = grad.mT @ p
    outside_range = (inner - a @ p @ inner) @ p.mT
    outside_rows = p.mT @ p @ (grad.mT - inner @ a)
    return outside_range + outside_rows - inner.mT @ p.mT


@composite
def qr_factors(a: Tensor, *, complete: bool) -> Pair:
    *batch, m, n = a.shape
    k = m if complete else min(m, n)
    mode = "complete" if complete else "reduced"
    return _on_host(np.linalg.qr, ((*batch, m, k), (*batch, k, n)), a, mode=mode)


@gradient_of(qr_factors)
def _qr_gradient(grad: Any, out: Any, a: Tensor, *, complete: bool) -> Tensor:
    k = min(a.shape[-2:])
    q, for_q, r, for_r = out[0][..., :k], grad[0][..., :k], out[1][..., :k, :], grad[1][..., :k, :]
    for_q = for_q + a[..., k:] @ for_r[..., k:].mT  # the further columns of r are q.T @ a
    middle = (r[..., :k] @ for_r[..., :k].mT - for_q.mT @ q).tril()
    square = for_q + q @ (middle + middle.tril(-1).mT)
    return cat([substituted(r[..., :k].mT, square, False, left=False), q @ for_r[..., k:]], -1)


@composite
def lu_factors(a: Tensor, *, name: str | None) -> tuple[Tensor, Tensor, Tensor]:
    swaps = Spec((*a.shape[:-2], min(a.shape[-2:])), dtypes.int32)
    lu, pivots, info = _on_host(lapack.lu_factor, (a.shape, swaps, _info(a)), a)
    _refuse(name, info, "the matrix is singular: element {} of its factor's diagonal is zero")
    return lu, pivots, info


@composite
def lu_parts(lu: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The permutation, and the lower and upper triangles, whose product is the original."""
    rows, k = lu.shape[-2], min(lu.shape[-2:])
    order = _on_host(lapack.row_order, ((*pivots.shape[:-1], rows),), pivots.long(), rows=int(rows))
    permutation = identity_like(lu, rows)[order].mT
    return permutation, lu[..., :k].tril(-1) + identity_like(lu, rows)[:, :k], lu[..., :k, :].triu()


@gradient_of(lu_factors)
def _lu_gradient(grad: Any, out: Any, a: Tensor, *, name: Any) -> Tensor:
    permutation, lower, upper = lu_parts(out[0], out[1])
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    # As square factors: pad each triangle with the identity, which the extra rows do not disturb.
    lower = cat([lower, identity_like(a, m)[:, k:].expand(*a.shape[:-1], m - k)], -1)
    upper = cat([upper, identity_like(a, n)[k:].expand(*a.shape[:-2], n - k, n)], -2)
    middle = (lower.mT @ grad[0].tril(-1)).tril(-1) + (grad[0].triu() @ upper.mT).triu()
    return permutation @ substituted(upper.mT, substituted(lower.mT, middle, True), False, False)


@composite
def exponential(a: Tensor) -> Tensor:
    return _on_host(lapack.exponential, (a.shape,), a)


@gradient_of(exponential)
def _exponential_gradient(grad: Tensor, out: Tensor, a: Tensor) -> Tensor:
    """A corner of the exponential of a block matrix. A large `grad` would add squarings to that."""
    n, scale = a.shape[-1], grad.detach().abs().sum((-2, -1), keepdim=True).clamp(min=1)
    blocks = cat([cat([a.mT, grad / scale], -1), cat([a.new_zeros(a.shape), a.mT], -1)], -2)
    return exponential(blocks)[..., :n, n:] * scale
