"""The choice of method for each contraction on the CPU: direct, Winograd's, or in fewer bits."""

from __future__ import annotations

from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.blocks import in_blocks
from lazulite.compiler.rewrite.pairs import in_pairs
from lazulite.compiler.rewrite.row_blocks import expands, in_row_blocks
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.compiler.rewrite.winograd import Convolution
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Contract, Primitive


class CpuRewriter(Simplifier):
    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine

    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        if type(primitive) is Contract and all(x.spec.size for x in inputs):
            if blocked := in_blocks(self, primitive, inputs[0], inputs[1], self.machine.target):
                return blocked
            machine, rounds = self.machine, self.precision == "bfloat16"
            rounds = rounds and not expands(primitive, inputs, machine)  # pairs are stored whole
            paired = in_pairs(self, primitive, inputs[0], inputs[1], machine) if rounds else None
            if convolution := Convolution.match(primitive, *inputs):
                share = machine.costs.winograd_over_dot if paired else machine.costs.winograd
                if tiles := convolution.best_tiles(machine, share):
                    precision, self.precision = self.precision, None  # it would magnify rounding
                    result = convolution.rewritten(self, tiles)
                    self.precision = precision
                    return result
            if paired:
                return paired
        return super().make(primitive, *inputs, spec=spec)

    def restructured(self, graph: PrimitiveGraph, weights: list[Node]) -> PrimitiveGraph:
        return in_row_blocks(super().restructured(graph, weights), weights, self.machine)
