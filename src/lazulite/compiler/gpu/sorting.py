"""A stable merge sort, and the runs of equal keys that let a scatter do without atomics.

Each pass merges several sorted runs. Every element has a thread, which finds its new place by
counting, with a binary search in each of those runs, the elements that come before it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lazulite.compiler.loops.expressions import Access, Expr, MemRef, load, resolved
from lazulite.compiler.loops.index import Affine, Axis, Lookup, flattened
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.core.ir import dtypes
from lazulite.core.ir.symbolic import minimum

_FIRST_RUN, _WAYS = 64, 8  # single elements that the first pass merges; runs that the others do


class Sorted(NamedTuple):
    """Rows of `size` keys in order, and where in its row each key was."""

    keys: MemRef
    positions: MemRef
    size: int


class Segments(NamedTuple):
    """For each row, `size` runs of equal keys: the key, its first slot and its count, maybe 0."""

    keys: MemRef
    starts: MemRef
    counts: MemRef
    size: int


def apply(function: str, a: Expr, b: Expr | int) -> Expr:
    b = b if isinstance(b, Expr) else Expr("constant", a.dtype, detail=b)
    return Expr(function, dtypes.bool_ if function in ("lt", "le", "eq") else a.dtype, a, b)


def index_of(at: Affine) -> Expr:
    return Expr("index", dtypes.int64, detail=at)


def looked_up(position: Expr, size: int) -> Affine:
    return Affine.of(Lookup(position, size))


def sort(key: Expr, axes: Sequence[Axis], nests: list[Nest]) -> Sorted:
    """Sort an integer expression along the last of its axes, which has two elements or more."""
    shape = tuple(axis.size for axis in axes)
    size, total = shape[-1], math.prod(shape)
    keys, positions, width = MemRef(key.dtype, total), None, 1
    resolved(key)
    store = Access(keys, flattened(list(map(Affine.of, axes)), shape))
    nests.append(Nest("sort_keys", axes, [Store(store, key)]))
    while positions is None or width < size:
        ways = _WAYS if width > 1 else _FIRST_RUN
        keys, positions = _merged(keys, positions, size, width, ways, nests)
        width *= ways
    return Sorted(keys, positions, size)


def _merged(
    keys: MemRef, positions: MemRef | None, size: int, width: int, ways: int, nests: list[Nest]
) -> tuple[MemRef, MemRef]:
    rows, slots, runs = Axis(keys.span // size), Axis(size), Axis(minimum(ways, -(-size // width)))
    row, slot = Affine.of(rows) * size, Affine.of(slots)
    own, key = index_of(slot), load(keys, row + slot)

    def precedes(at: Expr) -> Expr:
        other = load(keys, row + looked_up(at, size))
        tied = apply("and", apply("eq", other, key), apply("lt", at, own))
        return apply("or", apply("lt", other, key), tied)

    start = apply("and", own, -width * ways)
    first = apply("add", start, index_of(Affine.of(runs) * width))
    before = apply("sub", _search(precedes, first, width, size), first)
    rank = Expr("reduce", dtypes.int64, before, detail="add")
    to = row + looked_up(apply("add", start, rank), size)
    moved = key, own if positions is None else load(positions, row + slot)
    merged = MemRef(keys.dtype, keys.span), MemRef(dtypes.int64, keys.span)
    stores = [Store(Access(array, to), x) for array, x in zip(merged, moved, strict=True)]
    nests.append(Nest("merge", [rows, slots], stores, [runs]))
    return merged


def _search(precedes: Callable[[Expr], Expr], first: Expr, width: int, size: int) -> Expr:
    """The first slot that does not precede, among a power of two of them that stop at `size`."""
    for step in (*(width >> bit for bit in range(1, width.bit_length())), 1):
        last = apply("add", first, step - 1)
        passed = apply("and", apply("lt", last, size), precedes(last))
        first = Expr("where", first.dtype, passed, apply("add", last, 1), first)
    return first


def segments(ordered: Sorted, limit: int, nests: list[Nest]) -> Segments:
    """The runs of keys below `limit`: one for each such key, or for each slot if fewer."""
    size, count = ordered.size, min(ordered.size, limit)
    rows, runs = Axis(ordered.keys.span // size), Axis(count)
    row, run = Affine.of(rows) * size, index_of(Affine.of(runs))
    key = run if count == limit else load(ordered.keys, row + Affine.of(runs)).to(dtypes.int64)
    width = _FIRST_RUN
    while width < size:  # in as few ranges of sizes as the sort has
        width *= _WAYS

    def bound(relation: str) -> Expr:
        def precedes(at: Expr) -> Expr:
            return apply(relation, load(ordered.keys, row + looked_up(at, size)).to(key.dtype), key)

        zero = Expr("constant", dtypes.int64, detail=0)
        return _search(precedes, zero, width, size)

    start = bound("lt")
    length = apply("sub", bound("le"), start)
    if count != limit:  # a run belongs to its first slot
        length = apply("mul", length, apply("eq", start, run).to(dtypes.int64))
    at = Affine.of(rows) * count + Affine.of(runs)
    found = [Access(MemRef(dtypes.int64, rows.size * count), at) for _ in range(3)]
    nests.append(Nest("segments", [rows, runs], list(map(Store, found, (key, start, length)))))
    return Segments(found[0].array, found[1].array, found[2].array, count)


def axes_under(expr: Expr) -> set[Axis]:
    """The loops on which an expression depends."""
    resolved(expr)
    found: set[Axis] = set()
    seen, stack = set[Expr](), [expr]
    while stack:
        if (each := stack.pop()) not in seen:
            seen.add(each)
            stack += each.operands
            if each.op in ("load", "index"):
                atoms = (each.detail.at if each.op == "load" else each.detail).terms
                stack += [atom.value for atom in atoms if isinstance(atom, Lookup)]
                found.update(atom for atom in atoms if isinstance(atom, Axis))
    return found
