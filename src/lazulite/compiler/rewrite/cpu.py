"""The choice of method for each product on the CPU: direct, Winograd's, or in bfloat16."""

from __future__ import annotations

from lazulite.compiler.rewrite.pairs import in_pairs
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.compiler.rewrite.winograd import Convolution
from lazulite.compiler.target import Target
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Contract, Primitive

# The estimated share of a direct product's time below which Winograd's method is used.
_WORTHWHILE, _BEATS_PAIRS = 0.8, 0.55


class CpuRewriter(Simplifier):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        if type(primitive) is Contract and all(x.spec.size for x in inputs):
            rounds = self.precision == "bfloat16" and self.target.multiplies_pairs
            paired = in_pairs(self, primitive, *inputs) if rounds else None
            if convolution := Convolution.match(primitive, *inputs):
                share = _BEATS_PAIRS if paired else _WORTHWHILE
                if tiles := convolution.best_tiles(self.target.vector_bytes // 4, share):
                    precision, self.precision = self.precision, None  # it would magnify rounding
                    result = convolution.rewritten(self, tiles)
                    self.precision = precision
                    return result
            if paired:
                return paired
        return super().make(primitive, *inputs, spec=spec)
