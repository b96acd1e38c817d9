"""Matrices of 8-bit or 4-bit codes with a scale for each block of 32, held in NumPy arrays.

Element k of a row is `scale * (code - 2 ** (bits - 1))`. Rows are padded with zeros to whole
*groups* of two blocks. A group is `2 * bits + 1` 32-bit words: `bits` words of codes for each
block, and then the two scales as bfloat16, the first in the low half. Element i of a block is in
word `i % bits`, from bit `bits * (i // bits)` on. That order lets a kernel unpack codes with one
shift and one mask, and lets it pack its other operand from contiguous runs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.tensor import Tensor, current_value

BLOCK, GROUP = 32, 64

_CHUNK = 1 << 15  # elements that are worked on together, so that temporaries stay in cache
# The codes to try for a block's largest element. Below the lowest code it is clipped, which can pay
# because all the others are then finer.
_EXTREMES = {4: (-8.0, -7.7, -8.3, -7.35, -8.6, -7.0), 8: (-128.0, -127.0, -126.0)}


def words_shape(shape: Shape, bits: int, transposed: bool) -> Shape:
    """The shape of the words that hold a matrix."""
    rows, length = shape[::-1] if transposed else shape
    return rows, -(-length // GROUP) * (2 * bits + 1)


@dataclass(frozen=True, eq=False)
class Quantized:
    """A float32 matrix in fewer bits. NumPy's functions see its values, and the CPU keeps it so."""

    words: NDArray[np.uint32]
    shape: Shape
    bits: int
    transposed: bool  # whether the blocks run down the matrix's columns, not along its rows

    @staticmethod
    def of(matrix: NDArray[Any], bits: int, transposed: bool = False) -> Quantized:
        """The nearest such matrix. Raises ValueError if an element is not finite."""
        rows = matrix.T if transposed else matrix
        words = np.empty(words_shape(matrix.shape, bits, transposed), np.uint32)
        step = max(_CHUNK // rows.shape[1], 1)
        for start in range(0, len(rows), step):
            words[start : start + step] = _encoded(rows[start : start + step], bits)
        return Quantized(words, matrix.shape, bits, transposed)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        bits, groups = self.bits, self.words.reshape(len(self.words), -1, 2 * self.bits + 1)
        packed = groups[..., :-1].reshape(*groups.shape[:2], 2, 1, bits)
        codes = packed >> _shifts(bits)
        codes &= (1 << bits) - 1
        values = np.subtract(codes, 1 << bits - 1, dtype=np.float32)
        scales = np.stack([groups[..., -1] << 16, groups[..., -1] & 0xFFFF0000], -1)
        values *= scales.view(np.float32)[..., None, None]
        rows = values.reshape(len(groups), -1)[:, : self.shape[not self.transposed]]
        return np.asarray(rows.T if self.transposed else rows, dtype)


def quantized_form(x: Tensor) -> Quantized | None:
    """How a tensor is held, if it is quantised."""
    buffer = current_value(x).stored()
    encoding = getattr(buffer.descriptor, "encoding", None)
    return buffer.read() if hasattr(encoding, "bits") else None


def _shifts(bits: int) -> NDArray[np.uint32]:
    return np.arange(0, 32, bits, dtype=np.uint32)[:, None]


def _encoded(rows: NDArray[Any], bits: int) -> NDArray[np.uint32]:
    padded = np.pad(rows.astype(np.float32), [(0, 0), (0, -rows.shape[1] % GROUP)])
    blocks = padded.reshape(-1, BLOCK).T.copy()  # a column each, as NumPy is slow along short rows
    high, low = blocks.max(0), blocks.min(0)
    largest = np.where(high > -low, high, low)
    if not np.isfinite(largest).all():
        raise ValueError("it holds a NaN or an infinity")
    largest[largest == 0] = 1
    blocks /= largest
    scales = _best_scales(blocks, largest, bits)
    codes = (_codes(blocks, largest, scales, bits) + (1 << bits - 1)).astype(np.uint32)
    words = np.bitwise_or.reduce(codes.reshape(BLOCK // bits, -1) << _shifts(bits), 0)
    halves = scales.view(np.uint32)
    groups = [words.reshape(bits, -1).T.reshape(-1, 2 * bits), halves[::2] >> 16 | halves[1::2]]
    return np.column_stack(groups).reshape(len(rows), -1)


def _codes(unit: NDArray[Any], largest: NDArray[Any], scales: NDArray[Any], bits: int) -> Any:
    """The nearest signed codes, for blocks that were divided by their largest elements."""
    codes = unit * (largest / np.where(scales == 0, np.inf, scales))
    return np.rint(codes, out=codes).clip(-(1 << bits - 1), (1 << bits - 1) - 1, out=codes)


def _best_scales(unit: NDArray[Any], largest: NDArray[Any], bits: int) -> NDArray[np.float32]:
    """The bfloat16 scales with the least error. Their signs give the largest the lowest codes.

    At 4 bits, each squared error is weighted by its element's size, and the scale is fitted to the
    codes. That lowered a small language model's divergence by an eighth.
    """
    weights = np.abs(unit) if bits == 4 else 1
    best, least = np.zeros_like(largest), np.full_like(largest, np.inf)

    def rounded(scales: NDArray[Any]) -> NDArray[Any]:
        return ((scales.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)

    def summed(a: NDArray[Any], b: NDArray[Any]) -> Any:
        return np.einsum("ij,ij->j", a, b)

    for extreme in _EXTREMES[bits]:
        scales = rounded(largest / extreme)
        codes = _codes(unit, largest, scales, bits)
        if bits == 4:
            weighted = weights * codes
            fit = summed(weighted, unit) / np.maximum(summed(weighted, codes), 1)
            scales = rounded(largest * fit)
        codes *= scales / largest
        codes -= unit
        error = summed(weights * codes, codes)
        best, least = np.where(error < least, scales, best), np.minimum(error, least)
    return best
