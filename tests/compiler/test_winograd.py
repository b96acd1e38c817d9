"""Convolutions that the compiler rewrites give what a direct sum would, to rounding."""

import random
from dataclasses import replace

import numpy as np
import pytest

import lazulite as lz
from lazulite.compiler.machine import Costs
from lazulite.compiler.rewrite import winograd
from lazulite.core import programs
from lazulite.core.devices import CPU
from lazulite.nn import functional as F
from tests.support import compiling_for


def passes(arrays, dtype, **settings):
    """A convolution and both of its gradients. A third array is the output's gradient."""
    x, weight = (lz.tensor(a, dtype=dtype, requires_grad=True) for a in arrays[:2])
    y = (F.conv1d if x.ndim == 3 else F.conv2d)(x, weight, **settings)
    grad = arrays[2] if len(arrays) > 2 else np.random.default_rng(0).normal(size=y.shape)
    y.backward(lz.tensor(grad, dtype=dtype))
    return [t.numpy() for t in (y, x.grad, weight.grad)]


def transforms_in(arrays, **settings):
    with programs.engine("interpreter"):
        expected = passes(arrays, lz.float64, **settings)
    with programs.engine("compiler"), lz.profile() as report:
        found = passes(arrays, lz.float32, **settings)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=3e-5 * np.abs(b).max())
    return sum(kernel.name.startswith("transform") for kernel in report.kernels)


@pytest.mark.parametrize(("m", "r"), [(2, 3), (4, 3), (2, 5), (4, 5), (3, 2), (2, 7), (5, 4)])
def test_matrices_correlate(m, r):
    inputs, taps, outputs = map(np.array, winograd.matrices(m, r))
    d, g = np.random.default_rng(0).normal(size=(2, m + r - 1))
    found = outputs.T @ ((taps @ g[:r]) * (inputs @ d))
    np.testing.assert_allclose(found, np.correlate(d, g[:r]), atol=1e-12)


