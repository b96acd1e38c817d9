"""Connectionist temporal classification: the loss for sequences whose alignment is not known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazulite.core.errors import ShapeError
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Gather, Iota, filled
from lazulite.core.record import Composite, composite, gradient_of
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.reducing import reduced
from lazulite.nn.functional.windows import padded
from lazulite.ops.creation import tensor
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.limits import finfo
from lazulite.ops.loops import loop
from lazulite.ops.promotion import cast, spread, widened

__all__ = ["ctc_loss"]


Array = NDArray[Any]


def ctc_loss(
    log_probs: Tensor,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """-log of the probability of all frame labellings that collapse to the target.

    `log_probs` is (frames, batch, classes), from `log_softmax`. `targets` is (batch, longest), or
    all the targets end to end. For "mean", each loss is first divided by its target's length. A
    target that cannot fit has an infinite loss, or with `zero_infinity` none.
    """
    check_floating("ctc_loss", log_probs)
    if log_probs.ndim not in (2, 3):
        raise ShapeError(f"ctc_loss: log_probs {log_probs.shape} is not (frames, batch, classes).")
    scores = widened(log_probs if log_probs.ndim == 3 else log_probs[:, None])
    frames, lengths = (np.asarray(x, np.int64).ravel() for x in (input_lengths, target_lengths))
    states = _states(scores.shape, np.asarray(targets), frames, lengths, blank)
    given = [tensor(x, device=scores.device) for x in (states, frames, lengths)]
    losses = _ctc(scores, *given, zero_infinity=bool(zero_infinity))[0]
    if reduction == "mean":
        losses = losses / given[2].clamp(min=1)
    losses = losses.reshape(log_probs.shape[1:-1])
    return cast(reduced("ctc_loss", losses, reduction), log_probs.dtype)


def _states(shape: Shape, targets: Array, frames: Array, lengths: Array, blank: int) -> Array:
    """Each target with a blank before and after every label, padded with blanks."""
    most, batch, classes = shape
    if not len(frames) == len(lengths) == batch:
        raise ShapeError(f"ctc_loss: log_probs {shape} needs {batch} lengths of each kind.")
    if ((frames < 0) | (frames > most) | (lengths < 0)).any():
        raise ValueError(f"ctc_loss: no length is negative, and no input is longer than {most}.")
    used = np.arange(lengths.max(initial=0)) < lengths[:, None]
    if targets.ndim == 2 and len(targets) == batch and targets.shape[1] >= used.shape[1]:
        labels = targets[:, : used.shape[1]][used]
    elif targets.ndim == 1 and len(targets) == used.sum():
        labels = targets
    else:
        raise ShapeError(
            f"ctc_loss: targets {targets.shape} do not fit lengths {lengths.tolist()}."
        )
    for label in (blank, labels.min(initial=blank), labels.max(initial=blank)):
        if not 0 <= label < classes:
            raise IndexError(f"ctc_loss: label {label} is out of range for {classes} classes.")
    states = np.full((batch, 2 * used.shape[1] + 1), blank)
    states[:, 1::2][used] = labels
    return states


@composite
def _ctc(
    scores: Tensor, states: Tensor, frames: Tensor, lengths: Tensor, *, zero_infinity: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The forward algorithm. Returns the losses, the log-likelihoods, and `_paths`."""
    alphas = _paths(_emitted(scores, states), states)
    return *_ends(alphas, frames, lengths, zero_infinity=zero_infinity), alphas


@gradient_of(_ctc)
def _of_ctc(grads: Any, outs: Any, scores: Tensor, *given: Tensor, zero_infinity: bool) -> Tensor:
    """The paths from the end are the paths from the start of the reversed sequences."""
    betas = _paths(*_backwards(scores, *given))
    return _slope(grads[0], betas, *outs[1:], scores, *given, zero_infinity=zero_infinity)


def _paths(emitted: Tensor, states: Tensor) -> Tensor:
    """For each count of frames from 0, the log-probability of the paths that end in each state."""
    start, may_skip = _start(states, dtype=emitted.dtype)
    if not emitted.numel():
        return spread(start, (emitted.shape[0] + 1, *start.shape))
    return cat([start[None], *loop(_frame, [start], [emitted], [may_skip], [True])])


@composite
def _emitted(scores: Tensor, states: Tensor) -> Tensor:
    """By frame, sample and state, the log-probability of that state's class."""
    return Gather(2)(scores, spread(states, (scores.shape[0], *states.shape)))


@composite
def _start(states: Tensor, *, dtype: DType) -> tuple[Tensor, Tensor]:
    """The paths of no frames, and where a path may skip a blank: between labels that differ."""
    places = Iota(states.shape[1])()
    start = where(places == 0, 0, filled(Spec(states.shape, dtype), -math.inf))
    return start, (places > 1) & (states != padded(states, ((2, -2),)))


@composite
def _ends(
    alphas: Tensor, frames: Tensor, lengths: Tensor, *, zero_infinity: bool
) -> tuple[Tensor, Tensor]:
    """The losses and the log-likelihoods. A path ends in the last label, or the blank after it."""
    last = Gather(0)(alphas, spread(frames[None, :, None], (1, *alphas.shape[1:])))[0]
    places = _to_the_end(alphas, frames, lengths)[1]
    likelihood = where((places == 0) | (places == 1), last, -math.inf).logsumexp(1)
    return where(zero_infinity & (likelihood == -math.inf), 0, -likelihood), likelihood


def _to_the_end(x: Tensor, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """How far each frame and each state of `x` is from its sample's last. Padding is negative."""
    times = frames - 1 - Iota(x.shape[0])()[:, None]
    return times[..., None], 2 * lengths[:, None] - Iota(x.shape[2])()


def _reversed(x: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    times, places = (spread(n.clamp(min=0), x.shape) for n in _to_the_end(x, frames, lengths))
    return Gather(2)(Gather(0)(x, times), places)


@composite
def _backwards(scores: Tensor, states: Tensor, *counts: Tensor) -> tuple[Tensor, Tensor]:
    """The arguments of `_paths` for the reversed sequences."""
    emitted = _emitted(scores, states)
    places = _to_the_end(emitted, *counts)[1].clamp(min=0)
    return _reversed(emitted, *counts), Gather(1)(states, places)


@composite
def _slope(*operands: Tensor, zero_infinity: bool) -> Tensor:
    grad, betas, likelihood, alphas, scores, states, *counts = operands
    emitted, likelihood = _emitted(scores, states), likelihood[:, None]
    times, places = _to_the_end(emitted, *counts)
    live = (times >= 0) & ~(zero_infinity & (likelihood == -math.inf))
    shares = (alphas[1:] + _reversed(betas[1:], *counts) - emitted - likelihood).exp()
    shares = where(live & (places >= 0) & (emitted != -math.inf), shares, 0)
    expected = filled(scores, 0).scatter_add(2, spread(states, shares.shape), shares)
    # As in PyTorch, this includes exp(scores), which the gradient of log_softmax takes out.
    return where(live, scores.exp() - expected, 0) * grad[:, None]


@Composite
def _frame(before: Tensor, scores: Tensor, may_skip: Tensor) -> tuple[Tensor]:
    step, skip = (padded(before, ((n, -n),), -math.inf) for n in (1, 2))
    ways = before, step, where(may_skip, skip, -math.inf)
    top = ways[0].maximum(ways[1]).maximum(ways[2]).clamp(min=finfo(before.dtype).min)
    first, second, third = ((way - top).exp() for way in ways)
    return ((first + second + third).log() + top + scores,)
