"""Training through graphs: the same results as on the CPU, with nothing stale and no waiting."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from benchmarks.networks import NETWORKS
from lazulite import nn, optim
from lazulite.backends.cuda import program
from lazulite.core import programs
from lazulite.nn import functional as F


def train(network, device, steps, rows):
    """New batches, a new learning rate and new dropout at every step."""
    lz.set_default_device(device)
    lz.manual_seed(0)
    model = network.layers(nn)
    opt = getattr(optim, network.optimizer)(model, lr=network.lr)
    schedule, rng, losses = optim.lr_scheduler.ExponentialLR(opt, 0.7), np.random.default_rng(0), []
    for _ in range(steps):
        opt.zero_grad()
        x = lz.tensor(rng.random((rows, *network.input_shape), np.float32))
        losses.append(F.cross_entropy(model(x), lz.tensor(rng.integers(10, size=rows))))
        losses[-1].backward()
        opt.step()
        schedule.step()
    return [x.numpy() for x in (*losses, *model.parameters())]


def assert_trains_as_on_the_cpu(name, steps=5, rows=4):
    found = train(NETWORKS[name], "cuda", steps, rows)
    with programs.engine("interpreter"):
        for a, b in zip(found, train(NETWORKS[name], "cpu", steps, rows), strict=True):
            assert_allclose(a, b, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", ["softmax", "smile_mlp", "chainer_mlp", "lenet"])
def test_training_on_our_kernels(name):
    assert_trains_as_on_the_cpu(name)


@pytest.mark.parametrize("name", ["smile_mlp", "cifar_cnn"])
def test_library_calls_are_captured_once(name, libraries, machine):
    assert_trains_as_on_the_cpu(name, steps=6)
    assert machine.counts["capture"] == 1
    assert machine.counts["replay"] >= 4
    assert machine.counts["matmul", "float32"]


def step(model, opt, x, y):
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    opt.step()


@pytest.mark.parametrize("captured", [False, True])
def test_a_hot_step_is_one_copy_and_one_replay(captured, gpu, machine, monkeypatch):
    monkeypatch.setattr(program, "_HOT", 4)
    model = nn.Linear(3, 5)
    opt, batch = optim.SGD(model, lr=0.1), (lz.tensor(np.eye(3, dtype="f")), lz.tensor([0, 1, 2]))
    own = (lz.capture if captured else lambda f: f)(lambda x, y: step(model, opt, x, y))
    for _ in range(7):
        own(*batch)
    machine.counts.clear()
    own(*batch)
    assert machine.counts == {("copy", gpu.driver.stream.ptr): 1, "replay": 1}
    assert gpu.driver.stream.queue  # the host has gone on


def test_a_graph_is_not_replayed_on_other_weights_or_another_arena(libraries):
    x, layers = lz.randn(6, 4), [nn.Linear(4, 5) for _ in range(2)]
    for turn in range(12):
        layer = layers[turn % 2]
        if turn == 6:
            (lz.randn(1500, 4) @ lz.randn(4, 1500)).sum().item()
        expected = x.numpy() @ layer.weight.numpy().T + layer.bias.numpy()
        assert_allclose(layer(x).numpy(), expected, atol=1e-5)


def test_fit_gives_the_same_bits_twice_and_learns():
    x = np.random.default_rng(0).normal(size=(96, 8)).astype(np.float32)
    first = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 2))
    runs = []
    for model in (copy.deepcopy(first), first):
        lz.manual_seed(1)
        batches = lz.data.DataLoader((x, (x[:, 0] > 0).astype(int)), batch_size=12, shuffle=True)
        opt = optim.Adam(model, lr=0.03)
        history = lz.fit(model, batches, F.cross_entropy, opt, epochs=4, progress=False)
        runs.append(model[0].weight.numpy())
    assert_array_equal(*runs)
    assert history["loss"][-1] < 0.3


def test_each_gpu_has_its_own_kernels_and_memory(machine):
    x = lz.tensor([1.0, 2.0], requires_grad=True)
    y = (x * 2).cuda(1) * 3
    y.sum().backward()
    assert (y.device, x.grad.device, x.grad.tolist()) == ("cuda:1", "cuda:0", [6, 6])
    with pytest.raises(lz.DeviceError, match="different devices"):
        x + y


def test_each_device_has_its_own_plan_of_a_loops_step(machine):
    def outputs(device):
        lz.manual_seed(0)
        return nn.GRU(3, 4, device=device)(lz.ones(5, 2, 3, device=device))[0].detach().numpy()

    expected = outputs("cpu")
    for device in ("cuda:0", "cuda:1"):
        assert_allclose(outputs(device), expected, atol=1e-6)
