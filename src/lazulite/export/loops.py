"""The loop primitive as ONNX's `Scan`, whose length can be free.

A body's nodes lie among all the others, marked with the loop's number, until the file is written.
So whatever does not depend on a step's inputs is computed once, outside the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazulite.core.ir.graph import Call
from lazulite.core.ir.loop import Body
from lazulite.export.nodes import (
    RESULT,
    STEP_INPUT,
    STEP_OUTPUT,
    OnnxBuilder,
    OnnxNode,
    Symbol,
    in_order,
)

Translate = Callable[[Call, Sequence[Symbol]], list[Symbol]]


def scan(
    add: OnnxBuilder, translate: Translate, number: int, call: Call, inputs: Sequence[Symbol]
) -> list[Symbol]:
    """The results of a loop. `number` tells it from the model's other loops, and is at least 1."""
    body: Body = call.static["body"]
    step = body.call(call.operands)
    count = sum(spec is not None for spec in call.operands[: body.carried + body.sequences])

    def marked(op: str, label: str, x: Symbol, *operands: OnnxNode) -> OnnxNode:
        attributes = {"name": f"{label} of loop {number}", "to": x.spec.dtype}
        return OnnxNode(op, operands, attributes, add.origin, loop=number)

    taken = [marked(STEP_INPUT, f"input {i}", x) for i, x in enumerate(inputs[:count])]
    results = translate(step, [*map(Symbol.of, taken, step.inputs), *inputs[count:]])

    def given(kind: str, position: int) -> OnnxNode:
        x = results[position]
        return marked(STEP_OUTPUT, f"{kind} {position}", x, add.node(x))

    states = [given("state", i) for i in range(body.carried)]
    settings = {"num_scan_inputs": count - body.carried, "reverse": body.reverse}
    node = add("Scan", *inputs[:count], *taken, *states, **settings)
    node.loop = 0
    sources = [given("slice", i) if each else states[i] for i, each in enumerate(body.stacked)]
    return [
        Symbol.of(OnnxNode(RESULT, (node,), {"name": x.attributes["name"]}, add.origin, x), spec)
        for x, spec in zip(sources, call.outputs, strict=True)
    ]


def with_bodies(outputs: Sequence[OnnxNode]) -> list[OnnxNode]:
    """`in_order`, once each loop has been told which of its results to keep for all the steps."""
    while True:
        nodes = in_order(outputs)
        wanted = [x for x in nodes if x.op == RESULT and x.data not in x.inputs[0].inputs]
        if not wanted:
            return nodes
        for result in wanted:
            result.inputs[0].inputs += (result.data,)
