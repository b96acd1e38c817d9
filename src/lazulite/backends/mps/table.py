"""Each primitive in MLX, with the results that it has in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir import primitives as p
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives.movement import region

Array = mx.array

_BLOCK = 1024  # the most terms that are summed in one go: MLX may add them one by one
_PRODUCT_BLOCK = 4096
_INTEGER_PRODUCTS = 1 << 22  # that are held at once, unless the result itself is larger


def _type(dtype: DType) -> mx.Dtype:
    return mx.bool_ if dtype.name == "bool" else getattr(mx, dtype.name)


def from_numpy(array: Any, dtype: DType) -> Array:
    array = np.asarray(array, dtype.numpy, order="C")
    if dtype is dtypes.bfloat16:
        return mx.array(array.view(np.uint16)).view(mx.bfloat16)
    return mx.array(array, _type(dtype))  # without the type, float64 would become float32


def to_numpy(x: Array, dtype: DType) -> np.ndarray[Any, Any]:
    return np.asarray(x.view(mx.uint16) if dtype is dtypes.bfloat16 else x).view(dtype.numpy)


def _is_float(x: Array) -> bool:
    return mx.issubdtype(x.dtype, mx.floating)


def _widened(x: Array) -> Array:
    return x.astype(mx.float32) if x.dtype in (mx.float16, mx.bfloat16) else x


def _pow(a: Array, b: Array) -> Array:
    if not mx.issubdtype(a.dtype, mx.signedinteger):
        return a**b
    return mx.where((b < 0) & (mx.abs(a) != 1), 0, a ** mx.where(b < 0, b & 1, b))


def _traps(b: Array) -> Array:
    """The integer divisors that may stop the process: 0, and -1 under the least integer."""
    return (b == 0) | (b == -1) if mx.issubdtype(b.dtype, mx.signedinteger) else b == 0


def _remainder(a: Array, b: Array) -> Array:
    return a % b if _is_float(a) else a % mx.where(_traps(b), 1, b)


def _floor_divide(a: Array, b: Array) -> Array:
    if not _is_float(a):
        return mx.where(_traps(b), a * b, a // mx.where(_traps(b), 1, b))
    # From the remainder, as in Python: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
    a, b = _widened(a), _widened(b)
    rest = a % b
    return mx.where(b == 0, a / b, mx.where(mx.isinf(rest), -1, mx.round((a - rest) / b)))


_RENAMED: dict[str, Callable[..., Array]] = {
    "neg": mx.negative,
    "not": mx.bitwise_invert,
    "sub": mx.subtract,
    "mul": mx.multiply,
    "div": mx.divide,
    "pow": _pow,
    "atan2": mx.arctan2,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "and": mx.bitwise_and,
    "or": mx.bitwise_or,
    "xor": mx.bitwise_xor,
    "shift_left": mx.left_shift,
    "shift_right": mx.right_shift,
    "eq": mx.equal,
    "ne": mx.not_equal,
    "lt": mx.less,
    "le": mx.less_equal,
}
_ELEMENTWISE = {name: _RENAMED.get(name) or getattr(mx, name) for name in p.ELEMENTWISE}


def _in_blocks(x: Array, dim: int) -> Array:
    """`x` with an axis moved to the end and cut into (blocks, _BLOCK), padded with zeros."""
    x = mx.moveaxis(x, dim, -1)
    x = mx.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _BLOCK)])
    return x.reshape(*x.shape[:-1], -1, _BLOCK)


def _reduce(op: p.Reduce, x: Array) -> Array:
    x = _widened(x)
    if op.function == "add" and _is_float(x) and math.prod(x.shape[d] for d in op.dims) > _BLOCK:
        for dim in reversed(op.dims):
            while x.shape[dim] > _BLOCK:
                x = mx.moveaxis(_in_blocks(x, dim).sum(-1), -1, dim)
            x = x.sum(dim, keepdims=True)
        return x
    combine = {"add": mx.sum, "mul": mx.prod, "maximum": mx.max, "minimum": mx.min}[op.function]
    return combine(x, op.dims, keepdims=True)


def _cumsum(x: Array, dim: int) -> Array:
    size = x.shape[dim]
    if size <= _BLOCK or not _is_float(x):
        return mx.cumsum(x, dim)
    within = mx.cumsum(_in_blocks(x, dim), -1)
    totals = within[..., :-1, -1:]
    before = mx.concatenate([mx.zeros_like(totals[..., :1, :]), _cumsum(totals, -2)], -2)
    return mx.moveaxis((within + before).flatten(-2)[..., :size], -1, dim)


def _matmul(a: Array, b: Array) -> Array:
    a, b = _widened(a), _widened(b)
    total = mx.zeros((*a.shape[:2], b.shape[2]), a.dtype)
    step = _PRODUCT_BLOCK if _is_float(a) else max(_INTEGER_PRODUCTS // total.size, 1)
    for k in range(0, a.shape[2], step):
        left, right = a[:, :, k : k + step], b[:, k : k + step]
        # MLX has no product of integer matrices.
        part = left @ right if _is_float(a) else (left[..., None] * right[:, None]).sum(2)
        total = total + part if k else part
    return total


def _box(op: p.Slice | p.Write, whole: Shape, part: Shape, offsets: Sequence[Array]) -> Any:
    """The box around a region, as MLX's (corner, axes, sizes), and the steps within that box."""
    given = iter(offsets)
    corner, sizes = [], []
    for start, step, size, limit in zip(op.starts, op.steps, part, whole, strict=True):
        sizes.append(abs(step) * (size - 1) + 1)
        first = mx.array(start) if start is not None else next(given).astype(mx.int32)
        corner.append(mx.clip(first - (sizes[-1] - 1) * (step < 0), 0, limit - sizes[-1]))
    steps = tuple(slice(None, None, step) for step in op.steps)
    return (mx.stack(corner), range(len(part)), sizes), steps


