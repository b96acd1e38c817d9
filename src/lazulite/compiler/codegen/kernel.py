"""Kernels: nests with a schedule, and with their sizes set apart from their structure.

Every size, stride and constant of a kernel is a `Number`. The emitter may bake each one in or read
it at run time, and the results have the same bits either way. So one compiled kernel can serve
every batch size, and be specialised later.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Container
from typing import Any, NamedTuple

from lazulite.compiler.codegen.register_tiles import Candidate, best_tile
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Address, Effect, Instruction, Nest
from lazulite.compiler.partition.slicing import SlicedNest
from lazulite.compiler.target import Target

_UNROLLED = 3  # summed loops up to this long, as in pooling
# Along a long loop, overhang costs little. Ignoring it gives changing sizes the same tile.
_LONG, _EVERY_COUNT_DIVIDES = 98, 360_360
_UNCACHED = 600 << 10  # bytes
_FEW_ROWS = 64
_APART = 1024  # bytes between rows, from which the processor does not see them as a stream
_MOST_STREAMS = 16
_FAR = 4096  # bytes: rows a multiple of this apart fall into the same set of the first cache


class Number(NamedTuple):
    slot: int


class Kernel(NamedTuple):
    """The fields that `Nest` also has mean the same. A plain int is never a run-time number."""

    sizes: tuple[Number | int, ...]
    outer: int
    limits: tuple[tuple[int, int, Number], ...]  # axis, the axis that counts its runs, total
    code: tuple[Instruction, ...]
    effects: tuple[Effect, ...]
    vector_axis: int | None = None
    lanes: int = 1  # lanes in a register
    width: int = 1  # lanes in each iteration of the loop
    tails: tuple[bool, bool] = (
        True,
        False,
    )  # whether the lanes have whole iterations, and a remainder
    sliced: tuple[int, ...] = ()  # the axis, or two as one, that runs from `start` to `stop`
    serial: tuple[int, ...] = ()
    partial: tuple[Number, Number] | None = None  # a task's part of the cut, and its result's size
    tile: tuple[tuple[int, int], ...] | None = None  # axis and count; vectors for the lanes
    next_rows: int | None = None  # the axis along which a product fetches its next rows ahead
    next_columns: int | None = None  # and its next columns
    prefetched: tuple[Address, ...] = ()  # for a product's epilogue, or another's next row
    transposed: tuple[
        int, ...
    ] = ()  # the loads that a tile of a kernel without a product iterations


class Instance(NamedTuple):
    kernel: Kernel
    numbers: tuple[int, ...]
    pointers: tuple[tuple[MemRef, int], ...]  # an array, and an offset into it in bytes


def _runs(part: SlicedNest, axis: int) -> tuple[int, ...]:
    """The lengths that an axis' loop takes."""
    nest = part.nest
    whole = run = nest.sizes[axis]
    if axis in part.axes:
        run = part.slice_size if axis == part.axes[-1] else 1
    if axis in nest.limits:
        whole = nest.limits[axis][1]
    return (run, whole % run) if whole > run and whole % run else (min(run, whole),)


