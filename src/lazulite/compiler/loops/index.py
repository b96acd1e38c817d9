"""Loop axes, and the affine functions of them that address memory.

No loop axis is ever divided. Where a reshape or a blocked layout would need `i // 16`, the axis
`i` is split in two instead. Where no split will do, `unflattened` and `address` return None and
split nothing, and the caller copies the data to a plain layout.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from lazulite.compiler.loops.layout import Piece, merged
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.symbolic import divides, hint, is_symbolic, require

_last_split = [object()]  # changes whenever any axis is split


class Axis:
    """A loop from 0 to size. After a split, its outer and inner parts replace it everywhere."""

    __slots__ = ("limit", "parts", "size")

    def __init__(self, size: int) -> None:
        require(not is_symbolic(size) or size > 0)  # a kernel may take a loop to run at least once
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

    def divided(self, divisor: int) -> tuple[Affine, Affine] | None:
        """The quotient and the remainder, if splitting axes makes them affine."""
        if len(self.terms) == 1 and not self.constant:
            ((atom, stride),) = self.terms.items()
            if isinstance(atom, Lookup) and stride == 1 and hint(atom.size) > hint(divisor) > 1:
                parts = divmod(atom, divisor)
                return Affine.of(parts[0]), Affine.of(parts[1])
        for atom, stride in list(self.terms.items()):
            if isinstance(atom, Axis) and divides(abs(stride), divisor):
                inner = divisor // abs(stride)
                if inner != 1 and inner != atom.size and divides(inner, atom.size):
                    atom.split(inner)
        whole = {
            atom: stride // divisor for atom, stride in self.terms.items() if stride % divisor == 0
        }
        left = {atom: stride for atom, stride in self.terms.items() if stride % divisor}
        reaches = [stride * (atom.size - 1) for atom, stride in left.items()]
        lowest = self.constant + sum(min(reach, 0) for reach in reaches)
        highest = self.constant + sum(max(reach, 0) for reach in reaches)
        carried = hint(lowest) // hint(divisor)
        if carried != hint(highest) // hint(divisor):
            return None
        if is_symbolic(self.constant) and divides(divisor, self.constant):
            carried += self.constant // divisor - hint(self.constant // divisor)
        require(carried * divisor <= lowest and highest < (carried + 1) * divisor)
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


def unflattened(flat: Affine, shape: Sequence[int]) -> list[Affine] | None:
    """The index at a position in row-major order."""
    digits = _digits([flat], [shape])
    return digits[0] if digits else None


def address(axes: Sequence[Sequence[Piece]], index: Index) -> Affine | None:
    """The address of an index, given the pieces of each axis of a layout."""
    axes = [pieces if len(pieces) == 1 else merged(pieces) for pieces in axes]
    digits = _digits(index, [[piece.size for piece in pieces] for pieces in axes])
    if digits is None:
        return None
    pairs = zip(chain(*digits), chain(*axes), strict=True)
    return sum((digit * piece.stride for digit, piece in pairs), ZERO)


def _digits(index: Index, radices: Sequence[Sequence[int]]) -> list[list[Affine]] | None:
    """Each position in its mixed radix. A trial on copies of the axes shows if that can be done."""

    def digits(flat: Affine, radix: Sequence[int]) -> list[Affine] | None:
        found = [ZERO] * len(radix)
        places = [place for place, size in enumerate(radix) if size != 1]
        for place in reversed(places[1:]):
            if (parts := flat.divided(radix[place])) is None:
                return None
            flat, found[place] = parts
        if places:
            found[places[0]] = flat
        return found

    divided = [(at, radix) for at, radix in zip(index, radices, strict=True) if len(radix) > 1]
    copies = {x: Axis(x.size) if type(x) is Axis else x for at, _ in divided for x in at.terms}
    trial = [Affine({copies[x]: n for x, n in at.terms.items()}, at.constant) for at, _ in divided]
    if any(digits(at, radix) is None for at, (_, radix) in zip(trial, divided, strict=True)):
        return None
    return [digits(at, radix) or [] for at, radix in zip(index, radices, strict=True)]
