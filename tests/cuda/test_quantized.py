"""Quantised weights keep their size on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from benchmarks.planning import planning
from lazulite import nn
from lazulite.core.tensors.tensor import from_array
from lazulite.ops.quantized import Quantized, quantized_form

RNG = np.random.default_rng(0)


def quantized(shape, bits, transposed=False):
    """A matrix on the GPU, and its values."""
    matrix = Quantized.of(RNG.normal(size=shape), bits, transposed)
    return from_array(matrix, lz.float32, lz.device("cuda")), np.asarray(matrix)


@pytest.mark.parametrize(
    ("rows", "shape", "bits", "transposed"),
    [
        ((), (200, 37), 4, True),
        ((2, 2), (128, 64), 8, True),
        ((3,), (40, 5), 8, True),  # less than a group
        ((17,), (70, 20), 4, True),  # too many rows, so it is decoded
        ((2,), (20, 70), 4, False),  # the sum runs across its blocks
    ],
)
def test_products_use_the_values_that_a_weight_shows(rows, shape, bits, transposed, tiles):
    (weight, values), x = quantized(shape, bits, transposed), RNG.normal(size=(*rows, shape[0]))
    assert_allclose((lz.tensor(x, lz.float32) @ weight).numpy(), x @ values, atol=2e-5)
    assert_array_equal(weight.numpy(), values)
    assert_array_equal(weight.cupy().get(), values)


def test_a_model_is_quantised_and_moved_at_its_small_size():
    model = nn.Sequential(nn.Embedding(50, 96), nn.Linear(96, 40))
    lz.quantize(model, "int4")
    table, weight, bias = (x.numpy() for x in model.parameters())
    for device in ("cpu", "cuda"):
        model.to(device)
        assert [quantized_form(layer.weight).bits for layer in model] == [8, 4]
    for tokens in ([49, 0], [1, 2, 3], [7] * 5):
        found = model(lz.tensor(tokens)).numpy()
        assert_allclose(found, table[tokens] @ weight.T + bias, atol=1e-5)


@pytest.mark.parametrize(("bits", "rows"), [(4, 1), (8, 8)])
def test_decoding_reads_the_words_once_and_stores_no_weight(bits, rows):
    matrix = Quantized(np.zeros((4096, 64 * (2 * bits + 1)), np.uint32), (4096, 4096), bits, False)
    with planning() as planner:
        weight, x = from_array(matrix, lz.float32, lz.device("cuda")), lz.ones(rows, 4096)
        counts = planner.restart()
        (x @ weight.T).tolist()
    assert not counts.calls and len(counts.kernels) <= 2
    assert counts.moved < 1.1 * matrix.words.nbytes
    assert counts.arena < matrix.words.nbytes / 20
