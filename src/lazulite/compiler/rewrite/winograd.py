"""Winograd's convolution: fewer multiplications, for products over sliding windows.

Along one axis, m outputs of a filter of r taps take m + r - 1 multiplications rather than m * r:

    y = outputs^T ((taps g) * (inputs d))

`taps` and `outputs` evaluate a polynomial at m + r - 1 points, and `inputs` is the transpose of the
interpolation from those points. Swapping the roles of g and y gives the filter's gradient.

The transforms mix all the values of a tile, and so their rounding errors. A `Guard` therefore
follows each convolution, and sums directly wherever that would show.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lazulite.compiler.loops.transforms import Guard, Matrix, Transform
from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.core.ir import dtypes
from lazulite.core.ir.expand import Builder, Node
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Contract, Permute, Slice, Windows, Write
from lazulite.core.ir.symbolic import hint, is_symbolic

# Besides 0 and infinity, each with its negative. These keep the error near 1e-6 of the largest
# result, and near 1e-5 with eight points; more points than that would lose too much.
_POINTS = {4: (1,), 6: (0.625, 1.5), 8: (0.5, 1, 2)}
_FREE_LETTERS = "0123456789"


class Matrices(NamedTuple):
    inputs: Matrix
    taps: Matrix
    outputs: Matrix


@functools.cache
def matrices(m: int, r: int) -> Matrices:
    points = [0, *(sign * point for point in _POINTS[m + r - 1] for sign in (1, -1))]
    others = [[q for q in points if q != p] for p in points]
    scales = [math.prod(p - q for q in rest) for p, rest in zip(points, others, strict=True)]

    def evaluation(builder: int, scales: Sequence[float]) -> Matrix:
        rows = [
            tuple(p**k / s for k in range(builder)) for p, s in zip(points, scales, strict=True)
        ]
        return (*rows, (*[0.0] * (builder - 1), 1.0))

    vanishing = [np.polynomial.polynomial.polyfromroots(roots) for roots in (*others, points)]
    inputs = tuple((*map(float, row), 0.0)[: m + r - 1] for row in vanishing)
    return Matrices(inputs, evaluation(r, scales), evaluation(m, [1] * len(points)))


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _probes(inputs: Sequence[Matrix], others: Sequence[Matrix]) -> tuple[tuple[Shape, float], ...]:
    """A few points, of which some depend on any input and any tap that the method mixes up. Each
    has the scale that makes it as large as a result, when the operands are white noise."""
    last = [len(matrix) - 1 for matrix in inputs]
    inner = [(1,) * len(last), tuple(n - 1 for n in last)]
    edges = [
        (*point[:axis], edge, *point[axis + 1 :])
        for axis in range(len(last))
        for point, edge in zip(inner, (0, last[axis]), strict=True)
    ]

    def scale(point: Shape) -> float:
        axes = zip(point, inputs, others, strict=True)
        return math.prod(
            math.sqrt(len(b[i])) / math.hypot(*a[i]) / math.hypot(*b[i]) for i, a, b in axes
        )

    return tuple((point, scale(point)) for point in inner + edges * (len(last) > 1))


class Convolution:
    """A `Contract` of windows with a filter, or with a gradient to give that of the filter.

    The windows slide over the *source*. Besides its taps, the filter has a *summed* axis, which the
    source has too, and a *free* axis, which the convolution's result has.
    """

    def __init__(self, op: Contract, windows: Node, other: Node, rank: int) -> None:
        self.op, self.source, self.other = op, windows.inputs[0], other
        self.sizes = op.sizes(windows.spec, other.spec)
        self.lead = op.left[: -2 * rank]
        self.positions, self.taps = op.left[-2 * rank : -rank], op.left[-rank:]
        self.forward = op.right.endswith(self.taps) and op.out.endswith(self.positions)
        self.backward = op.right.endswith(self.positions) and op.out.endswith(self.taps)
        filters, results = (op.right, op.out) if self.forward else (op.out, op.right)
        self.filters, self.results = filters[:-rank], results[:-rank]
        self.summed = [c for c in self.filters if c not in self.results]
        self.free = [c for c in self.filters if c not in self.lead]

    @classmethod
    def match(cls, op: Contract, left: Node, right: Node) -> Convolution | None:
        windows = left.primitive
        if not isinstance(windows, Windows) or left.spec.dtype is not dtypes.float32:
            return None
        if {*windows.strides, *windows.dilations} != {1} or len(windows.sizes) > 2:
            return None
        found = cls(op, left, right, len(windows.sizes))
        plain = set(found.positions + found.taps + _FREE_LETTERS).isdisjoint(
            found.filters + found.results
        )
        simple = len(found.summed) == len(found.free) == 1 and 0 not in found.sizes.values()
        return found if plain and simple and (found.forward or found.backward) else None

    def _count(self, letters: Sequence[str]) -> int:
        return math.prod(hint(self.sizes[letter]) for letter in letters)

    def best_tiles(self, machine: Machine, share: float) -> tuple[int, ...] | None:
        """The outputs in a tile along each axis, if that takes under `share` of the direct time."""
        if any(is_symbolic(self.sizes[position]) for position in self.positions):
            return None  # its kernels would take longer to compile than they save at many sizes
        lanes, costs = machine.lanes(), machine.costs
        depth, width = self._count(self.summed), self._count(self.free)
        copies = self._count(self.lead) // depth
        wide, deep = -(-width // lanes), -(-depth // lanes)
        filters = self._count(self.filters) // width * wide

        def cycles(tiles: tuple[int, ...]) -> float:
            axes = list(zip(tiles, self.positions, self.taps, strict=True))
            points = math.prod(m + self.sizes[tap] - 1 for m, _, tap in axes)
            count = copies * math.prod(-(-self._count(position) // m) for m, position, _ in axes)
            each = wide * (costs.multiply_add * depth + costs.store)
            each += costs.transform * (wide + deep)
            large = points * filters * lanes * 4 > machine.l3_share * 3 // 4
            weights = costs.filter_transform_uncached if large else costs.filter_transform
            return 10 * costs.extra_kernel + points * (count * each + filters * weights)

        choices = [
            [n + 1 - self.sizes[t] for n in _POINTS if n > self.sizes[t] > 1] for t in self.taps
        ]
        # Six outputs of three taps save little more than four do, and lose a digit.
        best = min(
            itertools.product(*([m for m in c if m < 6] for c in choices)), key=cycles, default=None
        )
        direct = costs.multiply_add * self._count(list(self.sizes)) / lanes
        return best if best and cycles(best) < share * direct else None

    def rewritten(self, builder: Simplifier, tiles: tuple[int, ...]) -> Node:
        rank, lead = len(tiles), self.lead
        kernel = [self.sizes[tap] for tap in self.taps]
        outputs = [self.sizes[position] for position in self.positions]
        rounded = [-(-n // m) * m for n, m in zip(outputs, tiles, strict=True)]
        inputs, taps, results = zip(*map(matrices, tiles, kernel), strict=True)
        (summed,), (free,) = self.summed, self.free
        at, points = self.positions, _FREE_LETTERS[:rank]
        batch = "".join(c for c in lead if c not in self.filters)
        groups = "".join(c for c in lead if c in self.filters and c != summed)
        # Tiles go outermost in memory, so that a thread can take some of them through all the
        # steps; but if the filters are the larger, it had better take some of the points.
        count = self._count(batch) * hint(math.prod(rounded)) // math.prod(tiles)
        by_points = self._count(self.free) * (1 if self.forward else 2) > count
        outermost = (points + groups + batch + at) if by_points else (batch + at + points + groups)

        def transformed(x: Node, letters: str, each: Sequence[Matrix], order: str) -> Node:
            weaves = points[0] not in order
            spaced = None if weaves else letters.index(points[-1] if order[0] in points else at[-1])
            op = Transform(
                tuple(each), weaves, tuple(map(letters.index, order)), spaced, self.forward
            )
            return builder.make(op, x)

        def in_tiles(x: Node, overlaps: Sequence[int]) -> Node:
            shape = (
                *x.spec.shape[:-rank],
                *(n + k for n, k in zip(rounded, overlaps, strict=True)),
            )
            op = Write((0,) * len(shape), (1,) * len(shape))
            x = builder.make(op, builder.filled(Spec(shape, x.spec.dtype), 0), x)
            sizes = tuple(m + k for m, k in zip(tiles, overlaps, strict=True))
            # Not simplified, so that the padded operand stays its input even if it is constant.
            return Builder.make(builder, Windows(sizes, tiles, (1,) * rank), x)

        def product(a: Node, b: Node, right: str, order: str, wanted: str) -> Node:
            y = builder.make(Contract(lead + at + points, right, order), a, b)
            return builder.make(Permute(tuple(map(order.index, wanted))), y)

        def guarded(y: Node, letters: str, other: str, *operands: Node) -> Node:
            probes = _probes(inputs, taps if self.forward else results)
            sizes = tuple(outputs), tiles, tuple(kernel)
            op = Guard(letters, lead, other, summed, free, *sizes, not self.forward, probes)
            return builder.make(op, y, windows.inputs[0], *operands)

        windows = in_tiles(self.source, [k - 1 for k in kernel])
        source = transformed(windows, lead + at + points, inputs, outermost + summed)
        filters, filter_order = self.filters + points, points + groups + summed + free
        tiled = self.results + at + points
        if not self.forward:
            blocks = in_tiles(self.other, [0] * rank)
            grad = transformed(blocks, tiled, results, outermost + free)
            sums = product(source, grad, tiled, filter_order, filters)
            y = transformed(sums, filters, [*map(_transposed, taps)], filter_order)
            return guarded(y, self.filters, self.results, blocks.inputs[0], sums)

        y = transformed(self.other, filters, taps, filter_order)
        sums = product(source, y, filters, outermost + free, tiled)
        y = transformed(sums, tiled, [*map(_transposed, results)], batch + at + groups + free)
        y = guarded(y, self.results, self.filters, self.other, sums)
        shape = (*y.spec.shape[:-rank], *outputs)
        return builder.make(Slice((0,) * len(shape), (1,) * len(shape), shape), y)
