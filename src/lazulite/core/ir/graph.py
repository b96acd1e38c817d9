"""Graphs: operations on known shapes, with no data.

A graph numbers its values by *slot*: first its inputs, then the outputs of each equation in turn.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import attrgetter, itemgetter
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol

from lazulite.core.cache import InternTable, missing
from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.generic import Family, Sizes
from lazulite.core.ir.symbolic import hint, is_symbolic

Shape = tuple[int, ...]
Static = Mapping[str, Any]  # the arguments that an operation may branch on

# The classes of the primitives in a call, and how many there are; whether it may raise; whether it
# holds an opaque primitive; and whether it has a gradient.
Traits = tuple[frozenset[Any], int, bool, bool, bool]

NO_STATIC: Static = MappingProxyType({})

# The integers in static arguments and in primitives' fields of these names may become symbolic.
SIZED = frozenset({"region", "shape", "signature", "size", "sizes", "spec", "specs"})

_INTEGER = frozenset([int])
_specs: InternTable[tuple[Shape, DType], Spec] = InternTable()


class Spec:
    """A shape and an element type. Equal specs are one object, so they hash by identity."""

    __slots__ = ("__weakref__", "dtype", "nbytes", "shape", "shown", "signature", "size")

    shape: Shape
    dtype: DType
    size: int
    nbytes: int
    shown: Any  # the shape as a `Size`, once a tensor has been asked for it
    signature: tuple[int, DType]

    def __new__(cls, shape: Shape, dtype: DType) -> Spec:
        spec = _specs.get((shape, dtype), missing)()
        if spec is not None:
            return spec
        spec = super().__new__(cls)
        hints = shape = tuple(shape)
        if not _INTEGER.issuperset(map(type, shape)):
            # Code may rely on seeing a size of 0 or 1 for what it is.
            shape = tuple(n if is_symbolic(n) and n > 1 else int(n) for n in shape)
            hints = tuple(map(hint, shape))
        spec.shape, spec.dtype, spec.size = shape, dtype, math.prod(shape)
        spec.nbytes = spec.size * dtype.itemsize
        spec.signature = len(shape), dtype
        if hints and (min(hints) < 0 or math.prod(filter(None, hints)) >= 2**56):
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


def without_sizes(value: Any, sizes: list[int]) -> Any:
    """The signature of a spec, an integer, or a nest of tuples of those. `sizes` gets the rest."""
    if type(value) is Spec:
        sizes += value.shape
        return value.signature
    if value.__class__ is int:
        sizes.append(value)
        return int
    if isinstance(value, tuple):
        if _INTEGER.issuperset(map(type, value)):
            sizes += value
            return len(value)
        return tuple([without_sizes(item, sizes) for item in value])
    return value


def with_sizes(value: Any, sizes: Iterator[int]) -> Any:
    """Such a value again, with other sizes."""
    if type(value) is Spec:
        return Spec(tuple(islice(sizes, len(value.shape))), value.dtype)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([with_sizes(item, sizes) for item in value])
    return next(sizes) if value.__class__ is int else value


class Recorder(Protocol):
    """What applies operations to tensors. Rules are written on tensors, which the IR cannot see."""

    def record(self, op: Op, operands: Sequence[Any], static: Static = ...) -> Any: ...
    def record_on(self, device: Any, op: Op, operands: Sequence[Any], static: Static) -> Any: ...
    def trace(self, op: Any, operands: Sequence[Spec | None], static: Static) -> Call: ...
    def call_for(self, op: Op, specs: Any, static: Static, precision: Any = ...) -> Call: ...
    def family_of(self, signature: Any) -> Family[Any]: ...


class Op:
    """An operation: a primitive, a composite or a subgraph. Calling it records it."""

    recorder: ClassVar[Recorder]  # `core/record.py`, which puts itself here
    provisional = False  # whether any error in the same flush undoes the writes of its results
    inlined = False  # whether the linked tier runs the calls in its body, rather than a plan for it
    transient = False  # whether it is recorded only once, so that no cache need keep it
    name: str
    gradient: Any = None
    sparse_gradients = False  # whether that rule takes None for an output's gradient, or else zeros

    def __call__(self, *operands: Any, **static: Any) -> Any:
        return self.recorder.record(self, operands, static)

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        """Work out this operation's results for these operands, or raise if they do not fit."""
        raise NotImplementedError

    def body(self, call: Call) -> Graph | None:
        """The graph of a call that was worked out without one. A primitive has none."""
        return None

    def split(
        self, operands: Sequence[Spec | None], static: Static, precision: str | None
    ) -> tuple[Family[Any], Sizes]:
        """The signature and the sizes of a call."""
        sizes: list[int] = []
        signature = [self.without_sizes(sizes), precision]
        for spec in operands:
            signature.append(spec and spec.signature)
            sizes += spec.shape if spec else ()
        for name, value in static.items():
            signature += (name, without_sizes(value, sizes) if name in SIZED else value)
        return self.recorder.family_of(tuple(signature)), tuple(sizes)

    def resized(self, call: Call, sizes: Iterator[int]) -> Call:
        """The call with the same signature, and other sizes."""
        op, operands = self.with_sizes(sizes), with_sizes(call.operands, sizes)
        static = {k: with_sizes(x, sizes) if k in SIZED else x for k, x in call.static.items()}
        return self.recorder.call_for(op, operands, static, call.precision)

    def without_sizes(self, sizes: list[int]) -> Any:
        return self

    def with_sizes(self, sizes: Iterator[int]) -> Op:
        return self


