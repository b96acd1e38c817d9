"""Elements in another arrangement: reversed, rolled, repeated, on grids, and around diagonals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Iota, Windows
from lazulite.core.record import Composite, record
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axes, axis, integers, resized
from lazulite.ops.creation import arange, tensor
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.movement import viewed
from lazulite.ops.moves import Strides
from lazulite.ops.promotion import shaped, spread
from lazulite.ops.splitting import along
from lazulite.ops.writes import in_place

__all__ = [
    "diag", "diag_embed", "diagflat", "diagonal", "flip", "meshgrid", "repeat_interleave", "roll",
    "rot90", "tile", "trace", "tril", "triu",
]  # fmt: skip


@Composite
def _flip(x: Tensor, *, dims: tuple[int, ...]) -> Tensor:
    flipped = axes("flip", dims, x.shape) if dims else ()
    return x[tuple(slice(None, None, -1 if d in flipped else 1) for d in range(x.ndim))]


@method()
def flip(x: Tensor, *flipped: Any, dims: Any = None) -> Tensor:
    """A copy in reverse order along each of `dims`."""
    return record(_flip, (x,), {"dims": integers(flipped if dims is None else (*flipped, dims))})


@method()
def rot90(x: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy, turned by `k` quarters from the first of `dims` towards the second."""
    if len(dims) != 2 or len(axes("rot90", dims, x.shape)) != 2:
        raise ShapeError(f"rot90: needs two dimensions of shape {x.shape}, not {dims}.")
    x = flip(x, [(), dims[1], dims, dims[0]][k % 4])
    return x.transpose(*dims) if k % 2 else x


@Composite
def _roll(x: Tensor, *, sizes: Shape, dims: tuple[int, ...]) -> Tensor:
    """Along each dimension, so many elements move from the start to the end."""
    y = x if dims and x.ndim else x.flatten()
    for cut, dim in zip(sizes, dims or (0,), strict=True):
        if cut:
            y = cat([along(y, dim, slice(cut, None)), along(y, dim, slice(cut))], dim)
    return shaped(y, x.shape)


