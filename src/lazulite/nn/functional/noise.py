"""Functions that draw random numbers: the kinds of dropout, and random activations."""

from __future__ import annotations

from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Elementwise, filled
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign
from lazulite.nn.functional.activations import leaky_relu
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.windows import by_rank, check_rank
from lazulite.ops import random
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, spread, widened

__all__ = [
    "alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout",
    "gumbel_softmax", "rrelu", "rrelu_",
]  # fmt: skip

_SELU_FLOOR = -1.7580993408473766  # what selu tends to, far below zero


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    return _drop(_dropout, input, p, training, inplace)


def _of_channels(
    axes: int, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (batch, channels, *sizes)."""
    if axes == 2 and input.ndim in (2, 3):  # as in PyTorch, these are taken to have a batch
        axes = input.ndim - 2
    else:
        check_rank(f"dropout{axes}d", input, axes)
    return _drop(_dropout, input, p, training, inplace, shared=axes)


dropout1d, dropout2d, dropout3d = by_rank(_of_channels, "dropout")


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for `selu` networks, which keeps a mean of 0 and a variance of 1."""
    return _drop(_alpha_dropout, input, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (batch, channels, ...)."""
    return _drop(_alpha_dropout, input, p, training, inplace, shared=max(input.ndim - 2, 0))


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` whose slopes are drawn between two bounds, or outside training are halfway."""
    if lower > upper:
        raise ValueError(f"rrelu: the lower bound {lower} is above the upper, {upper}.")
    slope: Any = (lower + upper) / 2
    if training:
        slope = input.new_empty(input.shape).uniform_(lower, upper)
    return leaky_relu(input, slope, inplace)


def rrelu_(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    """`rrelu`, in place."""
    return rrelu(input, lower, upper, training, True)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw from softmax(logits): softmax((logits + Gumbel noise) / tau).

    With `hard`, the result is one-hot, but has the gradient of the soft one. `eps` is unused.
    """
    check_floating("gumbel_softmax", logits)
    draws = logits.new_empty(logits.shape, dtype=dtypes.accumulator(logits.dtype)).exponential_()
    return _gumbel_softmax(logits, draws, tau, hard=bool(hard), dim=dim)


@composite
def _gumbel_softmax(logits: Tensor, draws: Tensor, tau: Any, *, hard: bool, dim: int) -> Tensor:
    # A draw of exactly 0 would give an infinite score, and so NaN.
    y = ((widened(logits) - draws.clamp(min=1e-30).log()) / tau).softmax(dim)
    if hard:
        y = filled(y, 0).scatter(dim, y.argmax(dim, True), 1) + (y - y.detach())
    return cast(y, logits.dtype)


def _drop(op: Any, x: Tensor, p: float, training: bool, inplace: bool, **static: int) -> Tensor:
    check_probability(p)
    if not training or p == 0:
        return x
    out = op(x, random.next_key(), float(p), **static)
    return assign(x, out) if inplace else out


@implements(Operator.DROPOUT)
@composite
def _dropout(x: Tensor, key: Any, p: Any, *, shared: int = 0) -> Tensor:
    """The mask depends on the key alone, so the gradient draws it again and saves nothing.

    The last `shared` axes have one draw between them.
    """
    check_floating("dropout", x)
    shape = x.shape[: x.ndim - shared] + (1,) * shared
    kept = random.uniform_from(key, shape, dtypes.float32) >= p
    scale = spread(cast(1 / (1 - p), x.dtype), shape)
    return x * Elementwise("where")(kept, scale, filled(scale, 0))


@composite
def _alpha_dropout(x: Tensor, key: Any, p: Any, *, shared: int = 0) -> Tensor:
    check_floating("alpha_dropout", x)
    shape = x.shape[: x.ndim - shared] + (1,) * shared
    kept = random.uniform_from(key, shape, dtypes.float32) >= p
    scale = where(p < 1, ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5, 0.0)
    return (where(kept, x, _SELU_FLOOR) - p * _SELU_FLOOR) * scale


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is a probability, between 0 and 1, not {p}.")
