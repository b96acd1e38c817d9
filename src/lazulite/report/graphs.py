"""A model's forward pass as TensorBoard's graph, in which each module is a box that opens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lazulite.core.extras import require
from lazulite.core.recording.values import Value
from lazulite.core.tensors.tensor import current_value
from lazulite.nn.module import Module
from lazulite.nn.parameter import Unshaped
from lazulite.report.observe import observe


def graph_of(model: Module, *args: Any) -> Any:
    """A `GraphDef` with a node for each operation, named as "Net/Linear[head]/linear" is."""
    graph = require("tensorboardX.proto.graph_pb2", "tensorboard").GraphDef()
    graph.versions.producer = 22  # TensorBoard reads the version, and takes this one as it is
    seen = observe(model, *args)
    boxes = _boxes(model)
    names: dict[Value, str] = {}
    uses: Counter[str] = Counter()

    def add(name: str, op: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        uses[name] += 1
        name = name if uses[name] == 1 else f"{name}_{uses[name] - 1}"
        node = graph.node.add(name=name, op=op, input=[names[x] for x in inputs if x in names])
        for position, value in enumerate(outputs):
            names[value] = f"{name}:{position}" if position else name
            shape = node.attr["_output_shapes"].list.shape.add()
            for size in value.spec.shape:
                shape.dim.add(size=size)

    for value in seen.inputs:
        add("input", "input", [], [value])
    for path, module in model.named_modules():
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        for name, x in own:
            if not isinstance(x, Unshaped) and current_value(x) not in names:
                add(f"{boxes[path]}/{name}", type(x).__name__, [], [current_value(x)])
    for call, inputs, outputs, within in seen.operations:
        if within:  # otherwise it only makes an input or output that is a view
            add(f"{boxes[within[-1]]}/{call.op.name}", call.op.name, inputs, outputs)
        elif inputs and inputs[0] in names:
            names.setdefault(outputs[0], names[inputs[0]])
    for value in seen.outputs:
        add("output", "output", [value], [])
    return graph


def _boxes(model: Module) -> dict[str, str]:
    """The name of each module's box, by the module's path."""
    boxes = {"": type(model).__name__}
    for path, module in model.named_modules():
        if path:
            parent = path.rpartition(".")[0]
            while parent not in boxes:  # a plain list or dict is no module
                parent = parent.rpartition(".")[0]
            name = path.removeprefix(f"{parent}.").replace("/", "_").replace(":", "_")
            boxes[path] = f"{boxes[parent]}/{type(module).__name__}[{name}]"
    return boxes
