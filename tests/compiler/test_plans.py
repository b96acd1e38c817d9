"""What the compiler makes of ordinary work, in counts of kernels, compiles and buffers."""

from dataclasses import replace

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends.cpu import jit, program
from lazulite.compiler.codegen.llvm import arithmetic
from lazulite.compiler.codegen.llvm.tiled import emit
from lazulite.compiler.loops import expressions
from lazulite.compiler.lower import fusion, lowering
from lazulite.compiler.machine import Machine
from lazulite.compiler.target import host_target, target_named
from lazulite.core import programs
from lazulite.core.ir import primitives
from lazulite.core.ir.primitives.elementwise import ELEMENTWISE
from lazulite.nn import functional as F
from tests.support import compiling_for


@pytest.fixture(autouse=True)
def compiled():
    with programs.engine("compiler"):
        yield


@pytest.fixture
def plans(monkeypatch):
    """Every plan that is made, with the work and layouts that it was made from."""
    made, plan = [], program.plan
    monkeypatch.setattr(
        program, "plan", lambda *args: made.append((plan(*args), args)) or made[-1][0]
    )
    programs.set_num_threads(programs.get_num_threads())  # forgets the programs of other tests
    return made


def ones(*shape):
    return lz.tensor(np.ones(shape, np.float32))


def train(model, opt, x):
    opt.zero_grad()
    F.cross_entropy(model(x), np.zeros(len(x), np.int64)).backward()
    opt.step()


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda x, w: (x * 2 + 1).tanh() * x.exp(), 1),
        (lambda x, w: (x * x).sum(1).sqrt(), 1),
        (lambda x, w: (x @ w + w[0]).relu(), 1),
        (lambda x, w: x.T.reshape(8, 8, 64).sum(0), 1),
        (lambda x, w: x.softmax(1), 4),
    ],
)
def test_kernel_counts(function, kernels):
    x, w = ones(64, 64), ones(64, 64)
    with lz.profile() as report:
        y = function(x, w)
    assert (len(report.kernels), np.isfinite(y.numpy()).all()) == (kernels, True)


def test_every_primitive_and_function_has_a_lowering():
    exported = {x for x in vars(primitives).values() if isinstance(x, type)}
    lowered = {*expressions.INLINED, *lowering._UNFUSED, *fusion.REDUCTIONS, primitives.Write}
    kinds = {x for x in exported if issubclass(x, primitives.Primitive)}
    missing = {kind for kind in kinds if lowered.isdisjoint(kind.__mro__)}
    assert missing <= {primitives.Primitive, primitives.Identity, primitives.HostCall}
    assert ELEMENTWISE.keys() <= arithmetic.OPERATIONS.keys()


def test_an_update_rides_on_the_gradient_and_reuses_the_weight():
    model = nn.Linear(64, 64)
    opt, x = optim.Adam(model), ones(32, 64)
    for _ in range(2):
        train(model, opt, x)
    address = model.weight._value.buffer.address
    with lz.profile() as report:
        train(model, opt, x)
    assert model.weight._value.buffer.address == address
    assert any(kernel.name.startswith("contract+add+sub") for kernel in report.kernels)


def test_a_write_at_a_position_copies_nothing():
    cache, row = ones(512, 256), ones(256)
    address = cache._value.buffer.address
    for t in range(3):
        cache[t] = row * t
        lz.sync()
    assert cache._value.buffer.address == address
    assert cache[:4, 0].tolist() == [0, 1, 2, 1]


def test_adding_to_chosen_rows_copies_only_those():
    table, rows = ones(512, 256), lz.tensor([3, 1])
    address = table._value.buffer.address
    table[rows] += table[rows + 1]
    assert table[:5, 0].tolist() == [1, 2, 1, 2, 1]
    assert table._value.buffer.address == address


def test_a_copy_of_a_tensor_that_was_written_in_place():
    x, y = lz.tensor([1.0, 2, 3, 4]), lz.tensor([10.0, 20, 30, 40])
    y[0] = 0
    x.copy_(y)
    del y
    assert x.tolist() == [0, 20, 30, 40]


