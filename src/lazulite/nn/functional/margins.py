"""Losses that ask for a margin: between classes, between pairs, or within triplets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.primitives import Check, Gather, Iota, Scatter, filled
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.activations import logsigmoid
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.distances import pairwise_distance
from lazulite.nn.functional.losses import binary_cross_entropy_with_logits, pointwise_loss
from lazulite.nn.functional.reducing import chosen, record_loss, reduced
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, common_type, floating, shaped, widened

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss",
    "multilabel_margin_loss", "multilabel_soft_margin_loss", "soft_margin_loss",
    "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


def soft_margin_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1."""
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(_soft_margin_loss, (input, target, None), static)


def hinge_embedding_loss(
    input: Any,
    target: Any,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For distances: the input where the target is 1, and max(0, margin - input) where it is -1."""
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(_hinge_embedding_loss, (input, target, None, margin), static)


def margin_ranking_loss(
    input1: Any,
    input2: Any,
    target: Any,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target * (input1 - input2)): a target of 1 wants the first to be higher."""
    reduction = chosen(size_average, reduce, reduction)
    return _margin_ranking_loss(input1, input2, target, margin, reduction=reduction)


def cosine_embedding_loss(
    input1: Any,
    input2: Any,
    target: Any,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For rows of vectors: 1 - cosine where the target is 1, and max(0, cosine - margin) at -1."""
    reduction = chosen(size_average, reduce, reduction)
    return _cosine_embedding_loss(input1, input2, target, margin, reduction=reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with the p-norm of `pairwise_distance`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=functools.partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=chosen(size_average, reduce, reduction),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + distance(anchor, positive) - distance(anchor, negative)).

    With `swap`, the positive stands in for the anchor wherever it is the nearer to the negative.
    """
    if not margin > 0:
        raise ValueError(f"triplet_margin_loss: the margin must be positive, not {margin}.")
    _check_ranks("triplet_margin_loss", anchor, positive, negative)
    distance = distance_function or pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return _triplet_margin_loss(near, far, margin, reduction=reduction)


def multi_margin_loss(
    input: Any,
    target: Any,
    p: int = 1,
    margin: float = 1.0,
    weight: Any = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of scores (batch, classes) for labels (batch,).

    It is the sum of max(0, margin - right score + other score) ** p, over the number of classes.
    """
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: p is 1 or 2, not {p}.")
    reduction = chosen(size_average, reduce, reduction)
    return _multi_margin_loss(input, target, weight, margin, power=p, reduction=reduction)


def multilabel_margin_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The sum of max(0, 1 - right score + wrong score) over such pairs, over the number of classes.

    Each row of `target` is as long as one of `input`: its right classes, and then -1.
    """
    return _multilabel_margin_loss(input, target, reduction=chosen(size_average, reduce, reduction))


def multilabel_soft_margin_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes of each sample."""
    losses = binary_cross_entropy_with_logits(input, target, weight, reduction="none")
    reduction = chosen(size_average, reduce, reduction)
    return _multilabel_soft_margin_loss(losses, reduction=reduction)


@pointwise_loss
def _soft_margin_loss(x: Tensor, target: Tensor) -> Tensor:
    return -logsigmoid(target * x)


@pointwise_loss
def _hinge_embedding_loss(x: Tensor, target: Tensor, margin: Tensor) -> Tensor:
    return where(target != -1, x, 0) + where(target != 1, (margin - x).clamp(min=0), 0)


@composite
def _margin_ranking_loss(
    a: Tensor, b: Tensor, target: Tensor, margin: Any, *, reduction: str
) -> Tensor:
    _check_ranks("margin_ranking_loss", a, b, target)
    return _reduced("margin_ranking_loss", (-target * (a - b) + margin).clamp(min=0), reduction)


@composite
def _cosine_embedding_loss(
    a: Tensor, b: Tensor, target: Tensor, margin: Any, *, reduction: str
) -> Tensor:
    if target.ndim > 1 or not a.ndim == b.ndim == target.ndim + 1:
        raise ShapeError(
            f"cosine_embedding_loss: inputs {a.shape} and {b.shape} and target {target.shape} must"
            " be (batch, size) and (batch,), or all lack the batch."
        )
    u, v = widened(a), widened(b)
    cosine = (u * v).sum(-1) / (((u * u).sum(-1) + 1e-12) * ((v * v).sum(-1) + 1e-12)).sqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0))
    return cast(reduced("cosine_embedding_loss", losses, reduction), floating(common_type(a, b)))


@composite
def _triplet_margin_loss(near: Tensor, far: Tensor, margin: Any, *, reduction: str) -> Tensor:
    return _reduced("triplet_margin_loss", (margin + near - far).clamp(min=0), reduction)


@composite
def _multi_margin_loss(
    x: Tensor, labels: Tensor, weight: Tensor | None, margin: Any, *, power: int, reduction: str
) -> Tensor:
    name = "multi_margin_loss"
    scores = _rows(name, x)
    rows, classes = scores.shape
    if (
        labels.ndim > 1
        or labels.numel() != rows
        or (weight is not None and weight.numel() != classes)
    ):
        raise ShapeError(f"{name}: input {x.shape} needs a label a row, and a weight a class.")
    column = _checked(name, shaped(labels, (rows, 1)), 0, classes)
    short = (margin - Gather(1)(scores, column) + scores).relu()
    losses = where(Iota(classes)() == column, 0, short * short if power == 2 else short).mean(1)
    if weight is not None:
        losses = losses * Gather(0)(shaped(weight, (classes,)), shaped(column, (rows,)))
    return cast(reduced(name, shaped(losses, labels.shape), reduction), x.dtype)


@composite
def _multilabel_margin_loss(x: Tensor, labels: Tensor, *, reduction: str) -> Tensor:
    name = "multilabel_margin_loss"
    scores = _rows(name, x)
    if labels.numel() != x.numel() or _rows(name, cast(labels, x.dtype)).shape != scores.shape:
        raise ShapeError(f"{name}: input {x.shape} and target {labels.shape} differ in shape.")
    labels = _checked(name, shaped(labels, scores.shape), -1, scores.shape[1])
    listed = cast((labels < 0).cumsum(1) == 0, scores.dtype)
    counts = Scatter(1, "add")(filled(scores, 0), labels.clamp(min=0), listed)
    short = (1 - scores[:, :, None] + scores[:, None, :]).relu()  # by right class and wrong class
    pairs = counts[:, :, None] * (counts == 0)[:, None, :]
    losses = where(pairs > 0, pairs * short, 0).sum((1, 2)) / scores.shape[1]
    return cast(reduced(name, shaped(losses, x.shape[:-1]), reduction), x.dtype)


@composite
def _multilabel_soft_margin_loss(losses: Tensor, *, reduction: str) -> Tensor:
    return _reduced("multilabel_soft_margin_loss", losses.mean(-1), reduction)


def _reduced(name: str, losses: Tensor, reduction: str) -> Tensor:
    return cast(reduced(name, widened(losses), reduction), losses.dtype)


def _rows(name: str, x: Tensor) -> Tensor:
    check_floating(name, x)
    if x.ndim > 2:
        raise ShapeError(f"{name}: input {x.shape} is not (batch, classes), or (classes,).")
    return shaped(widened(x), (1, 1, *x.shape)[-2:])


def _checked(name: str, labels: Tensor, least: int, classes: int) -> Tensor:
    if labels.dtype.kind is not Kind.INTEGER:
        raise DTypeError(f"{name}: labels are integers, not {labels.dtype.name}.")
    labels = cast(labels, dtypes.int64)
    message = f"{name}: label {{}} is out of range for {classes} classes."
    Check(IndexError, message)((labels >= least) & (labels < classes), labels)
    return labels


def _check_ranks(name: str, *tensors: Tensor) -> None:
    """Broadcasting (batch, 1) against (batch,) would compare every pair of samples."""
    if len({x.ndim for x in tensors}) > 1:
        shapes = ", ".join(str(x.shape) for x in tensors)
        raise ShapeError(f"{name}: shapes {shapes} differ in their number of dimensions.")
