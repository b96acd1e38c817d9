"""Elementary functions as branch-free formulas on LLVM scalars and vectors.

LLVM would turn a vector `exp` into one library call for each lane, and a GPU has no such library.
The float32 formulas here are within 3 ulp everywhere, with or without fused multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llvmlite import ir

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)


def lanes_of(kind: ir.Type) -> int:
    """How many elements a type holds: one for a scalar."""
    return int(kind.count) if isinstance(kind, ir.VectorType) else 1


def element_of(kind: ir.Type) -> ir.Type:
    """The type of one lane."""
    return kind.element if isinstance(kind, ir.VectorType) else kind


def vector_of(element: ir.Type, lanes: int) -> ir.Type:
    """A vector type, or the element itself for one lane."""
    return element if lanes == 1 else ir.VectorType(element, lanes)


def width_of(kind: ir.Type) -> int:
    """The number of bits in one lane."""
    element = element_of(kind)
    return int(element.width) if isinstance(element, ir.IntType) else 32 if element == F32 else 64


def suffix(kind: ir.Type) -> str:
    """What names a type in an overloaded intrinsic, such as "v16f32"."""
    count = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return f"{count}{element_of(kind).intrinsic_name}"


class _Filled(ir.Constant):
    """A vector constant that is written once, not once for each lane, to save compile time."""

    def _get_reference(self) -> str:
        return f"splat ({self.constant[0]})"


def filled(kind: ir.Type, number: float | ir.Constant) -> ir.Constant:
    """A constant with the same number in every lane."""
    return _Filled(kind, number) if isinstance(kind, ir.VectorType) else ir.Constant(kind, number)


def intrinsic(
    code: ir.IRBuilder, name: str, return_type: ir.Type, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Call a function by its full name, declaring it if the module has not yet."""
    function = code.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = ir.Function(code.module, signature, name)
    return code.call(function, arguments)


