"""LLVM IR for the instructions in `target.DOT_PRODUCTS`. They work on vectors of 32-bit words."""

from collections.abc import Callable

from llvmlite import ir

from lazulite.compiler.codegen.llvm.polynomials import (
    Register,
    filled,
    intrinsic,
    lanes_of,
    width_of,
)


class _BFloat(ir.Type):
    """llvmlite has no class for this type."""

    def _to_string(self) -> str:
        return "bfloat"


_PAIRS = ir.VectorType(_BFloat(), 32)


def _vdpbf16ps(code: ir.IRBuilder, a: ir.Value, b: ir.Value, totals: ir.Value) -> ir.Value:
    operands = [totals, code.bitcast(a, _PAIRS), code.bitcast(b, _PAIRS)]
    return intrinsic(code, "llvm.x86.avx512bf16.dpbf16ps.512", totals.type, operands)


INSTRUCTIONS: dict[str, Callable[..., ir.Value]] = {"vdpbf16ps": _vdpbf16ps}


def _as(code: ir.IRBuilder, vector: ir.Value, bits: int) -> ir.Value:
    """The same bits, as integers of this width."""
    count = lanes_of(vector.type) * width_of(vector.type) // bits
    return code.bitcast(vector, ir.VectorType(ir.IntType(bits), count))


def _adjacent(code: ir.IRBuilder, name: str, bits: int, a: ir.Value, b: ir.Value) -> ir.Value:
    """x86's products of narrow integers, with neighbours added into integers twice as wide."""
    size = lanes_of(a.type) * width_of(a.type)
    names = {
        "pmaddubsw": ["ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"],
        "pmaddwd": ["sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"],
    }
    result = ir.VectorType(ir.IntType(2 * bits), size // (2 * bits))
    operands = [_as(code, x, bits) for x in (a, b)]
    return intrinsic(code, f"llvm.x86.{names[name][size // 256]}", result, operands)


class BlockInstruction:
    """How the sum over a block is made from words of unsigned codes and words of signed inputs."""

    signed = False  # whether it takes 8-bit codes with their offset removed
    sum_bits = 32  # of each element of the running sum

    def unpack(self, words: Register, bits: int, part: int) -> Register:
        """The codes that meet the first word of the input, or the second."""
        if bits == 8:
            return words ^ -0x7F7F7F80 if self.signed else words  # flips the top bit of each byte
        return (words >> 4 if part else words) & 0x0F0F0F0F

    def add(self, codes: Register, inputs: ir.Value, total: ir.Value) -> ir.Value:
        """The running sum, with the products of these words added."""
        raise NotImplementedError

    def widen(self, code: ir.IRBuilder, total: ir.Value, by: ir.Value | None = None) -> ir.Value:
        """That sum, with 32 bits in each lane. Each part of a lane may have a multiplier."""
        return total


class _Vpdpbusd(BlockInstruction):
    def add(self, codes: Register, inputs: ir.Value, total: ir.Value) -> ir.Value:
        code, kind = codes.code, inputs.type
        operands = [total, _as(code, codes.value, 8), _as(code, inputs, 8)]
        return intrinsic(code, f"llvm.x86.avx512.vpdpbusd.{32 * kind.count}", kind, operands)


class _Sdot(BlockInstruction):
    signed = True

    def add(self, codes: Register, inputs: ir.Value, total: ir.Value) -> ir.Value:
        code, kind = codes.code, inputs.type
        operands = [total, _as(code, codes.value, 8), _as(code, inputs, 8)]
        return intrinsic(code, "llvm.aarch64.neon.sdot.v4i32.v16i8", kind, operands)


class _Pmaddubsw(BlockInstruction):
    """Sums stay in 16 bits: for a whole block of 4-bit codes, or for a run of 8-bit ones."""

    sum_bits = 16

    def add(self, codes: Register, inputs: ir.Value, total: ir.Value) -> ir.Value:
        pairs = _adjacent(codes.code, "pmaddubsw", 8, codes.value, inputs)
        return codes.code.add(total, pairs)

    def widen(self, code: ir.IRBuilder, total: ir.Value, by: ir.Value | None = None) -> ir.Value:
        return _adjacent(code, "pmaddwd", 16, total, by or filled(total.type, 1))


BLOCK_INSTRUCTIONS = {"vpdpbusd": _Vpdpbusd(), "sdot": _Sdot(), "pmaddubsw": _Pmaddubsw()}
