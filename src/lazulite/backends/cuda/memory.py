"""Buffers on a GPU, and copies from the host that overlap its kernels."""

from __future__ import annotations

import ctypes
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lazulite.backends.cpu.memory import Descriptor, as_stored, value_in
from lazulite.compiler.encodings import BlockScaled

if TYPE_CHECKING:
    from lazulite.backends.cuda.gpu import Gpu

_SMALL = 64 << 10  # bytes that the driver sends along with its commands, without waiting
_SLOTS, _SLOT_BYTES = 8, 32 << 20


class Buffer:
    """Memory for one value. It goes back to the pool with its last reference."""

    __slots__ = ("address", "descriptor", "device", "gpu", "memory")

    def __init__(self, gpu: Gpu, descriptor: Descriptor) -> None:
        self.gpu, self.device, self.descriptor = gpu, gpu.device, descriptor
        self.memory = gpu.allocate(descriptor.size)
        self.address: int = self.memory.ptr

    def read(self) -> Any:
        descriptor, driver = self.descriptor, self.gpu.driver
        flat = np.empty(descriptor.layout.span, descriptor.stored.dtype.numpy)
        with driver.lock, driver.selected:
            self.gpu.raise_failure()
            driver.copy(flat.ctypes.data, self.address, flat.nbytes)
            driver.stream.synchronize()
        pieces = np.ndarray(descriptor.pieces, flat.dtype, flat, 0, descriptor.strides)
        return value_in(pieces, descriptor)

    def cupy(self) -> Any:
        descriptor, driver = self.descriptor, self.gpu.driver
        if isinstance(descriptor.encoding, BlockScaled):
            decoded = np.asarray(self.read())
            return self.gpu.uploader.stored(decoded, Descriptor(descriptor.spec)).cupy()
        with driver.lock, driver.selected:
            self.gpu.wait()
            types = descriptor.stored.dtype.numpy, descriptor.spec.dtype.numpy
            pieces = driver.exported(self.memory, descriptor.pieces, descriptor.strides, *types)
            return pieces.reshape(descriptor.spec.shape)


class _Slot(NamedTuple):
    size: int
    pinned: Any
    staged: Any
    free: Any  # an event, after which nothing uses either


class Uploader:
    """Sends arrays through pinned memory, on a stream of their own.

    They land in staging memory first, as queued kernels may still be using a buffer that is new.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.slots: deque[_Slot] = deque()

    def stored(self, array: Any, descriptor: Descriptor) -> Buffer:
        """A copy of an array, as described. The caller may change the array at once."""
        gpu = self.gpu
        with gpu.driver.lock, gpu.driver.selected:
            buffer = Buffer(gpu, descriptor)
            if hasattr(array, "__cuda_array_interface__"):
                ready = gpu.driver.contiguous(array, descriptor.stored.dtype.numpy)
                gpu.driver.copy(buffer.address, ready.data.ptr, ready.nbytes)
                gpu.driver.stream.synchronize()
                return buffer
            flat = _laid_out(as_stored(array, descriptor), descriptor)
            source, size = flat.ctypes.data, flat.nbytes
            if size <= _SMALL:
                # The array may lie in pinned memory, which the driver would read only later.
                pageable = flat.copy()
                gpu.driver.copy(buffer.address, pageable.ctypes.data, size)
                return buffer
            for start in range(0, size, _SLOT_BYTES):
                self._send(buffer.address + start, source + start, min(size - start, _SLOT_BYTES))
            return buffer

    def _send(self, target: int, source: int, size: int) -> None:
        driver, slot = self.gpu.driver, None
        if len(self.slots) == _SLOTS or (self.slots and self.slots[0].free.done):
            self.slots[0].free.synchronize()
            slot = self.slots.popleft()
        if slot is None or slot.size < size:
            slot = _Slot(size, driver.allocate_pinned(size), self.gpu.allocate(size), None)
            driver.uploads.wait_event(driver.mark())
        try:
            ctypes.memmove(slot.pinned.ptr, source, size)
            driver.copy(slot.staged.ptr, slot.pinned.ptr, size, driver.uploads)
            driver.stream.wait_event(driver.mark(driver.uploads))
            driver.copy(target, slot.staged.ptr, size)
        finally:
            self.slots.append(slot._replace(free=driver.mark()))


def _laid_out(array: Any, descriptor: Descriptor) -> np.ndarray[Any, Any]:
    """The bytes of a buffer. A dense array of the right type is not copied."""
    if descriptor.layout == Descriptor(descriptor.stored).layout:
        return np.ascontiguousarray(array, descriptor.stored.dtype.numpy)
    flat = np.zeros(descriptor.layout.span, descriptor.stored.dtype.numpy)
    pieces = np.ndarray(descriptor.pieces, flat.dtype, flat, 0, descriptor.strides)
    pieces[...] = array.reshape(descriptor.pieces)
    return flat
