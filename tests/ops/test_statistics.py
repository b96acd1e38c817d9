"""Statistics, calculus, windows, blocks and the parts of numbers, against NumPy."""

import itertools

import numpy as np
import pytest

import lazulite as lz
from support import Case, assert_same, between, check, table

M, PAIR = [(3, 5)], [(3, 5), (5,)]
WHOLE = [np.array([[12, -18, 0, 7], [2**61, 1134903170, 0, 1]]), np.array([8, 701408733, 0, -21])]
GAPS = np.array([[1, np.nan, 3, 0.5], [np.nan, -2, np.nan, 4]])
PLACES, STEPS = np.array([[2, 0, 2, 2, 1]] * 3), np.sort(between(0, 4, 5))
COUNTS = np.array([1, 3, 0, 2, 1])


def products(a, b):
    for row, column in np.ndindex(b.shape):
        a[row, PLACES[row, column]] *= b[row, column]
    return a


def with_a_block(a, b):
    a[1] = b
    return a


CASES = [
    Case("cov", lz.cov, np.cov, M, twice=True),
    Case(
        "weighted cov",
        lambda a, w: a.cov(fweights=lz.tensor(COUNTS), aweights=w),
        lambda a, w: np.cov(a, fweights=COUNTS, aweights=w),
        [*M, between(0.5, 2, 5)],
    ),
    Case("corrcoef", lz.corrcoef, np.corrcoef, M),
    Case("msort", lz.msort, lambda a: np.sort(a, 0), M),
    Case("trapezoid", lz.trapezoid, np.trapezoid, PAIR),
    Case("running", lambda a: lz.cumulative_trapezoid(a, dx=2)[:, -1] / 2, np.trapezoid, M),
    Case(
        "gradient",
        lambda a, x: lz.gradient(a, spacing=[x], dim=1, edge_order=2)[0],
        lambda a, x: np.gradient(a, x, axis=1, edge_order=2),
        [*M, STEPS],
    ),
    Case("even gradient", lambda a: lz.gradient(a)[0], lambda a: np.gradient(a)[0], M),
    *(Case(n, getattr(lz, n), getattr(np, n), PAIR) for n in ("copysign", "logaddexp2")),
    *(Case(n, getattr(lz, n), getattr(np, n), M) for n in ("fliplr", "flipud", "diagflat")),
    Case("signbit", lz.signbit, np.signbit, [np.array([-0.0, 0.0, -np.inf, 2, -1])]),
    Case("gcd", lz.gcd, np.gcd, WHOLE),
    Case("lcm", lz.lcm, np.lcm, [WHOLE[0][0], WHOLE[1]]),
    Case("heaviside", lz.heaviside, lambda a, b: np.where(a == 0, b, a > 0), WHOLE),
    Case("ldexp", lz.ldexp, np.ldexp, [*M, COUNTS]),
    Case("addr", lz.addr, lambda a, b, c: a + np.outer(b, c), [*M, (3,), (5,)]),
    Case("addbmm", lz.addbmm, lambda a, b, c: a + (b @ c).sum(0), [*M, (2, 3, 4), (2, 4, 5)]),
    Case("hsplit", lambda a: a.hsplit([2])[1], lambda a: a[:, 2:], M),
    Case(
        "block_diag",
        lz.block_diag,
        lambda a, b: np.block([[a, 0 * a], [0 * b, b]]),
        PAIR,
    ),
    Case("select_scatter", lambda a, b: a.select_scatter(b, 0, 1), with_a_block, PAIR),
    Case(
        "scatter_reduce prod",
        lambda a, b: a.scatter_reduce(1, lz.tensor(PLACES), b, "prod"),
        products,
        [(3, 4), between(-1, 1, 3, 5) * (COUNTS > 0)],
        twice=True,
    ),
    Case(
        "index_reduce",
        lambda a, b: a.index_reduce(1, lz.tensor(PLACES[0]), b, "prod"),
        products,
        [(3, 4), (3, 5)],
    ),
    Case(
        "combinations",
        lambda a: lz.combinations(a, 3),
        lambda a: list(itertools.combinations(a, 3)),
        [(5,)],
    ),
    Case("cartesian", lz.cartesian_prod, lambda *xs: list(itertools.product(*xs)), [(2,), (3,)]),
    Case(
        "renorm",
        lambda a: a.renorm(1, 0, 3),
        lambda a: a * np.minimum(1, 3 / (abs(a).sum(1, keepdims=True) + 1e-7)),
        M,
    ),
]


@table(CASES)
def test_values_and_gradients(case, interpreter):
    check(case)


def test_histograms_count_as_numpy_does(engine):
    data = between(-3, 3, 500)
    x = lz.tensor(data)
    assert x.histc(7).tolist() == np.histogram(data, 7)[0].tolist()
    assert x.histc(4, -1, 1).tolist() == np.histogram(data, 4, (-1, 1))[0].tolist()
    for ours, theirs in zip(
        x.histogram(9, density=True), np.histogram(data, 9, density=True), strict=True
    ):
        assert_same(ours, theirs)


def test_the_mode_is_the_smallest_of_the_commonest():
    values, indices = lz.tensor([[3, 1, 3, 1, 2], [5, 4, 4, 4, 5]]).mode()
    assert (values.tolist(), indices.tolist()) == ([1, 4], [3, 3])


def test_nan_is_skipped():
    x = lz.tensor(GAPS)
    assert (x.nanmedian().item(), x.nanmedian(1).values.tolist()) == (1, [1, -2])
    assert_same(x.nanquantile([0.3, 1], 1), np.nanquantile(GAPS, [0.3, 1], 1))


def test_a_central_difference_does_not_read_its_centre():
    assert lz.gradient(lz.tensor([1, np.nan, 3]))[0][1] == 1


def test_tables_of_positions():
    assert lz.triu_indices(2, 3, 1).tolist() == [[0, 0, 1], [1, 2, 2]]
    assert lz.tril_indices(2, 2).tolist() == [[0, 1, 1], [0, 0, 1]]
    assert [x.tolist() for x in lz.unravel_index(lz.tensor([5, 7]), (3, 3))] == [[1, 2], [2, 1]]


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
def test_windows(name, interpreter):
    theirs = {"hann": np.hanning, "kaiser": lambda n: np.kaiser(n, 12)}.get(name) or getattr(
        np, name
    )
    ours = getattr(lz, f"{name}_window")
    assert_same(ours(9, False, dtype=lz.float64), theirs(9))
    assert_same(ours(8, dtype=lz.float64), theirs(9)[:-1])


def test_fills_have_their_medians(interpreter):
    x = lz.empty(20_000)
    assert x.cauchy_(3, 2).quantile(0.75).item() == pytest.approx(5, abs=0.2)
    assert x.log_normal_(1, 0.5).log().mean().item() == pytest.approx(1, abs=0.02)
    assert x.geometric_(0.25).mean().item() == pytest.approx(4, abs=0.1)
