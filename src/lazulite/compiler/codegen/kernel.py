"""Kernels: nests with a schedule, and with their sizes set apart from their structure.

Every size, stride and constant of a kernel is a `Number`. The emitter may bake each one in or read
it at run time, and the results have the same bits either way. So one compiled kernel can serve
every batch size, and be specialised later.
"""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple

from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.nest import Address, Effect, Instruction, Nest
from lazulite.compiler.partition.stages import SlicedNest
from lazulite.compiler.schedule.kernels import KernelSchedule
from lazulite.compiler.schedule.register_tiles import Tile
from lazulite.core.ir import dtypes
from lazulite.core.ir.symbolic import always_at_least, divides, is_symbolic, require


class Number(NamedTuple):
    slot: int


class Kernel(NamedTuple):
    """Fields mean what they do in `Nest` and `KernelSchedule`. A plain int is always baked in."""

    sizes: tuple[Number | int, ...]
    outer: int
    limits: tuple[tuple[int, int, Number], ...]  # inner axis, outer axis, size before the split
    code: tuple[Instruction, ...]
    effects: tuple[Effect, ...]
    vector_axis: int | None = None
    lanes: int = 1
    width: int = 1
    tails: tuple[bool, bool] = (True, False)
    sliced: tuple[int, ...] = ()  # the axis, or two as one, that runs from `start` to `stop`
    serial: tuple[int, ...] = ()
    partial: tuple[Number, Number] | None = None  # a task's extent, and the size of its partial sum
    tile: Tile | None = None
    next_rows: int | None = None
    next_columns: int | None = None
    prefetched: tuple[Address, ...] = ()
    transposed: tuple[int, ...] = ()  # positions in `code`
    bounds: tuple[tuple[int, int, int], ...] = ()
    short: tuple[int, ...] = ()  # the axes whose loops may be shorter than a tile
    panel: tuple[int, int] | None = None  # the schedule's loop, and the pointer to the buffer
    looks_ahead: bool = False
    in_streams: bool = False
    blocks: tuple[Number, ...] = ()  # of the sliced axes, if `start` counts the blocks of a grid


class Instance(NamedTuple):
    kernel: Kernel
    numbers: tuple[int, ...]
    pointers: tuple[tuple[MemRef, int], ...]  # an array, and an offset into it in bytes
    scratch: MemRef | None = None  # one of those arrays, which each worker needs for itself

    @property
    def constants(self) -> tuple[int | None, ...]:
        """The numbers, with None for each that is symbolic."""
        return tuple([None if is_symbolic(number) else number for number in self.numbers])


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
        return self.number(instruction.detail + 0)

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


def instantiate(part: SlicedNest, schedule: KernelSchedule) -> Instance:
    """Apply a kernel's schedule to a sliced nest."""
    nest, numbering, unrolled = part.nest, Numbering(), dict(schedule.unrolled)
    number, vector_axis = numbering.number, schedule.vector_axis
    require(all(nest.sizes[axis] == size for axis, size in schedule.unrolled))
    if vector_axis is not None and not schedule.tails[1]:
        require(divides(schedule.width, part.common_run(vector_axis)))
    short = tuple(
        axis
        for axis, count in (schedule.tile if schedule.tile and not schedule.transposed else ())
        for span in [count * (schedule.lanes if axis == vector_axis else 1)]
        if span > 1 and not all(always_at_least(n, span) for n in part.runs(axis))
    )
    partial = None
    if nest.partials:
        each = nest.stores[0].array.span // nest.partials
        partial = number(part.slice_size * part.slices_in_a_task), number(each)
    sizes = [
        unrolled.get(axis) or (0 if part.axes == (axis,) else number(size))
        for axis, size in enumerate(nest.sizes)
    ]
    loads = [position for position, x in enumerate(nest.code) if x.op == "load"]
    kernel = Kernel(
        tuple(sizes),
        *numbering.body(nest),
        vector_axis,
        schedule.lanes,
        schedule.width,
        schedule.tails,
        part.axes,
        tuple(sorted(nest.serial)),
        partial,
        schedule.tile,
        schedule.next_rows,
        schedule.next_columns,
        tuple(numbering.address(nest.accesses[i]) for i in schedule.prefetched),
        tuple(loads[i] for i in schedule.transposed),
        nest.bounds,
        short,
        looks_ahead=schedule.looks_ahead,
        in_streams=schedule.in_streams,
        blocks=tuple(map(number, part.blocks)),
    )
    if schedule.panel is None:
        return numbering.instance(kernel)
    vectors = math.prod(count for axis, count in schedule.tile or () if axis < schedule.panel)
    depth = math.prod(part.runs(axis)[0] for axis in range(nest.outer, len(nest.sizes)))
    assert nest.reduction is not None
    scratch = MemRef(dtypes.as_dtype(nest.reduction.dtype), depth * vectors * schedule.lanes)
    pointer = numbering.address(Address(scratch, 0, (), ())).array
    kernel = kernel._replace(panel=(schedule.panel, pointer))
    return numbering.instance(kernel)._replace(scratch=scratch)
