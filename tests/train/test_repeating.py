"""`fit` skips the Python of a step only where that changes nothing."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.core.replay import Replay
from lazulite.metrics import AUC, Accuracy
from lazulite.nn import functional as F
from lazulite.train import run

pytestmark = pytest.mark.usefixtures("replays")
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(203, 16)).astype(np.float32), rng.integers(2, size=203)


@pytest.fixture
def replays(monkeypatch):
    counted, replay = [], Replay.run

    def counting(self, scalars):
        replay(self, scalars)
        counted.extend([self] * self.finished)

    monkeypatch.setattr(Replay, "run", counting)
    return counted


def trained(layers, optimizer, labels=Y, one_cycle=False, **settings):
    lz.manual_seed(1)
    model = nn.Sequential(nn.Linear(16, 16), *layers(), nn.Linear(16, 2))
    opt = optimizer(model)
    scheduler = optim.lr_scheduler.OneCycleLR(opt, 0.01, 42) if one_cycle else None
    settings = {"metrics": [Accuracy()], "scheduler": scheduler, "progress": False} | settings
    history = lz.fit(model, (X, labels), F.cross_entropy, opt, 2, batch_size=10, **settings)
    steps = [state.get("step") for state in opt.state.values()]
    weights = [x.tolist() for x in model.state_dict().values()]
    return dict(history), weights, steps, lz.rand(3).tolist()


@pytest.mark.parametrize(
    ("layers", "optimizer", "settings"),
    [
        (lambda: [F.relu], lambda model: optim.SGD(model, 0.1), {}),
        (lambda: [nn.Dropout(0.5), nn.BatchNorm1d(16), nn.Dropout(0.1)], optim.Adam, {}),
        (lambda: [nn.Tanh()], optim.AdamW, {"one_cycle": True, "clip_grad_norm": 0.5}),
    ],
)
def test_repeated_steps_give_the_same_bits(layers, optimizer, settings, replays, monkeypatch):
    repeated = trained(layers, optimizer, **settings)
    assert len(replays) >= 30
    monkeypatch.setattr(run, "is_pure", lambda part: False)
    assert trained(layers, optimizer, **settings) == repeated


class Own(nn.ReLU):
    pass


def hooked():
    layer = nn.ReLU()
    layer.register_forward_hook(lambda *_: None)
    return [layer]


@pytest.mark.parametrize(
    ("layers", "settings"),
    [
        (lambda: [Own()], {}),
        (lambda: [lambda x: x.relu()], {}),
        (lambda: [nn.Linear(16, 16, activation=lambda x: x)], {}),
        (hooked, {}),
        (list, {"metrics": [AUC()]}),
    ],
)
def test_users_code_runs_every_time(layers, settings, replays):
    trained(layers, optim.Adam, **settings)
    assert not replays


@pytest.mark.parametrize(("kind", "name"), [(nn.ReLU, "forward"), (optim.Adam, "step")])
def test_a_patch_on_one_of_the_librarys_classes_runs_every_time(kind, name, monkeypatch):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args: calls.append(name) or method(*args))
    trained(lambda: [nn.ReLU()], optim.Adam)
    assert len(calls) == 42


def test_steps_are_repeated_although_the_weights_have_views(replays):
    model = nn.Sequential(nn.Linear(16, 2), nn.BatchNorm1d(2))
    views = model.state_dict()
    lz.fit(model, (X, Y), F.cross_entropy, batch_size=10, progress=False)
    assert len(replays) >= 15
    assert views["0.weight"].tolist() == model[0].weight.tolist()


@pytest.mark.parametrize("read", [lambda w: w.numpy(), lambda w: (w + 0).numpy()])
def test_another_thread_never_sees_half_a_repeated_step(read):
    """All the weights are equal after each step."""
    model, data = nn.Linear(512, 512, bias=False), (np.ones((1000, 512), np.float32),) * 2
    nn.init.zeros_(model.weight)
    lz.sync()
    opt, seen = optim.SGD(model, lr=1e-3), []
    with ThreadPoolExecutor(1) as executor:
        done = executor.submit(lz.fit, model, data, F.l1_loss, opt, 3, batch_size=2, progress=False)
        while not wait([done], timeout=0.003).done:
            seen.append(np.ptp(read(model.weight)))
    assert done.result()
    assert set(seen) == {0}


def test_a_run_that_is_stopped_between_repeated_steps_counts_them_all(monkeypatch):
    """As when a timer or a signal handler stops it."""
    runs, replay = [], Replay.run

    class Noting(lz.train.Callback):
        def before_fit(self, run):
            runs.append(run)

    monkeypatch.setattr("lazulite.train.repeating._MOMENT", 60)
    monkeypatch.setattr(Replay, "run", lambda *args: (replay(*args), runs[0].stop()))
    model = nn.Linear(16, 2)
    opt = optim.Adam(model)
    lz.fit(model, (X, Y), F.cross_entropy, opt, batch_size=10, callbacks=[Noting()], progress=False)
    assert runs[0].step == opt.state[model.weight]["step"] == 20


def test_a_bad_label_in_a_repeated_step_is_named():
    labels = Y.copy()
    labels[150] = 7
    with pytest.raises(IndexError, match="label 7"):
        trained(lambda: [nn.Dropout()], optim.Adam, labels)


def test_gradients_are_stored_only_for_a_callback_that_could_read_them():
    seen = []

    class Watching(lz.train.Callback):
        def after_step(self, run):
            seen.append(run.model.weight.grad is not None)

    model = nn.Linear(16, 2)
    lz.fit(model, (X, Y), F.cross_entropy, progress=False)
    assert model.weight.grad is None
    lz.fit(model, (X, Y), F.cross_entropy, progress=False, callbacks=[Watching()])
    assert seen == [True] * 4
