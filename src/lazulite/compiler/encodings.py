"""Encodings: ways to store a float32 tensor in fewer bits.

An encoded tensor is an ordinary value, whose buffer holds another array. A program reads it
through the encoding's decode expression, which fuses with its readers, so the full-size tensor is
never stored. Writing to it gives a new value, which is not encoded.
"""

from __future__ import annotations

from typing import Protocol

from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Builder, Node
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Cast, Contract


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
