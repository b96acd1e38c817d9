"""History: what `backward()` needs to know about the operations that made a tensor."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lazulite.core.ir.graph import Call, Op
    from lazulite.core.tensors.tensor import Tensor


class VJP:
    """The gradient of one call, as an operation on what the call saved and its outputs' grads."""

    __slots__ = ("call", "gives", "needs", "op", "pick", "saves")

    def __init__(
        self, call: Call, needs: int, op: Op, saves: tuple[int, ...], gives: tuple[int, ...]
    ) -> None:
        self.call = call
        self.needs = needs  # bit i is set if input i requires a gradient
        self.op = op
        self.saves = saves  # positions among the call's inputs followed by its outputs
        start = saves[0] if saves else 0
        self.pick = itemgetter(*saves if len(saves) > 1 else [slice(start, start + len(saves))])
        self.gives = gives  # for each result of `op`, which of a step's parents it belongs to


class Custom(NamedTuple):
    """A user's gradient: from a step and its outputs' gradients to one for each parent."""

    backward: Callable[[GradNode, Sequence[Tensor | None]], Sequence[Tensor | None]]
    outputs: int
    saves: bool = True  # whether it may hold values, which a backward pass should release


class Hooked:
    """Another rule, and the user's functions that see the gradient before it does."""

    def __init__(self, rule: Any) -> None:
        self.rule = rule
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] = {}


LEAF, RELEASED = "leaf", "released"

# History that saved nothing outlives a backward pass. What is built on more passes than this is a
# running total, and counts as released, or it would grow without end.
_MOST_PASSES = 100


class _Releases:
    """How many times any history has been released.

    As an attribute of `Step`, each change would cost the interpreter its caches for that class.
    """

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


releases = _Releases()


class GradNode:
    """The origin of a tensor that requires a gradient.

    The rule is a `Pullback` or `Custom`; or, for one output of an operation that has several,
    its position; or `LEAF` or `RELEASED`. `Hooked` may wrap any of these.
    """

    __slots__ = ("checked", "parents", "rule", "saved", "spared")

    spared: int  # set only if a release has spared it: the count at the last that did

    def __init__(self, rule: Any, parents: Sequence[GradNode], saved: Sequence[Any] = ()) -> None:
        self.rule = rule
        self.parents = parents
        self.saved = saved  # values and Python numbers
        # The count of releases at which this step was last known to reach no released history.
        self.checked: float = releases.count

    def unhooked(self) -> Any:
        """The rule, without any hooks around it."""
        return self.rule.rule if isinstance(self.rule, Hooked) else self.rule

    def intact(self) -> bool:
        """Whether nothing behind this step has been released."""
        now = releases.count
        found = {self}
        waiting = [self]
        while waiting:
            step = waiting.pop()
            if step.checked < 0:
                return False
            for parent in step.parents:
                if parent.checked < now and parent not in found:
                    found.add(parent)
                    waiting.append(parent)
        if len(found) > _MOST_PASSES:
            passes = {getattr(step, "spared", None) for step in found}
            if len(passes) > _MOST_PASSES:
                return False
        for step in found:
            step.checked = now
        return True


class Leaf(GradNode):
    """The origin of a tensor whose gradient accumulates in its `grad`."""

    __slots__ = ("added_to", "tensor", "total")

    def __init__(self, tensor: weakref.ref[Tensor]) -> None:
        super().__init__(LEAF, ())
        self.tensor = tensor
        # Weakly, the gradient that the latest run of backward() calls added to, and their total.
        self.added_to: object = None
        self.total: object = None
        self.checked = math.inf


def released() -> GradNode:
    """The mark on a result of released history. It holds nothing, so running totals stay small."""
    step = GradNode(RELEASED, ())
    step.checked = -1
    return step
