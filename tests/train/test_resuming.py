"""A run that is interrupted or killed resumes to the same bits as an unbroken one."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.data import DataLoader, RandomSampler
from lazulite.files import FormatError
from lazulite.files.structure import Parts, put_together
from lazulite.nn import functional as F
from lazulite.train import Callback

SCRIPT = Path(__file__).with_name("resumable.py")
FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1.safetensors"
NAME = "checkpoint.safetensors"
train, Ragged, X, Y = map(runpy.run_path(os.fspath(SCRIPT)).get, ("train", "Ragged", "X", "Y"))


class CtrlC(Callback):
    def __init__(self, every=1, presses=1, number=signal.SIGINT):
        self.every, self.presses, self.number = every, presses, number

    def after_step(self, run):
        for _ in range(self.presses if run.step % self.every == 0 else 0):
            signal.raise_signal(self.number)


def until_done(attempt):
    """The result, and how many times Ctrl-C came before it."""
    for interruptions in range(100):
        try:
            return attempt(interruptions), interruptions
        except KeyboardInterrupt:
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    raise AssertionError("the run makes no progress")


@pytest.mark.cpu
def test_killed_at_random_moments_it_ends_with_the_same_bits(tmp_path):
    def start():
        paths = os.pathsep.join([os.fspath(Path(lz.__file__).parents[1]), *sys.path])
        env = {**os.environ, "PYTHONPATH": paths}
        return subprocess.Popen([sys.executable, SCRIPT, broken], stdout=subprocess.PIPE, env=env)

    whole, broken = repr(train(None, epochs=20)), tmp_path
    rng, kills = np.random.default_rng(), 0
    while kills < 4 and not (broken / "result").exists():
        with start() as process:
            next((line for line in process.stdout if line.startswith(b"Epoch")), None)
            time.sleep(rng.uniform(0, 0.04))
            process.kill()
        kills += process.returncode != 0
    with start() as process:
        assert process.stdout.read().startswith(b"Resuming")
    assert kills
    assert (broken / "result").read_text() == whole
    assert sorted(os.listdir(broken)) == [NAME, "result"]


def test_ctrl_c_after_every_step_changes_no_bit(tmp_path):
    # Only the first attempt's seed can matter.
    found = until_done(lambda n: train(tmp_path, seed=n, callbacks=[CtrlC()]))
    assert found == (train(None), 18)


@pytest.mark.parametrize("kind", ["iterable", "own generator", "sampler", "stream"])
def test_other_data_resumes_in_the_middle_of_an_epoch(kind, tmp_path, interpreter):
    def data():
        own = lz.Generator().manual_seed(1)
        if kind == "sampler":
            return DataLoader((X, Y), 12, sampler=RandomSampler(X, generator=own))
        if kind == "stream":
            return DataLoader(Ragged(), None)
        return Ragged() if kind == "iterable" else DataLoader((X, Y), 12, True, generator=own)

    found = until_done(lambda n: train(tmp_path, data(), seed=n, callbacks=[CtrlC()], accumulate=2))
    assert found == (train(None, data(), accumulate=2), 6)


def test_weights_that_a_short_batch_repacked_resume_in_that_layout(tmp_path):
    rng = np.random.default_rng(0)
    data = rng.random((68, 6, 12, 12), np.float32), rng.integers(10, size=68)

    def attempt(folder, **options):
        lz.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(6, 16, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(10))
        lz.fit(model, data, F.cross_entropy, None, 3, checkpoint=folder, progress=False, **options)
        return [param.numpy().tobytes() for param in model.parameters()]

    found = until_done(lambda _: attempt(tmp_path, resume=True, callbacks=[CtrlC(2)]))
    assert found == (attempt(None), 3)


@pytest.mark.cpu
def test_batches_of_many_sizes_resume_with_the_plans_that_they_had(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [(5, 40), (9, 300), (17, 33), (3, 7), (9, 290), (16, 64)]
    data = [
        (rng.random((*shape, 8), np.float32), rng.integers(4, size=shape[0])) for shape in shapes
    ]

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = nn.GRU(8, 16, batch_first=True), nn.Linear(16, 4)

        def forward(self, x):
            return self.head(self.rnn(x)[0].mean(1))

    def attempt(folder, **options):
        lz.manual_seed(0)
        model, batches = Reader(), DataLoader(data, None)
        lz.fit(model, batches, F.cross_entropy, None, 2, checkpoint=folder, **options)
        return [param.numpy().tobytes() for param in model.parameters()]

    found = until_done(lambda _: attempt(tmp_path, resume=True, callbacks=[CtrlC()]))
    assert found == (attempt(None), 12)


def test_a_second_ctrl_c_acts_at_once(tmp_path, interpreter):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, callbacks=[CtrlC(8, presses=2)])
    assert lz.load(tmp_path / NAME)["step"] == 6


def test_sigterm_saves_as_ctrl_c_does_and_then_exits(tmp_path, interpreter, capsys):
    with pytest.raises(SystemExit) as ending:
        train(tmp_path, callbacks=[CtrlC(8, number=signal.SIGTERM)])
    assert (ending.value.code, lz.load(tmp_path / NAME)["step"]) == (143, 8)
    assert "saved at step 8" in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert train(tmp_path) == train(None)


def test_a_new_run_that_fails_at_once_leaves_the_old_one_resumable(tmp_path, interpreter):
    first = train(tmp_path)
    with pytest.raises(FloatingPointError):
        train(tmp_path, DataLoader((X * np.nan, Y), 8), resume=False)
    assert os.listdir(tmp_path) == [NAME]
    assert train(tmp_path) == first


def test_a_run_that_stopped_early_stays_stopped_with_its_best_weights(tmp_path, interpreter):
    options = {"epochs": 30, "early_stopping": 2, "validation": (X, (Y + 1) % 3)}
    first = train(tmp_path, **options)
    assert lz.load(tmp_path / NAME)["epoch"] < 30
    assert train(tmp_path, seed=1, **options) == first


def test_a_fresh_run_sets_an_old_checkpoint_aside(tmp_path, interpreter):
    for epochs in (1, 2, 3):
        train(tmp_path, epochs=epochs, resume=False)
    names = ["checkpoint.1.safetensors", "checkpoint.2.safetensors", NAME]
    assert [lz.load(tmp_path / name)["epoch"] for name in names] == [1, 2, 3]


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, interpreter):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, callbacks=[CtrlC()])
    with pytest.raises(FormatError, match="batch_size was 8, and is now 4"):
        train(tmp_path, DataLoader((X, Y), 4))
    options = {"checkpoint": tmp_path / "other", "resume": True, "progress": False}
    lz.fit(nn.Sequential(nn.Linear(3)), (X, Y), F.cross_entropy, **options)
    with pytest.raises(FormatError, match=r"(?s)cannot resume from .*weight: missing"):
        lz.fit(nn.Linear(3), (X, Y), F.cross_entropy, **options)
    lz.save(nn.Linear(1, 1), tmp_path / NAME)
    with pytest.raises(FormatError, match="not a checkpoint of version 1"):
        train(tmp_path)


def small_run(folder, epochs=3, **options):
    """The fixture is from this run, with Ctrl-C after its third step."""
    model = nn.Linear(1, 1)
    model.load_state_dict({"weight": np.zeros((1, 1)), "bias": np.zeros(1)})
    opt = optim.SGD(model, lr=0.1, momentum=0.5)
    options |= {"checkpoint": folder, "resume": True, "metrics": lz.metrics.MAE()}
    options |= {"scheduler": optim.lr_scheduler.StepLR(opt, 1, 0.5), "early_stopping": 5}
    data = DataLoader((X[:4, :1], 2 * X[:4, :1] + 1), 2)
    history = lz.fit(model, data, F.mse_loss, opt, epochs, progress=False, **options)
    return [model.weight.item(), model.bias.item(), *history["loss"], *history["mae"]]


def test_a_checkpoint_of_version_1_still_resumes(tmp_path, interpreter):
    shutil.copy(FIXTURE, tmp_path / NAME)
    resumed_at = []
    found = small_run(tmp_path, callbacks=[lambda run: resumed_at.append(run.step)])
    assert resumed_at == [4, 6]
    assert found == pytest.approx(small_run(tmp_path / "fresh"))


def test_mangled_checkpoints_resume_or_raise_a_format_error(tmp_path, interpreter):
    def slots(node):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield node, key
            if isinstance(child, dict | list) and len(child) < 100:
                yield from slots(child)

    parts = Parts()
    text, tensors = json.dumps(parts.take_apart(lz.load(FIXTURE))), parts.tensors
    junk = [None, -1, 10**30, 0.5, "x", [], [[1]], {"dict": []}, {"tensor": "model.bias"}]
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        structure, layouts = json.loads(text), {}
        node, key = (places := list(slots(structure)))[rng.integers(len(places))]
        node[key] = junk[rng.integers(len(junk))]
        if rng.random() < 0.1:
            layouts["model.weight"] = node[key]
        try:
            state = put_together(structure, dict(tensors))
        except ValueError:
            continue
        lz.save(state, tmp_path / NAME, {"checkpoint": 1, "layouts": layouts})
        try:
            small_run(tmp_path, epochs=0)
            outcomes.add("loaded")
        except FormatError:
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
