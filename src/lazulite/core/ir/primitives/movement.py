"""Primitives that move elements without computing on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives.base import Array, Constant, Gradients, Primitive, RankFree
from lazulite.core.ir.symbolic import maximum

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor


class Movement(Primitive):
    """A primitive whose result is its first operand, read through an index map."""

    def cost(self, out: Spec, *operands: Spec) -> float:
        return 0


class Reshape(Movement):
    shape: Shape

    def infer(self, x: Spec) -> Spec:
        assert math.prod(self.shape) == x.size, (self, x)
        return Spec(self.shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Reshape((size, *self.shape))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (Reshape(x.shape)(grad),)


class Permute(Movement):
    """Output axis i is input axis dims[i]."""

    dims: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        assert sorted(self.dims) == list(range(len(x.shape))), (self, x)
        return Spec(tuple(x.shape[d] for d in self.dims), x.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.dims)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Permute((0, *(d + 1 for d in self.dims)))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (Permute(tuple(self.dims.index(d) for d in range(x.ndim)))(grad),)


class Broadcast(Movement):
    """Repeat axes of size 1. The number of axes stays the same."""

    shape: Shape

    def infer(self, x: Spec) -> Spec:
        assert all(n in (1, m) for n, m in zip(x.shape, self.shape, strict=True)), (self, x)
        return Spec(self.shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Broadcast((size, *self.shape))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        dims = tuple(d for d, n in enumerate(x.shape) if n != self.shape[d])
        return (grad.sum(dims, keepdim=True) if dims else grad,)


def filled(like: Tensor | Spec, value: float, device: Any = None) -> Tensor:
    """A constant of the given spec, or with the spec and device of the given tensor."""
    device = device if isinstance(like, Spec) else like.device
    constant: Tensor = Primitive.recorder.record_on(device, Constant(value, like.dtype), (), {})
    if not like.shape:
        return constant
    return Broadcast(like.shape)(Reshape((1,) * len(like.shape))(constant))


def region(
    starts: Sequence[int | None], steps: Sequence[int], shape: Shape, offsets: Sequence[Array]
) -> tuple[slice, ...]:
    given = iter(offsets)
    region = []
    for fixed, step, size in zip(starts, steps, shape, strict=True):
        start = int(next(given)) if fixed is None else fixed
        stop = start + step * size
        region.append(slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0))
    return tuple(region)


def _assert_inside(whole: Shape, starts: Sequence[int | None], steps: Shape, part: Shape) -> None:
    for limit, start, step, size in zip(whole, starts, steps, part, strict=True):
        first = (0 if step > 0 else limit - 1) if start is None else start
        ends = (first, first + step * (size - 1))
        assert size == 0 or all(0 <= end < limit for end in ends), (whole, starts, steps, part)


class Slice(Movement):
    """out[i] = x[starts + steps * i], for each i within `shape`. A step may be negative.

    For each start that is None, a 0-d integer operand follows `x`, to give it at run time.
    """

    starts: tuple[int | None, ...]
    steps: tuple[int, ...]
    shape: Shape

    stacked = 1

    def infer(self, x: Spec, *offsets: Spec) -> Spec:
        _assert_inside(x.shape, self.starts, self.steps, self.shape)
        return Spec(self.shape, x.dtype)

    def evaluate(self, x: Array, *offsets: Array) -> Array:
        return x[region(self.starts, self.steps, self.shape, offsets)]

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Slice((0, *self.starts), (1, *self.steps), (size, *self.shape))

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor, *offsets: Tensor) -> Gradients:
        return (Write(self.starts, self.steps)(filled(x, 0), grad, *offsets),)


class Write(Primitive):
    """`base`, with `part` in place of what `Slice` would read. Pad and concatenate with it."""

    starts: tuple[int | None, ...]
    steps: tuple[int, ...]

    stacked = 2

    def infer(self, base: Spec, part: Spec, *offsets: Spec) -> Spec:
        assert base.dtype is part.dtype, (base, part)
        _assert_inside(base.shape, self.starts, self.steps, part.shape)
        return base

    def evaluate(self, base: Array, part: Array, *offsets: Array) -> Array:
        out = np.array(base, order="C")
        out[region(self.starts, self.steps, part.shape, offsets)] = part
        return out

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        return Write((0, *self.starts), (1, *self.steps))

    def gradient(
        self, grad: Tensor, out: Tensor, base: Tensor, part: Tensor, *offsets: Tensor
    ) -> Gradients:
        return (
            self(grad, filled(part, 0), *offsets),
            Slice(self.starts, self.steps, part.shape)(grad, *offsets),
        )


class Windows(Movement, RankFree):
    """Sliding windows over the last axes: out[..., p, k] = x[..., p * strides + k * dilations].

    The axes of the positions p replace those of `x`, and the axes within a window follow them.
    """

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, x: Spec) -> Spec:
        lead = len(x.shape) - len(self.sizes)
        axes = zip(x.shape[lead:], self.sizes, self.strides, self.dilations, strict=True)
        positions = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in axes]
        assert all(n > 0 for n in (*positions, *self.sizes, *self.strides, *self.dilations)), self
        return Spec((*x.shape[:lead], *positions, *self.sizes), x.dtype)

    def evaluate(self, x: Array) -> Array:
        spans = [d * (k - 1) + 1 for k, d in zip(self.sizes, self.dilations, strict=True)]
        axes = tuple(range(-len(spans), 0))
        every: Array = np.lib.stride_tricks.sliding_window_view(x, spans, axes)
        return every[(..., *(slice(None, None, s) for s in (*self.strides, *self.dilations)))]

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        """Add the windows back. Taps less than a stride apart never meet, so they move together."""
        count = len(self.sizes)
        lead = x.shape[: x.ndim - count]
        positions = grad.shape[len(lead) : x.ndim]
        zeros, ones = (0,) * len(lead), (1,) * len(lead)
        strides = [  # a lone window overlaps nothing
            k if p == 1 else s for p, k, s in zip(positions, self.sizes, self.strides, strict=True)
        ]
        blocks = [
            s if d == 1 and k >= s else 1
            for k, s, d in zip(self.sizes, strides, self.dilations, strict=True)
        ]
        steps = tuple(s // block for s, block in zip(strides, blocks, strict=True))
        # Round each window up to whole blocks, and the result up to hold them.
        sizes = [-(-k // block) * block for k, block in zip(self.sizes, blocks, strict=True)]
        if tuple(sizes) != self.sizes:
            whole = filled(Spec((*grad.shape[: x.ndim], *sizes), x.dtype), 0)
            grad = Write((0,) * grad.ndim, (1,) * grad.ndim)(whole, grad)
        spans = zip(x.shape[len(lead) :], positions, sizes, strides, self.dilations, strict=True)
        roomy = (*lead, *(maximum(n, (p - 1) * s + (k - 1) * d + 1) for n, p, k, s, d in spans))

        paired = [axis for d in range(len(lead), x.ndim) for axis in (d, d + count)]
        merged = (*lead, *(p * block for p, block in zip(positions, blocks, strict=True)))
        total = None
        for tap in itertools.product(*map(range, (0,) * count, sizes, blocks)):
            block = (*grad.shape[: x.ndim], *blocks)
            part = Slice((0,) * x.ndim + tap, (1,) * grad.ndim, block)(grad)
            part = Reshape(merged)(Permute((*range(len(lead)), *paired))(part))
            starts = (*zeros, *(k * d for k, d in zip(tap, self.dilations, strict=True)))
            placed = Write(starts, ones + steps)(filled(Spec(roomy, x.dtype), 0), part)
            total = placed if total is None else total + placed
        return (Slice((0,) * x.ndim, (1,) * x.ndim, x.shape)(total),)
