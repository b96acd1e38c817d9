"""Rewrites that make a primitive graph cheaper, applied as each node is made."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from lazulite.compiler.encodings import BFLOAT16
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Builder, Node, PrimitiveGraph
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import (
    Barrier,
    Broadcast,
    Cast,
    Check,
    Constant,
    Contract,
    Elementwise,
    Permute,
    Primitive,
    Reduce,
    Reshape,
    Scatter,
    Slice,
    StopGradient,
    Write,
)
from lazulite.core.ir.primitives.movement import Movement
from lazulite.core.ir.symbolic import always_at_least

_MOST_WRITES = 32  # how far back a slice looks, so that long chains of writes take linear time


def constant_of(node: Node) -> Any:
    """The number in every element of a node, or None if it is not a constant."""
    while isinstance(node.primitive, Movement):
        node = node.inputs[0]
    return node.primitive.value if isinstance(node.primitive, Constant) else None


class Simplifier(Builder):
    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        spec = spec or primitive.infer(*(node.spec for node in inputs))
        simpler = None
        if spec.size == 0 or (
            isinstance(primitive, Movement) and constant_of(inputs[0]) is not None
        ):
            simpler = self.filled(spec, constant_of(inputs[0]) if spec.size else 0)
        elif type(primitive) in _RULES:
            simpler = _RULES[type(primitive)](self, primitive, spec, *inputs)
        return simpler or super().make(primitive, *inputs, spec=spec)

    def restructured(self, graph: PrimitiveGraph, weights: list[Node]) -> PrimitiveGraph:
        """Apply the rewrites that need the whole graph."""
        users = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
        # A stored total may have grown over many steps. Added to it one by one, small terms would
        # be rounded away: a float32 count would stop at 2 ** 24.
        running = {x for x in graph.inputs if x.spec.dtype.is_floating_point}
        for node in graph.nodes:
            if isinstance(node.primitive, Elementwise) and node.primitive.function == "add":
                if running.isdisjoint(node.inputs):
                    _scatter_into_sum(node, users)
                else:
                    running.add(node)
            if isinstance(
                node.primitive, Contract
            ):  # a barrier has done its job, and needs no copy
                operands = (
                    x.inputs[0] if isinstance(x.primitive, Barrier) else x for x in node.inputs
                )
                node.inputs = tuple(operands)
        return self.finish(graph.inputs, graph.outputs)

    def filled(self, spec: Spec, value: Any) -> Node:
        node = super().make(Constant(value, spec.dtype))
        if spec.shape:
            node = super().make(Reshape((1,) * len(spec.shape)), node)
            node = super().make(Broadcast(spec.shape), node)
        return node

    def apply(self, function: str, *inputs: Node) -> Node:
        return self.make(Elementwise(function), *inputs)


def _folded(builder: Simplifier, op: Primitive, spec: Spec, *inputs: Node) -> Node | None:
    numbers = [constant_of(x) for x in inputs]
    if any(number is None for number in numbers):
        return None
    with np.errstate(all="ignore"):
        arrays = [np.array(n, x.spec.dtype.numpy) for n, x in zip(numbers, inputs, strict=True)]
        return builder.filled(spec, op.evaluate(*arrays))


def _cast(builder: Simplifier, op: Cast, spec: Spec, x: Node) -> Node | None:
    if x.primitive is None and (x.spec.dtype, op.dtype) == (dtypes.bfloat16, dtypes.float32):
        return BFLOAT16.decode(builder, x, spec)
    return x if x.spec is spec else _folded(builder, op, spec, x)


def _elementwise(builder: Simplifier, op: Elementwise, spec: Spec, *inputs: Node) -> Node | None:
    if op.function in ("mul", "div") and constant_of(inputs[1]) == 1:
        return inputs[0]
    if op.function == "mul" and constant_of(inputs[0]) == 1:
        return inputs[1]
    if op.function == "where" and (condition := constant_of(inputs[0])) is not None:
        return inputs[1 if condition else 2]
    if op.function == "add":
        return _added_in_place(builder, *inputs) or _added_in_place(builder, *inputs[::-1])
    return _folded(builder, op, spec, *inputs)


def _added_in_place(builder: Simplifier, total: Node, sparse: Node) -> Node | None:
    """Add the gradient of a slice only where it is not zero, rather than everywhere."""
    op = sparse.primitive
    if not isinstance(op, Write) or constant_of(sparse.inputs[0]) != 0:
        return None
    _, part, *offsets = sparse.inputs
    before = builder.make(Slice(op.starts, op.steps, part.spec.shape), total, *offsets)
    return builder.make(op, total, builder.apply("add", before, part), *offsets)


def _scatter_into_sum(node: Node, users: Counter[Node]) -> None:
    """The same for the gradient of a gather, unless that has to be stored whole anyway."""
    for total, sparse in (node.inputs, node.inputs[::-1]):
        op = sparse.primitive
        adds = isinstance(op, Scatter) and op.function == "add"
        adds_to_zeros = adds and constant_of(sparse.inputs[0]) == 0
        if adds_to_zeros and users[sparse] == 1:
            node.primitive, node.inputs = op, (total, *sparse.inputs[1:])
            return


def _reshape(builder: Simplifier, op: Reshape, spec: Spec, x: Node) -> Node | None:
    if x.spec is spec:
        return x
    return builder.make(op, x.inputs[0], spec=spec) if isinstance(x.primitive, Reshape) else None


def _permute(builder: Simplifier, op: Permute, spec: Spec, x: Node) -> Node | None:
    if isinstance(x.primitive, Permute):
        return builder.make(Permute(tuple(x.primitive.dims[d] for d in op.dims)), x.inputs[0])
    moved = [d for d in op.dims if x.spec.shape[d] != 1]
    return builder.make(Reshape(spec.shape), x) if moved == sorted(moved) else None


def _is_whole(steps: Shape, part: Spec, whole: Spec) -> bool:
    return part is whole and all(s == 1 or n == 1 for s, n in zip(steps, part.shape, strict=True))


def _slice(builder: Simplifier, op: Slice, spec: Spec, x: Node, *offsets: Node) -> Node | None:
    if _is_whole(op.steps, spec, x.spec):
        return x
    base = x
    for _ in range(_MOST_WRITES):
        if not (isinstance(base.primitive, Write) and _apart(op, base)):
            break
        base = base.inputs[0]
    return None if constant_of(base) is None else builder.filled(spec, constant_of(base))


def _apart(read: Slice, write: Any) -> bool:
    """Whether a slice is known to miss all that a write has set."""
    op, part = write.primitive, write.inputs[1].spec.shape
    axes = zip(read.starts, read.steps, read.shape, op.starts, op.steps, part, strict=True)
    for a, s, n, b, t, m in axes:
        if a is not None and b is not None:
            low, high = (a, a + s * (n - 1))[:: 1 if s > 0 else -1]
            first, last = (b, b + t * (m - 1))[:: 1 if t > 0 else -1]
            gaps = first - high, low - last, (a - b) % math.gcd(s, t)
            if any(always_at_least(gap, 1) for gap in gaps):
                return True
    return False


def _write(
    builder: Simplifier, op: Write, spec: Spec, base: Node, part: Node, *offsets: Node
) -> Node | None:
    if part.spec.size == 0:
        return base
    if _is_whole(op.steps, part.spec, spec):
        return part
    fill = constant_of(base)
    inner = part.primitive
    if (
        fill is not None
        and isinstance(inner, Write)
        and repr(constant_of(part.inputs[0])) == repr(fill)
    ):
        starts: Any = (op.starts, inner.starts)
        if {*op.steps, *inner.steps} == {1} and None not in op.starts + inner.starts:  # pad once
            return builder.make(
                Write(tuple(map(sum, zip(*starts, strict=True))), op.steps), base, part.inputs[1]
            )
    return base if fill is not None and repr(fill) == repr(constant_of(part)) else None


def _reduce(builder: Simplifier, op: Reduce, spec: Spec, x: Node) -> Node | None:
    if x.spec.size == 0:
        return builder.filled(spec, op.function == "mul")
    return x if x.spec is spec else None


def _contract(builder: Simplifier, op: Contract, spec: Spec, a: Node, b: Node) -> Node | None:
    sizes = op.sizes(a.spec, b.spec)
    summed = math.prod(size for letter, size in sizes.items() if letter not in op.out)
    if summed != 1:
        return None if summed else builder.filled(spec, 0)

    def spread(x: Node, letters: str) -> Node:
        order = sorted(range(len(letters)), key=lambda axis: op.out.find(letters[axis]))
        x = builder.make(Permute(tuple(order)), x)
        x = builder.make(Reshape(tuple(sizes[c] if c in letters else 1 for c in op.out)), x)
        return builder.make(Broadcast(spec.shape), x)

    return builder.apply("mul", spread(a, op.left), spread(b, op.right))


def _check(builder: Simplifier, op: Check, spec: Spec, valid: Node, values: Node) -> Node | None:
    if valid.spec.size == 0 or constant_of(valid):
        return builder.filled(spec, True)
    # A kernel only says that it failed; the interpreter then finds the message.
    return Builder.make(builder, Check(Exception, ""), valid, valid)


_RULES: dict[type, Callable[..., Node | None]] = {
    StopGradient: lambda builder, op, spec, x: x,
    Broadcast: lambda builder, op, spec, x: x if x.spec is spec else None,
    Scatter: lambda builder, op, spec, base, index, source: None if index.spec.size else base,
    Cast: _cast,
    Elementwise: _elementwise,
    Reshape: _reshape,
    Permute: _permute,
    Slice: _slice,
    Write: _write,
    Reduce: _reduce,
    Contract: _contract,
    Check: _check,
}
