"""The part of CuPy that the back end uses, with the same parameters."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np

from lazulite.compiler.gpu.grids import BLOCK
from tests.cuda.emulated import kernels
from tests.cuda.emulated.machine import Event, Stream, machine

_current = threading.local()


def _device():
    return getattr(_current, "device", 0)


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id, self.before = device, []

    def __enter__(self):
        self.before.append(_device())
        _current.device = self.id

    def __exit__(self, *error):
        _current.device = self.before.pop()


class Fault(RuntimeError):
    pass


class Memory:
    def __init__(self, size, flags=None):
        self.size, self.ptr = size, machine.allocate(size, self, counted=flags is None)


class MemoryPool:
    def malloc(self, size):
        return Memory(size)

    def used_bytes(self):
        return machine.used


def memcpy_async(dst, src, size, kind, stream):
    """Ordinary host memory is read or written before this returns, and pinned memory later."""
    stream, target, source = machine.streams[stream], machine.find(dst), machine.find(src)
    machine.counts["copy", stream.ptr] += 1
    assert stream.recording is None
    if source is None:
        source = np.frombuffer(ctypes.string_at(src, size), np.uint8)
    assert source.size >= size
    if target is None:
        machine.counts["bytes read"] += size
        stream.run_until(lambda: False)
        ctypes.memmove(dst, src, size)
    else:
        stream.put(lambda: np.copyto(target[:size], source[:size]))


class Module:
    def load(self, cubin):
        self.text = cubin.decode()
        machine.kernels[self.text] = None

    def get_function(self, name):
        (run, parameters), device = kernels.compiled(self.text), _device()

        def launch(grid, block, args, stream):
            assert (len(args), block, _device()) == (parameters, (BLOCK,), device)
            assert all(type(x) is np.int64 for x in args) and 0 < grid[0] < 2**31
            assert 8 * len(args) <= 4096  # bytes of parameters
            machine.counts["launch"] += 1
            arguments = np.array(args).tobytes()
            stream.put(lambda: run(arguments, *grid))

        return launch


class Array:
    """A CuPy array: a NumPy one in the machine's memory, which NumPy is not allowed to see."""

    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.data = memptr or Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._array = np.ndarray(shape, dtype, machine.find(self.data.ptr), 0, strides)
        self.device = SimpleNamespace(id=_device())
        self.__cuda_array_interface__ = self._array.__array_interface__
        for name in ("shape", "dtype", "ndim", "itemsize", "nbytes"):
            setattr(self, name, getattr(self._array, name))

    def get(self):
        return self._array.copy()

    def astype(self, dtype, order):
        return asarray(self.get().astype(dtype))

    def reshape(self, shape):
        return asarray(self.get().reshape(shape))


def asarray(a):
    if isinstance(a, Array):
        return a
    if hasattr(a, "__cupy_get_ndarray__"):
        return a.__cupy_get_ndarray__()
    array = Array(a.shape, a.dtype)
    array._array[...] = a
    return array


def get_elapsed_time(start_event, end_event):
    assert start_event.timed and start_event.done and end_event.timed and end_event.done
    return 0.001


runtime = SimpleNamespace(
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda index: {
        "name": b"Emulated GPU",
        "major": 9,
        "minor": 0,
        "totalGlobalMem": machine.capacity,
        "multiProcessorCount": 132,
    },
    CUDARuntimeError=Fault,
    memGetInfo=lambda: (machine.capacity - machine.used, machine.capacity),
    memcpyAsync=memcpy_async,
    memcpyDefault=4,
    hostAllocPortable=1,
)
_null_stream = Stream()
NAMES = {
    "asarray": asarray,
    "ascontiguousarray": lambda a, dtype: a.astype(dtype, "C"),
    "ndarray": Array,
    "cuda": SimpleNamespace(
        Device=Device,
        Event=Event,
        MemoryPool=MemoryPool,
        Module=Module,
        PinnedMemory=Memory,
        Stream=Stream,
        driver=SimpleNamespace(CUDADriverError=Fault),
        get_current_stream=lambda: _null_stream,
        get_elapsed_time=get_elapsed_time,
        runtime=runtime,
    ),
}
