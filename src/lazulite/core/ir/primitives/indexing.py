"""Primitives that read or write at positions given by a tensor.

Indices are clamped, so no kernel can leave its buffer. Callers report bad ones with a `Check`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives.base import Array, Gradients, Primitive
from lazulite.core.ir.primitives.elementwise import Cast, Elementwise
from lazulite.core.ir.primitives.movement import filled

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor


def _assert_fits(x: Spec, index: Spec, dim: int) -> None:
    assert index.dtype is dtypes.int64, index
    assert all(
        n == m for d, (n, m) in enumerate(zip(x.shape, index.shape, strict=True)) if d != dim
    )
    if x.shape[dim] == 0 and index.size:
        raise IndexError(f"cannot index dimension {dim} of a tensor of shape {x.shape}.")


def _positions(x: Array, index: Array, dim: int) -> tuple[Any, ...]:
    grid = list(np.indices(index.shape, sparse=True))
    distinct = index[tuple(slice(None if stride else 1) for stride in index.strides)]
    grid[dim] = np.broadcast_to(np.clip(distinct, 0, max(x.shape[dim] - 1, 0)), index.shape)
    return tuple(grid)


class Gather(Primitive):
    """out[i, j] = x[i, index[i, j]] for dim 1. The two agree in size on every other axis."""

    dim: int

    def infer(self, x: Spec, index: Spec) -> Spec:
        _assert_fits(x, index, self.dim)
        return Spec(index.shape, x.dtype)

    def evaluate(self, x: Array, index: Array) -> Array:
        return x[_positions(x, index, self.dim)]

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Gather(self.dim + 1)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, index: Tensor) -> Gradients:
        return (Scatter(self.dim, "add")(filled(x, 0), index, grad),)

    def cost(self, out: Spec, *operands: Spec) -> float:
        return 8 * out.size


class Scatter(Primitive):
    """`base`, combined with `source`, in order, where `Gather` would read.

    The function is "set", which overwrites, or "add", "maximum" or "minimum".
    """

    dim: int
    function: str

    def infer(self, base: Spec, index: Spec, source: Spec) -> Spec:
        _assert_fits(base, index, self.dim)
        assert source.shape == index.shape, (source, index)
        assert source.dtype is base.dtype, (source, base)
        return base

    def evaluate(self, base: Array, index: Array, source: Array) -> Array:
        out = np.array(base, order="C")
        if self.function == "set":
            out[_positions(base, index, self.dim)] = source
        else:
            getattr(np, self.function).at(out, _positions(base, index, self.dim), source)
        return out

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Scatter(self.dim + 1, self.function)

    def gradient(
        self, grad: Tensor, out: Tensor, base: Tensor, index: Tensor, source: Tensor
    ) -> Gradients:
        gather = Gather(self.dim)
        if self.function in ("set", "add"):
            kept = grad if self.function == "add" else self(grad, index, filled(source, 0))
            return kept, None, gather(grad, index)
        stayed, won = base == out, source == gather(out, index)  # all that tie share the gradient
        counted, where = Cast(out.dtype), Elementwise("where")
        share = grad / Scatter(self.dim, "add")(counted(stayed), index, counted(won))
        taken = where(won, gather(share, index), filled(source, 0))
        return where(stayed, share, filled(base, 0)), None, taken

    def cost(self, out: Spec, *operands: Spec) -> float:
        return out.size + 20 * operands[1].size
