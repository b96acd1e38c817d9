"""Opting in to faster, less exact products, for one thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lazulite.core.recording.tape import local

_PRECISIONS = {"float32": None, "tf32": "tf32", "bfloat16": "bfloat16"}


@contextmanager
def autocast(precision: Any, *, enabled: bool = True) -> Iterator[None]:
    """Let this block's products and convolutions round their operands: "bfloat16" or "tf32".

    Their gradients may do so too, wherever `backward()` is called. Sums, weights and all other
    tensors stay float32, so no loss scaling is needed. Where float32 is as fast, it is kept.

    >>> with lz.autocast("bfloat16"):
    ...     (lz.ones(2, 3) @ lz.ones(3, 2)).dtype
    lazulite.float32
    """
    name = getattr(precision, "name", precision)
    if name not in _PRECISIONS:
        raise ValueError(f"autocast: expected 'bfloat16', 'tf32' or 'float32', not {precision!r}.")
    tape = local.tape
    before = tape.precision
    try:
        tape.precision = _PRECISIONS[name] if enabled else None
        yield
    finally:
        tape.precision = before
