"""Products with small constant matrices, written out so that zeros and ones cost nothing."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

from lazulite.compiler.loops.expressions import Expr
from lazulite.compiler.loops.index import Affine, Index
from lazulite.compiler.loops.layout import Layout, in_order
from lazulite.compiler.lower.loop_order import aligned_row
from lazulite.compiler.machine import Machine
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Primitive

Matrix = tuple[tuple[float, ...], ...]
Cells = dict[tuple[int, ...], Expr]


class Transform(Primitive):
    """out[..., i, j] = sum(matrices[0][i][a] * matrices[1][j][b] * x[..., a, b]).

    Only the compiler's own rewrites make this. If it `weaves`, the axes before the transformed ones
    count tiles, and merge with them. `order` lists the result's axes as they lie in memory, and a
    product will step along `spaced`. Two with different `tag`s are both computed, which can be
    cheaper than keeping one.
    """

    matrices: tuple[Matrix, ...]
    weaves: bool
    order: tuple[int, ...]
    spaced: int | None
    tag: object

    def infer(self, x: Spec) -> Spec:
        rank, sizes = len(self.matrices), list(map(len, self.matrices))
        kept = x.shape[:-rank]
        assert x.shape[-rank:] == tuple(len(matrix[0]) for matrix in self.matrices)
        if self.weaves:
            return Spec((*kept[:-rank], *map(operator.mul, kept[-rank:], sizes)), x.dtype)
        return Spec((*kept, *sizes), x.dtype)

    def layout(self, shape: Shape, machine: Machine) -> Layout:
        row = aligned_row(shape[self.order[-1]], 4, machine)
        return in_order(shape, self.order, row, self.spaced)

    def placed(self, index: Index, cell: tuple[int, ...]) -> Index:
        """The index of one of the results, from that of the axes which are not transformed."""
        within = [Affine(constant=i) for i in cell]
        if not self.weaves:
            return [*index, *within]
        tiles = zip(index[-len(cell) :], self.matrices, within, strict=True)
        return [*index[: -len(cell)], *(tile * len(matrix) + i for tile, matrix, i in tiles)]


class Guard(Primitive):
    """A result of Winograd's method, with each part that it got too roughly summed directly.

    The operands are that result, the padded source, the filter (or the output's gradient, if the
    result is the gradient `of_filter`), and the result as it was before its last transform.
    The strings have a letter for each axis of an operand that comes before its sliding ones.
    `summed` and `free` are the filter's letters that the source has, and that it lacks.
    """

    result: str
    source: str
    other: str
    summed: str
    free: str
    outputs: Shape  # the convolution's positions, which the tiles may overhang
    tiles: Shape
    taps: Shape
    of_filter: bool
    probes: tuple[tuple[Shape, float], ...]  # points of the last operand, with a scale for each

    def infer(self, result: Spec, *operands: Spec) -> Spec:
        return result


def transformed(matrices: Sequence[Matrix], cells: Cells, steps: list[Expr]) -> Cells:
    """Apply a matrix along each axis. `steps` gets the results, in an order to compute them."""
    shape = [len(matrix[0]) for matrix in matrices]
    for axis, matrix in enumerate(matrices):
        results: Cells = {}
        for rest in itertools.product(*map(range, shape[:axis] + shape[axis + 1 :])):
            line = [cells[(*rest[:axis], i, *rest[axis:])] for i in range(shape[axis])]
            for i, result in enumerate(_applied(matrix, line)):
                results[(*rest[:axis], i, *rest[axis:])] = result
                steps.append(result)
        cells, shape[axis] = results, len(matrix)
    return cells


def _applied(matrix: Matrix, xs: list[Expr]) -> list[Expr]:
    """matrix @ xs. Neighbouring columns or rows that differ only in signs share their sums."""
    columns = [list(column) for column in zip(*matrix, strict=True)]
    for i in _mirrored(columns):
        a, b = columns[i : i + 2]
        xs[i : i + 2] = [Expr(op, xs[i].dtype, *xs[i : i + 2]) for op in ("add", "sub")]
        columns[i : i + 2] = _halves(a, b)
    rows = [list(row) for row in zip(*columns, strict=True)]
    results = [_combined(row, xs) for row in rows]
    for i in _mirrored(rows):
        even, odd = (_combined(half, xs) for half in _halves(*rows[i : i + 2]))
        results[i : i + 2] = [Expr(op, even.dtype, even, odd) for op in ("add", "sub")]
    return results


def _halves(a: list[float], b: list[float]) -> list[list[float]]:
    return [[(x + sign * y) / 2 for x, y in zip(a, b, strict=True)] for sign in (1, -1)]


def _mirrored(lines: list[list[float]]) -> list[int]:
    """The first of each pair of lines that are equal but for the signs of some entries."""
    found: list[int] = []
    for i, (a, b) in enumerate(itertools.pairwise(lines)):
        alike = list(map(abs, a)) == list(map(abs, b)) and all(map(any, _halves(a, b)))
        if alike and i - 1 not in found:
            found.append(i)
    return found


def _combined(weights: list[float], xs: list[Expr]) -> Expr:
    terms = [(weight, x) for weight, x in zip(weights, xs, strict=True) if weight]
    (weight, total), *others = sorted(terms, key=lambda node: node[0] != 1)
    dtype = total.dtype
    if weight != 1:
        total = Expr("mul", dtype, total, Expr("constant", dtype, detail=weight))
    for weight, x in others:
        if abs(weight) == 1:
            total = Expr("add" if weight > 0 else "sub", dtype, total, x)
        else:
            total = Expr("multiply_add", dtype, x, Expr("constant", dtype, detail=weight), total)
    return total
