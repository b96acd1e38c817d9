"""Promise 4: memory is bounded."""

import gc
import sys
import weakref

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.core import programs
from lazulite.core.cache import Cache
from lazulite.core.recording import tape
from lazulite.core.tensors.history import GradNode
from lazulite.nn import functional as F


@pytest.fixture
def no_collector():
    """Whatever is part of a reference cycle stays."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_training_with_a_running_total_and_changing_batches_keeps_nothing(no_collector):
    model, total = nn.Linear(3, 2), 0
    opt = optim.Adam(model)

    def train(steps):
        nonlocal total
        for step in range(steps):
            rows = 2 + step % 3
            opt.zero_grad()
            loss = F.cross_entropy(model(lz.tensor([[1.0] * 3] * rows)), lz.tensor([0] * rows))
            total += loss
            loss.backward()
            opt.step()
        return len(gc.get_objects())

    before = train(300)
    assert train(1_500) - before < 300
    with pytest.raises(RuntimeError, match="released"):
        total.backward()


@pytest.mark.parametrize("fails", [False, True])
def test_tensors_views_and_history_form_no_cycle(fails, engine, no_collector):
    def run():
        w = lz.ones(4, requires_grad=True)
        y = w.exp()
        y[1:].mul_(w[:3])
        y[lz.tensor([9 if fails else 0])].sum().backward(retain_graph=True)
        held = [w, y, w._current(), y._current(), w.grad._current()]
        try:
            lz.sync()
        except IndexError:
            assert fails
        return [weakref.ref(x) for x in held]

    assert [ref() for ref in run()] == [None] * 5


def test_a_loop_that_never_reads_is_flushed(interpreter):
    x = lz.zeros(1)
    for _ in range(2 * tape.HARD_VALUES):
        x = x + 1
        assert len(tape.local.tape.slots) <= tape.HARD_VALUES + 2
    assert x.item() == 2 * tape.HARD_VALUES


def test_batches_do_not_pile_up_behind_a_total(interpreter, monkeypatch):
    monkeypatch.setattr("lazulite.core.tensors.tensor.HARD_BYTES", 40_000)
    total, batches = lz.zeros(()), weakref.WeakSet()
    for _ in range(100):
        x = lz.tensor(np.ones(1_000, np.float32))
        batches.add(x._current())
        total += x.sum()
        assert len(batches) <= 12
    assert total.item() == 100_000


def test_detaching_frees_history(interpreter, no_collector):
    y = lz.ones(2, requires_grad=True).exp()
    saved = weakref.ref(y._current())
    y = (y * y).detach()
    lz.sync()
    assert saved() is None


def test_a_cache_keeps_what_is_in_use_and_drops_the_rest():
    cache = Cache(10)
    cache.put("hot", 1)
    for key in range(100):
        cache.put(key, 1)
        assert cache.get("hot")
    assert not any(cache.get(key) for key in range(80))


@pytest.mark.parametrize("term", [lambda w: w.sum(), lambda w: w * 2, lambda w: w.t()[1:] + 1])
@pytest.mark.parametrize("hooked", [False, True])
def test_a_total_of_results_that_saved_nothing_stays_small(term, hooked, interpreter, no_collector):
    w, total = lz.ones(2, 2, requires_grad=True), 0
    made_once = w.t()
    if hooked:
        w.register_hook(lambda grad: grad)

    def train(steps):
        nonlocal total
        for _ in range(steps):
            part = term(made_once)
            part.sum().backward()
            total += part
            lz.sync()
        return sum(isinstance(x, GradNode) for x in gc.get_objects())

    before = train(3)
    total.sum().backward()  # as PyTorch allows
    assert train(150) <= before
    with pytest.raises(RuntimeError, match="released"):
        total.sum().backward()


@pytest.mark.parametrize("loop", ["accumulation", "functional", "evaluation"])
def test_a_loop_leaves_few_large_passes_pending(loop, interpreter, monkeypatch):
    monkeypatch.setattr(tape, "SOFT_BYTES", 10_000)
    model, total = nn.Linear(100, 100), 0
    for _ in range(8):
        with lz.set_grad_enabled(loop != "evaluation"):
            x = lz.ones(50, 100)
            loss = (x @ model.weight if loop == "functional" else model(x)).mean()
        if loop != "evaluation":
            loss.backward()
        total += loss.detach()
        assert sum(value.spec.shape == (50, 100) for value in tape.local.tape.slots) <= 4


def test_no_finalizer_runs_python_during_a_step(interpreter):
    """Python drops an exception in a finalizer, so Ctrl-C would be lost there."""
    model = nn.Linear(3, 2)
    opt, called = optim.Adam(model), set()

    def note(frame, event, arg):
        if event == "call" and frame.f_code.co_name in ("__del__", "remove", "_remove"):
            called.add(frame.f_code.co_qualname)

    gc.collect()
    try:
        sys.setprofile(note)
        for rows in range(1, 5):
            model(lz.ones(rows, 3)).sum().backward()
            opt.step_and_zero_grad()
    finally:
        sys.setprofile(None)
    assert not called


def test_ctrl_c_in_a_finalizer_of_the_compiler_is_raised(monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    backend = lz.get_default_device().backend
    compile = backend.compile
    monkeypatch.setattr(backend, "compile", lambda job: Interrupted() and compile(job))
    with programs.engine("compiler"):
        x = lz.ones(3, 1, 4, 1, 5).tan()
        with pytest.raises(KeyboardInterrupt):
            lz.sync()
        monkeypatch.undo()
        np.testing.assert_allclose(x.numpy(), np.tan(1), rtol=1e-6)
