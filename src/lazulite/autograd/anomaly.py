"""Finding the operation that first makes a NaN, on the way forward or back."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lazulite.core.ir.graph import Op, Subgraph
from lazulite.core.lines import location, users_line
from lazulite.core.record import record
from lazulite.core.recording.tape import known_calls, local
from lazulite.core.tensors.tensor import Tensor, current_value, spec_of


class AnomalyError(RuntimeError, FloatingPointError):
    """An operation gave a NaN while `detect_anomaly` was on."""


def _has_nan(x: Any) -> bool:
    if not isinstance(x, Tensor):
        return bool(np.any(x != x))
    with _watching(None):
        return x.is_floating_point() and bool(Tensor(current_value(x)).isnan().any())


@contextmanager
def _watching(watcher: Any) -> Iterator[None]:
    before = local.tape.watcher
    try:
        _install(watcher)
        yield
    finally:
        _install(before)


def _install(watcher: Any) -> None:
    # `record` looks for a watcher only if it does not know a call, so other runs pay nothing.
    local.tape.watcher = watcher
    local.tape.known = known_calls.recent if watcher is None else {}


def probed(name: str, x: Any) -> Any:
    """`x` as one operation's operand. If watched, the gradient that it gets there is checked."""
    tape = local.tape
    if not (tape.watcher and tape.grad_enabled and isinstance(x, Tensor) and x.requires_grad):
        return x
    site, spec = users_line(), spec_of(x)

    def check(grad: Tensor) -> None:
        if _has_nan(grad):
            raise AnomalyError(
                f"{name}: its gradient for an operand {spec} has a NaN.\n  at: {location(*site)}"
            )

    with _watching(None):
        probe = x.clone()
    probe.register_hook(check)
    return probe


def _checked(op: Op, operands: Sequence[Any], static: Mapping[str, Any]) -> Any:
    """Record an operation and run it at once."""
    probes = [probed(op.name, x) for x in operands]
    with _watching(None):
        result = record(op, probes, static)
    outputs = result if isinstance(result, tuple) else (result,)
    # A subgraph is a gradient. Its probes report it, and they know the line that it belongs to.
    if isinstance(op, Subgraph) or not any(map(_has_nan, outputs)):
        return result
    given = [i for i, x in enumerate(operands) if _has_nan(x)]
    cause = f"operand {given[0]} already has one" if given else "no operand has one"
    raise AnomalyError(
        f"{op.name}: its result has a NaN; {cause}.\n  at: {location(*users_line())}"
    )


class set_detect_anomaly:
    """Switch `detect_anomaly` on or off for this thread: from now on, or for the block it opens."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._undo = functools.partial(_install, local.tape.watcher)
        _install(_checked if mode and check_nan else None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._undo()


def detect_anomaly() -> Any:
    """A block in which the first NaN raises `AnomalyError`, with its operation and your line.

    Each operation runs at once, which is slow. Its gradient is checked too, whenever `backward()`
    reaches it.

    >>> with detect_anomaly():
    ...     lz.tensor(-1.0).sqrt()
    Traceback (most recent call last):
    lazulite.autograd.anomaly.AnomalyError: sqrt: its result has a NaN; no operand has one...
    """
    return _watching(_checked)
