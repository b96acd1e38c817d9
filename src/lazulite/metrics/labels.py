"""Reading a classifier's output and target as one row for each sample."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import Check
from lazulite.core.tensors.tensor import Tensor, producer
from lazulite.ops.promotion import cast, shaped, widened

IGNORED = -100  # as in the losses

_SQUASHING = ("sigmoid", "hardsigmoid", "softmax")
_LINEAR = (
    "linear",
    "bilinear",
    "matmul",
    "addmm",
    "conv",
    "batch_norm",
    "layer_norm",
    "fixed_norm",
    "channel_norm",
)


def gives_logits(output: Any) -> bool | None:
    """Whether a model ended with a linear layer or with a sigmoid, if it was one of those."""
    call = producer(output) if isinstance(output, Tensor) else None
    name = "" if call is None else call.op.name
    return False if name in _SQUASHING else name.startswith(_LINEAR) or None


class Rows(NamedTuple):
    scores: Tensor  # (samples, classes); or (samples,), each a lone score or a predicted class
    labels: Tensor  # (samples,) of int64, some of which may be IGNORED
    classes: int | None  # unknown if the output holds predicted classes


def rows(name: str, output: Tensor, target: Tensor, classes: int | None = None) -> Rows:
    """Check the two against each other, and against the number of classes if that is given."""
    floating = output.dtype.is_floating_point
    if floating and output.ndim > 1 and output.shape[1] > 1:
        found: int | None = output.shape[1]
        each = (output.shape[0], *output.shape[2:])
        classes_last = widened(output).permute(0, *range(2, output.ndim), 1)
        scores = shaped(classes_last, (math.prod(each), output.shape[1]))
        if target.shape == output.shape:
            target = _likeliest(name, target)
    else:
        found = 2 if floating or output.dtype is dtypes.bool_ else classes
        each = output.shape[:1] + output.shape[2:] if output.shape[1:2] == (1,) else output.shape
        scores = shaped(widened(output), (math.prod(each),))
        if not floating:
            scores = _checked(name, "prediction", scores, found, ignoring=False)
    if classes is not None and found != classes:
        raise ShapeError(
            f"{name}: is set up for {classes} classes, but output {output.shape} has {found}.\n"
            '  fix: check num_classes; and for more than two, choose an average such as "macro".'
        )
    if target.shape not in (each, (*each[:1], 1, *each[1:])):
        raise ShapeError(
            f"{name}: target {target.shape} does not fit output {output.shape}.\n  fix: give scores"
            " as (batch, classes, ...), and class numbers as (batch, ...)."
        )
    labels = _checked(name, "label", shaped(target, scores.shape[:1]), found, ignoring=True)
    return Rows(scores, labels, found)


def label_rows(name: str, output: Tensor, target: Tensor) -> Rows:
    """For several labels a sample: scores, and labels of 0 or 1. Both are (samples, labels)."""
    if output.ndim < 2 or target.shape != output.shape:
        raise ShapeError(
            f"{name}: with several labels, output {output.shape} and target {target.shape} must"
            " both be (batch, labels, ...)."
        )
    scores, labels = (x.movedim(1, -1).flatten(0, -2) for x in (widened(output), target))
    if not scores.dtype.is_floating_point:
        scores = _checked(name, "prediction", scores, 2, ignoring=False)
    return Rows(scores, _checked(name, "label", labels, 2, ignoring=True), output.shape[1])


def _likeliest(name: str, target: Tensor) -> Tensor:
    """The classes of one-hot rows, or of rows of probabilities."""
    target = cast(target, dtypes.float32)
    totals = target.sum(1)
    message = (
        f"{name}: each sample has one class, but a row of the target adds up to {{}}.\n"
        "  fix: for several labels a sample, pass multilabel=True."
    )
    Check(ValueError, message)((totals - 1).abs() < 0.01, totals)
    return target.argmax(1)


def _checked(name: str, kind: str, given: Tensor, classes: int | None, ignoring: bool) -> Tensor:
    numbers = cast(given, dtypes.int64)
    valid = numbers >= 0 if classes is None else (numbers >= 0) & (numbers < classes)
    if ignoring:
        valid = valid | (numbers == IGNORED)
    if given.dtype.is_floating_point:  # as the targets of binary cross-entropy are
        valid = valid & (cast(numbers, given.dtype) == given)
    span = "" if classes is None else f" from 0 to {classes - 1}"
    Check(IndexError, f"{name}: {kind} {{}} is not a class number{span}.")(valid, given)
    return numbers
