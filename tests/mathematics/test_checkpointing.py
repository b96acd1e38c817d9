"""Checkpoints give the same gradients in less memory."""

import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn
from lazulite.autograd import checkpoint, checkpoint_sequential, gradgradcheck


def direct(function, *args, **kwargs):
    return function(*args, **kwargs)


@pytest.mark.parametrize("input_needs_grad", [False, True])
def test_gradients_are_the_same(input_needs_grad, engine):
    def gradients(call):
        lz.manual_seed(0)
        layer, x = nn.Linear(4, 4), lz.randn(5, 4, requires_grad=input_needs_grad)
        memory = layer(lz.randn(5, 4))  # it is closed over, and shares the layer's weights
        aside = []

        def block(h, *, scale):
            h = nn.functional.dropout(layer(h) * memory + layer.weight.exp().sum()).tanh()
            aside.append(h.square().mean())
            return {"h": h * scale, "same": memory, "best": h.argmax()}

        out = call(block, call(block, x, scale=2)["h"], scale=3)
        loss = out["h"].sum() + out["same"].sum() + aside[0] + lz.rand(())
        return [
            loss,
            *lz.autograd.grad(loss, [memory, *layer.parameters(), *[x] * input_needs_grad]),
        ]

    for ours, expected in zip(gradients(checkpoint), gradients(direct), strict=True):
        assert_allclose(ours.numpy(), expected.numpy(), 1e-5, 1e-5)


def test_checkpoints_nest_and_have_second_derivatives(interpreter):
    x, w = (lz.randn(3, dtype=lz.float64, requires_grad=True) for _ in range(2))
    assert gradgradcheck(
        lambda a, b: checkpoint(lambda h: checkpoint(lz.sin, h * b) * h, a), (x, w)
    )


def test_a_sequence_is_cut_into_segments():
    model, calls = nn.Sequential(*(nn.Linear(2, 2) for _ in range(5))), []
    for layer in model:
        layer.register_forward_hook(lambda *_: calls.append(1) and None)
    checkpoint_sequential(model, 2, lz.ones(1, 2)).sum().backward()
    assert len(calls) == 7
    assert all(p.grad is not None for p in model.parameters())


STEP = """
import sys
import lazulite as lz
from lazulite import nn
layer, x = nn.Linear(16, 16), lz.randn(131072, 16)
def block(h):
    for _ in range(8):
        h = layer(h).tanh()
    return h
def peak():  # getrusage would count the peak of the process that started this one
    return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])
block(x[:4096]).sum().backward(); lz.sync(x)
before, h = peak(), x
for _ in range(8):
    h = lz.autograd.checkpoint(block, h) if sys.argv[1] == "yes" else block(h)
h.sum().backward(); lz.sync()
print(peak() - before)
"""


@pytest.mark.cpu
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_memory_is_saved():
    def growth(choice):
        return int(subprocess.check_output([sys.executable, "-c", STEP, choice]))

    assert growth("yes") < 0.5 * growth("no")
