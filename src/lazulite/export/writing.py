"""From nodes to an ONNX file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lazulite.core.ir.dtypes import DType
from lazulite.export.nodes import (
    CONSTANT,
    INPUT,
    RESULT,
    STEP_INPUT,
    STEP_OUTPUT,
    WEIGHT,
    ExportError,
    OnnxNode,
    Symbol,
)
from lazulite.export.translation import Translated, numbered

OPSET, IR_VERSION = 20, 9
MAX_BYTES = 2**31 - 2**24  # protobuf's limit for a message, less some room for the nodes

Dimensions = Sequence[int | str | None]  # a free size's name, or None where a size follows one


def serialized(
    onnx: Any,
    name: str,
    graph: Translated,
    shapes: Sequence[Dimensions],
    metadata: Mapping[str, str],
) -> bytes:
    """The file's contents. `shapes` are those of the inputs, and then of the outputs."""
    helper = onnx.helper
    arrays = [x.data for x in graph.nodes if x.op in (WEIGHT, CONSTANT)]
    if (size := sum(x.nbytes for x in arrays)) > MAX_BYTES:
        raise ExportError(f"export_onnx: the weights take {size:,} bytes, but a file holds 2 GB.")
    writer = _Writer(helper, _names(graph))

    def declared(x: Symbol, shape: Dimensions) -> Any:
        return writer.declared(x.node, x.spec.dtype, shape)

    model = helper.make_model(
        helper.make_graph([], name, [], []),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lazulite",
    )
    for label, node in {writer.names[node]: node for node in graph.nodes}.items():
        if node.op in (WEIGHT, CONSTANT):
            array = node.data.numpy() if node.op == WEIGHT else node.data
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, label))
        elif node.op not in (INPUT, STEP_INPUT):
            writer.write(node)
    model.graph.node.extend(writer.bodies[0])
    model.graph.input.extend(map(declared, graph.inputs, shapes))
    model.graph.output.extend(map(declared, graph.outputs, shapes[len(graph.inputs) :]))
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


class _Writer:
    """Turns nodes into ONNX's own, and puts each in the body of its loop. The model's is 0."""

    def __init__(self, helper: Any, names: dict[OnnxNode, str]) -> None:
        self.helper, self.names = helper, names
        self.bodies: defaultdict[int, list[Any]] = defaultdict(list)

    def element(self, dtype: DType) -> Any:
        return self.helper.np_dtype_to_tensor_dtype(dtype.numpy)

    def declared(self, node: OnnxNode, dtype: DType, shape: Dimensions | None = None) -> Any:
        return self.helper.make_tensor_value_info(self.names[node], self.element(dtype), shape)

    def write(self, node: OnnxNode) -> None:
        op, label = node.op, self.names[node]
        given = {k: self.element(x) if k == "to" else x for k, x in node.attributes.items()}
        name = f"{label} {given.pop('name', node.origin)}"
        inputs, outputs = [self.names[x] for x in node.inputs], [label]
        if op == "TopK":
            outputs = [f"{label} values", label]
        elif op == "Scan":
            inputs = [self.names[x] for x in node.inputs if not x.loop]
            outputs = [f"{label} {self.names[x]}" for x in node.inputs if x.op == STEP_OUTPUT]
            given = self._scan_attributes(node, len(inputs), len(outputs))
        elif op == RESULT:
            op, inputs = "Identity", [f"{inputs[0]} {self.names[node.data]}"]
        elif op == STEP_OUTPUT:
            op, given = "Identity", {}
        self.bodies[node.loop].append(self.helper.make_node(op, inputs, outputs, name, **given))

    def _scan_attributes(self, node: OnnxNode, inputs: int, outputs: int) -> dict[str, Any]:
        taken, given = (
            [self.declared(x, x.attributes["to"]) for x in node.inputs if x.op == op]
            for op in (STEP_INPUT, STEP_OUTPUT)
        )
        sequences, direction = node.attributes["num_scan_inputs"], int(node.attributes["reverse"])
        stacked, nodes = outputs - (inputs - sequences), self.bodies[node.inputs[-1].loop]
        return {
            "body": self.helper.make_graph(nodes, "step", taken, given),
            "num_scan_inputs": sequences,
            "scan_input_directions": [direction] * sequences,
            "scan_output_directions": [direction] * stacked or None,
        }


def _names(graph: Translated) -> dict[OnnxNode, str]:
    """Nodes that compute the same thing get one name, and so are written once."""
    outputs = [x.node for x in graph.outputs]
    names = dict(zip(outputs, numbered("output", len(outputs)), strict=True))
    names |= {x.node: x.node.attributes["name"] for x in graph.inputs}
    taken, known = set(names.values()), dict[Any, str]()
    for node in graph.nodes:
        if node.op == WEIGHT:
            name = node.attributes["name"]
            names[node] = f"{name}." if name in taken else name  # no key ends in a dot
        elif node not in names:
            data = node.data if node.op == CONSTANT else None
            contents = None if data is None else (data.dtype, data.shape, data.tobytes())
            key = (node.op, repr(node.attributes), contents, *(names[x] for x in node.inputs))
            names[node] = known.setdefault(key, f"%{len(known)}")
    return names