def _slice(op: p.Slice, x: Array, *offsets: Array) -> Array:
    if not offsets:
        return x[region(op.starts, op.steps, op.shape, ())] if op.shape else x
    box, steps = _box(op, x.shape, op.shape, offsets)
    return mx.slice(x, *box)[steps]


def _write(op: p.Write, base: Array, part: Array, *offsets: Array) -> Array:
    if not base.ndim or not part.size:
        return base if base.ndim else part
    if not offsets:
        return _replaced(base, region(op.starts, op.steps, part.shape, ()), part)
    box, steps = _box(op, base.shape, part.shape, offsets)
    if set(op.steps) != {1}:
        part = _replaced(mx.slice(base, *box), steps, part)
    return mx.slice_update(base, part, *box[:2])


def _replaced(x: Array, index: Any, part: Array) -> Array:
    x = mx.array(x)  # a new handle, since an assignment changes the one that it is made through
    x[index] = part
    return x


def _windows(op: p.Windows, x: Array) -> Array:
    strides = [math.prod(x.shape[d + 1 :]) for d in range(x.ndim)]
    lead, last = strides[: -len(op.sizes)], strides[-len(op.sizes) :] * 2
    steps = [a * b for a, b in zip(last, (*op.strides, *op.dilations), strict=True)]
    return mx.as_strided(x, op.infer(Spec(x.shape, dtypes.bool_)).shape, lead + steps)


def _clamped(op: p.Gather | p.Scatter, x: Array, index: Array) -> Array:
    return mx.clip(index, 0, x.shape[op.dim] - 1)


