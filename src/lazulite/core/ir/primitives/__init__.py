"""The primitives. Each keeps its shape rule, its evaluation and its gradient together.

They are strict: nothing is broadcast or promoted. The functions in `ops/` do that, in composites.
"""

from lazulite.core.ir.primitives.base import Check, Constant, Iota, Primitive, StopGradient, filled
from lazulite.core.ir.primitives.elementwise import ELEMENTWISE, Cast, Elementwise
from lazulite.core.ir.primitives.indexing import Gather, Scatter
from lazulite.core.ir.primitives.movement import Broadcast, Permute, Reshape, Slice, Windows, Write
from lazulite.core.ir.primitives.reduction import Contract, Reduce, Scan

__all__ = [
    "ELEMENTWISE", "Broadcast", "Cast", "Check", "Constant", "Contract", "Elementwise", "Gather",
    "Iota", "Permute", "Primitive", "Reduce", "Reshape", "Scan", "Scatter", "Slice",
    "StopGradient", "Windows", "Write", "filled",
]  # fmt: skip
