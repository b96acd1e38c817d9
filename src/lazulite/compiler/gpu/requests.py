"""What the compiler asks of a vendor's libraries, in terms that name none of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.layout import Layout, Piece
from lazulite.compiler.loops.nest import Address, Effect, Instruction, Nest
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.symbolic import hint

ALIGNMENT = 16  # bytes, of every operand's first element


class Operand(NamedTuple):
    shape: Shape
    strides: Shape  # in elements
    dtype: DType

    @staticmethod
    def dense(shape: Shape, order: Sequence[int], dtype: DType, row: int = 0) -> Operand:
        """With its axes in this order, outermost first, and the last padded to `row` elements."""
        strides, span = [0] * len(shape), 1
        for dim in reversed(order):
            strides[dim], span = span, row or span * shape[dim]
            row = 0
        return Operand(shape, tuple(strides), dtype)

    @property
    def layout(self) -> Layout:
        axes = zip(self.shape, self.strides, strict=True)
        return Layout(tuple((Piece(size, stride),) if size != 1 else () for size, stride in axes))

    @property
    def span(self) -> int:
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))


class Request(NamedTuple):
    """A "matmul" of (batch, rows, columns), or the `Operator` with this name, in lower case.

    "attention_gradient" takes query, key, value, result, the result's gradient and log-sum-exp.
    The inputs of both kinds of attention end with a `bias` to add to the scores, and then with a
    `dropout` mask of ones and zeros to multiply the weights by, if those fields are true.
    """

    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    tf32: bool = False  # whether float32 operands may be rounded
    stride: Shape = ()
    padding: tuple[tuple[int, int], ...] = ()
    dilation: Shape = ()
    causal: bool = False
    bias: bool = False
    dropout: bool = False

    def sizes(self) -> tuple[Any, ...]:
        """All that may be symbolic, in nested tuples."""
        operands = tuple(x[:2] for x in self.inputs + self.outputs)
        return operands, self.stride, self.padding, self.dilation

    def resized(self, sizes: tuple[Any, ...]) -> Request:
        shapes, stride, padding, dilation = sizes
        pairs = zip(shapes, self.inputs + self.outputs, strict=True)
        operands = tuple(Operand(shape, strides, x.dtype) for (shape, strides), x in pairs)
        inputs, outputs = operands[: len(self.inputs)], operands[len(self.inputs) :]
        return Request(self.name, inputs, outputs, self.tf32, stride, padding, dilation, *self[7:])

    def hinted(self) -> Request:
        """The request at the present values of its sizes."""

        def hints(sizes: Any) -> Any:
            return tuple(map(hints, sizes)) if isinstance(sizes, tuple) else hint(sizes)

        return self.resized(hints(self.sizes()))


class Routine(Protocol):
    """A library's answer to a request."""

    workspace_bytes: int

    def run(self, *addresses: int) -> None:
        """Queue the work. The addresses are of the inputs, the outputs and the workspace."""


Libraries = Callable[[Request], Routine | None]  # None declines


class LibraryCall(Nest):
    """Stands among the nests, for planning. It has their loads and stores, but no loops."""

    def __init__(
        self,
        request: Request,
        routine: Routine,
        inputs: Sequence[tuple[MemRef, int]],
        outputs: Sequence[MemRef],
    ) -> None:
        """Each input is an array and an offset into it."""
        super().__init__(request.name, [], [])
        self.request, self.routine = request, routine
        self.operands = [*inputs, *((array, 0) for array in outputs)]
        self.moves = False  # whether an operand may lie elsewhere at the next run
        addresses = [Address(array, offset, (), ()) for array, offset in self.operands]
        self.code = [Instruction("load", "", (), at) for at in addresses[: len(inputs)]]
        self.effects = [Effect(at, 0, "library") for at in addresses[len(inputs) :]]
        self._take_stock()

    @property
    def offsets(self) -> list[tuple[MemRef, int]]:
        """The operands, with offsets in bytes."""
        return [(array, offset * array.dtype.itemsize) for array, offset in self.operands]

    @property
    def title(self) -> str:
        shapes = ("x".join(map(str, operand.shape)) for operand in self.request.inputs[:2])
        return f"{self.name} (library) {', '.join(shapes)}"
