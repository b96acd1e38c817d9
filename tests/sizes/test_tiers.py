"""Which tier runs what, counted with the profiler. The interpreter gives the right values."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends.cpu import kernels, program
from lazulite.core import plans, programs
from lazulite.core.record import composite
from lazulite.core.recording.tape import Tape
from lazulite.nn import functional as F

pytestmark = pytest.mark.cpu


def planned(report):
    return [note for note in report.notes if note.startswith("planning")]


def trained(model, losses):
    """The losses of some steps, and then every weight."""
    optimizer, found = optim.SGD(model.parameters(), 0.05), []
    for loss in losses:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return np.concatenate([found, *(x.numpy().ravel() for x in model.parameters())])


def watched(run):
    """The profile of a run, once its results have been compared with the interpreter's."""
    with programs.engine("interpreter"):
        expected = run()
    lz.manual_seed(0)
    with lz.profile() as report:
        np.testing.assert_allclose(run(), expected, rtol=1e-3, atol=1e-4)
    return report


def test_one_plan_serves_every_length():
    def run():
        model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        batches = (lz.randn(4, length, 16) for length in [*range(20, 50), *range(19, 9, -1)])
        return trained(model, (model(x).sin().mean() for x in batches))

    report = watched(run)
    assert set(report.tiers[-30:]) == {"planned"}
    assert len(planned(report)) == 1


def test_one_plan_serves_images_of_any_parity():
    def run():
        model = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, 1, 1))
        sizes = [(20, 25), (23, 18), *((h, w) for h in range(16, 20) for w in (17, 18, 24, 31))]
        return trained(model, (model(lz.randn(2, 2, *size)).mean() for size in sizes))

    assert len(planned(watched(run))) == 1


def test_a_new_plan_says_why():
    x = lz.randn(5000, 8)
    with programs.engine("compiler"), lz.profile() as report:
        for rows in 10, 12, 14, 1, 5000:
            (lz.tensor(x.numpy()[:rows]) * 2).sum().item()
    reasons = [note.partition("because ")[2] for note in planned(report)]
    assert reasons[-3:-1] == ["its sizes have changed", "a size is below 2"]
    assert reasons[-1].endswith("no longer holds")


def test_a_users_composite_may_look_a_size_up(engine):
    @composite
    def scaled(x):
        return x * (2 if x.shape[0] in {16, 32} else 3) + {20: 1}.get(x.shape[0], 0)

    for n in 5, 6, 7, 32, 9, 20, 16:
        assert scaled(lz.ones(n)).sum().item() == n * (2 if n % 16 == 0 else 3 + (n == 20))


def test_structures_that_never_repeat_are_linked():
    def run():
        rng, cell = np.random.default_rng(0), nn.Linear(16, 8)

        def tree(leaves):
            if leaves == 1:
                return lz.randn(2, 8)
            cut = int(rng.integers(1, leaves))
            return cell(lz.cat([tree(cut), tree(leaves - cut)], 1)).tanh()

        return trained(cell, (tree(12).square().mean() for _ in range(40)))

    report = watched(run)
    assert set(report.tiers[-20:]) == {"linked"}
    assert not planned(report)


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_is_one_loop_in_each_pass(layer):
    def run():
        model = layer(4, 8, bidirectional=True)
        return trained(model, (model(lz.randn(n, 3, 4))[0].mean() for n in (9, 30, 1, 14)))

    launches = [launch.name for flush in watched(run).flushes for launch in flush]
    assert launches.count("(loop)") == 3 * 2 * 2  # a single step needs no loop


def test_a_row_is_written_in_place_ahead_of_a_gather():
    table, places = lz.zeros(50_000, 8), lz.zeros(50_000, dtype=lz.int64)
    lz.sync()
    with programs.engine("compiler"), lz.profile() as report:
        for i in range(3):
            table[i], places[i] = lz.ones(8), i
            table[i, 2] += 1
            assert table[places[lz.tensor([i])]].sum().item() == 9
    assert not [launch for launch in report.kernels if "0000" in launch.name]


