"""`fit` runs the Python of every step, as a plain loop does."""

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.nn import functional as F

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(203, 16)).astype(np.float32), rng.integers(2, size=203)


@pytest.mark.parametrize(
    ("owner", "name"), [(nn.ReLU, "forward"), (optim.Adam, "step"), (F, "relu")]
)
def test_a_patch_on_the_library_runs_at_every_step(owner, name, monkeypatch):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or method(*args))
    model = nn.Sequential(nn.Linear(16, 2), nn.ReLU() if owner is not F else F.relu)
    lz.fit(model, (X, Y), F.cross_entropy, optim.Adam(model), 2, batch_size=10, progress=False)
    assert len(calls) == 42


def test_an_overridden_step_can_read_the_gradients():
    seen = []

    class Logging(optim.SGD):
        def step(self):
            super().step()
            seen.append(model.weight.grad is not None)

    model = nn.Linear(16, 2)
    lz.fit(model, (X, Y), F.cross_entropy, Logging(model, 0.1), progress=False)
    assert seen == [True] * 4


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
