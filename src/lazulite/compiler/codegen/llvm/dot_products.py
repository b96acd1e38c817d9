"""LLVM IR for the instructions in `target.DOT_PRODUCTS`.

Each takes two vectors of 32-bit words and a vector of totals, and returns the new totals.
"""

from collections.abc import Callable

from llvmlite import ir

from lazulite.compiler.codegen.llvm.polynomials import intrinsic


class _BFloat(ir.Type):
    """llvmlite has no class for this type."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 32)


def _vdpbf16ps(code: ir.IRBuilder, a: ir.Value, b: ir.Value, totals: ir.Value) -> ir.Value:
    operands = [totals, code.bitcast(a, _PAIRS), code.bitcast(b, _PAIRS)]
    return intrinsic(code, "llvm.x86.avx512bf16.dpbf16ps.512", totals.type, operands)


INSTRUCTIONS: dict[str, Callable[..., ir.Value]] = {"vdpbf16ps": _vdpbf16ps}
