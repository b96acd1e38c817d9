"""A step's writes, recorded as one operation so that all of them take effect or none does."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from lazulite.core.record import Composite
from lazulite.core.recording import transaction
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign_all
from lazulite.ops.promotion import cast


class Update(Composite):
    """New values for parameters and state. A step that raises, for any cause, keeps the old."""

    provisional = inlined = True


class Rule(Update):
    """The same for one parameter. The linked tier plans these, and not the whole of an update."""

    inlined = False


class Write(NamedTuple):
    """Gives `targets` the values of `op(*targets, *others, layout=layout)`."""

    op: Update
    targets: list[Tensor]
    others: list[Any]
    layout: Hashable = None


def record_writes(writes: Sequence[Write], state: transaction.Update) -> None:
    if len(writes) == 1:
        op, targets, others, layout = writes[0]
    else:
        op = _together
        targets = [x for write in writes for x in write.targets]
        others = [x for write in writes for x in write.others]
        layout = tuple([(w.op, len(w.targets), len(w.others), w.layout) for w in writes])
    assign_all(op, targets, others, {"layout": layout}, state)


@Update
def _together(*operands: Any, layout: tuple[Any, ...]) -> tuple[Tensor, ...]:
    rest = iter(operands)
    targets = [list(islice(rest, count)) for _, count, _, _ in layout]
    results: list[Tensor] = []
    for (op, _, others, inner), own in zip(layout, targets, strict=True):
        results += op.function(*own, *islice(rest, others), layout=inner)
    return tuple(results)


@Update
def replace(old: Tensor, new: Tensor, *, layout: None) -> tuple[Tensor]:
    return (cast(new, old.dtype),)
