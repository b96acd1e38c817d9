"""Looking up the rows of a table by their ids."""

from __future__ import annotations

from operator import index
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Check, Gather, Scatter, filled
from lazulite.core.record import composite, gradient_of
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped, spread, widened

__all__ = ["embedding"]


def embedding(
    input: Any,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """weight[input], from ids (...) to (..., width), for a weight (rows, width).

    The row at `padding_idx` gets no gradient. With `max_norm`, the rows that are read are first
    shrunk to that norm, in place. `scale_grad_by_freq` averages the gradients of a repeated id.
    `sparse` changes nothing: the gradient is dense, with zeros for the rows that were not read.
    """
    if max_norm is not None:
        with no_grad():
            views.assign(weight, _shrunk(weight, input, float(max_norm), power=norm_type))
    return _embedding(input, weight, padding=padding_idx, averaged=scale_grad_by_freq)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """The row that `padding_idx` names, counted from the start."""
    if padding_idx is None:
        return None
    if not -rows <= index(padding_idx) < rows:
        raise ValueError(f"embedding: padding_idx {padding_idx} is not among the {rows} rows.")
    return index(padding_idx) % rows


@composite
def _embedding(ids: Tensor, weight: Tensor, *, padding: int | None, averaged: bool) -> Tensor:
    column = _checked(ids, weight)
    rows, width = weight.shape
    padding_row(padding, rows)
    return shaped(Gather(0)(weight, spread(column, (ids._spec.size, width))), (*ids.shape, width))


@gradient_of(_embedding)
def _scattered(
    grad: Tensor, out: Tensor, ids: Tensor, weight: Tensor, *, padding: int | None, averaged: bool
) -> tuple[None, Tensor]:
    rows, width = weight.shape
    column = _column(ids)
    grad = shaped(widened(grad), (ids._spec.size, width))
    if padding is not None:
        grad = where(column == padding_row(padding, rows), 0, grad)
    if averaged:
        grad = grad / Gather(0)(_counts(column, rows), column)
    zeros = filled(Spec(weight.shape, grad.dtype), 0)
    return None, cast(Scatter(0, True)(zeros, spread(column, grad.shape), grad), weight.dtype)


@composite
def _shrunk(weight: Tensor, ids: Tensor, most: Any, *, power: float) -> Tensor:
    places = spread(_checked(ids, weight), (ids._spec.size, weight.shape[1]))
    read = Gather(0)(weight, places)
    norms = read.norm(power, dim=1, keepdim=True)
    return Scatter(0, False)(weight, places, where(norms > most, most / (norms + 1e-7), 1) * read)


def _checked(ids: Tensor, weight: Tensor) -> Tensor:
    if ids.dtype.kind is not Kind.INTEGER:
        raise DTypeError(
            f"embedding: ids are integers, not {ids.dtype.name}.\n  fix: pass ids.long()."
        )
    if weight.ndim != 2:
        raise ShapeError(f"embedding: a weight is (rows, width), not {weight.shape}.")
    column, rows = _column(ids), weight.shape[0]
    message = f"embedding: id {{}} is out of range for {rows} rows (0 to {rows - 1})."
    Check(IndexError, message)((column >= 0) & (column < rows), column)
    return column


def _column(ids: Tensor) -> Tensor:
    return shaped(cast(ids, dtypes.int64), (ids._spec.size, 1))


def _counts(column: Tensor, rows: int) -> Tensor:
    """How often each row is read."""
    return Scatter(0, True)(filled(Spec((rows, 1), column.dtype), 0), column, filled(column, 1))