def test_new_sizes_soon_need_no_new_kernels():
    model = nn.Sequential(nn.Linear(32, 32), F.relu, nn.Linear(32, 10))
    opt = optim.SGD(model, lr=0.01)
    counts = []
    for size in range(100 * programs.get_num_threads(), 10_000)[:100]:
        train(model, opt, ones(size, 32))
        counts.append(jit.statistics.compiled + jit.statistics.loaded)
    assert counts[-1] - counts[-30] <= max(2, programs.get_num_threads() // 3)


def test_equal_kernels_compile_once():
    x, w = ones(8, 24), ones(24, 24) / 24
    lz.sync()
    before = jit.statistics.compiled
    with lz.profile() as report:
        for _ in range(50):
            x = (x @ w).tanh()
    assert len(report.kernels) >= 50
    assert jit.statistics.compiled - before <= 4


def test_a_small_network_runs_in_few_stages(plans):
    model = nn.Sequential(nn.Linear(64, 64), F.relu, nn.Linear(64, 32), F.relu, nn.Linear(32, 10))
    train(model, optim.SGD(model, lr=0.1), ones(128, 64))
    assert len(plans[-1][0].stages) <= 6


def test_a_kernel_as_wide_as_its_input_has_a_gradient_that_costs_about_as_much(plans):
    x, weight = ones(8, 2, 20, 64).requires_grad_(), ones(16, 2, 3, 64)
    lz.sync(y := F.conv2d(x, weight))
    y.sum().backward()
    lz.sync(x.grad)
    forward, backward = (
        sum(step.part.cycles for stage in plan.stages for step in stage) for plan, _ in plans[-2:]
    )
    assert backward < 8 * forward


def test_a_large_sliding_mean_takes_kernels_for_its_sides_and_not_its_area():
    x = ones(2, 1, 16, 16).requires_grad_()
    with lz.profile() as report:
        F.avg_pool2d(x, 15, 1, 7).square().sum().backward()
        lz.sync(x.grad)
    assert len(report.kernels) < 3 * 15


def test_many_threads_would_all_get_work(plans):
    x, weight = ones(2, 32, 64, 64), ones(32, 32, 3, 3)
    lz.sync(F.conv2d(x, weight, padding=1))
    job, layouts, machine = plans[-1][1]
    stages = program.plan(job, layouts, replace(machine, threads=16)).stages
    steps = [step for stage in stages for step in stage]
    assert max(steps, key=lambda step: step.part.cycles).pipeline.tasks >= 16


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_a_training_step_compiles_for(name, plans):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), F.relu, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(10))
    train(model, optim.Adam(model), ones(5, 3, 9, 9))
    job, layouts, machine = plans[-1][1]
    target = target_named(name)
    for stage in program.plan(job, layouts, replace(machine, target=target)).stages:
        for step in stage:
            assert jit.object_code(emit(*step.instance[:2]), target)


@pytest.mark.parametrize("shape", [(300, 2600, 70), (130, 1024, 1024), (3, 40_000, 5)])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_that_are_packed_or_blocked(shape, transposed):
    m, k, n = shape
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, size).astype(np.float32) for size in ((m, k), (k, n)))
    left = lz.tensor(a.T.copy()).T if transposed else lz.tensor(a)
    np.testing.assert_array_equal((left @ lz.tensor(b)).numpy(), a @ b)


def test_weights_loaded_from_bfloat16_stay_narrow_until_written():
    layer, x = nn.Linear(64, 48), lz.randn(5, 64)
    saved = {name: p.to(lz.bfloat16) for name, p in layer.state_dict().items()}
    layer.load_state_dict(saved)
    weight, bias = (saved[name].float().numpy() for name in ("weight", "bias"))
    np.testing.assert_allclose(layer(x).numpy(), x.numpy() @ weight.T + bias, atol=1e-5)
    assert (layer.weight.dtype, layer.weight._value.buffer.descriptor.stored.dtype) == (
        lz.float32,
        lz.bfloat16,
    )
    with lz.no_grad():
        layer.weight[0] += 1e-4
    weight[0] += 1e-4
    np.testing.assert_array_equal(layer.weight.numpy(), weight)


