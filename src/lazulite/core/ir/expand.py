"""Expansion of a graph's composites into one network of primitives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lazulite.core.ir.graph import Call, Graph, Spec

if TYPE_CHECKING:
    from lazulite.core.ir.primitives import Primitive


class Node:
    """A primitive applied to other nodes. An input has no primitive."""

    __slots__ = ("inputs", "primitive", "spec")

    def __init__(self, primitive: Any, inputs: tuple[Node, ...], spec: Spec) -> None:
        self.primitive: Primitive = primitive
        self.inputs = inputs
        self.spec = spec

    @property
    def specs(self) -> list[Spec]:
        return [node.spec for node in self.inputs]

    def __repr__(self) -> str:
        return f"{self.primitive or 'input'} -> {self.spec}"


class PrimitiveGraph(NamedTuple):
    inputs: list[Node]
    nodes: list[Node]  # all but the inputs, each after those that it reads
    outputs: list[Node]
    checks: list[Node]

    def __str__(self) -> str:
        names = {node: f"%{number}" for number, node in enumerate(self.inputs + self.nodes)}
        lines = [f"{names[node]}: {node.spec}" for node in self.inputs]
        for node in self.nodes:
            operands = " ".join(names[operand] for operand in node.inputs)
            lines.append(f"{names[node]}: {node.spec} = {node.primitive} {operands}".rstrip())
        return "\n".join([*lines, "return " + " ".join(names[node] for node in self.outputs)])


class Builder:
    """Makes nodes, and gives the same one back for the same primitive on the same inputs."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[Any, ...], Node] = {}
        self.precision: str | None = None  # that the call being expanded allows its products

    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        key = (primitive, *inputs)
        node = self.nodes.get(key)
        if node is None:
            spec = spec or primitive.infer(*(node.spec for node in inputs))
            node = self.nodes[key] = Node(primitive, inputs, spec)
        return node

    def inline(self, call: Call, inputs: Sequence[Node]) -> Sequence[Node]:
        """The nodes for one call's outputs. A back end overrides this to match composites."""
        if call.body is None:
            primitive: Any = call.op
            return [self.make(primitive, *inputs, spec=call.outputs[0])]
        return self.walk(call.body, inputs)

    def walk(self, graph: Graph, inputs: Iterable[Node]) -> list[Node]:
        known, outer = list(inputs), self.precision
        for call, places in graph.equations:
            self.precision = call.precision or outer
            known += self.inline(call, [known[place] for place in places])
        self.precision = outer
        return [known[place] for place in graph.outputs]

    def finish(self, inputs: list[Node], outputs: list[Node]) -> PrimitiveGraph:
        """The graph of those nodes that the outputs and the checks need."""
        checks = [node for node in self.nodes.values() if node.primitive.checks]
        needed = {*outputs, *checks}
        for node in reversed(self.nodes.values()):
            if node in needed:
                needed.update(node.inputs)
        nodes = [node for node in self.nodes.values() if node in needed]
        return PrimitiveGraph(inputs, nodes, outputs, checks)


def expand(graph: Graph, builder: Callable[[], Builder] = Builder) -> PrimitiveGraph:
    """The primitives that a graph's outputs and checks need."""
    built, inputs = builder(), [Node(None, (), spec) for spec in graph.inputs]
    return built.finish(inputs, built.walk(graph, inputs))
