"""Promise 3 on a GPU, where a failed check is found later; and the errors of having no GPU."""

import contextlib
import copy
import inspect
import itertools
import sys

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends import cuda
from lazulite.backends.cuda.program import Compiled
from lazulite.backends.cuda.steps import Stretch
from lazulite.nn import functional as F
from tests.promises.test_errors import Training, ctrl_c, interrupted

X = np.eye(2, dtype=np.float32)


def plain(model, opt):
    state = [[x.tolist() if lz.is_tensor(x) else x for x in s.values()] for s in opt.state.values()]
    return [x.tolist() for x in model.parameters()], state


def step(model, opt, labels):
    opt.zero_grad()
    loss = F.cross_entropy(model(X), lz.as_tensor(labels))
    loss.backward()
    opt.step()
    return loss


LINE = inspect.getsourcelines(step)[1] + 2


@pytest.mark.parametrize(("before", "captured"), [(0, False), (3, False), (3, True)])
@pytest.mark.parametrize("found_by", ["step", "read", "sync"])
def test_a_bad_label_skips_its_step_and_the_next(before, captured, found_by):
    model = nn.Linear(2, 3)
    opt = optim.Adam(model, lr=0.1)
    own = (lz.capture if captured else lambda f: f)(lambda labels: step(model, opt, labels))
    good, bad = lz.tensor([0, 1]), lz.tensor([0, 7])
    for _ in range(before):
        own(good)
    twin = copy.deepcopy((model, opt))
    loss = own(bad)
    finders = {"step": lambda: own(good), "read": model.bias.numpy, "sync": lz.sync}
    line = "" if captured else LINE  # a captured step has the line of its call
    with pytest.raises(IndexError, match=f"(?s)label 7 .*test_errors.py., line {line}"):
        finders[found_by]()
    assert plain(model, opt) == plain(*twin)
    with pytest.raises(IndexError, match="earlier error"):
        loss.item()
    for pair in ((model, opt), twin):
        step(*pair, [2, 1])
    assert plain(model, opt) == plain(*twin)


def test_only_what_depends_on_a_bad_index_is_lost():
    x, count, bad = lz.tensor([1.0, 2.0]), lz.tensor(0), lz.tensor([7])
    good, picked = x + 1, x[bad]
    x[bad] = 0
    lz.core.recording.tape.local.tape.flush()
    later, spoiled = good * 2, picked * 2
    count += 1
    with pytest.raises(IndexError, match="index 7"):
        later.tolist()
    assert (x.tolist(), good.tolist(), later.tolist(), count.item()) == ([1, 2], [2, 3], [4, 6], 1)
    with pytest.raises(IndexError, match="earlier error"):
        spoiled.tolist()


def test_pending_work_on_a_value_that_then_fails():
    x = lz.tensor([1.0, 2.0])
    picked = x[lz.tensor([7])]
    lz.core.recording.tape.local.tape.flush()
    spoiled, good = picked * 2, x * 2
    with pytest.raises(IndexError, match="index 7"):
        x.tolist()
    with pytest.raises(IndexError, match="earlier error"):
        spoiled.tolist()
    assert good.tolist() == [2, 4]


@pytest.mark.parametrize("capture", [False, True])
def test_fit_counts_no_step_that_was_skipped(capture):
    labels = np.array([0] * 12 + [7] + [0] * 7)
    model = nn.Linear(2, 3)
    opt, batches = optim.Adam(model), lz.data.DataLoader((X.repeat(10, 0), labels), batch_size=2)
    with pytest.raises(IndexError, match="label 7"):
        lz.fit(model, batches, F.cross_entropy, opt, progress=False, capture=capture)
    assert {state["step"] for state in opt.state.values()} == {6}


def test_a_smaller_batch_works_after_running_out_of_memory(machine, monkeypatch):
    model = nn.Sequential(nn.Linear(2, 4000), nn.Tanh(), nn.Linear(4000, 3))
    opt = optim.Adam(model)
    step(model, opt, [0, 1])
    before = plain(model, opt)
    monkeypatch.setattr(machine, "capacity", machine.used + (20 << 20))
    with pytest.raises(MemoryError, match=r"(?s)cuda:0 is out of memory.*smaller batch"):
        opt.zero_grad()
        model(lz.ones(100_000, 2)).sum().backward()
        opt.step()
    assert plain(model, opt) == before
    step(model, opt, [0, 1])
    assert plain(model, opt) != before


def test_ctrl_c_while_launching_leaves_a_step_whole_or_absent(monkeypatch):
    monkeypatch.setattr(Stretch, "queued", lambda x, table, run: [s.queued(table) for s in x.steps])
    run, training, fired = Compiled.run, Training(), []

    def run_interrupted(*arguments):
        fired.append(interrupted(lambda: run(*arguments), point, ctrl_c))
        if fired[-1]:
            raise KeyboardInterrupt

    for point in itertools.count():
        training.step()
        before = training.read()
        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Compiled, "run", run_interrupted)
            training.step()
        assert training.read() in (before, before - 2), point
        if not fired[-1]:
            break
    assert point > 30


def test_what_is_missing_is_named(machine, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    with pytest.raises(lz.DeviceError, match="'cuda:2' is not available: the number of GPUs is 2"):
        lz.zeros(1, device="cuda:2")
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(lz.DeviceError, match="CUDA cannot start: cudaErrorInsufficientDriver"):
        cuda.Backend()
    monkeypatch.setattr(cuda.driver, "_has_driver", lambda: False)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(lz.DeviceError, match=r"driver is not installed.*lazulite\[cuda\]"):
        cuda.Backend()
    assert not lz.cuda.is_available()
    assert lz.preferred_device().type != "cuda"
