"""Sorting and running extremes agree with NumPy on every engine, and are recorded like the rest."""

import numpy as np
import pytest

import lazulite as lz


def awkward(dtype, shape):
    """Values with ties, both zeros, infinities and NaN, or with the ends of an integer type."""
    rng = np.random.default_rng(0)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind == "f":
        values, rare = rng.normal(size=shape).round(2), [0.0, -0.0, np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo(dtype)
        values, rare = rng.integers(limits.min, limits.max, shape), [0, limits.min, limits.max]
    return np.where(rng.random(shape) < 0.1, rng.choice(rare, shape), values).astype(dtype)


def stable_order(rows, descending):
    ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


@pytest.mark.parametrize(
    ("dtype", "size", "descending"),
    [
        ("float32", 7, True),
        ("float32", 300, False),
        ("float64", 60, True),
        ("float16", 60, False),
        ("int64", 100, False),
        ("uint8", 20, True),
        ("bool", 60, False),
    ],
)
def test_sorting_is_stable_with_nan_last(dtype, size, descending, engine):
    rows = awkward(dtype, (3, size))
    expected, x = stable_order(rows, descending), lz.tensor(rows.T)
    values, indices = x.sort(0, descending)
    best = x.topk(5, 0, descending).indices
    np.testing.assert_array_equal(indices.numpy().T, expected)
    np.testing.assert_array_equal(values.numpy().T, np.take_along_axis(rows, expected, -1))
    np.testing.assert_array_equal(best.numpy().T, expected[:, :5])


@pytest.mark.parametrize("ascending", [False, True])
def test_many_of_a_long_row(ascending, engine):
    row = awkward("float32", (9000,))
    row = np.sort(row) if ascending else row  # then every element displaces another
    found = lz.tensor(row).topk(500).indices
    np.testing.assert_array_equal(found.numpy(), stable_order(row, True)[:500])


def test_running_extremes_keep_nan_and_the_last_position(engine):
    rows = np.array([[1, 3, 3, 2, np.nan, 5], [4, 1, 1, 7, 0, 9]], np.float32)
    high, low = lz.tensor(rows).cummax(1), lz.tensor(rows).cummin(1)
    np.testing.assert_array_equal(high.values.numpy(), np.maximum.accumulate(rows, 1))
    np.testing.assert_array_equal(low.values.numpy(), np.minimum.accumulate(rows, 1))
    assert high.indices.tolist() == [[0, 1, 2, 2, 4, 4], [0, 0, 0, 3, 3, 5]]
    assert low.indices.tolist() == [[0, 0, 0, 0, 4, 4], [0, 1, 2, 2, 4, 4]]


def test_no_selection_runs_the_pending_work(interpreter):
    x = lz.rand(4, 9)
    with lz.profile() as report:
        found = [x.argsort(), x.median(), x.quantile(0.3), x.multinomial(3), lz.isin(x, x[0])]
        found += [*x.sort(), *x.topk(2), *x.kthvalue(2), *x.median(1), *x.cummax(0)]
        assert not report.flushes
    assert len(report.flushes) == 1
