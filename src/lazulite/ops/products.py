"""Products of vectors and matrices."""

from __future__ import annotations

from collections.abc import Callable
from string import ascii_letters
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Contract
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axis, integers
from lazulite.ops.einsum import einsum
from lazulite.ops.limits import result_type
from lazulite.ops.promotion import cast, common_shape, fitted, shaped
from lazulite.ops.writes import in_place

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cross", "dot", "inner", "kron", "matmul",
    "mm", "mv", "outer", "tensordot",
]  # fmt: skip


def _lettered(x: Tensor, batch: dict[str, int], own: str) -> tuple[Tensor, str]:
    """`x` and its axes' letters, without the batch axes along which it would be broadcast."""
    lead = x.shape[: x.ndim - len(own)]
    letters = list(batch)[len(batch) - len(lead) :]
    kept = [letter for letter, size in zip(letters, lead, strict=True) if size == batch[letter]]
    shape = (*(batch[letter] for letter in kept), *x.shape[len(lead) :])
    return shaped(x, shape), "".join(kept) + own


@implements(Operator.MATMUL)
@Composite
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim):
        raise ShapeError(
            f"matmul: shapes {a.shape} and {b.shape} must each have a dimension.\n"
            "  fix: multiply by a number with `*`."
        )
    inner = b.shape[-min(b.ndim, 2)]
    if a.shape[-1] != inner:
        raise ShapeError(
            f"matmul: {a.shape} has {a.shape[-1]} columns, but {b.shape} has {inner} rows."
        )
    if a.dtype is not b.dtype or a.dtype.kind is Kind.BOOL:
        raise DTypeError(
            f"matmul: needs one numeric type, not {a.dtype.name} and {b.dtype.name}.\n"
            "  fix: convert with `.float()` or `.to(dtype)`."
        )
    name = f"matmul of {a.shape} and {b.shape}"
    sizes = common_shape(name, (a.shape[:-2], b.shape[:-2]))
    batch = {chr(ord("A") + d): size for d, size in enumerate(sizes)}
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    a, left = _lettered(a, batch, rows + "k")
    b, right = _lettered(b, batch, "k" + columns)
    return Contract(left, right, "".join(batch) + rows + columns)(a, b)


@method()
def matmul(x: Any, other: Any) -> Tensor:
    """x @ other: (..., n, k) and (..., k, m) give (..., n, m). Either may be a vector, (k,)."""
    return record(_matmul, (x, other))


def _exactly(name: str, ndims: tuple[int, int], shapes: str, keyword: str) -> Callable[..., Tensor]:
    """`matmul` for given numbers of dimensions, and without broadcasting."""

    def product(x: Any, other: Any = None, **named: Any) -> Tensor:
        if named.keys() - {keyword} or (other is None) == (not named):
            raise TypeError(f"{name}: takes two tensors, of which the second is called {keyword}.")
        other = named.get(keyword, other)
        if (x.ndim, other.ndim) != ndims or x.shape[:-2] != other.shape[:-2]:
            raise ShapeError(
                f"{name}: needs shapes {shapes}, not {x.shape} and {other.shape}.\n"
                "  fix: use `@`, which takes any."
            )
        return matmul(x, other)

    product.__name__ = product.__qualname__ = name
    product.__doc__ = f"x @ other, for shapes {shapes}."
    return method()(product)


dot = _exactly("dot", (1, 1), "(k,) and (k,)", "tensor")
mv = _exactly("mv", (2, 1), "(n, k) and (k,)", "vec")
mm = _exactly("mm", (2, 2), "(n, k) and (k, m)", "mat2")
bmm = _exactly("bmm", (3, 3), "(b, n, k) and (b, k, m)", "mat2")


def _adding(name: str, product: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    def body(x: Tensor | None, a: Tensor, b: Tensor, beta: Tensor, alpha: Tensor) -> Tensor:
        y = product(a, b)
        y = y * cast(alpha, y.dtype)
        return y if x is None else y + fitted(name, x, y.shape, y.dtype) * cast(beta, y.dtype)

    op = Composite(body, name)

    def function(x: Any, a: Any, b: Any, *older: Any, beta: float = 1, alpha: float = 1) -> Tensor:
        if older:  # PyTorch's older orders: (x, beta, alpha, a, b), and so on without `alpha`
            x, beta, *scale, a, b = x, a, b, *older
            x, beta = (x, beta) if isinstance(x, Tensor) else (beta, x)  # or with `beta` first
            (alpha,) = scale or (alpha,)
        return record(op, (x if beta else None, a, b, beta, alpha))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"beta * x + alpha * {product.__name__}(a, b). A zero `beta` leaves x unread."
    )
    return in_place(method()(function))


addmv = _adding("addmv", mv)
addmm = _adding("addmm", mm)
baddbmm = _adding("baddbmm", bmm)


def summed_bmm(x: Tensor, other: Tensor) -> Tensor:
    return bmm(x, other).sum(0, dtype=x.dtype)


addbmm = _adding("addbmm", summed_bmm)


@method()
def outer(x: Tensor, other: Tensor) -> Tensor:
    """out[i, j] = x[i] * other[j]."""
    if (x.ndim, other.ndim) != (1, 1):
        raise ShapeError(f"outer: needs two vectors, not shapes {x.shape} and {other.shape}.")
    return x.unsqueeze(1) * other


addr = _adding("addr", outer)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Products summed over the last `dims` of `a` and the first of `b`, or over two lists."""
    if not isinstance(dims, (tuple, list)):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise ShapeError(f"tensordot: {a.shape} and {b.shape} do not have {dims} dimensions.")
        dims = list(range(-dims, 0)), list(range(dims))
    ours, theirs = (
        [axis("tensordot", dim, x.shape) for dim in integers((listed,))]
        for x, listed in zip((a, b), dims, strict=True)
    )
    if not len(ours) == len(theirs) == len(set(ours)) == len(set(theirs)):
        raise ShapeError(f"tensordot: {dims} must pair distinct dimensions.")
    paired = dict(zip(theirs, ours, strict=True))
    right = "".join(ascii_letters[paired.get(d, a.ndim + d)] for d in range(b.ndim))
    left = ascii_letters[: a.ndim]
    out = "".join(letter for letter in left + right if (letter in left) != (letter in right))
    return einsum(f"{left},{right}->{out}", a, b).to(result_type(a, b))


@method()
def inner(x: Tensor, other: Tensor) -> Tensor:
    """Products summed over the last dimension of each."""
    return tensordot(x, other, ([-1], [-1])) if x.ndim and other.ndim else x * other


@method()
def kron(x: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block of `other` times each element of `x`."""
    a, b = ((1,) * (max(x.ndim, other.ndim) - y.ndim) + y.shape for y in (x, other))
    blocks = x.view([n for size in a for n in (size, 1)]) * other.view(
        [n for size in b for n in (1, size)]
    )
    return blocks.reshape([n * m for n, m in zip(a, b, strict=True)])


@method()
def cross(x: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product of the 3-vectors along `dim`: by default, the first of that size."""
    if dim is None:
        dim = x.shape.index(3) if 3 in x.shape else -1
    dim = axis("cross", dim, x.shape)
    if x.ndim != other.ndim or not x.shape[dim : dim + 1] == other.shape[dim : dim + 1] == (3,):
        raise ShapeError(f"cross: {x.shape} and {other.shape} need size 3 in dimension {dim}.")
    return (x * other.roll(-1, dim) - x.roll(-1, dim) * other).roll(-1, dim)