@pytest.mark.parametrize("layer", [lambda: nn.Linear(128, 160), lambda: nn.Conv2d(64, 96, 3, 2)])
def test_autocast_rounds_products_in_both_passes_and_nothing_else(layer):
    layer = layer()
    x = lz.randn((256, 128) if isinstance(layer, nn.Linear) else (8, 64, 17, 17)).requires_grad_()
    results = []
    for precision in ("float32", "bfloat16", "float32"):
        with lz.autocast(precision):
            y = layer(x)
        results.append(
            [t.numpy() for t in (y, *lz.autograd.grad((y * y).sum(), [x, layer.weight]))]
        )
    for exact, rounded, again in zip(*results, strict=True):
        error = np.abs(rounded - exact).max() / np.abs(exact).max()
        assert (1e-4 if host_target().dot_product("bfloat16") else 0) <= error < 2e-2
        np.testing.assert_allclose(again, exact, atol=1e-5 * np.abs(exact).max())


def test_a_table_that_a_product_has_packed_is_looked_up_without_a_copy():
    table, ids = nn.Parameter(lz.randn(256, 48)), lz.tensor([5, 255, 64])
    expected = table.numpy()[[5, 255, 64]]
    lz.sync(F.linear(ones(8, 48), table))
    with lz.profile() as report:
        np.testing.assert_array_equal(F.embedding(ids, table).numpy(), expected)
    assert not any(kernel.name.startswith("copy") for kernel in report.kernels)


@pytest.mark.parametrize("threads", [2, 5, 16])
def test_attention_keeps_no_scores_for_its_gradient(threads, plans):
    """Each worker has room for the scores of the head that it is on."""
    q, k, v = (lz.randn(4, 2 * threads, 256, 16, requires_grad=True) for _ in range(3))
    lz.sync()
    with compiling_for(Machine(host_target(), threads, threads)):  # whose L2 holds those scores
        F.scaled_dot_product_attention(q, k, v, is_causal=True).square().mean().sqrt().backward()
        lz.sync()
    assert plans[-1][0].arena_bytes < 4 * 2 * threads * 256 * 256 * 4


def test_autocast_of_a_product_with_only_two_terms():
    with lz.autocast("bfloat16"):
        assert (ones(256, 2) @ ones(2, 128)).numpy().tolist() == [[2] * 128] * 256


def test_a_long_strided_sum_whose_last_part_is_short():
    rows = 20_011
    x = np.random.default_rng(0).integers(-2, 3, (rows, 5, 7)).astype(np.float32)
    larger = lz.tensor(np.concatenate([x, np.full_like(x, np.nan)]))
    assert larger[:rows, :4, ::2].sum().item() == x[:, :4, ::2].sum()


def test_a_dot_product_at_an_offset_that_is_known_only_at_run_time():
    x, weight = lz.tensor(np.arange(320, dtype=np.float32).reshape(1, 10, 32)), ones(1, 32)
    assert F.linear(x[:, 3], weight).item() == sum(range(96, 128))


def test_a_table_that_is_looked_up_and_then_multiplied_is_packed():
    table = nn.Parameter(lz.tensor(np.arange(512 * 48).reshape(512, 48) % 7.0).float(), False)
    expected = table.numpy()[[300]] @ table.numpy().T
    with lz.profile() as report:
        found = F.linear(F.embedding(lz.tensor([300]), table), table).numpy()
    np.testing.assert_array_equal(found, expected)
    assert len(table._value.buffer.descriptor.layout.axes[0]) == 2  # in panels
    assert not any(kernel.name.startswith(("copy", "pack")) for kernel in report.kernels)
