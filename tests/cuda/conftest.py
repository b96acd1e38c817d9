"""These tests run on an emulated GPU, or on a real one under `--device cuda`."""

import pytest

import lazulite as lz
from lazulite.compiler.gpu import builder, grids
from lazulite.core import devices, programs
from tests.cuda import emulated

_opened = {}  # the emulated devices, which keep their kernels from one test to the next


@pytest.fixture(autouse=True)
def gpu(seeded, pytestconfig, monkeypatch):
    """Make "cuda" the default device, and compile all work."""
    options = pytestconfig.option
    if not options.device.startswith("cuda"):
        emulated.install(monkeypatch)
        monkeypatch.setattr(devices, "opened", _opened)
        _opened["cpu"] = devices.CPU
    lz.set_default_device("cuda")
    emulated.machine.counts.clear()
    with programs.engine("compiler"):
        yield lz.device("cuda").backend.gpu
        lz.sync()
    emulated.machine.check_guards(list(emulated.machine.blocks))
    lz.set_default_device(options.device)


@pytest.fixture
def machine(pytestconfig):
    """For tests that look into the emulation."""
    if pytestconfig.option.device.startswith("cuda") and not pytestconfig.option.emulate_gpu:
        pytest.skip("needs the emulated GPU")
    return emulated.machine


@pytest.fixture
def replanned(gpu):
    """For tests that lower a threshold, and so can share no plan with the others."""

    def forget():
        programs.plans.compiled.clear()
        programs.forget_sightings()
        gpu.routines.clear()

    forget()
    yield
    forget()


@pytest.fixture
def libraries(replanned, monkeypatch):
    """Send even tiny products to the libraries."""
    monkeypatch.setattr(builder, "_LARGE", 2)
    monkeypatch.setattr(builder, "_REUSE", 0.5)


@pytest.fixture
def tiles(replanned, monkeypatch):
    """Give threads tiles even where that leaves few of them."""
    monkeypatch.setattr(grids, "_FEWEST", 1)
