"""Tracing: running a function on tensors that have specs and no values, to get its graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.composite import Composite
from lazulite.core.ir.graph import Call, Graph, Spec, Static
from lazulite.core.job import INPUT, PENDING
from lazulite.core.recording.tape import Tape, local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.tensor import Tensor

Result = TypeVar("Result")


class Trace:
    """A tape that never runs, and the tensors that are its inputs."""

    def __init__(self, specs: Sequence[Spec]) -> None:
        self.tape = Tape(tracing=True)
        self.inputs = [Tensor(Value(spec, PENDING, self.tape)) for spec in specs]
        self.tape.slots = {x._current(): slot for slot, x in enumerate(self.inputs)}
        self.tape.calls = [INPUT] * len(specs)

    def run(self, function: Callable[[], Result]) -> Result:
        """Record a function's operations here. Ctrl-C could skip the end of a `with` block."""
        outer = local.tape
        try:
            local.tape = self.tape
            return function()
        finally:
            local.tape = outer

    def slot(self, x: Tensor) -> int:
        value = x._current()
        return self.tape.slots[value] if value.tape is self.tape else self.tape.admit(value, INPUT)

    def graph(self, outputs: Sequence[Tensor]) -> Graph:
        return self.tape.decoded().graph._replace(outputs=tuple(map(self.slot, outputs)))


def with_gaps(operands: Sequence[Spec | None], inputs: Sequence[Tensor]) -> list[Tensor | None]:
    """The inputs in their operands' positions, with None for each operand that is absent."""
    present = iter(inputs)
    return [None if spec is None else next(present) for spec in operands]


def trace(op: Composite, operands: Sequence[Spec | None], static: Static) -> Call:
    """A composite's call on operands of these specs, with its body."""
    traced = Trace(list(filter(None, operands)))
    try:
        result = traced.run(lambda: op.function(*with_gaps(operands, traced.inputs), **static))
    except (ShapeError, DTypeError) as error:
        raise error.with_traceback(None) from None  # its frames are the library's own
    single = isinstance(result, Tensor)
    body = traced.graph([result] if single else result).pruned()
    outputs = result._spec if single else tuple(x._spec for x in result)
    return Call(op, operands, dict(static), outputs, body)
