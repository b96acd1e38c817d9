"""Connectionist temporal classification: the loss for sequences whose alignment is not known."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazulite.autograd.function import Function
from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import filled
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating
from lazulite.nn.functional.reducing import reduced
from lazulite.ops.creation import tensor
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, widened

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
    losses = CTCLoss.apply(scores, states, frames, lengths, zero_infinity)
    if reduction == "mean":
        losses = losses / tensor(lengths.clip(1), losses.dtype, losses.device)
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


class CTCLoss(Function):
    """The forward-backward algorithm, on the host: each frame is too little work for a kernel."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, *arguments: Any) -> Tensor:
        states, frames, lengths, zero_infinity = arguments
        # By frame, sample and state, the log-probability of that state's class.
        emitted = np.take_along_axis(scores.numpy(), states[None], 2)
        with np.errstate(all="ignore"):
            alphas = _paths(emitted, states)
            samples = np.arange(len(states))
            ends = alphas[frames, samples]
            last_label = np.where(lengths > 0, ends[samples, 2 * lengths - 1], -np.inf)
            likelihood = np.logaddexp(ends[samples, 2 * lengths], last_label)
        counted = ~(np.isneginf(likelihood) & zero_infinity)
        ctx.save_for_backward(scores)
        ctx.arrays = emitted, alphas[1:], likelihood, counted, states, frames, lengths
        return tensor(np.where(counted, -likelihood, 0), scores.dtype, scores.device)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (scores,) = ctx.saved_tensors
        emitted, alphas, likelihood, counted, states, frames, lengths = ctx.arrays
        # The paths from the end are the paths from the start of the reversed sequences.
        times, places = np.arange(len(emitted))[:, None], np.arange(states.shape[1])
        back = (frames - 1 - times).clip(0)[..., None], np.arange(len(states))[:, None]
        mirrored = (2 * lengths[:, None] - places).clip(0)
        reverse = (*back, mirrored)
        live = ((times < frames) & counted)[..., None]
        with np.errstate(all="ignore"):
            betas = _paths(emitted[reverse], np.take_along_axis(states, mirrored, 1))[1:][reverse]
            shares = np.exp(alphas + betas - emitted - likelihood[:, None])
        shares[~live | (places > 2 * lengths[:, None]) | np.isneginf(emitted)] = 0
        on_device = functools.partial(tensor, device=scores.device)
        classes = on_device(states).expand(shares.shape)
        expected = filled(scores, 0).scatter_add(2, classes, on_device(shares, scores.dtype))
        # As in PyTorch, this includes exp(scores), which the gradient of log_softmax takes out.
        slope = where(on_device(live), scores.exp() - expected, 0)
        return slope * grads[0][:, None], None, None, None, None


def _paths(emitted: Array, states: Array) -> Array:
    """For each count of frames from 0, the log-probability of the paths that end in each state."""
    frames, batch, width = emitted.shape
    paths = np.full(
        (frames + 1, batch, width + 2), -np.inf, emitted.dtype
    )  # two columns of padding
    paths[0, :, 2] = 0
    # A path may skip the blank between two labels that differ.
    skips = np.full((batch, width), -np.inf, emitted.dtype)
    skips[:, 3::2][states[:, 3::2] != states[:, 1:-2:2]] = 0
    lowest = np.finfo(emitted.dtype).min
    for before, after, scores in zip(paths, paths[1:], emitted, strict=False):
        stay, step, skip = before[:, 2:], before[:, 1:-1], before[:, :-2] + skips
        top = np.maximum(np.maximum(stay, step), np.maximum(skip, lowest))
        total = np.exp(stay - top) + np.exp(step - top) + np.exp(skip - top)
        after[:, 2:] = np.log(total) + top + scores
    return paths[..., 2:]
