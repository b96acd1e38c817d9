"""Gradients that are kept as the factors of a product, until someone looks at them.

A large weight's gradient is the product of two small arrays. An optimizer's kernel can compute it
in registers as it updates the weight, and then it never has to make the trip to memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.core.devices import CPU
from lazulite.core.ir.expand import expand
from lazulite.core.ir.graph import Call, Equation, Graph
from lazulite.core.ir.primitives import Contract
from lazulite.core.record import NO_STATIC, Subgraph, call_for, record_values
from lazulite.core.recording.tape import Failed, Value
from lazulite.core.tensors.tensor import Tensor

FACTORED_BYTES = 256 << 10  # a smaller gradient stays in the cache
_MOST_FACTORS = 1.5  # times the gradient's size


class Factored:
    """Where a tensor's value comes from, while it has none: a call, and its operands."""

    __slots__ = ("call", "factors")
    device = CPU  # elsewhere a library computes the product, and has to store it anyway

    def __init__(self, call: Call, factors: list[Any]) -> None:
        self.call = call
        self.factors = factors

    def tensor(self) -> Tensor:
        x = object.__new__(Tensor)
        x._spec, x._alias = self.call.outputs[0], self
        x._value = x._origin = x.grad = None
        return x

    def product(self) -> Value:
        """Record the product. Unless the caller keeps it, no flush will store it."""
        return record_values(self.call, self.factors)[0]

    def current(self, x: Tensor) -> Value:
        """Make `x` an ordinary tensor."""
        value = self.product()
        if x._alias is self:  # unless another thread has been here
            x._value, x._alias = value, None
        return x._current()

    def has_failed(self) -> bool:
        return any(isinstance(x, Value) and isinstance(x.buffer, Failed) for x in self.factors)

    def follow(self, x: Tensor) -> None:
        pass

    def stop_following(self) -> None:
        pass


class Product(NamedTuple):
    """A graph's output, as a call on places among its inputs followed by its new outputs."""

    output: int
    call: Call
    factors: tuple[int, ...]


def factored(graph: Graph) -> tuple[Graph, list[Product]]:
    """The graph with factors as its last outputs, in place of the large products among those."""
    makers = {
        place: (equation, i)
        for equation, places in graph.placed()
        for i, place in enumerate(places)
    }
    used = {place for equation in graph.equations for place in equation.inputs}
    specs, given = graph.specs(), range(len(graph.inputs))
    found: dict[int, tuple[Call, list[int]]] = {}
    for output, place in enumerate(graph.outputs):
        if specs[place].nbytes >= FACTORED_BYTES and place in makers and place not in used:
            equation, which = makers[place]
            if product := _product(equation.call, which):
                factors = [equation.inputs[i] for i in product[1]]
                # It needs a factor from the graph, so that it fails if the other gradients do.
                if any(factor not in given for factor in factors):
                    found[output] = product[0], factors
    computed = dict.fromkeys(p for _, places in found.values() for p in places if p not in given)
    outputs = (*(p for i, p in enumerate(graph.outputs) if i not in found), *computed)
    position = {place: i for i, place in enumerate((*given, *outputs))}
    return graph._replace(outputs=outputs), [
        Product(output, call, tuple(map(position.__getitem__, places)))
        for output, (call, places) in found.items()
    ]


def _product(call: Call, output: int) -> tuple[Call, Sequence[int]] | None:
    """A call for just one output of another, and the inputs that it needs, if those are small."""
    most = _MOST_FACTORS * call.outputs[output].size
    if call.body is None or call.checks or call.inputs[-1].size > most:
        return None
    inputs, nodes, (result,), _ = expand(call.body._replace(outputs=(call.body.outputs[output],)))
    read = {operand for node in nodes for operand in node.inputs}
    factors = [node for node in inputs if node in read]
    multiplies = any(isinstance(node.primitive, Contract) for node in nodes)
    if not multiplies or sum(node.spec.size for node in factors) > most:
        return None
    places = {node: place for place, node in enumerate([*factors, *nodes])}
    equations = tuple(
        Equation(
            call_for(x.primitive, x.specs, NO_STATIC), tuple(map(places.__getitem__, x.inputs))
        )
        for x in nodes
    )
    op = Subgraph("gradient", Graph(tuple(x.spec for x in factors), equations, (places[result],)))
    op.call.precision = call.precision
    return op.call, list(map(inputs.index, factors))
