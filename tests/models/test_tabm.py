"""The networks for tables, against NumPy, and the recipe that trains them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.models import PiecewiseLinear, TableNetwork, TabM, fit_table_network, table_training

pytestmark = pytest.mark.usefixtures("interpreter")


def test_bins_follow_the_quantiles():
    x = np.float32([np.arange(9) ** 2, np.arange(9) % 2, np.arange(9) % 3]).T
    encoding = PiecewiseLinear.of(x, bins=4)
    edges = [(0, 4), (4, 16), (16, 36), (36, 64)]
    expected = np.transpose([np.interp(x[:, 0], edge, (0, 1)) for edge in edges])
    found = encoding(x).numpy()
    assert encoding.columns == [0, 2]
    assert_allclose(found[:, :4], expected - expected.mean(0), atol=1e-6)
    assert not found[:, 6:].any()


def test_each_member_is_an_mlp_of_its_own(engine):
    x = np.random.default_rng(0).normal(size=(6, 3, 4)).astype(np.float32)
    model = TabM(4, 2, [5], members=3).eval()
    weights = [w.numpy() for w in model.weights]
    for member in range(3):
        clipped = x[:, member] / np.sqrt(1 + x[:, member] ** 2 / 9)
        expected = np.maximum(clipped @ weights[0][member], 0) @ weights[1][member]
        assert_allclose(model(x)[:, member].numpy(), expected, atol=1e-5)
        assert_allclose(model(x[:, member])[:, member].numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("size", [2, 7, 103])
def test_no_member_trains_on_its_own_fold(size, ordered):
    y, rng = np.arange(size) % 2, np.random.default_rng(0)
    kept, held = table_training._Trainer(y, 2, ordered, 32, False, rng).folds(5, 5)
    assert set(held.flat) == set(range(size))
    for train, validation in zip(kept.T, held.T, strict=True):
        assert set(train) == set(range(size)) - set(validation)


def test_it_learns_what_no_line_can():
    x = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    network, history = fit_table_network([x[:300]], y[:300], 2, epochs=10)
    assert len(history["val_loss"]) == 10
    assert np.mean(lz.predict(network, x[300:]).argmax(1) == y[300:]) > 0.9


def test_a_trend_goes_on_for_a_while_and_an_outlier_does_not():
    x = np.linspace(-1, 1, 100, dtype=np.float32)[:, None]
    network, _ = fit_table_network([x], x[:, 0], epochs=10)
    assert_allclose(lz.predict(network, np.float32([[2], [3], [1e6]]))[:, 0], [2, 3, 3], atol=0.15)


def test_one_far_outlier_does_not_tilt_the_other_rows():
    x = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32)
    y = x[:, 0].copy()
    x[0] = 40  # mistyped
    network, _ = fit_table_network([x], y, epochs=1)
    assert_allclose(lz.predict(network, np.float32([[-1], [1]]))[:, 0], [-1, 1], atol=0.15)


def test_the_network_is_its_formula():
    rng = np.random.default_rng(0)
    network = TableNetwork(2, 0, 1, TabM(3, 2, [4], members=2)).eval()
    weight, x = rng.normal(size=(4, 1)).astype(np.float32), np.float32([[1, -5], [4, 2]])
    limits = {"low": np.float32([-9, -9]), "high": np.float32([9, 9])}
    network.load_state_dict({"weight": weight, **limits}, strict=False)
    scores = np.float32([[1, -3, 0, -2], [3, 2, 1, 0]]) @ weight
    shift, factor = network.ensemble(np.hstack([x, scores])).numpy().mean(1).T
    assert_allclose(network(x).numpy()[:, 0], scores[:, 0] * (1 + factor) + shift, atol=1e-5)
