"""Normalization. Batch, instance, group, layer and RMS norm are one operation along other axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Check, Reduce, filled
from lazulite.core.record import Composite, composite, gradient_of
from lazulite.core.recording.grad_mode import is_grad_enabled
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign_all
from lazulite.nn.functional.dense import check_floating
from lazulite.ops.arguments import integers
from lazulite.ops.promotion import cast, shaped, widened

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]

Axes = tuple[int, ...]
Normalized = tuple[Tensor, Tensor, Tensor]  # the result, the mean and the biased variance

# Half-precision input is normalized in float32, and takes its epsilon.
_EPSILON = {dtypes.float32: 2.0**-23, dtypes.float64: 2.0**-52}

_ONE_VALUE = (
    "{}: cannot train on input {}, which has one value for each channel, and so no variance.\n"
    "  fix: use larger batches, or nn.LayerNorm or nn.GroupNorm."
)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """(input - mean) / sqrt(variance + eps) * weight + bias, by channel of (batch, channels, ...).

    Training uses the batch's statistics, and moves the running ones towards them by `momentum`.
    A batch with one value per channel has no variance: it uses the running ones, and leaves them.
    Training on it is an error if no larger batch has ever moved them.
    """
    running = (running_mean, running_var)
    return channel_norm("batch_norm", input, running, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As `batch_norm`, but each sample has statistics of its own."""
    running = (running_mean, running_var)
    return channel_norm(
        "instance_norm", input, running, weight, bias, use_input_stats, momentum, eps
    )


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each group of a sample's channels, and then scale and shift each channel."""
    return _group_norm(input, weight, bias, settings=(num_groups, eps))[0]


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(input - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""
    return _layer_norm(input, weight, bias, shape=integers((normalized_shape,)), eps=eps)[0]


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """input / sqrt(mean(input²) + eps) * weight, over the last axes.

    By default `eps` is the gap between 1 and the next float32, or float64 for input of that type.
    """
    return _rms_norm(input, weight, shape=integers((normalized_shape,)), eps=eps)[0]


def channel_norm(
    name: str,
    x: Tensor,
    running: tuple[Any, ...],
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | None,
    eps: float,
) -> Tensor:
    """Batch or instance norm. `running` is a mean and a variance, and perhaps a count of batches.

    With a count and no momentum, the running statistics are the plain average of all batches.
    """
    tracked = running[0] is not None
    if tracked != (running[1] is not None) or not (tracked or training):
        raise ValueError(f"{name}: needs both running_mean and running_var.")
    if training:
        y, mean, variance = _channel_norm(x, weight, bias, settings=(name, eps))
        count = y.numel() // max(mean.numel(), 1)
        if count == 1:
            Difference.SINGLE_VALUE_NORM.refuse("give the loader drop_last=True.")
            if not tracked:
                raise ValueError(_ONE_VALUE.format(name, x.shape))
            y = _fixed_norm(x, running[0], running[1], weight, bias, settings=(name, eps))
            # Only learning is refused: a model is often called on one sample to infer its sizes.
            at_once = is_grad_enabled() and not y.requires_grad
            return _if_ever_tracked(y, *running[:2], name=name, at_once=at_once)
        if not tracked:
            return y
        if count > 1:
            assign_all(_track, running, (count, momentum, mean, variance), {"name": name})
            return y
        if len(running) > 2 and not y.numel():  # as in PyTorch, an empty batch is counted
            running[2].add_(1)
    return _fixed_norm(x, running[0], running[1], weight, bias, settings=(name, eps))


@composite
def _if_ever_tracked(x: Tensor, mean: Tensor, var: Tensor, *, name: str, at_once: bool) -> Tensor:
    """`x`. Its gradient fails if the running statistics are the first ones, which do nothing."""
    if at_once:
        moved = ((mean != 0) | (var != 1)).any()
        Check(ValueError, _ONE_VALUE.format(name, x.shape))(moved, moved)
    return x * 1


@gradient_of(_if_ever_tracked)
def _if_ever_tracked_gradient(
    grad: Tensor, out: Tensor, x: Tensor, mean: Tensor, var: Tensor, *, name: str, at_once: bool
) -> Any:
    return _if_ever_tracked(grad, mean, var, name=name, at_once=True), None, None


@composite
def _channel_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, settings: tuple[str, float]
) -> Normalized:
    name, eps = settings
    weight, bias = _by_channel(name, x, weight=weight, bias=bias)
    dims = tuple(range(2, x.ndim))
    if name == "batch_norm":
        dims = (0, *dims)
    elif math.prod(x.shape[2:]) == 1:
        raise ShapeError(f"{name}: input {x.shape} has only one value in each channel of a sample.")
    return normalized(_typed(x, weight), weight, bias, dims=dims, eps=eps, centres=True)


