"""Fixtures for every test: a private kernel cache, a fixed seed, a device and an engine."""

import os
import signal
from dataclasses import replace

import pytest

import lazulite as lz
from lazulite.backends.cpu import program
from lazulite.core import programs
from lazulite.core.devices import CPU


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the default device, such as cuda or mps")
    parser.addoption("--emulate-gpu", action="store_true", help="run cuda on the CPU")
    parser.addoption("--mlx-compile", action="store_true", help="let MLX fuse kernels on mps")
    parser.addoption("--machine", help="plan for another CPU, such as cores=16,l2_bytes=65536")


def pytest_configure(config):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports its use over the network
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    if not config.option.mlx_compile:  # MLX's CPU build calls g++ for 0.5 s a kernel
        os.environ.setdefault("MLX_DISABLE_COMPILE", "1")
    if config.option.emulate_gpu:
        from tests.cuda import emulated

        emulated.install(pytest.MonkeyPatch())
    if config.option.machine:
        pairs = (field.split("=") for field in config.option.machine.split(","))
        fields, host = {name: int(value) for name, value in pairs}, CPU.backend.machine
        # LLVM splits vectors that are wider than the processor's, so any width runs here.
        vectors = {
            name: fields.pop(name) for name in ("vector_bytes", "registers") if name in fields
        }
        machine = replace(host, target=replace(host.target, **vectors), **fields)
        CPU.backend.described = machine
        lz.set_num_threads(machine.cores)
    lz.set_default_device(config.option.device)
    # Finite differences need float64. "mps" can run it, slowly, and its refusal has its own test.
    lz.get_default_device().backend.lacks = frozenset()


def pytest_runtest_setup(item):
    about_cpu = item.get_closest_marker("cpu") or item.path.parent.name in ("compiler", "cpu")
    if about_cpu and item.config.option.device != "cpu":
        pytest.skip("is about the CPU")


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keep the tests' kernels out of the user's cache, also in the processes that they start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAZULITE_CACHE", os.fspath(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True)
def seeded(pytestconfig):
    lz.set_default_device(pytestconfig.option.device)
    lz.manual_seed(0)


@pytest.fixture(params=["interpreter", "compiler"])
def engine(request):
    """Run the test once on each engine."""
    with programs.engine(request.param):
        yield request.param


@pytest.fixture
def interpreter():
    """For tests of recording alone, which compiling would only slow down."""
    with programs.engine("interpreter"):
        yield


@pytest.fixture
def plans(monkeypatch):
    """The plans that the test makes."""
    made, plan = [], program.plan
    monkeypatch.setattr(program, "plan", lambda *given: made.append(plan(*given)) or made[-1])
    return made
