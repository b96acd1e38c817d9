"""Promise 6: runs repeat."""

import inspect
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import lazulite as lz
from lazulite.backends.cpu.host import host_machine
from support import compiling_for


def train(seed=0):
    """The bits of every loss and of the last weights."""
    lz.manual_seed(seed)
    model = lz.nn.Sequential(lz.nn.Linear(300, 20), lz.tanh, lz.nn.Dropout(0.2), lz.nn.Linear(3))
    opt, losses = lz.optim.SGD(model, lr=0.1), []
    for _ in range(6):
        opt.zero_grad()
        loss = lz.nn.functional.mse_loss(model(lz.randn(9, 300)), lz.rand(9, 3))
        loss.backward()
        opt.step()
        losses.append(loss)
    return b"".join(x.numpy().tobytes() for x in [*losses, *model.parameters()]).hex()


def test_a_seed_gives_the_same_bits_whatever_ran_or_is_pending():
    first = train()
    assert train() == first
    pending = lz.ones(3).exp()
    assert train() == first
    assert train(1) != first
    assert pending.shape == (3,)


@pytest.mark.cpu
def test_a_new_process_gives_the_same_bits_with_a_cold_and_a_warm_cache(tmp_path):
    script = f"import lazulite as lz\n{inspect.getsource(train)}\nprint(train())"
    source = os.path.dirname(os.path.dirname(lz.__file__))
    with compiling_for(replace(host_machine(), threads=2)):  # as the new processes will
        expected = train()
    for hash_seed in "12":
        env = {"LAZULITE_CACHE": str(tmp_path), "PYTHONHASHSEED": hash_seed, "PYTHONPATH": source}
        env["LAZULITE_THREADS"] = "2"
        found = subprocess.check_output([sys.executable, "-c", script], env=os.environ | env)
        assert found.decode().strip() == expected
        assert any(tmp_path.iterdir())


def test_random_numbers_are_reserved_when_they_are_recorded(engine):
    lz.manual_seed(1)
    lz.rand(5)  # never computed
    late = lz.rand(5)
    lz.manual_seed(1)
    lz.rand(5).numpy()
    assert lz.rand(5).tolist() == late.tolist()
