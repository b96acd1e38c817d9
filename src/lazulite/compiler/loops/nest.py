"""Loop nests: a kernel's loops and expressions, once its axes and layouts are final.

    for each point of the outer axes:
        reduce some expression over the summed axes      (optional)
        store some expressions

One axis, the *vector axis*, runs in the lanes of a vector.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from lazulite.compiler.loops.expressions import Access, Expr, MemRef
from lazulite.compiler.loops.index import Affine, Axis, Lookup, leaves

SHORT_STRIDE = 4  # up to this stride, loading whole vectors and shuffling beats a gather


class Store(NamedTuple):
    """A write of a value. The modes are:

    "set" and "add", which overwrite and accumulate;
    "running", which stores a reduction's total at each of its iterations, as a scan does;
    "check", which stores nothing and fails the kernel if the value is false;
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
    lookups: tuple[tuple[int, Any, Any], ...]  # instruction, step, size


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
        """`serial` axes must run in order, on one thread. A product names its `lanes`.

        `steps` are computed first, in that order.
        """
        self.name = name
        self.is_contraction = vector_axis is not None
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
        # For an axis whose last run is short: (the axis that counts the runs, the total).
        self.limits = {
            slot: (axes.index(axis.limit[0]), axis.limit[1])
            for slot, axis in enumerate(axes)
            if axis.limit
        }
        self.vector_axis = self._best_lanes() if vector_axis is None else axes.index(vector_axis)
        del self._numbers, self._axes
        self.partials = 0  # if it has a "partial", the most tasks that there is room for

    def share_among(self, tasks: int) -> None:
        """Fix how many shares there are, here and for the nest that adds them up."""
        array = self.stores[0].array
        array.span, self.partials = array.span // self.partials * tasks, tasks
        array.finisher.sizes[array.finisher.outer] = tasks

    def __str__(self) -> str:
        """The name, then the outer loops and the summed ones: "product+add 64x100 | 784"."""
        loops = (self.sizes[: self.outer], self.sizes[self.outer :])
        return f"{self.name} " + " | ".join("x".join(map(str, sizes)) for sizes in loops if sizes)

    def _take_stock(self) -> None:
        self.loads: list[Address] = [x.detail for x in self.code if x.op == "load"]
        self.stores = [effect.address for effect in self.effects if effect.address is not None]
        self.reduction = next((x for x in self.code if x.op == "reduce"), None)

    @property
    def factors(self) -> list[Address]:
        """The two loads that a product multiplies."""
        assert self.reduction is not None
        found = [self.code[i] for i in self.code[self.reduction.operands[0]].operands]
        return [(self.code[x.operands[0]] if x.op == "cast" else x).detail for x in found]

    def points(self, address: Address) -> int:
        """How many elements an access touches, at most."""
        return min(address.array.span, math.prod(compress(self.sizes, address.strides)))

    def bytes_of(self, accesses: Iterable[Address]) -> int:
        """How many bytes some accesses touch between them, at most."""
        points: dict[MemRef, int] = {}
        for access in accesses:
            points[access.array] = points.get(access.array, 0) + self.points(access)
        return sum(min(n, array.span) * array.dtype.itemsize for array, n in points.items())

    def transposed_loads(self) -> tuple[int | None, tuple[int, ...]]:
        """The axis along which strided loads are contiguous, if there is one, and those loads."""
        vector_axis = self.vector_axis
        if (
            self.reduction is not None
            or self.serial
            or vector_axis is None
            or self.sizes[vector_axis] < 4
        ):
            return None, ()
        strided = {
            slot: at
            for slot, (op, _, _, at) in enumerate(self.code)
            if op == "load"
            and not at.lookups
            and at.strides[vector_axis] not in range(-1, SHORT_STRIDE + 1)
        }
        for axis, size in enumerate(self.sizes):
            transposed = tuple(slot for slot, at in strided.items() if at.strides[axis] == 1)
            if transposed and size >= 4:
                return axis, transposed[:4]
        return None, ()

    def _number(self, expr: Expr) -> int:
        if expr not in self._numbers:
            detail = expr.detail
            if expr.op == "load":
                detail.resolve()
                if detail.array.finisher is not None:
                    detail.array.finisher = self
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
        steps = tuple([terms.get(axis, 0) for axis in self._axes])
        lookups = [
            (self._number(x.value), n, x.size) for x, n in terms.items() if type(x) is Lookup
        ]
        assert len(terms) == len(lookups) + len(steps) - steps.count(0), "an axis has no loop"
        return Address(array, at.constant, steps, tuple(lookups))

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

    def _best_lanes(self) -> int | None:
        """The innermost outer axis or the innermost summed one, whichever memory favours."""
        last = len(self.sizes) - 1
        # Lanes run in step, so they cannot count runs of different lengths.
        barred = self.serial | {counter for counter, _ in self.limits.values()}
        kept = self.outer - 1 if self.outer and self.outer - 1 not in barred else None
        if (
            kept
            and not self.serial
            and 4 * self.sizes[kept] <= min(self.sizes[kept - 1], 4 * SHORT_STRIDE)
        ):
            steps = [a.strides[kept - 1] for a in self.loads + self.stores]
            kept -= all(0 <= step <= SHORT_STRIDE for step in steps) and not self.limits
        if kept is not None and last >= self.outer and last in self.serial:  # a running sum
            return kept if all(a.strides[kept] in (0, 1) for a in self.loads) else None
        if last < self.outer or last in self.serial:
            return kept
        if kept is None:
            return last

        def gathered(axis: int) -> int:
            return sum(self.points(a) for a in self.loads if a.strides[axis] not in (0, 1))

        if gathered(kept) > gathered(last):
            return last if self.sizes[last] >= 6 else kept
        return (
            last
            if gathered(kept) == gathered(last) and self.sizes[last] > self.sizes[kept]
            else kept
        )