@method()
def roll(x: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    """A copy, shifted along `dims` or as if flat. What leaves at one end enters at the other."""
    shifts, dims = integers((shifts,)), integers(() if dims is None else (dims,))
    if len(shifts) != (len(dims) or 1):
        raise ShapeError(f"roll: needs one shift for each of dims {dims}, not {shifts}.")
    dims = tuple([axis("roll", dim, x.shape) for dim in dims])
    lengths = [x.shape[dim] if x.ndim else 1 for dim in dims] or [math.prod(x.shape)]
    cuts = tuple([-shift % (n or 1) for shift, n in zip(shifts, lengths, strict=True)])
    return record(_roll, (x,), {"sizes": cuts, "dims": dims})


@Composite
def _repeat(x: Tensor, *, sizes: Shape) -> Tensor:
    if len(sizes) < x.ndim or any(count < 0 for count in sizes):
        raise ShapeError(f"repeat: needs a count for each dimension of {x.shape}, not {sizes}.")
    pairs = list(zip(sizes, (1,) * (len(sizes) - x.ndim) + x.shape, strict=True))
    x = shaped(x, tuple(n for _, size in pairs for n in (1, size)))
    return shaped(spread(x, sum(pairs, ())), tuple(map(math.prod, pairs)))


@method()
def repeat(x: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    """Copies of `x` end to end, so many along each dimension: (2, 3) by (2, 2) gives (4, 6)."""
    return record(_repeat, (x,), {"sizes": integers(counts if repeats is None else (repeats,))})


@method()
def tile(x: Tensor, *repeats: Any, dims: Any = None) -> Tensor:
    """`repeat`, where leading counts of 1 may be left out."""
    counts = integers(repeats if dims is None else (*repeats, dims))
    return repeat(x, (1,) * (x.ndim - len(counts)) + counts)


@Composite
def _repeat_interleave(x: Tensor, *, size: int, dim: int) -> Tensor:
    if size < 0:
        raise ShapeError(f"repeat_interleave: the count must not be negative, but is {size}.")
    each = x.unsqueeze(dim + 1)
    each = spread(each, resized(each.shape, dim + 1, size))
    return shaped(each, resized(x.shape, dim, x.shape[dim] * size))


@method()
def repeat_interleave(
    x: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each position along `dim`, or of flat `x`, so many times: [1, 2] by 2 gives [1, 1, 2, 2].

    `repeats` may be a tensor with a count for each position; reading it runs the pending work.
    Given alone, such a tensor repeats its own positions.
    """
    if repeats is None:
        x, repeats = arange(len(x), dtype=x.dtype, device=x.device), x
    x = x.flatten() if dim is None or not x.ndim else x
    dim = axis("repeat_interleave", dim or 0, x.shape)
    counts = np.asarray(repeats)
    if counts.dtype.kind not in "iu":
        raise DTypeError(f"repeat_interleave: the counts must be integers, not {counts.dtype}.")
    if counts.size == 1:
        y = record(_repeat_interleave, (x,), {"size": counts.item(), "dim": dim})
    elif counts.shape != (x.shape[dim],) or counts.min(initial=0) < 0:
        raise ShapeError(f"repeat_interleave: needs {x.shape[dim]} counts that are not negative.")
    else:
        y = x.index_select(dim, tensor(np.arange(len(counts)).repeat(counts), device=x.device))
    if output_size not in (None, y.shape[dim]):
        raise ShapeError(f"repeat_interleave: the size is {y.shape[dim]}, not {output_size}.")
    return y


def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    """Each vector spread over the grid that they all span. "xy" swaps the first two dimensions."""
    vectors = tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors
    if indexing not in ("ij", "xy", None):
        raise ValueError(f'meshgrid: indexing is "ij" or "xy", not {indexing!r}.')
    if any(x.ndim > 1 for x in vectors):
        raise ShapeError(f"meshgrid: needs vectors, not shapes {[x.shape for x in vectors]}.")
    order = list(range(len(vectors)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    shape = [vectors[i].numel() for i in order]
    ones = (1,) * len(shape)
    return tuple(
        x.view(resized(ones, d, x.numel())).expand(shape)
        for x, d in zip(vectors, order, strict=True)
    )


def _above_diagonal(shape: Shape) -> Tensor:
    """How far to the right of the diagonal each element of a matrix is."""
    rows, columns = shape[-2:]
    return Iota(columns)() - shaped(Iota(rows)(), (rows, 1))


@Composite
def _triangle(x: Tensor, diagonal: Tensor, *, upper: bool) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"{'triu' if upper else 'tril'}: needs matrices, not shape {x.shape}.")
    above = _above_diagonal(x.shape)
    return where(above >= diagonal if upper else above <= diagonal, x, False)


@in_place
@method()
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above its diagonal, or above the one `diagonal` to the right."""
    return record(_triangle, (x, index(diagonal)), {"upper": False})


@in_place
@method()
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below its diagonal, or below the one `diagonal` to the right."""
    return record(_triangle, (x, index(diagonal)), {"upper": True})


@method()
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the elements at (i, i + offset) in two dimensions, along a new last one."""
    if x.ndim < 2:
        raise ShapeError(f"diagonal: needs two dimensions, not shape {x.shape}.")
    x = x.movedim((dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2:]
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start, step = offset if offset >= 0 else -offset * columns, columns + 1
    return viewed(x, *x.shape[:-2], rows * columns)[..., start : start + count * step : step]


@Composite
def _diag_embed(x: Tensor, *, offset: int, dims: tuple[int, ...]) -> Tensor:
    if not x.ndim:
        raise ShapeError("diag_embed: needs vectors, not a 0-d tensor.")
    size = x.shape[-1] + abs(offset)
    x = cat([x, x.new_zeros(*x.shape[:-1], abs(offset))], -1)
    x = x.unsqueeze(-1 if offset >= 0 else -2)
    return where(_above_diagonal((size, size)) == offset, x, False).movedim((-2, -1), dims)


@method()
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros, each with a vector of `x` at (i, i + offset)."""
    return record(_diag_embed, (x,), {"offset": index(offset), "dims": integers((dim1, dim2))})


@method()
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix with a vector on its diagonal; or a copy of a matrix's diagonal."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: needs a vector or a matrix, not shape {x.shape}.")
    return diag_embed(x, diagonal) if x.ndim == 1 else x.diagonal(diagonal).clone()


@method()
def diagflat(x: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the elements of `x` on its diagonal."""
    return diag_embed(x.flatten(), offset)


@method()
def fill_diagonal_(x: Tensor, fill_value: Any) -> Tensor:
    """Set the diagonal of a matrix to a number."""
    if x.ndim != 2:
        raise ShapeError(f"fill_diagonal_: needs a matrix, not shape {x.shape}.")
    diagonal(x).fill_(fill_value)
    return x


@method()
def __reversed__(x: Tensor) -> Tensor:
    return flip(x, 0)


@method()
def trace(x: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if x.ndim != 2:
        raise ShapeError(f"trace: needs a matrix, not shape {x.shape}.")
    return x.diagonal().sum()


@Composite
def _unfold(x: Tensor, *, dim: int, size: int, step: int) -> Tensor:
    return Windows((size,), (step,), (1,))(x.movedim(dim, -1)).movedim(-2, dim)


@Composite
def _refold(x: Tensor, windows: Tensor, *, dim: int, size: int, step: int) -> Tensor:
    positions = Iota(x.shape[dim])().unfold(0, size, step).flatten()
    return x.index_copy(dim, positions, windows.movedim(-1, dim + 1).flatten(dim, dim + 1))


class _Unfolded:
    """The index map of sliding windows."""

    def __init__(self, shape: Shape, dim: int, size: int, step: int) -> None:
        self.shape = (*resized(shape, dim, (shape[dim] - size) // step + 1), size)
        self.static = {"dim": dim, "size": size, "step": step}

    def read(self, base: Tensor) -> Tensor:
        return record(_unfold, (base,), self.static)

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        dim, size, step = self.static.values()
        if step < size and self.shape[dim] > 1:
            raise RuntimeError(
                "cannot write through windows that overlap: their elements share places.\n"
                "  fix: `clone()` them first."
            )
        return record(_refold, (base, part), self.static)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        dim, _, step = self.static.values()
        return (*resized(strides, dim, strides[dim] * step), strides[dim])


@method()
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size`, `step` apart along a dimension, in a new last one."""
    dim, size, step = axis("unfold", dimension, x.shape), index(size), index(step)
    if not (x.ndim and 0 < size <= x.shape[dim] and step > 0):
        raise ShapeError(
            f"unfold: windows of {size}, {step} apart, do not fit dimension {dim} of {x.shape}."
        )
    return views.view(x, _Unfolded(x.shape, dim, size, step))
