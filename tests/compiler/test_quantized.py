"""Contractions with quantised matrices, on every dot-product instruction."""

import random
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import ir

import lazulite as lz
from lazulite.backends.cpu import jit
from lazulite.compiler.codegen.llvm import dot_products
from lazulite.compiler.codegen.llvm.tiled import emit
from lazulite.compiler.machine import Machine
from lazulite.compiler.target import DOT_PRODUCTS, host_target, runnable_levels, target_named
from lazulite.core import programs
from lazulite.core.tensors.tensor import from_array
from lazulite.ops.quantized import Quantized
from tests.compiler.test_random_graphs import guarded, random_machine  # noqa: F401 (a fixture)
from tests.compiler.test_schedules import planned
from tests.support import compiling_for

INTEGER = [x for x in DOT_PRODUCTS if x.operands.startswith("int")]


@pytest.fixture(autouse=True)
def compiled():
    with programs.engine("compiler"):
        yield


def quantized(shape, bits, transposed=False, seed=0):
    matrix = Quantized.of(np.random.default_rng(seed).normal(size=shape), bits, transposed)
    return lz.nn.Parameter(from_array(matrix, lz.float32), False), np.asarray(matrix, np.float64)


def rounded(x, bits=8):
    """An input as the kernels round it, which its product with the identity shows."""
    identity = from_array(Quantized.of(np.eye(x.shape[-1]), bits), lz.float32)
    return (lz.tensor(x) @ identity.T).numpy().astype(np.float64)


def in_8_bits(x):
    """Each block of 32 along the last axis, rounded to 8 bits."""
    padded = np.pad(x.astype(np.float64), [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 32)])
    blocks = padded.reshape(*x.shape[:-1], -1, 32)
    scale = np.abs(blocks).max(-1, keepdims=True).clip(1e-30) / 127
    return (np.rint(blocks / scale) * scale).reshape(padded.shape)[..., : x.shape[-1]]


@pytest.mark.parametrize("level", runnable_levels())
@pytest.mark.parametrize("tails", [1, 2, 100])
def test_an_input_is_rounded_about_as_finely_as_to_8_bits(tails, level):
    x = np.random.default_rng(0).standard_t(tails, (64, 256)).astype(np.float32)
    with compiling_for(Machine(target_named(level))):
        error = np.abs(rounded(x) - x)
    assert error.mean() < 1.15 * np.abs(in_8_bits(x) - x).mean()
    assert (error.reshape(-1, 32).max(1) <= np.abs(x).reshape(-1, 32).max(1) / 59).all()


