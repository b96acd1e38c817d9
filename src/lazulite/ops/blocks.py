"""Tensors by their blocks: cut along a fixed dimension, set on a diagonal, or with one replaced."""

from __future__ import annotations

from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axis
from lazulite.ops.joining import cat
from lazulite.ops.movement import atleast_2d
from lazulite.ops.splitting import along, tensor_split

__all__ = [
    "block_diag", "diagonal_scatter", "dsplit", "fliplr", "flipud", "hsplit", "select_scatter",
    "slice_scatter", "vsplit",
]  # fmt: skip


def _split(name: str, x: Tensor, parts: Any, dim: int, least: int) -> tuple[Tensor, ...]:
    if x.ndim < least or (isinstance(parts, int) and (parts < 1 or x.shape[dim] % parts)):
        raise ShapeError(f"{name}: cannot cut dimension {dim} of shape {x.shape} by {parts}.")
    return tensor_split(x, parts, dim)


@method()
def vsplit(x: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. A number of parts must divide it."""
    return _split("vsplit", x, indices_or_sections, 0, least=2)


@method()
def hsplit(x: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`vsplit` along the second dimension, or along a vector's only one."""
    return _split("hsplit", x, indices_or_sections, int(x.ndim > 1), least=1)


@method()
def dsplit(x: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`vsplit` along the third dimension."""
    return _split("dsplit", x, indices_or_sections, 2, least=3)


@method()
def flipud(x: Tensor) -> Tensor:
    """A copy with its rows in reverse order."""
    return x.flip(0)


@method()
def fliplr(x: Tensor) -> Tensor:
    """A copy with its columns in reverse order."""
    return x.flip(1)


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these matrices along its diagonal. A vector counts as a row."""
    blocks = [atleast_2d(x) for x in tensors]
    if not blocks or any(x.ndim > 2 for x in blocks):
        raise ShapeError(f"block_diag: needs matrices, not shapes {[x.shape for x in tensors]}.")
    rows, before, after = [], 0, sum(x.shape[1] for x in blocks)
    for x in blocks:
        after -= x.shape[1]
        rows.append(cat([x.new_zeros(len(x), before), x, x.new_zeros(len(x), after)], 1))
        before += x.shape[1]
    return cat(rows)


def _replaced(name: str, x: Tensor, src: Tensor, part_of: Any) -> Tensor:
    result = x.clone()
    part = part_of(result)
    if part.shape != src.shape:
        raise ShapeError(f"{name}: the source must have shape {part.shape}, not {src.shape}.")
    part.copy_(src)
    return result


@method()
def select_scatter(x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`x`, with `src` in place of `x.select(dim, index)`."""
    return _replaced("select_scatter", x, src, lambda y: y.select(dim, index))


@method()
def slice_scatter(
    x: Tensor, src: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    """`x`, with `src` in place of a slice along `dim`."""
    dim = axis("slice_scatter", dim, x.shape)
    return _replaced("slice_scatter", x, src, lambda y: along(y, dim, slice(start, end, step)))


@method()
def diagonal_scatter(
    x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`x`, with `src` in place of a diagonal."""
    return _replaced("diagonal_scatter", x, src, lambda y: y.diagonal(offset, dim1, dim2))
