"""Machine descriptions, the choices that follow from them, and the registry of lowerings."""

import itertools
import os
import random
from dataclasses import replace

import numpy as np
import pytest

import lazulite as lz
from lazulite.backends.cpu import host, program
from lazulite.compiler.gpu.rewrites import RULES
from lazulite.compiler.loops.index import Affine, Axis, address, leaves
from lazulite.compiler.loops.layout import Piece
from lazulite.compiler.machine import Costs, Machine
from lazulite.compiler.schedule.packing import choose_packing
from lazulite.compiler.target import host_target, target_named
from lazulite.core import programs
from lazulite.core.ir.lowerings import Operator, operator_of
from lazulite.export.composites import COMPOSITES
from tests.support import compiling_for


def planned(function, machine):
    """The plan for the work that a function records."""
    made, plan = [], program.plan
    lz.sync()
    lz.set_num_threads(lz.get_num_threads())  # forgets the programs of other tests
    with pytest.MonkeyPatch.context() as patch, programs.engine("compiler"):
        patch.setattr(program, "plan", lambda *args: made.append(args) or plan(*args))
        lz.sync(function())
    return plan(*made[-1][:2], machine)


def ones(*shape):
    return lz.tensor(np.ones(shape, np.float32))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="describes Linux")
def test_cores_and_caches_are_read_from_the_system(tmp_path, monkeypatch):
    files = {f"cpu{n}/topology/thread_siblings": f"0,{3 << n // 2 * 2:08x}" for n in range(8)}
    caches = [(1, "Data", "32K", "03"), (1, "Instruction", "64K", "03")]
    caches += [(2, "Unified", "2048K", "0f"), (3, "Unified", "16384K", "ff")]
    for number, cache in enumerate(caches):
        names = ("level", "type", "size", "shared_cpu_map")
        fields = dict(zip(names, cache, strict=True), ways_of_associativity=8)
        for name, value in (fields | {"coherency_line_size": 128}).items():
            files[f"cpu0/cache/index{number}/{name}"] = value
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 4, 5})
    assert dict(host.linux_facts(tmp_path)) == {
        "cores": 3,
        "l1_bytes": 32 << 10,
        "l1_ways": 8,
        "cache_line": 128,
        "l2_bytes": 1 << 20,
        "l3_bytes": 16 << 20,
    }


def test_a_smaller_cache_gets_smaller_slices():
    x, machine = ones(2048, 512), Machine(target_named("avx2"))
    large, small = (
        planned(lambda: x.softmax(1), replace(machine, l2_bytes=size)).stages[0][0].pipeline
        for size in (1 << 20, 1 << 16)
    )
    assert len(large.parts) == len(small.parts) == 4
    assert small.slices >= 4 * large.slices


def estimated_cycles(plan):
    pipelines = {id(call.pipeline): call.pipeline for stage in plan.stages for call in stage}
    return sum(each.cycles for each in pipelines.values()) + Costs().handover * len(plan.stages)


@pytest.mark.parametrize(("m", "k", "n"), [(128, 1024, 256), (100, 784, 300), (200, 2000, 200)])
def test_many_cores_share_a_product_in_two_dimensions(m, k, n):
    x, w, target = ones(m, k), ones(k, n), target_named("avx2")
    two, grid, sliced = (
        planned(lambda: x @ w, Machine(target, cores, cores, costs=Costs(grid=share)))
        for cores, share in ((2, 1), (64, 1), (64, 0))
    )
    assert not two.stages[-1][-1].part.blocks
    assert len(grid.stages[-1][-1].part.blocks) == 2 and grid.stages[-1][-1].pipeline.tasks > 48
    assert 1.5 * estimated_cycles(grid) < estimated_cycles(sliced)
    assert 16 * estimated_cycles(grid) < estimated_cycles(two)


