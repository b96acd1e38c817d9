"""Arrays on their way to and from a GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazulite as lz
from lazulite import nn
from lazulite.backends.cuda import memory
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
