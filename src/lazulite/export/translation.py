"""From one recorded call of a model to ONNX nodes, for that call's shapes or symbols."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Call, Graph, Spec
from lazulite.core.ir.loop import Loop
from lazulite.core.ir.lowerings import operator_of
from lazulite.core.recording.tape import call_for
from lazulite.core.recording.values import Value
from lazulite.core.tensors.tensor import Tensor
from lazulite.export.composites import COMPOSITES
from lazulite.export.elementwise import FORMULAS
from lazulite.export.loops import scan, with_bodies
from lazulite.export.nodes import (
    INPUT,
    REFUSED,
    WEIGHT,
    ExportError,
    OnnxBuilder,
    OnnxNode,
    Symbol,
)
from lazulite.export.primitives import PRIMITIVES
from lazulite.export.recording import Recorded

Guard = tuple[int, str, str]  # a symbolic size, its test, and the message if that fails


class Translated(NamedTuple):
    inputs: list[Symbol]
    outputs: list[Symbol]
    nodes: list[OnnxNode]  # in order


def translate(
    recorded: Recorded, free: Sequence[int] = (), guards: Callable[[], Iterable[Guard]] = tuple
) -> Translated:
    """The symbols stand for the `free` dimensions of the first input. The file checks `guards`."""
    graph, sources, places, weights = recorded
    add, specs = _Translator(), graph.specs()
    named = {p: OnnxNode(WEIGHT, (), {"name": name}, name, x) for p, (name, x) in weights.items()}
    names = numbered("input", len(places))
    named |= {place: add(INPUT, name=name) for place, name in zip(places, names, strict=True)}
    given = {place: Symbol.of(node, specs[place]) for place, node in named.items()}
    add.symbols = [add("Gather", add("Shape", named[places[0]]), dim) for dim in free]

    known = [given.get(p) or add.constant(x, specs[p]) for p, x in enumerate(sources)]
    for (call, operands), results in graph.numbered():
        add.origin = call.op.name
        computed = add.call(call, [known[place] for place in operands])
        known += map(given.get, results, computed)
    for guard in guards():
        add.require(*guard)
    inputs, outputs = [given[p] for p in places], [add.checked(known[p]) for p in graph.outputs]
    nodes = with_bodies([x.node for x in (*inputs, *outputs)])
    for node in nodes:
        if node.op == REFUSED:
            reason = node.attributes["name"]
            raise ExportError(f"export_onnx: cannot export {node.origin}: {reason}.")
    return Translated(inputs, outputs, nodes)


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{i}" for i in range(count)]


class _Translator(OnnxBuilder):
    """Every composite is expanded. Where a rule replaces the result, that work goes unused."""

    def __init__(self) -> None:
        super().__init__()
        self.checks: list[OnnxNode] = []
        self.loops = 0

    def constant(self, x: Any, spec: Spec) -> Symbol:
        self.origin = "a constant"
        if not isinstance(x, Value):
            return self.filled(x, spec)
        array = Tensor(x).numpy()
        if array.size and (array == array.flat[0]).all():
            return self.filled(array.flat[0], spec)
        return Symbol.of(self.node(array), spec)

    def call(self, call: Call, inputs: Sequence[Symbol]) -> list[Symbol]:
        out, name = call.outputs[0], call.op.name
        if isinstance(call.op, Loop) and not call.checks and not any(x.node.loop for x in inputs):
            self.loops += 1  # any other is unrolled: its checks or results would leave a body
            return scan(self, self.call, self.loops, call, inputs)
        if call.body is None:
            if name in FORMULAS and out.dtype.is_floating_point:
                return self.call(call_for(FORMULAS[name], call.operands, {}), inputs)
            if type(call.op) not in PRIMITIVES:
                raise ExportError(f"export_onnx: ONNX has no operator for {call.op.name}.")
            result = PRIMITIVES[type(call.op)](self, call.op, out, *inputs)
            symbol = Symbol.of(result, out) if isinstance(result, OnnxNode) else result
            self.checks += [symbol.node] if call.checks else []
            return [symbol]
        results = self.walk(call.body, inputs)
        rule = COMPOSITES.get(operator_of.get(call.op))
        if rule and _is_float32(call):
            present = iter(inputs)
            operands = [spec and next(present) for spec in call.operands]
            if node := rule(self, out, *operands, **call.static):
                results[0] = Symbol.of(node, out)
        return results

    def walk(self, graph: Graph, inputs: Sequence[Symbol]) -> list[Symbol]:
        known = list(inputs)
        for call, places in graph.equations:
            known += self.call(call, [known[place] for place in places])
        return [known[place] for place in graph.outputs]

    def require(self, size: int, test: str, message: str) -> None:
        """Make the runtime raise, as for a bad index, unless a size passes a test against 0."""
        bad = self("Less" if test == ">= 0" else "Equal", size, 0)
        bad = self("Not", bad) if test == "== 0" else bad
        self.checks.append(self("Gather", [0], self("Cast", bad, to=dtypes.int64), name=message))

    def checked(self, x: Symbol) -> Symbol:
        """An output that waits for the checks of indices, so that no runtime can drop them."""
        shape = self.node(x.spec.shape)
        for zero in self.checks:
            shape = self("Add", shape, zero)
        node = self("Reshape", x, shape, allowzero=1) if self.checks else self("Identity", x)
        return Symbol.of(node, x.spec)


def _is_float32(call: Call) -> bool:
    specs = (*call.inputs, call.outputs[0])
    return {spec.dtype for spec in specs if not spec.dtype.weak} == {dtypes.float32}