@pytest.mark.parametrize("cores", [1, 6, 64])
def test_ragged_products_are_right_in_blocks_and_panels_at_any_size(cores):
    rng, costs = np.random.default_rng(0), Costs(grid=1e9, panel_reuse=1)
    with compiling_for(Machine(host_target(), cores, cores, l1_bytes=4096, costs=costs)):
        for m, k, n in (97, 130, 113), (61, 90, 150), (5, 77, 3), (130, 70, 65), (33, 64, 17):
            a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in ((m, k), (k, n)))
            with programs.engine("compiler"):
                found = (lz.tensor(a) @ lz.tensor(b)).relu().numpy()
            np.testing.assert_array_equal(found, np.maximum(a @ b, 0))


def test_rows_that_compete_for_the_cache_are_padded():
    x, machine = ones(512, 1024), Machine(target_named("avx2"))
    w, v = (lz.nn.Parameter(ones(1024, 1024)) for _ in range(2))
    with lz.no_grad():
        plan = planned(lambda: x @ w @ v, machine)
    nests = [call.part.nest for stage in plan.stages for call in stage]
    rows = [nest.summary().factors[0] for nest in nests if nest.name == "contract"]
    assert [max(each.strides) for each in rows] == [1040, 1040]


def test_a_sum_in_short_pieces_becomes_one_loop():
    x, w = ones(32, 200, 16), lz.nn.Parameter(ones(32, 16, 512), requires_grad=False)
    plan = planned(lambda: lz.einsum("aib,abj->ij", x, w), Machine(target_named("avx2")))
    assert plan.stages[-1][-1].part.nest.title.endswith("| 512")


@pytest.mark.parametrize(
    ("kept", "names"), [(True, ["fill", "scatter", "add"]), (False, ["copy", "scatter"])]
)
def test_a_sparse_term_is_scattered_once(kept, names):
    x, rows, source = ones(500, 32), lz.tensor([1, 5, 1]), ones(3, 32)
    held = []

    def added():
        sparse = lz.zeros(500, 32).index_add(0, rows, source)
        held.append(kept and sparse)
        return 2 * x + sparse

    plan = planned(added, Machine(target_named("avx2")))
    found = [call.part.nest.name for stage in plan.stages for call in stage]
    assert [name for name in found if name != "check"] == names


def test_every_step_of_a_plan_can_be_read():
    x, w = ones(12, 40), ones(40, 32)
    plan = planned(lambda: (x @ w).relu(), Machine(target_named("avx2")))
    listings = plan.listings()
    assert "float32[12, 32] = Contract(" in listings["primitives"]
    assert listings["fusion groups"] == "over [12, 32]: contract, maximum*"
    assert "load in0[40*i1 + i2]" in listings["loop nests"]
    assert "vector_axis=0, lanes=8" in listings["schedules"]
    assert listings["stages"].startswith("stage 0, tasks: 1\n  contract+maximum 32x12 | 40")
    assert "<8 x float>" in plan.llvm_ir()


def test_an_address_that_is_not_affine_splits_no_axis():
    axis = Axis(24)
    at = Affine.of(axis)
    assert address([[Piece(6, 100), Piece(4, 1)], [Piece(4, 900), Piece(6, 4)]], [at, at]) is None
    assert leaves([axis]) == [axis]
    assert sorted(address([[Piece(6, 100), Piece(4, 1)]], [at]).terms.values()) == [1, 100]


@pytest.mark.parametrize("seed", range(20))
def test_a_packing_keeps_live_arrays_apart_at_any_sizes(seed):
    pick = random.Random(seed)
    lifetimes = [sorted(pick.choices(range(12), k=2)) for _ in range(30)]
    hints, sizes = ([pick.randrange(50) for _ in lifetimes] for _ in range(2))
    starts = {}
    for array, below in choose_packing(lifetimes, hints).items():
        starts[array] = max((starts[other] + sizes[other] for other in below), default=0)
    for a, b in itertools.combinations(range(30), 2):
        if lifetimes[a][0] <= lifetimes[b][1] and lifetimes[b][0] <= lifetimes[a][1]:
            assert starts[a] + sizes[a] <= starts[b] or starts[b] + sizes[b] <= starts[a]


def test_every_operator_has_a_composite_and_a_lowering():
    assert set(operator_of.values()) == {*RULES, *COMPOSITES, Operator.DROPOUT}
    assert set(operator_of.values()) == set(Operator)  # attention's rule looks for its dropout
