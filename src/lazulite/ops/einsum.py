"""Sums of products in Einstein's notation."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.dtypes import Kind
from lazulite.core.ir.primitives import Contract
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.promotion import cast, common_type, shaped

__all__ = ["einsum"]

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?"
_UNNAMED = "".join(map(chr, range(0x100, 0x140)))  # letters for the axes that `...` stands for


class _Factor(NamedTuple):
    tensor: Tensor
    letters: str


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    match = re.fullmatch(_EQUATION, "".join(equation.split()))
    if match is None:
        raise ValueError(f'einsum: {equation!r} is not an equation such as "...ij,jk->...ik".')
    terms = match[1].split(",")
    if len(terms) != len(operands):
        raise ShapeError(f"einsum: {equation!r} has {len(terms)} operands, not {len(operands)}.")
    spelled = []
    for term, x in zip(terms, operands, strict=True):
        spare = max(x.ndim - len(term.replace("...", "")), 0)
        spelled.append(term.replace("...", _UNNAMED[:spare][::-1]))
        if len(spelled[-1]) != x.ndim:
            raise ShapeError(f"einsum: {term!r} in {equation!r} does not fit shape {x.shape}.")
    used, out = "".join(spelled), match[2]
    if out is None:
        out = "..." + "".join(sorted(c for c in used if c.isascii() and used.count(c) == 1))
    out = out.replace("...", "".join(c for c in _UNNAMED[::-1] if c in used))
    if len(set(out)) < len(out) or not set(out) <= set(used):
        raise ValueError(f"einsum: the result in {equation!r} has a repeated or unknown letter.")
    return spelled, out


def _plain(x: Tensor, letters: str, sizes: dict[str, int]) -> _Factor:
    """An operand without the axes along which it is broadcast, and with no letter repeated."""
    kept = [c for c, size in zip(letters, x.shape, strict=True) if size == sizes[c]]
    x, letters = shaped(x, tuple(sizes[c] for c in kept)), "".join(kept)
    while twice := next((c for c in letters if letters.count(c) > 1), None):
        x = x.diagonal(0, letters.index(twice), letters.rindex(twice))
        letters = "".join(letters.replace(twice, "", 1).rsplit(twice, 1)) + twice
    return _Factor(x, letters)


def _summed(factor: _Factor, needed: str) -> _Factor:
    x, letters = factor
    dims = [d for d, c in enumerate(letters) if c not in needed]
    kept = "".join(c for c in letters if c in needed)
    return _Factor(x.sum(dims) if dims else x, kept)


def _aligned(factor: _Factor, out: str) -> Tensor:
    """A factor with its axes in the order of `out`, and one of size 1 for each that it lacks."""
    x, letters = factor
    shape = tuple(x.shape[letters.index(c)] if c in letters else 1 for c in out)
    return shaped(x.permute([letters.index(c) for c in out if c in letters]), shape)


def _product(a: _Factor, b: _Factor, out: str) -> _Factor:
    a, b = _summed(a, b.letters + out), _summed(b, a.letters + out)
    if set(a.letters) <= set(out):  # nothing is left to sum
        return _Factor(_aligned(a, out) * _aligned(b, out), out)
    dtype = common_type(a.tensor, b.tensor)
    x, y = cast(a.tensor, dtype), cast(b.tensor, dtype)
    return _Factor(Contract(a.letters, b.letters, out)(x, y), out)


@Composite
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    terms, out = _parse(equation, operands)
    dtype = common_type(*operands)
    if dtype.kind is Kind.BOOL:
        raise DTypeError("einsum: is not defined for bool.\n  fix: convert with `.float()`.")
    sizes: dict[str, int] = {}
    for letter, size in zip("".join(terms), (n for x in operands for n in x.shape), strict=True):
        if sizes.get(letter, 1) == 1:
            sizes[letter] = size
        elif size not in (1, sizes[letter]):
            raise ShapeError(
                f"einsum: in {equation!r}, {letter if letter.isascii() else '...'!r} has sizes "
                f"{sizes[letter]} and {size}; the shapes are {[x.shape for x in operands]}."
            )
    factors = [_plain(cast(x, dtype), t, sizes) for x, t in zip(operands, terms, strict=True)]

    def left_by(pair: tuple[int, int]) -> str:
        if len(factors) == 2:
            return out
        needed = out + "".join(f.letters for i, f in enumerate(factors) if i not in pair)
        return "".join({c: None for i in pair for c in factors[i].letters if c in needed})

    while len(factors) > 1:  # the pair with the smallest product goes first
        pairs = itertools.combinations(range(len(factors)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(sizes[c] for c in left_by(pair)))
        factors[i] = _product(factors[i], factors[j], left_by((i, j)))
        del factors[j]
    return _aligned(_summed(factors[0], out), out)


def einsum(equation: str, *operands: Any) -> Tensor:
    """A sum of products, with a letter for each dimension. Letters not in the result are summed.

    >>> einsum("bij,bjk->bik", lz.ones(2, 3, 4), lz.ones(2, 4, 5)).shape
    (2, 3, 5)
    """
    if not isinstance(equation, str):
        raise TypeError('einsum: the first argument is an equation, such as "ij,jk->ik".')
    if len(operands) == 1 and isinstance(operands[0], (tuple, list)):
        operands = tuple(operands[0])
    return record(_einsum, operands, {"equation": equation})
