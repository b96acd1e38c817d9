"""`fit(..., capture=True)` against the same run without it."""

import numpy as np
import pytest

import lazulite as lz
import lazulite.nn.functional as F
from lazulite import nn, optim
from lazulite.backends.cpu import linker

ROWS = 8 * 30


def trained(capture, bad=None, rows=ROWS, **options):
    lz.manual_seed(0)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, 4)).astype(np.float32), rng.integers(3, size=rows)
    if bad is not None:
        y[8 * bad] = 7
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Dropout(0.2), nn.Linear(6, 3))
    opt = optim.Adam(model)
    schedule = optim.lr_scheduler.OneCycleLR(opt, 0.02, 2 * -(-rows // 8))
    data = lz.data.DataLoader((x, y), 8, shuffle=bad is None)
    options |= {"scheduler": schedule, "metrics": lz.metrics.Accuracy(), "progress": False}
    try:
        history = lz.fit(model, data, F.cross_entropy, opt, 2, capture=capture, **options)
    except IndexError:
        history = {"loss": [-1], "accuracy": [-1]}
    counts = [state["step"] for state in opt.state.values()]
    ends = [history["loss"], history["accuracy"], counts, [opt.lr], lz.rand(2).numpy()]
    return np.concatenate([*(p.detach().numpy().ravel() for p in model.parameters()), *ends])


@pytest.fixture
def trips(monkeypatch):
    found, repeat = [], linker.repeat
    monkeypatch.setattr(linker, "repeat", lambda *args: (found.append(args[2]), repeat(*args)))
    return found


@pytest.mark.cpu
def test_many_steps_in_one_call_give_the_plain_results(trips):
    np.testing.assert_allclose(trained(True), trained(False), atol=2e-5)
    assert max(trips) == 30


@pytest.mark.cpu
def test_a_bad_label_stops_at_its_own_step(trips):
    for bad in (16, 17):
        captured = trained(True, bad)
        np.testing.assert_allclose(captured, trained(False, bad), atol=2e-5)
        assert captured[-4] == bad
    assert max(trips) > 20


@pytest.mark.cpu
def test_ctrl_c_ends_after_whole_steps(monkeypatch):
    seen, repeat = [], linker.repeat

    def interrupted(*args):
        repeat(*args)
        raise KeyboardInterrupt

    class Noting(lz.train.Callback):
        def after_error(self, run):
            seen.append([p.detach().numpy() for p in run.model.parameters()])
            seen.append([state["step"] for state in run.optimizer.state.values()])

    monkeypatch.setattr(linker, "repeat", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trained(True, bad=20, callbacks=[Noting()])
    trained(False, bad=20, callbacks=[Noting()])
    assert seen[1] == seen[3] == [20] * 4
    for captured, plain in zip(seen[0], seen[2], strict=True):
        np.testing.assert_allclose(captured, plain, atol=2e-5)


def test_checkpoints_callbacks_and_a_last_short_batch(tmp_path, trips):
    steps = []

    class Counting(lz.train.Callback):
        def after_step(self, run):
            steps.append(run.step)

    with lz.core.programs.engine("interpreter"):
        plain = trained(False, rows=43)
        watched = trained(True, rows=43, callbacks=[Counting()])
        saved = trained(True, rows=43, checkpoint=tmp_path, checkpoint_every=4)
    np.testing.assert_allclose([watched, saved], [plain, plain], atol=2e-5)
    assert steps == list(range(1, 13))


def test_a_scheduler_of_the_users_own_follows_every_step():
    class Counting:
        steps = 0

        def step(self):
            self.steps += 1

    scheduler, data = Counting(), (lz.randn(ROWS, 4), lz.randint(3, (ROWS,)))
    options = {"scheduler": scheduler, "schedule_every": "step", "progress": False}
    lz.fit(nn.Linear(4, 3), data, F.cross_entropy, batch_size=8, capture=True, **options)
    assert scheduler.steps == ROWS // 8


def test_a_captured_run_resumes_from_the_middle_of_an_epoch(tmp_path):
    class Failing(lz.train.Callback):
        def after_step(self, run):
            if run.step == 11:
                raise IndexError

    trained(True, checkpoint=tmp_path, checkpoint_every=10, callbacks=[Failing()])
    resumed = trained(True, checkpoint=tmp_path, resume=True)
    np.testing.assert_allclose(resumed, trained(True), atol=1e-6)


@pytest.mark.cpu
@pytest.mark.parametrize("rows", [slice(None), slice(70, None), slice(None, None, 2)])
def test_large_batches_of_views_take_many_steps_in_one_call(trips, rows):
    def weights(capture):
        lz.manual_seed(0)
        x, y, model = lz.randn(1500, 800), lz.randint(3, (1500,)), nn.Linear(800, 3)
        data = lz.data.DataLoader((x[rows], y[rows]), 64, shuffle=True)
        opt = optim.SGD(model, lr=0.01)
        lz.fit(model, data, F.cross_entropy, opt, 3, capture=capture, progress=False)
        return model.weight.detach().numpy()

    np.testing.assert_allclose(weights(True), weights(False), atol=1e-6)
    assert max(trips) > 5
