"""Naming devices, moving between them, and what happens when they meet."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn, optim
from lazulite.core import devices, programs
from lazulite.data import DataLoader
from lazulite.metrics import AUC, MAE, Accuracy
from lazulite.nn import functional as F

pytestmark = pytest.mark.usefixtures("interpreter")

X = np.random.default_rng(0).normal(size=(12, 4))  # float64, as NumPy's default is
Y = (X[:, 0] > 0).astype(np.int64)


def network(**options):
    lz.manual_seed(0)
    layers = nn.Linear(5, bias=False, **options), nn.BatchNorm1d(**options), nn.Dropout(0.2)
    return nn.Sequential(*layers, F.relu, nn.Linear(2, **options))


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(X), Y).backward()
        optimizer.step()


def assert_same_state(model, expected):
    for key, x in expected.state_dict().items():
        assert_allclose(model.state_dict()[key].numpy(), x.numpy(), rtol=1e-3, atol=1e-5)


def test_names(other):
    assert lz.device("cpu:0") is lz.device() is lz.ones(1).device
    assert lz.device(other.type, other.index or 0) is lz.device(str(other)) is other
    assert other == other.type != lz.device("cpu")
    assert isinstance(other, lz.device)
    assert repr(lz.device("cpu")) == "device(type='cpu')"
    for name in ("gpu", "cpu:1", "mps:1", "cuda:-1", "cuda:x", "", -1, 0.5, True):
        with pytest.raises(lz.DeviceError, match="not a device"):
            lz.device(name)
    with pytest.raises(lz.DeviceError, match="cuda:999"):
        lz.ones(1).cuda(999)


def test_the_preferred_device_is_the_fastest_that_is_there(other, monkeypatch):
    monkeypatch.setattr(devices, "device_count", lambda kind: kind in ("cpu", other.type))
    assert lz.preferred_device() is other
    assert getattr(lz, other.type).is_available()
    monkeypatch.setattr(devices, "device_count", lambda kind: kind == "cpu")
    assert lz.preferred_device() == "cpu"
    assert not (lz.cuda.is_available() or lz.mps.is_available())


@pytest.mark.skipif(lz.preferred_device() != "cpu", reason="needs a machine without a GPU")
def test_looking_for_a_gpu_imports_no_library():
    script = f"import sys; sys.path = {sys.path}; import lazulite; lazulite.preferred_device()\n"
    script += "sys.exit(any(name in sys.modules for name in ('cupy', 'llvmlite', 'mlx')))"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda **on: lz.tensor([1, 2], **on),
        lambda **on: lz.tensor(lz.ones(2), **on),
        lambda **on: lz.ones(2, **on),
        lambda **on: lz.full((2,), lz.tensor(3.0), **on),
        lambda **on: lz.arange(0, 1, 0.25, **on),
        lambda **on: lz.linspace(0, 1, 3, **on),
        lambda **on: lz.eye(2, **on),
        lambda **on: lz.rand(3, **on),
        lambda **on: lz.randint(9, (3,), **on),
        lambda **on: lz.randperm(5, **on),
        lambda **on: lz.randn_like(lz.zeros(3, **on)),
        lambda **on: lz.zeros(3, **on).new_full((2,), 4),
        lambda **on: lz.zeros(3, **on).uniform_(),
        lambda **on: lz.zeros(3, **on).bernoulli(0.5),
        lambda **on: lz.ones(3, **on).multinomial(2),
        lambda **on: nn.LSTM(2, 3, **on).weight_hh_l0,
        lambda **on: nn.Embedding(2, 3, **on).weight,
        lambda **on: nn.MultiheadAttention(2, 1, **on).in_proj_weight,
        lambda **on: nn.Transformer.generate_square_subsequent_mask(3, **on),
    ],
)
def test_a_new_tensor_is_where_it_was_asked_for_and_the_same_everywhere(make, other):
    made = []
    for default, options in [("cpu", {}), ("cpu", {"device": other}), (other, {})]:
        lz.set_default_device(default)
        lz.manual_seed(1)
        made.append(make(**options))
    assert [x.device for x in made] == ["cpu", other, other]
    for x in made[1:]:
        assert_allclose(x.numpy(), made[0].numpy(), rtol=1e-5, strict=True)


def test_mixing_devices_raises_at_once_and_loses_nothing(other):
    here, there = lz.ones(2) * 2, lz.ones(2, device=other) * 3
    for mix in (lambda: here + there, lambda: there.add_(here), lambda: lz.cat([there[:1], here])):
        with pytest.raises(lz.DeviceError, match=rf"different devices.* on {other}"):
            mix()
    with pytest.raises(lz.DeviceError, match=r"in: Sequential.0, Linear"):
        nn.Sequential(nn.Linear(2, 2))(there)
    assert (here.tolist(), there.tolist()) == ([2, 2], [3, 3])


def test_numbers_arrays_and_indices_follow_the_tensor(other):
    x, scale = lz.arange(3.0, device=other), lz.tensor(2.0, requires_grad=True)
    found = [scale * x, x * np.full(3, 2.0), (2 * x)[[0, 1, 2]], (2 * x)[lz.arange(3)]]
    assert all(y.device is other and y.tolist() == [0, 2, 4] for y in found)
    found[0].sum().backward()
    assert (scale.grad.device, scale.grad.item()) == ("cpu", 3)


def test_a_write_never_moves_its_target(other):
    here, there, total = lz.zeros(3), lz.zeros(3, device=other), lz.tensor(1.0)
    there.copy_(lz.arange(3))
    there[1:] = lz.tensor([5.0, 6.0])
    here[1:].copy_(there[1:])
    total += there.sum()
    assert (there.device, here.device, total.device) == (other, "cpu", "cpu")
    assert (there.tolist(), here.tolist(), total.item()) == ([0, 5, 6], [0, 5, 6], 12)


def test_gradients_cross_devices_to_any_order(other):
    assert lz.grad(lz.grad(lambda x: (x.to(other) ** 3).cpu()))(2.0).item() == 12
    x = lz.ones(2, requires_grad=True)
    there = x.to(other)
    for _ in range(2):  # the move saves nothing, so it serves again
        (there * there).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [4, 4])


def test_a_gradient_is_on_its_tensors_device_though_nothing_was_saved(other):
    here, there = (lz.ones(2, device=name, requires_grad=True) for name in ("cpu", other))
    first, second = there.sum(), here.sum()
    first.backward()
    lz.autograd.backward([second, there.sum()])
    assert (here.grad.device, there.grad.device) == ("cpu", other)
    assert (here.grad.tolist(), there.grad.tolist()) == ([1, 1], [2, 2])


def test_the_same_work_on_two_devices_is_two_programs(other):
    with programs.engine("compiler"):
        for name in ("cpu", other) * 2:
            x = lz.ones(3, device=name)
            lz.sync()
            assert x.device == name


def test_a_tensor_keeps_its_device_after_an_error_and_in_another_thread(other):
    bad = lz.ones(2, device=other)[[7]]
    with pytest.raises(IndexError, match="index 7"):
        lz.sync()
    pending = lz.ones(2, device=other) + 1
    with ThreadPoolExecutor(1) as pool:
        doubled = pool.submit(lambda: pending * 2).result()
    assert lz.ones(1).item() == 1
    assert (bad.device, doubled.device, doubled.tolist()) == (other, other, [4, 4])


@pytest.mark.parametrize("after", [0, 2])
def test_a_model_moves_at_any_time_and_its_optimizer_follows(after, other):
    expected = network()
    train(expected, optim.Adam(expected, lr=0.01), 4)
    model = network()
    optimizer = optim.Adam(model, lr=0.01)
    train(model, optimizer, after)
    assert model.to(other) is model
    assert all(p.grad is None or p.grad.device is other for p in model.parameters())
    train(model, optimizer, 4 - after)
    assert {x.device for x in model.state_dict().values()} == {other}
    assert {state["exp_avg"].device for state in optimizer.state.values()} == {other}
    assert_same_state(model, expected)


def test_a_complex_parameter_moves_with_its_gradient(other):
    model = nn.ParameterList([lz.tensor([3 + 4j])])
    weight = model[0]
    weight.abs().sum().backward()
    model.to(other)
    assert (model[0] is weight, weight.device, weight.grad.device) == (True, other, other)
    weight.abs().sum().backward()
    assert_allclose(weight.grad.numpy(), [1.2 + 1.6j], rtol=1e-6)


def test_one_optimizer_serves_a_model_on_two_devices(other):
    def trained(device):
        lz.manual_seed(0)
        model = nn.Sequential(nn.Linear(3), lambda x: x.to(device), nn.Linear(2, device=device))
        optimizer = optim.SGD(model, lr=0.1, momentum=0.9)
        train(model, optimizer, 3)
        optimizer.zero_grad()
        with pytest.raises(IndexError):
            F.cross_entropy(model(X), Y + 5).backward()
            optimizer.step()
        return model

    assert_same_state(trained(other), trained("cpu"))


def test_copies_keep_the_device_and_files_take_the_one_asked_for(other, tmp_path):
    x = lz.tensor([1.0, 2.0], device=other)
    assert repr(x) == f"tensor([1., 2.], device='{other}')"
    assert copy.deepcopy(x).device is pickle.loads(pickle.dumps(x)).device is other
    assert pickle.loads(pickle.dumps(nn.Linear(2, device=other)))(X).device is other

    model, path = network(device=other), tmp_path / "model.safetensors"
    model(X)
    lz.save(model, path)
    for options, device in [
        ({}, "cpu"),
        ({"device": other}, other),
        ({"map_location": other}, other),
    ]:
        assert all(x.device == device for x in lz.load(path, **options).values())
    for twin in (network(), network(device=other)):
        before = twin[0].weight.device
        twin.load_state_dict(lz.load(path))
        assert twin[0].weight.device is before
        assert_same_state(twin, model)


@pytest.mark.parametrize("as_default", [False, True])
def test_fit_evaluate_and_predict_take_batches_to_the_model(as_default, other, tmp_path):
    def run(device, folder):
        lz.set_default_device(device if as_default else "cpu")
        model, data = network().to(device), DataLoader((X, Y), batch_size=4, shuffle=True)
        for epochs in (1, 2):
            settings = {"metrics": [Accuracy()], "checkpoint": tmp_path / folder, "resume": True}
            lz.fit(model, data, F.cross_entropy, optim.Adam(model), epochs, **settings)
        scores = lz.evaluate(model, data, metrics=[Accuracy(), AUC()], loss=F.cross_entropy)
        return [*scores.values(), *lz.predict(model, X).flat, MAE()(model(X), X[:, :2])]

    assert_allclose(run(other, "there"), run("cpu", "here"), rtol=1e-3, atol=1e-5)
