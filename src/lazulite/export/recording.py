"""One call of a model as a graph, without computing anything that depends on its inputs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from lazulite.core.devices import Device
from lazulite.core.ir.graph import Graph, Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.job import decode
from lazulite.core.lines import location, users_line
from lazulite.core.recording.tape import Tape, Value, local
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor
from lazulite.export.nodes import ExportError
from lazulite.nn.module import Module
from lazulite.nn.parameter import Unshaped
from lazulite.report.observe import tensors_in

Named = tuple[str, Tensor]  # a parameter or buffer, with its `state_dict` key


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
        """Compute only a value that is being read, and only if it is the same for any input."""
        reader = sys._getframe(1)
        if reader.f_code is not Value.stored.__code__:
            return
        wanted, values = reader.f_locals["self"], list(self.places)
        recorded = self.recorded([wanted], {})
        if not recorded.graph.needed(keep_checks=False).isdisjoint(recorded.inputs):
            name, line = _reading(reader)
            raise ExportError(
                f"export_onnx: cannot export {name}, which hands Python a value that depends on"
                f" the input.\n  at: {line}\n"
                "  fix: use `lz.where` for a branch or a mask, or do this outside the model."
            )
        buffers = [value.buffer for value in values]
        held = [value is wanted or value.buffer.descriptor is not None for value in values]
        job = self._work(self._decode(self.entries, values), buffers, held)
        self.device.backend.interpret(job).run(buffers, self.scalars, Tape())
        wanted.buffer = buffers[self.places[wanted]]

    def recorded(self, outputs: Sequence[Value], weights: dict[Value, Named]) -> Recorded:
        values = list(self.places)
        graph, sources, _, in_graph = decode(self.entries, [value.spec for value in values])
        results, inputs = ([in_graph[self.places[x]] for x in xs] for xs in (outputs, self.inputs))
        given = [*(values[place] for place in sources), *self.scalars]
        used = {in_graph[self.places[x]]: weights[x] for x in weights if x in self.places}
        return Recorded(graph._replace(outputs=tuple(results)), given, inputs, used)


def _reading(frame: FrameType) -> tuple[str, str]:
    """The function of this library that the user called, on the way to `frame`, and their line."""
    site, name = users_line(), ""
    while frame.f_back is not None and frame.f_code is not site[0]:
        if "<locals>" not in frame.f_code.co_qualname:  # as a decorator's wrapper has
            name = frame.f_code.co_name
        frame = frame.f_back
    return name, location(*site)


def record_call(model: Module, args: Sequence[Any], specs: dict[int, Spec]) -> Recorded:
    """Call the model, with a tensor of the given spec in place of each argument in `specs`."""
    named = (*model.named_parameters(), *model.named_buffers())
    state = {name: x for name, x in named if not isinstance(x, Unshaped)}
    before = {name: _base(x) for name, x in state.items()}
    outer, tape = local.tape, _Recorder(args[min(specs)].device)
    try:
        local.tape = tape
        weights = {x._current(): (name, x) for name, x in reversed(state.items())}
        given = [filled(specs[i], 0, tape.device) if i in specs else x for i, x in enumerate(args)]
        tape.inputs = [given[i]._current() for i in specs]
        outputs = [x._current() for x in tensors_in(model(*given))]
        for value in outputs:
            if value not in tape.places:
                tape.admit(value, Tensor._role)
    finally:
        local.tape = outer
        written = [name for name, x in state.items() if _base(x) is not before[name]]
        for name in written:
            views._store(state[name], before[name])
    if written:
        raise ExportError(f"export_onnx: the model writes to {written[0]}, but ONNX has no state.")
    if not outputs:
        raise ExportError("export_onnx: the model returns no tensor.")
    return tape.recorded(outputs, weights)


def _base(x: Tensor) -> Value:
    """The value that a write to `x` would replace."""
    return x._alias.storage.value if isinstance(x._alias, views.View) else x._current()
