"""Transposes and horizontal reductions against NumPy."""

import ctypes
import hashlib

import numpy as np
import pytest
from llvmlite import ir

from lazulite.backends.cpu.jit import load
from lazulite.compiler.codegen.llvm import arithmetic, shuffles
from lazulite.compiler.target import host_target


def run(emit, rows, shape):
    """Load each row as a vector, and store the values that `emit` makes of them end to end."""
    signature = ir.FunctionType(ir.VoidType(), [ir.PointerType()] * 2)
    kernel = ir.Function(ir.Module(), signature, "kernel")
    code, (source, destination) = ir.IRBuilder(kernel.append_basic_block()), kernel.args
    kind = arithmetic.register_type(rows.dtype.name, rows.shape[1])

    def at(base, i, kind):
        return code.gep(base, [ir.IntType(64)(i)], source_etype=kind)

    vectors = [code.load(at(source, i, kind), typ=kind, align=1) for i in range(len(rows))]
    for i, value in enumerate(emit(code, vectors)):
        code.store(value, at(destination, i, value.type), align=1)
    code.ret_void()
    text, result = str(kernel.module), np.empty(shape, rows.dtype)
    address = load(hashlib.sha256(text.encode()).hexdigest(), lambda: text, host_target())
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)
    function(rows.ctypes.data, result.ctypes.data)
    return result


def subtractions(rows):
    """The halving tree, with an operation that shows any change of order."""
    while rows.shape[1] > 1:
        rows = np.subtract(*np.split(rows, 2, axis=1))
    return rows[:, 0]


@pytest.mark.parametrize("n", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_transpose(dtype, n):
    rows = np.arange(n * n).reshape(n, n).astype(dtype)
    np.testing.assert_array_equal(run(shuffles.transpose, rows, (n, n)), rows.T)


@pytest.mark.parametrize("lanes", [1, 2, 4, 16])
def test_fold(lanes):
    rows = np.random.default_rng(0).standard_normal((3, lanes), "float32")
    result = run(lambda code, xs: [shuffles.reduce_lanes(code, x, code.fsub) for x in xs], rows, 3)
    np.testing.assert_array_equal(result, subtractions(rows))


@pytest.mark.parametrize(("count", "lanes"), [(1, 1), (2, 2), (1, 8), (3, 4), (9, 16), (16, 16)])
def test_reduce_many_matches_fold_in_few_steps(count, lanes):
    rows, steps = np.random.default_rng(0).standard_normal((count, lanes), "float32"), []

    def emit(code, vectors):
        def combine(a, b):
            steps.append(code.fsub(a, b))
            return steps[-1]

        return [shuffles.reduce_many(code, vectors, combine)]

    np.testing.assert_array_equal(run(emit, rows, lanes)[:count], subtractions(rows))
    assert len(steps) < count + lanes.bit_length() - 1


def test_reduce_many_refuses_more_vectors_than_lanes():
    with pytest.raises(ValueError, match="3 vectors do not fit in 2 lanes"):
        run(lambda code, xs: [shuffles.reduce_many(code, xs, code.fadd)], np.ones((3, 2)), 2)
