"""Every call of CuPy: memory, streams, events, modules and graphs, for one GPU."""

from __future__ import annotations

import ctypes
import importlib.util
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from lazulite.core.errors import DeviceError

Queue = Callable[[], Any]


def devices() -> int:
    """How many GPUs there are. If there is none, it raises and says what is missing."""
    missing = [] if _has_driver() else ["NVIDIA's driver is not installed"]
    if importlib.util.find_spec("cupy") is None:
        missing.append("CuPy is missing: pip install 'lazulite[cuda]'")
    if missing:
        raise DeviceError(", and ".join(missing))
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError) as error:  # no card, or a driver from before CUDA 13
        raise DeviceError(f"CUDA cannot start: {error}") from error


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


class Driver:
    """Its methods are for use inside `with driver.lock, driver.selected:`.

    All work goes in order on `stream`, so memory can be freed and reused without waiting. Only
    copies from the host have a stream of their own.
    """

    def __init__(self, index: int) -> None:
        import cupy

        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        self.index, self.lock, self.selected = index, threading.RLock(), cupy.cuda.Device(index)
        self.capability = int(self.selected.compute_capability)  # 90 for an H100
        self.errors = (cupy.cuda.driver.CUDADriverError, self._runtime.CUDARuntimeError)
        with self.selected:
            self.stream = cupy.cuda.Stream(non_blocking=True)
            self.uploads = cupy.cuda.Stream(non_blocking=True)
            self._pool = cupy.cuda.MemoryPool()  # CuPy's default one serves other streams

    def properties(self) -> SimpleNamespace:
        """The GPU's name and sizes, under PyTorch's names for them."""
        found = self._runtime.getDeviceProperties(self.index)
        return SimpleNamespace(
            name=found["name"].decode(),
            major=found["major"],
            minor=found["minor"],
            total_memory=found["totalGlobalMem"],
            multi_processor_count=found["multiProcessorCount"],
        )

    def allocate(self, size: int) -> Any:
        """Memory at `.ptr`, for as long as the result is held. It may raise `MemoryError`."""
        return self._pool.malloc(size)

    def allocate_pinned(self, size: int) -> Any:
        """Host memory at `.ptr`, which the GPU can reach at the same address."""
        return self._cupy.cuda.PinnedMemory(size, self._runtime.hostAllocPortable)

    def usage(self) -> tuple[int, int]:
        """The bytes that we hold, and those that the card has."""
        return self._pool.used_bytes(), self._runtime.memGetInfo()[1]

    def copy(self, target: int, source: int, size: int, stream: Any = None) -> None:
        """Queue a copy. A source in ordinary host memory has been read when this returns."""
        if size:
            kind, stream = self._runtime.memcpyDefault, stream or self.stream
            self._runtime.memcpyAsync(target, source, size, kind, stream.ptr)

    def mark(self, stream: Any = None, timed: bool = False) -> Any:
        """An event behind the work that is queued now. `.synchronize()` waits for it."""
        return (stream or self.stream).record(self._cupy.cuda.Event(disable_timing=not timed))

    def seconds_between(self, first: Any, last: Any) -> float:
        return float(self._cupy.cuda.get_elapsed_time(first, last)) / 1e3

    def load(self, ptx: bytes) -> Any:
        module = self._cupy.cuda.Module()
        module.load(ptx)
        return module.get_function("kernel")

    def launcher(self, function: Any, blocks: int, threads: int, arguments: Sequence[Any]) -> Queue:
        """A function that queues a kernel. It runs no Python, so no signal handler can stop it."""
        return partial(function, (blocks,), (threads,), arguments, stream=self.stream)

    def captured(self, steps: Sequence[Queue]) -> Queue:
        """A `launcher` for all the work that these queue, as one graph. None of it runs now."""
        try:
            self.stream.begin_capture()
            for queue in steps:
                queue()
        finally:
            graph = self.stream.end_capture()
        return partial(graph.launch, self.stream)

    def contiguous(self, array: Any, dtype: Any) -> Any:
        """Another library's GPU array as a finished CuPy array in C order. It has `.data.ptr`."""
        array = self._cupy.ascontiguousarray(self._cupy.asarray(array), dtype)
        self._cupy.cuda.get_current_stream().synchronize()
        return array

    def exported(self, memory: Any, shape: Any, strides: Any, stored: Any, dtype: Any) -> Any:
        """A finished CuPy array in C order, copied from a strided view of our memory."""
        array = self._cupy.ndarray(shape, stored, memory, strides).astype(dtype, order="C")
        self._cupy.cuda.get_current_stream().synchronize()
        return array
