"""The interpreter: NumPy, one primitive at a time. It starts at once, and checks the compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazulite.core.devices import Buffer
from lazulite.core.ir.expand import Node, PrimitiveGraph, expand
from lazulite.core.ir.graph import Spec
from lazulite.core.job import FINISHED, Job, Recording
from lazulite.core.profile import INTERPRETER


def evaluate(graph: PrimitiveGraph, arrays: Sequence[Any]) -> list[np.ndarray[Any, Any]]:
    """The network's outputs, holding each intermediate result only until its last use."""
    last_use = {operand: node for node in graph.nodes for operand in node.inputs}
    for output in graph.outputs:
        last_use.pop(output, None)
    known = dict(zip(graph.inputs, arrays, strict=True))

    def value(node: Node) -> np.ndarray[Any, Any]:
        return np.asarray(known[node], node.spec.dtype.numpy)  # widens a weight only for its use

    with np.errstate(all="ignore"):
        for node in graph.nodes:
            known[node] = node.primitive.evaluate(*map(value, node.inputs))
            known[node] = value(node)
            for operand in node.inputs:
                if last_use.get(operand) is node:
                    known.pop(operand, None)
    return list(map(value, graph.outputs))


class Interpreted:
    """A program that evaluates its work with NumPy."""

    name = INTERPRETER

    def __init__(self, job: Job, store: Callable[[Any, Spec], Buffer]) -> None:
        self.job = job
        self.descriptors = job.descriptors
        self.store = store

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        graph = expand(self.job.graph)
        arrays = evaluate(graph, [*(buffers[p].read() for p in self.job.sources), *scalars])
        for place, node in zip(self.job.results[::-1], graph.outputs[::-1], strict=True):
            buffers[place] = self.store(arrays.pop(), node.spec)
        completion.status = [FINISHED]
