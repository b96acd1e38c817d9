"""Convolution, its transpose and its gradient for the weight, for one to three spatial axes.

Each of the three is a `Contract` of `Windows`, and each is the gradient of the other two.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Contract, Reshape, Slice, Windows, Write, filled
from lazulite.core.ir.symbolic import range_length
from lazulite.core.record import Composite, composite, gradient_of, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_floating, check_same_type
from lazulite.nn.functional.windows import (
    MOST_OVERLAPS,
    Padding,
    Sizes,
    added_back,
    by_rank,
    check_rank,
    hashable,
    padded,
    per_axis,
    spans,
    too_small,
)
from lazulite.ops.promotion import cast

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def _conv(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate (batch, channels, *sizes) with a weight (outputs, channels / groups, *kernel).

    Padding is with zeros: a number for each side, "valid" or "same".
    """
    return convolve(input, weight, bias, axes, stride, padding, dilation, groups)


def _conv_transpose(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of a convolution, with a weight (channels, outputs / groups, *kernel).

    Size n becomes (n - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1.
    """
    settings = (axes, stride, padding, dilation, groups, output_padding)
    return convolve_transposed(input, weight, bias, *settings)


conv1d, conv2d, conv3d = by_rank(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = by_rank(_conv_transpose)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """The settings are the number of spatial axes, stride, padding, dilation and groups."""
    return record(_CONV, (x, weight, bias), {"settings": hashable(*settings)})


def convolve_transposed(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """The settings are those of `convolve`, and then the output's padding."""
    return record(_CONV_TRANSPOSE, (x, weight, bias), {"settings": hashable(*settings)})


def _layer(x: Tensor, weight: Tensor, bias: Tensor | None, *, settings: tuple[Any, ...]) -> Tensor:
    axes, stride, padding, dilation, groups, *transposed = settings
    name = f"conv_transpose{axes}d" if transposed else f"conv{axes}d"
    stride = per_axis(name, "stride", stride, axes)
    dilation = per_axis(name, "dilation", dilation, axes)
    (groups,) = per_axis(name, "groups", groups, 1)
    outputs = _check_weight(name, x, weight, axes, groups)
    if bias is not None and bias.shape != (outputs,):
        raise ShapeError(f"{name}: bias {bias.shape} does not fit weight {weight.shape}.")

    check_same_type(x, weight)
    batched, kernel = x.ndim == axes + 2, weight.shape[2:]
    batch = cast(x if batched else Reshape((1, *x.shape))(x), weight.dtype)
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    if transposed:
        padding = per_axis(name, "padding", padding, axes, least=0)
        extra = per_axis(name, "output_padding", transposed[0], axes, least=0)
        size = transposed_size(x, kernel, stride, padding, dilation, extra)
        # Convolving that size gives more positions than `x` has, if the extra is a whole stride.
        batch = padded(batch, tuple((0, e // s) for e, s in zip(extra, stride, strict=True)))
        pairs = tuple((n, n) for n in padding)
        y = convolution_input_gradient(batch, weight, size=size, padding=pairs, **options)
    else:
        pairs = check_window(x, kernel, stride, padding, dilation)
        y = convolution(batch, weight, padding=pairs, **options)
    if bias is not None:
        y = y + Reshape((1, *bias.shape) + (1,) * axes)(cast(bias, y.dtype))
    return y if batched else Reshape(y.shape[1:])(y)


_CONV, _CONV_TRANSPOSE = Composite(_layer, "conv"), Composite(_layer, "conv_transpose")
implements(Operator.CONVOLUTION_LAYER)(_CONV)


def check_channels(name: str, x: Tensor, axes: int) -> int:
    """The number of channels in a convolution's input."""
    check_floating(name, x)
    check_rank(name, x, axes)
    return x.shape[-axes - 1]


def transposed_size(
    x: Tensor, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, extra: Shape
) -> Shape:
    name = f"conv_transpose{len(kernel)}d"
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ValueError(
            f"{name}: output_padding {extra} must be below stride {stride} or dilation {dilation}."
        )
    given = x.shape[-len(kernel) :]
    axes = zip(given, stride, padding, spans(kernel, dilation), extra, strict=True)
    size = tuple((n - 1) * s - 2 * p + span + e for n, s, p, span, e in axes)
    if min(*size, *given) < 1:
        raise ShapeError(f"{name}: input {x.shape} with padding {padding} leaves no output.")
    return size


def check_window(x: Tensor, kernel: Shape, stride: Shape, padding: Any, dilation: Shape) -> Padding:
    """The padding of each side, with which the kernel must fit in the input."""
    name, window = f"conv{len(kernel)}d", spans(kernel, dilation)
    pairs = padding_pairs(name, padding, kernel, stride, dilation)
    if any(n + sum(p) < w for n, p, w in zip(x.shape[-len(kernel) :], pairs, window, strict=True)):
        raise too_small(name, x, window)
    return pairs


def _check_weight(name: str, x: Tensor, weight: Tensor, axes: int, groups: int) -> int:
    """The number of output channels."""
    channels, transposed = check_channels(name, x, axes), "transpose" in name
    if weight.ndim != axes + 2 or weight.shape[0] % groups or 0 in weight.shape[2:]:
        first, second = ("channels", "outputs") if transposed else ("outputs", "channels")
        raise ShapeError(
            f"{name}: weight {weight.shape} is not ({first}, {second} / groups) and {axes} kernel"
            f" sizes, with {first} a multiple of groups={groups}."
        )
    outputs, needed = weight.shape[0], weight.shape[1] * groups
    if transposed:
        outputs, needed = needed, outputs
    if channels != needed:
        layer = f"nn.Conv{'Transpose' * transposed}{axes}d"
        remedy = (
            f"write {layer}({channels}, {outputs}, ...),"
            f" or {layer}({outputs}, kernel_size=...) to infer the input channels."
        )
        if x.shape[-1] == needed:
            remedy = f"channels come first: pass x.movedim(-1, {x.ndim - axes - 1}), or {remedy}"
        raise ShapeError(
            f"{name}: input {x.shape} has {channels} channels,"
            f" but weight {weight.shape} needs {needed}.\n  fix: {remedy}"
        )
    return outputs


def padding_pairs(
    name: str, padding: Any, kernel: Shape, stride: Shape, dilation: Shape
) -> Padding:
    if not isinstance(padding, str):
        return tuple((n, n) for n in per_axis(name, "padding", padding, len(kernel), least=0))
    if padding == "valid":
        return ((0, 0),) * len(kernel)
    if padding != "same":
        raise ValueError(f"{name}: padding is a number, 'valid' or 'same', not {padding!r}.")
    if max(stride) > 1:
        raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}.")
    return tuple(((span - 1) // 2, span // 2) for span in spans(kernel, dilation))


class _Letters(NamedTuple):
    """The axes of the three operands: batch n, group g, channels c and o, positions and taps."""

    x: str
    weight: str
    y: str
    taps: str

    @classmethod
    def of(cls, axes: int, groups: int) -> _Letters:
        g, positions, taps = "g" * (groups > 1), "dhw"[-axes:], "ijk"[-axes:]
        return cls(f"n{g}c{positions}", f"{g}oc{taps}", f"n{g}o{positions}", taps)


def _split(x: Tensor, dim: int, groups: int) -> Tensor:
    """Give the groups an axis of their own, before the channels at `dim`."""
    shape = (*x.shape[:dim], groups, x.shape[dim] // groups, *x.shape[dim + 1 :])
    return Reshape(shape)(x) if groups > 1 else x


def _merge(x: Tensor, dim: int, groups: int) -> Tensor:
    shape = (*x.shape[:dim], groups * x.shape[dim + 1], *x.shape[dim + 2 :])
    return Reshape(shape)(x) if groups > 1 else x


@implements(Operator.CONVOLUTION)
@composite
def convolution(
    x: Tensor, weight: Tensor, *, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> Tensor:
    letters = _Letters.of(len(stride), groups)
    windows = Windows(weight.shape[2:], stride, dilation)(_split(padded(x, padding), 1, groups))
    product = Contract(letters.x + letters.taps, letters.weight, letters.y)
    return _merge(product(windows, _split(weight, 0, groups)), 1, groups)


@implements(Operator.CONVOLUTION_WEIGHT_GRADIENT)
@composite
def convolution_weight_gradient(
    x: Tensor,
    grad: Tensor,
    *,
    kernel: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
) -> Tensor:
    letters = _Letters.of(len(stride), groups)
    windows = Windows(kernel, stride, dilation)(_split(padded(x, padding), 1, groups))
    product = Contract(letters.x + letters.taps, letters.y, letters.weight)
    return _merge(product(windows, _split(grad, 1, groups)), 0, groups)


class _Phase(NamedTuple):
    """Along one axis, the inputs `start + stride * i`, and the taps that reach them."""

    start: int
    last_tap: int
    tap_step: int  # negative: the taps run backwards
    taps: int
    dilation: int  # between the outputs that successive taps read
    padding: tuple[int, int]  # of the output's gradient


def _phases(
    size: int, outputs: int, kernel: int, stride: int, before: int, dilation: int
) -> Iterator[_Phase]:
    """Output p reads input i through tap k when i + before == p * stride + k * dilation."""
    shared = math.gcd(stride, dilation)
    for start in range(min(stride, size)):
        taps = [k for k in range(kernel) if (start + before - k * dilation) % stride == 0]
        if taps:
            count = range_length(start, size, stride)
            first = (start + before - taps[-1] * dilation) // stride
            end = first + count + (len(taps) - 1) * (dilation // shared)
            pad = (-first, end - outputs)
            yield _Phase(start, taps[-1], -stride // shared, len(taps), dilation // shared, pad)


def _suits_col2im(
    size: Shape, outputs: Shape, kernel: Shape, stride: Shape, dilation: Shape, channels: int
) -> bool:
    """Whether to make every window's gradient in one product, and then add the windows back.

    That suits windows that tile the input. It also suits few windows in a large input, where a
    convolution would mostly multiply padding, and a single channel, which would fill no vector.
    """
    if kernel == stride and max(stride) > 1 == max(dilation):
        return True
    axes = zip(outputs, kernel, stride, dilation, strict=True)
    terms = math.prod(k if d > 1 or k < s else -(-k // s) if n > 1 else 1 for n, k, s, d in axes)
    few = math.prod(size) >= 2 * math.prod(outputs) * math.prod(stride)
    return terms <= MOST_OVERLAPS and (channels == 1 or few)


@implements(Operator.CONVOLUTION_INPUT_GRADIENT)
@composite
def convolution_input_gradient(
    grad: Tensor,
    weight: Tensor,
    *,
    size: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape,
    groups: int,
) -> Tensor:
    """The transposed convolution, onto spatial axes of the given `size`.

    Each phase of the stride is a convolution of its own, so no inserted zero is ever multiplied.
    """
    letters, ones = _Letters.of(len(stride), groups), (1,) * len(stride)
    total = filled(Spec((grad.shape[0], weight.shape[1] * groups, *size), grad.dtype), 0)
    kernel, channels = weight.shape[2:], total.shape[1]
    if _suits_col2im(size, grad.shape[2:], kernel, stride, dilation, channels):
        product = Contract(letters.y, letters.weight, letters.x + letters.taps)
        columns = _merge(product(_split(grad, 1, groups), _split(weight, 0, groups)), 1, groups)
        return added_back(columns, Windows(kernel, stride, dilation), total, padding)
    product = Contract(letters.y + letters.taps, letters.weight, letters.x)
    befores = [before for before, _ in padding]
    by_axis = map(_phases, size, grad.shape[2:], kernel, stride, befores, dilation)
    for phases in itertools.product(*by_axis):
        start, last_tap, tap_step, taps, apart, pad = zip(*phases, strict=True)
        flipped = Slice((0, 0, *last_tap), (1, 1, *tap_step), (*weight.shape[:2], *taps))(weight)
        windows = Windows(taps, ones, apart)(_split(padded(grad, pad), 1, groups))
        part = _merge(product(windows, _split(flipped, 0, groups)), 1, groups)
        whole = part.shape == total.shape
        total = part if whole else Write((0, 0, *start), (1, 1, *stride))(total, part)
    return total


@gradient_of(convolution)
def _of_convolution(grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, **settings: Any) -> Any:
    return (
        convolution_input_gradient(grad, weight, size=x.shape[2:], **settings),
        convolution_weight_gradient(x, grad, kernel=weight.shape[2:], **settings),
    )


@gradient_of(convolution_weight_gradient)
def _of_weight_gradient(
    outer: Tensor, out: Tensor, x: Tensor, grad: Tensor, *, kernel: Shape, **settings: Any
) -> Any:
    return (
        convolution_input_gradient(grad, outer, size=x.shape[2:], **settings),
        convolution(x, outer, **settings),
    )


@gradient_of(convolution_input_gradient)
def _of_input_gradient(
    outer: Tensor, out: Tensor, grad: Tensor, weight: Tensor, *, size: Shape, **settings: Any
) -> Any:
    return (
        convolution(outer, weight, **settings),
        convolution_weight_gradient(outer, grad, kernel=weight.shape[2:], **settings),
    )
