"""The loop primitive: a step, the values that it carries, and a trip count known at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.core.ir.composite import Composite
from lazulite.core.ir.graph import Call, Graph, Op, Spec, Static


class Body(NamedTuple):
    """`step(*carried, *slices, *constants, **dict(static))` gives the new carried values first.

    The slices are taken from the first axis of sequences, whose length is the trip count. A result
    is either `stacked` for all the steps, or else it is a carried value after the last.
    """

    step: Op
    static: tuple[tuple[str, Any], ...]
    carried: int
    sequences: int
    stacked: tuple[bool, ...]
    reverse: bool

    def length(self, operands: Sequence[Spec | None]) -> int:
        sequences = operands[self.carried : self.carried + self.sequences]
        first, *others = (spec.shape[0] for spec in sequences if spec is not None)
        assert all(length == first for length in others), operands
        return first

    def call(self, operands: Sequence[Spec | None]) -> Call:
        """The call of one step, in a loop over these operands."""
        sliced = range(self.carried, self.carried + self.sequences)
        specs = [x and Spec(x.shape[i in sliced :], x.dtype) for i, x in enumerate(operands)]
        return Op.recorder.call_for(self.step, specs, dict(self.static))


class Loop(Composite):
    """Its function is the unrolled loop, which defines its gradient and serves other devices.

    That is traced only on demand. The CPU plans one step, and repeats it natively.
    """

    checks, opaque = False, True  # as the class of a primitive has them

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        body: Body = static["body"]
        step, length = body.call(operands), body.length(operands)
        assert all(
            (new.shape, new.dtype) == (old.shape, old.dtype)
            for new, old in zip(step.outputs, step.inputs[: body.carried], strict=False)
        ), step
        outputs = tuple(
            Spec((length, *spec.shape), spec.dtype) if stacked else spec
            for spec, stacked in zip(step.outputs, body.stacked, strict=True)
        )
        traits = step.primitives | {Loop}, step.weight, step.checks, True, step.differentiable
        return Call(self, operands, dict(static), outputs, None, traits)

    def body(self, call: Call) -> Graph | None:
        return super().bind(call.operands, call.static).body
