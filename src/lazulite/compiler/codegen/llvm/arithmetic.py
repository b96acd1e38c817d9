"""Types, casts and elementwise operations on LLVM scalars and vectors, with NumPy's semantics.

Nothing here traps, gives poison or leaves the builder's current block. In registers a bool is an
i1, and a float16 or bfloat16 is a float32 that holds a value of the narrower type.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from lazulite.compiler.codegen.llvm import polynomials
from lazulite.compiler.codegen.llvm.polynomials import (
    F32,
    F64,
    I32,
    I64,
    Register,
    at_least,
    at_most,
    element_of,
    filled,
    fma,
    intrinsic,
    lanes_of,
    suffix,
    vector_of,
    where,
)
from lazulite.core.ir.dtypes import as_dtype

I1, I8, I16 = ir.IntType(1), ir.IntType(8), ir.IntType(16)
_HALF = ir.HalfType()

_REGISTERS = {
    "bool": I1,
    "uint8": I8,
    "int8": I8,
    "int16": I16,
    "int32": I32,
    "uint32": I32,
    "int64": I64,
    "float16": F32,
    "bfloat16": F32,
    "float32": F32,
    "float64": F64,
}
_MEMORY = _REGISTERS | {"bool": I8, "float16": I16, "bfloat16": I16}
_UNSIGNED = ("bool", "uint8", "uint32")

_HALF_NORMAL = 2.0**-14  # the smallest normal float16
_HALF_REBIAS = (127 - 15) << 23  # from float16's exponent to float32's


@functools.cache
def register_type(dtype: str, lanes: int) -> ir.Type:
    """The type that operations take and give; a scalar for one lane."""
    return vector_of(_REGISTERS[dtype], lanes)


@functools.cache
def memory_type(dtype: str, lanes: int) -> ir.Type:
    """The type that is loaded and stored; a scalar for one lane."""
    return vector_of(_MEMORY[dtype], lanes)


def _register(code: ir.IRBuilder, dtype: str, value: ir.Value) -> Register:
    return Register(code, value, signed=dtype not in _UNSIGNED)


def _converts_halves(code: ir.IRBuilder) -> bool:
    """Whether the processor has instructions for float16, so that LLVM calls no library for it."""
    return getattr(code, "converts_halves", False)


def from_memory(code: ir.IRBuilder, dtype: str, value: ir.Value) -> ir.Value:
    """The register form of a loaded value."""
    x = Register(code, value)
    if dtype == "bool":
        return x.ne(0).value
    if dtype == "bfloat16":
        return (x.to("zext", I32) << 16).as_float().value
    if dtype == "float16" and _converts_halves(code):
        return x.to("bitcast", _HALF).to("fpext", F32).value
    if dtype == "float16":
        wide = x.to("sext", I32)
        size = (wide & 0x7FFF) << 13
        normal = size + where(size < 0x7C00 << 13, size.like(_HALF_REBIAS), 2 * _HALF_REBIAS)
        denormal = (size + (_HALF_REBIAS + (1 << 23))).as_float() - _HALF_NORMAL
        magnitude = where(size < 1 << 23, denormal, normal.as_float())
        return magnitude.call("copysign", wide.as_float()).value
    return value


def to_memory(code: ir.IRBuilder, dtype: str, value: ir.Value) -> ir.Value:
    """The form in which to store a register. It does not round: `cast` does."""
    x = Register(code, value)
    if dtype == "bool":
        return x.to("zext", I8).value
    if dtype == "bfloat16":
        return (x.bits() >> 16).to("trunc", I16).value
    if dtype == "float16" and _converts_halves(code):
        return x.to("fptrunc", _HALF).to("bitcast", I16).value
    if dtype == "float16":
        size = abs(x)
        # The bits of a denormal are the fraction of its sum with the smallest normal number.
        denormal = (size + _HALF_NORMAL).bits() - (1 << 23)
        bits = (where(size < _HALF_NORMAL, denormal, size.bits()) - _HALF_REBIAS) >> 13
        bits = where(size.ne(size), 0x7E00, at_most(bits, 0x7C00))
        return (bits | ((x.bits() >> 16) & 0x8000)).to("trunc", I16).value
    return value


def constant(dtype: str, lanes: int, number: float) -> ir.Constant:
    """`number` in register form in every lane. Floats round, and integers wrap."""
    kind = register_type(dtype, lanes)
    element = element_of(kind)
    if dtype == "bool":
        return filled(kind, int(bool(number)))
    if isinstance(element, ir.IntType):
        half = 1 << element.width - 1
        return filled(kind, (int(number) + half) % (2 * half) - half)
    scalar_type = as_dtype(dtype).numpy.type
    with np.errstate(over="ignore"):
        return filled(kind, float(scalar_type(float(number))))


def splat(code: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """A scalar in every lane."""
    if lanes == 1:
        return value
    kind = ir.VectorType(value.type, lanes)
    if isinstance(value, ir.Constant):
        return filled(kind, value)
    first = code.insert_element(kind(None), value, I32(0))
    return code.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def _resize(x: Register, element: ir.Type) -> Register:
    """Convert between two float types, or between two integer types."""
    if element_of(x.value.type) == element:
        return x
    if x.is_float:
        return x.to("fpext" if element == F64 else "fptrunc", element)
    return x.to("trunc" if element.width < x.width else "sext" if x.signed else "zext", element)


def _round_to(x: Register, dtype: str) -> Register:
    """The nearest value of a float type, ties to even, in that type's register form.

    LLVM's own conversions to the half types call a runtime library on some processors.
    """
    if dtype == "float16" and x.width == 32 and _converts_halves(x.code):
        return x.to("fptrunc", _HALF).to("fpext", F32)
    if dtype == "float16":
        # Adding a power of two whose last bit is float16's last bit does the rounding. A float64
        # is rounded directly, as rounding twice could break a tie the wrong way.
        size = at_most(abs(x), 65536.0)
        binade = (at_least(size, _HALF_NORMAL).bits() & x.like(math.inf).bits()).as_float()
        magic = binade * 2.0 ** (13 if x.width == 32 else 42)
        size = (size + magic) - magic
        x = where(size > 65504.0, math.inf, size).call("copysign", x)
    x = _resize(x, _REGISTERS[dtype])
    if dtype == "bfloat16":
        bits = x.bits()
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
        x = where(x.ne(x), math.nan, rounded.as_float())
    return x


def cast(code: ir.IRBuilder, value: ir.Value, source: str, destination: str) -> ir.Value:
    """Convert as NumPy's `astype` does. A float that no integer can hold gives a fixed value."""
    if source == destination:
        return value
    x, element = _register(code, source, value), _REGISTERS[destination]
    if destination == "bool":
        return x.ne(0).value
    if not isinstance(element, ir.IntType):
        if not x.is_float:
            x = x.to("sitofp" if x.signed else "uitofp", element)
        return _round_to(x, destination).value
    if x.is_float:
        wide = I64 if destination in ("int64", "uint32") else I32
        limit = 1 << wide.width - 1
        x = where(abs(x) < limit, x.to("fptosi", wide), -limit)  # what x86 gives, so NumPy too
    return _resize(x, element).value


