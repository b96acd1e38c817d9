"""Large intermediate matrices are computed in blocks of rows, with the interpreter's results.

Set LAZULITE_GRAPHS to a range of seeds, such as 0:500, for a longer search.
"""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

import lazulite as lz
from lazulite.compiler.target import runnable_levels, target_named
from lazulite.core import programs
from lazulite.core.devices import CPU
from lazulite.nn import functional as F
from tests.compiler.test_random_graphs import guarded  # noqa: F401 (a fixture)
from tests.support import compiling_for

SEEDS = range(*map(int, os.environ.get("LAZULITE_GRAPHS", "0:4").split(":")))


def regions(plans):
    nodes = (node for plan in plans for node in plan.graph.nodes)
    return [node.primitive.region for node in nodes if node.primitive.name == "blocked"]


def compare(function, threads=2, level=0):
    """Run on both engines, for a machine whose small cache makes small matrices count as large."""
    target = target_named(runnable_levels()[level % len(runnable_levels())])
    machine = replace(CPU.backend.machine, target=target, threads=threads, l2_bytes=16 << 10)
    results = []
    for engine in ("compiler", "interpreter"):
        lz.manual_seed(0)
        with compiling_for(machine), programs.engine(engine):
            results.append([x.detach().numpy() for x in function(np.random.default_rng(0))])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("seed", SEEDS)
def test_attention_of_any_kind(seed, plans):
    pick = random.Random(seed).choice
    batch, heads, group = pick([1, 1, 2]), pick([1, 2, 3]), pick([1, 1, 2])
    queries, keys = pick([64, 65, 100, 192, 301]), pick([64, 77, 128, 129, 300])
    size, value_size = pick([2, 8, 15]), pick([2, 8, 17])
    dtype, interleaved = pick([lz.float32] * 3 + [lz.float64]), pick([False, True])
    mask_shape = pick(
        [None, None, (queries, keys), (batch, 1, 1, keys), (heads * group, queries, keys)]
    )
    boolean = pick([False, True])
    settings = {"is_causal": seed % 2 == 0, "dropout_p": pick([0, 0, 0.3]), "enable_gqa": True}

    def attend(rng):
        shapes = (heads * group, queries, size), (heads, keys, size), (heads, keys, value_size)
        shapes = [(batch, b, a, c) if interleaved else (batch, a, b, c) for a, b, c in shapes]
        leaves = [lz.tensor(rng.normal(size=s), dtype=dtype, requires_grad=True) for s in shapes]
        mask = mask_shape and lz.tensor(rng.normal(size=mask_shape), dtype=dtype)
        mask = mask > -0.5 if mask_shape and boolean else mask
        out = F.scaled_dot_product_attention(
            *(x.transpose(1, 2) if interleaved else x for x in leaves), mask, **settings
        )
        out.backward(lz.tensor(rng.normal(size=out.shape), dtype=dtype))
        return [out, *(x.grad for x in leaves)]

    compare(attend, pick([1, 2, 5]), seed // 2)
    assert [x.diagonal for x in regions(plans)] == [0 if settings["is_causal"] else None] * 2


def test_attention_takes_memory_in_proportion_to_its_length(plans):
    for length in (1024, 2048):
        q = lz.randn(1, 1, length, 16, requires_grad=True)
        with programs.engine("compiler"):
            F.scaled_dot_product_attention(q, q, q, None, 0.1, is_causal=True).sum().backward()
            lz.sync()
    short, long = (plan.arena_bytes for plan in plans[-2:] if regions([plan]))
    assert long <= 2.1 * short
    assert long < 2048 * 2048 * lz.get_num_threads()


def operands(rng, rows=150, columns=200):
    return (lz.tensor(rng.normal(size=(n, 6)), dtype=lz.float32) for n in (rows, columns))


@pytest.mark.parametrize("dim", [0, 1])
def test_nearest_neighbours(dim, plans):
    def distances(rng):
        a, b = operands(rng)
        return [(a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T).amin(dim)]

    compare(distances)
    assert len(regions(plans)) == 1


@pytest.mark.parametrize("shift", [-70, 3])
def test_attention_written_by_hand_skips_what_its_mask_hides(shift, plans):
    def attend(rng):
        q, k = operands(rng)
        future = lz.arange(200) > lz.arange(150)[:, None]
        lz.sync()
        return [(q @ k.T).masked_fill(future, 0).relu() @ k]

    def shifted(rng):
        q, k = operands(rng)
        return [triangle(q @ k.T) @ k]

    @lz.core.record.composite
    def triangle(x):
        rows, columns = (lz.core.ir.primitives.Iota(n)() for n in x.shape)
        return lz.where(columns > rows.view(-1, 1) + shift, 0, x)

    compare(attend)
    compare(shifted)
    assert [region.diagonal for region in regions(plans)] == [None, shift]


def test_a_matrix_that_is_needed_whole_is_stored(plans):
    def kept(rng):
        a, b = operands(rng)
        weights = (a @ b.T).softmax(1)
        return [weights @ b, weights]

    def summed_both_ways(rng):
        a, b = operands(rng)
        products = (a @ b.T).relu()
        return [(products / products.sum(0)).sum(1)]

    compare(kept)
    compare(summed_both_ways)
    assert not regions(plans)
