"""Each kind of kernel against NumPy, and then its PTX through NVIDIA's assembler."""

import importlib.util
import math
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite.compiler.gpu import ptx
from lazulite.core import programs
from lazulite.core.ir import primitives as p
from lazulite.nn import functional as F
from tests.cuda.emulated import ptx_of

FLOATS = [lz.float16, lz.bfloat16, lz.float32, lz.float64]
INTEGERS = [lz.uint8, lz.int8, lz.int16, lz.int32, lz.int64]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.0, math.inf, -math.inf, math.nan, 1e-40, 5e-324]
UNARY = "neg abs exp expm1 log log2 log1p sqrt sin cos tanh erf floor ceil round trunc"
BINARY = "add sub mul maximum minimum pow floor_divide remainder eq ne lt le"
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def assembled(gpu, tmp_path):
    """The PTX of the kernels that a test has compiled. All of it must assemble."""
    gpu.functions.clear()

    def found():
        return [ptx_of(*kernel).decode() for kernel in gpu.functions]

    yield found
    wheel = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cuda_nvcc")
    for text in found():
        # Calls that only a library could answer, bytewise or generic accesses, float atomics.
        assert not re.search(r"\.extern|\b(ld|st)\.[bfsu]\d|\b(atom|red)\.|\.approx|\.ftz", text)
        if wheel:  # on Linux for x86-64
            (tmp_path / "kernel.ptx").write_text(text)
            ptxas = Path(wheel.submodule_search_locations[0], "bin", "ptxas")
            command = [ptxas, "-arch=sm_90", "-O0", "--warning-as-error", "kernel.ptx"]
            subprocess.run(command, cwd=tmp_path, check=True)


def on_both(function, *arrays, dtype=None):
    """Pairs of results: from the GPU's kernels, and from the interpreter."""

    def results(device):
        return [y.numpy() for y in function(*(lz.tensor(x, dtype, device) for x in arrays))]

    found = results("cuda")
    with programs.engine("interpreter"):
        return list(zip(found, results("cpu"), strict=True))


def elementwise(unary, binary):
    def function(a, b):
        shared = p.Elementwise("where")(b == b, a, -a)  # makes all of them one kernel, or a few
        results = [p.Elementwise(name)(shared) for name in unary.split()]
        return [shared, *results, *(p.Elementwise(name)(shared, b) for name in binary.split())]

    return function


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_function_of_floats(dtype):
    values = np.append(SPECIAL, RNG.normal(size=20) * 3)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    rtol = 4 * float(lz.finfo(dtype).eps)
    with np.errstate(all="ignore"):
        pairs = on_both(elementwise(UNARY, BINARY + " div atan2"), a, b, dtype=dtype)
    for found, expected in pairs:
        assert_allclose(found.astype(float), expected.astype(float), rtol, lz.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_function_of_integers_and_every_cast(dtype):
    limits = np.iinfo(dtype.numpy)
    values = np.array([limits.min, limits.max, 0, 1, 2, 7, 65, -1, -5]).astype(dtype.numpy)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    functions = elementwise("neg abs not", BINARY + " and or xor shift_left shift_right")

    def with_casts(a, b):
        results = functions(a, b)
        return results + [results[0].to(other) for other in (lz.bool, *INTEGERS, *FLOATS)]

    for found, expected in on_both(with_casts, a, b):
        assert_array_equal(found, expected, strict=True)


def spread(low, high, count=3000):
    """Numbers of either sign, from 10 ** low to 10 ** high."""
    return 10 ** RNG.uniform(low, high, count) * RNG.choice([-1, 1], count)


@pytest.mark.parametrize(
    ("name", "reference", "operands", "most"),
    [
        ("sin", math.sin, [np.r_[spread(-9, 2), spread(2, 308), np.arange(99) * math.pi]], 2),
        ("cos", math.cos, [np.r_[spread(-9, 2), spread(2, 308), np.arange(99) * math.pi / 2]], 2),
        ("erf", math.erf, [np.r_[spread(-300, 1), RNG.uniform(0, 6, 3000)]], 12),
        ("atan2", math.atan2, [spread(-3, 3), spread(-3, 3)], 3),
        ("pow", math.pow, [abs(spread(-30, 30)), spread(-2, 1)], 3),
        ("pow", math.pow, [RNG.uniform(0.7, 1.5, 3000), spread(1, 3.2)], 32),
        ("remainder", np.remainder, [spread(-300, 300), spread(-320, 300)], 0),
    ],
)
def test_float64_functions_in_ulps(name, reference, operands, most):
    found = p.Elementwise(name)(*map(lz.tensor, operands)).numpy()
    expected = np.vectorize(reference)(*operands)
    assert (abs(found - expected) / np.spacing(abs(expected))).max() <= most


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((300_007,), (0,)),  # in two kernels, whose last part is short
        ((70, 1000), (1,)),  # a team along each row
        ((3000, 50), (0,)),  # teams down the columns
        ((40, 3, 13, 7), (0, 2, 3)),  # a team over several axes
        ((5000, 3), (1,)),  # no team
    ],
)
def test_sums(shape, dims, assembled):
    x = RNG.uniform(1, 2, shape).astype(np.float32)
    assert_allclose(lz.tensor(x).sum(dims).numpy(), x.sum(dims, float), rtol=3e-7)
    assert all(("shfl.sync" in text) == (shape != (5000, 3)) for text in assembled())