def test_writing_a_view_back_to_another_place_still_copies():
    x = lz.arange(6.0).view(3, 2)
    x[0] = x[1]
    x[1:, 0] += 10
    x[2, 1] = x[2, 0]
    assert x.tolist() == [[2, 3], [12, 3], [14, 14]]


def test_one_plan_serves_many_parts_that_each_vary_widely():
    rng = np.random.default_rng(0)
    with lz.profile() as report, programs.engine("compiler"):
        for _ in range(20):
            parts = [rng.integers(9, size=rng.integers(2, 200)) for _ in range(16)]
            assert lz.cat(list(map(lz.tensor, parts))).sum().item() == sum(map(sum, parts))
    assert len(planned(report)) <= 4  # for the first sizes, and as chance equalities end


@pytest.mark.parametrize("shortest", [0, 1])
def test_thousands_of_parts_need_few_plans_when_some_are_tiny(shortest, monkeypatch):
    made, add = [], plans.Plans.add
    monkeypatch.setattr(plans.Plans, "add", lambda *args: made.append(1) or add(*args))
    rng = np.random.default_rng(0)
    arrays = [rng.random((max(n, shortest), 3)) for n in rng.integers(-4, 14, 2001)]
    parts = [lz.tensor(array, requires_grad=True) for array in arrays]
    joined = lz.cat(parts)
    (joined * joined).sum().backward()
    np.testing.assert_array_equal(joined.detach().numpy(), np.concatenate(arrays))
    np.testing.assert_allclose(
        np.concatenate([part.grad.numpy() for part in parts]), 2 * np.concatenate(arrays)
    )
    assert len(made) < 60  # groups of 16 have over 120 arrangements of their tiny parts


MANY_SHAPES = """
import gc, itertools
import lazulite as lz
from lazulite.backends.cpu import memory
from lazulite.core.cache import Cache
from lazulite.core.ir import graph

def put_in_a_small_cache(cache, *entry, put=Cache.put):
    cache.limit = 200
    return put(cache, *entry)

Cache.put, memory._newest = put_in_a_small_cache, type(memory._newest)(maxlen=200)
for rows in range(2, 22), range(22, 42):
    for shape in itertools.product(rows, range(2, 52)):
        assert lz.relu(lz.ones(shape)).sum().item() == shape[0] * shape[1]
    gc.collect()
    print(sum(spec() is not None for spec in graph._specs.values()))
"""


def test_the_caches_are_bounded_over_many_shapes():
    before, after = map(int, subprocess.check_output([sys.executable, "-c", MANY_SHAPES]).split())
    assert after < before + 400  # of 1,000 new shapes


def test_a_deep_models_repeated_blocks_share_a_plan():
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Linear(1100, 1100) for _ in range(12))

        def forward(self, x):
            for block in self.blocks:
                x = x + block(x).tanh()
            return x

    model, x = Deep(), lz.randn(2, 1100)
    expected = model(x).detach().numpy()
    with programs.engine("compiler"), lz.no_grad(), lz.profile() as report:
        np.testing.assert_allclose(model(x).numpy(), expected, atol=1e-3)
    assert len(report.flushes) == 11 and len(planned(report)) == 2


def test_only_a_size_that_prevails_is_specialised(monkeypatch):
    exact = []
    pattern_for = kernels.pattern_for

    def counted(kernel, numbers, **options):
        exact.extend(options)
        return pattern_for(kernel, numbers, **options)

    def run(lengths):
        with programs.engine("compiler"):
            for n in lengths:
                assert (lz.tensor(np.ones((n, 3, 5))) * 3).sum().item() == 45 * n

    monkeypatch.setattr(kernels, "pattern_for", counted)
    monkeypatch.setattr(program, "_HOT_CYCLES", 0)
    run([9, 10])
    exact.clear()
    run([*range(11, 21)] * 30)
    assert not exact
    run([15] * 30)
    assert exact


