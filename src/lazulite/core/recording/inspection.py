"""Blocks that watch what flushes do."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lazulite.core.profile import Profile, active
from lazulite.core.recording.tape import wait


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
