"""The primitive that sorts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives.base import Array, Primitive


class ArgSort(Primitive):
    """The positions of the first `size` elements in a stable sort of the last axis.

    NaN is the largest, and the two zeros are equal.
    """

    size: int
    descending: bool

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-1], self.size), dtypes.int64)

    def evaluate(self, x: Array) -> Array:
        ranks = ~_ranks(x) if self.descending else _ranks(x)
        if ranks.itemsize > 4 or x.shape[-1] > 2**31:
            return np.argsort(ranks, kind="stable")[..., : self.size]
        # With its position in its low bits no key repeats, so NumPy's vectorised sort is stable.
        keys = np.left_shift(ranks, 31, dtype=np.int64) | np.arange(x.shape[-1])
        if 4 * self.size < x.shape[-1]:
            keys = np.partition(keys, self.size)[..., : self.size]
        return np.sort(keys)[..., : self.size] & 2**31 - 1

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return self

    def cost(self, out: Spec, *operands: Spec) -> float:
        return operands[0].size * math.log2(out.shape[-1] + 32)


def _ranks(x: Array) -> Array:
    """Integers in the same order as the elements, and of 32 bits if that is possible."""
    x = x.astype(dtypes.accumulator(dtypes.as_dtype(x.dtype)).numpy, copy=False)
    if x.dtype.kind != "f":
        short = x.astype(np.int32)
        return short if (short == x).all() else x.astype(np.int64)
    whole = np.dtype(f"i{x.itemsize}")
    bits = (x + 0).view(whole)  # adding zero turns -0.0 into 0.0
    bits ^= bits >> 8 * x.itemsize - 1 & np.iinfo(whole).max
    bits[np.isnan(x)] = np.iinfo(whole).max
    return bits