@dataclass(frozen=True, slots=True)
class Register:
    """An LLVM value whose operators emit instructions. Python numbers take its type."""

    code: ir.IRBuilder
    value: ir.Value
    signed: bool = True

    @property
    def is_float(self) -> bool:
        return not isinstance(element_of(self.value.type), ir.IntType)

    @property
    def width(self) -> int:
        return width_of(self.value.type)

    def wrap(self, value: ir.Value) -> Register:
        return Register(self.code, value, self.signed)

    def like(self, other: Register | float) -> Register:
        """A number as a constant of this register's type; a register as it is."""
        return other if isinstance(other, Register) else self.wrap(filled(self.value.type, other))

    def emit(self, instruction: str, *others: Register | float) -> Register:
        values = [self.like(other).value for other in others]
        return self.wrap(getattr(self.code, instruction)(self.value, *values))

    def call(self, name: str, *others: Register | float) -> Register:
        """The intrinsic llvm.`name`, whose operands and result all have this register's type."""
        kind, values = self.value.type, [self.like(node).value for node in (self, *others)]
        return self.wrap(intrinsic(self.code, f"llvm.{name}.{suffix(kind)}", kind, values))

    def to(self, instruction: str, element: ir.Type) -> Register:
        """Convert each lane to `element`."""
        kind = vector_of(element, lanes_of(self.value.type))
        return self.wrap(getattr(self.code, instruction)(self.value, kind))

    def bits(self) -> Register:
        return self.to("bitcast", ir.IntType(self.width))

    def as_float(self) -> Register:
        return self.to("bitcast", F32 if self.width == 32 else F64)

    def compare(self, relation: str, other: Register | float) -> Register:
        """As in Python, every relation but != is false of NaN."""
        if self.is_float:
            test = self.code.fcmp_unordered if relation == "!=" else self.code.fcmp_ordered
        else:
            test = self.code.icmp_signed if self.signed else self.code.icmp_unsigned
        return self.wrap(test(relation, self.value, self.like(other).value))

    def eq(self, other: Register | float) -> Register:
        return self.compare("==", other)

    def ne(self, other: Register | float) -> Register:
        return self.compare("!=", other)

    def __lt__(self, other: Register | float) -> Register:
        return self.compare("<", other)

    def __le__(self, other: Register | float) -> Register:
        return self.compare("<=", other)

    def __gt__(self, other: Register | float) -> Register:
        return self.compare(">", other)

    def __add__(self, other: Register | float) -> Register:
        return self.emit("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Register | float) -> Register:
        return self.emit("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __mul__(self, other: Register | float) -> Register:
        return self.emit("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Register | float) -> Register:
        return self.emit("fdiv", other)

    def __neg__(self) -> Register:
        return self.emit("fneg") if self.is_float else 0 - self

    def __abs__(self) -> Register:
        return self.call("fabs") if self.is_float else where(self < 0, -self, self)

    def __invert__(self) -> Register:
        return self ^ -1

    def __and__(self, other: Register | int) -> Register:
        return self.emit("and_", other)

    def __or__(self, other: Register | int) -> Register:
        return self.emit("or_", other)

    def __xor__(self, other: Register | int) -> Register:
        return self.emit("xor", other)

    def __lshift__(self, other: Register | int) -> Register:
        return self.emit("shl", other)

    def __rshift__(self, other: Register | int) -> Register:
        return self.emit("ashr" if self.signed else "lshr", other)


def where(condition: Register, a: Register | float, b: Register | float) -> Register:
    """Choose lane by lane. One branch at least must be a register."""
    model = a if isinstance(a, Register) else b
    assert isinstance(model, Register)
    return model.wrap(model.code.select(condition.value, model.like(a).value, model.like(b).value))


def fma(a: Register, b: Register | float, c: Register | float) -> Register:
    """a * b + c, with one rounding where the processor can."""
    return a.call("fmuladd", b, c)


def at_most(x: Register, limit: Register | float) -> Register:
    """The smaller of the two, or x if either is NaN: one instruction on x86."""
    return where(x > limit, limit, x)


def at_least(x: Register, limit: Register | float) -> Register:
    """The larger of the two, or x if either is NaN: one instruction on x86."""
    return where(x < limit, limit, x)


def horner(x: Register, coefficients: Sequence[float]) -> Register:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


# Coefficients, lowest power first. Each table minimises the largest relative error of the function
# that uses it: Lawson's reweighted least squares on 1500 Chebyshev nodes, refitting the rest after
# rounding each float32 coefficient in turn.
# fmt: off
# (expm1(r) - r) / r^2, for |r| <= log(2) / 2
_EXP = (0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
# (log1p(f) - f) / f^2, for 1 + f between sqrt(1/2) and sqrt(2)
_LOG = (-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763, -0.14309868,
        0.087405376)
# -log(1 - erf(a)) / a - 1, for 0 <= a <= 4
_ERF = (0.12837917, 0.63661957, 0.102776304, -0.01914782, -0.00016951175, 0.0016756874,
        -0.0006373708, 0.00011886361, -9.388222e-06)
# (atan(q) - q) / q^3 in powers of q^2, for 0 <= q <= 1
_ATAN = (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652,
         0.0029203598)
# sin(2 pi t) / t in powers of t^2, for |t| <= 1/4; evaluated in float64
_SIN = (6.2831852738, -41.341677478, 81.60223124, -76.574992119, 39.710917656)
# fmt: on

# float64 uses Taylor series: of the same function as _EXP, and of (2 atanh(s) - 2s) / s^3.
_EXP64 = tuple(1 / math.factorial(k) for k in range(2, 14))
_ATANH = tuple(2 / k for k in range(3, 23, 2))

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F  # 2^200 / (2 pi)


@dataclass(frozen=True)
class _Format:
    """What the formulas need to know of float32 or float64."""

    fraction: int  # stored bits of the significand
    bias: int
    ln2: tuple[float, float]  # a short head, whose multiples are exact, and the rest
    exp: tuple[float, ...]
    underflow: float  # exp is 0 below this
    overflow: float  # and infinite above this


_FORMATS = {
    32: _Format(23, 127, (0.693359375, -2.1219444005469057e-4), _EXP, -103.972, 89.0),
    64: _Format(52, 1023, (0.6931471803691238, 1.9082149292705877e-10), _EXP64, -745.1333, 710.0),
}


def _reduce(x: Register, offset: int) -> tuple[Register, Register]:
    """Split x as n log(2) + r. Gives r, and an integer whose low bits are n + offset."""
    form = _FORMATS[x.width]
    magic = 1.5 * 2**form.fraction + offset  # floats this large are integers, so adding it rounds
    shifted = fma(x, 1 / math.log(2), magic)
    n = shifted - magic
    return fma(n, -form.ln2[1], fma(n, -form.ln2[0], x)), shifted.bits()


def exp(x: Register) -> Register:
    form = _FORMATS[x.width]
    vanishes = x < form.underflow  # reaching 0 by underflow would be slow on x86
    r, n = _reduce(where(vanishes, 0.0, at_most(x, form.overflow)), 2 * form.bias)
    # 2^n may not be a normal number, but two halves of it are.
    half = (n >> 1) << form.fraction
    rest = (n << form.fraction) - half
    return where(vanishes, 0.0, horner(r, (1, 1, *form.exp)) * half.as_float() * rest.as_float())


def _expm1(x: Register, power: int = 0) -> Register:
    """expm1(x) * 2^power, where exp(x) * 2^power is well within the normal range."""
    form = _FORMATS[x.width]
    r, n = _reduce(x, form.bias + power)
    scale = (n << form.fraction).as_float()
    return fma(fma(r * r, horner(r, form.exp), r), scale, scale - 2.0**power)


def expm1(x: Register) -> Register:
    half = _expm1(at_least(at_most(x, _FORMATS[x.width].overflow), -40.0), power=-1)
    return where(abs(x) < 2.0**-60, x, half + half)


def tanh(x: Register) -> Register:
    e = _expm1(at_most(abs(x), 20.0) * 2.0)
    return (e / (e + 2.0)).call("copysign", x)


def erf(x: Register) -> Register:
    """For float32. Written as 1 - exp(-u), one polynomial serves both small and large x."""
    a = at_most(abs(x), 4.0)
    return _expm1(-fma(a, horner(a, _ERF), a)).call("copysign", x)


def _log(
    x: Register, normal: Register, exponent: Register | int = 0, binary: bool = False
) -> Register:
    """log(x), or log2(x) if `binary`, where x = normal * 2^exponent."""
    form = _FORMATS[x.width]
    n = (normal.bits() - x.like(math.sqrt(0.5)).bits()) >> form.fraction
    f = (normal.bits() - (n << form.fraction)).as_float() - 1.0
    n = n + exponent
    if x.width == 32:
        near_one = fma(f * f, horner(f, _LOG), f)
        count = n.to("sitofp", F32)
    else:
        s = f / (f + 2.0)
        square = s * s
        near_one = fma(s, fma(square, horner(square, _ATANH), -f), f)
        count = n.to("trunc", I32).to("sitofp", F64)  # AVX2 cannot convert 64-bit lanes
    result = fma(near_one, 1 / math.log(2), count) if binary else fma(count, math.log(2), near_one)
    result = where(x < math.inf, result, x)
    return where(x <= 0.0, where(x.eq(0.0), x.like(-math.inf), math.nan), result)


def log(x: Register, binary: bool = False) -> Register:
    form = _FORMATS[x.width]
    denormal = x < 2.0 ** (1 - form.bias)
    exponent = where(denormal, x.bits().like(-form.fraction), 0)
    return _log(x, where(denormal, x * 2.0**form.fraction, x), exponent, binary)


def log1p(x: Register) -> Register:
    u = x + 1.0
    lost = (x - (u - 1.0)) / u  # what rounding u took from the logarithm; NaN if that is infinite
    return where(x.eq(0.0), x, _log(u, u) + where(lost < 1.0, lost, 0.0))


def power(x: Register, y: Register) -> Register:
    """For float32. exp magnifies the error of y log(x), so both are taken in float64."""
    base = abs(x).to("fpext", F64)
    product = where(y.eq(0.0) | base.eq(1.0), 0.0, y.to("fpext", F64) * _log(base, base))
    return signed_power(x, y, exp(product).to("fptrunc", F32))


def signed_power(x: Register, y: Register, size: Register) -> Register:
    """x ** y, from abs(x) ** y."""
    whole, half = y.call("trunc").eq(y), y * 0.5
    result = where(whole & half.call("trunc").ne(half), size.call("copysign", x), size)
    return where((x < 0.0) & (x > -math.inf) & ~whole, math.nan, result)


def _turns(x: Register) -> Register:
    """x / (2 pi) less the nearest integer, in float64, for any float32 x.

    Taking 1 / (2 pi) 28 bits at a time makes each product exact, so whole turns drop out without
    loss however large x is.
    """
    wide = x.to("fpext", F64)
    iterations, remaining = wide.like(-0.0), _TURNS_PER_RADIAN
    for kept in (170, 142, 114, 86, 58, 0):
        piece = remaining >> kept << kept
        remaining -= piece
        iterations = fma(wide, piece / 2**200, iterations)
        iterations = iterations - iterations.call("roundeven")
    return iterations


def _sine_of_turns(t: Register) -> Register:
    return (t * horner(t * t, _SIN)).to("fptrunc", F32)


def sin(x: Register) -> Register:
    """For float32."""
    t = _turns(x)
    mirrored = where(abs(t) > 0.25, t.like(0.5).call("copysign", t) - t, t)
    return where(x.eq(0.0), x, _sine_of_turns(mirrored))


def cos(x: Register) -> Register:
    """For float32."""
    return _sine_of_turns(0.25 - abs(_turns(x)))


def _atan(q: Register) -> Register:
    square = q * q
    return fma(q, square * horner(square, _ATAN), q)


def atan2(y: Register, x: Register, atan: Callable[[Register], Register] = _atan) -> Register:
    """For float32, unless it is given a better `atan` for 0 to 1."""
    up, across = abs(y), abs(x)
    steep = up > across
    q = where(steep, across, up) / where(steep, up, across)
    q = where(up.eq(across), where(up.eq(0.0), up, 1.0), q)  # 0 / 0 and inf / inf
    angle = atan(q)
    angle = where(steep, math.pi / 2 - angle, angle)
    return where(x.bits() < 0, math.pi - angle, angle).call("copysign", y)
