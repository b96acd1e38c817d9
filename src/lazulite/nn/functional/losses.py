"""Losses between tensors of one shape.

The shapes must agree, but for a last axis of size 1. `reduction` is "mean", "sum" or "none";
`size_average` and `reduce` are PyTorch's older way to say the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.primitives import Check, Reshape
from lazulite.core.lines import warn_once
from lazulite.core.record import Composite, composite, gradient_of
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.activations import logsigmoid
from lazulite.nn.functional.reducing import chosen, made_by, record_loss, reduced, total
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, common_shape, common_type, floating, spread, unified

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "gaussian_nll_loss", "huber_loss",
    "kl_div", "l1_loss", "mse_loss", "poisson_nll_loss", "smooth_l1_loss",
]  # fmt: skip

_BROADCASTING = ("huber_loss", "kl_div", "l1_loss", "mse_loss", "smooth_l1_loss")  # in PyTorch


def mse_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    """(input - target)². With weights, the mean is divided by their sum."""
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(_mse_loss, (input, target, weight), static)


def l1_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    """|input - target|. With weights, the mean is divided by their sum."""
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(_l1_loss, (input, target, weight), static)


def huber_loss(
    input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    """error² / 2 for an error within `delta`, and a straight line from there on."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}.")
    return record_loss(_huber_loss, (input, target, weight, delta), {"reduction": reduction})


def smooth_l1_loss(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with a delta of `beta`, divided by that: so its slope is at most 1."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta cannot be negative, as {beta} is.")
    if beta == 0:
        return l1_loss(input, target, size_average, reduce, reduction)
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(_smooth_l1_loss, (input, target, None, beta), static)


def binary_cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """-(target * log(input) + (1 - target) * log(1 - input)), where no log goes below -100."""
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(_binary_cross_entropy, (input, target, weight), static)


def binary_cross_entropy_with_logits(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input). `pos_weight` scales the term for a target of 1."""
    if made_by(input) == "sigmoid":
        warn_once(
            "binary_cross_entropy_with_logits applies sigmoid itself, and its input is already the"
            " output of sigmoid: this double activation slows learning. Remove the sigmoid."
        )
    static = {"reduction": chosen(size_average, reduce, reduction)}
    return record_loss(
        _binary_cross_entropy_with_logits, (input, target, weight, pos_weight), static
    )


def kl_div(
    input: Any,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), for log-probabilities `input`.

    The divergence for each sample, on average, is the reduction "batchmean".
    """
    if made_by(input) == "softmax":
        warn_once("kl_div needs log-probabilities, not the output of softmax. Use log_softmax.")
    static = {"reduction": chosen(size_average, reduce, reduction), "log_target": bool(log_target)}
    return record_loss(_kl_div, (input, target, None), static)


def poisson_nll_loss(
    input: Any,
    target: Any,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate), for counts. The input is the rate, or by default its logarithm.

    `full` adds Stirling's approximation to log(target!).
    """
    static = {"reduction": chosen(size_average, reduce, reduction), "log": log_input, "full": full}
    return record_loss(_poisson_nll_loss, (input, target, None, eps), static)


def gaussian_nll_loss(
    input: Any,
    target: Any,
    var: Any,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log(var) + (input - target)² / var) / 2, where no variance counts as less than `eps`.

    `var` is like the input, or lacks its last axis, or is a number. `full` adds log(2π) / 2.
    """
    return _gaussian_nll_loss(input, target, var, eps, full=full, reduction=reduction)


def pointwise_loss(formula: Callable[..., Tensor]) -> Composite:
    """A loss of (input, target, weight, *numbers), from `formula(input, target, *numbers)`."""
    name = formula.__name__.lstrip("_")

    def body(
        x: Tensor, target: Tensor, weight: Any, *numbers: Any, reduction: str, **static: Any
    ) -> Tensor:
        dtype = x.dtype if x.dtype.is_floating_point else floating(common_type(x, target))
        if name in _BROADCASTING and not Difference.MATCHED_SHAPES.holds():
            dtype = floating(common_type(x, target))
            x, target = unified(name, dtype, x, target)
        wide = dtypes.accumulator(dtype)
        target = cast(matched(name, x, target), wide)
        losses = formula(cast(x, wide), target, *numbers, **static)
        if weight is not None:
            weight = _factor(name, "weight", weight, losses)
            losses = losses * weight
        if name == "kl_div" and reduction == "batchmean":
            return cast(total(losses) / (x.shape[0] if x.ndim else 1), dtype)
        divisor = weight if name in ("mse_loss", "l1_loss") else None
        return cast(reduced(name, losses, reduction, divisor), dtype)

    return Composite(body, name)


@pointwise_loss
def _mse_loss(x: Tensor, target: Tensor) -> Tensor:
    error = x - target
    return error * error


@pointwise_loss
def _l1_loss(x: Tensor, target: Tensor) -> Tensor:
    return (x - target).abs()


def _huber(error: Tensor, delta: Tensor) -> Tensor:
    return where(error.abs() < delta, 0.5 * error * error, delta * (error.abs() - 0.5 * delta))


