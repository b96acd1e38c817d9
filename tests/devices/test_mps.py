"""Where MLX differs from NumPy, and the "mps" back end has to make up for it."""

import os
import pickle
import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn, optim
from lazulite.backends import mps
from lazulite.cli import main
from lazulite.core.ir import dtypes, primitives

mx = pytest.importorskip("mlx.core")
from lazulite.backends.mps import table  # noqa: E402


@pytest.fixture(autouse=True)
def on_mps(seeded, monkeypatch):
    monkeypatch.delitem(vars(lz.device("mps").backend), "lacks", raising=False)
    lz.set_default_device("mps")


def test_every_primitive_has_an_entry():
    kinds = [kind for kind in vars(primitives).values() if isinstance(kind, type)]
    abstract = {primitives.Primitive, primitives.Identity}
    assert set(table.TABLE) == set(kinds) - abstract - {primitives.HostCall}  # which NumPy runs


@pytest.mark.parametrize(
    ("system", "machine", "count"),
    [("darwin", "arm64", 1), ("darwin", "x86_64", 0), ("linux", "aarch64", 0)],
)
def test_it_is_offered_only_on_apple_silicon(system, machine, count, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert mps.device_count() == count


def test_without_mlx_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    with pytest.raises(lz.DeviceError, match=r"lazulite\[mps\]"):
        mps.Backend()


@pytest.mark.parametrize(
    "make",
    [
        lambda: lz.tensor(np.ones(2)),
        lambda: lz.zeros(2, dtype=lz.float64),
        lambda: lz.ones(2).double(),
        lambda: lz.ones(2).sum(dtype=lz.float64),
        lambda: lz.ones(2, dtype=lz.float64, device="cpu").to("mps"),
        lambda: nn.Linear(2, dtype=lz.float64),
        lambda: nn.Linear(2).double(),
    ],
)
def test_float64_is_refused(make):
    with pytest.raises(lz.DTypeError, match="'mps' has no float64"):
        make()


def test_float64_can_be_converted_on_the_way_in_and_out():
    x = lz.tensor(np.ones(2), device="cpu").to("mps", lz.float32) + np.ones(2)
    assert x.dtype is lz.float32
    assert x.to("cpu", lz.float64).tolist() == [2, 2]
    model = nn.Sequential(nn.Linear(2, 2, device="cpu"), nn.Linear(2, 2, device="cpu").double())
    with pytest.raises(lz.DTypeError):
        model.to("mps")
    assert model[0].weight.device == "cpu"


def test_a_training_step_leaves_no_float64_to_mlx(monkeypatch):
    """Python's numbers are float64, and each one would hold up the GPU for the CPU's stream."""
    model, seen, applied = nn.Linear(3, 2), set(), table._applied
    monkeypatch.setattr(table, "_applied", lambda t, xs: seen.update(t.specs) or applied(t, xs))
    nn.functional.gelu(model(lz.randn(4, 3)) * 0.5).mean().backward()
    optim.AdamW(model).step()
    assert {spec.dtype.name for spec in seen} & {"float32", "float64"} == {"float32"}


@pytest.mark.parametrize("dtype", [d for d in dtypes.ALL if d is not lz.float64], ids=str)
def test_each_type_goes_in_and_out_unshared(dtype):
    array = np.array([[1, 0, 1], [0, 0, 1]], dtype.numpy)
    whole, flipped = lz.tensor(array), lz.tensor(array[::-1].T)
    expected = array.copy()
    array[...] = whole.numpy()[...] = 0
    assert_array_equal(whole.numpy(), expected, strict=True)
    assert_array_equal(flipped.t().flip(0).numpy(), expected, strict=True)


@pytest.mark.parametrize("function", [lz.floor_divide, lz.remainder, lz.pow])
@pytest.mark.parametrize(
    "numbers",
    [
        np.array([-(2**63), -7, -3, -1, 0, 1, 2]),
        np.float32([-np.inf, -7, 0, 0.1, 1, np.inf, np.nan]),
    ],
    ids=["int64", "float32"],
)
def test_arithmetic_at_the_edges_is_the_cpus(function, numbers, interpreter):
    def on(device):
        x = lz.tensor(numbers, device=device)
        return function(x[:, None], x if x.is_floating_point() else x[x != 0]).numpy()

    assert_allclose(on("mps"), on("cpu"), rtol=1e-6)


@pytest.mark.parametrize("function", [lz.floor_divide, lz.remainder])
def test_integer_division_by_zero_raises(function):
    with pytest.raises(ZeroDivisionError):
        function(lz.tensor([1, 2]), lz.tensor([1, 0])).numpy()


@pytest.mark.parametrize("in_a_step", [False, True])
def test_a_forked_process_is_refused_rather_than_left_to_hang(in_a_step, monkeypatch):
    norm = nn.BatchNorm1d(2)
    lz.sync()
    if in_a_step:  # so that the error has statistics to restore, which the device refuses too
        norm(lz.randn(3, 2)).sum().item()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(lz.DeviceError, match="fork"):
            lz.ones(1).item()
    assert lz.ones(2).sum().item() == 2


def test_long_sums_are_blocked():
    x = lz.full((2**20 + 5, 2), 0.1)
    exact = np.arange(1, len(x) + 1) * 0.1
    assert_allclose(x.sum(0).numpy(), exact[-1], rtol=3e-5)
    assert_allclose(x.cumsum(0)[:, 1].numpy(), exact, rtol=3e-5)
    assert_allclose((x.t() @ x).numpy(), exact[-1] / 10, rtol=1e-4)


def test_integer_products_are_exact(monkeypatch):
    monkeypatch.setattr(table, "_INTEGER_PRODUCTS", 20)
    a, b = np.random.default_rng(0).integers(-(2**28), 2**28, (2, 3, 7))
    assert_array_equal((lz.tensor(a) @ lz.tensor(b.T)).numpy(), a @ b.T)


@pytest.mark.skipif(not (mx.metal.is_available() or shutil.which("g++")), reason="MLX needs g++")
def test_a_hot_program_is_compiled_once_and_its_numbers_stay_fresh(monkeypatch, request):
    if not request.config.option.mlx_compile:
        request.addfinalizer(mx.disable_compile)
    mx.enable_compile()
    applied, terms = table._applied, []
    monkeypatch.setattr(table, "_applied", lambda t, xs: terms.append(t) or applied(t, xs))
    x, traced = lz.tensor(np.arange(9, dtype=np.float32)), []
    for step in range(1, 6):
        terms.clear()
        assert (x[step : step + 2] * (1 / 2**step) + 1).tolist() == [
            (step + i) / 2**step + 1 for i in range(2)
        ]
        traced.append(bool(terms))
    assert traced == [True, True, False, False, False]  # interpreted, traced, and then replayed


def test_a_short_run_of_the_demo_learns(capsys):
    lz.set_default_device("cpu")
    with lz.profile() as report:
        assert main(["demo", "--epochs", "1", "--device", "mps"]) == 0
    assert {launch.name for launch in report.kernels} == {"(mlx)"}
    assert float(re.search(r"Test accuracy: ([\d.]+)", capsys.readouterr().out)[1]) > 0.6


def test_a_new_process_unpickles_a_tensor_on_it():
    script = "import pickle, sys; print(pickle.loads(sys.stdin.buffer.read()) + 1)"
    given = pickle.dumps(lz.ones(1, device="mps"))
    printed = subprocess.check_output([sys.executable, "-c", script], input=given)
    assert printed.strip() == b"tensor([2.], device='mps')"
