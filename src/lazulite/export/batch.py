"""Freeing the batch dimension, by comparing a model's translations at several batch sizes.

Every size in a translation is a constant. So the translations must have the same nodes, and
constants that differ must follow a polynomial in the batch size, which then takes their place.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from itertools import zip_longest
from typing import Any, NoReturn

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Call
from lazulite.core.ir.primitives.movement import Movement
from lazulite.export.nodes import CONSTANT, ExportError, OnnxBuilder, OnnxNode, in_order
from lazulite.export.recording import Recorded
from lazulite.export.translation import Translated

# Three settle a quadratic, and the fourth tests it. They are rare as widths, which could be taken
# for the batch. The last is large, to pass limits such as that of `x.split(256)`.
SIZES = (5, 7, 10, 1018)
FIX = "  fix: to export for the example's batch size alone, pass fixed_batch=True."


def check_same(first: Translated, other: Translated, sizes: tuple[int, int] | None) -> None:
    """Raise unless they are equal: but for their constants' values, if they are for two sizes."""
    places = [{node: i for i, node in enumerate(x.nodes)} for x in (first, other)]
    for a, b in zip(first.nodes, other.nodes, strict=False):
        wiring = [
            [place[x] for x in node.inputs] for place, node in zip(places, (a, b), strict=True)
        ]
        same = (a.op, a.attributes, wiring[0]) == (b.op, b.attributes, wiring[1])
        if same and a.op == CONSTANT:
            same = (a.data.shape, a.data.dtype) == (b.data.shape, b.data.dtype)
            same &= sizes is not None or a.data.tobytes() == b.data.tobytes()
        if not same:
            _refuse([a.origin, b.origin], sizes)
    if len(first.nodes) != len(other.nodes):
        _refuse(["its outputs"], sizes)


def check_same_steps(usual: Sequence[Recorded], other: Recorded, size: int) -> None:
    """For small sizes, where the library takes shortcuts: the model itself must take none."""
    *steps, taken = (_steps(recorded) for recorded in (*usual, other))
    for *before, now in zip_longest(*steps, taken, fillvalue=("", "", 0)):
        names, settings, counts = zip(*before, strict=True)
        fit = _coefficients(np.array(counts))
        if (
            now[0] != names[0]
            or (len(set(settings)) == 1 and now[1] != settings[0])
            or (fit is not None and now[2] != _at(fit, size))
        ):
            _refuse([names[0], now[0]], (SIZES[0], size))


def _steps(recorded: Recorded) -> list[tuple[str, str, int]]:
    """The name, settings and size of each operation other than a view, and of each output."""
    graph, specs = recorded.graph, recorded.graph.specs()
    numbers = {p: x for p, x in enumerate(recorded.sources) if isinstance(x, int | float)}
    steps = [
        (call.op.name, repr((call.static, *map(numbers.get, operands))), call.outputs[0].size)
        for call, operands in graph.equations
        if not _only_moves(call)
    ]
    return steps + [("its outputs", "", specs[place].size) for place in graph.outputs]


def _only_moves(call: Call) -> bool:
    if call.body is None:
        return isinstance(call.op, Movement) or not call.inputs
    return all(_only_moves(node.call) for node in call.body.equations)


def _refuse(origins: list[str], sizes: tuple[int, int] | None) -> NoReturn:
    at = " or ".join(dict.fromkeys(filter(None, origins)))
    if sizes is None:
        raise ExportError(
            f"export_onnx: cannot export {at}, which is random or differs from call to call."
        )
    raise ExportError(
        f"export_onnx: the model does other work for a batch of {sizes[1]} than for one of"
        f" {sizes[0]}, at {at}.\n{FIX}"
    )


def merged(translations: Sequence[Translated]) -> Translated:
    """The first translation, changed to serve any batch size. There is one for each of `SIZES`."""
    first, add = translations[0], OnnxBuilder()
    batch = add("Gather", add("Shape", first.inputs[0]), 0)
    formulas: dict[OnnxNode, OnnxNode] = {}
    for nodes in zip(*(x.nodes for x in translations), strict=True):
        node, add.origin = nodes[0], nodes[0].origin
        if node.op == CONSTANT and len({x.data.tobytes() for x in nodes}) > 1:
            formulas[node] = _polynomial(add, [x.data for x in nodes], batch)
        elif (
            node.op == "Reshape" and node.inputs[1] in formulas and not node.attributes["allowzero"]
        ):
            # Runtimes infer shapes and fuse better with a constant, in which one size may be open.
            shapes = np.array([x.inputs[1].data for x in nodes])
            varies = (shapes != shapes[0]).any(0)
            if varies.sum() == 1:
                formulas[node.inputs[1]] = add.node(np.where(varies, -1, shapes[0]))
    for node in first.nodes:
        node.inputs = tuple(formulas.get(x, x) for x in node.inputs)
    return first._replace(nodes=in_order([x.node for x in (*first.inputs, *first.outputs)]))


def _polynomial(add: OnnxBuilder, arrays: list[np.ndarray[Any, Any]], batch: OnnxNode) -> OnnxNode:
    """Nodes that give each array for its batch size."""
    shape, dtype = arrays[0].shape, dtypes.as_dtype(arrays[0].dtype)
    fits = [_coefficients(values) for values in zip(*(x.flat for x in arrays), strict=True)]
    *lower, highest = np.array([fit or _not_whole(add.origin) for fit in fits]).T.reshape(3, *shape)
    node = add.node(highest if highest.any() else lower.pop())
    for coefficient in reversed(lower):
        node = add("Add", add("Mul", node, batch), coefficient)
    return add.cast(node, dtypes.int64, dtype)


def _coefficients(values: Any) -> list[int] | None:
    """Whole numbers a, b and c such that a + b n + c n² gives the values, if there are any."""
    if not np.isfinite(values).all():
        return None
    (n0, n1, n2, n3), (y0, y1, y2, _) = SIZES, (Fraction(x.item()) for x in values)
    slope = (y1 - y0) / (n1 - n0)
    c = ((y2 - y1) / (n2 - n1) - slope) / (n2 - n0)
    b = slope - c * (n0 + n1)
    a = y0 - n0 * (b + c * n0)
    if any(x.denominator != 1 or not -(2**63) <= x < 2**63 for x in (a, b, c)):
        return None
    fit = [int(a), int(b), int(c)]
    return fit if np.array(_at(fit, n3)).astype(values[3].dtype) == values[3] else None


def _at(coefficients: list[int], n: int) -> int:
    return sum(coefficient * n**power for power, coefficient in enumerate(coefficients))


def _not_whole(origin: str) -> NoReturn:
    raise ExportError(
        f"export_onnx: cannot export {origin}: one of its numbers follows the batch size, but not"
        f" by sums and products of whole numbers.\n{FIX}"
    )
