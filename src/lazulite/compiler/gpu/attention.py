"""Attention as one request, which takes a bias and a dropout mask, and has a fixed scale.

The rest is done around it, so that the scale and the dropout rate may change at run time, and a
seed drops the same weights as on every other device.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazulite.compiler.gpu.builder import HALVES, GpuBuilder, is_large
from lazulite.compiler.gpu.requests import Operand, Request
from lazulite.compiler.rewrite.simplify import constant_of
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import float32
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Call, Shape, Spec
from lazulite.core.ir.lowerings import Operator, operator_of
from lazulite.core.ir.primitives import Barrier, Iota, Reduce, Reshape

_BY_POSITION = (0, 2, 1, 3)  # heads within positions, as the layers around attention have them
_HIDDEN = -60_000.0  # the bias of a key that is not seen: finite, also in float16, so never NaN


def attention(builder: GpuBuilder, call: Call, inputs: Sequence[Node]) -> list[Node]:
    """The results of attention or of its gradient. Fused kernels exist for half precision only."""
    nodes = iter(inputs)
    operands: list[Any] = [spec and next(nodes) for spec in call.operands]
    *saved, q, k, v, mask, scale, seed, p = operands
    (dtype, _), shape = builder.rounding(q.spec.dtype), q.spec.shape
    if dtype not in HALVES or len(shape) != 4 or (saved and constant_of(saved[1]) != 0):
        return []  # the log-sum-exp has a gradient at second order
    if not is_large(q.spec.size * k.spec.shape[2], q.spec, k.spec, v.spec):
        return []
    pairs, causal = (*shape[:3], k.spec.shape[2]), call.static["causal"]

    def times(x: Node, factors: list[Node]) -> Node:
        for factor in factors:
            x = builder.combine("mul", builder.cast(float32, x), builder.cast(float32, factor))
        return x

    before = [builder.combine("mul", scale, math.sqrt(shape[3]))] if scale else []
    after, extras = [], []
    if mask:
        bias, peak, sees = _bias(builder, mask, pairs, causal)
        after, extras = [sees], [bias]
    if seed:
        rest = builder.combine("sub", 1, p)
        none = builder.combine("eq", rest, 0)
        after.append(builder.combine("where", none, 0, builder.combine("div", 1, rest)))
        extras.append(_kept(builder, call, seed, p, pairs))

    shapes = (shape, k.spec.shape, v.spec.shape, (*shape[:3], v.spec.shape[3]))
    *main, result = (Operand.dense(each, _BY_POSITION, dtype) for each in shapes)
    totals = Operand.dense((*shape[:3], 1), range(4), float32)
    more = [Operand.dense(x.spec.shape, range(4), dtype) for x in extras]
    forward = Request("attention", (*main, *more), (result, totals), causal=causal)
    forward = forward._replace(bias=bool(mask), dropout=bool(seed))
    given, found = [times(q, before), k, v], saved[2:]
    # Beside a mask such as -1e9 the saved log-sum-exp is lost to rounding, so it is found again.
    if not saved or (mask and mask.spec.dtype.is_floating_point):
        wanted = [Spec(x.shape, x.dtype) for x in forward.outputs]
        found = builder.ask(forward, given + extras, wanted)
    elif seed:
        found[0] = times(found[0], [rest])
    if not found:
        return []

    if saved:
        backward = forward._replace(
            name="attention_gradient",
            inputs=(*main, result, result, totals, *more),
            outputs=(*main,),
        )
        if seed:  # drawn again, or every layer would hold its mask until now
            extras[-1] = _kept(builder, call, builder.make(Barrier("attention"), seed), p, pairs)
        given += [found[0], times(saved[0], after), found[1], *extras]
        found = builder.ask(backward, given, [Spec(x.shape, dtype) for x in main])
        if not found:
            return []
        found[0] = times(found[0], before)
        if len(call.outputs) > len(found):  # the mask's own, which is dropped unless it is used
            assert call.body is not None
            found.append(builder.walk(call.body, inputs)[-1])
    else:
        found[0] = times(found[0], after)
        if mask:
            found[1] = builder.combine("where", sees, builder.combine("add", found[1], peak), 0)
    return [
        builder.make(Reshape(spec.shape), builder.cast(spec.dtype, x))
        for x, spec in zip(found, call.outputs, strict=True)
    ]


def _bias(builder: GpuBuilder, mask: Node, pairs: Shape, causal: bool) -> tuple[Node, Node, Node]:
    """A mask as a bias whose rows peak at 0; their former peaks; and whether each sees a key."""
    lead = (1, 1, 1, 1, *mask.spec.shape)[-4:-1]
    mask = builder.spread(mask, (*lead, pairs[3]))
    if mask.spec.dtype is dtypes.bool_:
        mask = builder.combine("where", mask, builder.filled(Spec((), float32), 0), -math.inf)
    mask = builder.cast(float32, mask)
    if causal:
        queries = builder.make(Reshape((pairs[2], 1)), builder.make(Iota(pairs[2])))
        past = builder.combine("le", builder.make(Iota(pairs[3])), queries)
        mask = builder.combine("where", past, mask, -math.inf)
    peak = builder.make(Reduce("maximum", (3,)), mask)
    sees = builder.combine("ne", peak, -math.inf)
    peak = builder.combine("where", sees, peak, 0)
    return builder.combine("maximum", builder.combine("sub", mask, peak), _HIDDEN), peak, sees


def _kept(builder: GpuBuilder, call: Call, seed: Node, p: Node, pairs: Shape) -> Node:
    """Which weights the call's own dropout keeps."""
    assert call.body is not None
    calls = (each for each, _ in call.body.equations)
    dropout = next(each for each in calls if operator_of.get(each.op) is Operator.DROPOUT)
    (scaled,) = builder.inline(dropout, [builder.filled(dropout.inputs[0], 1), seed, p])
    return builder.make(Reshape(pairs), builder.combine("ne", scaled, 0))
