"""Graphs: operations on known shapes, with no data.

A graph numbers its values by *slot*: first its inputs, then the outputs of each equation in turn.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol

from lazulite.core.cache import InternTable, missing
from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType

Shape = tuple[int, ...]
Static = Mapping[str, Any]  # the arguments that an operation may branch on

NO_STATIC: Static = MappingProxyType({})

_specs: InternTable[tuple[Shape, DType], Spec] = InternTable()


class Spec:
    """A shape and an element type. Equal specs are one object, so they hash by identity."""

    __slots__ = ("__weakref__", "dtype", "nbytes", "shape", "shown", "size")

    shape: Shape
    dtype: DType
    size: int
    nbytes: int
    shown: Any  # the shape as a `Size`, once a tensor has been asked for it

    def __new__(cls, shape: Shape, dtype: DType) -> Spec:
        spec = _specs.get((shape, dtype), missing)()
        if spec is not None:
            return spec
        spec = super().__new__(cls)
        spec.shape = shape = tuple(map(int, shape))
        spec.dtype = dtype
        spec.size = math.prod(shape)
        spec.nbytes = spec.size * dtype.itemsize
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
            raise ShapeError(f"no tensor can have the shape {shape}.")
        return _specs.intern((shape, dtype), spec)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


SCALAR_SPECS: dict[type, Spec] = {
    bool: Spec((), dtypes.weak_bool),
    int: Spec((), dtypes.weak_int),
    float: Spec((), dtypes.weak_float),
}


def result_type(specs: Iterable[Spec]) -> DType:
    """PyTorch's promotion: within a kind, tensors outrank 0-d tensors, which outrank numbers."""
    ranks: list[DType | None] = [None, None, None]
    for spec in specs:
        rank = 2 if spec.dtype.weak else 0 if spec.shape else 1
        ranks[rank] = dtypes.promote_types(ranks[rank] or spec.dtype, spec.dtype)
    result, *others = filter(None, ranks)
    for other in others:
        if other.kind > result.kind:
            result = dtypes.DEFAULTS[other.kind] if other.weak else other
    return result


class Recorder(Protocol):
    """What applies operations to tensors. Rules are written on tensors, which the IR cannot see."""

    def record(self, op: Op, operands: Sequence[Any], static: Static = ...) -> Any: ...
    def record_on(self, device: Any, op: Op, operands: Sequence[Any], static: Static) -> Any: ...
    def trace(self, op: Any, operands: Sequence[Spec | None], static: Static) -> Call: ...


class Op:
    """An operation: a primitive, a composite or a subgraph. Calling it records it."""

    recorder: ClassVar[Recorder]  # `core/record.py`, which puts itself here
    provisional = False  # whether any error in the same flush undoes the writes of its results
    name: str
    gradient: Any = None

    def __call__(self, *operands: Any, **static: Any) -> Any:
        return self.recorder.record(self, operands, static)

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        """Work out this operation's results for these operands, or raise if they do not fit."""
        raise NotImplementedError


class Call:
    """An operation on operands of known specs. It is worked out once, and shared by every use."""

    __slots__ = (
        *("body", "checks", "differentiable", "inputs", "op", "operands"),
        *("outputs", "precision", "primitives", "single", "static", "vjps"),
    )

    def __init__(
        self,
        op: Op,
        operands: Sequence[Spec | None],
        static: Static,
        outputs: Spec | tuple[Spec, ...],
        body: Graph | None = None,
    ) -> None:
        self.op = op
        self.operands = tuple(operands)
        self.inputs: tuple[Spec, ...] = tuple(filter(None, operands))  # those that are present
        self.static = static
        self.single = isinstance(outputs, Spec)
        self.outputs: tuple[Spec, ...] = (outputs,) if isinstance(outputs, Spec) else outputs
        self.body = body  # None for a primitive
        self.primitives: frozenset[Any] = body.primitives() if body else frozenset([type(op)])
        self.checks = any(kind.checks for kind in self.primitives)  # whether it may raise
        self.precision: str | None = None  # that `autocast` allows its matrix multiplications
        self.differentiable = any(spec.dtype.is_floating_point for spec in self.outputs)
        self.vjps: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"{self.op.name}{self.operands}"


class Subgraph(Op):
    """A graph that is recorded as one operation, with a tuple of results."""

    def __init__(self, name: str, graph: Graph, precision: str | None = None) -> None:
        self.name = name
        outputs = tuple(map(graph.specs().__getitem__, graph.outputs))
        self.call = Call(self, graph.inputs, NO_STATIC, outputs, graph)
        self.call.precision = precision

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        assert tuple(operands) == self.call.operands
        return self.call


class Equation(NamedTuple):
    call: Call
    inputs: tuple[int, ...]


_primitives_of = attrgetter("call.primitives")


class Graph(NamedTuple):
    inputs: tuple[Spec, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[int, ...]

    def numbered(self) -> Iterator[tuple[Equation, range]]:
        """Each equation, with the slots of its outputs."""
        start = len(self.inputs)
        for equation in self.equations:
            stop = start + len(equation.call.outputs)
            yield equation, range(start, stop)
            start = stop

    def specs(self) -> list[Spec]:
        """The spec in each slot."""
        return [*self.inputs, *[spec for call, _ in self.equations for spec in call.outputs]]

    def primitives(self) -> frozenset[Any]:
        """The classes of all the primitives within it."""
        return frozenset().union(*set(map(_primitives_of, self.equations)))

    def needed(self, keep_checks: bool = True) -> set[int]:
        """The slots on which the outputs depend."""
        needed = set(self.outputs)
        for (call, inputs), slots in reversed(list(self.numbered())):
            if (keep_checks and call.checks) or not needed.isdisjoint(slots):
                needed.update(inputs, slots)
        return needed

    def restricted(self, slots: set[int]) -> Graph:
        """This graph with only the inputs and equations in `slots`."""
        renamed = {old: new for new, old in enumerate(sorted(slots))}.__getitem__
        return Graph(
            tuple(spec for slot, spec in enumerate(self.inputs) if slot in slots),
            tuple(
                Equation(call, tuple(map(renamed, inputs)))
                for (call, inputs), outputs in self.numbered()
                if not slots.isdisjoint(outputs)
            ),
            tuple(map(renamed, self.outputs)),
        )

    def pruned(self) -> Graph:
        """This graph without the equations that nothing needs."""
        return self.restricted(self.needed() | set(range(len(self.inputs))))

    def __str__(self) -> str:
        def names(slots: Iterable[int]) -> str:
            return ", ".join(f"%{slot}" for slot in slots)

        lines = [f"%{slot}: {spec}" for slot, spec in enumerate(self.inputs)]
        for (call, inputs), slots in self.numbered():
            lines.append(f"{names(slots)} = {call.op.name}({names(inputs)})")
        return "\n".join([*lines, f"return {names(self.outputs)}"])