@implements(Operator.BATCH_NORM)
@composite
def _fixed_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    settings: tuple[str, float],
) -> Tensor:
    name, eps = settings
    mean, variance, weight, bias = _by_channel(
        name, x, running_mean=mean, running_var=variance, weight=weight, bias=bias
    )
    x = _typed(x, weight)
    wide = widened(x)
    inverse = _inverse(cast(variance, wide.dtype), eps)
    return cast(_affine(wide - cast(mean, wide.dtype), inverse, weight, bias), x.dtype)


@Composite
def _track(*operands: Any, name: str) -> tuple[Tensor, ...]:
    *running, count, momentum, mean, variance = operands
    _by_channel(name, mean, running_mean=running[0], running_var=running[1])
    batches = [seen + 1 for seen in running[2:]]
    if momentum is None:
        momentum = 1 / cast(batches[0], mean.dtype)
    moved = []
    for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=False):
        new = shaped(_sum(new, (0,)) / new.shape[0], old.shape)  # an instance norm has many
        moved.append(cast(widened(old) * (1 - momentum) + new * momentum, old.dtype))
    return (*moved, *batches)


_track.provisional = True  # it comes before the loss, so it cannot depend on a bad label


@composite
def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, settings: tuple[int, float]
) -> Normalized:
    groups, eps = settings
    affine = _by_channel("group_norm", x, weight=weight, bias=bias)
    check_groups(groups, x.shape[1])

    def grouped(x: Any) -> Any:
        if x is None:
            return None
        return shaped(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))

    dims = tuple(range(2, x.ndim + 1))
    operands = map(grouped, (_typed(x, weight), *affine))
    y, mean, variance = normalized(*operands, dims=dims, eps=eps, centres=True)
    return shaped(y, x.shape), mean, variance


def check_groups(groups: int, channels: int) -> None:
    if groups < 1 or channels % groups:
        raise ShapeError(f"group_norm: {channels} channels do not divide into {groups} groups.")


@implements(Operator.LAYER_NORM)
@composite
def _layer_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, shape: Shape, eps: float
) -> Normalized:
    return _over_last_axes("layer_norm", x, weight, bias, shape, eps)


@composite
def _rms_norm(x: Tensor, weight: Tensor | None, *, shape: Shape, eps: Any) -> Normalized:
    return _over_last_axes("rms_norm", x, weight, None, shape, eps)


def _over_last_axes(
    name: str, x: Tensor, weight: Any, bias: Any, shape: Shape, eps: float | None
) -> Normalized:
    check_floating(name, x)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(
            f"{name}: input {x.shape} does not end in normalized_shape {shape}.\n"
            "  fix: give the sizes of its last axes, or move the features there."
        )
    lead = x.ndim - len(shape)
    weight, bias = _placed(name, x, shape, lead, {"weight": weight, "bias": bias})
    x = _typed(x, weight)
    eps = _EPSILON[dtypes.accumulator(x.dtype)] if eps is None else eps
    dims = tuple(range(lead, x.ndim))
    return normalized(x, weight, bias, dims=dims, eps=eps, centres=name == "layer_norm")


def channels_of(name: str, x: Tensor) -> int:
    check_floating(name, x)
    if x.ndim < 2:
        raise ShapeError(f"{name}: input {x.shape} is not (batch, channels, ...).")
    return x.shape[1]


