"""The questions about devices that `lz.cuda` and `lz.mps` do not answer."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lazulite as lz
from lazulite.compat.inert import always, ignored


def _first_only(device: Any) -> None:
    if lz.device(device).index not in (None, 0):
        raise NotImplementedError(f"lazulite lacks a current GPU: name it, as in 'cuda:{device}'.")


def _no_memory_in_use(device: Any = None) -> int:
    if lz.cuda.is_available():
        raise NotImplementedError("lazulite lacks statistics of a GPU's memory.")
    return 0


def _properties(device: Any = None) -> Any:
    return lz.device("cuda" if device is None else device).backend.properties()  # type: ignore[attr-defined]


def _capability(device: Any = None) -> tuple[int, int]:
    return _properties(device).major, _properties(device).minor


@contextmanager
def _selecting(device: Any) -> Iterator[None]:
    if device not in (None, -1):
        _first_only(device)
    yield


class Event:
    """A point in time. Recording it runs the pending work, so it is exact but not asynchronous."""

    def __init__(self, enable_timing: bool = False, **options: Any) -> None:
        self._seconds = math.nan

    def record(self, stream: Any = None) -> None:
        lz.sync()
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return 1e3 * (end_event._seconds - self._seconds)

    synchronize = wait = ignored
    query = always(True)


class Cuda:
    """More of `torch.cuda`."""

    Event, OutOfMemoryError, device = Event, MemoryError, _selecting
    get_device_properties, get_device_capability = _properties, _capability
    init = ipc_collect = reset_accumulated_memory_stats = reset_max_memory_cached = ignored
    max_memory_cached = memory_cached = _no_memory_in_use
    get_rng_state, initial_seed = lambda device=None: lz.get_rng_state(), lz.initial_seed
    seed = seed_all = set_rng_state = ignored

    empty_cache = reset_max_memory_allocated = reset_peak_memory_stats = ignored
    max_memory_allocated = max_memory_reserved = _no_memory_in_use
    memory_allocated = memory_reserved = _no_memory_in_use
    is_bf16_supported = is_initialized = lz.cuda.is_available
    get_rng_state_all = always([])  # all devices draw from the one generator
    set_rng_state_all = ignored
    set_device = _first_only

    @staticmethod
    def get_device_name(device: Any = None) -> str:
        return str(_properties(device).name)


class Accelerator:
    """`torch.accelerator`: the GPU of either kind, if there is one."""

    empty_cache = ignored
    set_device_index = _first_only
    current_device_index = always(0)
    synchronize = lz.cuda.synchronize

    @staticmethod
    def device_count() -> int:
        return lz.cuda.device_count() or int(lz.mps.is_available())

    @staticmethod
    def is_available() -> bool:
        return Accelerator.device_count() > 0

    @staticmethod
    def current_accelerator(check_available: bool = False) -> lz.device | None:
        return lz.preferred_device() if Accelerator.is_available() else None
