"""Blocks that watch what flushes do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lazulite.core import debugging
from lazulite.core.profile import Profile, active
from lazulite.core.recording.tape import wait


@contextmanager
def debug(level: int = 1) -> Iterator[None]:
    """Print what this block's flushes do, as the variable LAZULITE_DEBUG does for a whole run.

    Level 1 says what is planned, and why. Level 2 adds the output of each stage of the compiler,
    and level 3 the LLVM IR.
    """
    wait()
    before = debugging.level
    try:
        debugging.level = level
        yield
        wait()
    finally:
        debugging.level = before


@contextmanager
def profile() -> Iterator[Profile]:
    """Time each kernel of this block. They run on one thread meanwhile, with the same results.

    >>> with lz.profile() as report:
    ...     total = lz.ones(3).sum().item()
    >>> len(report.flushes)
    1
    """
    wait()
    active.append(found := Profile())
    try:
        yield found
        wait()
    finally:
        active.remove(found)
