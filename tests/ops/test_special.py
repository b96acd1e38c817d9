"""Special functions, against Python's own, identities and finite differences."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import special
from support import between, finite_differences

pytestmark = pytest.mark.usefixtures("interpreter")

WIDE = np.concatenate([np.geomspace(1e-8, 1e8, 60), -np.geomspace(1.1e-8, 150.5, 40)])
LINE = np.linspace(-26, 26, 209)


def values(function, *arrays):
    return function(*(lz.tensor(np.asarray(a, np.float64)) for a in arrays)).numpy()


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (lz.lgamma, math.lgamma, WIDE),
        (lz.erfc, math.erfc, LINE),
        (special.erfcx, lambda x: math.exp(x * x) * math.erfc(x), LINE),
        (special.ndtr, lambda x: math.erfc(-x / math.sqrt(2)) / 2, LINE),
        (special.ndtri, NormalDist().inv_cdf, np.geomspace(1e-300, 0.999, 300)),
        (lz.i0, np.i0, LINE * 20),
        (lz.sinc, np.sinc, np.geomspace(1e-9, 30.3, 80)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_values_have_twelve_digits(function, exact, points):
    assert_allclose(values(function, points), [exact(x) for x in points], rtol=1e-12)


def test_float32_keeps_six_digits(engine):
    rng = np.random.default_rng(0)
    x = np.float32([*np.geomspace(1e-37, 1e35, 999), *rng.uniform(0, 5, 5000), 1, 2, 3])
    assert_allclose(lz.tensor(x).lgamma(), values(lz.lgamma, x), rtol=8e-7, atol=1e-13)
    x = np.float32([*-x[x < 1e6], 0, -1e20, math.inf, -math.inf, math.nan])
    assert_allclose(lz.tensor(x).lgamma(), values(lz.lgamma, x), rtol=8e-7, atol=2e-6)
    y = np.float32([*rng.uniform(-1, 1, 2000), *1 - np.geomspace(1e-7, 1, 99), 1])
    assert_allclose(lz.tensor(y).erfinv(), values(lz.erfinv, y), rtol=8e-7)


def test_known_values_and_limits():
    inf, nan = math.inf, math.nan
    assert_allclose(values(lz.lgamma, [1, 2, 0, -3, inf, nan]), [0, 0, inf, inf, inf, nan])
    assert_allclose(values(lz.digamma, [1, 0, -2, inf]), [-np.euler_gamma, -inf, nan, inf], 1e-14)
    assert_allclose(values(lz.erfinv, [0, 1, -1, 2]), [0, inf, -inf, nan])
    assert_allclose(values(special.zeta, [2, 4], [1, 1]), [np.pi**2 / 6, np.pi**4 / 90], 1e-14)
    assert_allclose(values(special.log_ndtr, [-1e4, 9]), [-50000010.12927891, -1.128588e-19], 1e-6)
    assert_allclose(values(lz.igamma, [2, 2, 0, 0], [0, inf, 1, 0]), [0, 1, 1, nan])
    assert_allclose(values(special.entr, [0, -1, 1]), [0, -inf, 0])


def test_erfinv_undoes_erf():
    x = np.concatenate([np.geomspace(1e-20, 2.5, 50), -np.geomspace(1e-20, 2.5, 50)])
    assert_allclose(values(lz.erfinv, [math.erf(v) for v in x]), x, rtol=1e-12)


@pytest.mark.parametrize("a", [1, 3, 10, 200, 5000])
def test_the_incomplete_gamma_function_sums_poisson_terms(a):
    x = np.concatenate([a * np.geomspace(0.5, 1.5, 20), [1e-3, 3.9, 4.1]])
    upper = [sum(math.exp(k * math.log(v) - v - math.lgamma(k + 1)) for k in range(a)) for v in x]
    assert_allclose(values(lz.igammac, [a], x), upper, rtol=1e-9)
    assert_allclose(values(lz.igamma, [a], x), 1 - np.array(upper), atol=1e-10)


POSITIVE, SIGNED, UNIT = between(0.2, 9, 6), between(-3.4, 3, 6), between(0.1, 0.9, 6)
SMOOTH = {
    **dict.fromkeys(["gammaln", "digamma", "erfc", "erfcx", "ndtr", "log_ndtr"], (SIGNED,)),
    **dict.fromkeys(["i0", "i0e", "i1", "i1e", "sinc"], (SIGNED,)),
    **dict.fromkeys(["erfinv", "ndtri", "entr"], (UNIT,)),
    **dict.fromkeys(["gammainc", "gammaincc", "xlog1py"], (POSITIVE, POSITIVE[::-1])),
    "zeta": (POSITIVE + 1, POSITIVE[::-1]),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_of_two_orders(name):
    arrays = SMOOTH[name]
    every = range(len(arrays))

    def total(*xs):
        return getattr(special, name)(*xs).sum()

    def slope(*xs):
        return lz.grad(total, every)(*xs)[-1].sum()

    for function in (total, slope):
        expected = finite_differences(lambda *xs, f=function: values(f, *xs), arrays, 1e-5)
        for got, wanted in zip(lz.grad(function, every)(*arrays), expected, strict=True):
            assert_allclose(got.numpy(), wanted, rtol=1e-4, atol=1e-6)


def test_types_and_methods():
    assert lz.tensor([1, 2, 3]).lgamma().dtype is lz.float32
    assert lz.ones(2, dtype=lz.float16).erfc().dtype is lz.float16
    assert lz.ones(2).polygamma_(1).tolist() == pytest.approx([math.pi**2 / 6] * 2)
    assert lz.tensor(3.0).mvlgamma(2).item() == pytest.approx(math.log(1.5 * math.pi))