def _product_tile(part: SlicedNest, target: Target) -> tuple[tuple[int, int], ...]:
    nest = part.nest
    rows, columns = nest.factors
    candidates = []
    for axis in sorted(set(range(nest.outer)) - nest.serial):
        runs = _runs(part, axis)
        if axis == nest.vector_axis:
            runs = tuple(-(-run // part.lanes) for run in runs)
        if min(runs) > _LONG:
            runs = (_EVERY_COUNT_DIVIDES,)
        steps = [factor.strides[axis] * factor.array.dtype.itemsize for factor in (rows, columns)]
        far = any(step and step % _FAR == 0 for step in steps)
        candidates.append(
            Candidate(axis, runs, bool(steps[0]), bool(steps[1]), axis == nest.vector_axis, far)
        )
    both = nest.vector_axis is not None and bool(rows.strides[nest.vector_axis])
    tile = dict(best_tile(tuple(candidates), target.registers, both))
    if nest.vector_axis is not None and nest.vector_axis < nest.outer:
        tile.setdefault(nest.vector_axis, 1)
    return tuple(sorted(tile.items()))


def _prefetched(
    nest: Nest, tile: Any, cached: Container[MemRef]
) -> tuple[int | None, list[Address]]:
    """What to fetch ahead: the axis of a product's next rows, and other accesses."""

    def far(access: Address) -> bool:
        return (
            access.array not in cached
            and nest.bytes_of([access]) > _UNCACHED
            and not access.lookups
        )

    if nest.vector_axis is None or nest.vector_axis >= nest.outer:
        return None, []
    if not nest.is_contraction:  # the processor follows a few streams by itself
        streams = [a for a in nest.loads + nest.stores if a.strides[nest.vector_axis] == 1]
        many = len(streams) > _MOST_STREAMS and nest.vector_axis > 0 and tile is None
        return None, [
            a
            for a in streams
            if many and a.array not in cached and a.array.nbytes > _UNCACHED and not a.lookups
        ]
    rows, columns = nest.factors
    # Each tile starts new rows, and the processor notices such short streams too late.
    axes = [axis for axis, n in tile if rows.strides[axis] and not columns.strides[axis] and n > 1]
    wanted = axes and far(rows) and 1 in (rows.strides[-1], rows.strides[axes[-1]])
    others = {
        a.array.storage: a for a in nest.loads + nest.stores if not any(a.strides[nest.outer :])
    }
    return axes[-1] if wanted else None, [
        a for a in others.values() if far(a) and a.strides[nest.vector_axis] == 1
    ]


def _next_columns(part: SlicedNest, tile: Any, cached: Container[MemRef]) -> int | None:
    """The axis to prefetch along, if each iteration of a tile loads columns from far away."""
    nest = part.nest
    if not nest.is_contraction or nest.vector_axis is None or nest.vector_axis >= nest.outer:
        return None
    columns, counts = nest.factors[1], dict(tile)
    apart = abs(columns.strides[-1]) * columns.array.dtype.itemsize >= _APART
    if not apart or columns.array in cached or nest.bytes_of([columns]) <= _UNCACHED:
        return None
    rows = math.prod(
        size for size, step in zip(nest.sizes, columns.strides, strict=True) if not step
    )
    if rows > _FEW_ROWS:  # most tiles would find them in the cache, and only pay for asking
        return None
    counts[nest.vector_axis] *= part.lanes
    moving = [
        a for a in range(nest.outer) if columns.strides[a] and nest.sizes[a] > counts.get(a, 1)
    ]
    return moving[-1] if moving else None


class Numbering:
    """Takes the numbers and the arrays out of a nest, which leaves its structure."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.shared: dict[Any, Number] = {}
        self.pointers: dict[MemRef, tuple[int, int]] = {}

    def number(self, value: int, sharing: Any = None) -> Number:
        """Equal strides of one axis share a number, and so a register."""
        if sharing is None or (sharing, value) not in self.shared:
            self.shared[sharing, value] = Number(len(self.numbers))
            self.numbers.append(value)
        return self.shared[sharing, value]

    def address(self, at: Address) -> Address:
        number, pointer, origin = self.number, None, 0
        if at.array is not None:
            pointer, origin = self.pointers.setdefault(at.array, (len(self.pointers), at.offset))
        return Address(
            pointer,
            0 if at.offset == origin else number(at.offset - origin, "offset"),
            tuple([s if s in (0, 1) else number(s, axis) for axis, s in enumerate(at.strides)]),
            tuple([(value, number(step), number(size)) for value, step, size in at.lookups]),
        )

    def _detail(self, instruction: Instruction) -> Any:
        if instruction.op != "constant":
            at = instruction.detail
            return self.address(at) if isinstance(at, Address) else at
        if "float" in instruction.dtype:
            return self.number(struct.unpack("q", struct.pack("d", instruction.detail))[0])
        return self.number(int(instruction.detail))

    def body(self, nest: Nest) -> tuple[int, Any, Any, Any]:
        """A kernel's `outer`, `limits`, `code` and `effects`."""
        limits = nest.limits.items()
        bounds = tuple((axis, counter, self.number(total)) for axis, (counter, total) in limits)
        code = [x if x.detail is None else Instruction(*x[:3], self._detail(x)) for x in nest.code]
        effects = [Effect(at and self.address(at), value, mode) for at, value, mode in nest.effects]
        return nest.outer, bounds, tuple(code), tuple(effects)

    def instance(self, kernel: Kernel) -> Instance:
        offsets = ((array, at * array.dtype.itemsize) for array, (_, at) in self.pointers.items())
        return Instance(kernel, tuple(self.numbers), tuple(offsets))


def instantiate(part: SlicedNest, target: Target, cached: Container[MemRef]) -> Instance:
    """`cached` arrays stay in a core's cache."""
    nest, numbering = part.nest, Numbering()
    number = numbering.number
    width, tile = part.lanes, None
    transposed_axis, transposed = nest.transposed_loads()
    runs = () if nest.vector_axis is None else _runs(part, nest.vector_axis)
    if nest.is_contraction:
        tile = _product_tile(part, target)
    elif transposed_axis is not None and nest.vector_axis is not None:
        tile = tuple(sorted([(transposed_axis, width), (nest.vector_axis, 1)]))
    elif nest.reduction is not None and len(nest.code) < 24 and nest.vector_axis is not None:
        whole = nest.sizes[nest.vector_axis]  # several accumulators hide the latency of each
        width *= 4 if whole >= 4 * width else 2 if whole >= 2 * width else 1
    tails = (any(run >= width for run in runs), any(run % width for run in runs))

    next_rows, combined = _prefetched(nest, tile, cached)
    partial = None
    if nest.partials:
        each = nest.stores[0].array.span // nest.partials
        partial = number(part.slice_size * part.slices_in_a_task), number(each)

    def size(axis: int) -> Number | int:
        short = nest.sizes[axis] <= _UNROLLED and axis not in (nest.vector_axis, *nest.limits)
        innermost = axis >= max(nest.outer, len(nest.sizes) - 2 + nest.is_contraction)
        if short and innermost and axis not in part.axes:
            return nest.sizes[axis]
        return 0 if part.axes == (axis,) else number(nest.sizes[axis])

    kernel = Kernel(
        tuple(map(size, range(len(nest.sizes)))),
        *numbering.body(nest),
        nest.vector_axis,
        part.lanes,
        width,
        tails,
        part.axes,
        tuple(sorted(nest.serial)),
        partial,
        tile,
        next_rows,
        _next_columns(part, tile, cached),
        tuple(map(numbering.address, combined)),
        transposed,
    )
    return numbering.instance(kernel)
