"""Max pooling with no padded copy, and its gradient as a gather from overlapping windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.compiler.gpu.builder import GpuBuilder
from lazulite.compiler.gpu.sorting import apply, index_of, looked_up
from lazulite.compiler.loops.expressions import INLINED, Expr, Reader
from lazulite.compiler.loops.index import Affine, Index
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Call, Shape, Spec
from lazulite.core.ir.primitives import Iota, Primitive, Reduce, Reshape

Map = tuple[int, int, int, int]


class Neighbours(Primitive):
    """out[..., i, j] = x[..., (a * i + b * j + c) // d], or `fill` where that is outside x.

    Each of the last axes has its own (a, b, c, d). As with `Windows`, the axes of j come last.
    """

    shape: Shape
    maps: tuple[Map, ...]
    fill: float

    def infer(self, x: Spec) -> Spec:
        return Spec(self.shape, x.dtype)


def _read(reader: Reader, node: Any, index: Index, x: Node) -> Expr:
    op, shape = node.primitive, x.spec.shape
    lead = len(shape) - len(op.maps)
    at, inside = list(index[:lead]), Expr("constant", dtypes.bool_, detail=True)
    for dim, (a, b, c, d) in enumerate(op.maps, lead):
        position = index_of(index[dim] * a + index[dim + len(op.maps)] * b + Affine(constant=c))
        position = apply("floor_divide", position, d) if d > 1 else position
        clamped = apply("minimum", apply("maximum", position, 0), shape[dim] - 1)
        inside = apply("and", inside, apply("eq", position, clamped))
        # As a distance from i, so that the address still shows which order of loops suits it.
        origin = index[dim] + Affine(constant=-op.shape[dim])
        distance = apply("sub", clamped, index_of(origin))
        at.append(origin + looked_up(distance, op.shape[dim] + shape[dim]))
    fill = Expr("constant", x.spec.dtype, detail=op.fill)
    return Expr("where", x.spec.dtype, inside, reader.read(x, at), fill)


INLINED[Neighbours] = _read


def maximum(builder: GpuBuilder, call: Call, inputs: Sequence[Node]) -> list[Node]:
    (x,), (out,) = inputs, call.outputs
    if not out.size or not any(map(any, call.static["padding"])):
        return []
    lowest = -math.inf if out.dtype.is_floating_point else np.iinfo(out.dtype.numpy).min
    return [_reduced(builder, "maximum", _taps(builder, call, x, out.shape, lowest), out.shape)]


def gradient(builder: GpuBuilder, call: Call, inputs: Sequence[Node]) -> list[Node]:
    """One kernel finds each window's first maximum, and a second adds up what each element won."""
    grad, out, x = inputs
    windows, shape = call.static["windows"], x.spec.shape
    count = len(windows.sizes)
    area = math.prod(shape[-count:])
    if not out.spec.size:
        return []

    def per_window(y: Node) -> Node:
        return builder.make(Reshape(y.spec.shape + (1,) * count), y)

    numbers = builder.cast(dtypes.int32 if area < 2**31 else dtypes.int64, builder.make(Iota(area)))
    positions = builder.spread(builder.make(Reshape(shape[-count:]), numbers), shape)
    values = _taps(builder, call, x, out.spec.shape, 0)
    largest = builder.combine("eq", values, per_window(out))
    won = builder.combine("or", largest, builder.combine("ne", values, values))
    none = np.iinfo(numbers.spec.dtype.numpy).max
    places = _taps(builder, call, positions, out.spec.shape, none)  # padding never wins
    winners = _reduced(
        builder, "minimum", builder.combine("where", won, places, none), out.spec.shape
    )

    axes = list(zip(windows.sizes, windows.strides, windows.dilations, strict=True))
    overlaps = tuple(dilation * (size - 1) // stride + 1 for size, stride, dilation in axes)
    pairs = zip(windows.strides, call.static["padding"], strict=True)
    maps = tuple((1, -stride, before, stride) for stride, (before, _) in pairs)
    owner = builder.make(Neighbours(shape + overlaps, maps, -1), winners)
    share = builder.make(Neighbours(shape + overlaps, maps, 0), grad)
    share = builder.combine("where", builder.combine("eq", owner, per_window(positions)), share, 0)
    return [_reduced(builder, "add", share, shape)]


def _taps(builder: GpuBuilder, call: Call, x: Node, out: Shape, fill: float) -> Node:
    windows = call.static["windows"]
    axes = zip(windows.strides, windows.dilations, call.static["padding"], strict=True)
    maps = tuple((stride, dilation, -before, 1) for stride, dilation, (before, _) in axes)
    return builder.make(Neighbours((*out, *windows.sizes), maps, fill), x)


def _reduced(builder: GpuBuilder, function: str, x: Node, shape: Shape) -> Node:
    dims = tuple(range(len(shape), len(x.spec.shape)))
    return builder.make(Reshape(shape), builder.make(Reduce(function, dims), x))
