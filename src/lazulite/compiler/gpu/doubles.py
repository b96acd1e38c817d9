"""What the CPU leaves to the C library, which a GPU lacks: some float64 functions, and fmod."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from llvmlite import ir

from lazulite.compiler.codegen.llvm import polynomials
from lazulite.compiler.codegen.llvm.polynomials import (
    F64,
    I64,
    Register,
    at_most,
    horner,
    suffix,
    where,
)

_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(10)]
_ATAN = [(-1) ** k / (2 * k + 1) for k in range(1, 22)]
_ATANH = [2 / k for k in range(3, 27, 2)]
# erf(x) exp(x^2) / x in powers of x^2. Every term is positive, so nothing cancels.
_ERF = [2 ** (k + 1) / math.prod(range(1, 2 * k + 2, 2)) / math.sqrt(math.pi) for k in range(100)]
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)  # a head whose multiples are exact; the rest
_TAU_REST = 2.4492935982947064e-16  # 2 pi - math.tau
_PIECES, _BITS, _SCALE = 22, 53, 256


def _two_sum(a: Register, b: Register) -> tuple[Register, Register]:
    """The rounded sum, and what rounding took from it."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _two_product(a: Register, b: Register | float) -> tuple[Register, Register]:
    product = a * b
    return product, a.call("fma", b, -product)


@functools.cache
def _turns_per_radian() -> int:
    """2 ** (_PIECES * _BITS) / (2 pi), with pi from Machin's formula."""
    one = 1 << _PIECES * _BITS + 32

    def atan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(270))

    return (one << _PIECES * _BITS) // (32 * atan_of_inverse(5) - 8 * atan_of_inverse(239))


def _sine(x: Register, quarters: int) -> Register:
    """sin(x + quarters * pi / 2). Whole turns drop out of exact products, however large x is."""
    high = low = x.like(0.0)
    for piece in range(1, _PIECES + 1):
        bits = (_turns_per_radian() >> (_PIECES - piece) * _BITS) % (1 << _BITS)
        scale = _SCALE if piece > _PIECES // 2 else 0  # or the last pieces would underflow
        for part in _two_product(x * 2.0**-scale, math.ldexp(bits, scale - piece * _BITS)):
            high, lost = _two_sum(high, part - part.call("roundeven"))
            high, low = high - high.call("roundeven"), low + lost
    quarter = where(abs(high) < 1.0, high * 4.0, 0.0).call("roundeven")
    high = high - quarter * 0.25
    r = high.call("fma", math.tau, low * math.tau + high * _TAU_REST)
    square, quadrant = r * r, quarter.to("fptosi", I64) + quarters
    sine = r + r * square * horner(square, _SINE)
    size = where((quadrant & 1).eq(0), sine, horner(square, _COSINE))
    return where((quadrant & 2).eq(0), size, -size)


def _erf(x: Register) -> Register:
    a = at_most(abs(x), 6.0)
    size = a * (polynomials.exp(-(a * a)) * horner(a * a, _ERF))
    return where(a > 5.9, 1.0, at_most(size, 1.0)).call("copysign", x)


def _atan(q: Register) -> Register:
    far = q > math.tan(math.pi / 8)
    q = where(far, (q - 1.0) / (q + 1.0), q)
    near = q + q * (q * q) * horner(q * q, _ATAN)
    return where(far, near + math.pi / 4, near)


def _power(x: Register, y: Register) -> Register:
    """exp magnifies the error of y log(x), so that is carried as the sum of two floats."""
    base = abs(x)
    denormal = base < 2.0**-1022
    bits = where(denormal, base * 2.0**52, base).bits()
    n = (bits - x.like(math.sqrt(0.5)).bits()) >> 52
    f = (bits - (n << 52)).as_float() - 1.0
    count = where(denormal, n - 52, n).to("sitofp", F64)
    below, lost = _two_sum(f, f.like(2.0))
    s = f / below  # log(1 + f) = 2 atanh(s)
    rest = ((-s).call("fma", below, f) - s * lost) / below
    high, low = _two_sum(count * _LN2[0], s + s)
    tail = s * s * (s * horner(s * s, _ATANH) + rest * 2.0) + rest * 2.0
    high, low = _two_sum(high, low + count * _LN2[1] + tail)
    ordinary = (base > 0.0) & (base < math.inf)
    product, lost = _two_product(y, where(ordinary, high, polynomials.log(base)))
    size = polynomials.exp(product)
    size = where((size > 0.0) & (size < math.inf), size.call("fma", lost + y * low, size), size)
    return polynomials.signed_power(x, y, where(y.eq(0.0) | base.eq(1.0), 1.0, size))


FUNCTIONS: dict[str, Callable[..., Register]] = {
    "sin": lambda x: where(abs(x) < 2.0**-27, x, _sine(x, 0)),
    "cos": lambda x: _sine(x, 1),
    "erf": _erf,
    "atan2": lambda y, x: polynomials.atan2(y, x, _atan),
    "pow": _power,
}


def fmod(code: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The exact remainder. NVPTX's own rounds the quotient, so it is wrong for large ones."""
    name = f"fmod_{suffix(a.type)}"
    if name not in code.module.globals:
        _define_fmod(ir.Function(code.module, ir.FunctionType(a.type, [a.type] * 2), name))
    return code.call(code.module.globals[name], [a, b])


def _define_fmod(function: ir.Function) -> None:
    """Long division: double the divisor while it fits, then halve it again. No step rounds."""
    function.linkage = "internal"
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    code = ir.IRBuilder(entry)
    a, b = (Register(code, x) for x in function.args)
    divisor = abs(b)
    first = where((abs(a) < math.inf) & (divisor > 0.0), abs(a), math.nan)
    code.branch(loop)
    code.position_at_end(loop)
    rest, step = (Register(code, code.phi(a.value.type)) for _ in range(2))
    grows, fits = step + step <= rest, step <= rest
    left = where(fits & ~grows, rest - step, rest)
    following = where(grows, step + step, where(step > divisor, step * 0.5, step))
    for node, start, later in ((rest, first, left), (step, divisor, following)):
        node.value.add_incoming(start.value, entry)
        node.value.add_incoming(later.value, loop)
    code.cbranch((divisor <= left).value, loop, done)
    code.position_at_end(done)
    code.ret(left.call("copysign", a).value)
