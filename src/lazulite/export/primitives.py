"""Each primitive as ONNX operators: `rule(add, primitive, out, *operands)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir import primitives as p
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.symbolic import always_equal
from lazulite.export.elementwise import elementwise, working_type
from lazulite.export.nodes import CONSTANT, OnnxBuilder, OnnxNode, Symbol

_REDUCERS = {"add": "Sum", "mul": "Prod", "maximum": "Max", "minimum": "Min"}
_PAST_THE_START = np.iinfo(np.int64).min


def _check(add: OnnxBuilder, op: p.Check, out: Spec, valid: Symbol, values: Symbol) -> OnnxNode:
    """A zero, read from a table of one entry: so if any value is bad, the runtime raises."""
    bad = add("Cast", add("Not", valid.node), to=dtypes.int64)
    return add("Gather", [0], add("ReduceSum", bad, keepdims=0), name=op.message.replace("{}", "?"))


def _reshape(add: OnnxBuilder, op: p.Reshape, out: Spec, x: Symbol) -> Symbol | OnnxNode:
    kept = len(out.shape) - len(x.spec.shape)
    if not x.shape or (kept > 0 and out.shape == (1,) * kept + x.spec.shape):
        return Symbol(x.node, out, x.shape)
    return add.reshape(x, out.shape)


def _windows(add: OnnxBuilder, op: p.Windows, out: Spec, x: Symbol) -> OnnxNode:
    """Each axis is looked up in a table (positions, taps), and the taps then move to the end."""
    rank, node = len(x.spec.shape), add.node(x)
    lead = rank - len(op.sizes)
    axes = zip(out.shape[lead:rank], op.sizes, op.strides, op.dilations, strict=True)
    for i, (positions, size, stride, dilation) in enumerate(axes):
        starts = add.reshape(add("Range", 0, positions * stride, stride), [positions, 1])
        table = add("Add", starts, add("Range", 0, size * dilation, dilation))
        node = add("Gather", node, table, axis=lead + 2 * i)
    end = len(out.shape)
    return add.transpose(node, [*range(lead), *range(lead, end, 2), *range(lead + 1, end, 2)])


Run = tuple[int, int, int, int]  # an axis, and the start, end and step of a slice of it


def _runs(op: Any, whole: Shape, part: Shape, offsets: Sequence[Symbol]) -> list[Run]:
    """What a `Slice` or `Write` touches, on the axes that it does not cover."""
    given = (x.number for x in offsets)
    starts = [next(given) if start is None else start for start in op.starts]
    axes = enumerate(zip(starts, op.steps, part, whole, strict=True))
    return [
        (axis, start, start + step * size, step)
        for axis, (start, step, size, limit) in axes
        if not always_equal((size, step), (limit, 1))
    ]


def _sliced(add: OnnxBuilder, x: Any, runs: list[Run]) -> OnnxNode:
    if not runs:
        return add.node(x)
    axes, starts, ends, steps = map(list, zip(*runs, strict=True))
    ends = [
        _PAST_THE_START if step < 0 and n < 0 else n for n, step in zip(ends, steps, strict=True)
    ]
    return add("Slice", x, starts, ends, axes, steps)


def _slice(add: OnnxBuilder, op: p.Slice, out: Spec, x: Symbol, *offsets: Symbol) -> OnnxNode:
    return _sliced(add, x, _runs(op, x.spec.shape, out.shape, offsets))


def _write(
    add: OnnxBuilder, op: Any, out: Spec, base: Symbol, part: Symbol, *offsets: Symbol
) -> OnnxNode:
    runs = _runs(op, out.shape, part.spec.shape, offsets)
    if runs and base.node.op == CONSTANT and not base.shape and all(step == 1 for *_, step in runs):
        rank, wide = len(out.shape), working_type(out.dtype)
        pads = [0] * (2 * rank)
        for axis, start, end, _ in runs:
            pads[axis], pads[rank + axis] = start, out.shape[axis] - end
        x, value = (add.cast(x, out.dtype, wide) for x in (add.node(part), base.node))
        return add.cast(add("Pad", x, pads, value), wide, out.dtype)
    # Narrow the base one axis at a time, and then scatter the part back through each.
    bases, node, shape = [add.node(base)], add.node(part), list(part.spec.shape)
    for run in runs[:-1]:
        bases.append(_sliced(add, bases[-1], [run]))
    for (axis, start, end, step), below in reversed(list(zip(runs, bases, strict=False))):
        upright = [shape[axis]] + [1] * (len(shape) - axis - 1)
        index = add("Expand", add.reshape(add("Range", start, end, step), upright), shape)
        node, shape[axis] = add("ScatterElements", below, index, node, axis=axis), out.shape[axis]
    return node


def _clamped(add: OnnxBuilder, index: Symbol, size: int) -> Symbol:
    return index._replace(node=add("Clip", index.node, 0, size - 1))


def _gather(add: OnnxBuilder, op: p.Gather, out: Spec, x: Symbol, index: Symbol) -> OnnxNode:
    index, count = _clamped(add, index, x.spec.shape[op.dim]), out.shape[op.dim]
    shape = (1,) * (len(out.shape) - len(index.shape)) + index.shape
    if math.prod(shape) == shape[op.dim] == count:  # whole rows, as in an embedding
        return add("Gather", x, add.reshape(index.node, [count]), axis=op.dim)
    return add("GatherElements", x, index, axis=op.dim)


def _scatter(
    add: OnnxBuilder, op: Any, out: Spec, base: Symbol, index: Symbol, source: Symbol
) -> OnnxNode:
    index = _clamped(add, index, out.shape[op.dim])
    reduction = {"set": "none", "add": "add", "maximum": "max", "minimum": "min"}[op.function]
    return add("ScatterElements", base, index, source, axis=op.dim, reduction=reduction)


def _arithmetic(rule: Callable[..., OnnxNode]) -> Callable[..., OnnxNode]:
    """A rule that gets its operands in their working type."""

    def widened(add: OnnxBuilder, op: Any, out: Spec, *operands: Symbol) -> OnnxNode:
        wide = working_type(out.dtype)
        operands = tuple(x._replace(node=add.cast(x.node, out.dtype, wide)) for x in operands)
        return add.cast(rule(add, op, out, *operands), wide, out.dtype)

    return widened


def _reduce(add: OnnxBuilder, op: p.Reduce, out: Spec, x: Symbol) -> OnnxNode:
    return add("Reduce" + _REDUCERS[op.function], x, op.dims) if op.dims else add.node(x)


def _contract(add: OnnxBuilder, op: p.Contract, out: Spec, a: Symbol, b: Symbol) -> OnnxNode:
    sizes = op.sizes(a.spec, b.spec)
    batch = [c for c in op.out if c in op.left and c in op.right]
    rows, columns = ([c for c in op.out if c not in other] for other in (op.right, op.left))
    summed = [c for c in op.left if c not in op.out]

    def matrices(x: Symbol, letters: str, first: list[str], second: list[str]) -> OnnxNode:
        node = add.transpose(x, map(letters.index, batch + first + second))
        if len(first) == len(second) == 1:
            return node
        groups = [*batch, first, second]
        return add.reshape(node, [math.prod(sizes[c] for c in group) for group in groups])

    node = add("MatMul", matrices(a, op.left, rows, summed), matrices(b, op.right, summed, columns))
    order = batch + rows + columns
    if not len(rows) == len(columns) == 1:
        node = add.reshape(node, [sizes[c] for c in order])
    return add.transpose(node, map(order.index, op.out))


def _argsort(add: OnnxBuilder, op: p.ArgSort, out: Spec, x: Symbol) -> OnnxNode:
    """`TopK` keeps equal elements in order. It has no rule for NaN, so that becomes infinity."""
    floating = x.spec.dtype.is_floating_point
    keys = add.cast(add.node(x), x.spec.dtype, dtypes.float64 if floating else dtypes.int64)
    if floating:
        finite = add("Min", keys, np.finfo(np.float64).max)
        keys = add("Where", add("IsNaN", keys), np.float64(np.inf), finite)
    return add("TopK", keys, [op.size], largest=int(op.descending))  # its positions


def _running_extreme(add: OnnxBuilder, op: p.RunningExtreme, out: Spec, x: Symbol) -> OnnxNode:
    """ONNX has no such operator. Each step lets an element reach twice as far back."""
    size, node = out.shape[op.dim], add.node(x)
    places = add("Range", 0, size, 1)
    for level in range((int(size) - 1).bit_length()):
        earlier = add("Gather", node, add("Max", add("Sub", places, 1 << level), 0), axis=op.dim)
        pair = (Symbol(each, out, out.shape) for each in (node, earlier))
        node = add.node(elementwise(add, op.function, out, *pair))
    return node


PRIMITIVES: dict[type, Callable[..., Symbol | OnnxNode]] = {
    p.Constant: lambda add, op, out: add.filled(op.value, out),
    p.Extent: lambda add, op, out: add.node(op.size),
    p.Iota: lambda add, op, out: add("Range", 0, op.size, 1),
    p.StopGradient: lambda add, op, out, x: x,
    p.Barrier: lambda add, op, out, x: x,
    p.Check: _check,
    p.Elementwise: lambda add, op, out, *operands: elementwise(add, op.function, out, *operands),
    p.Cast: lambda add, op, out, x: Symbol(add.cast(x.node, x.spec.dtype, op.dtype), out, x.shape),
    p.Reshape: _reshape,
    p.Permute: lambda add, op, out, x: add.transpose(x, op.dims),
    p.Broadcast: lambda add, op, out, x: x._replace(spec=out),
    p.Slice: _slice,
    p.Write: _write,
    p.Windows: _windows,
    p.Gather: _gather,
    p.Scatter: _scatter,
    p.Reduce: _arithmetic(_reduce),
    p.Scan: _arithmetic(lambda add, op, out, x: add("CumSum", x, op.dim)),
    p.RunningExtreme: _running_extreme,
    p.ArgSort: _argsort,
    p.Contract: _arithmetic(_contract),
}
