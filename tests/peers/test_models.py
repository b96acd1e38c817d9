"""The benchmarks' models load PyTorch's weights, and then train as they do there."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lazulite as lz
from benchmarks.frameworks import jax_models
from benchmarks.models import MODELS

STEPS = 5


def train(lib, workload, model, dtype):
    """The loss at each step, and the state after the last."""
    model.to(dtype)
    opt = workload.optimize(lib, model)
    losses = []
    for batch in workload.batches(STEPS)[:STEPS]:
        x, y = map(lib.tensor, batch)
        opt.zero_grad()
        loss = model(x.to(dtype) if x.is_floating_point() else x, y)
        loss.backward()
        opt.step()
        losses.append(loss.item())
    return losses, {key: x.numpy() for key, x in model.state_dict().items()}


def train_both(name, dtype):
    workload = replace(MODELS[name], batch_size=4)
    torch.manual_seed(0)
    theirs, ours = workload.model("torch"), workload.model("lazulite")
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    return [
        train(lib, workload, m, getattr(lib, dtype)) for lib, m in [(lz, ours), (torch, theirs)]
    ]


@pytest.mark.parametrize("name", MODELS)
def test_losses_agree_in_float32(name):
    """By step 5, one ulp in ResNet's weights moves PyTorch's own loss by 1%."""
    (losses, _), (expected, _) = train_both(name, "float32")
    assert_allclose(losses[:4], expected[:4], rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_weights_agree_in_float64(name):
    """In float32, a ReLU that rounding flips, or Adam on a gradient near zero, moves a weight."""
    (losses, state), (expected_losses, expected) = train_both(name, "float64")
    assert_allclose(losses, expected_losses, rtol=1e-8)
    assert list(state) == list(expected)
    for key, array in state.items():
        assert_allclose(array, expected[key], atol=1e-7 * np.abs(array).max() + 1e-9, err_msg=key)


@pytest.mark.parametrize("name", MODELS)
def test_the_versions_in_jax_have_weights_of_the_same_sizes(name):
    sizes = [p.numel() for p in MODELS[name].model("torch").parameters()]
    assert sorted(map(np.prod, jax_models.shapes_of(MODELS[name]))) == sorted(sizes)
