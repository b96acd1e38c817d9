"""Recording the calls of a graph again, inside a trace that rewrites it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazulite.core.ir.graph import Call
from lazulite.core.record import record
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.tracing import with_gaps


def in_precision_of(call: Call, function: Callable[[], Any]) -> Any:
    """Record something inside a trace, with the precision that `autocast` gave a call."""
    tape = local.tape
    outer, tape.precision = tape.precision, call.precision or tape.precision
    result = function()
    tape.precision = outer
    return result


def replay(call: Call, operands: Sequence[Any], op: Any = None) -> list[Tensor]:
    """Record a call again inside a trace; or another `op` in its place."""
    given = with_gaps(call.operands, operands)
    result = in_precision_of(call, lambda: record(op or call.op, given, call.static))
    return [result] if call.single else list(result)
