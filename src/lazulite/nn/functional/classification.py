"""Losses and measures that compare scores for classes with labels.

Scores are (classes,), (batch, classes) or (batch, classes, ...). Labels lack the axis of classes.
Each may be a tensor or a NumPy array.
"""

from __future__ import annotations

from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import (
    Check,
    Elementwise,
    Iota,
    Reduce,
    Reshape,
    StopGradient,
    filled,
)
from lazulite.core.lines import warn_once
from lazulite.core.record import composite, gradient_of
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.reducing import chosen, made_by, noted, reduced
from lazulite.ops.promotion import cast, spread, widened

__all__ = ["accuracy", "cross_entropy", "nll_loss", "one_hot"]


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log(softmax(input))[target], averaged by default, for raw scores.

    The target holds class numbers, or one-hot rows or probabilities in the shape of the input.
    `weight` has a factor for each class. Samples labelled `ignore_index` do not count.
    """
    if made_by(input) == "softmax":
        warn_once(
            "cross_entropy applies softmax itself, and its input is already the output of softmax:"
            " this double activation slows learning. Remove the softmax."
        )
    smoothing = None
    if label_smoothing:
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"cross_entropy: label_smoothing is 0 to 1, not {label_smoothing}.")
        smoothing = float(label_smoothing)
    reduction = chosen(size_average, reduce, reduction)
    loss = _cross_entropy(input, target, weight, smoothing, settings=(ignore_index, reduction))
    return noted(loss, input, "cross_entropy", reduction, target, weight, ignore_index)


def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-input[target], averaged by default, for log-probabilities. See `cross_entropy`."""
    if made_by(input) == "softmax":
        warn_once(
            "nll_loss needs log-probabilities, and its input is the output of softmax. Use"
            " log_softmax; or use cross_entropy with no softmax, to avoid a double activation."
        )
    reduction = chosen(size_average, reduce, reduction)
    loss = _nll_loss(input, target, weight, settings=(ignore_index, reduction))
    return noted(loss, input, "nll_loss", reduction, target, weight, ignore_index)


def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """Labels as int64 rows with a single 1. By default, the largest label sets their length."""
    if num_classes == -1:
        if 0 in tensor.shape:
            raise ShapeError("one_hot: cannot count the classes of no labels; give num_classes.")
        num_classes = max(int(tensor.max()), 0) + 1
    return _one_hot(tensor, size=num_classes)


def accuracy(input: Any, target: Any, *, ignore_index: int = -100) -> Tensor:
    """The share of samples whose highest score is for the right class, as a 0-d tensor.

    The target is as for `cross_entropy`. In a tie, the first class is the prediction.
    """
    return _accuracy(input, target, ignored=ignore_index)


@composite
def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    smoothing: Any,
    *,
    settings: tuple[int, str],
) -> Tensor:
    name, (ignored, reduction) = "cross_entropy", settings
    scores, dim = _scores(name, x)
    weight = _class_weights(name, weight, scores, dim)
    along = Reduce("add", (dim,))
    weighted = -scores.log_softmax(dim) if weight is None else -scores.log_softmax(dim) * weight
    if _is_distribution(scores, target, dim):
        wanted = _distribution(name, target, scores.dtype)
        if smoothing is not None:
            wanted = wanted * (1 - smoothing) + smoothing / scores.shape[dim]
        # An impossible class that the target gives no weight costs nothing, rather than NaN.
        possible = (wanted != 0) | (weighted != float("inf"))
        losses, counts = along(_only(possible, weighted) * wanted), None
    else:
        labels, counted = _labels(name, scores, target, dim, ignored)
        counts = _counts(labels, counted, weight, scores, dim)
        losses = surprisal(scores, labels, dim=dim)
        losses = losses if weight is None else losses * counts
        if smoothing is not None:
            losses = losses * (1 - smoothing) + along(weighted) * (smoothing / scores.shape[dim])
        losses = _only(counted, losses)
    return cast(reduced(name, _without(losses, dim), reduction, counts), x.dtype)


@composite
def _nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, *, settings: tuple[int, str]
) -> Tensor:
    name, (ignored, reduction) = "nll_loss", settings
    scores, dim = _scores(name, x)
    weight = _class_weights(name, weight, scores, dim)
    labels, counted = _labels(name, scores, target, dim, ignored)
    counts = _counts(labels, counted, weight, scores, dim)
    losses = -_picked(scores, labels, dim)
    losses = _only(counted, losses if weight is None else losses * counts)
    return cast(reduced(name, _without(losses, dim), reduction, counts), x.dtype)


@composite
def surprisal(scores: Tensor, labels: Tensor, *, dim: int) -> Tensor:
    """-log(softmax(scores))[labels], with size 1 at `dim`."""
    shifted, _, mass = _exponentials(scores, dim)
    return mass.log() - _picked(shifted, labels, dim)


@gradient_of(surprisal)
def _softmax_less_one_hot(
    grad: Tensor, out: Tensor, scores: Tensor, labels: Tensor, *, dim: int
) -> Tensor:
    _, powers, mass = _exponentials(scores, dim)
    return powers * (grad / mass) - _only(_hits(labels, scores.shape, dim), grad)