def test_inputs_of_0_and_1_are_not_rounded():
    x = np.random.default_rng(0).integers(-1, 2, (64, 128)).astype(np.float32)
    np.testing.assert_allclose(rounded(x), x, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes(seed, guarded):  # noqa: F811
    pick, machine = random.Random(seed), random_machine(seed, winograd=False)
    bits, transposed = pick.choice([4, 8]), pick.random() < 0.3
    n, k = pick.choice([2, 16, 17, 48, 100, 256]), pick.choice([65, 128, 200, 576])
    lead = pick.choice([(), (1,), (2,), (7,), (3, 5), (67,), (2, 1, 16)])
    weight, exact = quantized((k, n) if transposed else (n, k), bits, transposed, seed)
    x = np.random.default_rng(seed).normal(size=(*lead, k)).astype(np.float32)
    bias = np.arange(n, dtype=np.float32)
    with compiling_for(machine):
        given = lz.tensor(x.T.copy()).permute(*range(x.ndim)[::-1]) if seed % 2 else lz.tensor(x)
        y = given @ (weight if transposed else weight.T) + lz.tensor(bias)
        found = y.numpy()
        if instruction := machine.target.dot_product(f"int{bits}"):
            x = rounded(x) if instruction.run else in_8_bits(x)
    expected = x @ (exact if transposed else exact.T) + bias
    np.testing.assert_allclose(found, expected, atol=2e-3 if bits == 8 else 2e-4)


@pytest.mark.parametrize("panels", [2, 4, 5, 13])
def test_one_row_reads_several_streams_and_updates_each_result_once(panels, guarded):  # noqa: F811
    (weight, exact), x = quantized((16 * panels, 128), 8), lz.ones(1, 128)
    total = lz.tensor(np.arange(16 * panels, dtype=np.float32)[None])
    total += x @ weight.T
    np.testing.assert_allclose(total.numpy()[0], np.arange(16 * panels) + exact.sum(1), atol=1e-3)
    plan = planned(lambda: x @ weight.T, Machine(target_named("avx2")))
    assert plan.stages[-1][-1].schedule.in_streams


@pytest.mark.parametrize("rows", [4, 8, 33])
def test_a_few_rows_by_a_large_bfloat16_weight(rows, guarded):  # noqa: F811
    rng = np.random.default_rng(rows)
    values, x = rng.normal(size=(512, 384)).astype(lz.bfloat16.numpy), rng.normal(size=(rows, 384))
    weight, given = lz.nn.Parameter(from_array(values, lz.float32)), lz.tensor(x, lz.float32)
    with lz.no_grad():
        plan = planned(lambda: given @ weight.T, Machine(target_named("avx2")))
        found = (given @ weight.T).numpy()
    assert plan.stages[-1][-1].schedule.looks_ahead
    np.testing.assert_allclose(found, x @ values.astype(np.float64).T, atol=2e-4)


@pytest.mark.parametrize("bits", [4, 8])
def test_zeros_stay_zero_and_a_nan_reaches_only_its_row(bits):
    x = np.ones((5, 128), np.float32)
    x[0], x[1, 70], x[2, 3], x[3] = 0, np.nan, -np.inf, 1e30
    weight, exact = quantized((32, 128), bits)
    y = (lz.tensor(x) @ weight.T).numpy()
    assert not y[0].any() and np.isnan(y[1]).all() and not np.isfinite(y[2]).any()
    np.testing.assert_allclose(y[3:] / x[3:, :1], [exact.sum(1)] * 2, atol=1e-3)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_codes_do_not_overflow(bits):
    matrix = np.ones((16, 128), np.float32)
    matrix[:, ::32] = -1.01  # the largest takes the lowest code, so the others take the highest
    matrix = Quantized.of(matrix, bits)
    x = np.random.default_rng(0).uniform(0.5, 1, (200, 128)).astype(np.float32)
    x[::2], x[:2] = -x[::2], [[1], [-1]]
    found = lz.tensor(x) @ from_array(matrix, lz.float32).T
    np.testing.assert_allclose(found.numpy(), rounded(x, bits) @ np.asarray(matrix).T, rtol=1e-4)


def test_a_matrix_is_never_decoded_and_layers_share_their_rounded_input():
    if host_target().dot_product("int4") is None:
        pytest.skip("needs a dot-product instruction")
    (a, _), (b, _), x = quantized((512, 256), 4), quantized((96, 256), 4), lz.ones(4, 256)
    lz.sync()
    plan = planned(lambda: lz.cat([(x @ a.T).relu(), x @ b[32:].T], 1), Machine(host_target()))
    names = [call.part.nest.name for stage in plan.stages for call in stage]
    assert sum(name.startswith("contract_int4") for name in names) == 2
    assert sum(name == "round" for name in names) == 1
    assert plan.arena_bytes < 16 << 10


@pytest.mark.parametrize(
    "view",
    [
        lambda x, at: x[:, at, :128],
        lambda x, at: x[:, :, at : at + 128],
        lambda x, at: x[:, :, ::2],
        lambda x, at: x[:, :, :128].flip(2),
        lambda x, at: x[:, :, :1].expand(2, 8, 128),
        lambda x, at: x[:1, :1, :128].expand(3, 2, 128),
        lambda x, at: x[:, :, :16].flatten(1),
        lambda x, at: x[:, :2, :64].transpose(1, 2).flatten(1),
        lambda x, at: x[lz.tensor([1, 0, 1]), at, :128],
        lambda x, at: lz.ones(3, 128),
    ],
)
def test_an_input_may_be_any_view(view):
    weight, exact = quantized((32, 128), 8)
    x = lz.tensor(np.random.default_rng(0).integers(-1, 2, (2, 8, 256)), lz.float32)
    found = (view(x, 5) @ weight.T).numpy()
    np.testing.assert_allclose(found, view(x, 5).numpy() @ exact.T, atol=1e-3)


@pytest.mark.parametrize("rows", [slice(16, 48), slice(3, 40), slice(7, 8), slice(None, None, 2)])
def test_some_rows_of_a_matrix(rows):
    (weight, exact), x = quantized((50, 128), 8), lz.ones(3, 128)
    np.testing.assert_allclose((x @ weight[rows].T).numpy(), [exact[rows].sum(1)] * 3, atol=1e-3)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_row_count_that_keeps_changing(bits):
    weight, exact = quantized((40, 128), bits)
    for rows in (9, 12, 10, 13, 5, 3, 2, 1, 14, 70, 67):
        x = np.random.default_rng(rows).normal(size=(rows, 128)).astype(np.float32)
        found = lz.nn.functional.linear(lz.tensor(x), weight).numpy()
        np.testing.assert_allclose(found, x @ exact.T, atol=0.4)


def test_a_lookup_decodes_only_its_rows():
    table, ids = quantized((5000, 100), 8)[0], lz.tensor([4999, 3])
    plan = planned(lambda: lz.nn.functional.embedding(ids, table), Machine(host_target()))
    assert plan.arena_bytes < 8 << 10


@pytest.mark.parametrize("instruction", INTEGER, ids=lambda x: f"{x.operands}{x.feature}")
def test_every_instruction_compiles(instruction):
    name = {64: "avx512", 32: "avx2", 16: "neon" if instruction.name == "sdot" else "sse"}
    target = target_named(name[instruction.vector_bytes])
    target = replace(target, features=f"{target.features},{instruction.feature}")
    weight, x = quantized((32, 128), int(instruction.operands[3:]))[0], lz.ones(2, 128)
    lz.sync()
    call = planned(lambda: x @ weight.T, Machine(target)).stages[-1][-1]
    assert (instruction, int(instruction.operands[3:])) in (
        step.detail for step in call.instance.kernel.code
    )
    assert jit.object_code(emit(*call.instance[:2]), target)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("name", ["vpdpbusd", "sdot"])
def test_instructions_that_this_processor_may_lack_in_emulation(name, bits, monkeypatch):
    """The intrinsic is replaced by its definition, and the rest of the kernel runs as it is."""

    def emulated(code, intrinsic, kind, operands):
        (total, a, b), wide = operands, ir.VectorType(kind.element, 4 * kind.count)
        products = code.mul(
            (code.sext if name == "sdot" else code.zext)(a, wide), code.sext(b, wide)
        )
        for start in range(4):
            lanes = kind(list(range(start, wide.count, 4)))
            total = code.add(total, code.shuffle_vector(products, products, lanes))
        return total

    target = target_named(runnable_levels()[-1])
    (instruction, *_) = (x for x in INTEGER if (x.name, x.operands) == (name, f"int{bits}"))
    monkeypatch.setattr(dot_products, "intrinsic", emulated)
    monkeypatch.setattr(type(target), "dot_product", lambda *args: instruction)
    weight, exact = quantized((48, 192), bits)
    x = np.random.default_rng(1).normal(size=(5, 192)).astype(np.float32)
    with compiling_for(Machine(target)):
        found = (lz.tensor(x) @ weight.T).numpy()
    np.testing.assert_allclose(found, in_8_bits(x) @ exact.T, atol=2e-4)
