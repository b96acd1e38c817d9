"""History: what `backward()` needs to know about the operations that made a tensor."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor


class Custom(NamedTuple):
    """A user's gradient: from a node and its outputs' gradients to one for each parent."""

    backward: Callable[[GradNode, Sequence[Tensor | None]], Sequence[Tensor | None]]
    outputs: int
    saves: bool = True  # whether it may hold values, which a backward pass should release


class Hooked:
    """Another rule, and the user's functions that see the gradient before it does."""

    def __init__(self, rule: Any) -> None:
        self.rule = rule
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] = {}


LEAF, RELEASED = "leaf", "released"

# A result that is built on the history of many backward passes is a running total, such as
# `total += loss`. It drops its history, which would grow without end. Nodes that saved nothing
# are not released and cost little, so more of their passes are allowed.
_MOST_PASSES, _MOST_RELEASED_PASSES = 100, 4


class _Releases:
    """How many times any history has been released.

    As an attribute of `GradNode`, each change would cost Python its caches for that class.
    """

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


releases = _Releases()


class GradNode:
    """The origin of a tensor that requires a gradient.

    The rule is a `VJP` or `Custom`; or, for one output of an operation that has several,
    its position; or `LEAF` or `RELEASED`. `Hooked` may wrap any of these.
    """

    __slots__ = ("behind", "checked", "parents", "passed", "rule", "saved")

    passed: list[GradNode]  # set by each pass that meets this node and releases: the pass's leaves
    behind: int  # set when it is released: a bit for each of those leaves that it came from

    def __init__(self, rule: Any, parents: Sequence[GradNode], saved: Sequence[Any] = ()) -> None:
        self.rule = rule
        self.parents = parents
        self.saved = saved  # values and Python numbers
        self.checked: float = releases.count  # when it was last found intact; -1 if it is not

    def unhooked(self) -> Any:
        """The rule, without any hooks around it."""
        return self.rule.rule if isinstance(self.rule, Hooked) else self.rule

    def intact(self) -> bool:
        """Whether results may still be built on this node: it is not that of a running total."""
        now = releases.count
        found = [self]
        seen = {self}
        for node in found:  # grows as it goes
            if node.checked < 0:
                return False
            for parent in node.parents:
                if parent.checked < now and parent not in seen:
                    seen.add(parent)
                    found.append(parent)
        if len(found) > _MOST_RELEASED_PASSES:
            passes = {id(node.passed): node.rule for node in found if hasattr(node, "passed")}
            ended = {id(node.passed) for node in found if node.rule is RELEASED}
            if len(passes) > _MOST_PASSES or len(ended) > _MOST_RELEASED_PASSES:
                return False
        for node in found:
            node.checked = now
        return True

    def may_hide(self, target: GradNode) -> bool:
        """Whether a target may have been behind this released node."""
        if self.checked < 0 or self.behind < 0:
            return True
        if not isinstance(target, Leaf):
            return target is not self and hasattr(target, "passed")
        return target in self.passed and bool(self.behind >> self.passed.index(target) & 1)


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


def behind(roots: Iterable[GradNode | None]) -> list[GradNode]:
    """These nodes and all that they came from, in an order that depends only on the structure."""
    found = dict.fromkeys(filter(None, roots))
    nodes = list(found)
    for node in nodes:  # grows as it goes
        new = dict.fromkeys(parent for parent in node.parents if parent not in found)
        found |= new
        nodes += new
    return nodes


def released() -> GradNode:
    """The origin of a running total. It holds nothing, so the total stays small."""
    node = GradNode(RELEASED, ())
    node.checked = -1
    return node


def output_of(node: GradNode, position: int) -> GradNode:
    """The origin of one output of an operation that has several."""
    return released() if node.checked < 0 else GradNode(position, (node,))
