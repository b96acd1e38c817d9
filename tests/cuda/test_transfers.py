"""Arrays on their way to and from a GPU."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn
from lazulite.backends.cuda import memory
from lazulite.core import programs
from lazulite.train import nccl


def test_batches_go_through_pinned_memory_without_waiting(gpu, machine):
    data = np.random.default_rng(0).random((24 * 8, 4096), np.float32)
    sums = []
    machine.counts.clear()
    for batch in lz.data.DataLoader(list(data), batch_size=8):
        sums.append(batch.amax(1))
        lz.core.recording.tape.local.tape.flush()
    assert machine.counts["copy", gpu.driver.uploads.ptr] == 24
    assert not machine.counts["synchronize"]
    assert_array_equal(lz.cat(sums).numpy(), data.max(1))


def test_an_array_larger_than_all_the_slots_may_be_changed_at_once(monkeypatch):
    monkeypatch.setattr(memory, "_SLOT_BYTES", 20_000)
    array = np.arange(100_003, dtype=np.float32)
    x = lz.tensor(array)
    array[:] = 0
    assert_array_equal(x.numpy(), np.arange(100_003))


def test_a_small_array_in_pinned_memory_may_be_changed_at_once(gpu):
    pinned = gpu.driver.allocate_pinned(16)  # as the batches of PyTorch's `pin_memory` are
    array = np.ctypeslib.as_array((ctypes.c_float * 4).from_address(pinned.ptr))
    array[:] = 1
    x = lz.tensor(array)
    array[:] = 0
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_cupy_arrays_are_copied_in_and_out(shape):
    import cupy

    array = np.random.default_rng(0).normal(size=shape)
    x = lz.tensor(cupy.asarray(array), lz.float32)
    assert (x.device, x.dtype) == ("cuda", lz.float32)
    turned = x.permute(*range(x.ndim)[::-1]) * 2
    assert_array_equal(cupy.asarray(turned).get(), array.astype(np.float32).T * 2, strict=True)
    assert lz.tensor(x.cpu().cupy(), device="cpu").tolist() == x.tolist()


def test_a_bfloat16_matrix_stays_narrow_in_a_float32_layer(libraries):
    weight = np.arange(12).reshape(3, 4).astype(lz.bfloat16.numpy)
    layer = nn.Linear(4, 3, bias=False)
    layer.weight = nn.Parameter(lz.tensor(weight, lz.float32))
    assert layer.weight._current().buffer.descriptor.stored.dtype is lz.bfloat16
    assert_array_equal(layer(lz.eye(4)).numpy(), weight.T.astype(np.float32))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[5].sum(),
        lambda x: x.topk(2).values[0],
        lambda x: x.sort(0).indices[3, :9],
        lambda x: (x > 0.9999).nonzero(),
        lambda x: x[x < 0.0001],
        lambda x: x.multinomial(3)[:2],
        lambda x: lz.randperm(9000, device=x.device)[:5],
    ],
)
def test_only_what_is_read_leaves_the_device_even_at_first_sight(read, machine):
    data = np.random.default_rng(0).random((1100, 60), np.float32)
    with programs.engine("auto"):
        found = read(lz.tensor(data)).numpy()
    assert machine.counts["bytes read"] < 1000
    lz.manual_seed(0)
    with programs.engine("interpreter"):
        assert_allclose(found, read(lz.tensor(data, device="cpu")).numpy(), rtol=1e-6)


def test_a_weight_is_repacked_on_the_device(libraries, machine):
    layer, x = nn.Conv2d(3, 4, 2), lz.ones(1, 3, 2, 2)
    expected = layer.weight.numpy().sum((1, 2, 3)) + layer.bias.numpy()
    machine.counts.clear()
    assert_allclose(lz.autocast("tf32")(layer)(x).numpy().ravel(), expected, atol=0.01)
    assert not layer.weight._current().buffer.descriptor.is_plain
    assert machine.counts["bytes read"] == expected.nbytes


def test_nccl_sums_in_turn_with_the_programs(machine, monkeypatch):
    def with_a_twin(source, target, count, dtype, operation, stream):
        x, y = (machine.view(address, (count,), (1,), dtype) for address in (source, target))
        machine.streams[stream].put(lambda: operation(x, x, out=y))

    names = SimpleNamespace(NCCL_FLOAT32=np.float32, NCCL_SUM=np.add)
    monkeypatch.setattr(nccl, "_nccl", lambda: names)
    monkeypatch.setattr(nccl, "_communicator", lambda _: SimpleNamespace(allReduce=with_a_twin))
    x = lz.tensor([1.0, 2.0]) + 1
    nccl.add_up(x._current())
    assert (x + 1).tolist() == [5, 7]


def test_a_gpu_describes_itself_under_pytorchs_names():
    from lazulite.compat.devices import Cuda

    found = Cuda.get_device_properties(0)
    assert Cuda.get_device_name() == found.name != ""
    assert Cuda.get_device_capability("cuda:0") == (found.major, found.minor)
    assert min(found.total_memory, found.multi_processor_count) > 0
