"""Promise 3 for steps of several flushes, and for signal handlers that arrive within one."""

import itertools

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.core import programs
from lazulite.core.compiling import compiling
from lazulite.core.recording.tape import local
from lazulite.nn import functional as F
from tests.promises.test_errors import interrupted


class Tracking(nn.Module):
    """Keeps buffers in each of the ways that models do."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        for name in ("written", "rebound", "through_data"):
            self.register_buffer(name, lz.zeros(3))

    def forward(self, x):
        y = self.norm(self.linear(x))
        mean = x.mean(0)
        self.written.mul_(0.5).add_(mean)
        self.through_data.data[1:] += mean[1:]
        self.rebound = self.rebound + mean
        return y


def state_of(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


def passes(model, labels, reads):
    for label in labels:
        out = model(lz.randn(4, 3))
        if reads:
            out.sum().item()
        F.cross_entropy(out, lz.full((4,), label)).backward()


@pytest.mark.parametrize("labels", [[9], [0, 9], [9, 0]])
@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_failed_step_restores_every_buffer_and_keeps_earlier_steps(
    labels, reads, by_hand, engine
):
    model = Tracking()
    opt = optim.Adam(model)

    def step(labels):
        model.zero_grad()
        passes(model, labels, reads)
        if by_hand:
            with lz.no_grad():
                for param in model.parameters():
                    param -= 0.1 * param.grad
        else:
            opt.step()
        lz.sync()

    step([0])
    step([1, 2])
    before = state_of(model)
    assert before["norm.num_batches_tracked"] == 3
    with pytest.raises(IndexError, match="9"):
        step(labels)
    assert state_of(model) == before
    step([0])
    assert state_of(model)["norm.num_batches_tracked"] == 4


@pytest.mark.parametrize("history", [False, True])
def test_an_error_does_not_take_back_passes_that_were_no_part_of_its_step(history, interpreter):
    model = Tracking()
    with lz.set_grad_enabled(history):
        for _ in range(3):
            model(lz.randn(4, 3)).sum().item()
        with pytest.raises(IndexError):
            F.cross_entropy(model(lz.randn(4, 3)), lz.full((4,), 9)).item()
    assert model.norm.num_batches_tracked.item() == 3


def test_loaded_buffers_outlast_a_failed_first_step(interpreter):
    trained, model = Tracking(), Tracking()
    trained(lz.randn(4, 3))
    model(lz.randn(4, 3))
    model.load_state_dict(trained.state_dict())
    with pytest.raises(IndexError):
        passes(model, [9], reads=True)
        lz.sync()
    assert state_of(model) == state_of(trained)


@pytest.mark.cpu  # a GPU refuses a read while a step is being sent to it
def test_a_signal_handler_sees_a_whole_step_at_any_moment():
    """Each step takes the same amount from every weight, and counts itself in Adam's state."""
    model = nn.ParameterList([lz.zeros(2), lz.zeros(1)])
    opt, seen = optim.Adam(model, lr=1), []

    def step():
        opt.zero_grad()
        (model[0].sum() + model[1].sum()).backward()
        opt.step()

    def handler():
        weights = [w for x in model.state_dict().values() for w in x.tolist()]
        counts = [state["step"] for state in opt.state_dict()["state"].values()]
        seen.append({*(round(-w) for w in weights), *counts})

    with programs.engine("compiler"):
        for point in itertools.count():
            step()
            seen.clear()
            if not interrupted(step, point, handler):
                break
            handler()
            assert seen[0] in ({2 * point + 1}, {2 * point + 2}), point
            assert seen[1] == {2 * point + 2}, point
    assert point > 100


def test_a_signal_handler_can_save_while_a_composite_is_traced(tmp_path, interpreter):
    model, path = nn.Linear(2, 2), tmp_path / "model.safetensors"
    for point in itertools.count(0, 23):
        x = lz.ones((1,) * (point // 23 % 5) + (2 + point, 2))
        path.unlink(missing_ok=True)
        if not interrupted(lambda: model(x), point, lambda: lz.save(model, path)):  # noqa: B023
            break
        np.testing.assert_array_equal(lz.load(path)["weight"].numpy(), model.weight.numpy())
    assert point > 50


def test_a_signal_handler_that_interrupts_a_compile_does_not_compile(monkeypatch):
    """It would wait for ever for the threads that generate code."""
    x, seen = lz.ones(3), []
    lz.sync()

    def interrupted_compile(work):
        assert not seen
        seen.append("handler")
        with compiling():
            seen.append((x + 2).tolist())
        programs.run(work)

    with monkeypatch.context() as patch:
        patch.setattr(local.tape, "runner", interrupted_compile)
        with lz.profile() as profile:
            assert (x * 2).tolist() == [2, 2, 2]
    assert seen == ["handler", [3, 3, 3]]
    assert len(profile.flushes) == 1  # the handler's flush went straight to the interpreter


def test_a_mask_that_a_failed_step_restores_selects_as_it_did_before():
    class Flipping(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)
            self.register_buffer("mask", lz.tensor([True, False, False]))

        def forward(self, x):
            self.mask.copy_(~self.mask)
            return self.linear(x)[self.mask]

    model = Flipping()
    with pytest.raises(IndexError):
        F.cross_entropy(model(lz.ones(3, 3)), lz.tensor([0, 7])).item()
    assert model.mask.tolist() == [True, False, False]
    assert lz.arange(3)[model.mask].tolist() == [0]
