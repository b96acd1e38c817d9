"""Loop axes, and the affine functions of them that address memory.

No loop axis is ever divided. Where a reshape or a blocked layout would need `i // 16`, the axis
`i` is split in two instead; where no split will do, the caller copies the data to a plain layout.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from lazulite.compiler.loops.layout import Layout, Piece, merged
from lazulite.core.ir.graph import Shape


class NotAffine(Exception):
    """An index map that no splitting of axes makes affine."""


_last_split = [object()]  # changes whenever any axis is split


class Axis:
    """A loop from 0 to size. After a split, its outer and inner parts replace it everywhere."""

    __slots__ = ("limit", "parts", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.parts: tuple[Axis, Axis] | None = None
        self.limit: tuple[Axis, int] | None = None  # (outer part, total) after an uneven split

    def split(self, inner: int) -> tuple[Axis, Axis]:
        self.parts = Axis(-(-self.size // inner)), Axis(inner)
        _last_split[0] = object()
        if self.size % inner:
            self.parts[1].limit = (self.parts[0], self.size)
        return self.parts


class Lookup:
    """An index that is read at run time, and clamped to 0..size-1."""

    __slots__ = ("size", "value")
    parts = None

    def __init__(self, value: Any, size: int) -> None:
        self.value = value
        self.size = size

    def __divmod__(self, divisor: int) -> tuple[Lookup, Lookup]:
        """The quotient and the remainder, as lookups."""
        parts = self.value.divided(self.size, divisor)
        return Lookup(parts[0], -(-self.size // divisor)), Lookup(parts[1], divisor)


def leaves(axes: Iterable[Axis]) -> list[Axis]:
    """The unsplit axes that make up these axes, outermost first, without those of size 1."""
    found: list[Axis] = []
    for axis in axes:
        if axis.parts:
            found += leaves(axis.parts)
        elif axis.size != 1:
            found.append(axis)
    return found


class Affine:
    """A constant plus a multiple of each of some axes and lookups."""

    __slots__ = ("_checked", "_terms", "constant")

    def __init__(
        self, terms: dict[Any, int] | None = None, constant: int = 0, checked: object = None
    ) -> None:
        self._terms = terms or {}
        self._checked = checked  # the last split at which no axis in the terms had parts
        self.constant = constant

    @staticmethod
    def of(atom: Axis | Lookup) -> Affine:
        checked = None if atom.parts else _last_split[0]
        return Affine({atom: 1} if atom.size != 1 else None, 0, checked)

    @property
    def terms(self) -> dict[Any, int]:
        """The coefficient of each unsplit axis or lookup."""
        if self._checked is _last_split[0] or not self._terms:
            return self._terms
        self._checked = _last_split[0]
        while any(atom.parts for atom in self._terms):
            terms = {}
            for atom, stride in self._terms.items():
                if atom.parts:
                    outer, inner = atom.parts
                    terms[outer], terms[inner] = stride * inner.size, stride
                else:
                    terms[atom] = stride
            self._terms = {atom: stride for atom, stride in terms.items() if atom.size != 1}
        return self._terms

    def stride(self, axis: Axis) -> int:
        return self.terms.get(axis, 0)

    def key(self) -> tuple[Any, ...]:
        return self.constant, frozenset(self.terms.items())

    def __add__(self, other: Affine) -> Affine:
        terms = dict(self.terms)
        for atom, stride in other.terms.items():
            terms[atom] = total = terms.get(atom, 0) + stride
            if not total:
                del terms[atom]
        return Affine(terms, self.constant + other.constant, _last_split[0])

    def __mul__(self, factor: int) -> Affine:
        if factor == 1:
            return self
        terms = {atom: stride * factor for atom, stride in self.terms.items() if factor}
        return Affine(terms, self.constant * factor, _last_split[0])

    def __divmod__(self, divisor: int) -> tuple[Affine, Affine]:
        if len(self.terms) == 1 and not self.constant:
            ((atom, stride),) = self.terms.items()
            if isinstance(atom, Lookup) and stride == 1 and atom.size > divisor > 1:
                parts = divmod(atom, divisor)
                return Affine.of(parts[0]), Affine.of(parts[1])
        for atom, stride in list(self.terms.items()):
            inner, rest = divmod(divisor, abs(stride))
            if (
                isinstance(atom, Axis)
                and not rest
                and 1 < inner < atom.size
                and not atom.size % inner
            ):
                atom.split(inner)
        whole = {
            atom: stride // divisor for atom, stride in self.terms.items() if stride % divisor == 0
        }
        left = {atom: stride for atom, stride in self.terms.items() if stride % divisor}
        reaches = [stride * (atom.size - 1) for atom, stride in left.items()]
        lowest = self.constant + sum(reach for reach in reaches if reach < 0)
        highest = self.constant + sum(reach for reach in reaches if reach > 0)
        if lowest // divisor != highest // divisor:
            raise NotAffine
        carried = lowest // divisor
        return Affine(whole, carried), Affine(left, self.constant - carried * divisor)


ZERO = Affine()
Index = Sequence[Affine]


def squeezed(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1]) if 1 in shape else shape


def flattened(index: Index, shape: Shape) -> Affine:
    """The position in row-major order."""
    flat = ZERO
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    return flat


def unflattened(flat: Affine, shape: Sequence[int]) -> list[Affine]:
    """The index at a position in row-major order."""
    index = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(axes[1:]):
        flat, index[axis] = divmod(flat, shape[axis])
    if axes:
        index[axes[0]] = flat
    return index


def through(pieces: Sequence[Piece], position: Affine) -> Affine:
    """The address of a position that is counted along these pieces."""
    if len(pieces) == 1 and pieces[0].size != 1:
        return position * pieces[0].stride
    pieces = merged(pieces)
    digits = unflattened(position, [piece.size for piece in pieces])
    return sum((digit * p.stride for digit, p in zip(digits, pieces, strict=True)), ZERO)


def address(layout: Layout, index: Index) -> Affine:
    parts = [through(pieces, at) for pieces, at in zip(layout.axes, index, strict=True) if pieces]
    return sum(parts[1:], parts[0]) if parts else ZERO
