"""Attention, sorting and Winograd's method are planned a few times for many lengths."""

from dataclasses import replace

import numpy as np
import pytest

import lazulite as lz
from lazulite.core import debugging, programs
from lazulite.core.devices import CPU
from lazulite.core.ir.symbolic import hint, is_symbolic
from lazulite.nn import functional as F
from tests.compiler.test_random_graphs import guarded  # noqa: F401 (a fixture)
from tests.support import compiling_for

pytestmark = pytest.mark.cpu


def normal(*shape):
    return lz.tensor(np.random.default_rng(shape).normal(size=shape), dtype=lz.float32)


def with_gradients(function, *leaves):
    out = function(*(x.requires_grad_() for x in leaves))
    out.backward(normal(*out.shape))
    return [out, *(x.grad for x in leaves)]


def causal_attention(n):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, None, 0.2, True, enable_gqa=True)

    return with_gradients(attend, normal(1, 2, n, 8), normal(1, 1, n, 8), normal(1, 1, n, 4))


def masked_attention(n):
    mask, keys = normal(n % 3 + 2, 1, n + 30) > -1, normal(n % 3 + 2, n + 30, 8)
    attend = lambda q, k: F.scaled_dot_product_attention(q, k, k, mask)  # noqa: E731
    return with_gradients(attend, normal(n % 3 + 2, n, 8), keys)


def selection(n):
    x = normal(3, n)
    return [*x.sort(), *x.topk(4), *x.median(1), *x.cummax(1), x.argsort(0)]


def convolution(n):
    image = normal(n % 7 + 2, 16, 13, 10).relu().detach()
    image[0, :, 2:8, 1:7] = 0
    return with_gradients(lambda x, w: F.conv2d(x, w, padding=1), image, normal(16, 16, 3, 3) / 12)


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize(
    ("function", "primitive"),
    [
        (causal_attention, "blocked"),
        (masked_attention, "blocked"),
        (selection, "argsort"),
        (convolution, "guard"),
    ],
)
def test_a_plan_serves_many_lengths(function, primitive, plans, monkeypatch):
    notes = []
    monkeypatch.setattr(
        debugging, "note", lambda message, error=None: notes.append((message, error))
    )
    monkeypatch.setattr(debugging, "level", 1)
    costs = CPU.backend.machine.costs._replace(winograd=1e9)
    machine = replace(CPU.backend.machine, threads=2, l2_bytes=16 << 10, costs=costs)

    def results(n):
        found = function(n)
        lz.sync()
        return [x.detach().numpy() for x in found]

    lengths = (131, 150, 173, 141, 192, 166, 137)
    with programs.engine("interpreter"):
        expected = list(map(results, lengths))
    lz.manual_seed(0)
    with compiling_for(machine), programs.engine("compiler"):
        for n, wanted in zip(lengths, expected, strict=True):
            for found, each in zip(results(n), wanted, strict=True):
                np.testing.assert_allclose(found, each, rtol=1e-4, atol=2e-4, err_msg=str(n))
    nodes = [[x for x in each.graph.nodes if x.primitive.name == primitive] for each in plans]
    nodes = list(filter(None, nodes))
    assert not [error for _, error in notes if error], notes
    assert any(is_symbolic(x.spec.size) for each in nodes for x in each[0].inputs)
    assert len(nodes) <= 4, notes


@pytest.mark.parametrize("mode", ["constant", "edge"])
@pytest.mark.parametrize("tier", ["compiler", "linked"])
def test_a_plan_serves_many_amounts_of_cropping(tier, mode, plans):
    with programs.engine(tier):
        for step, amount in enumerate([9, 14, 11, 20, 5, 17, 8, 13, 22, 6]):
            x = np.random.default_rng(step).random((3, 90 + 7 * step % 11), np.float32)
            found = F.pad(lz.tensor(x), (2, -amount), mode.replace("edge", "replicate"))
            expected = np.pad(x[:, :-amount], ((0, 0), (2, 0)), mode)
            np.testing.assert_array_equal(found.numpy(), expected)
    assert len(plans) <= 3


def test_a_tile_does_not_overhang_a_slice_of_a_symbolic_batch(plans):
    machine = replace(CPU.backend.machine, threads=1, l2_bytes=4 << 20, l3_bytes=32 << 20)
    first, second = lz.nn.Conv2d(3, 32, 5, padding=2), lz.nn.Conv2d(32, 32, 5, padding=2)
    with compiling_for(machine), programs.engine("compiler"):
        for batch in (32, 64):
            first.zero_grad()
            second.zero_grad()
            y = second(F.max_pool2d(first(normal(batch, 3, 32, 32)), 2))
            F.max_pool2d(y, 2).square().sum().backward()
            lz.sync()
    calls = [x for stage in plans[-1].stages for x in stage]
    call = next(x for x in calls if x.part.nest.title.endswith("| 3x5x5"))
    runs = [call.part.runs(axis)[0] for axis in range(call.part.nest.outer)]
    assert any(map(is_symbolic, runs))
    assert all(count <= hint(runs[axis]) for axis, count in call.schedule.tile)


def test_crops_do_not_hide_that_a_plans_sizes_have_grown():
    with programs.engine("compiler"):
        for n in (100, 110, 120, 5000):
            parts = [normal(2, n + i) for i in range(7)]
            with lz.profile() as report:
                sum(F.pad(x, (0, 5 - i - n)).sum() for i, x in enumerate(parts)).item()
    assert "out of range" in str(report)


@pytest.mark.parametrize("tier", ["compiler", "linked", "interpreter"])
@pytest.mark.parametrize("amounts", [(-4, 1), (2, -4), (-4, 0), (0, 1, 3, -2)])
def test_what_is_cropped_away_has_a_gradient_of_zeros(amounts, tier):
    with programs.engine(tier):
        x = normal(2, 4).requires_grad_()
        y = F.pad(x, amounts, value=3.0)
        y.sum().backward()
        assert (y == 3).all()
        np.testing.assert_array_equal(x.grad.numpy(), np.zeros((2, 4)))