def _exponentials(scores: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The terms that the loss and its gradient share, and so compute once."""
    shifted = scores - StopGradient()(Reduce("maximum", (dim,))(scores))
    powers = shifted.exp()
    return shifted, powers, Reduce("add", (dim,))(powers)


@composite
def _one_hot(labels: Tensor, *, size: int) -> Tensor:
    if size < 1:
        raise ValueError(f"one_hot: num_classes must be at least 1, not {size}.")
    numbers, _ = _checked("one_hot", Reshape((*labels.shape, 1))(labels), size, None)
    return cast(_hits(numbers, (*labels.shape, size), labels.ndim), dtypes.int64)


@composite
def _accuracy(x: Tensor, target: Tensor, *, ignored: int) -> Tensor:
    name = "accuracy"
    scores, dim = _scores(name, x)
    predicted = scores.argmax(dim, keepdim=True)
    if _is_distribution(scores, target, dim):
        target = _distribution(name, target, scores.dtype).argmax(dim, keepdim=True)
    labels, counted = _labels(name, scores, target, dim, ignored)
    right = cast((cast(predicted, labels.dtype) == labels) & counted, scores.dtype)
    return StopGradient()(reduced(name, right, "mean", cast(counted, scores.dtype)))


def _scores(name: str, x: Tensor) -> tuple[Tensor, int]:
    """The scores in a type that is wide enough to sum, and their axis of classes."""
    check_floating(name, x)
    dim = min(x.ndim - 1, 1)
    if dim < 0 or x.shape[dim] == 0:
        raise ShapeError(f"{name}: input {x.shape} has no classes; it is (batch, classes, ...).")
    return widened(x), dim


def _class_weights(name: str, weight: Tensor | None, scores: Tensor, dim: int) -> Tensor | None:
    if weight is None:
        return None
    if weight.shape != (scores.shape[dim],):
        raise ShapeError(
            f"{name}: weight {weight.shape} needs one entry for each of the {scores.shape[dim]}"
            f" classes of input {scores.shape}."
        )
    return _along(cast(weight, scores.dtype), scores.shape, dim)


def _is_distribution(scores: Tensor, target: Tensor, dim: int) -> bool:
    if target.shape != scores.shape:
        return False
    return target.dtype.is_floating_point or scores.shape[dim] > 1


def _distribution(name: str, target: Tensor, dtype: DType) -> Tensor:
    if not target.dtype.is_floating_point:
        Difference.LOOSE_LABELS.refuse("pass class numbers, or probabilities as floats.")
        message = (
            f"{name}: a target of integers in the shape of the input is one-hot, but holds {{}}."
        )
        Check(IndexError, message)((target == 0) | (target == 1), target)
    return cast(target, dtype)


def _labels(
    name: str, scores: Tensor, target: Tensor, dim: int, ignored: int
) -> tuple[Tensor, Tensor]:
    """The labels, with size 1 at `dim`, and whether each one counts."""
    before, after = scores.shape[:dim], scores.shape[dim + 1 :]
    kept = (*before, 1, *after)
    if target.shape not in (before + after, kept):
        remedy = f"give one class number for each sample, in shape {before + after}."
        if scores.ndim > 2 and target.shape == scores.shape[:-1]:
            remedy = "classes come second: pass input.movedim(-1, 1)."
        raise ShapeError(
            f"{name}: target {target.shape} does not fit input {scores.shape}.\n  fix: {remedy}"
        )
    loose = target.dtype in (dtypes.bool_, dtypes.int8, dtypes.int16, dtypes.int32)
    if loose or (target.shape == kept and scores.ndim > 1):
        Difference.LOOSE_LABELS.refuse(f"pass int64 labels of shape {before + after}.")
    return _checked(name, Reshape(kept)(target), scores.shape[dim], ignored)


def _checked(name: str, labels: Tensor, classes: int, ignored: int | None) -> tuple[Tensor, Tensor]:
    if labels.dtype.is_floating_point:
        raise DTypeError(
            f"{name}: class numbers are integers, not {labels.dtype.name}.\n"
            "  fix: pass labels.long()."
        )
    labels = cast(labels, dtypes.int64)
    valid = (labels >= 0) & (labels < classes)
    counted = valid
    if ignored is not None:
        valid, counted = valid | (labels == ignored), labels != ignored
    message = f"{name}: label {{}} is out of range for {classes} classes (0 to {classes - 1})."
    Check(IndexError, message)(valid, labels)
    return cast(labels, _label_type(classes)), counted


def _label_type(classes: int) -> DType:
    """As wide as float32 where that serves, so that masks and scores fill the same lanes."""
    return dtypes.int32 if classes < 2**31 else dtypes.int64


def _counts(
    labels: Tensor, counted: Tensor, weight: Tensor | None, scores: Tensor, dim: int
) -> Tensor:
    """How much each sample counts towards a mean."""
    if weight is None:
        return cast(counted, scores.dtype)
    return _only(counted, _picked(weight, labels, dim))


def _along(vector: Tensor, shape: Shape, dim: int) -> Tensor:
    upright = tuple(n if d == dim else 1 for d, n in enumerate(shape))
    return spread(Reshape(upright)(vector), shape)


def _hits(labels: Tensor, shape: Shape, dim: int) -> Tensor:
    return _along(cast(Iota(shape[dim])(), labels.dtype), shape, dim) == labels


def _picked(x: Tensor, labels: Tensor, dim: int) -> Tensor:
    """Each label's entry. A masked sum fuses with the pass over the scores; a gather would not."""
    return Reduce("add", (dim,))(_only(_hits(labels, x.shape, dim), x))


def _only(condition: Tensor, x: Tensor) -> Tensor:
    x = spread(x, condition.shape)
    return Elementwise("where")(condition, x, filled(x, 0))


def _without(x: Tensor, dim: int) -> Tensor:
    return Reshape(x.shape[:dim] + x.shape[dim + 1 :])(x)
