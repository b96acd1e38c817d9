"""Text encoders: hidden states, embeddings and classes, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.models import text_encoder
from lazulite.models.encoders import batching
from lazulite.nn import functional as F
from models import tiny

TEXTS = {"A GOOD film": [2, 8, 5, 7, 3], "": [2, 3], "bad films, very": [2, 6, 7, 10, 1, 9, 3]}
TEXTS["very " * 99] = [2, *[9] * 22, 3]


def test_hidden_states_ignore_padding(tmp_path, engine):
    model = text_encoder(tiny.publish_bert(tmp_path))
    ids, mask = model.tokenize(TEXTS.keys())
    assert [row[real].tolist() for row, real in zip(ids, mask, strict=True)] == list(TEXTS.values())
    for states, row, real in zip(model(ids, mask).numpy(), ids, mask, strict=True):
        assert_allclose(states[real], tiny.bert_states(row[real]), atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        (None, lambda x: x.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda x: x[0]),
        ({"pooling_mode": ["lasttoken", "max"]}, lambda x: np.r_[x[-1], x.max(0)]),
        ({"pooling_mode": "weightedmean"}, lambda x: np.arange(1, len(x) + 1) @ x),
    ],
)
def test_embeddings_follow_the_folder(tmp_path, pooling, pool, interpreter):
    expected = np.array([pool(tiny.bert_states(ids)) for ids in TEXTS.values()])
    if pooling:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    text_encoder(tiny.publish_bert(tmp_path, pooling)).save(tmp_path / "saved")
    model = text_encoder(tmp_path / "saved").train()
    assert_allclose(model.embed(list(TEXTS)), expected, atol=1e-5)
    assert_allclose(model.embed("film", prompt="a good "), expected[0], atol=1e-5)
    assert model.embed([]).shape == (0, expected.shape[1])
    assert model.training


def test_batches_hold_little_padding():
    lengths = np.random.default_rng(0).geometric(0.03, 2000) + 2
    batches = list(batching.by_length(lengths.tolist()))
    assert sorted(i for batch in batches for i in batch) == list(range(2000))
    assert sum(len(batch) * lengths[batch].max() for batch in batches) < 1.03 * lengths.sum()
    assert list(batching.by_length([5, 200, 6])) == [[1], [2, 0]]


@pytest.mark.parametrize("tokenized", [False, True])
def test_a_new_head_is_trained_by_fit_and_saved(tmp_path, tokenized, interpreter):
    model = text_encoder(tiny.publish_bert(tmp_path), num_classes=2)
    texts, labels = ["a bad film", "good", "very bad", "a very good film"], np.array([0, 1, 0, 1])
    loader = lz.data.DataLoader(list(zip(texts, labels, strict=True)), 4, shuffle=True)
    data = (*model.tokenize(texts), labels) if tokenized else loader
    opt = lz.optim.Adam(model, lr=0.01)
    lz.fit(model, data, F.cross_entropy, opt, epochs=15, progress=False)
    model.labels = ["no", "yes"]
    model.save(tmp_path / "tuned")
    found = text_encoder(tmp_path / "tuned").classify(texts)
    assert [best.label for best, _ in found] == ["no", "yes", "no", "yes"]
    assert found == model.classify(texts)


def test_mistakes_are_named(tmp_path):
    model = text_encoder(tiny.publish_bert(tmp_path))
    with pytest.raises(ValueError, match="has no head.*\n.*num_classes="):
        model.classify("a")
    with pytest.raises(TypeError, match="text 1 is nan"):
        model.embed(["a", float("nan")])
    with pytest.raises(ValueError, match="25 tokens are past"):
        model([1] * 25)
    with pytest.raises(ValueError, match="must have the ids' shape"):
        model([[1, 2]], [1])
    with pytest.raises(ValueError, match="pooling_mode"):
        text_encoder(tiny.publish_bert(tmp_path, {"pooling_mode": "median"}))
