"""`lz.summary`: a table of a model's layers, with their output shapes, parameters and work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazulite.core.ir.graph import Call, Shape
from lazulite.core.ir.primitives import Contract
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, Unshaped
from lazulite.report.observe import observe


class Row(NamedTuple):
    """One module. Its counts include the modules inside it."""

    path: str
    kind: str
    outputs: list[Shape]  # none if it did not run
    parameters: int
    multiply_adds: int


@dataclass(frozen=True)
class Summary:
    """A row for each module, the whole model first. Print it for a table."""

    rows: list[Row]
    trainable: int

    @property
    def parameters(self) -> int:
        """How many numbers the model's parameters hold."""
        return self.rows[0].parameters

    @property
    def multiply_adds(self) -> int:
        """Those of the whole model, for the whole batch."""
        return self.rows[0].multiply_adds

    def __repr__(self) -> str:
        table = [("layer", "output", "parameters", "multiply-adds")]
        outer: list[str] = []
        for path, kind, outputs, *counts in self.rows:
            outer = [prefix for prefix in outer if path.startswith(prefix)]
            name = f"{'  ' * len(outer)}{path.removeprefix(outer[-1])}: {kind}" if path else kind
            outer.append(f"{path}." if path else "")
            parameters, work = (f"{count:,}" if count else "" for count in counts)
            table.append((name, ", ".join(map(str, outputs)), parameters, work))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        line = "{{:{}}}  {{:{}}}  {{:>{}}}  {{:>{}}}".format(*widths)
        lines = [line.format(*cells).rstrip() for cells in table]
        return "\n".join([*lines, f"{self.trainable:,} of {self.parameters:,} parameters train"])


def summary(model: Module, *args: Any, **kwargs: Any) -> Summary:
    """What each layer gives, holds and costs, when the model is called with these arguments.

    Multiply-adds are those of matrix products and convolutions as written, for the whole batch.
    A tied parameter counts once. The call is made in eval mode, and sizes any layer that needs it.

    >>> table = lz.summary(nn.Sequential(nn.Linear(5), nn.Linear(2)), lz.zeros(10, 3))
    >>> table.parameters, table.multiply_adds
    (32, 250)
    """
    seen = observe(model, *args, **kwargs)
    work: Counter[str] = Counter()
    known: dict[Call, int] = {}
    for operation in seen.operations:
        # Containers such as ModuleList are never called, but are in the paths of what they hold.
        paths = {prefix for path in operation.within for prefix in _prefixes(path)}
        work.update(dict.fromkeys(paths, _multiply_adds(operation.call, known)))

    rows = [
        Row(path, type(m).__name__, seen.shapes.get(path, []), _count(m.parameters()), work[path])
        for path, m in model.named_modules()
    ]
    return Summary(rows, _count(p for p in model.parameters() if p.requires_grad))


def _prefixes(path: str) -> list[str]:
    names = path.split(".")
    return [".".join(names[:depth]) for depth in range(len(names) + 1)]


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(p.numel() for p in parameters if not isinstance(p, Unshaped))


def _multiply_adds(call: Call, known: dict[Call, int]) -> int:
    if call not in known:
        if call.body is not None:
            known[call] = sum(_multiply_adds(node.call, known) for node in call.body.equations)
        elif isinstance(call.op, Contract):
            known[call] = math.prod(call.op.sizes(*call.inputs).values())
        else:
            known[call] = 0
    return known[call]
