"""Running a flush's work as one function of MLX arrays."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from lazulite.backends import interpreter
from lazulite.backends.cpu.memory import Descriptor
from lazulite.backends.mps.table import evaluated, from_numpy, to_numpy
from lazulite.core.devices import opened
from lazulite.core.errors import DeviceError
from lazulite.core.ir.expand import Builder, Node, PrimitiveGraph, expand
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Constant, Primitive
from lazulite.core.job import FINISHED, Job, Recording
from lazulite.core.profile import INTERPRETER

_PROCESS = os.getpid()


def _compute(arrays: Any) -> None:
    if os.getpid() != _PROCESS:  # MLX would wait for ever for threads that did not survive
        raise DeviceError(
            "'mps' cannot be used after a fork.\n  fix: start processes with 'spawn'."
        )
    mx.eval(arrays)


class Buffer:
    """An array that has been computed. MLX keeps its layout, so its descriptor is the plain one."""

    __slots__ = ("array", "descriptor", "device")

    def __init__(self, array: mx.array, spec: Spec) -> None:
        self.array, self.descriptor, self.device = array, Descriptor(spec), opened["mps"]

    def read(self) -> np.ndarray[Any, Any]:
        return to_numpy(self.array, self.descriptor.spec.dtype)


def stored(array: Any, spec: Spec) -> Buffer:
    buffer = Buffer(from_numpy(np.reshape(array, spec.shape), spec.dtype), spec)
    _compute(buffer.array)  # only the thread that made a lazy array could compute it later
    return buffer


class _Folding(Builder):
    """Works out arithmetic on constants, which are float64 until they meet a tensor."""

    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        node = super().make(primitive, *inputs, spec=spec)
        constant = inputs and all(isinstance(x.primitive, Constant) for x in inputs)
        if not constant or node.spec.shape or primitive.checks:
            return node
        [number] = interpreter.evaluate(PrimitiveGraph([], [*inputs, node], [node], []), [])
        return super().make(Constant(number.item(), node.spec.dtype))


def _split(graph: PrimitiveGraph, sources: int) -> tuple[PrimitiveGraph, PrimitiveGraph]:
    """The arithmetic on Python's numbers alone, and the rest, which takes its results as inputs.

    NumPy does the first part, as it needs float64: think of Adam's `1 - beta2`.
    """
    constants = {node for node in graph.nodes if isinstance(node.primitive, Constant)}
    numbers = {*graph.inputs[sources:], *constants}
    host, rest = [], []
    for node in graph.nodes:
        if node.inputs and not node.spec.shape and numbers.issuperset(node.inputs):
            numbers.add(node)
            host.append(node)
        else:
            rest.append(node)
    # A check's operands are outputs too, so that a failure can name the bad value.
    checks = [node for node in graph.checks if node not in numbers]
    outputs = [*graph.outputs, *(x for node in checks for x in (node, *node.inputs))]
    read = dict.fromkeys([*(x for node in rest for x in node.inputs), *outputs])
    handed = [x for x in read if x in numbers and x not in constants]
    used = list(dict.fromkeys(x for node in host for x in node.inputs if x in constants))
    return (
        PrimitiveGraph(graph.inputs[sources:], used + host, handed, []),
        PrimitiveGraph(graph.inputs[:sources] + handed, rest, outputs, checks),
    )


class Program:
    """One piece of work. If it is `compiled`, MLX keeps its graph and fuses elementwise chains."""

    def __init__(self, job: Job, compiled: bool) -> None:
        self.job, self.descriptors = job, job.descriptors
        self.name = "(mlx)" if compiled else INTERPRETER
        self.host, self.graph = _split(expand(job.graph, _Folding), len(job.sources))
        function = functools.partial(evaluated, self.graph)
        self.function = mx.compile(function) if compiled else function

    def run(self, buffers: list[Any], scalars: Sequence[Any], completion: Recording) -> None:
        numbers = zip(interpreter.evaluate(self.host, scalars), self.host.outputs, strict=True)
        inputs = [buffers[slot].array for slot in self.job.sources]
        inputs += [from_numpy(number, node.spec.dtype) for number, node in numbers]
        arrays = self.function(inputs)
        _compute(arrays)
        found = {x: Buffer(a, x.spec) for x, a in zip(self.graph.outputs, arrays, strict=True)}
        for check in self.graph.checks:
            if not found[check].read():
                check.primitive.evaluate(*(found[x].read() for x in check.inputs))  # raises
        for slot, node in zip(self.job.results, self.graph.outputs, strict=False):
            buffers[slot] = found[node]
        completion.status = [FINISHED]