def _by_channel(name: str, x: Tensor, **vectors: Tensor | None) -> list[Any]:
    return _placed(name, x, (channels_of(name, x),), 1, vectors)


def _placed(name: str, x: Tensor, shape: Shape, dim: int, given: dict[str, Any]) -> list[Any]:
    """Tensors of one shape, lined up with the axes of `x` from `dim` on."""
    for role, tensor in given.items():
        if tensor is not None and tensor.shape != shape:
            raise ShapeError(
                f"{name}: input {x.shape} needs a {role} of shape {shape}, not {tensor.shape}.\n"
                f"  fix: give the layer the size {shape[0] if len(shape) == 1 else shape},"
                " or no size, to infer it."
            )
    lined = (1,) * dim + shape + (1,) * (x.ndim - dim - len(shape))
    return [None if tensor is None else shaped(tensor, lined) for tensor in given.values()]


def _typed(x: Tensor, weight: Tensor | None) -> Tensor:
    """`x` in the weight's type, except that half-precision input stays so under float32 weights."""
    if weight is None or dtypes.accumulator(x.dtype) is weight.dtype:
        return x
    return cast(x, weight.dtype)


@composite
def normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *, dims: Axes, eps: float, centres: bool
) -> Normalized:
    """Normalize along `dims`. The weight and bias have the same axes as `x`, and broadcast to it.

    The variance takes a second pass: the mean of squares less the squared mean loses every digit
    when the mean is large. The statistics are results so that the gradient can keep them.
    """
    wide, count = widened(x), _count(x, dims)
    mean = _sum(wide, dims) / count
    centred = wide - mean if centres else wide
    variance = _sum(centred * centred, dims) / count
    y = _affine(centred, _inverse(variance, eps), weight, bias)
    return cast(y, x.dtype), mean if centres else filled(mean, 0), variance


@gradient_of(normalized)
def _normalized_gradient(
    grads: Normalized,
    outs: Normalized,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    dims: Axes,
    eps: float,
    centres: bool,
) -> tuple[Tensor | None, ...]:
    """Two sums over the data serve the input's gradient and the parameters' alike."""
    (grad, of_mean, of_variance), (_, mean, variance) = grads, outs
    grad, count, inverse = widened(grad), _count(x, dims), _inverse(variance, eps)
    centred = widened(x) - mean if centres else widened(x)
    param = bias if weight is None else weight
    repeats = tuple(d for d in range(x.ndim) if param is None or param.shape[d] == 1)
    shared = tuple(d for d in dims if d in repeats)
    total, along = _sum(grad, shared), _sum(grad * centred, shared)

    def weighted(x: Tensor) -> Tensor:
        return x if weight is None else x * cast(weight, x.dtype)

    def for_param(x: Tensor, param: Tensor | None) -> Tensor | None:
        return None if param is None else cast(_sum(x, repeats), param.dtype)

    # The inverse comes in one factor at a time: its cube alone could overflow or vanish.
    slope = 2 * of_variance - _sum(weighted(along), dims) * inverse * inverse * inverse
    of_x = grad * weighted(inverse) + centred * (slope / count)
    if centres:
        of_x = of_x + (of_mean - _sum(weighted(total), dims) * inverse) / count
    return cast(of_x, x.dtype), for_param(along * inverse, weight), for_param(total, bias)


def _affine(centred: Tensor, inverse: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = centred * (inverse if weight is None else inverse * cast(weight, inverse.dtype))
    return y if bias is None else y + cast(bias, y.dtype)


def _inverse(variance: Tensor, eps: float) -> Tensor:
    return 1 / (variance + eps).sqrt()


def _count(x: Tensor, dims: Axes) -> int:
    return max(math.prod(x.shape[d] for d in dims), 1)


def _sum(x: Tensor, dims: Axes) -> Tensor:
    dims = tuple(d for d in dims if x.shape[d] != 1)
    return Reduce("add", dims)(x) if dims else x
