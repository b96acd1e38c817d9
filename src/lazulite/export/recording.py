"""One call of a model as a graph, without computing anything that depends on its inputs."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from lazulite.core import programs
from lazulite.core.devices import Device
from lazulite.core.ir.graph import Graph, Spec, Subgraph
from lazulite.core.ir.primitives import filled
from lazulite.core.job import INPUT
from lazulite.core.lines import location, users_line
from lazulite.core.recording.tape import Tape, local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.tensor import Tensor, current_value
from lazulite.core.tensors.writes import base_value, store
from lazulite.export.nodes import ExportError
from lazulite.nn.module import Module
from lazulite.nn.parameter import Unshaped
from lazulite.report.observe import tensors_in

Named = tuple[str, Tensor]  # a parameter or buffer, with its `state_dict` key

_LEN = len


class Recorded(NamedTuple):
    graph: Graph
    sources: list[Any]  # for each of the graph's inputs, a stored `Value` or a Python number
    inputs: list[int]  # the places of the model's inputs, whose own nodes are placeholders
    weights: dict[int, Named]  # by place: an input of the graph, or a view of one


class _Recorder(Tape):
    """A tape that never runs as a whole. What a model keeps from it is computed when next used."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.grad_enabled, self.device = False, device
        self.inputs: list[Value] = []

    def use(self, device: Device) -> None:
        if device is not self.device:
            raise ExportError(
                f"export_onnx: the model works on both {self.device} and {device}.\n"
                "  fix: move it and its example to the CPU, and make that the default device."
            )

    def flush(self, awaited: bool = False) -> None:
        pass

    def compute(self, value: Value) -> None:
        """Compute only the value that is being read, and only if it is the same for any input."""
        graph, sources, inputs, _ = self.recorded([value], {})
        if local.tape is self and not graph.needed(keep_checks=False).isdisjoint(inputs):
            name, line = _reading(sys._getframe(1))
            raise ExportError(
                f"export_onnx: cannot export {name}, which hands Python a value that depends on"
                f" the input.\n  at: {line}\n"
                "  fix: use `lz.where` for a branch or a mask, or do this outside the model."
            )
        buffers = [
            x.stored() if isinstance(x, Value) else self.device.backend.store(np.array(x), spec)
            for x, spec in zip(sources, graph.inputs, strict=True)
        ]
        graph = graph.restricted(graph.needed(keep_checks=False) | set(range(len(sources))))
        (value.buffer,) = programs.interpret(Subgraph("constant", graph).call, buffers, self.device)

    def recorded(self, outputs: Sequence[Value], weights: dict[Value, Named]) -> Recorded:
        values = list(self.slots)
        graph, sources, _, in_graph = self.decoded()
        results, inputs = ([in_graph[self.slots[x]] for x in xs] for xs in (outputs, self.inputs))
        given = [*(values[place] for place in sources), *self.scalars]
        used = {in_graph[self.slots[x]]: weights[x] for x in weights if x in self.slots}
        return Recorded(graph._replace(outputs=tuple(results)), given, inputs, used)


def _reading(frame: FrameType) -> tuple[str, str]:
    """The function of this library that the user called, on the way to `frame`, and their line."""
    site, name = users_line(), ""
    while frame.f_back is not None and frame.f_code is not site[0]:
        if "<locals>" not in frame.f_code.co_qualname:  # as a decorator's wrapper has
            name = frame.f_code.co_name
        frame = frame.f_back
    return name, location(*site)


def _length(x: Any, /) -> int:
    """`len`, while a model is recorded. Python's own would turn a symbolic size into a number."""
    return x.shape[0] if isinstance(x, Tensor) and x.ndim else _LEN(x)


def record_call(model: Module, args: Sequence[Any], specs: dict[int, Spec]) -> Recorded:
    """Call the model, with a tensor of the given spec in place of each argument in `specs`."""
    named = (*model.named_parameters(), *model.named_buffers())
    state = {name: x for name, x in named if not isinstance(x, Unshaped)}
    before = {name: base_value(x) for name, x in state.items()}
    outer, tape = local.tape, _Recorder(args[min(specs)].device)
    try:
        local.tape, builtins.len = tape, _length
        weights = {current_value(x): (name, x) for name, x in reversed(state.items())}
        given = [filled(specs[i], 0, tape.device) if i in specs else x for i, x in enumerate(args)]
        tape.inputs = [current_value(given[i]) for i in specs]
        outputs = [current_value(x) for x in tensors_in(model(*given))]
        for value in outputs:
            if value not in tape.slots:
                tape.admit(value, INPUT)
    finally:
        local.tape, builtins.len = outer, _LEN
        written = [name for name, x in state.items() if base_value(x) is not before[name]]
        for name in written:
            store(state[name], before[name])
    if written:
        raise ExportError(f"export_onnx: the model writes to {written[0]}, but ONNX has no state.")
    if not outputs:
        raise ExportError("export_onnx: the model returns no tensor.")
    return tape.recorded(outputs, weights)
