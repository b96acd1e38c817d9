"""Loop nests: a kernel's loops and expressions, once its axes and layouts are final.

    for each point of the outer axes:
        reduce some expression over the summed axes      (optional)
        store some expressions

One axis, the *vector axis*, runs in the lanes of a vector.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from lazulite.compiler.loops.expressions import Access, Expr, MemRef
from lazulite.compiler.loops.index import Affine, Axis, Lookup, leaves
from lazulite.compiler.schedule.summary import AccessSummary, NestSummary, choose_vector_axis
from lazulite.core.ir.symbolic import hint

COSTLY = frozenset(
    ["exp", "expm1", "log", "log1p", "log2", "sqrt", "sin", "cos", "tanh", "erf", "div", "pow"]
) | {"atan2", "floor_divide", "remainder"}


class Store(NamedTuple):
    """A write of a value. The modes are:

    "set", which overwrites, and "add", "maximum" and "minimum", which accumulate;
    "running", which stores a reduction's total at each of its iterations, as a scan does;
    "check", which stores nothing and fails the kernel if the value is false;
    "count", which on a GPU gives the reduction's trip count, and skips the other stores at 0;
    "partial", which accumulates a split-K partial sum, but overwrites on the first visit.
    """

    access: Access | None
    value: Expr
    mode: str = "set"


class Address(NamedTuple):
    """offset + sum(strides * axes) + sum(stride * clamp(instruction, 0, size - 1)), in elements."""

    array: Any  # an MemRef; in a Kernel, the number of a pointer; None for a plain index
    offset: Any
    strides: tuple[Any, ...]
    lookups: tuple[tuple[int, Any, Any], ...]  # instruction, stride, size

    def describe(self, names: dict[MemRef, str]) -> str:
        terms = [f"{n}*i{axis}".removeprefix("1*") for axis, n in enumerate(self.strides) if n]
        terms += [f"{stride}*%{value}" for value, stride, _ in self.lookups]
        at = " + ".join([*terms, str(self.offset)] if self.offset or not terms else terms)
        return f"{names.setdefault(self.array, f'a{len(names)}')}[{at}]" if self.array else at


class Instruction(NamedTuple):
    """An `Expr`, whose operands are earlier instructions."""

    op: str
    dtype: str
    operands: tuple[int, ...]
    detail: Any


class Effect(NamedTuple):
    """A `Store`, whose value is an instruction."""

    address: Address | None
    value: int
    mode: str


class Nest:
    """Axes are numbered in loop order, the outer ones first."""

    # Axes that run only in part, each with the instructions that give its start and its stop.
    bounds: tuple[tuple[int, int, int], ...] = ()

    def __init__(
        self,
        name: str,
        outer: Sequence[Axis],
        stores: Sequence[Store],
        summed: Sequence[Axis] = (),
        serial: Collection[Axis] = (),
        vector_axis: Axis | None = None,
        steps: Sequence[Expr] = (),
    ) -> None:
        """`serial` axes must run in order, on one worker. Only a contraction has a `vector_axis`.

        `steps` are computed first, in that order.
        """
        self.name = name
        outer, serial = leaves(outer), leaves(serial)
        axes = [*outer, *leaves(summed)]
        self.code: list[Instruction] = []
        self._numbers: dict[Any, int] = {}
        self._axes = axes
        for step in steps:
            self._number(step)
        self.effects = [
            Effect(self._address(to.array, to.at) if to else None, self._number(value), mode)
            for to, value, mode in stores
        ]
        ragged = {axis for inner in axes if inner.limit for axis in (inner, inner.limit[0])}
        kinds = [axis if axis in ragged else (axis in outer, axis in serial) for axis in axes]
        self.sizes = [axis.size for axis in axes]
        kept = self._merge(kinds, None if vector_axis is None else axes.index(vector_axis))
        self._take_stock()
        axes = [axes[slot] for slot in kept]
        self.outer = sum(axis in outer for axis in axes)
        self.serial = {slot for slot, axis in enumerate(axes) if axis in serial}
        # For the inner axis of an uneven split: the outer axis, and the size before the split.
        self.limits = {
            slot: (axes.index(axis.limit[0]), axis.limit[1])
            for slot, axis in enumerate(axes)
            if axis.limit
        }
        self.vector_axis = None if vector_axis is None else axes.index(vector_axis)
        del self._numbers, self._axes
        self.partials = 0  # with a "partial" store, the number of tasks that each have their own

    @property
    def title(self) -> str:
        """The name, then the outer loops and the summed ones: "contract+add 64x100 | 784"."""
        loops = (self.sizes[: self.outer], self.sizes[self.outer :])
        return f"{self.name} " + " | ".join("x".join(map(str, sizes)) for sizes in loops if sizes)

    def describe(self, names: dict[MemRef, str]) -> str:
        """The title, the instructions and the stores. Loop k counts `ik`. New arrays get names."""
        lines = [self.title]
        for number, (op, dtype, operands, detail) in enumerate(self.code):
            detail = detail.describe(names) if isinstance(detail, Address) else detail
            words = [str(detail)] * (detail is not None) + [f"%{x}" for x in operands]
            lines.append(f"%{number}: {dtype} = {op} {' '.join(words)}")
        for at, value, mode in self.effects:
            lines.append(f"{mode} {at.describe(names) + ' = ' if at else ''}%{value}")
        return "\n  ".join(lines)

    def __str__(self) -> str:
        return self.describe({})

    def summary(self) -> NestSummary:
        """This nest with hints in place of its sizes, and with a vector axis."""

        def summarised(at: Address) -> AccessSummary:
            array, strides = at.array, tuple(map(hint, at.strides))
            lookups = tuple([(value, hint(n), hint(size)) for value, n, size in at.lookups])
            memory = id(array), id(array.storage), hint(array.span), array.dtype.itemsize
            return AccessSummary(*memory, hint(at.offset), strides, lookups)

        factors, itemsize = [], 4
        if self.vector_axis is not None and self.reduction is not None:
            operands = [self.code[i] for i in self.code[self.reduction.operands[0]].operands]
            factors = [
                (self.code[x.operands[0]] if x.op == "cast" else x).detail for x in operands[:2]
            ]
            itemsize = 8 if self.reduction.dtype.endswith("64") else 4
        summary = NestSummary(
            tuple(map(hint, self.sizes)),
            self.outer,
            frozenset(self.serial),
            {axis: (counter, hint(total)) for axis, (counter, total) in self.limits.items()},
            tuple(map(summarised, self.loads)),
            tuple(map(summarised, self.stores)),
            tuple(map(summarised, factors)),
            len(self.code),
            self.reduction is not None,
            itemsize,
            hint(self.partials),
            self.vector_axis,
            self,
            is_costly=any(x.op in COSTLY and "float" in x.dtype for x in self.code),
            in_blocks=bool(factors) and len(operands) > 2,
        )
        if self.reduction is not None:
            rounds = "float" in self.reduction.dtype and self.reduction.detail in ("add", "mul")
            summary = summary._replace(is_exact=not rounds)
        return summary if factors else summary._replace(vector_axis=choose_vector_axis(summary))

    def _take_stock(self) -> None:
        self.loads: list[Address] = [x.detail for x in self.code if x.op == "load"]
        self.stores = [effect.address for effect in self.effects if effect.address is not None]
        self.accesses = self.loads + self.stores
        self.reduction = next((x for x in self.code if x.op == "reduce"), None)

    def _number(self, expr: Expr) -> int:
        if expr not in self._numbers:
            detail = expr.detail
            if expr.op == "load":
                detail.resolve()
                detail = self._address(detail.array, detail.at)
            elif expr.op == "index":
                detail = self._address(None, detail)
            operands = tuple(map(self._number, expr.operands))
            instruction = Instruction(expr.op, expr.dtype.name, operands, detail)
            key = (instruction, repr(detail) if expr.op == "constant" else None)
            if key not in self._numbers:
                self._numbers[key] = len(self.code)
                self.code.append(instruction)
            self._numbers[expr] = self._numbers[key]
        return self._numbers[expr]

    def _address(self, array: MemRef | None, at: Affine) -> Address:
        terms = at.terms
        strides = tuple([terms.get(axis, 0) for axis in self._axes])
        lookups = [
            (self._number(x.value), n, x.size) for x, n in terms.items() if type(x) is Lookup
        ]
        assert len(terms) == len(lookups) + len(strides) - strides.count(0), "an axis has no loop"
        return Address(array, at.constant, strides, tuple(lookups))

    def _merge(self, kinds: list[Any], vector_axis: int | None) -> list[int]:
        """Join neighbouring loops that every address walks as one. Returns the axes that remain."""
        addresses = [i.detail for i in self.code if isinstance(i.detail, Address)]
        addresses += [effect.address for effect in self.effects if effect.address]
        kept: list[int] = []
        for axis in reversed(range(len(kinds))):
            inner = kept[0] if kept else axis
            if (
                kept
                and axis != vector_axis
                and kinds[axis] == kinds[inner]
                and all(a.strides[axis] == a.strides[inner] * self.sizes[inner] for a in addresses)
            ):
                self.sizes[inner] *= self.sizes[axis]
            else:
                kept.insert(0, axis)
        if len(kept) < len(kinds):

            def trimmed(x: Any) -> Any:
                if not isinstance(x, Address):
                    return x
                return Address(
                    x.array, x.offset, tuple([x.strides[axis] for axis in kept]), x.lookups
                )

            self.sizes = [self.sizes[axis] for axis in kept]
            self.code = [
                Instruction(*i[:3], trimmed(i.detail)) if i.detail else i for i in self.code
            ]
            self.effects = [e._replace(address=trimmed(e.address)) for e in self.effects]
        return kept
