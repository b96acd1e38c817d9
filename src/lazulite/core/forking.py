"""The work of other threads that a fork has to wait for, or the child would hang.

It is all here because a hook that a module adds on first use may come in the middle of a fork.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable

compiling = threading.RLock()  # which imports modules, and uses LLVM
multiplying = threading.RLock()  # in OpenBLAS, which stops its threads before a fork
interning = threading.RLock()  # which adds to a table of shared objects

# Functions that pause something, and resume it in the parent. Add to this while `compiling`.
pauses: list[tuple[Callable[[], object], Callable[[], object]]] = []


def _before() -> None:
    compiling.acquire()
    multiplying.acquire()
    for pause, _ in pauses:
        pause()
    interning.acquire()


def _in_parent() -> None:
    for _, resume in pauses:
        resume()
    _in_child()


def _in_child() -> None:
    interning.release()
    multiplying.release()
    compiling.release()


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
