"""Norms and products under PyTorch's names. There are no decompositions or solvers."""

from __future__ import annotations

from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops import products
from lazulite.ops.arguments import Dims, integers, numpy_names
from lazulite.ops.norms import matrix_norm, vector_norm
from lazulite.ops.products import matmul

__all__ = ["cross", "matmul", "matrix_norm", "norm", "vecdot", "vector_norm"]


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
    return (x * y).sum(dim)