class Call:
    """An operation on operands of known specs. It is worked out once, and shared by every use."""

    __slots__ = (
        *("_body", "known_split", "checks", "differentiable", "inputs", "op", "opaque", "operands"),
        *("outputs", "precision", "primitives", "simple", "single", "static", "vjps", "weight"),
    )

    def __init__(
        self,
        op: Op,
        operands: Sequence[Spec | None],
        static: Static,
        outputs: Spec | tuple[Spec, ...],
        body: Graph | None = None,
        traits: Traits | None = None,
        split: tuple[Any, Sizes] | None = None,
    ) -> None:
        """With the `traits` of a call of the same template, it needs no body until it is asked."""
        self.op = op
        self.operands = tuple(operands)
        present: Any = tuple(filter(None, operands)) if None in operands else self.operands
        self.inputs: tuple[Spec, ...] = present
        self.static = static
        self.single = isinstance(outputs, Spec)
        self.outputs: tuple[Spec, ...] = (outputs,) if isinstance(outputs, Spec) else outputs
        if traits is None:
            kinds: frozenset[Any] = body.primitives() if body else frozenset([type(op)])
            weight = sum(map(_weight_of, body.equations)) if body else 1
            floating = any(spec.dtype.is_floating_point for spec in self.outputs)
            traits = (
                kinds,
                weight,
                any(k.checks for k in kinds),
                any(k.opaque for k in kinds),
                floating,
            )
        self.primitives, self.weight, self.checks, self.opaque, self.differentiable = traits
        # Its only result, if it has one and cannot raise.
        self.simple = outputs if isinstance(outputs, Spec) and not self.checks else None
        self.precision: str | None = None  # that `autocast` allows its matrix multiplications
        self.vjps: dict[Any, Any] = {}
        self._body, self.known_split = body, split

    @property
    def traits(self) -> Traits:
        return self.primitives, self.weight, self.checks, self.opaque, self.differentiable

    @property
    def body(self) -> Graph | None:
        self._body = self._body or self.op.body(self)
        return self._body

    @property
    def split(self) -> tuple[Any, Sizes]:
        """Its signature and its sizes."""
        if self.known_split is None:
            self.known_split = self.op.split(self.operands, self.static, self.precision)
        return self.known_split

    def __repr__(self) -> str:
        return f"{self.op.name}{self.operands}"


class Subgraph(Op):
    """A graph that is recorded as one operation, with a tuple of results."""

    inlined = True

    def __init__(
        self, name: str, graph: Graph, precision: str | None = None, specs: Sequence[Spec] = ()
    ) -> None:
        """`specs` are those of the graph's slots, if the caller has them."""
        self.name = name
        outputs = tuple(map((specs or graph.specs()).__getitem__, graph.outputs))
        self.call = Call(self, graph.inputs, NO_STATIC, outputs, graph)
        self.call.precision = precision

    def bind(self, operands: Sequence[Spec | None], static: Static) -> Call:
        assert tuple(operands) == self.call.operands
        return self.call

    def split(self, *call: Any) -> tuple[Any, Sizes]:
        """The signature is as large as the graph and may never be seen again, so it is not kept."""
        graph: Any = self.call.body
        signature, sizes = graph.split()
        return (signature, self.call.precision), sizes

    def resized(self, call: Call, sizes: Iterator[int]) -> Call:
        graph: Any = call.body
        return Subgraph(self.name, graph.resized(sizes), call.precision).call


class Equation(NamedTuple):
    call: Call
    inputs: tuple[int, ...]


_primitives_of, _weight_of = attrgetter("call.primitives"), attrgetter("call.weight")
_known_split_of, _signature_of, _shape_of = map(attrgetter, ("known_split", "signature", "shape"))
_first, _second = itemgetter(0), itemgetter(1)


def split_all(things: Sequence[Any]) -> tuple[tuple[Any, ...], Iterable[int]]:
    """The signatures of several things that have a `split`, and all their sizes in turn."""
    splits = list(map(_known_split_of, things))
    if not all(splits):
        splits = [split or thing.split for split, thing in zip(splits, things, strict=True)]
    return tuple(map(_first, splits)), chain.from_iterable(map(_second, splits))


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

    def split(self) -> tuple[Any, Sizes]:
        """Its signature, and the sizes of its inputs and then of each call."""
        inputs = tuple(chain.from_iterable(map(_second, self.equations)))
        signatures, sizes = split_all(list(map(_first, self.equations)))
        signature = (*map(_signature_of, self.inputs), signatures, inputs, self.outputs)
        return signature, (*chain.from_iterable(map(_shape_of, self.inputs)), *sizes)

    def resized(self, sizes: Iterator[int]) -> Graph:
        """This graph with other sizes. If they are symbolic, this guards that they fit together."""
        specs = list(with_sizes(self.inputs, sizes))
        equations = []
        for call, slots in self.equations:
            call = call.op.resized(call, sizes)
            for slot, spec in zip(slots, call.inputs, strict=True):
                if spec is not specs[slot] and spec.shape != specs[slot].shape:
                    raise ShapeError(f"{call} does not fit {specs[slot]}.")
            equations.append(Equation(call, slots))
            specs += call.outputs
        return Graph(tuple(specs[: len(self.inputs)]), tuple(equations), self.outputs)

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
