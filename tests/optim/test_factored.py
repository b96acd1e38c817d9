"""A large weight's gradient is never stored for a step, and still acts as any other tensor."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn, optim
from lazulite.nn import functional as F

RNG = np.random.default_rng(0)
X, SEED = (RNG.integers(-3, 4, (4, n)).astype(np.float32) for n in (400, 200))
GRADIENT = SEED.T @ X


@pytest.fixture
def layer():
    layer = nn.Linear(400, 200)
    (layer(X) * SEED).sum().backward()
    return layer


@pytest.mark.cpu
@pytest.mark.parametrize("reads_first", [False, True])
def test_a_step_stores_only_the_new_weight(reads_first, engine):
    layer = nn.Linear(400, 200)
    opt, before = optim.SGD(layer, lr=0.5), layer.weight.numpy()
    loss = (layer(X) * SEED).sum()
    loss.backward()
    if reads_first:
        loss.item()
    opt.step()
    assert_allclose(layer.weight.numpy(), before - 0.5 * GRADIENT, atol=1e-5)
    with lz.profile() as report:
        assert_allclose(layer.weight.grad.numpy(), GRADIENT)
    assert report.flushes  # the gradient was computed only now


def written_through_a_view(grad):
    grad.data[0] = 7
    return grad


@pytest.mark.parametrize("stepped", [False, True])
@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda g: g.mul_(2), 2 * GRADIENT),
        (lambda g: g.zero_(), 0 * GRADIENT),
        (lambda g: g.copy_(lz.ones(400)), np.ones_like(GRADIENT)),
        (lambda g: g.view(-1)[3:9], GRADIENT.ravel()[3:9]),
        (lambda g: g.unsqueeze_(0), GRADIENT[None]),
        (lambda g: g.requires_grad_().contiguous().to(g.device), GRADIENT),
        (lambda g: pickle.loads(pickle.dumps(g)), GRADIENT),
        (copy.deepcopy, GRADIENT),
        (written_through_a_view, np.vstack([np.full(400, 7), GRADIENT[1:]])),
    ],
)
def test_it_can_be_used_as_any_tensor(use, expected, stepped, layer, engine):
    if stepped:
        optim.Adam(layer).step()
    assert_allclose(use(layer.weight.grad).numpy(), expected)


def test_later_writes_to_its_factors_change_nothing(engine):
    layer, x, seed = nn.Linear(400, 200), lz.tensor(X), lz.tensor(SEED)
    (layer(x) * seed).sum().backward()
    for _ in range(2):
        x += 1
        seed *= 2
        lz.sync()
    assert_allclose(layer.weight.grad.numpy(), GRADIENT)


def test_it_accumulates_and_is_clipped(layer, engine):
    layer(X).backward(lz.tensor(SEED))
    nn.utils.clip_grad_value_([layer.weight], 5)
    assert_allclose(layer.weight.grad.numpy(), np.clip(2 * GRADIENT, -5, 5))


@pytest.mark.cpu
def test_after_a_bad_label_it_counts_as_absent(engine):
    layer = nn.Linear(400, 200)
    opt, before = optim.SGD(layer, lr=1), layer.weight.numpy()
    F.cross_entropy(layer(X), lz.tensor([0, 1, 2, 200])).backward()
    with pytest.raises(IndexError, match="200"):
        opt.step()
    opt.step()
    assert (layer.weight.numpy() == before).all()
    layer(X).backward(lz.tensor(SEED))
    assert_allclose(layer.weight.grad.numpy(), GRADIENT)


@pytest.mark.cpu
def test_it_fails_with_the_other_gradients_if_a_write_to_a_factor_is_undone(engine):
    layer, x = nn.Linear(400, 200), lz.tensor(X)
    opt, before = optim.SGD(layer, lr=1), layer.weight.numpy()
    x[lz.tensor([99])] = 1
    layer(x).backward(lz.tensor(SEED))
    with pytest.raises(IndexError, match="99"):
        opt.step()
    opt.step()
    assert (layer.weight.numpy() == before).all()


def test_forgetting_zero_grad_still_warns(layer):
    opt = optim.SGD([layer.weight], lr=0.1)
    opt.step()
    layer(X).backward(lz.tensor(SEED))
    with pytest.warns(UserWarning, match="zero_grad"):
        opt.step()
