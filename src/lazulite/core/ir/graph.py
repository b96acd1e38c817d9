"""Graphs: operations on known shapes, with no data.

A graph numbers its values by *place*: first its inputs, then the outputs of each node in turn.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType, Kind

if TYPE_CHECKING:
    from lazulite.core.tensors.history import VJP

Shape = tuple[int, ...]


class Spec:
    """A shape and an element type. Equal specs are one object, so they hash by identity."""

    __slots__ = ("__weakref__", "dtype", "nbytes", "shape", "size")
    _known: ClassVar[MutableMapping[tuple[Shape, DType], Spec]] = weakref.WeakValueDictionary()
    _lock = threading.RLock()

    shape: Shape
    dtype: DType
    size: int
    nbytes: int

    def __new__(cls, shape: Shape, dtype: DType) -> Spec:
        spec = cls._known.get((shape, dtype))
        if spec is None:
            spec = super().__new__(cls)
            spec.shape = tuple(map(int, shape))
            spec.dtype = dtype
            spec.size = math.prod(spec.shape)
            spec.nbytes = spec.size * dtype.itemsize
            if min(shape, default=0) < 0 or math.prod(filter(None, spec.shape)) >= 2**56:
                raise ShapeError(f"no tensor can have the shape {spec.shape}.")
            with cls._lock:
                spec = cls._known.setdefault((spec.shape, dtype), spec)
        return spec

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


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


class Op(Protocol):
    """A primitive or a composite."""

    @property
    def name(self) -> str: ...

    def bind(self, operands: Sequence[Spec | None], static: Mapping[str, Any]) -> Call:
        """Work out this operation's results for these operands, or raise if they do not fit."""


class Call:
    """An operation on operands of known specs. It is worked out once, and shared by every use."""

    __slots__ = (
        *("body", "checks", "differentiable", "op", "operands"),
        *("outputs", "precision", "vjps", "single", "static"),
    )

    def __init__(
        self,
        op: Op,
        operands: Sequence[Spec | None],
        static: Mapping[str, Any],
        outputs: Spec | tuple[Spec, ...],
        body: Graph | None = None,
        checks: bool = False,
    ) -> None:
        self.op = op
        self.operands = tuple(operands)
        self.static = static
        self.single = isinstance(outputs, Spec)
        self.outputs: tuple[Spec, ...] = (outputs,) if isinstance(outputs, Spec) else outputs
        self.body = body  # None for a primitive
        self.checks = checks
        self.precision: str | None = None  # allowed for every product within it, by `autocast`
        self.differentiable = any(spec.dtype.kind is Kind.FLOAT for spec in self.outputs)
        self.vjps: dict[Any, VJP] = {}

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The operands that are present."""
        return tuple(filter(None, self.operands))

    def __repr__(self) -> str:
        return f"{self.op.name}{self.operands}"


class Equation(NamedTuple):
    call: Call
    inputs: tuple[int, ...]


class Graph(NamedTuple):
    inputs: tuple[Spec, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[int, ...]

    def placed(self) -> Iterator[tuple[Equation, range]]:
        """Each node, with the places of its outputs."""
        start = len(self.inputs)
        for equation in self.equations:
            stop = start + len(equation.call.outputs)
            yield equation, range(start, stop)
            start = stop

    def specs(self) -> list[Spec]:
        """The spec at each place."""
        return [
            *self.inputs,
            *(spec for equation in self.equations for spec in equation.call.outputs),
        ]

    def needed(self, keep_checks: bool = True) -> set[int]:
        """The places on which the outputs depend."""
        needed = set(self.outputs)
        for equation, places in reversed(list(self.placed())):
            if (keep_checks and equation.call.checks) or not needed.isdisjoint(places):
                needed.update(equation.inputs, places)
        return needed

    def restricted(self, places: set[int]) -> Graph:
        """This graph with only the inputs and nodes at `places`."""
        renamed = {old: new for new, old in enumerate(sorted(places))}.__getitem__
        return Graph(
            tuple(spec for place, spec in enumerate(self.inputs) if place in places),
            tuple(
                Equation(equation.call, tuple(map(renamed, equation.inputs)))
                for equation, outputs in self.placed()
                if not places.isdisjoint(outputs)
            ),
            tuple(map(renamed, self.outputs)),
        )

    def pruned(self) -> Graph:
        """This graph without the nodes that nothing needs."""
        return self.restricted(self.needed() | set(range(len(self.inputs))))

    def __str__(self) -> str:
        def names(places: Iterable[int]) -> str:
            return ", ".join(f"%{place}" for place in places)

        lines = [f"%{place}: {spec}" for place, spec in enumerate(self.inputs)]
        for equation, places in self.placed():
            lines.append(f"{names(places)} = {equation.call.op.name}({names(equation.inputs)})")
        return "\n".join([*lines, f"return {names(self.outputs)}"])
