"""Primitives that combine elements along axes. Half-precision sums are kept in float32."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core import forking
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives.base import Array, Gradients, Primitive
from lazulite.core.ir.primitives.elementwise import ELEMENTWISE, Cast, Elementwise
from lazulite.core.ir.primitives.movement import Broadcast, Slice, filled

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor


def _wide(x: Array) -> Any:
    return dtypes.accumulator(dtypes.as_dtype(x.dtype)).numpy


class Reduce(Primitive):
    """Combine along `dims` with "add", "mul", "maximum" or "minimum". Those axes keep size 1."""

    function: str
    dims: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        assert self.function in ("add", "mul") or all(x.shape[d] for d in self.dims), (self, x)
        return Spec(tuple(1 if d in self.dims else n for d, n in enumerate(x.shape)), x.dtype)

    def evaluate(self, x: Array) -> Array:
        # NumPy sums pairwise only along a contiguous axis; in float64 the order does not matter.
        wide = np.float64 if self.function == "add" and _wide(x) == np.float32 else _wide(x)
        ufunc: Any = ELEMENTWISE[self.function].evaluate
        return ufunc.reduce(x, self.dims, wide, keepdims=True)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Reduce(self.function, tuple(d + 1 for d in self.dims))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        spread, where = Broadcast(x.shape), Elementwise("where")
        total = Reduce("add", self.dims)
        if self.function == "add":
            return (spread(grad),)
        if self.function != "mul":
            won = Cast(x.dtype)((x == out) | (x != x))
            return (where(won != 0, spread(grad / total(won)), filled(x, 0)),)
        # The product of the others, without dividing by a zero. The zeros stay in as factors, so
        # that second derivatives are right as well.
        zero = x == 0
        safe = where(zero, filled(x, 1), x)
        zeros = where(zero, x, filled(x, 0))
        other_zeros = total(Cast(dtypes.int64)(zero)) - Cast(dtypes.int64)(zero)
        one_other = where(other_zeros == 1, total(zeros) - zeros, filled(x, 0))
        return (grad * self(safe) / safe * where(other_zeros == 0, filled(x, 1), one_other),)


class Scan(Primitive):
    """The running sum along an axis."""

    dim: int

    def infer(self, x: Spec) -> Spec:
        return x

    def evaluate(self, x: Array) -> Array:
        return np.cumsum(x, self.dim, np.float64 if _wide(x) == np.float32 else x.dtype)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Scan(self.dim + 1)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        starts = tuple(n - 1 if d == self.dim else 0 for d, n in enumerate(x.shape))
        flip = Slice(starts, tuple(-1 if d == self.dim else 1 for d in range(x.ndim)), x.shape)
        return (flip(self(flip(grad))),)


class RunningExtreme(Primitive):
    """The "maximum" or "minimum" so far along an axis. NaN propagates. It has no gradient."""

    function: str
    dim: int

    def infer(self, x: Spec) -> Spec:
        return x

    def evaluate(self, x: Array) -> Array:
        ufunc: Any = ELEMENTWISE[self.function].evaluate
        return ufunc.accumulate(x, self.dim)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return RunningExtreme(self.function, self.dim + 1)


class Contract(Primitive):
    """A sum of products, with a letter for each axis: Contract("ik", "kj", "ij") is a matmul.

    Letters missing from `out` are summed. Each letter appears in at least two of the three, and
    at most once in each. On `Windows`, this is a convolution.
    """

    left: str
    right: str
    out: str

    stacked = 0

    def sizes(self, a: Any, b: Any) -> dict[str, int]:
        """The size for each letter, from the operands or their specs."""
        return dict(zip(self.left + self.right, a.shape + b.shape, strict=True))

    def infer(self, a: Spec, b: Spec) -> Spec:
        sizes, letters = self.sizes(a, b), self.left + self.right + self.out
        assert a.dtype is b.dtype, (a, b)
        assert a.shape == tuple(sizes[letter] for letter in self.left), (self, a, b)
        assert all(letters.count(letter) > 1 for letter in letters), self
        return Spec(tuple(sizes[letter] for letter in self.out), a.dtype)

    def evaluate(self, a: Array, b: Array) -> Array:
        with forking.multiplying:
            return self.by(functools.partial(np.matmul, dtype=_wide(a)), a, b)

    def by(self, matmul: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
        """The result for arrays of any library, from its product of two stacks of matrices."""
        sizes = self.sizes(a, b)
        batch = [c for c in self.out if c in self.left and c in self.right]
        rows = [c for c in self.out if c not in self.right]
        columns = [c for c in self.out if c not in self.left]
        summed = [c for c in self.left if c not in self.out]

        def matrices(x: Array, letters: str, *groups: list[str]) -> Array:
            x = x.transpose([letters.index(c) for group in groups for c in group])
            shape = [math.prod(sizes[c] for c in group) for group in groups]
            return x.reshape(shape)

        left = matrices(a, self.left, batch, rows, summed)
        product = matmul(left, matrices(b, self.right, batch, summed, columns))
        order = batch + rows + columns
        return product.reshape([sizes[c] for c in order]).transpose(
            list(map(order.index, self.out))
        )

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        new = next(c for c in string.ascii_letters[::-1] if c not in self.left + self.right)
        return Contract(new * mapped[0] + self.left, new * mapped[1] + self.right, new + self.out)

    def gradient(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return (
            Contract(self.out, self.right, self.left)(grad, b),
            Contract(self.left, self.out, self.right)(a, grad),
        )

    def cost(self, out: Spec, *operands: Spec) -> float:
        products = math.prod(self.sizes(*operands).values())
        return products / 50 + 2 * sum(spec.size for spec in (out, *operands))
