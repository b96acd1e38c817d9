"""Which work goes to a library, and in what precision; and long scans, cut into blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lazulite.compiler.encodings import Widen
from lazulite.compiler.gpu import pooling, quantized
from lazulite.compiler.gpu.attention import attention
from lazulite.compiler.gpu.builder import HALVES, GpuBuilder, is_large, stored_type, unmoved
from lazulite.compiler.gpu.requests import Operand, Request
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Node
from lazulite.core.ir.graph import Call, Shape, Spec
from lazulite.core.ir.lowerings import Operator, operator_of
from lazulite.core.ir.primitives import (
    ArgSort,
    Broadcast,
    Cast,
    Contract,
    Primitive,
    Reshape,
    Scan,
    Slice,
    Write,
)
from lazulite.core.ir.symbolic import hint

_SCAN_BLOCK = 256
_LARGE_MATRIX, _FEW_ROWS = 1 << 18, 4  # estimates that no GPU has tuned


class LargeProduct(Contract):
    """One that a library should compute. The result has the type that its sums are kept in."""

    tf32: bool

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(super().infer(a, b).shape, dtypes.accumulator(a.dtype))


class GpuRewriter(GpuBuilder):
    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        if type(primitive) is Contract:
            if (decoded := quantized.product(self, primitive, *inputs)) is not None:
                return decoded
            a, b = (x.spec for x in inputs)
            out = spec or primitive.infer(a, b)
            products = math.prod(primitive.sizes(a, b).values())
            dtype, tf32 = self.rounding(a.dtype)
            if is_large(products, a, b, out) or _is_thin(products, dtype, out, *inputs):
                large = LargeProduct(primitive.left, primitive.right, primitive.out, tf32)
                return self.cast(
                    out.dtype, self.make(large, *(self.cast(dtype, x) for x in inputs))
                )
        if type(primitive) is ArgSort and inputs[0].spec.size and primitive.size:
            return self._whole_sort(primitive, *inputs)
        if type(primitive) is Scan and inputs[0].spec.shape[primitive.dim] > 4 * _SCAN_BLOCK:
            return self._scan_in_blocks(primitive.dim, *inputs)
        return super().make(primitive, *inputs, spec=spec)

    def inline(self, call: Call, inputs: Sequence[Node]) -> Sequence[Node]:
        rule = RULES.get(operator_of.get(call.op))
        return (rule and rule(self, call, inputs)) or super().inline(call, inputs)

    def _whole_sort(self, op: ArgSort, x: Node) -> Node:
        """The lowering sorts whole rows, of two elements or more."""
        shape, spec = x.spec.shape, op.infer(x.spec)
        if shape[-1] == 1:
            return self.filled(spec, 0)
        order = super().make(ArgSort(shape[-1], op.descending), x)
        return self.make(Slice((0,) * len(shape), (1,) * len(shape), spec.shape), order)

    def _scan_in_blocks(self, dim: int, x: Node) -> Node:
        """A thread scans a block, and the blocks' totals are scanned in turn."""
        shape = x.spec.shape
        wide = dtypes.float64 if x.spec.dtype.is_floating_point else x.spec.dtype
        before, size, after = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
        count = -(-size // _SCAN_BLOCK)

        def part(x: Node, starts: Shape, shape: Shape) -> Node:
            return self.make(Slice(starts, (1,) * len(starts), shape), x)

        def padded(x: Node, starts: Shape, shape: Shape) -> Node:
            zeros = self.filled(Spec(shape, x.spec.dtype), 0)
            return self.make(Write(starts, (1,) * len(starts)), zeros, x)

        lines = self.make(Reshape((before, size, after)), x)
        lines = padded(lines, (0, 0, 0), (before, count * _SCAN_BLOCK, after))
        blocks = self.make(Reshape((before, count, _SCAN_BLOCK, after)), lines)
        within = self.make(Scan(2), self.cast(wide, blocks))
        totals = part(within, (0, 0, _SCAN_BLOCK - 1, 0), (before, count - 1, 1, after))
        carried = padded(self.make(Scan(1), totals), (0, 1, 0, 0), (before, count, 1, after))
        whole = self.apply("add", within, self.make(Broadcast(within.spec.shape), carried))
        whole = part(self.make(Reshape(lines.spec.shape), whole), (0, 0, 0), (before, size, after))
        return self.make(Reshape(shape), self.make(Cast(x.spec.dtype), whole))


def _convolution(builder: GpuBuilder, call: Call, inputs: Sequence[Node]) -> list[Node]:
    operator, specs = operator_of[call.op], [*call.inputs, *call.outputs]
    weight, y = (specs[slot] for slot in _WEIGHT_AND_Y[operator])
    if not is_large(y.size * math.prod(weight.shape[1:]), *specs):
        return []
    dtype, tf32 = builder.rounding(y.dtype)
    # Tensor cores want channels last. The other engines would transpose that in a workspace.
    dims = range(len(y.shape))
    order = (0, *dims[2:], 1) if tf32 or dtype in HALVES else dims
    a, b, out = (Operand.dense(spec.shape, order, dtype) for spec in specs)
    settings = (call.static[key] for key in ("stride", "padding", "dilation"))
    request = Request(operator.name.lower(), (a, b), (out,), tf32, *settings)
    return builder.ask(request, inputs, call.outputs)


def _is_thin(products: int, dtype: DType, out: Spec, *factors: Node) -> bool:
    """Whether a few rows meet a large stored matrix, as in decoding, that needs no converting.

    Our kernel would read the matrix once for each row, and a library reads it once.
    """
    matrix = max(factors, key=lambda x: hint(x.spec.size))
    source, size = unmoved(matrix), hint(matrix.spec.size)
    stored = source.primitive is None or isinstance(source.primitive, Widen)
    worthwhile = size >= max(_LARGE_MATRIX, hint(out.size)) and hint(products) >= _FEW_ROWS * size
    return stored and worthwhile and stored_type(matrix) is dtype and dtype.is_floating_point


# Among a call's operands and its result: the weight, and the convolution's output.
_WEIGHT_AND_Y = {
    Operator.CONVOLUTION: (1, 2),
    Operator.CONVOLUTION_INPUT_GRADIENT: (1, 0),
    Operator.CONVOLUTION_WEIGHT_GRADIENT: (2, 1),
}
RULES: dict[Operator | None, Callable[..., list[Node]]] = {
    **dict.fromkeys(_WEIGHT_AND_Y, _convolution),
    Operator.ATTENTION: attention,
    Operator.ATTENTION_GRADIENT: attention,
    Operator.MAX_POOL: pooling.maximum,
    Operator.MAX_POOL_GRADIENT: pooling.gradient,
}
