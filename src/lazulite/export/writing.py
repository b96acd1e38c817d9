"""From nodes to an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazulite.core.ir.dtypes import DType
from lazulite.export.nodes import CONSTANT, INPUT, WEIGHT, ExportError, OnnxNode, Symbol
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

    def element(dtype: DType) -> int:
        return helper.np_dtype_to_tensor_dtype(dtype.numpy)

    def declared(x: Symbol, shape: Dimensions) -> Any:
        return helper.make_tensor_value_info(names[x.node], element(x.spec.dtype), shape)

    names = _names(graph)
    model = helper.make_model(
        helper.make_graph([], name, [], []),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lazulite",
    )
    for label, node in {names[node]: node for node in graph.nodes}.items():
        if node.op in (WEIGHT, CONSTANT):
            array = node.data.numpy() if node.op == WEIGHT else node.data
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, label))
        elif node.op != INPUT:
            given = {k: element(x) if k == "to" else x for k, x in node.attributes.items()}
            given["name"] = f"{label} {given.get('name', node.origin)}"
            inputs = [names[x] for x in node.inputs]
            outputs = [f"{label} values", label] if node.op == "TopK" else [label]
            model.graph.node.append(helper.make_node(node.op, inputs, outputs, **given))
    model.graph.input.extend(map(declared, graph.inputs, shapes))
    model.graph.output.extend(map(declared, graph.outputs, shapes[len(graph.inputs) :]))
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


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
