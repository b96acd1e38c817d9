"""A step goes on running after `step()` returns, and only a clock can tell."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends.cpu import running
from lazulite.core import programs
from lazulite.nn import functional as F


@pytest.fixture(autouse=True)
def compiled_on_three_threads():
    before = lz.get_num_threads()
    lz.set_num_threads(3)
    with programs.engine("compiler"):
        yield
    lz.set_num_threads(before)


def trained(steps=5, after_step=lambda: None, label=1):
    """A model whose last step has just begun."""
    rng = np.random.default_rng(0)
    model = nn.Sequential(nn.Linear(300, 400), nn.Tanh(), nn.Linear(400, 10))
    model.load_state_dict({k: rng.normal(0, 0.1, x.shape) for k, x in model.state_dict().items()})
    opt = optim.Adam(model)
    for _ in range(steps):
        opt.zero_grad()
        x = rng.random((200, 300), np.float32)
        F.cross_entropy(model(x), np.full(200, label)).backward()
        opt.step()
        after_step()
    return model


def weights(model):
    return np.concatenate([param.numpy().ravel() for param in model.parameters()])


@pytest.fixture
def expected():
    return weights(trained(after_step=lz.sync))


def test_it_is_left_running_and_gives_the_same_bits(expected):
    model = trained()
    assert len(running.held) == 1
    assert (weights(model) == expected).all()
    assert not running.held


def test_it_lets_go_of_a_deleted_model_before_much_more_is_allocated(monkeypatch):
    monkeypatch.setattr("lazulite.backends.cpu.memory.SPARE_BYTES", 0)  # as for a large model
    memory = weakref.ref(trained()[0].weight._current().buffer.block[0])
    gc.collect()
    large = lz.tensor(np.ones(3_333_333, np.float32))
    assert memory() is None
    assert large.sum().item() == 3_333_333


def test_a_bad_label_still_raises_in_its_own_step():
    with pytest.raises(IndexError, match="10"):
        trained(steps=1, label=10)


def test_other_threads_wait_for_it_and_may_end_before_it(expected):
    for _ in range(5):
        with ThreadPoolExecutor(3) as executor:
            models = list(executor.map(trained, [5] * 3))
        with ThreadPoolExecutor(3) as executor:
            assert all((found == expected).all() for found in executor.map(weights, models))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_the_whole_step(expected):
    model = trained()
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(
                (weights(model) != expected).any() or (weights(trained()) != expected).any()
            )
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert (weights(trained()) == expected).all()


def test_python_may_exit_while_it_runs():
    script = """
import lazulite as lz
w = lz.nn.Parameter(lz.ones(2000, 2000))
(w @ w @ w).sum().backward()
lz.optim.SGD([w], lr=1).step()
del w
"""
    environment = {**os.environ, "LAZULITE_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("engine", ["interpreter", "compiler"])
def test_forking_while_another_thread_first_multiplies_or_compiles(engine):
    script = f"""
import os, signal, threading, time
import lazulite as lz
import concurrent.futures.thread  # its hook runs before the library's
x = lz.tensor([[1.0] * 600] * 600)
x.numpy()
with lz.core.programs.engine({engine!r}):
    thread = threading.Thread(target=lambda: [(x @ x).softmax(n % 2).numpy() for n in range(40)])
    thread.start()
    for _ in range(8):
        time.sleep(0.005)
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit((x @ x)[0, 0].item() != 600)
        assert os.waitpid(child, 0)[1] == 0
"""
    command = [sys.executable, "-W", "ignore", "-c", script]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
