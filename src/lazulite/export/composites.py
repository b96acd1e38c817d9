"""Composites that ONNX has as one operator, which runtimes fuse and have fast kernels for.

A rule is `rule(add, out, *operands, **static)`, for tensors that are all float32. It gives the
first result, or None to leave that to the primitives, which give any other results too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.lowerings import Operator
from lazulite.core.ir.primitives import Windows
from lazulite.core.ir.symbolic import always_equal, is_symbolic
from lazulite.export.nodes import OnnxBuilder, OnnxNode, Symbol
from lazulite.nn.functional.convolution import padding_pairs
from lazulite.nn.functional.windows import Padding, per_axis, spans


def _present(*operands: Symbol | None) -> list[Symbol]:
    return [x for x in operands if x is not None]


def _pads(padding: Padding) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in padding]


def _linear(
    add: OnnxBuilder, out: Spec, x: Symbol, weight: Symbol, bias: Symbol | None
) -> OnnxNode | None:
    if len(weight.spec.shape) != 2:
        return None
    if len(out.shape) == 2:
        return add("Gemm", *_present(x, weight, bias), transB=1)
    product = add("MatMul", x, add.transpose(weight, [1, 0]))
    return product if bias is None else add("Add", product, bias)


def _conv(
    add: OnnxBuilder, out: Spec, x: Symbol, weight: Symbol, bias: Any, *, settings: Any
) -> Any:
    axes, stride, padding, dilation, groups = settings
    if len(out.shape) != axes + 2:
        return None
    stride, dilation = (per_axis("conv", "", sizes, axes) for sizes in (stride, dilation))
    pads = _pads(padding_pairs("conv", padding, weight.spec.shape[2:], stride, dilation))
    operands = _present(x, weight, bias)
    return add("Conv", *operands, strides=stride, pads=pads, dilations=dilation, group=int(groups))


def _conv_transpose(
    add: OnnxBuilder, out: Spec, x: Symbol, weight: Symbol, **static: Any
) -> OnnxNode:
    stride, padding, dilation = static["stride"], static["padding"], static["dilation"]
    window = spans(weight.spec.shape[2:], dilation)
    axes = zip(out.shape[2:], x.spec.shape[2:], stride, window, padding, strict=True)
    extra = [size + sum(pair) - (n - 1) * s - span for size, n, s, span, pair in axes]
    settings = {"strides": stride, "dilations": dilation, "group": static["groups"]}
    return add("ConvTranspose", x, weight, pads=_pads(padding), output_padding=extra, **settings)


def _max_pool(add: OnnxBuilder, out: Spec, x: Symbol, *, windows: Windows, padding: Padding) -> Any:
    sizes, strides, dilations = windows.sizes, windows.strides, windows.dilations
    if any(is_symbolic(after) for _, after in padding):
        # An attribute is a constant, so pad both ends alike, if that gives the same windows.
        padding = tuple((before, before) for before, _ in padding)
        axes = zip(
            x.spec.shape[-len(sizes) :], padding, spans(sizes, dilations), strides, strict=True
        )
        counts = [(n + sum(pair) - span) // stride + 1 for n, pair, span, stride in axes]
        if not always_equal(counts, out.shape[-len(sizes) :]):
            return None
    too_wide = any(max(pair) >= size for pair, size in zip(padding, sizes, strict=True))
    if len(out.shape) != len(sizes) + 2 or too_wide:
        return None
    pads = _pads(padding)
    return add("MaxPool", x, kernel_shape=sizes, strides=strides, dilations=dilations, pads=pads)


def _avg_pool(add: OnnxBuilder, out: Spec, x: Symbol, *, settings: Any) -> OnnxNode | None:
    axes, kernel, stride, padding, ceil_mode, counts_padding, divisor = settings
    if len(out.shape) != axes + 2 or ceil_mode or divisor is not None:
        return None
    given = (kernel, stride or kernel, padding)
    kernel, stride, padding = (per_axis("avg_pool", "", sizes, axes, 0) for sizes in given)
    window = {"kernel_shape": kernel, "strides": stride, "pads": padding * 2}
    return add("AveragePool", x, count_include_pad=int(counts_padding), **window)


def _block_means(add: OnnxBuilder, out: Spec, x: Symbol, *, size: Shape) -> OnnxNode | None:
    if len(out.shape) != len(size) + 2:
        return None
    if all(n == 1 for n in size):
        return add("GlobalAveragePool", x)
    block = [old // new for old, new in zip(x.spec.shape[2:], size, strict=True)]
    return add("AveragePool", x, kernel_shape=block, strides=block)


def _batch_norm(add: OnnxBuilder, out: Spec, x: Symbol, *vectors: Any, settings: Any) -> OnnxNode:
    mean, variance, weight, bias = vectors
    weight, bias = weight or add.filled(1, mean.spec), bias or add.filled(0, mean.spec)
    return add("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(settings[1]))


def _layer_norm(
    add: OnnxBuilder, out: Spec, x: Symbol, weight: Any, bias: Any, *, shape: Any, eps: float
) -> Any:
    operands = _present(x, weight or add.filled(1, Spec(shape, out.dtype)), bias)
    return add("LayerNormalization", *operands, axis=-len(shape), epsilon=float(eps))


def _along(operator: str) -> Callable[..., OnnxNode | None]:
    def rule(add: OnnxBuilder, out: Spec, x: Symbol, *, dim: Any, dtype: Any) -> OnnxNode | None:
        return add(operator, x, axis=dim) if out.shape and isinstance(dim, int) else None

    return rule


def _plain(operator: str, **attributes: Any) -> Callable[..., OnnxNode]:
    return lambda add, out, *operands: add(operator, *operands, **attributes)


def _hardtanh(add: OnnxBuilder, out: Spec, x: Symbol, *bounds: Symbol) -> OnnxNode | None:
    if any(bound.number is None or is_symbolic(bound.number) for bound in bounds):
        return None
    return add("Clip", x, *(add.number(bound.number, out.dtype) for bound in bounds))


def _cat(add: OnnxBuilder, out: Spec, *parts: Symbol, dim: int) -> OnnxNode | None:
    alike = all(len(x.spec.shape) == len(out.shape) and x.spec.size for x in parts)
    return add("Concat", *parts, axis=dim) if alike else None


def _stack(add: OnnxBuilder, out: Spec, *parts: Symbol, dim: int) -> OnnxNode:
    return add("Concat", *(add("Unsqueeze", x, [dim]) for x in parts), axis=dim)


COMPOSITES: dict[Operator | None, Callable[..., OnnxNode | None]] = {
    Operator.LINEAR: _linear,
    Operator.MATMUL: _plain("MatMul"),
    Operator.CONVOLUTION_LAYER: _conv,
    Operator.CONVOLUTION_INPUT_GRADIENT: _conv_transpose,
    Operator.MAX_POOL: _max_pool,
    Operator.AVG_POOL: _avg_pool,
    Operator.BLOCK_MEANS: _block_means,
    Operator.BATCH_NORM: _batch_norm,
    Operator.LAYER_NORM: _layer_norm,
    Operator.SOFTMAX: _along("Softmax"),
    Operator.LOG_SOFTMAX: _along("LogSoftmax"),
    Operator.RELU: _plain("Relu"),
    Operator.SIGMOID: _plain("Sigmoid"),
    Operator.GELU: _plain("Gelu"),
    Operator.TANH_GELU: _plain("Gelu", approximate="tanh"),
    Operator.HARDSWISH: _plain("HardSwish"),
    Operator.HARDTANH: _hardtanh,
    Operator.CAT: _cat,
    Operator.STACK: _stack,
}
