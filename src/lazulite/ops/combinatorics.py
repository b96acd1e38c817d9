"""Tables of positions and of choices: triangles, combinations and Cartesian products."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import integers
from lazulite.ops.arranging import meshgrid
from lazulite.ops.creation import tensor
from lazulite.ops.indexing import checked
from lazulite.ops.joining import stack

__all__ = ["cartesian_prod", "combinations", "tril_indices", "triu_indices", "unravel_index"]


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: Any = dtypes.int64, device: Any = None
) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps, as shape (2, count)."""
    return tensor(np.stack(np.tril_indices(row, offset, col)), dtype, device)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: Any = dtypes.int64, device: Any = None
) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps, as shape (2, count)."""
    return tensor(np.stack(np.triu_indices(row, offset, col)), dtype, device)


def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """For positions in a flattened tensor of this shape, their position along each dimension."""
    shape = integers((shape,))
    flat = checked("unravel_index", indices, math.prod(shape), wraps=True)
    return tuple(flat // math.prod(shape[d + 1 :]) % size for d, size in enumerate(shape))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to choose one element from each vector."""
    if any(x.ndim != 1 for x in tensors):
        raise ShapeError(f"cartesian_prod: needs vectors, not {[x.shape for x in tensors]}.")
    return stack(meshgrid(*tensors), -1).flatten(0, -2) if len(tensors) != 1 else tensors[0]


def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector."""
    if x.ndim != 1 or r < 0:
        raise ShapeError(f"combinations: cannot choose {r} elements from shape {x.shape}.")
    if not r:
        return x.new_zeros(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return x[np.fromiter(choose(range(len(x)), r), np.dtype((np.int64, (r,))))]
