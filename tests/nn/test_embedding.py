"""Embeddings: values, gradients, settings and bad ids."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazulite as lz
from lazulite import nn, optim
from lazulite.nn import functional as F
from support import Case, assert_same, between, check, table

IDS = np.array([[4, 0, 4], [1, 4, 2]])


def looked_up(name, ids):
    return Case(name, F.embedding, lambda ids, weight: weight[ids], [ids, (5, 3)])


@table(
    [
        looked_up("repeated ids", IDS),
        looked_up("one id", np.array(3)),
        looked_up("no ids", np.zeros((2, 0), np.int64)),
        looked_up("bytes", IDS.astype(np.uint8)),
        Case("twice", lambda w: F.embedding(IDS, w), lambda w: w[IDS], [(5, 3)], twice=True),
    ]
)
def test_embedding(case, engine):
    check(case)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 1, 1, 0, 3]),
        ({"padding_idx": 1}, [1, 0, 1, 0, 3]),
        ({"padding_idx": -1}, [1, 1, 1, 0, 0]),
        ({"scale_grad_by_freq": True}, [1, 1, 1, 0, 1]),
    ],
)
def test_gradient_settings(settings, expected, engine):
    layer = nn.Embedding(5, 2, **settings)
    layer(IDS).sum().backward()
    assert_same(layer.weight.grad, np.float32([expected, expected]).T, rtol=1e-6)


def test_initial_vectors():
    layer = nn.Embedding(200, 50, padding_idx=-2)
    for _ in range(2):
        weight = layer.weight.detach().numpy()
        assert not weight[198].any()
        assert abs(weight.std() - 1) < 0.05
        layer.reset_parameters()
    assert (layer.weight.detach().numpy() != weight).any()
    assert repr(layer) == "Embedding(200, 50, padding_idx=198)  # 10,000 parameters"


def test_max_norm_shrinks_only_the_long_rows_that_are_read(engine):
    rows = np.array([[3.0, 4], [0.3, 0.4], [6, 8]])
    layer = nn.Embedding.from_pretrained(lz.tensor(rows), freeze=False, max_norm=1)
    out = layer(np.array([0, 1, 0]))
    out.sum().backward()
    rows[0] /= 5
    assert_same(out, rows[[0, 1, 0]], rtol=1e-6)
    assert_same(layer.weight, rows, rtol=1e-6)
    assert layer.weight.grad[:, 0].tolist() == [2, 1, 0]


def test_pretrained_vectors_are_frozen():
    rows = between(-1, 1, 5, 3)
    out = nn.Embedding.from_pretrained(lz.tensor(rows))(IDS)
    assert_same(out, rows[IDS])
    assert not out.requires_grad


@pytest.mark.parametrize("bad", [5, -1])
def test_a_bad_id_changes_nothing(bad, engine):
    layer = nn.Embedding(5, 3)
    opt = optim.Adam(layer)
    before = layer.weight.detach().numpy()
    layer(np.array([0, bad])).sum().backward()
    with pytest.raises(IndexError, match=rf"(?s)id {bad} is out of range for 5 rows.*test_embed"):
        opt.step()
        lz.sync()  # a GPU raises here
    assert_array_equal(layer.weight.detach().numpy(), before)
    assert not opt.state


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Embedding(5, 3)(lz.zeros(2)), lz.DTypeError, "ids.long"),
        (lambda: nn.Embedding(5, 3, padding_idx=5), ValueError, "padding_idx 5"),
        (lambda: F.embedding(IDS, lz.zeros(5)), lz.ShapeError, "rows, width"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
