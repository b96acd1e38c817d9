"""What all losses share: reducing them to one number, and noticing a double activation."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from lazulite.core.ir.primitives import Reduce, Reshape
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor, history_of

_MOVES = ("reshape", "permute", "slice")


class Note(NamedTuple):
    """How a loss came about. To average it over batches, `fit` must divide as the loss did."""

    loss: Tensor
    input: Any
    name: str
    reduction: str
    labels: Any = None  # of a loss that counts each by its class's weight, unless it is `ignored`
    class_weights: Any = None
    ignored: int | None = None


class _Listener(threading.local):
    notes: list[Note] | None = None


listener = _Listener()  # while it has a list, the losses of its thread add to that


def noted(loss: Tensor, *details: Any) -> Tensor:
    if listener.notes is not None:
        listener.notes.append(Note(loss, *details))
    return loss


def record_loss(op: Composite, operands: tuple[Any, ...], static: Mapping[str, Any]) -> Tensor:
    return noted(record(op, operands, static), operands[0], op.name, static["reduction"])


def chosen(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction, unless the two older arguments override it."""
    if size_average is None and reduce is None:
        return "mean" if reduction == "elementwise_mean" else reduction  # its first name
    if not {size_average, reduce} <= {None, False, True}:
        raise TypeError("size_average and reduce are True or False.\n  fix: pass reduction=...")
    return "none" if reduce == 0 else "sum" if size_average == 0 else "mean"


def total(x: Tensor) -> Tensor:
    return Reshape(())(Reduce("add", tuple(range(x.ndim)))(x)) if x.ndim else x


def reduced(name: str, losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """The losses, their sum, or that divided by their number or by the sum of `weights`."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return total(losses)
    if reduction == "mean":
        return total(losses) / (losses.numel() if weights is None else total(weights))
    raise ValueError(f"{name}: reduction is 'mean', 'sum' or 'none', not {reduction!r}.")


def made_by(x: Any) -> str | None:
    """The name of the operation that gave `x` its values, if `x` has history."""
    try:
        step: Any = history_of(x)
        while (name := step.rule.call.op.name) in _MOVES:
            step = step.parents[0]
    except (AttributeError, IndexError):
        return None
    return name
