"""Running a table on one thread, a kernel at a time, to time each for `lz.profile()`."""

from __future__ import annotations

import ctypes
import struct
import time

from lazulite.backends.cpu.driver import FAILED, FINISHED
from lazulite.backends.cpu.table import Launch, Table

_Kernel = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_int64] * 2)


def run_timed(table: Table, frame_at: int) -> list[float]:
    """Do what the driver would. Returns the seconds that each launch took."""
    status, seconds = ctypes.c_int64.from_address(frame_at), [0.0] * len(table.launches)
    first, outcome = 0, FINISHED
    for stage in table.stages():
        for number in range(stage.slices if outcome == FINISHED else 0):
            for position, launch in enumerate(stage.launches, first):
                failed, taken = _time(launch, number, frame_at)
                seconds[position] += taken
                outcome = FAILED if failed else outcome
        first += len(stage.launches)
    status.value = outcome
    return seconds


def _time(launch: Launch, number: int, frame_at: int) -> tuple[int, float]:
    start, stop = number * launch.slice_size, min((number + 1) * launch.slice_size, launch.extent)
    if start >= stop:
        return 0, 0.0
    addresses = [
        ctypes.c_int64.from_address(frame_at + 8 * p.slot).value + p.offset - number * p.per_slice
        for p in launch.pointers
    ]
    arguments = [struct.pack(f"{len(words)}q", *words) for words in (addresses, launch.numbers)]
    function = _Kernel(launch.function)
    began = time.perf_counter()
    failed = function(*arguments, start, stop)
    return failed, time.perf_counter() - began