def accesses(text):
    """The kinds of a kernel's loads and stores, but for those of the table's 64-bit words."""
    return set(re.findall(r"\b(ld|st)\.global(?:\.nc)?\.(?!b64)(\S+)", text))


@pytest.mark.parametrize(
    ("function", "shapes", "vectors"),
    [
        (lambda x, b: (x + b).tanh(), [(260, 256), (256,)], True),
        (lambda x, y: x.T - y, [(512, 520), (520, 512)], True),
        (lambda x: x[:, 1:257] * x[:, 2:258], [(260, 260)], False),  # no row is aligned
        (lambda x: x.exp(), [(65_539,)], False),
    ],
)
def test_large_aligned_arrays_move_in_vectors(function, shapes, vectors, assembled):
    arrays = [RNG.normal(size=shape).astype(np.float32) for shape in shapes]
    [(found, expected)] = on_both(lambda *xs: [function(*xs)], *arrays)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
    (text,) = assembled()
    loads = {kind for verb, kind in accesses(text) if verb == "ld"}
    assert loads == {"v4.b32" if vectors else "b32"}
    assert ("st", "v4.b32") in accesses(text) or not vectors


@pytest.mark.parametrize("equation", ["ik,jk->ij", "ik,kj->ij", "ki,kj->ij"])
def test_a_small_product_keeps_a_tile_in_registers(equation, gpu, tiles, assembled):
    sizes = {"i": 8, "j": 12, "k": 264}
    shapes = [[sizes[axis] for axis in names] for names in equation[:5].split(",")]
    a, b = (RNG.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    found = lz.einsum(equation, lz.tensor(a), lz.tensor(b)).numpy()
    assert_array_equal(found, np.einsum(equation, a, b))
    ((_, grid, _),), (text,) = gpu.functions, assembled()
    assert grid.tile[:2] == (4, 4)
    assert {kind for verb, kind in accesses(text) if verb == "ld"} == {"v4.b32"}


@pytest.mark.parametrize("dtype", [lz.bool, lz.int8, lz.int64, lz.float16, lz.float64], ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_every_width_goes_through_vectors_shuffles_and_shared_memory(dtype, dim, tiles, assembled):
    x = RNG.normal(size=(2048, 8) if dim == 0 else (8, 2048)) * 20
    x = x > 65 if dtype is lz.bool else x.astype(np.int64) << 33 if dtype is lz.int64 else x
    [(found, expected)] = on_both(lambda x: [x.amax(dim)], x, dtype=dtype)
    assert_array_equal(found, expected, strict=True)
    assert all("shfl.sync" in text and "bar.sync" in text for text in assembled())


def test_other_reductions():
    def reduced(x):
        return (x > 2).any(1), x.to(lz.int8).amin(1), x.half().amax(1), x.sign().long().prod(1)

    for found, expected in on_both(reduced, RNG.normal(size=(9, 300))):
        assert_array_equal(found, expected, strict=True)
    x = np.arange(1000.0)
    x[777] = math.nan
    assert math.isnan(lz.tensor(x).max().item())


def test_a_long_scan_runs_in_blocks():
    x = RNG.normal(size=(2, 300_001)).astype(np.float32)
    with lz.profile() as report:
        found = p.Scan(1)(lz.tensor(x)).numpy()
    assert_allclose(found, x.cumsum(1, float), rtol=1e-7, atol=1e-9)
    depths = [int(kernel.name.split("| ")[1]) for kernel in report.kernels if "|" in kernel.name]
    assert max(depths) == 256


@pytest.mark.parametrize("function", ["add", "set", "maximum", "minimum"])
@pytest.mark.parametrize(
    ("size", "indices", "dim"),
    [((40, 5), (700, 1), 0), ((900, 5), (70, 1), 0), ((3, 2), (3, 130), 1), ((4, 5), (9, 5), 0)],
)
def test_a_scatter_combines_repeated_indices_or_keeps_the_last(function, size, indices, dim):
    shape = (*size[:dim], indices[dim], *size[dim + 1 :])
    base, source = (RNG.integers(-999, 999, each).astype(np.float32) for each in (size, shape))
    index = RNG.integers(0, min(size[dim], 50), indices) * max(size[dim] // 50, 1)

    def scattered(base, index, source):
        return [p.Scatter(dim, function)(base, index.expand(shape), source)]

    [(found, expected)] = on_both(scattered, base, index, source)
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 1), lz.int8), ((5, 64), lz.bool), ((2, 513), lz.bfloat16), ((4200,), lz.float64)],
    ids=str,
)
def test_sorting_is_stable_and_puts_nan_last(shape, dtype):
    values = SPECIAL if dtype.is_floating_point else [0, 1, -1]

    def orders(x):
        return x.argsort(), x.topk(-(-shape[-1] // 3)).indices

    for found, expected in on_both(orders, RNG.choice(values, shape), dtype=dtype):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 9, 8), (3, 2, 1)),
        ((1, 2, 7, 9), ((2, 3), (3, 1), (0, 1), (2, 3), True)),
        ((2, 1, 5, 4), (2,)),
        ((1, 2, 1, 2), (3, 1, 1)),
    ],
)
def test_max_pooling_gives_ties_to_the_first(shape, window):
    x = RNG.choice([0, 1, 2, 2, -math.inf, -math.inf, math.nan], shape, p=[0.16] * 6 + [0.04])

    def pooled(x):
        out = F.max_pool2d(x.requires_grad_(), *window)
        out.backward(lz.arange(out.numel(), dtype=x.dtype, device=x.device).view(out.shape) + 1)
        return out.detach(), x.grad

    for found, expected in on_both(pooled, x, dtype=lz.float32):
        assert_array_equal(found, expected)


