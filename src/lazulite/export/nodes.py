"""ONNX graphs as plain objects, and a builder that broadcasts only where it has to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import index
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.symbolic import always_equal, is_symbolic

# Beside ONNX's own operators. All but a constant have a name among their attributes.
INPUT, WEIGHT, CONSTANT, REFUSED = "input", "weight", "constant", "refused"
# What the body of a `Scan` takes and gives on each step, and one of that node's own results.
STEP_INPUT, STEP_OUTPUT, RESULT = "step input", "step output", "result"


class ExportError(RuntimeError, ValueError):
    """A model does something that cannot be exported."""


@dataclass(eq=False)
class OnnxNode:
    op: str
    inputs: tuple[OnnxNode, ...]
    attributes: dict[str, Any]
    origin: str  # the operation that the model called
    data: Any = field(default=None, repr=False)  # an array, a weight, a size or a step's output
    loop: int = 0  # the number of the loop in whose body it is, if it depends on a step's inputs


class Symbol(NamedTuple):
    """A tensor of some spec. Its node gives `shape`, which broadcasts to the spec's."""

    node: OnnxNode
    spec: Spec
    shape: Shape

    @classmethod
    def of(cls, node: OnnxNode, spec: Spec) -> Symbol:
        return cls(node, spec, spec.shape)

    @property
    def number(self) -> Any:
        """The value of every element, if that is known, and else None."""
        if self.node.op != CONSTANT and is_symbolic(self.node.data):
            return self.node.data
        return self.node.data.item() if self.node.op == CONSTANT and not self.shape else None


class OnnxBuilder:
    """Makes nodes. An operand is a node, a symbol, an array, or whole numbers for an int64."""

    def __init__(self) -> None:
        self.origin = ""
        self.symbols: list[OnnxNode] = []  # the value of each free size

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> OnnxNode:
        for name, x in attributes.items():  # these are constants, so they pin symbolic sizes
            if isinstance(x, tuple | list):
                attributes[name] = list(map(index, x))
        inputs = tuple(map(self.node, operands))
        loop = max((x.loop for x in inputs), default=0)
        return OnnxNode(op, inputs, attributes, self.origin, loop=loop)

    def node(self, x: Any) -> OnnxNode:
        """An operand at its full shape."""
        if isinstance(x, Symbol):
            whole = len(x.shape) == len(x.spec.shape) and always_equal(x.shape, x.spec.shape)
            return x.node if whole else self("Expand", x.node, x.spec.shape)
        if isinstance(x, OnnxNode):
            return x
        if is_symbolic(x):
            return self._size(x)
        if isinstance(x, tuple | list) and any(map(is_symbolic, x)):
            return self("Concat", *(self("Reshape", size, [1]) for size in x), axis=0)
        array = np.asarray(x, None if isinstance(x, np.ndarray | np.generic) else np.int64)
        return OnnxNode(CONSTANT, (), {}, self.origin, array)

    def _size(self, size: Any) -> OnnxNode:
        """A symbolic size, as it follows from the inputs' shapes."""

        def atom(number: int) -> OnnxNode:
            op, operands, _, _ = size.env.atoms[number]
            if op == "symbol":
                return self.symbols[operands[0]]
            a, b = map(self.node, operands)
            return (
                self("Max", a, b)
                if op == "max"
                else self("Div", self("Sub", a, self("Mod", a, b)), b)
            )

        terms = [
            [*map(atom, atoms), *[c][: c != 1 or not atoms]] for atoms, c in size.terms.items()
        ]
        node = self(
            "Identity",
            reduce(partial(self, "Add"), [reduce(partial(self, "Mul"), x) for x in terms]),
        )
        node.data = size
        return node

    def number(self, value: Any, dtype: DType) -> OnnxNode:
        return self.node(np.array(value).astype(dtype.numpy))

    def filled(self, value: Any, spec: Spec) -> Symbol:
        return Symbol(self.number(value, spec.dtype), spec, ())

    def cast(self, x: OnnxNode, old: DType, new: DType) -> OnnxNode:
        if old.name == new.name:
            return x
        if x.op == CONSTANT and not x.data.ndim:
            return self.number(x.data, new)
        return self("Cast", x, to=new)

    def reshape(self, x: Any, shape: Sequence[int]) -> OnnxNode:
        x = self.node(x)
        while x.op == "Reshape":
            x = x.inputs[0]
        empty = any(size == 0 for size in shape if not is_symbolic(size))
        if sum(map(is_symbolic, shape)) == 1 and not empty:
            # Runtimes infer shapes and fuse better with a constant, in which one size may be open.
            shape = [-1 if is_symbolic(size) else size for size in shape]
        return self("Reshape", x, shape, allowzero=int(empty or any(map(is_symbolic, shape))))

    def transpose(self, x: Any, dims: Iterable[int]) -> OnnxNode:
        dims = list(dims)
        return self.node(x) if dims == sorted(dims) else self("Transpose", x, perm=dims)

    def refuse(self, reason: str) -> OnnxNode:
        """A node that fails the export, if an output turns out to need it."""
        return self(REFUSED, name=reason)


def in_order(outputs: Sequence[OnnxNode]) -> list[OnnxNode]:
    """The nodes that the outputs need, each after its inputs. The order depends on structure."""
    ordered, seen = [], set()
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, ready = stack.pop()
        if ready:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((x, False) for x in reversed(node.inputs))]
    return ordered