@pytest.mark.parametrize("tier", ["linked", "compiler"])
def test_a_check_that_is_a_call_of_its_own_runs_on_every_tier(tier):
    with programs.engine(tier):
        for size in (2, 3, 5):
            root = lz.linalg.cholesky(lz.eye(size) * 4)
            np.testing.assert_allclose(root.numpy(), 2 * np.eye(size))
        with pytest.raises(lz.linalg.LinAlgError):
            lz.linalg.cholesky(-lz.eye(3)).numpy()


def test_a_unit_that_works_in_place_is_not_used_once_its_result_has_another_shape():
    for inputs, outputs in (4, 4), (4, 6), (5, 5), (5, 6):
        x, weight = lz.randn(2, inputs, 4), lz.randn(outputs, inputs, 3)
        found = []
        for tier in ("interpreter", "linked"):
            with programs.engine(tier):
                found.append(lz.nn.functional.conv1d(x, weight, padding=1).numpy())
        np.testing.assert_allclose(*found, atol=1e-5)


def test_an_operation_that_is_read_at_once_needs_no_flush(monkeypatch):
    x = lz.tensor([1.0, 2.0, 3.0])
    with programs.engine("compiler"):
        (x * 0.0).numpy()
        monkeypatch.setattr(Tape, "flush", None)
        assert (x * 2.0).numpy().tolist() == [2, 4, 6]
        monkeypatch.undo()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.roll(-n // 3, 2),
        lambda x, n: x[..., :2].repeat(n, 1, 1),
        lambda x, n: x[..., :2].repeat_interleave(n, 1),
        lambda x, n: F.max_pool1d(x, n),
        lambda x, n: F.avg_pool1d(x, n),
        lambda x, n: F.adaptive_max_pool1d(x, 4),
        lambda x, n: F.layer_norm(x, (n,)) * x,
        lambda x, n: F.one_hot(x[0].argmax(-1), n) * x,
        lambda x, n: x.logcumsumexp(-1),
        lambda x, n: x * lz.hann_window(n),
    ],
)
def test_a_size_among_the_arguments_is_not_planned_for_each_value(function):
    def run():
        found = []
        for n in 21, 26, 23, 30, 29, 27:
            x = lz.tensor(np.random.default_rng(n).normal(size=(2, 3, n)), requires_grad=True)
            (function(x, n) * 2).sum().backward()
            found += x.grad.numpy().ravel().tolist()
        return found

    with programs.engine("compiler"):
        assert len(planned(watched(run))) == 2


def test_another_thread_takes_no_short_path(monkeypatch):
    x = lz.tensor([1.0, 2.0, 3.0])
    with programs.engine("compiler"), ThreadPoolExecutor(1) as pool:
        (x * 0.0).numpy()
        monkeypatch.setattr(program.Compiled, "run_short", None)
        assert pool.submit((x * 2.0).tolist).result() == [2, 4, 6]


def test_an_array_can_be_pooled_whole_or_rolled():
    x = np.arange(36, dtype=np.float32).reshape(1, 6, 6)
    assert (F.max_pool2d(x, 6).item(), F.avg_pool2d(x, 6).item()) == (35, 17.5)
    np.testing.assert_array_equal(lz.roll(x, 1).numpy(), np.roll(x, 1))
    with pytest.raises(ValueError, match="stride"):
        F.max_pool2d(lz.tensor(x), 6, 0)


def test_a_search_over_widths_stops_planning_each_model():
    def run():
        for width in range(3, 17):
            model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 2))
            losses = (F.cross_entropy(model(lz.ones(2, 4)), lz.arange(2)) for _ in range(8))
            found = trained(model, losses)
        return found

    report = watched(run)
    assert set(report.tiers[-8:]) == {"linked"}