def multiply_add(code: ir.IRBuilder, dtype: str, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, for accumulators: the result is not rounded to a half type."""
    x, y, z = (_register(code, dtype, value) for value in (a, b, c))
    return (fma(x, y, z) if x.is_float else _add(x * y, z)).value


def _pair(low: Register, high: Register) -> Register:
    """Both rounded to bfloat16, to nearest, and as one integer."""
    low, high = (where(x.ne(x), 0x7FC00000, x.bits() + 0x8000) for x in (low, high))
    return Register(low.code, low.value, signed=False) >> 16 | high & -0x10000


def _rank(x: Register) -> Register:
    """An integer in the same order as a float, with NaN the largest and the two zeros equal."""
    bits, largest = x.bits(), (1 << x.width - 1) - 1
    return where(x.ne(x), largest, where(bits < 0, -(bits & largest), bits))


def _add(a: Register, b: Register) -> Register:
    return a | b if a.width == 1 else a + b


def _extreme(
    bound: Callable[[Register, Register], Register],
) -> Callable[[Register, Register], Register]:
    """maximum or minimum, from a `bound` that keeps a NaN on its left."""

    def extreme(a: Register, b: Register) -> Register:
        if isinstance(a.value, ir.Constant):  # LLVM then drops the test of b, as in ReLU
            a, b = b, a
        return where(b.ne(b), b, bound(a, b)) if a.is_float else bound(a, b)

    return extreme


def _divide(a: Register, b: Register) -> tuple[Register, Register]:
    """Python's divmod. LLVM drops whichever result goes unused."""
    if a.is_float:
        rest = a.emit("frem", b)
        quotient = (a - rest) / b
    else:
        # The processor traps on a / 0 and on the most negative integer / -1.
        negates = b.eq(-1) if a.signed else b.ne(b)
        divisor = where(b.eq(0) | negates, 1, b)
        quotient = a.emit("sdiv" if a.signed else "udiv", divisor)
        rest = a - quotient * divisor
        quotient = where(b.eq(0), 0, where(negates, -a, quotient))
    overshot = rest.ne(0) & ((rest < 0) ^ (b < 0))
    quotient, rest = where(overshot, quotient - 1, quotient), where(overshot, rest + b, rest)
    if a.is_float:
        # The quotient is an integer but for rounding error, and zeros need their signs.
        floor, ratio = quotient.call("floor"), a / b
        nearest = where(quotient - floor > 0.5, floor + 1.0, floor)
        return where(b.eq(0.0), ratio, nearest.call("copysign", ratio)), rest.call("copysign", b)
    return quotient, rest


def _define_power(module: ir.Module, name: str, kind: ir.Type) -> None:
    """Define base ** exponent by squaring, as a function, since it needs a loop."""
    function = ir.Function(module, ir.FunctionType(kind, [kind, kind]), name)
    function.linkage = "internal"
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    code = ir.IRBuilder(entry)
    code.branch(loop)
    code.position_at_end(loop)
    state = total, base, exponent = [Register(code, code.phi(kind), signed=False) for _ in range(3)]
    following = where((exponent & 1).ne(0), total * base, total), base * base, exponent >> 1
    for node, first, later in zip(state, (filled(kind, 1), *function.args), following, strict=True):
        node.value.add_incoming(first, entry)
        node.value.add_incoming(later.value, loop)
    unfinished = code.bitcast((exponent > 1).value, ir.IntType(lanes_of(kind)))
    code.cbranch(Register(code, unfinished).ne(0).value, loop, done)
    code.position_at_end(done)
    code.ret(following[0].value)


def _power(a: Register, b: Register) -> Register:
    if a.is_float:
        return _single_or_library(polynomials.power, "pow")(a, b)
    kind = a.value.type
    name = f"power.{suffix(kind)}"
    if name not in a.code.module.globals:
        _define_power(a.code.module, name, kind)
    # A negative power truncates to 0, unless the base is 1 or -1, where only its parity counts.
    negative = b < 0
    result = intrinsic(a.code, name, kind, [a.value, where(negative, b & 1, b).value])
    return where(negative & abs(a).ne(1), 0, a.wrap(result))


def _single_or_library(formula: Callable[..., Register], name: str) -> Callable[..., Register]:
    """`formula` for float32; for float64, the C library's function `name` on each lane."""

    def operation(*operands: Register) -> Register:
        x, values = operands[0], [operand.value for operand in operands]
        code, kind = x.code, x.value.type
        if x.width == 32:
            return formula(*operands)
        if kind == F64:
            return x.wrap(intrinsic(code, name, F64, values))
        result = kind(None)
        for lane in map(I32, range(kind.count)):
            scalars = [code.extract_element(value, lane) for value in values]
            result = code.insert_element(result, intrinsic(code, name, F64, scalars), lane)
        return x.wrap(result)

    return operation


def _shift(
    shift: Callable[[Register, Register], Register],
) -> Callable[[Register, Register], Register]:
    """A shift by any count. LLVM's gives poison from the width on; NumPy's shifts all bits out."""

    def operation(a: Register, count: Register) -> Register:
        within = Register(count.code, count.value, signed=False) < a.width
        return where(within, shift(a, count), shift(shift(a, a.like(a.width - 1)), a.like(1)))

    return operation


OPERATIONS: dict[str, Callable[..., Register]] = {
    "neg": operator.neg,
    "abs": operator.abs,
    "exp": polynomials.exp,
    "expm1": polynomials.expm1,
    "log": polynomials.log,
    "log1p": polynomials.log1p,
    "log2": lambda x: polynomials.log(x, binary=True),
    "tanh": polynomials.tanh,
    "sin": _single_or_library(polynomials.sin, "sin"),
    "cos": _single_or_library(polynomials.cos, "cos"),
    "erf": _single_or_library(polynomials.erf, "erf"),
    "atan2": _single_or_library(polynomials.atan2, "atan2"),
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "round": lambda x: x.call("roundeven"),
    "trunc": lambda x: x.call("trunc"),
    "add": _add,
    "multiply_add": fma,
    "pair": _pair,
    "as_float": Register.as_float,
    "rank": _rank,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": _power,
    "floor_divide": lambda a, b: _divide(a, b)[0],
    "remainder": lambda a, b: _divide(a, b)[1],
    "maximum": _extreme(at_least),
    "minimum": _extreme(at_most),
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "eq": Register.eq,
    "ne": Register.ne,
    "lt": operator.lt,
    "le": operator.le,
    "where": where,
}

# Given values of a half type, these give one too, so they need no rounding.
_EXACT = frozenset(
    {"neg", "abs", "floor", "ceil", "round", "trunc", "maximum", "minimum", "where", "as_float"}
)


def apply(code: ir.IRBuilder, name: str, dtype: str, *operands: ir.Value) -> ir.Value:
    """Emit one of OPERATIONS. `dtype` is the operands' (for "where", the two branches')."""
    result = OPERATIONS[name](*(_register(code, dtype, operand) for operand in operands))
    if result.is_float and name not in _EXACT:
        result = _round_to(result, dtype)
    return result.value
