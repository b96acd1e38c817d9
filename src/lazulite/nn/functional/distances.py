"""Lengths of vectors, and the distances and angles between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.ops.arguments import frozen
from lazulite.ops.promotion import cast, common_type, unified, widened

__all__ = ["cosine_similarity", "normalize", "pairwise_distance", "pdist"]


def normalize(
    input: Tensor, p: float = 2.0, dim: int | Sequence[int] = 1, eps: float = 1e-12
) -> Tensor:
    """input / max(its p-norm along `dim`, eps)."""
    return _normalize(input, eps, p=p, dim=frozen(dim))


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. No length counts as less than `eps`."""
    return _cosine_similarity(x1, x2, eps, dim=frozen(dim))


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of x1 - x2 + eps, along the last axis."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows of a matrix: (0, 1), (0, 2), ..., (1, 2), ..."""
    if input.ndim != 2:
        raise ShapeError(f"pdist: needs a matrix, not shape {input.shape}.")
    first, second = np.triu_indices(len(input), 1)
    return (input[first] - input[second]).norm(p, -1)


@composite
def _normalize(x: Tensor, eps: Any, *, p: float, dim: Any) -> Tensor:
    check_floating("normalize", x)
    wide = widened(x)
    return cast(wide / wide.norm(p, dim, True).maximum(eps), x.dtype)


@composite
def _cosine_similarity(x1: Tensor, x2: Tensor, eps: Any, *, dim: Any) -> Tensor:
    dtype = common_type(x1, x2)
    pair = unified("cosine_similarity", dtype, x1, x2)
    check_floating("cosine_similarity", pair[0])
    a, b = (_normalize(widened(x), eps, p=2, dim=dim) for x in pair)
    return cast((a * b).sum(dim), dtype)
