"""What all the programs of one GPU share: memory, kernels, libraries, and the state of checks."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from lazulite.backends.cpu import disk_cache
from lazulite.backends.cpu.kernels import Pattern
from lazulite.backends.cuda.driver import Driver
from lazulite.backends.cuda.memory import Uploader
from lazulite.compiler.codegen.kernel import Kernel
from lazulite.compiler.gpu.grids import Grid
from lazulite.compiler.gpu.lowering import PTX
from lazulite.compiler.gpu.plan import FAILED
from lazulite.compiler.gpu.requests import Request, Routine
from lazulite.core.cache import Cache
from lazulite.core.devices import Device
from lazulite.core.errors import CheckFailed
from lazulite.core.job import FINISHED, Recording

TABLE_SLOTS = 1 << 17


def ptx_of(kernel: Kernel, grid: Grid, pattern: Pattern) -> bytes:
    name = disk_cache.entry_name(repr((kernel, grid, pattern)), PTX)
    ptx = disk_cache.read(name)
    if ptx is None:
        from lazulite.compiler.gpu.emit import emit  # a warm start never needs these
        from lazulite.compiler.gpu.ptx import translated

        ptx = translated(emit(kernel, grid, pattern))
        disk_cache.write(name, ptx)
    return ptx


Undo = Callable[[], Exception]  # undoes a flush whose check has failed, and gives the error


class Gpu:
    """Call its methods, other than `wait`, inside `with driver.lock, driver.selected:`.

    A program with checks is committed before they have run. Its outcome is looked at once the
    next program is queued, so the GPU is never left idle. If it failed, the flag in the table has
    stopped both, and neither has changed its sources.
    """

    def __init__(self, index: int) -> None:
        self.driver = Driver(index)
        self.uploader = Uploader(self)
        self.arena: Any = None
        self.arena_bytes = -1
        self.functions: dict[tuple[Kernel, Grid, Pattern], Any] = {}
        self.routines: Cache[Request, tuple[Routine | None]] = Cache(4096)
        self.libraries: dict[str, Any] = {}
        with self.driver.lock, self.driver.selected:
            self.table = self.allocate(8 * TABLE_SLOTS)
            self.pinned = self.driver.allocate_pinned(16)
            # Two programs may be under way, so they report failures to alternate words.
            self.reports = (ctypes.c_int64 * 2).from_address(self.pinned.ptr)
            self.turn = 0
            self.unchecked: tuple[Undo, int, Any] | None = None  # with its turn and its end
            self._clear_flags()

    @cached_property
    def device(self) -> Device:
        return Device("cuda", self.driver.index)

    def allocate(self, size: int) -> Any:
        for last_try in (False, True):
            try:
                return self.driver.allocate(size)
            except MemoryError:
                if not last_try:
                    self.driver.stream.synchronize()
                    self.arena, self.arena_bytes = None, -1
                    self.uploader.slots.clear()
        used, total = (f"{n / 2**30:.2f} GiB" for n in self.driver.usage())
        raise MemoryError(
            f"cuda:{self.driver.index} is out of memory: {size / 2**30:.2f} GiB more is needed,"
            f" and tensors hold {used} of its {total}.\n"
            "  fix: use a smaller batch, or `lz.no_grad()` where no gradient is needed."
        )

    def arena_of(self, size: int) -> int:
        """The address of at least this much memory, until the next allocation."""
        if self.arena_bytes < size:
            self.arena, self.arena_bytes = None, -1
            self.arena, self.arena_bytes = self.allocate(size), size
        return int(self.arena.ptr)

    def function(self, *kernel: Any) -> Any:
        if kernel not in self.functions:
            self.functions[kernel] = self.driver.load(ptx_of(*kernel))
        return self.functions[kernel]

    def routine(self, request: Request) -> Routine | None:
        """None declines. A symbolic size may come to 0, which no library takes."""
        found = self.routines.get(request)
        if found is None and any(0 in x.shape for x in request.inputs + request.outputs):
            return None
        if found is None:
            name = "cublas" if request.name == "matmul" else "cudnn"
            if name not in self.libraries:
                module = importlib.import_module(f"{__package__}.{name}")
                self.libraries[name] = module.Library(self.driver)
            found = self.routines.put(request, (self.libraries[name].answer(request),))
        return found[0]

    def report_address(self) -> int:
        return int(self.pinned.ptr) + 8 * self.turn

    def has_failed(self) -> bool:
        """Whether the last program with checks failed one. This waits for that program."""
        if self.unchecked is not None:
            _, turn, end = self.unchecked
            end.synchronize()
            if self.reports[turn]:
                return True
            self.unchecked = None
        return False

    def refuse_if_failed(self) -> None:
        """Stop a flush. The tape then calls `wait`, which has the user's error."""
        if self.has_failed():
            raise CheckFailed

    def commit(self, completion: Recording, unchecked: Undo | None) -> None:
        """Let a program that is queued count as run, unless the one before it has stopped it."""
        self.refuse_if_failed()
        if unchecked is not None:
            self.unchecked = unchecked, self.turn, self.driver.mark()
            self.turn ^= 1
        completion.status = [FINISHED]

    def raise_failure(self) -> None:
        if self.has_failed():
            assert self.unchecked is not None
            unchecked = self.unchecked[0]
            self._clear_flags()
            raise unchecked() from None

    def wait(self) -> None:
        with self.driver.lock, self.driver.selected:
            self.raise_failure()
            self.driver.stream.synchronize()

    def _clear_flags(self) -> None:
        zero = np.zeros(1, np.int64)
        self.driver.copy(self.table.ptr + 8 * FAILED, zero.ctypes.data, 8)
        self.driver.stream.synchronize()
        self.reports[:] = [0, 0]
        self.unchecked = None
