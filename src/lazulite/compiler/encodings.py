"""Encodings: ways to store a float32 tensor in fewer bits.

An encoded tensor is an ordinary value, whose buffer holds another array. A program reads it
through the encoding's decode expression, which fuses with its readers, so the full-size tensor is
never stored. Writing to it gives a new value, which is not encoded.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from lazulite.compiler.loops.layout import Layout, Piece, merged
from lazulite.compiler.target import DotProduct
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Builder, Node
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import (
    Broadcast,
    Cast,
    Constant,
    Contract,
    Elementwise,
    Gather,
    Iota,
    Permute,
    Primitive,
    Reshape,
    Slice,
)
from lazulite.ops.quantized import BLOCK, words_shape

PANEL = 16  # rows of a quantised matrix that lie side by side, to fill the widest vector


class Encoding(Protocol):
    def stored(self, spec: Spec) -> Spec:
        """The array that holds a tensor with this spec."""

    def decode(self, builder: Builder, stored: Node, spec: Spec) -> Node:
        """The tensor, computed from that array."""


class Widen(Cast):
    """A cast that is never stored: even a contraction does it in registers, after each load."""


class _Bfloat16:
    """For values that bfloat16 holds exactly, such as weights from a file of that type."""

    def stored(self, spec: Spec) -> Spec:
        return Spec(spec.shape, dtypes.bfloat16)

    def decode(self, builder: Builder, stored: Node, spec: Spec) -> Node:
        return builder.make(Widen(spec.dtype), stored)


BFLOAT16: Encoding = _Bfloat16()


class DotContract(Contract):
    """A contraction of operands with several elements in each word, by one of `DOT_PRODUCTS`."""

    instruction: str

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(super().infer(a, b).shape, dtypes.float32)


class Typed(Elementwise):
    """A function that only the emitter knows, and whose result has a type of its own."""

    dtype: DType

    def infer(self, *operands: Spec) -> Spec:
        return Spec(operands[0].shape, self.dtype)


class Dequantize(Elementwise):
    """The last step of decoding a quantised matrix. It names the words, for rewrites to use."""

    words: Node
    bits: int


class BlockScaled(NamedTuple):
    """Codes of 8 or 4 bits with a scale for each block, in the format of `ops.quantized`."""

    bits: int
    transposed: bool

    def stored(self, spec: Spec) -> Spec:
        rows, words = words_shape(spec.shape, self.bits, self.transposed)
        return Spec((-(-rows // PANEL) * PANEL, words), dtypes.uint32)

    def layout(self, spec: Spec) -> Layout:
        """Panels of rows, interleaved word by word, so that a kernel reads each as one stream."""
        rows, words = self.stored(spec).shape
        panels = merged([Piece(rows // PANEL, words * PANEL), Piece(PANEL, 1)])
        return Layout((panels, (Piece(words, PANEL),)))

    def decode(self, builder: Builder, stored: Node, spec: Spec) -> Node:
        bits, shape = self.bits, spec.shape[::-1] if self.transposed else spec.shape

        def spread(x: Node, to: Shape) -> Node:
            x = builder.make(Reshape((1,) * (len(to) - len(x.spec.shape)) + x.spec.shape), x)
            return builder.make(Broadcast(to), x)

        def apply(function: str, x: Node, y: Node | int) -> Node:
            y = y if isinstance(y, Node) else builder.make(Constant(y, x.spec.dtype))
            y = spread(builder.make(Cast(x.spec.dtype), y), x.spec.shape)
            return builder.make(Elementwise(function), x, y)

        def field(word: Node, shift: Node) -> Node:
            """For each element, a word of its row, shifted right."""
            return apply("shift_right", builder.make(Gather(1), rows, spread(word, shape)), shift)

        rows = builder.make(Slice((0, 0), (1, 1), (shape[0], stored.spec.shape[1])), stored)
        k = builder.make(Iota(shape[1]))
        first = apply("mul", apply("shift_right", k, 6), 2 * bits + 1)
        block = apply("and", apply("shift_right", k, 5), 1)
        word = apply(
            "add", apply("add", first, apply("mul", block, bits)), apply("and", k, bits - 1)
        )
        codes = apply("and", field(word, apply("and", k, BLOCK - bits)), (1 << bits) - 1)
        codes = apply("sub", builder.make(Cast(dtypes.int32), codes), 1 << bits - 1)
        scales = field(apply("add", first, 2 * bits), apply("mul", block, 16))
        scales = builder.make(Typed("as_float", spec.dtype), apply("shift_left", scales, 16))
        codes = builder.make(Cast(spec.dtype), codes)
        matrix = builder.make(Dequantize("mul", stored, bits), codes, scales)
        return builder.make(Permute((1, 0)), matrix) if self.transposed else matrix


class Record(NamedTuple):
    """Where the words of one block of a rounded input lie. Its multipliers, if any, come first."""

    codes: int
    scale: int
    correction: int
    size: int

    @staticmethod
    def of(run: int) -> Record:
        words = BLOCK // 4
        first = words // run if run else 0
        return Record(first, first + words, first + words + 1, first + words + 2)


class RoundBlocks(Primitive):
    """From (rows, blocks, 32) floats to a `Record` for each block. See `rewrite.blocks`."""

    run: int  # as in `DotProduct`
    offset: int  # of the codes that it will be multiplied by

    def infer(self, x: Spec) -> Spec:
        return Spec((*x.shape[:-1], Record.of(self.run).size), dtypes.int32)


class BlockContract(Contract):
    """An input's records, as (..., groups, 2, words), and a matrix's words."""

    instruction: DotProduct
    bits: int

    @property
    def function(self) -> str:
        return f"contract_int{self.bits}"

    def infer(self, records: Spec, words: Spec) -> Spec:
        return Spec((*records.shape[:-3], words.shape[0]), dtypes.float32)