@pointwise_loss
def _huber_loss(x: Tensor, target: Tensor, delta: Tensor) -> Tensor:
    return _huber(x - target, delta)


@pointwise_loss
def _smooth_l1_loss(x: Tensor, target: Tensor, beta: Tensor) -> Tensor:
    return _huber(x - target, beta) / beta


@pointwise_loss
def _binary_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    hints = {"input": " For raw scores, use binary_cross_entropy_with_logits.", "target": ""}
    for values, (role, hint) in zip((x, target), hints.items(), strict=True):
        message = f"binary_cross_entropy: the {role} holds {{}}, which is not from 0 to 1.{hint}"
        valid = (values >= 0) & (values <= 1)
        if Difference.NAN_PROBABILITIES.holds():
            valid = valid | (values != values)
        Check(ValueError, message)(valid, values)
    return _log_loss(x, target)


def _logs(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.log().maximum(-100), (-x).log1p().maximum(-100)


@composite
def _log_loss(x: Tensor, target: Tensor) -> Tensor:
    yes, no = _logs(x)
    return (target - 1) * no - target * yes


@gradient_of(_log_loss)
def _log_loss_gradient(grad: Tensor, out: Tensor, x: Tensor, target: Tensor) -> Any:
    """A prediction of exactly 0 or 1 still learns, although its loss is capped."""
    yes, no = _logs(x)
    return grad * (x - target) / (x * (1 - x)).maximum(1e-12), grad * (no - yes)


@pointwise_loss
def _binary_cross_entropy_with_logits(x: Tensor, target: Tensor, pos_weight: Any) -> Tensor:
    if pos_weight is None:
        return (1 - target) * x - logsigmoid(x)
    pos_weight = _factor("binary_cross_entropy_with_logits", "pos_weight", pos_weight, x)
    return (1 - target) * x - (1 + (pos_weight - 1) * target) * logsigmoid(x)


@pointwise_loss
def _kl_div(x: Tensor, target: Tensor, *, log_target: bool) -> Tensor:
    if log_target:
        return target.exp() * (target - x)
    return target * (where(target == 0, 1, target).log() - x)


@pointwise_loss
def _poisson_nll_loss(x: Tensor, target: Tensor, eps: Tensor, *, log: bool, full: bool) -> Tensor:
    losses = x.exp() - target * x if log else x - target * (x + eps).log()
    if not full:
        return losses
    stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
    return losses + where(target > 1, stirling, 0)


@composite
def _gaussian_nll_loss(
    x: Tensor, target: Tensor, var: Tensor, eps: Any, *, full: bool, reduction: str
) -> Tensor:
    name, dtype = "gaussian_nll_loss", floating(common_type(x, target, var))
    if x.shape == (*target.shape, 1) or target.shape == (*x.shape, 1):
        target = matched(name, x, target)
    if var.ndim and var.shape == x.shape[:-1]:
        var = var[..., None]
    elif var.ndim not in (0, x.ndim):
        raise ShapeError(f"{name}: var {var.shape} does not fit input {x.shape}.")
    x, target, var = (cast(y, dtypes.accumulator(dtype)) for y in (x, target, var))
    Check(ValueError, f"{name}: var holds {{}}, which is negative.")(~(var < 0), var)
    var = where(var < eps, eps + (var - var.detach()), var)  # one that is too small still learns
    losses = 0.5 * (var.log() + (x - target) ** 2 / var + math.log(2 * math.pi) * full)
    return cast(reduced(name, losses, reduction), dtype)


def _factor(name: str, role: str, factor: Tensor, x: Tensor) -> Tensor:
    """Weights in the shape and type of `x`. Unlike a target, they may repeat."""
    matches = x.shape == (*factor.shape, 1) or factor.shape == (*x.shape, 1)
    if matches and Difference.MATCHED_SHAPES.holds():
        factor = Reshape(x.shape)(factor)
    if common_shape(name, (x.shape, factor.shape)) != x.shape:
        raise ShapeError(f"{name}: {role} {factor.shape} does not fit input {x.shape}.")
    return spread(cast(factor, x.dtype), x.shape)


def matched(name: str, x: Tensor, target: Tensor) -> Tensor:
    """The target in the shape of `x`. Broadcasting would compare every pair of samples."""
    if x.shape == target.shape:
        return target
    if x.shape == (*target.shape, 1) or target.shape == (*x.shape, 1):
        Difference.MATCHED_SHAPES.refuse("reshape one of them.")
        return Reshape(x.shape)(target)
    pairs = zip(x.shape[::-1], target.shape[::-1], strict=False)
    if target.ndim <= x.ndim and all(size in (1, wanted) for wanted, size in pairs):
        fix = "reshape one of them, or write target.expand_as(input) if it is meant to repeat."
    elif x.numel() == target.numel():
        fix = "reshape or transpose one of them."
    elif x.shape[:1] != target.shape[:1] and x.shape[1:] in (target.shape[1:], (1,)):
        fix = "take both from the same batch. The last one of a pass may be smaller."
    else:
        fix = "give the model one output for each number in the target."
    raise ShapeError(
        f"{name}: input {x.shape} and target {target.shape} differ in shape.\n  fix: {fix}"
    )
