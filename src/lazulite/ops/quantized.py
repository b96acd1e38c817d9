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

_CHUNK = 1 << 16  # elements that are worked on together, so that temporaries stay in cache
# The codes to try for a block's largest element at 4 bits. Past -8 it is clipped, which can pay
# because all the others are then finer.
_EXTREMES = (-8.0, -7.0, -7.5, -8.5, -9.0)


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
    blocks, offset = padded.reshape(-1, BLOCK), 1 << bits - 1
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    if not np.isfinite(largest).all():
        raise ValueError("it holds a NaN or an infinity")
    # Codes reach further below zero than above, so the scale's sign sends the largest there.
    unit = blocks / np.where(largest == 0, 1, largest)
    scales = largest * (_best_step(unit) if bits == 4 else np.float32(-1 / 127.5))
    halves = (scales.view(np.uint32) + 0x8000) >> 16
    scales = (halves << 16).view(np.float32)
    codes = np.clip(np.rint(blocks / np.where(scales == 0, np.inf, scales)), -offset, offset - 1)
    codes = (codes + offset).astype(np.uint32).reshape(-1, BLOCK // bits, bits)
    words = np.bitwise_or.reduce(codes << _shifts(bits), 1).reshape(-1, 2 * bits)
    return np.hstack([words, halves[::2] | halves[1::2] << 16]).reshape(len(rows), -1)


def _best_step(unit: NDArray[Any]) -> NDArray[np.float32]:
    """For blocks whose largest element is 1, the 4-bit scale with the least squared error."""
    best, explained = np.zeros((2, len(unit)), np.float32)
    for extreme in _EXTREMES:
        codes = np.clip(np.rint(unit * extreme), -8, 7)
        along, norm = (np.einsum("ij,ij->i", x, codes) for x in (unit, codes))
        step = along / np.maximum(norm, 1)  # the least-squares fit for these codes
        best = np.where(step * along > explained, step, best)
        explained = np.maximum(step * along, explained)
    return best[:, None]
