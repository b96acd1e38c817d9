"""Promise 5: float32 means float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz

pytestmark = pytest.mark.usefixtures("engine")


@pytest.mark.parametrize("shape", [(2**25,), (2**25, 2)])
def test_a_long_sum_does_not_stall(shape):
    assert (lz.tensor(1.0).expand(shape).sum(0).numpy() == 2**25).all()


def test_a_large_running_count_goes_on_growing():
    counts, classes = lz.tensor([2.0**24] * 4), lz.tensor(np.arange(400) % 4)
    for weight in (1.0, 0.5):
        counts += lz.zeros(4).index_add(0, classes, lz.full((400,), weight))
    assert counts.tolist() == [2**24 + 150] * 4


def test_a_long_product_does_not_drift():
    x = lz.tensor(np.full((2, 2**18), 0.1, np.float32))
    assert_allclose((x @ x.T).numpy(), 2**18 * 0.01, rtol=1e-4)


def test_a_product_keeps_every_bit_of_its_operands():
    x = np.random.default_rng(0).normal(size=(17, 17)).astype(np.float32)
    assert_array_equal((lz.tensor(x) @ lz.tensor(np.eye(17, dtype=np.float32))).numpy(), x)


def test_fused_work_is_not_carried_in_a_wider_type():
    x = lz.tensor([1e30, 1.0])
    assert (x * 1e30 / 1e30).tolist()[0] == np.inf
    assert ((x + 1e-10) - x).tolist() == [0, 0]


def test_variance_survives_a_large_mean():
    assert lz.tensor([10000, 10000.5, 10001]).var().item() == 0.25


SPECIAL = {
    "times zero": (lambda x: x * 0, None),
    "minus itself": (lambda x: x - x, None),
    "sum": (lambda x: x.sum(1), None),
    "product": (lambda x: x @ np.zeros((3, 2), np.float32), None),
    "amax": (lambda x: x.amax(1), lambda x: x.max(1)),
    "relu": (lz.relu, lambda x: np.maximum(x, 0)),
    "clamp": (lambda x: x.clamp(0, 1), lambda x: x.clip(0, 1)),
    "exp": (lz.exp, np.exp),
    "log": (lz.log, np.log),
    "tanh": (lz.tanh, np.tanh),
    "sigmoid": (lz.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_nan_and_infinity_propagate(name):
    function, reference = SPECIAL[name]
    x = np.array([[1, np.nan, 2], [np.inf, 1, 0], [-np.inf, np.inf, 1]], np.float32)
    with np.errstate(all="ignore"):
        expected = (reference or function)(x)
    assert_allclose(function(lz.tensor(x)).numpy(), expected, rtol=1e-6, strict=True)
