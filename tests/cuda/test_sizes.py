"""Sizes that change: one plan and one set of graphs serve them all.

Set LAZULITE_SIZES to a range of seeds, such as 0:500, for a longer search.
"""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends import cuda
from lazulite.backends.cuda import program
from lazulite.core import debugging, programs
from lazulite.nn import functional as F
from tests.sizes.test_random_sizes import Program, drawn_sizes

SEEDS = range(*map(int, os.environ.get("LAZULITE_SIZES", "0:2").split(":")))


@pytest.fixture(autouse=True)
def plans(replanned, monkeypatch):
    """The jobs that are planned. One that cannot take symbols is an error."""
    jobs, compile = [], cuda.Backend.compile

    def counted(backend, job):
        jobs.append(job)
        return compile(backend, job)

    def note(message, error=None):
        if error is not None:
            raise error

    monkeypatch.setattr(cuda.Backend, "compile", counted)
    monkeypatch.setattr(debugging, "note", note)
    return jobs


def on_the_cpu(function, *arguments):
    with programs.engine("interpreter"), lz.device("cpu"):
        return function(*arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_give_the_interpreters_results(seed, request):
    if seed % 2:
        request.getfixturevalue("libraries")
    if seed % 3:
        request.getfixturevalue("tiles")
    for sizes in drawn_sizes(seed):
        with lz.autocast("tf32" if seed % 4 == 1 else "float32"):
            found = Program(seed, sizes).run()
        for a, b in zip(found, on_the_cpu(Program(seed, sizes).run), strict=True):
            assert_allclose(a, b, rtol=1e-6, strict=True, err_msg=str(sizes))


def trainer():
    """A function that takes a step on so many tokens, and gives the weights."""
    lz.manual_seed(0)
    model = nn.Sequential(nn.Embedding(11, 8), nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 11))
    opt = optim.SGD(model, lr=0.1)

    def step(length):
        tokens = lz.tensor(np.random.default_rng(length).integers(11, size=length))
        opt.zero_grad()
        F.cross_entropy(model(tokens), tokens).backward()
        opt.step()
        return np.concatenate([x.numpy().ravel() for x in model.parameters()])

    return step


@pytest.mark.parametrize("through_libraries", [False, True])
def test_new_lengths_need_no_plan_kernel_or_capture(
    through_libraries, plans, gpu, machine, request
):
    if through_libraries:
        request.getfixturevalue("libraries")
    lengths = [20, 30, 25, 27, 33, 64, 17, 41, 50, 19, 30]
    expected = on_the_cpu(lambda: list(map(trainer(), lengths)))
    step = trainer()
    found = list(map(step, lengths[:4]))
    machine.counts.clear()
    before = len(plans), len(gpu.functions)
    found += map(step, lengths[4:])
    assert_allclose(found, expected, atol=1e-6)
    assert (len(plans), len(gpu.functions)) == before
    assert not machine.counts["capture"]
    if through_libraries:
        assert machine.counts["matmul", "float32"] == 6 * 7
    else:
        assert (machine.counts["replay"], machine.counts["launch"]) == (7, 0)


def test_sizes_that_stay_are_captured_whole_and_keep_their_bits(libraries, machine, monkeypatch):
    lengths = [20, 30, *[25] * 6]
    expected = list(map(trainer(), lengths))
    monkeypatch.setattr(program, "_HOT", 3)
    step = trainer()
    found = list(map(step, lengths[:-1]))
    machine.counts.clear()
    assert np.array_equal([*found, step(lengths[-1])], expected)
    assert (machine.counts["replay"], machine.counts["launch"]) == (1, 0)
    assert not machine.counts["matmul", "float32"]


def test_sizes_that_a_library_declines_get_their_own_plan(libraries, plans, gpu, monkeypatch):
    answer, weight = gpu.routine, np.arange(24.0).reshape(4, 6)

    def fussy(request):
        return None if 13 in request.inputs[0].shape else answer(request)

    monkeypatch.setattr(gpu, "routine", fussy)
    for rows, planned in ((9, 1), (11, 2), (12, 2), (13, 3), (10, 3)):
        x = np.arange(rows * 4.0).reshape(rows, 4)
        assert np.array_equal((lz.tensor(x) @ lz.tensor(weight)).numpy(), x @ weight)
        assert len(plans) == planned


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_attention_convolutions_and_sorting_take_symbolic_sizes(precision, libraries, plans):
    def results(length):
        rng = np.random.default_rng(length)
        q = lz.tensor(rng.normal(size=(2, 2, length, 8)), lz.float32, requires_grad=True)
        w = lz.tensor(rng.normal(size=(4, 2, 3, 3)) / 4, lz.float32)
        with lz.autocast(precision):
            y = F.conv2d(F.scaled_dot_product_attention(q, q, q, is_causal=True), w, padding=1)
        y.sum().backward()
        return [x.numpy() for x in (y.detach(), q.grad, q.detach().flatten().sort().values)]

    for turn, length in enumerate((18, 21, 24, 19, 29)):
        for a, b in zip(results(length), on_the_cpu(results, length), strict=True):
            assert_allclose(a, b, atol=0.03 * abs(b).max())
        if turn == 1:
            plans.clear()
    assert not plans


@pytest.mark.parametrize(("layer", "library"), [(nn.GRU, False), (nn.LSTM, True)])
def test_a_loop_is_planned_once_for_all_lengths(layer, library, plans, machine, request):
    if library:
        request.getfixturevalue("libraries")
    request.getfixturevalue("tiles")

    def made():
        lz.manual_seed(0)
        model = layer(3, 5, bidirectional=library)  # slices of these sizes are not aligned

        def results(length):
            x = lz.tensor(np.random.default_rng(length).normal(size=(length, 3, 3)), lz.float32)
            model.zero_grad()
            out = model(x)[0]
            out.sum().backward()
            return [y.numpy() for y in (out.detach(), *(p.grad for p in model.parameters()))]

        return results

    lengths = (9, 12, 14, 10, 23)
    expected = on_the_cpu(lambda: list(map(made(), lengths)))
    results = made()
    for turn, length in enumerate(lengths):
        if turn == 3:
            plans.clear()
        machine.counts.clear()
        for a, b in zip(results(length), expected[turn], strict=True):
            assert_allclose(a, b, atol=1e-4)
    assert not plans
    assert machine.counts["bytes read"] == sum(x.nbytes for x in expected[-1])
    assert machine.counts["launch"] < lengths[-1]  # each trip is a replay