def test_lookups_checks_and_a_small_product_with_its_epilogue(assembled):
    table, weight = RNG.normal(size=(30, 64)), RNG.normal(size=(10, 64))
    rows = RNG.integers(0, 30, 17)
    found = F.linear(F.embedding(lz.tensor(rows), lz.tensor(table)), lz.tensor(weight)).relu()
    with lz.profile() as report:
        again = (
            F.linear(lz.tensor(table), lz.tensor(weight), lz.tensor(weight[:, 0])).relu().numpy()
        )
    assert_allclose(found.numpy(), np.maximum(table[rows] @ weight.T, 0))
    assert_allclose(again, np.maximum(table @ weight.T + weight[:, 0], 0))
    assert len(report.kernels) == 1
    assert any("fma.rn.f64" in text for text in assembled())


def test_changing_sizes_stop_compiling(gpu):
    def run(rows):
        x = RNG.normal(size=(rows, 77))
        assert_allclose(lz.tensor(x).exp().sum(1).numpy(), np.exp(x).sum(1))

    run(20), run(21)
    compiled = len(gpu.functions)
    for rows in range(22, 30):
        run(rows)
    assert len(gpu.functions) == compiled


def test_ptx_is_kept_on_disk(gpu, monkeypatch):
    lz.tensor([1.0, 2.0]).cos().numpy()
    kernel = next(reversed(gpu.functions))
    first = ptx_of(*kernel)
    monkeypatch.setattr(ptx, "translated", None)
    assert ptx_of(*kernel) == first
    assert b".entry kernel" in first
