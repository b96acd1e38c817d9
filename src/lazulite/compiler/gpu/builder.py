"""What a GPU's rewrites build with: requests to libraries as nodes, and their operands' types."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lazulite.compiler.encodings import Widen
from lazulite.compiler.gpu.requests import Libraries, Request
from lazulite.compiler.lower.fusion import Foreign
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Builder, Node
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Broadcast, Cast, Permute, Reshape, StopGradient
from lazulite.core.ir.primitives.movement import Movement
from lazulite.core.ir.symbolic import hint

# A library's work needs a second launch for whatever follows it, so it has to be large, and to be
# bound by arithmetic rather than by memory. Both numbers are estimates that no GPU has tuned.
_LARGE, _REUSE = 1 << 25, 8  # products; products for each element that is read or written

HALVES = (dtypes.float16, dtypes.bfloat16)


def is_large(products: int, *specs: Spec) -> bool:
    enough = max(_LARGE, _REUSE * sum(hint(spec.size) for spec in specs))
    return hint(products) >= enough and specs[0].dtype.is_floating_point


def unmoved(x: Node) -> Node:
    """The node of which this one is a transposed or reshaped view."""
    while isinstance(x.primitive, Permute | Reshape):
        x = x.inputs[0]
    return x


def stored_type(x: Node) -> DType:
    """The type in memory, which is narrower than the node's for a weight kept in bfloat16."""
    x = unmoved(x)
    return (x.inputs[0] if isinstance(x.primitive, Widen) else x).spec.dtype


class Requested(Foreign):
    """The first result of a request."""

    request: Request

    def infer(self, *operands: Spec) -> Spec:
        return Spec(self.request.outputs[0].shape, self.request.outputs[0].dtype)


class Further(Foreign):
    """Another result of the request that gave its operand."""

    position: int


class GpuBuilder(Simplifier):
    def __init__(self, libraries: Libraries) -> None:
        super().__init__()
        self.libraries = libraries

    def spread(self, x: Node, shape: Shape) -> Node:
        """Broadcast, adding leading axes as needed."""
        x = self.make(Reshape((1,) * (len(shape) - len(x.spec.shape)) + x.spec.shape), x)
        return self.make(Broadcast(shape), x)

    def combine(self, function: str, *operands: Node | float) -> Node:
        """An elementwise function of nodes, which are broadcast, and numbers of the last's type."""
        nodes = [x for x in operands if isinstance(x, Node)]
        axes = itertools.zip_longest(*(x.spec.shape[::-1] for x in nodes), fillvalue=1)
        shape = [next((n for n in sizes if n != 1), 1) for sizes in axes]
        spec = Spec(tuple(shape[::-1]), nodes[-1].spec.dtype)
        whole = (
            self.spread(x, spec.shape) if isinstance(x, Node) else self.filled(spec, x)
            for x in operands
        )
        return self.apply(function, *whole)

    def rounding(self, dtype: DType) -> tuple[DType, bool]:
        """The type to give a library, and whether it may round that to TF32."""
        if dtype is not dtypes.float32:
            return dtype, False
        return dtypes.bfloat16 if self.precision == "bfloat16" else dtype, self.precision == "tf32"

    def cast(self, dtype: DType, x: Node) -> Node:
        if isinstance(x.primitive, Cast) and x.inputs[0].spec.dtype is dtype in HALVES:
            return x.inputs[0]  # it has only been widened
        if isinstance(x.primitive, Permute | Reshape) and stored_type(x) is dtype:
            return self.make(x.primitive, self.cast(dtype, x.inputs[0]))
        return self.make(Cast(dtype), x)

    def _stored(self, x: Node) -> Node:
        """A view becomes a value of its own, so that the work under it fuses with its copy."""
        return Builder.make(self, StopGradient(), x) if isinstance(x.primitive, Movement) else x

    def ask(self, request: Request, inputs: Sequence[Node], wanted: Sequence[Spec]) -> list[Node]:
        """The results, or none if the libraries decline."""
        if self.libraries(request) is None:
            return []
        operands = [
            self._stored(self.make(Reshape(operand.shape), self.cast(operand.dtype, x)))
            for operand, x in zip(request.inputs, inputs, strict=True)
        ]
        results = [self.make(Requested(request), *operands)]
        for position, (shape, _, dtype) in enumerate(request.outputs[1:], 1):
            results.append(self.make(Further(position), results[0], spec=Spec(shape, dtype)))
        return [
            self.make(Reshape(spec.shape), self.cast(spec.dtype, x))
            for x, spec in zip(results, wanted, strict=True)
        ]
