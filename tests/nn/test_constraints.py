"""Parametrizations, weight and spectral norm, pruning, and rearranging weights."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn, optim
from lazulite.nn import utils
from lazulite.nn.utils import parametrizations, parametrize, prune

pytestmark = pytest.mark.usefixtures("interpreter")

X = np.random.default_rng(0).normal(size=(5, 3)).astype("f4")


def train(layer, steps=3):
    opt = optim.SGD(layer, 0.05)
    for _ in range(steps):
        opt.zero_grad()
        (layer(X) - X[:, :1]).square().mean().backward()
        opt.step()
    layer(X)
    return layer


class Positive(nn.Module):
    def forward(self, x):
        return x.exp()

    def right_inverse(self, x):
        return x.log()


def test_a_parametrization_holds_until_it_is_removed():
    layer = nn.Linear(3, 2).initialize(nn.init.ones_)
    original = layer.weight
    parametrize.register_parametrization(layer, "weight", Positive())
    assert list(layer.state_dict()) == ["bias", "parametrizations.weight.original"]
    assert (layer.weight.sum().item(), original.sum().item()) == (6, 0)
    layer.weight = lz.full((2, 3), 0.01)
    twin, trained = copy.deepcopy(layer), train(layer).weight.tolist()
    with parametrize.cached():
        assert layer.weight is layer.weight
    parametrize.remove_parametrizations(layer, "weight")
    assert (type(layer), layer.weight is original, original.tolist()) == (nn.Linear, True, trained)
    assert_allclose(twin.weight.numpy(), 0.01, rtol=1e-5)


def test_a_parametrization_that_changes_the_shape_is_refused():
    layer = nn.Linear(3, 2)
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert not parametrize.is_parametrized(layer)


@pytest.mark.parametrize("source", [utils, parametrizations])
def test_weight_norm_learns_the_lengths(source):
    layer = nn.Linear(3, 2)
    before = layer(X).numpy()
    assert_allclose(source.weight_norm(layer)(X).numpy(), before, atol=1e-6)
    _, length, _ = train(layer).parameters()
    assert_allclose(layer.weight.norm(dim=1).numpy(), length.numpy()[:, 0], rtol=1e-5)
    newer = parametrizations.weight_norm(nn.Linear(3, 2))
    newer.load_state_dict(layer.state_dict())
    assert newer.weight.tolist() == layer.weight.tolist()


@pytest.mark.parametrize("source", [utils, parametrizations])
def test_spectral_norm_makes_the_largest_singular_value_one(source):
    layer = train(source.spectral_norm(nn.Linear(3, 4), n_power_iterations=30))
    assert np.linalg.norm(layer.weight.numpy(), 2) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_removing_a_norm_keeps_the_weight(name):
    layer = train(getattr(utils, name)(nn.Linear(3, 4))).eval()
    before = layer(X).tolist()
    getattr(utils, f"remove_{name}")(layer)
    assert (layer(X).tolist(), sorted(layer.state_dict())) == (before, ["bias", "weight"])


@pytest.mark.parametrize("how", ["matrix_exp", "cayley", "householder"])
@pytest.mark.parametrize("outputs", [2, 3, 4])
def test_a_weight_stays_orthogonal(how, outputs):
    layer = nn.Linear(3, outputs).initialize(nn.init.orthogonal_)
    start = layer.weight.numpy()
    parametrizations.orthogonal(layer, orthogonal_map=how)
    assert_allclose(layer.weight.numpy(), start, atol=1e-5)
    trained = train(layer).weight.numpy()
    assert abs(trained - start).max() > 1e-4
    assert_allclose(np.linalg.svd(trained)[1], 1, rtol=1e-5)


def test_pruned_weights_stay_zero():
    layer = nn.Linear(3, 4)
    smallest = np.sort(layer.weight.abs().numpy(), None)[3]
    expected = layer.weight.abs().numpy() <= smallest
    prune.l1_unstructured(prune.l1_unstructured(layer, "weight", 2), "weight", 0.2)
    assert prune.is_pruned(layer)
    assert ((train(layer).weight.numpy() == 0) == expected).all()
    prune.remove(prune.random_structured(layer, "weight", 1, dim=1), "weight")
    assert (layer.weight == 0).all(0).any()
    assert sorted(layer.state_dict()) == ["bias", "weight"]


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 2)
    utils.vector_to_parameters(lz.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    vector = utils.parameters_to_vector(layer.parameters())
    (vector.square().sum() / 2).backward()
    norm = utils.get_total_norm([p.grad for p in layer.parameters()])
    utils.clip_grads_with_norm_(layer, 1, norm)
    assert_allclose(layer.bias.grad.numpy(), np.array([4, 5]) / 55**0.5, rtol=1e-5)


def test_fusing_batch_norm():
    model = train(nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4))).eval()
    assert_allclose(utils.fuse_linear_bn_eval(*model)(X).numpy(), model(X).numpy(), atol=1e-6)


def test_dirac_and_sparse_weights():
    layer, x = nn.Conv1d(4, 4, 3, padding=1, groups=2, bias=False), lz.randn(4, 5)
    nn.init.dirac_(layer.weight, groups=2)
    assert layer(x).tolist() == x.tolist()
    assert (nn.init.sparse_(lz.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]
