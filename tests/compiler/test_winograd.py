"""Convolutions that the compiler rewrites stay close to a direct float64 result."""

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
    """A convolution and both of its gradients."""
    x, weight = (lz.tensor(a, dtype=dtype, requires_grad=True) for a in arrays)
    y = (F.conv1d if x.ndim == 3 else F.conv2d)(x, weight, **settings)
    y.backward(lz.tensor(np.random.default_rng(0).normal(size=y.shape), dtype=dtype))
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


@pytest.mark.parametrize("seed", range(8))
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
