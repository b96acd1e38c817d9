"""Promise 1: deferred work is invisible, except to a clock."""

import copy
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends.interpreter import Interpreted
from lazulite.core import programs
from lazulite.core.recording.tape import local
from lazulite.nn import functional as F


@pytest.mark.parametrize("seed", range(3))
def test_a_loop_follows_its_rates_and_branches_wherever_it_is_read(seed):
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    expected, settings = rng.normal(size=3), {"decay": 0.0}
    w = nn.Parameter(lz.tensor(expected))
    opt, batch = optim.SGD([w], lr=1), np.zeros(3)

    def maybe_read(x):
        if choices.random() < 0.1:
            x.numpy()
        return x

    for step in range(40):
        opt.param_groups[0]["lr"] = lr = choices.choice([0.0, 0.01, 0.1])
        settings["decay"] = choices.choice([0.0, 1.0, lr])  # equal numbers stay apart
        batch[:] = given = rng.normal(size=3)
        error = maybe_read(w - batch if step % 3 else w + batch)
        batch[:] = np.nan
        opt.zero_grad()
        maybe_read((error * error + settings["decay"] * w).sum()).backward()
        maybe_read(w.grad)
        opt.step()
        expected -= lr * (2 * (expected + (-given if step % 3 else given)) + settings["decay"])
    assert_allclose(w.numpy(), expected)
    assert programs.by_key.recent, "the loop never reached compiled programs"


def test_one_program_tells_shared_operands_from_equal_ones(engine):
    a, b = lz.tensor([1.0]), lz.tensor([5.0])
    assert [(x - y).item() for x, y in [(a, a), (a, b), (b, a), (b, b)]] == [0, -4, 4, 0]


def test_a_wrong_shape_raises_at_its_line_and_spoils_nothing():
    pending = lz.ones(2) + 1
    with pytest.raises(lz.ShapeError):
        pending + lz.ones(3)
    assert pending.tolist() == [2, 2]


def test_nothing_recurses_over_a_deep_graph(interpreter):
    x = w = lz.ones(2, requires_grad=True)
    for _ in range(5_000):
        x = -x
    x.sum().backward(retain_graph=True)
    assert w.grad.tolist() == [1, 1]
    del x


def test_a_tensor_may_be_pending_in_a_live_or_an_ended_thread(engine):
    with ThreadPoolExecutor(1) as pool:
        x = pool.submit(lambda: lz.ones(2) + 1).result()
        assert (x * 2).tolist() == [4, 4]
        pool.submit(x.add_, 1).result()
        assert pool.submit(x.tolist).result() == [3, 3]
        pool.submit(x.add_, 1).result()
    assert (x * 2).tolist() == [8, 8]


def test_reading_from_another_thread_never_sees_half_a_step():
    x, done = lz.zeros(64), threading.Event()

    def watch():
        seen = []
        while not done.wait(1e-4):
            seen.append(x.numpy())
        return np.array(seen).reshape(-1, 64)

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            for _ in range(5_000):
                lz.sync(x.add_(1))
        finally:
            done.set()
    seen = watcher.result()
    assert (seen == seen[:, :1]).all()
    assert (np.diff(seen[:, 0]) >= 0).all()
    assert x.tolist() == [5_000] * 64


def test_each_thread_has_its_own_grad_mode():
    with lz.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lz.is_grad_enabled).result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.cpu
def test_a_child_process_waits_for_no_thread_of_its_parent(interpreter, monkeypatch):
    mine, theirs = lz.ones(1) + 1, lz.tensor([1.0])
    started, forked, run = threading.Event(), threading.Event(), Interpreted.run

    def slow_run(*args):
        if not started.is_set():
            started.set()
            forked.wait(10)
        run(*args)

    monkeypatch.setattr(Interpreted, "run", slow_run)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: lz.sync(theirs.add_(1)))
        started.wait(10)
        child = os.fork()
        if not child:
            status = 1
            try:
                threading.Timer(10, os._exit, [2]).start()
                with pytest.raises(RuntimeError, match="forked"):
                    theirs.item()
                status = mine.item() != 2
            finally:
                os._exit(status)
        forked.set()
    assert os.waitpid(child, 0)[1] == 0
    assert (mine.item(), theirs.item()) == (2, 2)


@pytest.mark.parametrize("habit", ["accumulation", "clipping", "two optimizers", "average", "hand"])
def test_a_loop_stops_missing_the_program_cache(habit, monkeypatch):
    model = nn.Sequential(nn.Linear(4, 4), F.relu, nn.Linear(4, 2))
    average, params = copy.deepcopy(model), list(model.parameters())
    groups = [params[:2], params[2:]] if habit == "two optimizers" else [params]
    optimizers, total = [optim.SGD(group, lr=0.1, momentum=0.9) for group in groups], 0
    misses, choose = [], programs._find
    monkeypatch.setattr(programs, "_find", lambda *args: misses.append(step) or choose(*args))
    monkeypatch.setattr("lazulite.core.recording.tape.SOFT_VALUES", 40)

    for step in range(40):
        for _ in range(3 if habit == "accumulation" else 1):
            loss = F.cross_entropy(model(np.ones((3, 4))), lz.tensor([0, 1, step % 2]))
            loss.backward()
            total += loss
        with lz.no_grad():
            if habit == "clipping":
                scale = (1 / sum((p.grad**2).sum() for p in params).sqrt()).clamp(max=1)
                for p in params:
                    p.grad.mul_(scale)
            for opt in optimizers * (habit != "hand"):
                opt.lr = 0.1 / (1 + step)
                opt.step()
            for p, kept in zip(params, average.parameters(), strict=True):
                if habit == "average":
                    kept.mul_(0.9).add_(p, alpha=0.1)
                if habit == "hand":  # nothing reads a value, so only the soft limit flushes
                    p -= 0.1 * p.grad
        model.zero_grad()
        assert len(local.tape.slots) < 100
    assert max(misses) < 10
