"""The primitives. Each keeps its shape rule, its evaluation and its gradient together.

They are strict: nothing is broadcast or promoted. The functions in `ops/` do that, in composites.
"""

from lazulite.core.ir.primitives.base import (
    Barrier,
    Check,
    Constant,
    Extent,
    Identity,
    Iota,
    Primitive,
    StopGradient,
)
from lazulite.core.ir.primitives.elementwise import ELEMENTWISE, Cast, Elementwise
from lazulite.core.ir.primitives.host import HostCall, host_call
from lazulite.core.ir.primitives.indexing import Gather, Scatter
from lazulite.core.ir.primitives.movement import (
    Broadcast,
    Permute,
    Reshape,
    Slice,
    Windows,
    Write,
    filled,
)
from lazulite.core.ir.primitives.ordering import ArgSort
from lazulite.core.ir.primitives.reduction import Contract, Reduce, RunningExtreme, Scan

__all__ = [
    "ELEMENTWISE", "ArgSort", "Barrier", "Broadcast", "Cast", "Check", "Constant", "Contract",
    "Elementwise", "Extent", "Gather", "HostCall", "Identity", "Iota", "Permute", "Primitive",
    "Reduce", "Reshape", "RunningExtreme", "Scan", "Scatter", "Slice", "StopGradient", "Windows",
    "Write", "filled", "host_call",
]  # fmt: skip
