"""Looking up the rows of a table by their ids."""

from __future__ import annotations

from operator import index
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Check, Gather, Iota, Scatter, filled
from lazulite.core.record import composite, gradient_of
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped, spread, widened

__all__ = ["embedding", "embedding_bag"]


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
            assign(weight, _shrunk(weight, input, float(max_norm), power=norm_type))
    return _embedding(input, weight, padding=padding_idx, averaged=scale_grad_by_freq)


def embedding_bag(
    input: Any,
    weight: Tensor,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag of ids. An empty bag gives zeros.

    The ids are (bags, length); or all in one row, and `offsets` says where each bag starts. With
    `include_last_offset`, a last one says where they end. Ids at `padding_idx` are left out.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode is 'sum', 'mean' or 'max', not {mode!r}.")
    if per_sample_weights is not None and mode != "sum":
        raise ValueError("embedding_bag: per_sample_weights need mode='sum'.")
    vectors = embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    padding = padding_row(padding_idx, weight.shape[0])
    static: Any = {"padding": padding, "closed": include_last_offset}
    rows, bags, blank = _bagged(vectors, input, offsets, per_sample_weights, **static)
    if mode == "max":
        out = blank.scatter_reduce(0, bags.expand(rows.shape), rows, "amax", include_self=False)
    else:
        out = _bag_totals(rows, bags, blank, averaged=mode == "mean")
    return cast(out[:-1], weight.dtype)


@composite
def _bag_totals(rows: Tensor, bags: Tensor, blank: Tensor, *, averaged: bool) -> Tensor:
    totals = Scatter(0, "add")(blank, spread(bags, rows.shape), rows)
    return totals / _counts(bags, blank.shape[0]).clamp(min=1) if averaged else totals


@composite
def _bagged(
    vectors: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    scales: Tensor | None,
    *,
    padding: int | None,
    closed: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The vectors as rows, the bag of each, and zeros for the bags and for what is left out."""
    if (ids.ndim, None if offsets is None else offsets.ndim) not in ((2, None), (1, 1)):
        raise ShapeError(
            f"embedding_bag: ids {ids.shape} are (bags, length), or a row with offsets."
        )
    if scales is not None and scales.shape != ids.shape:
        raise ShapeError(f"embedding_bag: weights {scales.shape} do not fit ids {ids.shape}.")
    count, width = ids.numel(), vectors.shape[-1]
    rows = widened(vectors if scales is None else vectors * scales[..., None])
    rows = shaped(rows, (count, width))
    if offsets is None:
        bags, bag = ids.shape[0], Iota(count)() // max(ids.shape[1], 1)
    else:
        bags, bag = offsets.shape[0] - closed, _bag_of_each(cast(offsets, dtypes.int64), count)
    bag = shaped(bag, (count, 1))
    if padding is not None:
        bag = where(_column(ids) == padding, bags, bag)
    return rows, bag, filled(Spec((bags + 1, width), rows.dtype), 0)


def _bag_of_each(offsets: Tensor, count: int) -> Tensor:
    """For each of `count` ids, the number of its bag."""
    position = Iota(offsets.shape[0])()
    before = Gather(0)(offsets, (position - 1).clamp(min=0))
    rising = where(position == 0, offsets == 0, (before <= offsets) & (offsets <= count))
    message = f"embedding_bag: offsets rise from 0 to at most {count}, and {{}} does not fit that."
    Check(IndexError, message)(rising, offsets)
    starts = _counts(offsets[:, None], count + 1)[:count, 0]
    return (starts.cumsum(0) - 1).clamp(min=0)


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
    return shaped(Gather(0)(weight, spread(column, (ids.numel(), width))), (*ids.shape, width))


@gradient_of(_embedding)
def _scattered(
    grad: Tensor, out: Tensor, ids: Tensor, weight: Tensor, *, padding: int | None, averaged: bool
) -> tuple[None, Tensor]:
    rows, width = weight.shape
    column = _column(ids)
    grad = shaped(widened(grad), (ids.numel(), width))
    if padding is not None:
        grad = where(column == padding_row(padding, rows), 0, grad)
    if averaged:
        grad = grad / Gather(0)(_counts(column, rows), column)
    zeros = filled(Spec(weight.shape, grad.dtype), 0)
    return None, cast(Scatter(0, "add")(zeros, spread(column, grad.shape), grad), weight.dtype)


@composite
def _shrunk(weight: Tensor, ids: Tensor, most: Any, *, power: float) -> Tensor:
    places = spread(_checked(ids, weight), (ids.numel(), weight.shape[1]))
    read = Gather(0)(weight, places)
    norms = read.norm(power, dim=1, keepdim=True)
    return Scatter(0, "set")(weight, places, where(norms > most, most / (norms + 1e-7), 1) * read)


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
    return shaped(cast(ids, dtypes.int64), (ids.numel(), 1))


def _counts(column: Tensor, rows: int) -> Tensor:
    """How often each row is read."""
    return Scatter(0, "add")(filled(Spec((rows, 1), column.dtype), 0), column, filled(column, 1))
