"""The CUDA back end's calls against NVIDIA's own packages, as far as those go without a GPU."""

import functools
import importlib
import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import lazulite as lz
from benchmarks.planning import Hopper, planning
from lazulite.backends.cuda import driver
from lazulite.compiler.gpu.requests import Operand, Request
from tests.cuda import emulated

cupy = pytest.importorskip("cupy")


def paths(names, prefix=()):
    for name, value in names.items():
        yield (*prefix, name)
        if isinstance(value, SimpleNamespace):
            yield from paths(vars(value), (*prefix, name))
        elif isinstance(value, type) and hasattr(value, "__members__"):
            yield from paths(value.__members__, (*prefix, name))


@pytest.fixture(scope="module")
def cudnn():
    from cuda.pathfinder import load_nvidia_dynamic_lib

    for name in ("cudart", "cudnn"):
        load_nvidia_dynamic_lib(name)
    return importlib.import_module("cudnn")


def test_every_emulated_name_is_real(cudnn):
    modules = {"cupy": emulated.cupy.NAMES, "cudnn": emulated.cudnn.NAMES} | emulated.cublas.MODULES
    for name, contents in modules.items():
        for path in paths(contents):
            assert functools.reduce(getattr, path, importlib.import_module(name)) is not None


def test_cublaslt_takes_the_emulated_arguments_and_attributes():
    from nvmath.bindings import cublasLt as lt

    for name, function in vars(emulated.cublas.lt).items():
        if inspect.isfunction(function):
            real = getattr(lt, name).__doc__.partition("(")[2].partition(")")[0]
            inspect.signature(function).bind(*filter(None, real.split(",")))
    kinds = ("matmul_desc", "matrix_layout", "matmul_preference")
    for kind, (enum, sizes) in zip(kinds, emulated.cublas.ATTRIBUTES.items(), strict=True):
        dtype_of = getattr(lt, f"get_{kind}_attribute_dtype")
        assert {n: np.dtype(dtype_of(getattr(lt, enum)[n])).itemsize for n in sizes} == sizes
    assert lt.matmul_heuristic_result_dtype.fields["algo"][1] == 0


def dense(order, dtype, *shapes):
    return tuple(Operand.dense(shape, order, dtype) for shape in shapes)


X, W, Y = dense((0, 2, 1), lz.float32, (2, 8, 9), (6, 4, 4), (2, 6, 5))
LINE = {"stride": (2,), "padding": ((1, 2),), "dilation": (1,)}
Q, K = dense((0, 2, 1, 3), lz.bfloat16, (2, 4, 64, 32), (2, 2, 64, 32))
BIAS, KEPT, ODD = dense(range(4), lz.bfloat16, (2, 1, 1, 64), (2, 4, 64, 64), (2, 4, 64, 20))
BOTH = {"bias": True, "dropout": True}
(TOTALS,) = dense(range(4), lz.float32, (2, 4, 64, 1))


@pytest.mark.parametrize(
    "asked",
    [
        Request("convolution", (X, W), (Y,), **LINE),
        Request("convolution_input_gradient", (Y, W), (X,), **LINE),
        Request("convolution_weight_gradient", (X, Y), (W,), **LINE),
        Request("attention", (Q, K, K), (Q, TOTALS), causal=True),
        Request("attention_gradient", (Q, K, K, Q, Q, TOTALS), (Q, K, K), causal=True),
        Request("attention", (Q, K, K, BIAS, KEPT), (Q, TOTALS), **BOTH),
        Request("attention_gradient", (Q, K, K, Q, Q, TOTALS, BIAS, KEPT), (Q, K, K), **BOTH),
    ],
    ids=lambda asked: asked.name,
)
def test_cudnn_finds_our_graphs_valid(asked, cudnn):
    from lazulite.backends.cuda.cudnn import described

    assert described(cudnn, asked, sm_version=90).validate() is None  # in place of asking a card


def test_float32_convolutions_get_engines_with_little_workspace(cudnn):
    with planning(Hopper().answer) as planner:
        x = lz.ones(32, 64, 56, 56, requires_grad=True)
        weight = lz.ones(64, 64, 3, 3, requires_grad=True)
        counts = planner.restart()
        lz.nn.functional.conv2d(x, weight, padding=1).square().sum().backward()
    assert len(counts.calls) == 3
    assert counts.workspace < x.numel()


def test_a_missing_driver_raises_and_does_not_pass_for_a_refusal(cudnn):
    if driver._has_driver():
        pytest.skip("needs a machine without NVIDIA's driver")
    with pytest.raises(lz.DeviceError, match="cuDNN"):
        Hopper().answer(Request("attention", (Q, K, K), (Q, TOTALS)))


def test_the_workspace_of_long_attention_is_bounded(cudnn):
    if not driver._has_driver():
        pytest.skip("cuDNN needs the driver's library to build attention")
    (q,) = dense((0, 2, 1, 3), lz.bfloat16, (4, 32, 8192, 128))
    totals = dense(range(4), lz.float32, (4, 32, 8192, 1))
    routine = Hopper().answer(Request("attention_gradient", (q,) * 5 + totals, (q,) * 3))
    assert routine.workspace_bytes <= 512 << 20
    assert Hopper().answer(Request("attention", (ODD,) * 3, (ODD, TOTALS))) is None
