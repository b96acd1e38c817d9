"""The conditions under which a thread plans or compiles."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lazulite.core import forking


@contextmanager
def compiling() -> Iterator[None]:
    """Keep out forks, other compiling threads and the garbage collector, and lose no Ctrl-C."""
    dropped: list[BaseException] = []

    def unraisable(event: Any) -> None:
        """LLVM's objects have finalizers, and Python drops a Ctrl-C that arrives in one."""
        if isinstance(event.exc_value, KeyboardInterrupt | SystemExit):
            dropped.append(event.exc_value)
        else:
            hook(event)

    with forking.compiling:
        collects, hook = gc.isenabled(), sys.unraisablehook
        try:
            gc.disable()  # it would walk a plan's objects over and over, for a fifth of the time
            sys.unraisablehook = unraisable
            yield
        finally:
            sys.unraisablehook = hook
            if collects:
                gc.enable()
    if dropped:
        raise dropped.pop()