@pytest.mark.parametrize(("channels", "kernel", "count"), [(32, 3, 9), (32, 5, 9), (32, 1, 0)])
def test_all_three_passes_are_rewritten_where_that_pays(channels, kernel, count):
    rng = np.random.default_rng(1)
    arrays = rng.random((4, channels, 16, 16)), rng.normal(size=(48, channels, kernel, kernel))
    assert transforms_in(arrays, padding=kernel // 2) == count


@pytest.mark.parametrize("seed", range(3))
def test_odd_shapes(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    rank, groups = pick.choice([1, 2, 2]), pick.choice([1, 1, 2])
    kernel = [pick.choice([2, 3, 3, 5]) for _ in range(rank)]
    channels, features = (pick.choice([2, 5, 16, 19]) for _ in range(2))
    x = rng.normal(
        size=(pick.choice([1, 3]), groups * channels, *(pick.randint(5, 13) for _ in kernel))
    )
    weight = rng.normal(size=(groups * features, channels, *kernel))
    with compiling_for(replace(CPU.backend.machine, costs=Costs(winograd=1e9))):
        assert transforms_in((x, weight), padding=pick.randint(0, 2), groups=groups) > 0


@pytest.mark.parametrize("seed", range(4))
def test_flat_backgrounds_and_channels_that_are_seldom_active(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    rank, groups = 1 + seed % 2, pick.choice([1, 2])
    channels, features = (pick.choice([1, 5, 16, 19, 40]) for _ in range(2))
    sizes = [pick.randint(9, 14), pick.randint(33, 70)][-rank:]
    weight = rng.normal(size=(groups * features, channels, *[3] * rank))

    def sparse(count):
        shape, each = (3, groups * count, *sizes), (groups * count, *[1] * rank)
        active = rng.random(shape) < rng.choice([0, 0.003, 0.03, 1], each)
        return rng.normal(size=shape) * active

    x, grad = sparse(channels), sparse(features)
    x[0, ..., 5:30] = x[0, ..., :1].max(-2, keepdims=True) if rank == 2 else x[0, :, :1]
    x[1, ..., 8:] = 0
    if seed > 1:
        x[2, 0, ..., 20], grad[2, ..., 15:25] = np.nan, 0  # a product with 0 is still NaN
    arrays = [a.astype("f") for a in (x, weight, grad)]
    with compiling_for(replace(CPU.backend.machine, costs=Costs(winograd=1e9))):
        results = compared(arrays, padding=1, groups=groups)
    assert_bounded(results, 2e-3)
    flat = results[0][0][0, ..., 6:29]
    assert (flat == flat[..., :1]).all()


def test_a_filters_gradient_when_both_operands_are_broadcast():
    rng = np.random.default_rng(0)
    arrays = rng.integers(1, 4, (2, 8, 1, 1)), rng.integers(1, 4, (2, 16, 1, 1))

    def gradient(dtype):
        x, grad = (lz.tensor(a, dtype=dtype) for a in arrays)
        weight = lz.randn(16, 8, 3, 3, dtype=dtype, requires_grad=True)
        y = F.conv2d(x.expand(2, 8, 6, 42), weight)
        y.backward(grad.expand(y.shape))
        return weight.grad.numpy()

    with programs.engine("interpreter"):
        expected = gradient(lz.float64)
    machine = replace(CPU.backend.machine, costs=Costs(winograd=1e9))
    with compiling_for(machine), programs.engine("compiler"):
        np.testing.assert_array_equal(gradient(lz.float32), expected)


def compared(arrays, **settings):
    """The three results; and what they should be, each with its terms' total magnitude."""
    with programs.engine("compiler"), lz.profile() as report:
        found = passes(arrays, lz.float32, **settings)
    guards = 2 if arrays[0].shape[1] == 1 else 3  # a lone channel's gradient is no convolution
    assert sum(kernel.name.startswith("guard") for kernel in report.kernels) == guards
    with programs.engine("interpreter"):
        expected = passes(arrays, lz.float64, **settings)
        return found, expected, passes([*map(np.abs, arrays)], lz.float64, **settings)


def assert_bounded(results, tolerance):
    for found, expected, bound in zip(*results, strict=True):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        assert (np.abs(found[finite] - expected[finite]) <= tolerance * bound[finite]).all()


class Case:
    """Ordinary operands for a test to spoil. They all have one shape, so one program serves."""

    def __init__(self, kernel, groups):
        self.rng, self.settings = np.random.default_rng(2), {"padding": 1, "groups": groups}
        size = 21 - kernel
        shapes = (4, 32 * groups, 18, 18), (32 * groups, 32, kernel, kernel)
        shapes += ((4, 32 * groups, size, size),)
        self.x, self.weight, self.grad = (self.rng.normal(size=s).astype("f") for s in shapes)

    def run(self):
        return compared((self.x, self.weight, self.grad), **self.settings)

    def check(self, tolerance=5e-4):
        assert_bounded(self.run(), tolerance)


@pytest.fixture(params=[(3, 1), (5, 2)], ids=["3x3", "5x5 in groups"])
def case(request):
    return Case(*request.param)


def test_windows_of_zeros_give_zero(case):
    case.x[:, :, 3:13, 6:15] = 0
    case.grad[:, :, :4], case.grad[:, :, 10:] = 0, 0
    case.grad[..., :7], case.grad[..., 12:] = 0, 0  # it is not zero only where the windows are
    case.check()
    assert not case.run()[0][2].any()


@pytest.mark.parametrize("value", [-9999, 1e30, np.inf, np.nan])
def test_an_outlier_reaches_only_what_reads_it(case, value):
    case.x[0, 3, 0, 0] = case.x[1, :, 9:, 5] = case.grad[2, 7, 6, 6] = value
    case.check()


def test_an_outlier_cannot_hide_in_channels_that_cancel(case):
    case.weight[:, 1] = -case.weight[:, 0]
    case.x[:, :2, 9, 5] = 1e7
    case.check()


def test_an_outlier_that_the_loss_leaves_out_spoils_no_weight_gradient(case):
    case.x[:, :, 7, 7], case.grad[:, :, 4:9, 4:9] = -9999, 0
    found, expected, _ = case.run()
    np.testing.assert_allclose(found[2], expected[2], rtol=0, atol=1e-3)


def test_a_large_channel_with_small_weights_hides_no_outlier(case):
    case.x[:, 0] *= 1e8
    case.weight[:, 0] *= 1e-8
    case.x[:, 1, 9, 5] = 1e6
    case.check()


def test_a_large_weight_that_meets_only_zeros_spoils_nothing(case):
    case.weight[3, 20, -1, -1] = 1e9
    case.x[:, 20] = 0
    case.x[:, 20, 4, 4] = 1.1  # in the first row and column of a tile that the last tap never reads
    case.check(tolerance=1e-2)  # where the large weight meets a small gradient


def test_a_feature_sees_the_holes_of_the_channels_that_it_reads(case):
    case.weight[:5, 4:] = 0
    case.x[:, :4, 3:12, 6:15] = 0
    case.check()


def test_a_zero_tap_sees_nothing_and_passes_no_gradient(case):
    case.weight[..., -1, :] = 0
    case.grad[:] = 0
    case.grad[0, :, 7, 7] = 1.1
    case.check()
    before = case.run()[0][0]
    case.x[:, :, 9:] += 1
    seen = 12 - case.weight.shape[-1]  # the first row whose other taps read row 9
    np.testing.assert_array_equal(case.run()[0][0][:, :, :seen], before[:, :, :seen])


@pytest.mark.parametrize("largest", [1, 100])
def test_integers_stay_exact(case, largest):
    for array in (case.x, case.weight, case.grad):
        array[:] = case.rng.integers(0, largest + 1, array.shape)
    case.check(tolerance=0)


@pytest.mark.parametrize("first", [2, 3, 4, 5])
def test_equal_windows_give_equal_results(case, first):
    kernel = case.weight.shape[-1]
    case.x[0, :, first : first + 9, first : first + 9] = case.x[0, :, :1, :1]  # a flat region
    case.x[1] = case.x[1, :, :1]  # stripes
    y = case.run()[0][0]
    flat = y[0, :, first + 1 : first + 11 - kernel, first + 1 : first + 11 - kernel]
    assert (flat == flat[:, :1, :1]).all()
    assert (y[1, :, 1:-1] == y[1, :, 1:2]).all()


def test_ordinary_data_keeps_the_fast_result(case):
    """A tile that is summed directly gives equal results for a window wherever it lies."""
    case.x = np.maximum(case.x, 0)
    y = case.run()[0][0]
    case.x = np.roll(case.x, 1, -1)
    assert (case.run()[0][0][..., 2:-1] == y[..., 1:-2]).mean() < 0.2
