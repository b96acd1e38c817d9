"""Memory with guard zones, and streams that put off their work until something waits for it."""

import bisect
import weakref
from collections import Counter, deque

import numpy as np

GUARD = 1024


class Machine:
    def __init__(self):
        self.capacity, self.used = 1 << 32, 0
        self.blocks = {}  # by address, without their guards
        self.starts = []
        self.freed = []
        self.streams = {}
        self.counts = Counter()
        self.kernels = {}  # the IR of each that was loaded
        self.declines = False  # whether the libraries refuse all but cuDNN's check of its health

    def allocate(self, size, owner, counted=True):
        """The address of new memory, which is NaN as any float, until `owner` dies."""
        if self.used + size > self.capacity:
            raise MemoryError
        if len(self.freed) > 32:
            for stream in self.streams.values():
                stream.run_until(lambda: False)
            self.collect()
        whole = np.full(size + 3 * GUARD, 0xFF, np.uint8)
        skipped = -whole.ctypes.data % 512 + GUARD
        address = whole.ctypes.data + skipped
        self.blocks[address] = whole[skipped : skipped + size]
        bisect.insort(self.starts, address)
        self.used += size * counted
        weakref.finalize(owner, self._free, address, size * counted).atexit = False
        return address

    def _free(self, address, size):
        self.used -= size
        self.freed.append(address)

    def check_guards(self, addresses):
        for address in addresses:
            block = self.blocks[address]
            start = address - block.base.ctypes.data
            around = np.append(block.base[:start], block.base[start + block.size :])
            assert (around == 0xFF).all(), "something wrote outside its memory"

    def collect(self):
        """Give freed memory back, once no queued work could still be using it."""
        if not any(stream.queue for stream in self.streams.values()):
            freed, self.freed = self.freed, []
            self.check_guards(freed)
            for address in freed:
                self.starts.remove(address)
                self.blocks.pop(address)[:] = 0xFF

    def find(self, address):
        """The bytes from an address to the end of its block, or None if it is in none."""
        start = self.starts[bisect.bisect(self.starts, address) - 1] if self.starts else address + 1
        inside = start <= address <= start + self.blocks[start].size
        return self.blocks[start][address - start :] if inside else None

    def view(self, address, shape, strides, dtype):
        """An operand of a library. NumPy refuses one that leaves its block."""
        assert address % 16 == 0
        dtype = np.dtype(dtype)
        return np.ndarray(
            shape, dtype, self.find(address), 0, [s * dtype.itemsize for s in strides]
        )


machine = Machine()


def rounded(x, tf32):
    """What tensor cores read of float32; in float64, to compute with."""
    if tf32 and x.dtype == np.float32:
        x = (x.view(np.uint32) & 0xFFFFE000).view(np.float32)
    return x.astype(np.float64)


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = len(machine.streams) + 1
        machine.streams[self.ptr] = self
        self.queue, self.recording = deque(), None

    def put(self, job):
        (self.queue if self.recording is None else self.recording).append(job)

    def run_until(self, finished):
        assert self.recording is None, "a capture cannot wait"
        with np.errstate(all="ignore"):
            while self.queue and not finished():
                self.queue.popleft()()

    def synchronize(self):
        machine.counts["synchronize"] += 1
        self.run_until(lambda: False)
        machine.collect()

    def record(self, event):
        assert self.recording is None
        event.stream, event.done = self, False
        self.put(lambda: setattr(event, "done", True))
        return event

    def wait_event(self, event):
        self.put(event.synchronize)

    def begin_capture(self):
        self.recording = []

    def end_capture(self):
        machine.counts["capture"] += 1
        graph, self.recording = Graph(self.recording), None
        return graph


class Event:
    def __init__(self, disable_timing=False):
        self.timed = not disable_timing

    def synchronize(self):
        self.stream.run_until(lambda: self.done)


class Graph:
    def __init__(self, job):
        self.job = job

    def launch(self, stream):
        machine.counts["replay"] += 1
        for each in self.job:
            stream.put(each)
