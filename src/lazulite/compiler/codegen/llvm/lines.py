"""An IR builder that writes the commonest instructions straight to text.

llvmlite builds a checked object for each instruction and formats it later, which takes as long as
LLVM's passes do. LLVM's parser and verifier make the same checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

_VOID = ir.VoidType()


class Line(ir.Value):
    """An instruction that is text already."""

    def __init__(self, kind: ir.Type, reference: str, text: str) -> None:
        self.type, self.reference, self.text = kind, reference, text

    def get_reference(self) -> str:
        return self.reference

    def __str__(self) -> str:
        return self.text


def typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


def _binary(opcode: str) -> Callable[..., Line]:
    def method(
        self: LineBuilder, a: ir.Value, b: ir.Value, name: str = "", flags: Sequence[str] = ()
    ) -> Line:
        assert a.type is b.type or a.type == b.type, (opcode, a.type, b.type)
        return self.line(a.type, f"{opcode} {' '.join(flags)} {typed(a)}, {b.get_reference()}")

    return method


def _cast(opcode: str) -> Callable[..., ir.Value]:
    def method(self: LineBuilder, x: ir.Value, kind: ir.Type) -> ir.Value:
        return x if x.type == kind else self.line(kind, f"{opcode} {typed(x)} to {kind}")

    return method


class LineBuilder(ir.IRBuilder):
    def line(self, kind: ir.Type, text: str) -> Line:
        """Add an instruction whose result has this type."""
        block = self.block
        reference = f"%{block.name}v{len(block.instructions)}"
        line = Line(kind, reference, text if kind is _VOID else f"{reference} = {text}")
        self._insert(line)
        return line

    add, sub, mul, fadd, fsub, fmul = map(_binary, ("add", "sub", "mul", "fadd", "fsub", "fmul"))
    and_, or_, xor, shl, lshr, ashr = map(_binary, ("and", "or", "xor", "shl", "lshr", "ashr"))
    bitcast, trunc, zext, sext = map(_cast, ("bitcast", "trunc", "zext", "sext"))

    def load(self, at: ir.Value, typ: ir.Type, align: int | None = None) -> Line:
        return self.line(typ, f"load {typ}, {typed(at)}" + (f", align {align}" if align else ""))

    def store(self, value: ir.Value, at: ir.Value, align: int | None = None) -> Line:
        text = f"store {typed(value)}, {typed(at)}"
        return self.line(_VOID, f"{text}, align {align}" if align else text)

    def barrier(self) -> None:
        """Keep LLVM from moving or reusing a load across this point. It emits no instruction."""
        self.line(_VOID, 'fence syncscope("singlethread") seq_cst')

    def call(self, function: ir.Function, arguments: Sequence[ir.Value]) -> Line:
        kind: Any = function.ftype.return_type
        text = f"call {kind} {function.get_reference()}({', '.join(map(typed, arguments))})"
        return self.line(_VOID if kind == _VOID else kind, text)

    def select(self, condition: ir.Value, a: ir.Value, b: ir.Value) -> Line:
        return self.line(a.type, f"select {typed(condition)}, {typed(a)}, {typed(b)}")

    def insert_element(self, vector: ir.Value, value: ir.Value, lane: ir.Value) -> Line:
        text = f"insertelement {typed(vector)}, {typed(value)}, {typed(lane)}"
        return self.line(vector.type, text)

    def shuffle_vector(self, a: ir.Value, b: ir.Value, mask: ir.Value) -> Line:
        kind = ir.VectorType(a.type.element, mask.type.count)
        return self.line(kind, f"shufflevector {typed(a)}, {typed(b)}, {typed(mask)}")
