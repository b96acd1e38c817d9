"""The conditions under which a thread plans or compiles."""

from __future__ import annotations

import gc
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from lazulite.core import forking

_owner: int | None = None  # the thread that is compiling


def is_compiling() -> bool:
    """Whether this thread is inside `compiling`, where a signal handler may find itself."""
    return _owner == threading.get_ident()


@contextmanager
def compiling() -> Iterator[None]:
    """Keep out forks, other compiling threads and the garbage collector, and lose no Ctrl-C."""
    global _owner
    dropped: list[BaseException] = []

    def unraisable(event: Any) -> None:
        """LLVM's objects have finalizers, and Python drops a Ctrl-C that arrives in one."""
        if isinstance(event.exc_value, KeyboardInterrupt | SystemExit):
            dropped.append(event.exc_value)
        else:
            hook(event)

    with forking.compiling:
        collects, hook, outer = gc.isenabled(), sys.unraisablehook, _owner
        try:
            _owner = threading.get_ident()
            gc.disable()  # it would walk a plan's objects over and over, for a fifth of the time
            sys.unraisablehook = unraisable
            yield
        finally:
            sys.unraisablehook, _owner = hook, outer
            if collects:
                gc.enable()
    if dropped:
        raise dropped.pop()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C, which would leave llvmlite's lock held, or make it free a string twice."""
    arrived: list[tuple[int, FrameType | None]] = []
    handlers = {}
    try:
        with ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
                if callable(handler := signal.getsignal(number)):
                    handlers[int(number)] = handler
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, frame: arrived.append((number, frame)))
            yield
    finally:
        for each, frame in arrived:
            handlers[each](each, frame)
