"""The threads that run programs: how many there are, and what the driver needs to manage them.

Workers are native threads that never touch the GIL. The driver starts each when a program
first has a task for it, using CPython's portable thread and lock functions.
"""

import ctypes
import operator
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from lazulite.backends.cpu import driver, jit, running
from lazulite.backends.cpu.host import host_machine
from lazulite.backends.cpu.table import MAX_WORKERS
from lazulite.compiler.target import host_target
from lazulite.core import forking

_Run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_Procedure = ctypes.CFUNCTYPE(None)

_threads: int | None = None
_shared: driver.Shared | None = None


def runner() -> tuple[Callable[[int, int, bool], None], Callable[[], None]]:
    """The functions `run(table.address, frame_address, detach)` and `join()`. They survive a fork.

    A frame is an array of int64: a status word, then the addresses that pointers refer to.
    `run` releases the GIL, and stores the status: 1 if no kernel failed, or 2 if one did, in
    which case its stage is completed and the later ones are skipped. With `detach`, it may return
    before the table's `rest` is done, and then `join` or the next `run` waits for that.
    While another thread has the workers, the caller runs every task itself.
    """
    global _shared
    thread_count()
    with forking.compiling:
        if _shared is None:
            _shared = _load_driver()
        return _Run(_shared.run), _Procedure(_shared.join)


def thread_count() -> int:
    """The most threads that a stage uses: LAZULITE_THREADS, or else one for each physical core."""
    global _threads
    if _threads is None:
        setting = os.environ.get("LAZULITE_THREADS")
        if not setting:
            _threads = min(host_machine().cores, MAX_WORKERS)
        elif setting.isdecimal():
            _threads = _checked(int(setting), "LAZULITE_THREADS")
        else:
            raise ValueError(f"LAZULITE_THREADS must be a whole number, not {setting!r}")
    return _threads


def set_thread_count(count: int) -> None:
    """Use at most `count` threads from the next program on. Spare workers stay asleep."""
    global _threads
    with forking.compiling:
        _threads = _checked(operator.index(count), "the number of threads")
        if _shared is not None:
            _shared.threads = _threads


def _checked(count: int, name: str) -> int:
    if not 1 <= count <= MAX_WORKERS:
        raise ValueError(f"{name} must be between 1 and {MAX_WORKERS}, not {count}")
    return count


def _load_driver() -> driver.Shared:
    target = host_target()
    entry = jit.load("driver", lambda: driver.source(target), target)
    shared = driver.Shared.from_address(ctypes.CFUNCTYPE(ctypes.c_void_p)(entry)())
    python = ctypes.pythonapi
    shared.start_thread = _address(python.PyThread_start_new_thread)
    shared.allocate_lock = _address(python.PyThread_allocate_lock)
    shared.acquire_lock = _address(python.PyThread_acquire_lock_timed)
    shared.release_lock = _address(python.PyThread_release_lock)
    if sys.platform == "win32":
        shared.yield_core = _address(ctypes.windll.kernel32.SwitchToThread)
    else:
        shared.yield_core = _address(ctypes.CDLL(None).sched_yield)
    shared.threads = thread_count()
    shared.pauses_per_round = max(1, round(driver.ROUND_SECONDS / _pause_seconds(shared)))
    _reset(shared)
    # If Python exits first, the workers must not be left with memory that it has freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(running.held))
    # A child would get results that are half written.
    forking.pauses.append((_Procedure(shared.seize), _Procedure(shared.release)))
    return shared


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _pause_seconds(shared: driver.Shared) -> float:
    pause, count, laps = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(shared.pause), 1000, []
    for _ in range(3):
        start = time.perf_counter()
        pause(count)
        laps.append(time.perf_counter() - start)
    return max(min(laps) / count, 1e-9)


def _reset(shared: driver.Shared) -> None:
    """Begin with no workers, and with a lock that nobody will release, for callers to nap on."""
    ctypes.memset(shared.state, 0, shared.state_bytes)
    shared.held_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(shared.allocate_lock)()
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int)
    acquire(shared.acquire_lock)(shared.held_lock, 0, 0)


def _after_fork() -> None:
    if _shared is not None:
        _reset(_shared)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
