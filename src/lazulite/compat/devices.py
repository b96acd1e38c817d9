"""The questions about devices that `lz.cuda` and `lz.mps` do not answer."""

from __future__ import annotations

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


class Cuda:
    """More of `torch.cuda`."""

    empty_cache = reset_max_memory_allocated = reset_peak_memory_stats = ignored
    max_memory_allocated = max_memory_reserved = _no_memory_in_use
    memory_allocated = memory_reserved = _no_memory_in_use
    is_bf16_supported = is_initialized = lz.cuda.is_available
    get_rng_state_all = always([])  # all devices draw from the one generator
    set_rng_state_all = ignored
    set_device = _first_only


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