def _scatter(op: p.Scatter, base: Array, index: Array, source: Array) -> Array:
    if not index.size:
        return base
    index = _clamped(op, base, index)
    if op.function == "set":
        return mx.put_along_axis(base, index, source, op.dim)
    grid = list(mx.meshgrid(*map(mx.arange, index.shape), sparse=True, indexing="ij"))
    grid[op.dim] = index
    out: Array = getattr(base.at[tuple(grid)], op.function)(source)
    if op.function == "add":
        return out
    nans = mx.isnan(base).at[tuple(grid)].maximum(mx.isnan(source))  # which MLX's extremes skip
    return mx.where(nans, mx.nan, out) if mx.issubdtype(out.dtype, mx.floating) else out


def _argsort(op: p.ArgSort, x: Array) -> Array:
    """MLX's sort is stable and ascending. To descend, reverse the row and the result."""
    x = x.astype(mx.int8) if x.dtype == mx.bool_ else x
    if not op.descending:
        return mx.argsort(x, -1)[..., : op.size]
    order = x.shape[-1] - 1 - mx.argsort(x[..., ::-1], -1).astype(mx.int64)
    return order[..., ::-1][..., : op.size]


def _running_extreme(op: p.RunningExtreme, x: Array) -> Array:
    best = (mx.cummax if op.function == "maximum" else mx.cummin)(x, op.dim)
    return mx.where(mx.cummax(mx.isnan(x), op.dim), math.nan, best) if _is_float(x) else best


# A result is then converted to its node's type, which is all that there is to a `Cast`.
TABLE: dict[type, Callable[..., Array]] = {
    p.ArgSort: _argsort,
    p.Broadcast: lambda op, x: mx.broadcast_to(x, op.shape),
    p.Cast: lambda op, x: x,
    p.Check: lambda op, valid, values: valid.all(),
    p.Constant: lambda op: from_numpy(op.value, op.dtype),
    p.Contract: lambda op, a, b: op.by(_matmul, a, b),
    p.Elementwise: lambda op, *operands: _ELEMENTWISE[op.function](*operands),
    p.Extent: lambda op: mx.array(op.size, mx.int64),
    p.Gather: lambda op, x, index: mx.take_along_axis(x, _clamped(op, x, index), op.dim),
    p.Iota: lambda op: mx.arange(op.size, dtype=mx.int64),
    p.Permute: lambda op, x: x.transpose(op.dims) if op.dims else x,
    p.Reduce: _reduce,
    p.Reshape: lambda op, x: x.reshape(op.shape),
    p.RunningExtreme: _running_extreme,
    p.Scan: lambda op, x: _cumsum(_widened(x), op.dim),
    p.Scatter: _scatter,
    p.Slice: _slice,
    p.StopGradient: lambda op, x: x,
    p.Barrier: lambda op, x: x,
    p.Windows: _windows,
    p.Write: _write,
}


def _needs_cpu(node: Node) -> bool:
    """Whether a node has to run on MLX's CPU stream, which shares the GPU's memory.

    Metal has no float64, in which the library keeps some totals. Its scatters race where an index
    repeats, and cannot write int64.
    """
    wide = any(spec.dtype.name == "float64" for spec in (node.spec, *node.specs))
    return wide or isinstance(node.primitive, p.Scatter)


def _applied(node: Node, operands: Sequence[Array]) -> Array:
    kind = _type(node.spec.dtype)
    if not node.spec.size:
        return mx.zeros(node.spec.shape, kind)
    return TABLE[type(node.primitive)](node.primitive, *operands).astype(kind)


def evaluated(graph: PrimitiveGraph, inputs: Sequence[Array]) -> list[Array]:
    """The graph's outputs, as arrays that are yet to be computed."""
    known = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        operands = [known[x] for x in node.inputs]
        if _needs_cpu(node):
            with mx.stream(mx.cpu):  # `contiguous` stops fusion, which there needs a C++ compiler
                known[node] = mx.contiguous(_applied(node, operands))
        else:
            known[node] = _applied(node, operands)
    # A small view of a large temporary must not keep all of it.
    return [known[x] if _needs_cpu(x) else mx.contiguous(known[x]) for x in graph.outputs]
