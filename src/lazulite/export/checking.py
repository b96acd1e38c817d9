"""Checks that one recording of a model stands for all of its calls."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from lazulite.core.ir.graph import Call
from lazulite.core.ir.primitives import Extent
from lazulite.core.ir.primitives.movement import Movement
from lazulite.core.ir.symbolic import value_at
from lazulite.export.nodes import CONSTANT, ExportError
from lazulite.export.recording import Recorded
from lazulite.export.translation import Translated


def check_repeats(first: Translated, other: Translated) -> None:
    """Raise unless two translations of the same call are equal."""
    places = [{node: i for i, node in enumerate(x.nodes)} for x in (first, other)]

    def described(node: Any, place: dict[Any, int]) -> Any:
        data = node.data if node and node.op == CONSTANT else None
        contents = None if data is None else (data.shape, data.dtype, data.tobytes())
        return node and (node.op, node.attributes, [place[x] for x in node.inputs], contents)

    for a, b in zip_longest(first.nodes, other.nodes):
        if described(a, places[0]) != described(b, places[1]):
            at = " or ".join(dict.fromkeys(x.origin for x in (a, b) if x))
            raise ExportError(
                f"export_onnx: cannot export {at}, which is random or differs from call to call."
            )


def other_step(general: Recorded, plain: Recorded, sizes: Sequence[int]) -> str | None:
    """Where a recording at small sizes departs from the symbolic one, if it does.

    Symbols are at least 2, and the library takes shortcuts below that. The model must take none.
    """
    for a, b in zip_longest(_steps(general, sizes), _steps(plain, sizes), fillvalue=("",)):
        if a != b:
            return " or ".join(dict.fromkeys(filter(None, (a[0], b[0]))))
    return None


def _steps(recorded: Recorded, sizes: Sequence[int]) -> list[tuple[Any, ...]]:
    """The name, settings and size of each operation other than a view, and of each output."""
    graph, specs = recorded.graph, recorded.graph.specs()
    numbers = {slot: x for slot, x in enumerate(recorded.sources) if isinstance(x, int | float)}
    steps: list[tuple[Any, ...]] = []
    for (call, operands), slots in graph.numbered():
        if isinstance(call.op, Extent):
            numbers[slots[0]] = call.op.size
        elif not _only_moves(call):
            settings = (*call.static.values(), *map(numbers.get, operands))
            steps.append((call.op.name, *value_at((settings, call.outputs[0].size), sizes)))
    return steps + [("its outputs", value_at(specs[slot].size, sizes)) for slot in graph.outputs]


def _only_moves(call: Call) -> bool:
    if call.body is None:
        return isinstance(call.op, Movement) or not call.inputs
    return all(_only_moves(node.call) for node in call.body.equations)
