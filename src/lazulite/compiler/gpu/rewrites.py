"""Which work goes to a library, and in what precision; and long scans, cut into blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lazulite.compiler.gpu.requests import Libraries, Operand, Request
from lazulite.compiler.gpu.sorting import bitonic_sort
from lazulite.compiler.lower.fusion import Foreign
from lazulite.compiler.rewrite.simplify import Simplifier, constant_of
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Builder, Node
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
    StopGradient,
    Write,
)
from lazulite.core.ir.primitives.movement import Movement

# A library's work needs a second launch for whatever follows it, so it has to be large, and to be
# bound by arithmetic rather than by memory. Both numbers are estimates that no GPU has tuned.
_LARGE, _REUSE = 1 << 25, 8  # products; products for each element that is read or written
_SCAN_BLOCK = 256

_HALVES = (dtypes.float16, dtypes.bfloat16)
_BY_POSITION = (0, 2, 1, 3)  # heads within positions, as the layers around attention have them


class LargeProduct(Contract):
    """One that a library should compute. The result has the type that its sums are kept in."""

    tf32: bool

    def infer(self, a: Spec, b: Spec) -> Spec:
        return Spec(super().infer(a, b).shape, dtypes.accumulator(a.dtype))


class Requested(Foreign):
    """The first result of a request."""

    request: Request

    def infer(self, *operands: Spec) -> Spec:
        return Spec(self.request.outputs[0].shape, self.request.outputs[0].dtype)


class Further(Foreign):
    """Another result of the request that gave its operand."""

    position: int


class GpuRewriter(Simplifier):
    def __init__(self, libraries: Libraries) -> None:
        super().__init__()
        self.libraries = libraries

    def make(self, primitive: Primitive, *inputs: Node, spec: Spec | None = None) -> Node:
        if type(primitive) is Contract:
            a, b = (x.spec for x in inputs)
            out = spec or primitive.infer(a, b)
            if _is_large(math.prod(primitive.sizes(a, b).values()), a, b, out):
                dtype, tf32 = self._rounding(a.dtype)
                large = LargeProduct(primitive.left, primitive.right, primitive.out, tf32)
                return self._as(out.dtype, self.make(large, *(self._as(dtype, x) for x in inputs)))
        if type(primitive) is ArgSort and inputs[0].spec.size and primitive.size:
            return bitonic_sort(self, primitive, *inputs)
        if type(primitive) is Scan and inputs[0].spec.shape[primitive.dim] > 4 * _SCAN_BLOCK:
            return self._scan_in_blocks(primitive.dim, *inputs)
        return super().make(primitive, *inputs, spec=spec)

    def inline(self, call: Call, inputs: Sequence[Node]) -> Sequence[Node]:
        rule = RULES.get(operator_of.get(call.op))
        return (rule and rule(self, call, inputs)) or super().inline(call, inputs)

    def _rounding(self, dtype: DType) -> tuple[DType, bool]:
        """The type to give a library, and whether it may round that to TF32."""
        if dtype is not dtypes.float32:
            return dtype, False
        return dtypes.bfloat16 if self.precision == "bfloat16" else dtype, self.precision == "tf32"

    def _as(self, dtype: DType, x: Node) -> Node:
        if isinstance(x.primitive, Cast) and x.inputs[0].spec.dtype is dtype in _HALVES:
            return x.inputs[0]  # it has only been widened
        return self.make(Cast(dtype), x)

    def _stored(self, x: Node) -> Node:
        """A view becomes a value of its own, so that the work under it fuses with its copy."""
        return Builder.make(self, StopGradient(), x) if isinstance(x.primitive, Movement) else x

    def _ask(self, request: Request, inputs: Sequence[Node], wanted: Sequence[Spec]) -> list[Node]:
        """The results, or none if the libraries decline."""
        if self.libraries(request) is None:
            return []
        operands = [
            self._stored(self.make(Reshape(operand.shape), self._as(operand.dtype, x)))
            for operand, x in zip(request.inputs, inputs, strict=True)
        ]
        results = [self.make(Requested(request), *operands)]
        for position, (shape, _, dtype) in enumerate(request.outputs[1:], 1):
            results.append(self.make(Further(position), results[0], spec=Spec(shape, dtype)))
        return [
            self.make(Reshape(spec.shape), self._as(spec.dtype, x))
            for x, spec in zip(results, wanted, strict=True)
        ]

    def _convolution(self, call: Call, inputs: Sequence[Node]) -> list[Node]:
        operator, specs = operator_of[call.op], [*call.inputs, *call.outputs]
        weight, y = (specs[slot] for slot in _WEIGHT_AND_Y[operator])
        if not _is_large(y.size * math.prod(weight.shape[1:]), *specs):
            return []
        dtype, tf32 = self._rounding(y.dtype)
        channels_last = (0, *range(2, len(y.shape)), 1)
        a, b, out = (Operand.dense(spec.shape, channels_last, dtype) for spec in specs)
        settings = (call.static[key] for key in ("stride", "padding", "dilation"))
        request = Request(operator.name.lower(), (a, b), (out,), tf32, *settings)
        return self._ask(request, inputs, call.outputs)

    def _attention(self, call: Call, inputs: Sequence[Node]) -> list[Node]:
        """Fused kernels exist for half precision, and are used without mask, scale or dropout."""
        q, k, v, *extras = call.operands[-7:]
        assert q and k and v
        dtype, _ = self._rounding(q.dtype)
        if any(extras) or dtype not in _HALVES or len(q.shape) != 4:
            return []
        if not _is_large(q.size * k.shape[2], q, k, v):
            return []
        shapes = (q.shape, k.shape, v.shape, (*q.shape[:3], v.shape[3]))
        *given, out = (Operand.dense(shape, _BY_POSITION, dtype) for shape in shapes)
        totals = Operand.dense((*q.shape[:3], 1), range(4), dtypes.float32)
        name = operator_of[call.op].name.lower()
        request = Request(name, (*given,), (out, totals), causal=call.static["causal"])
        if operator_of[call.op] is Operator.ATTENTION_GRADIENT:
            grad, by_totals, result, logs, *inputs = inputs
            if constant_of(by_totals) != 0:  # as at second order
                return []
            inputs += [result, grad, logs]
            request = request._replace(inputs=(*given, out, out, totals), outputs=(*given,))
        return self._ask(request, inputs, call.outputs)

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
        within = self.make(Scan(2), self._as(wide, blocks))
        totals = part(within, (0, 0, _SCAN_BLOCK - 1, 0), (before, count - 1, 1, after))
        carried = padded(self.make(Scan(1), totals), (0, 1, 0, 0), (before, count, 1, after))
        whole = self.apply("add", within, self.make(Broadcast(within.spec.shape), carried))
        whole = part(self.make(Reshape(lines.spec.shape), whole), (0, 0, 0), (before, size, after))
        return self.make(Reshape(shape), self.make(Cast(x.spec.dtype), whole))


def _is_large(products: int, *specs: Spec) -> bool:
    enough = max(_LARGE, _REUSE * sum(spec.size for spec in specs))
    return products >= enough and specs[0].dtype.is_floating_point


# Among a call's operands and its result: the weight, and the convolution's output.
_WEIGHT_AND_Y = {
    Operator.CONVOLUTION: (1, 2),
    Operator.CONVOLUTION_INPUT_GRADIENT: (1, 0),
    Operator.CONVOLUTION_WEIGHT_GRADIENT: (2, 1),
}
RULES: dict[Operator | None, Callable[..., list[Node]]] = {
    **dict.fromkeys(_WEIGHT_AND_Y, GpuRewriter._convolution),
    Operator.ATTENTION: GpuRewriter._attention,
    Operator.ATTENTION_GRADIENT: GpuRewriter._attention,
}
