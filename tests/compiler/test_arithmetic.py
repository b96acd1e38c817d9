"""Emitted elementwise code against NumPy, on every target that this machine can execute."""

import ctypes
import hashlib
import math
import re

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from llvmlite import ir

from lazulite.backends.cpu.jit import load, object_code
from lazulite.compiler.codegen.llvm import arithmetic
from lazulite.compiler.target import runnable_levels, target_named

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = ["uint8", "int8", "int16", "int32", "uint32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
FORMS = [(level, target_named(level).vector_bytes // 4) for level in runnable_levels()]
WIDEST, SCALAR = FORMS[0], (FORMS[0][0], 1)


def erf(x):
    return np.array([math.erf(value) for value in x.tolist()])


def power(a, b):
    """Integer powers, with PyTorch's answer for negative exponents."""
    inverse = np.where((a == 1) | (a == -1), a ** (b & 1), 0)
    return np.where(b < 0, inverse, a ** np.maximum(b, 0))


ORDER = {"maximum": np.maximum, "minimum": np.minimum}
COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
COMMON = ORDER | COMPARISONS | {"add": np.add, "mul": np.multiply}
BITWISE = {"not": np.invert, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
NUMERIC = {"neg": np.negative, "abs": np.abs, "sub": np.subtract}
NUMERIC |= {"floor_divide": np.floor_divide, "remainder": np.remainder}
INTEGRAL = {"pow": power, "shift_left": np.left_shift, "shift_right": np.right_shift}
REAL = {"div": np.divide, "sqrt": np.sqrt, "round": np.rint}
REAL |= {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
ELEMENTARY = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log2", "log1p", "tanh")}
ELEMENTARY |= {"sin": np.sin, "cos": np.cos, "erf": erf, "pow": np.power, "atan2": np.arctan2}


def exact_operations(dtype):
    if dtype == "bool":
        return COMMON | BITWISE
    return COMMON | NUMERIC | (REAL if dtype in FLOATS else BITWISE | INTEGRAL)


def arity(reference):
    return reference.nin if isinstance(reference, np.ufunc) else reference.__code__.co_argcount


def applied(dtype, references):
    """Outputs for `module`: each is a dtype and a function of the builder and two operands."""

    def output(name, count):
        return lambda code, *xs: arithmetic.apply(code, name, dtype, *xs[:count])

    return {
        name: ("bool" if name in COMPARISONS else dtype, output(name, arity(reference)))
        for name, reference in references.items()
    }


def casts(source):
    return {
        to: (to, lambda code, a, _, to=to: arithmetic.cast(code, a, source, to)) for to in DTYPES
    }


def module(dtype, lanes, outputs):
    """IR for kernel(length, a, b, *outputs), a loop over vectors."""
    i64, pointer = ir.IntType(64), ir.PointerType()
    signature = ir.FunctionType(ir.VoidType(), [i64] + [pointer] * (2 + len(outputs)))
    kernel = ir.Function(ir.Module(), signature, "kernel")
    entry, loop, done = (kernel.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(loop)
    ir.IRBuilder(done).ret_void()
    code = ir.IRBuilder(loop)
    i = code.phi(i64)

    def at(base, dtype):
        return code.gep(base, [i], source_etype=arithmetic.memory_type(dtype, 1))

    stored = arithmetic.memory_type(dtype, lanes)
    loaded = [code.load(at(base, dtype), typ=stored, align=1) for base in kernel.args[1:3]]
    operands = [arithmetic.from_memory(code, dtype, value) for value in loaded]
    for base, (result, emit) in zip(kernel.args[3:], outputs.values(), strict=True):
        value = emit(code, *operands)
        assert value.type == arithmetic.register_type(result, lanes)
        code.store(arithmetic.to_memory(code, result, value), at(base, result), align=1)
    following = code.add(i, i64(lanes))
    i.add_incoming(i64(0), entry)
    i.add_incoming(following, loop)
    code.cbranch(code.icmp_signed("<", following, kernel.args[0]), loop, done)
    return str(kernel.module)


def run(form, outputs, a, b):
    level, lanes = form
    assert len(a) == len(b) and len(a) % lanes == 0
    text = module(a.dtype.name, lanes, outputs)
    address = load(hashlib.sha256(text.encode()).hexdigest(), lambda: text, target_named(level))
    results = {name: np.empty(len(a), dtype) for name, (dtype, _) in outputs.items()}
    pointers = [array.ctypes.data for array in (a, b, *results.values())]
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))(address)
    kernel(len(a), *pointers)
    return results


def samples(dtype, count=4096):
    """Two arrays: every pair of edge cases, then random bits, then numbers of everyday size."""
    rng = np.random.default_rng(0)
    if dtype == "bool":
        return rng.random((2, 64)) < 0.5
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        edges = [
            0,
            0.5,
            1,
            1.5,
            2,
            2.5,
            3,
            88.72,
            103.9,
            709.7,
            745,
            65519.9,
            65520,
            np.inf,
            np.nan,
        ]
        edges += [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 2**-11 + 2**-40, 2**-25, 3 * 2**-25]
        edges = np.array([*edges, info.max, info.smallest_normal, info.smallest_subnormal], float)
    else:
        info = np.iinfo(dtype)
        edges = np.array([0, 1, 2, 3, 7, info.bits - 1, info.bits, info.max, info.min])
    edges = np.concatenate([edges, -edges]).astype(dtype)
    pairs = np.reshape(np.meshgrid(edges, edges), (2, -1))
    noise = np.frombuffer(rng.bytes(2 * count * edges.itemsize), dtype).reshape(2, count)
    everyday = rng.normal(size=(2, count)) * rng.choice([0.3, 1, 4, 50], (2, count))
    both = np.concatenate([pairs, noise, everyday.astype(dtype)], axis=1)
    return np.ascontiguousarray(both[:, : both.shape[1] // 16 * 16])


def assert_same(actual, expected, name, signed_zeros=True):
    assert actual.dtype == expected.dtype, name
    if actual.dtype.name in FLOATS:
        actual, expected = actual.astype(float), expected.astype(float)
        if signed_zeros:
            zero = expected == 0
            np.testing.assert_array_equal(
                np.signbit(actual[zero]), np.signbit(expected[zero]), name
            )
    np.testing.assert_array_equal(actual, expected, name)


def ulps(actual, exact):
    """The error in units of the last place; infinite if a special value is wrong."""
    info = ml_dtypes.finfo(actual.dtype)
    rounded, actual = exact.astype(actual.dtype).astype(float), actual.astype(float)
    binade = np.frexp(np.maximum(abs(exact), float(info.smallest_normal)))[1] - 1
    error = abs(actual - exact) / np.ldexp(float(info.eps), binade)
    error[(np.isinf(rounded) & (actual == rounded)) | (np.isnan(exact) & np.isnan(actual))] = 0
    error[(exact == 0) & ((actual != 0) | (np.signbit(actual) != np.signbit(exact)))] = np.inf
    return np.nan_to_num(error, nan=np.inf)


@pytest.mark.parametrize("form", [*FORMS, SCALAR], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_operations_match_numpy(dtype, form):
    operands, references = samples(dtype), exact_operations(dtype)
    results = run(form, applied(dtype, references), *operands)
    if dtype in ("float16", "bfloat16"):
        operands = operands.astype("float32")
    for name, reference in references.items():
        expected = reference(*operands[: arity(reference)]).astype(results[name].dtype)
        # NumPy's maximum of 0 and -0 differs between processors.
        assert_same(results[name], expected, name, signed_zeros=name not in ORDER)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions_are_within_three_ulps(dtype, form):
    operands = samples(dtype, 30000 if dtype == "float32" else 4096)
    results = run(form, applied(dtype, ELEMENTARY), *operands)
    for name, reference in ELEMENTARY.items():
        error = ulps(results[name], reference(*operands[: arity(reference)].astype(float)))
        limit = {"float32": 3, "float64": 4}.get(dtype, 0.501)  # NumPy's float64 has its own ulp
        assert error.max() <= limit, (name, operands[:, error.argmax()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scalar_and_a_lane_give_the_same_bits(dtype):
    outputs, operands = applied(dtype, ELEMENTARY), samples(dtype)
    scalars, vectors = (run(form, outputs, *operands) for form in (SCALAR, WIDEST))
    for name in outputs:
        assert_same(scalars[name], vectors[name], name)


def test_saturating_functions_reach_their_limits_exactly():
    x = np.geomspace(10, 1e38, 64, dtype="float32")
    results = run(WIDEST, applied("float32", {"tanh": np.tanh, "erf": erf}), x, x)
    assert (results["tanh"] == 1).all() and (results["erf"] == 1).all()


@pytest.mark.parametrize("source", DTYPES)
def test_casts_match_numpy(source):
    x = samples(source)[0].copy()
    if x.itemsize == 2:
        x = np.arange(2**16, dtype="uint16").view(source)
    vectors, scalars = (run(form, casts(source), x, x) for form in (WIDEST, SCALAR))
    for to in DTYPES:
        assert_same(vectors[to], scalars[to], to)  # even out of range
        fits = np.ones(len(x), bool)
        if source in FLOATS and to in INTEGERS:
            whole = np.trunc(x.astype(float))
            fits = (whole >= np.iinfo(to).min) & (whole < float(np.iinfo(to).max + 1))
        assert_same(vectors[to][fits], x[fits].astype(to), to)


@pytest.mark.parametrize("form", [WIDEST, SCALAR], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint32", "int64", *FLOATS])
def test_constants_and_splats(dtype, form):
    lanes, numbers = form[1], [0, 1, 200, -1, 2**32 - 1]
    if dtype in FLOATS:
        numbers += [0.1, -0.0, 1e-7, 1e300, -math.inf, math.nan]
    outputs = {}
    for i, number in enumerate(numbers):
        whole, one = (arithmetic.constant(dtype, count, number) for count in (lanes, 1))
        outputs[i, "constant"] = dtype, lambda *_, whole=whole: whole
        outputs[i, "splat"] = dtype, lambda code, *_, one=one: arithmetic.splat(code, one, lanes)
    x = np.zeros(16, dtype)
    for (i, how), result in run(form, outputs, x, x).items():
        assert_same(result, np.full(16, numbers[i]).astype(dtype), f"{how} {numbers[i]}")


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_where_multiply_add_splat_and_relu(dtype):
    lanes = WIDEST[1]
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64)).astype(dtype)
    if dtype == "float32":
        a[1] = np.nan
    zero = arithmetic.constant(dtype, lanes, 0)

    def choose(code, a, b):
        return arithmetic.apply(code, "where", dtype, arithmetic.cast(code, b, dtype, "bool"), a, b)

    def first(code, a, _):
        return arithmetic.splat(code, code.extract_element(a, ir.IntType(32)(0)), lanes)

    cases = [
        (choose, np.where(b, a, b)),
        (first, a[::lanes].repeat(lanes)),
        (lambda code, a, b: arithmetic.multiply_add(code, dtype, a, b, a), a * b + a),
        (lambda code, a, _: arithmetic.apply(code, "maximum", dtype, zero, a), a * (a > 0)),
    ]
    results = run(WIDEST, {i: (dtype, emit) for i, (emit, _) in enumerate(cases)}, a, b)
    for i, (_, expected) in enumerate(cases):
        assert_same(results[i], expected, str(i), signed_zeros=False)


@pytest.mark.parametrize("level", ["avx512", "avx2", "sse", "neon"])
def test_no_target_needs_a_compiler_runtime(level):
    target, needed = target_named(level), set()
    for dtype in ["int64", *FLOATS]:
        wanted = exact_operations(dtype) | (ELEMENTARY if dtype in FLOATS[2:] else {})
        text = module(dtype, target.vector_bytes // 4, applied(dtype, wanted) | casts(dtype))
        for section in llvm.ObjectFileRef.from_data(object_code(text, target)).sections():
            if section.name() == b".strtab":
                needed |= set(re.findall(rb"(?<=\0)[a-z_]\w*(?=\0)", section.data()))
    if not needed:
        pytest.skip("only ELF objects keep their symbols' names in a section")
    assert b"fmod" in needed
    needed.discard(b"__chkstk")  # Windows' probe of a large stack frame, which ntdll exports
    assert needed <= {b"kernel", b"fmod", b"fmodf", b"sin", b"cos", b"erf", b"pow", b"atan2"}
